"""Writes the sparse text format, in the form that LIBSVM reads wherever the data allows."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from kernml import forks
from kernml._core import parse
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset
from kernml.data.per_row import PerRow, as_series
from kernml.data.vectors import Features, Vectors, numeric
from kernml.io import fields
from kernml.io.sparse_notes import BOOLEANS, TOP_NOTE, escaped, row_notes
from kernml.run import Run, with_checkpoints
from kernml.values import Ints

_NOT_A_WORD = re.compile(r"qid|sid|cost|[-+.;0-9][-+.;0-9e]*", re.IGNORECASE)
_ENTRIES_PER_PIECE = 1 << 20
_MOST_ROWS_PER_PIECE = 1 << 15
_NO_LABEL = "nan"
"""LIBSVM needs a number at the start of every line."""


def _own_numbers(features: Features) -> Ints | None:
    """The features' numbers, if that is what their names are."""
    if features.names is None:
        return features.all_numbers() + features.by_position
    if all(re.fullmatch(r"0|[1-9][0-9]{0,8}", name) for name in features.names):
        return np.array([int(name) for name in features.names], np.int64)
    return None


def in_file_order(rows: Vectors) -> tuple[Matrix, Ints]:
    """The matrix and its features' numbers, increasing. Other features count from 1."""
    numbers = _own_numbers(rows.features)
    if numbers is None:
        return rows.matrix, np.arange(rows.features.width) + 1
    if (np.diff(numbers) > 0).all():
        return rows.matrix, numbers
    order = np.argsort(numbers)
    return rows.matrix.columns(order), numbers[order]


def ends_of(numbers: Ints) -> Ints:
    """The columns that show a reader where the numbering starts and ends."""
    return np.flatnonzero((numbers == 0) | (numbers == numbers.max(initial=0)))


def _word(name: str) -> str:
    return f"~{ord(name[0]):02X}{name[1:]}" if _NOT_A_WORD.fullmatch(name) else escaped(name)


def _labels(column: PerRow, notes: list[str]) -> list[str]:
    """Labels as they are written. Adds the `notes` that reading them back needs."""
    items = column.tolist() if isinstance(column, np.ndarray) else column
    kinds = set(map(type, items)) - {type(None)}
    if kinds == {str}:
        forks.require_polars("write")
        series = as_series("labels", column)
        has_numbers = series.cast(pl.Float64, strict=False).is_not_null().any()
        are_nulls = series.str.to_lowercase().is_in(fields.NULL_NUMBERS).all()
        if has_numbers or are_nulls or fields.typed_series(series).dtype != pl.String:
            notes.append("text-labels")
        tokens = ["" if text is None else escaped(text) for text in with_checkpoints(items)]
        notes += ["escaped"] * any("~" in token for token in tokens)
        return tokens
    if not kinds <= {bool, int, float} or any(type(it) is int and it >> 64 > 0 for it in items):
        raise TypeError("write: a sparse file's labels must be all numbers or all text")
    if kinds == {bool}:
        return [_NO_LABEL if it is None else BOOLEANS[it] for it in items]
    return [
        _NO_LABEL if it is None else repr(int(it) if type(it) is bool else it)
        for it in with_checkpoints(items)
    ]


def _heads(data: Dataset, notes: list[str]) -> list[str]:
    if data.is_multi_label:
        if any(labels is None or None in labels for labels in data.target):
            raise ValueError("write: a sparse file cannot hold a null among lists of labels")
        flat = iter(_labels(tuple(it for labels in data.target for it in labels), notes))
        heads = [",".join(next(flat) for _ in labels) for labels in data.target]
        # One row of a single label and one of several show what the commas are.
        if notes or min(map(len, data.target)) > 1 or max(map(len, data.target)) < 2:
            notes.append("multi-label")
    else:
        heads = [_NO_LABEL] * len(data) if data.target is None else _labels(data.target, notes)
    if data.groups is not None:
        if getattr(data.groups, "dtype", None) != np.int64:
            raise ValueError("write: a sparse file's groups (qid) must be whole numbers")
        heads = [*map("{} qid:{}".format, heads, data.groups.tolist())]
    return heads


def write_sparse(
    data: Dataset, run: Run, comments: bool = True, with_zeros: bool = False
) -> Iterator[bytes]:
    if data.weights is not None:
        raise ValueError(
            "write: a sparse file cannot hold row weights; write Parquet or CSV, "
            "or leave them out with with_weights(None)"
        )
    if data.target_names:
        raise ValueError("write: a sparse file holds one target a row; write Parquet")
    rows = numeric(data.rows, "write")
    matrix, numbers = in_file_order(rows)
    names = rows.features.names if _own_numbers(rows.features) is None else None
    spelling: Ints | list[str] = numbers
    announced, notes = np.arange(matrix.width) if with_zeros else ends_of(numbers), []
    # Words that nobody chose have no order that the next file would share.
    if names is not None and rows.features.unseen_counts:
        spelling, announced = [*map(_word, names)], np.arange(matrix.width)
        notes += ["escaped"] * (tuple(spelling) != names)
        names = None
    heads = _heads(data, notes)
    is_text = data.target is not None and isinstance(data.target[0], str)
    if is_text and not matrix.take(np.arange(1)).to_sparse()[2].any():
        notes.append("text-labels")
    yield f"{TOP_NOTE} {' '.join(dict.fromkeys(notes))}\n".encode() if notes else b""
    step = max(1, _ENTRIES_PER_PIECE * len(data) // max(matrix.entries, len(data), 1))
    step = min(step, _MOST_ROWS_PER_PIECE)
    for start in range(0, len(data), step):
        run.check(start / len(data))
        end = min(start + step, len(data))
        piece = matrix.take(np.arange(start, end))
        tails = row_notes(data, names, start, end) if comments else [""] * (end - start)
        part = run.part(start / len(data), end / len(data))
        yield parse.write_sparse(
            piece, heads[start:end], tails, spelling, announced, with_zeros, part
        )
        announced = announced if with_zeros else announced[:0]
