"""Reads the sparse text format: `[id,][label] [qid:n] feature:value ... [# comment]`."""

import codecs
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernml import forks
from kernml._core import parse
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset, of_rows
from kernml.data.frames import named_features
from kernml.data.inputs import LARGEST_FEATURE, numbered
from kernml.data.per_row import PerRow, per_row
from kernml.data.vectors import Vectors
from kernml.io import fields, files
from kernml.io.sparse_notes import BOOLEANS, TOP_NOTE, RowNotes, unescaped
from kernml.run import Run

_COUNTS = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})(?:\s+([0-9]{1,18}))?")
_STATED_BASE = re.compile(r"#\s*Column indices are (zero|one)-based")
_BOOLEAN_LABEL = re.compile(rf"^(?:{'|'.join(BOOLEANS)})[\s,]".encode(), re.MULTILINE)
_SAMPLE_BYTES = 1 << 16
_SURELY_IDS = 10


class _Top:
    """What the lines above the rows say."""

    def __init__(self, start: bytes, skip_rows: int) -> None:
        self.notes: set[str] = set()
        self.zero_based: bool | None = None
        """As scikit-learn's comment has it."""
        self.counts: list[int] = []
        """Extreme Classification's rows, features and perhaps labels."""
        self.booleans = bool(_BOOLEAN_LABEL.search(start))
        """Whether a label is spelt as `write` spells a Boolean."""
        self.lines = self.size = 0
        """Of what the parser must pass over."""
        lines = start.splitlines(keepends=True)
        if len(start) == _SAMPLE_BYTES and len(lines) <= skip_rows > 0:
            raise ValueError(f"skip_rows={skip_rows} is past the limit of {_SAMPLE_BYTES:,} bytes")
        for number, line in enumerate(lines):
            text = line.removeprefix(codecs.BOM_UTF8).decode(errors="replace").strip()
            if number < skip_rows:
                self.lines = number + 1
            elif counts := _COUNTS.fullmatch(text):
                self.counts, self.lines = [int(it) for it in counts.groups() if it], number + 1
                break
            elif text.startswith(TOP_NOTE):
                self.notes = set(text.split()[2:])
            elif base := _STATED_BASE.match(text):
                self.zero_based = base[1] == "zero"
            elif text and text[0] not in "#%":
                break
        self.size = sum(map(len, lines[: self.lines]))


def read_sparse(
    path: Path,
    run: Run,
    *,
    ids: bool | int | None = None,
    multi_label: bool | None = None,
    zero_based: bool | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
) -> Dataset:
    if ids is not None and not (isinstance(ids, int) and ids in (0, 1)):
        raise ValueError(f"for a sparse file, ids must be True or False, got {ids!r:.60}")
    content = path if encoding is None else files.read_text(path, run, encoding).encode()
    start = parse.read_bytes(path, run, _SAMPLE_BYTES) if isinstance(content, Path) else content
    top = _Top(start[:_SAMPLE_BYTES], skip_rows)
    has_ids = None if ids is None else ids is not False
    if top.notes or len(top.counts) == 3:
        has_ids = "ids" in top.notes if has_ids is None else has_ids
        if multi_label is None:
            multi_label = "multi-label" in top.notes or bool(top.counts)
    as_text = bool(has_ids or multi_label or top.notes)
    matrix, names, heads, queries, (costs, slack_ids, comments) = parse.read_sparse(
        content, run, as_text, top.lines + 1, top.size
    )
    if not len(matrix):
        raise ValueError("there are no rows")
    if top.counts and top.counts[0] != len(matrix):
        raise ValueError(
            f"line {top.lines} says that there are {top.counts[0]:,} rows, but {len(matrix):,} "
            "follow; is the file truncated? If not, correct the count or give skip_rows="
        )
    notes = RowNotes(comments, len(matrix))
    columns: dict[str, Any] = {"target": heads}
    if isinstance(heads, tuple):
        forks.require_polars("read")
        texts = pl.Series(heads[0][:-1].split("\n"), dtype=pl.String)
        has_ids = has_ids if notes.ids is None else False
        columns = _Heads(texts, heads[1], matrix, top.notes).columns(has_ids, multi_label)
    if top.booleans and "text-labels" not in top.notes and columns.get("target") is not None:
        columns["target"] = _as_booleans(per_row(columns["target"], "target", len(matrix)))
    if notes.ids is not None and ids is not False:
        columns["ids"] = notes.ids
    if costs:
        columns["weights"] = _filled(costs, len(matrix), 1.0)
    if slack_ids:
        notes.attributes["sid"] = _filled(slack_ids, len(matrix), None)
    if isinstance(names, list):
        words = [*map(unescaped, names)] if "escaped" in top.notes else names
        rows = _named(matrix, words, are_chosen=False)
    elif notes.features is not None:
        if names == 0 or matrix.width > len(notes.features):
            count = len(notes.features)
            raise ValueError(f"expected only the features 1 to {count}, which its comment names")
        rows = _named(matrix.widened(len(notes.features)), notes.features, are_chosen=True)
    else:
        rows = _numbered(matrix, names, top.zero_based if zero_based is None else zero_based, top)
    data = of_rows(rows, groups=queries, positive=notes.positive, **columns)
    for name, values in notes.attributes.items():
        data = data.with_attribute(name, values)
    return data


