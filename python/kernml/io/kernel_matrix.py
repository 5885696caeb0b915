"""Files of kernel values: a table with ids (the GIST layout), or LIBSVM's precomputed layout."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernml import forks
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset
from kernml.data.precomputed import Precomputed, precomputed, stored
from kernml.data.vectors import Features, Vectors, numeric
from kernml.io import fields, files
from kernml.io.kernel_table import kernel_table
from kernml.io.sparse import read_sparse
from kernml.io.sparse_writing import write_sparse
from kernml.run import Run
from kernml.values import Floats, Ints

_SERIAL_NUMBER = re.compile(rb"(?:^|\s)0:\S+\s+[0-9]+:")
_SAMPLE_BYTES = 1 << 16
_FEW_VALUES = 1 << 24
_SERIAL = "serial"
"""The attribute of a LIBSVM file's rows, unless they are the whole matrix in order."""
_DIAGONAL = "diagonal"


def read_kernel_matrix(
    path: Path,
    run: Run,
    *,
    against: Dataset | None = None,
    diagonal: Any = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
) -> Dataset:
    if not isinstance(against, Dataset | None):
        raise TypeError(f"read: against must be the training dataset, got {type(against).__name__}")
    if _SERIAL_NUMBER.search(files.read_bytes(path, run.part(0, 0), _SAMPLE_BYTES)):
        return _from_libsvm(read_sparse(path, run, encoding=encoding), against, diagonal)
    count = None if against is None else len(against)
    known = None if against is None or against.ids is None else [*map(str, against.ids)]
    text = files.read_text(path, run, encoding)
    values, names = kernel_table(text, known, count, header, separator, decimal, skip_rows)
    if names is not None:
        forks.require_polars("read")
    ids = None if names is None else fields.typed_ids(names)
    return precomputed(values, against=against, diagonal=diagonal, ids=ids)


def _from_libsvm(data: Dataset, against: Dataset | None, diagonal: Any) -> Dataset:
    """Feature 0 is a row's serial number, and feature j its value against serial number j."""
    rows = numeric(data.rows, "read")

    def columns(numbers: Ints) -> Floats:
        features = Features(width=len(numbers), numbers=numbers, absent_is_zero=True)
        return features.align(rows, "read").to_dense()

    if not rows.features.is_numbered:
        raise ValueError("expected each value as number:value, after the serial number as 0:n")
    numbers = rows.features.all_numbers()
    last = int(numbers[-1])
    if against is not None:
        if diagonal is None and _DIAGONAL in data.attributes:
            diagonal, data = data.attributes[_DIAGONAL], _without(data, _DIAGONAL)
        values = columns(_serial_numbers(against, last))
        return data.with_rows(precomputed(values, against=against, diagonal=diagonal).rows)
    given = columns(np.array([0]))[:, 0]
    if len(bad := np.flatnonzero((given < 1) | (given > last) | (given % 1 != 0))):
        raise ValueError(
            f"row {bad[0]} has the serial number {given[bad[0]]:g}, but the matrix has the columns "
            f"1 to {last}; for new rows, give against=training_data"
        )
    serials = given.astype(np.int64)
    gram = precomputed(columns(serials), diagonal=diagonal).rows
    if np.array_equal(serials, np.arange(len(data)) + 1) and len(data) == last:
        return data.with_rows(gram)
    # These are some rows of a Gram matrix, which keep their values against the others too.
    # Columns of zeros are among them, unless the numbers are out of all proportion to the file.
    fits = len(data) * last <= max(_FEW_VALUES, 4 * rows.matrix.entries)
    given_columns = np.arange(last + 1) if fits else numbers[rows.matrix.to_sparse()[1]]
    used = np.setdiff1d(given_columns, [0, *serials])
    values = np.column_stack([gram.to_numpy(), columns(used)])
    assert isinstance(gram, Precomputed)
    numbers = np.concatenate([serials, used]) - 1
    part = replace(gram, items=serials - 1, columns=numbers, size=last, **stored(values))
    return data.with_rows(part).with_attribute(_SERIAL, serials)


def _serial_numbers(training: Dataset, last: int) -> Ints:
    """The training rows' columns in a file whose last is `last`."""
    rows, from_file = training.rows, _SERIAL in training.attributes
    if isinstance(rows, Precomputed) and rows.items is not None:
        if last == rows.size or (from_file and last > rows.items.max(initial=0)):
            return rows.items + 1
        if from_file or last != len(rows):
            raise ValueError(f"expected values against {len(rows)} training rows, got {last}")
    return np.arange(len(training)) + 1


def _without(data: Dataset, attribute: str) -> Dataset:
    kept = {name: values for name, values in data.attributes.items() if name != attribute}
    return replace(data, attributes=kept)


def write_kernel_matrix(data: Dataset, run: Run, comments: bool = True) -> Iterator[bytes]:
    """In LIBSVM's layout. It finds a value by its place in the line, so zeros are written, and
    part of a matrix keeps the serial numbers and the columns of the whole, as its models do."""
    rows = data.rows
    if not isinstance(rows, Precomputed):
        raise TypeError(f"write: a kernel matrix file cannot hold {rows.kind}")
    if rows.matrix is None:
        raise ValueError("write: a model does not keep the kernel matrix")
    columns = np.arange(rows.matrix.width) if rows.columns is None else rows.columns
    size = max(rows.size or 0, int(columns.max(initial=-1)) + 1)
    values = np.zeros((len(rows), size + 1))
    values[:, 0] = 1 + (np.arange(len(rows)) if rows.items is None else rows.items)
    values[:, columns + 1] = rows.matrix.to_dense()
    if np.array_equal(data.attributes.get(_SERIAL, ()), values[:, 0]):
        data = _without(data, _SERIAL)
    if rows.items is None and rows.diagonal is not None:
        data = data.with_attribute(_DIAGONAL, rows.diagonal)
    written = Vectors(matrix=Matrix.dense(values), features=Features(width=size + 1, first=0))
    return write_sparse(data.with_rows(written), run, comments, with_zeros=True)
