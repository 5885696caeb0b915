"""The sparse text format: `[id,][label] [qid:n] feature:value ... [# comment]`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from kernml._core import parse
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset, of_rows
from kernml.data.frames import named_features
from kernml.data.inputs import numbered
from kernml.data.per_row import PerRow, as_series
from kernml.data.vectors import Features, Vectors, numeric
from kernml.io import fields, files
from kernml.run import Run
from kernml.values import Ints

_NOTE = "# kernml:"
"""Starts a first line that says what the rest cannot, for data that needs it."""
_UNSAFE = re.compile(r"[\s,:#%~\x00-\x1f\x7f-\x9f\ufeff]")
_LIKE_A_NUMBER = re.compile(r"qid|[-+.;0-9][-+.;0-9e]*", re.IGNORECASE)
_ENTRIES_PER_PIECE = 1 << 20
_SURELY_IDS = 10


def vectors_of(matrix: Matrix, names: int | list[str]) -> Vectors:
    """The parser's rows, with their features."""
    if isinstance(names, int):
        return numbered(matrix, names)
    features = replace(named_features(names), absent_is_zero=True, unseen_counts=True)
    return Vectors(matrix=matrix, features=features)


def read_sparse(
    path: Path,
    run: Run,
    *,
    ids: bool | int | None = None,
    multi_label: bool | None = None,
    encoding: str | None = None,
) -> Dataset:
    if ids is not None and not (isinstance(ids, int) and ids in (0, 1)):
        raise ValueError(f"for a sparse file, ids must be True or False, got {ids!r:.60}")
    content = path if encoding is None else files.read_text(path, run, encoding).encode()
    start = files.read_bytes(path, run, 200) if isinstance(content, Path) else content[:200]
    first_line = b"".join(start.splitlines()[:1]).decode(errors="replace")
    notes = set(first_line.split()[2:] if first_line.startswith(_NOTE) else ())
    has_ids = None if ids is None else ids is not False
    if has_ids is None and notes:
        has_ids = "ids" in notes
    if multi_label is None and notes:
        multi_label = "multi-label" in notes
    as_text = bool(has_ids or multi_label or notes)
    matrix, names, heads, queries = parse.read_sparse(content, run, as_text)
    if not len(matrix):
        raise ValueError("there are no rows")
    if isinstance(names, list) and "escaped" in notes:
        names = [_unescaped(name) for name in names]
    columns: dict[str, Any] = {"target": heads}
    if isinstance(heads, tuple):
        texts = pl.Series(heads[0][:-1].split("\n"), dtype=pl.String)
        columns = _Heads(texts, heads[1], matrix, notes).columns(has_ids, multi_label)
    return of_rows(vectors_of(matrix, names), groups=queries, **columns)


class _Heads:
    """What stands before the features: a label, several labels, or an id and those."""

    def __init__(self, texts: pl.Series, lines: Any, matrix: Matrix, notes: set[str]) -> None:
        self.texts, self.lines, self.matrix, self.notes = texts, lines, matrix, notes

    def columns(self, has_ids: bool | None, multi_label: bool | None) -> dict[str, Any]:
        first, rest = self.texts.str.splitn(",", 2).struct.unnest().get_columns()
        if has_ids is None:
            has_ids = not multi_label and self._start_with_ids(first, rest)
        labels = self.texts
        columns: dict[str, Any] = {}
        if has_ids:
            ids = self._unescaped(first)
            columns["ids"] = ids if "text-ids" in self.notes else fields.id_series(ids)
            labels = rest.fill_null("")
        listed = labels.str.contains(",", literal=True)
        if multi_label is False and listed.any():
            row = listed.arg_max() or 0
            raise ValueError(f"line {self.lines[row]}: expected one label, got {labels[row]!r:.60}")
        if multi_label or listed.any():
            columns["target"] = fields.regrouped(labels.str.extract_all("[^,]+"), self._typed)
        elif (labels != "").any():
            columns["target"] = self._typed(self._without_strays(labels.replace("", None)))
        return columns

    def _start_with_ids(self, first: pl.Series, rest: pl.Series) -> bool:
        rows, distinct = len(first), first.n_unique()
        if rest.has_nulls() or 2 * distinct <= rows:
            return False
        labels = rest.str.split(",").explode()
        words = fields.typed_series(first).dtype == pl.String
        apart = words and not first.is_in(labels.implode()).any()
        if apart or (distinct == rows and (rows >= _SURELY_IDS or (rest == "").all())):
            return True
        if len(labels) > rows:
            return False
        raise ValueError(
            f"line {self.lines[0]}: {self.texts[0]!r:.60} may be an id and a label, or two labels; "
            "give ids=True or multi_label=True"
        )

    def _without_strays(self, labels: pl.Series) -> pl.Series:
        """Among numbers, "NA" is no label, and a word on a line of its own is a title or note."""
        is_word = labels.cast(pl.Float64, strict=False).is_null() & labels.is_not_null()
        if self.notes:
            return labels
        if is_word.all():
            if _looks_like_a_title(labels, self.matrix):
                raise ValueError(
                    f"line {self.lines[0]}: expected a row, got {labels[0]!r:.60} alone, which is "
                    "no other row's label; start a title with #, or give the row a feature"
                )
            return labels
        words = is_word.arg_true()
        if labels.gather(words).str.to_lowercase().is_in(fields.NULL_NUMBERS).all():
            return labels.clone().scatter(words, None)
        if not self.matrix.take(words.to_numpy().astype(np.int64)).entries:
            raise ValueError(
                f"line {self.lines[words[0]]}: expected a number as the label, as on the other "
                f"lines, got {labels[words[0]]!r:.60} alone; start a title or a note with #"
            )
        return labels

    def _unescaped(self, texts: pl.Series) -> pl.Series:
        if "escaped" not in self.notes:
            return texts
        plain = [text and _unescaped(text) for text in texts]
        return pl.Series(plain, dtype=pl.String)

    def _typed(self, labels: pl.Series) -> pl.Series:
        labels = self._unescaped(labels)
        return labels if "text-labels" in self.notes else fields.typed_series(labels)