def _as_booleans(labels: PerRow) -> Any:
    """Labels, or lists of them, as Booleans if they are all 0, 1 or missing."""

    def converted(label: Any) -> Any:
        if isinstance(label, tuple):
            return [*map(converted, label)]
        return None if label is None or label != label else {0: False, 1: True}[label]

    if isinstance(labels, np.ndarray) and np.isin(labels, (0, 1)).all():
        return labels == 1
    try:
        return [*map(converted, labels)]
    except KeyError:
        return labels


def _filled(given: list[tuple[int, Any]], rows: int, default: Any) -> list[Any]:
    values = dict(given)
    return [values.get(row, default) for row in range(rows)]


def _named(matrix: Matrix, names: list[str], are_chosen: bool) -> Vectors:
    features = replace(named_features(names), absent_is_zero=True, unseen_counts=not are_chosen)
    return Vectors(matrix=matrix, features=features)


def _numbered(matrix: Matrix, first: int, zero_based: bool | None, top: _Top) -> Vectors:
    """The rows, whose column 0 is the feature `first`, over the range that the file has."""
    end = first + matrix.width
    if zero_based is False and first == 0:
        raise ValueError("feature 0 occurs, so features do not count from 1; give zero_based=True")
    if top.counts:
        width = top.counts[1]
        if zero_based is None:
            zero_based = first == 0 or end <= width
        if end > width + (not zero_based) or width > LARGEST_FEATURE:
            raise ValueError(
                f"line {top.lines} says that there are {width:,} features, but the last "
                f"is {end - 1}"
            )
        end = width + (not zero_based)
    if zero_based and first:
        starts, columns, values = matrix.to_sparse()
        matrix, first = Matrix.sparse(end, starts, columns + 1, values), 0
    if end - first > matrix.width:
        matrix = matrix.widened(end - first)
    return numbered(matrix, first, first_is_known=zero_based is not None)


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
            labels = self._without_strays(labels.replace("", None))
            columns["target"] = self._typed(labels) if labels.count() else None
        return columns

    def _start_with_ids(self, first: pl.Series, rest: pl.Series) -> bool:
        rows, distinct = len(first), first.n_unique()
        if rest.has_nulls():
            return False
        words = fields.typed_series(first).dtype == pl.String
        if 2 * distinct <= rows:
            return words and (rest == "").all()
        labels = rest.str.split(",").explode()
        apart = words and set(first.unique()).isdisjoint(labels.unique())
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
        numbers = labels.cast(pl.Float64, strict=False)
        is_word = numbers.is_null() & labels.is_not_null()
        if not is_word.any() and "text-labels" not in self.notes:
            return labels.clone().scatter(numbers.is_nan().arg_true(), None)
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
        return pl.Series([text and unescaped(text) for text in texts], dtype=pl.String)

    def _typed(self, labels: pl.Series) -> pl.Series:
        labels = self._unescaped(labels)
        return labels if "text-labels" in self.notes else fields.typed_series(labels)


def _looks_like_a_title(labels: pl.Series, matrix: Matrix) -> bool:
    """Whether the first row alone has no features, and a label of its own."""
    if len(labels) < 3 or matrix.take(np.arange(1)).entries or (labels == labels[0]).sum() > 1:
        return False
    return bool(np.diff(matrix.to_sparse()[0])[1:].all())
