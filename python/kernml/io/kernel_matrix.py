"""Files of kernel values: a table with ids (the GIST layout), or LIBSVM's precomputed layout."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernml import checks
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset
from kernml.data.meeting import listed
from kernml.data.precomputed import Precomputed, precomputed
from kernml.data.vectors import Features, Vectors, numeric
from kernml.io import cells, fields, files
from kernml.io.cells import Records
from kernml.io.column_types import Cells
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
    records = _table(cells.split(files.read_text(path, run, encoding), separator, skip_rows))
    known = None if against is None else _texts(against.ids)
    top = records.record(0)
    checks.one_of(checks.Arguments("read", header=header), "header", (None, True, False))
    if header is None:
        header = _is_header(records, known)
    records = records.without_first(int(header))
    _check_widths(records, top if header else None)
    width, first = int(records.widths[0]), records.cells.gather(records.starts[:-1])
    has_ids = (
        width == 1 + len(records if against is None else against)
        or (header and (len(top) < width or not top[0]))
        or not all(map(_is_number, first))
    )
    values = _values(records, range(int(has_ids), width), decimal)
    wanted = (first.to_list() if has_ids else None) if against is None else known
    if header and wanted is not None and (against is not None or len(wanted) == values.shape[1]):
        values = values[:, _columns(top[-values.shape[1] :], wanted)]
    names = first if has_ids else top if header and against is None else None
    ids = None if names is None or len(names) != len(values) else fields.typed_ids(names)
    return precomputed(values, against=against, diagonal=diagonal, ids=ids)


def _texts(ids: Any) -> list[str] | None:
    return None if ids is None else [str(name) for name in ids]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


def _table(records: Records) -> Records:
    """The records without comments, titles and the empty cells at their ends."""
    if not len(records):
        raise ValueError("there are no rows")
    filled, starts = (records.cells != "").to_numpy(), records.starts[:-1]
    ends = np.maximum.reduceat(filled * np.arange(1, len(filled) + 1), starts)
    kept = np.arange(len(filled)) < np.repeat(ends, records.widths)
    records = replace(
        records,
        cells=records.cells.filter(pl.Series(kept)),
        quoted=records.quoted[kept],
        starts=np.append(0, (ends - starts).cumsum()),
    )
    first = records.cells.gather(records.starts[:-1])
    records = records.keep(~first.str.contains(r"^[#%]+(\s|$)").to_numpy())
    # Above a table of any size, a title is words that are too few to be its header.
    while len(records) > 1 and records.widths[0] < records.widths[-1] - 1:
        if sum(map(_is_number, top := records.record(0))) * 2 >= len(top):
            break
        records = records.without_first(1)
    if not len(records):
        raise ValueError("there are no rows")
    return records


def _is_header(records: Records, known: list[str] | None) -> bool:
    top = records.record(0)
    if not top[0] or not any(map(_is_number, top[1:] or top)):
        return True
    if len(top) == records.widths[-1] - 1:
        return True
    # Numbers may be ids too, but then they are those of the rows, or stand above numbered rows.
    first = records.cells.gather(records.starts[1:-1]).to_list()
    ids, word = sorted(first if known is None else known), not _is_number(top[0])
    if word and first and all(map(_is_number, first)):
        return True
    return len(ids) > 1 and (word or known is not None) and sorted(top[word:]) == ids


def _check_widths(records: Records, top: list[str] | None) -> None:
    if not len(records):
        raise ValueError("there are no rows below the header")
    width = int(np.bincount(records.widths).argmax())
    if len(odd := np.flatnonzero(records.widths != width)):
        line, got = records.lines[odd[0]], records.widths[odd[0]]
        raise ValueError(f"line {line}: expected {width} fields as on the other lines, got {got}")
    if top is not None and len(top) not in (width - 1, width):
        raise ValueError(f"the header has {len(top)} fields, but the rows have {width}")


def _values(records: Records, columns: range, decimal: str | None) -> Floats:
    table, values = (
        Cells(records, (), decimal, False, columns),
        np.empty((len(records), len(columns)), order="F"),
    )
    for out, column in zip(values.T, columns, strict=True):
        numbers = table.numbers(column)
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            raise ValueError(
                f"line {records.lines[bad[0]]}, field {column + 1}: expected a finite number, "
                f"got {records.record(bad[0])[column]!r:.40}"
            )
        out[:] = numbers
    return values


def _columns(named: list[str], wanted: list[str]) -> Ints:
    """Where each of the `wanted` ids is among the header's."""
    if named == wanted:
        return np.arange(len(named))
    if set(named).isdisjoint(wanted):
        named, wanted = ([name.casefold() for name in names] for names in (named, wanted))
    places = {name: column for column, name in enumerate(named)}
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(f"the header has no column for the id {listed(missing)}")
    if len(places) < len(named):
        raise ValueError("an id is in the header twice, so rows cannot be matched to columns")
    return np.array([places[name] for name in wanted])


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