def _looks_like_a_title(labels: pl.Series, matrix: Matrix) -> bool:
    """Whether the first row alone has no features, and a label of its own."""
    if len(labels) < 3 or matrix.take(np.arange(1)).entries or (labels == labels[0]).sum() > 1:
        return False
    return bool(np.diff(matrix.to_sparse()[0])[1:].all())


def _escaped(text: str) -> str:
    """`text` as one token: escaped as in a URL but with ~, since % starts a comment."""
    return _UNSAFE.sub(lambda found: "~" + found[0].encode().hex("~"), text) or "~"


def _unescaped(token: str) -> str:
    return "" if token == "~" else unquote(token.replace("~", "%"))


def spelling(features: Features) -> Ints | list[str]:
    """How a sparse file names each column: by number, from 1 for an array's, or by word."""
    if features.names is None:
        return features.all_numbers() + features.by_position
    if all(re.fullmatch(r"0|[1-9][0-9]{0,8}", name) for name in features.names):
        return np.array([int(name) for name in features.names], np.int64)
    return [
        f"~{ord(name[0]):02X}{name[1:]}" if _LIKE_A_NUMBER.fullmatch(name) else _escaped(name)
        for name in features.names
    ]


def in_file_order(rows: Vectors) -> tuple[Matrix, Ints | list[str]]:
    """The matrix and its `spelling`, with numbered features increasing, as LIBSVM needs."""
    names = spelling(rows.features)
    if isinstance(names, list) or (np.diff(names) > 0).all():
        return rows.matrix, names
    order = np.argsort(names)
    return rows.matrix.columns(order), names[order]


def _tokens(column: PerRow, what: str, notes: list[str]) -> list[str]:
    """Labels or ids as they are written. Adds the `notes` that reading them back needs."""
    series = as_series(what, column)
    if series.dtype != pl.String:
        if not (series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)):
            raise TypeError(f"write: a sparse file's {what} must be numbers or text")
        return ["" if item is None or item != item else repr(item) for item in series]
    read = fields.id_series if what == "ids" else fields.typed_series
    has_numbers = what != "ids" and series.cast(pl.Float64, strict=False).is_not_null().any()
    if has_numbers or read(series).dtype != pl.String:
        notes.append(f"text-{what}")
    tokens = ["" if text is None else _escaped(text) for text in series]
    if any("~" in token for token in tokens):
        notes.append("escaped")
    return tokens


def _heads(data: Dataset, notes: list[str]) -> list[str]:
    heads = [""] * len(data)
    if data.is_multi_label:
        lists = [labels or () for labels in data.target]
        flat = iter(_tokens(tuple(it for labels in lists for it in labels), "labels", notes))
        heads = [",".join(next(flat) for _ in labels) for labels in lists]
        # One row of a single label and one of several show what the commas are.
        if notes or data.ids is not None or min(map(len, lists)) > 1 or max(map(len, lists)) < 2:
            notes.append("multi-label")
    elif data.target is not None:
        heads = _tokens(data.target, "labels", notes)
    if data.ids is not None:
        heads = [*map("{},{}".format, _tokens(data.ids, "ids", notes), heads)]
        notes.append("ids")
    if data.groups is not None:
        if getattr(data.groups, "dtype", None) != np.int64:
            raise ValueError("write: a sparse file's groups (qid) must be whole numbers")
        heads = [*map("{} qid:{}".format, heads, data.groups.tolist())]
    return heads


def write_sparse(data: Dataset, run: Run) -> Iterator[bytes]:
    if data.weights is not None:
        raise ValueError(
            "write: a sparse file cannot hold row weights; write Parquet or CSV, "
            "or leave them out with with_weights(None)"
        )
    rows = numeric(data.rows, "write")
    matrix, names = in_file_order(rows)
    notes: list[str] = []
    if isinstance(names, list):
        announced = np.arange(matrix.width)
        notes += ["escaped"] * (tuple(names) != rows.features.names)
    else:
        announced = np.flatnonzero((names == 0) | (names == names.max(initial=0)))
    heads = _heads(data, notes)
    is_text = isinstance(data.target, np.ndarray) and data.target.dtype.kind == "U"
    if is_text and len(data) and not matrix.take(np.arange(1)).to_sparse()[2].any():
        notes.append("text-labels")
    if notes and data.is_multi_label:
        notes.append("multi-label")
    yield f"{_NOTE} {' '.join(dict.fromkeys(notes))}\n".encode() if notes else b""
    step = max(1, _ENTRIES_PER_PIECE * len(data) // max(matrix.entries, len(data), 1))
    for start in range(0, len(data), step):
        end = min(start + step, len(data))
        piece, part = (
            matrix.take(np.arange(start, end)),
            run.part(start / len(data), end / len(data)),
        )
        yield parse.write_sparse(piece, heads[start:end], names, announced, part)
        announced = announced[:0]
