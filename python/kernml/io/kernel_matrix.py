"""Files of kernel values: a table with ids (the GIST layout), or LIBSVM's precomputed layout."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernml import checks
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset
from kernml.data.precomputed import Precomputed, precomputed
from kernml.data.vectors import Features, Vectors, numeric
from kernml.io import fields, files
from kernml.io.kernel_table import kernel_table
from kernml.io.sparse import read_sparse, write_sparse
from kernml.run import Run
from kernml.values import Floats, Ints

_SERIAL_NUMBER = re.compile(rb"(?:^|\s)0:\S+\s+[0-9]+:")
_SAMPLE_BYTES = 1 << 16
_SERIAL = "serial"
"""The attribute that tells a LIBSVM file's rows' columns in the files of new rows."""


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
    given = checks.Arguments("read", header=header, decimal=decimal, skip_rows=skip_rows)
    checks.one_of(given, "header", (None, True, False))
    checks.one_of(given, "decimal", (None, ".", ","))
    checks.whole(given, "skip_rows", 0)
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise ValueError(f"separator must be one character, got {separator!r:.40}")
    count = None if against is None else len(against)
    known = None if against is None or against.ids is None else [*map(str, against.ids)]
    text = files.read_text(path, run, encoding)
    values, names = kernel_table(text, known, count, header, separator, decimal, skip_rows)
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
    last = int(rows.features.all_numbers()[-1])
    if against is not None:
        serials = against.attributes.get(_SERIAL, np.arange(len(against)) + 1)
        if last < serials.max(initial=0) or (
            _SERIAL not in against.attributes and last > len(against)
        ):
            raise ValueError(f"expected values against {len(against)} training rows, got {last}")
        return data.with_rows(
            precomputed(columns(serials), against=against, diagonal=diagonal).rows
        )
    given = columns(np.array([0]))[:, 0]
    if len(bad := np.flatnonzero((given < 1) | (given > last) | (given % 1 != 0))):
        raise ValueError(
            f"row {bad[0]} has the serial number {given[bad[0]]:g}, but the matrix has the columns "
            f"1 to {last}; for new rows, give against=training_data"
        )
    serials = given.astype(np.int64)
    gram = precomputed(columns(serials), diagonal=diagonal).rows
    assert isinstance(gram, Precomputed)
    # LIBSVM's models name their support vectors by serial number.
    gram = replace(gram, items=serials - 1, columns=serials - 1, size=last)
    return data.with_rows(gram).with_attribute(_SERIAL, serials)


def write_kernel_matrix(data: Dataset, run: Run) -> Iterator[bytes]:
    """In LIBSVM's layout, which holds the target and ids too."""
    if not isinstance(data.rows, Precomputed):
        raise TypeError(f"write: a kernel matrix file cannot hold {data.rows.kind}")
    values = np.column_stack([np.arange(len(data)) + 1.0, data.to_numpy()])
    count, width = values.shape
    # LIBSVM needs the zeros written out.
    starts, columns = np.arange(count + 1) * width, np.tile(np.arange(width), count)
    matrix = Matrix.sparse(width, starts, columns, values.ravel())
    rows = Vectors(matrix=matrix, features=Features(width=width, first=0))
    return write_sparse(data.with_rows(rows), run)
