"""The caller's rows as the core can read them, with no whole copy."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from kernml import forks
from kernml.data.dataset import Dataset
from kernml.data.foreign import is_pandas
from kernml.data.frames import READ_IN_PLACE, blocks_of, readable
from kernml.data.rows import numbered_as
from kernml.data.vectors import Features, Vectors
from kernml.run import Run

T = TypeVar("T")

Blocks: TypeAlias = tuple[int, Iterable[Any]]
"""How many rows there are, and blocks of them for `Pipeline.predict`. A block may be None, if it
turns out not to be numbers."""

_BATCH_VALUES, _LEAST_BATCH = 1 << 22, 256
_FEW_ROWS, _FEW_COLUMNS = 256, 16
"""A frame that is shorter and wider is quicker to copy than to take apart."""


def _stretches(rows: Any) -> Iterator[Any]:
    """A large array or frame in parts, and any other rows whole."""
    height = width = 0
    if isinstance(rows, pl.DataFrame):
        height, width = len(rows), sum(it.size if type(it) is pl.Array else 1 for it in rows.dtypes)
    elif (isinstance(rows, np.ndarray) or is_pandas(rows)) and rows.ndim == 2:
        height, width = rows.shape
    count = -(-height // max(_BATCH_VALUES // max(width, 1), _LEAST_BATCH))
    if count < 2:
        yield rows
        return
    for number in range(count):
        start, end = (height * edge // count for edge in (number, number + 1))
        yield getattr(rows, "iloc", rows)[start:end]


def in_batches(work: Callable[[Any, Run], T], rows: Any, run: Run) -> list[T]:
    """`work` on each stretch of a large array or frame, or on any other rows whole."""
    results, start = [], 0
    for batch in _stretches(rows):
        if batch is rows:
            return [work(rows, run)]
        count, end = len(rows), start + len(batch)
        run.check(start / count)
        with numbered_as(np.arange(start, end), count):
            results.append(work(batch, run.part(start / count, end / count)))
        start = end
    return results


class Reader:
    """Finds a model's features in rows that plainly hold them. It leaves all else, and every
    error, to `dataset` and `Features.align`."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self._names = _column_names(features)

    def blocks(self, rows: Any) -> Blocks | None:
        features, kind = self.features, type(rows)
        if isinstance(rows, Dataset):
            own = rows.rows
            is_plain = type(own) is Vectors and own.provenance is None and own.features == features
            return (len(own), [own.matrix]) if is_plain and isinstance(own, Vectors) else None
        if features.packed:
            return None
        if kind is np.ndarray:
            if rows.ndim != 2 or rows.shape[1] != features.width or rows.dtype.kind not in "biuf":
                return None
            if rows.dtype.char in "dfBlq" and rows.dtype.isnative and rows.flags.aligned:
                return len(rows), [[rows]]
            return len(rows), ([readable(it)] for it in _stretches(rows))
        if kind is pl.DataFrame:
            return self._of_polars(rows)
        if kind is dict and self._names and not (features.unseen_counts or features.embeddings):
            values = [rows.get(name) for name in self._names]
            is_plain = {*map(type, values)} <= {float, int, bool} and max(map(abs, values)) < 1e308
            return (1, [[np.array([values], np.float64)]]) if is_plain else None
        if hasattr(kind, "tocsr"):
            return _of_scipy(rows, features.width)
        return self._of_pandas(rows) if is_pandas(rows) and rows.ndim == 2 else None

    def _wanted(self, given: list[Any]) -> list[str] | None:
        """Those of a frame's columns that are the features."""
        if self._names is not None:
            return self._names if given == self._names or {*self._names} <= {*given} else None
        is_plain = self.features.by_position and "__index_level_0__" not in given
        return given if is_plain else None

    def _of_polars(self, frame: pl.DataFrame) -> Blocks | None:
        if (names := self._wanted(given := frame.columns)) is None:
            return None
        if names != given:
            first, *others = map(frame.get_column, names)
            frame = first.to_frame().hstack(others, in_place=True)
        (height, width), dtypes = frame.shape, frame.dtypes
        if not {*map(type, dtypes)} <= READ_IN_PLACE:
            return self._of_embeddings(frame)
        if width != self.features.width:
            return None
        if height == 1:
            return 1, [[np.array([frame.row(0)], np.float64)]]
        if height < _FEW_ROWS and width > _FEW_COLUMNS and forks.polars_has_threads():
            return height, [_if_numbers(frame.to_numpy(), width)]
        return height, blocks_of(frame.get_columns(), height, width)

    def _of_embeddings(self, frame: pl.DataFrame) -> Blocks | None:
        lengths, width = self.features.embeddings, 0
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
            size, inner = (dtype.size, dtype.inner) if isinstance(dtype, pl.Array) else (0, dtype)
            if type(inner) not in READ_IN_PLACE or (self._names and size != lengths.get(name, 0)):
                return None
            width += size or 1
        if width != self.features.width:
            return None
        return len(frame), (_arrays(batch) for batch in _stretches(frame))

    def _of_pandas(self, frame: Any) -> Blocks | None:
        names = self._wanted(given := frame.columns.tolist())
        if names is None or len({*map(str, given)}) < len(given):
            return None
        chosen = (it if names == given else it[names] for it in _stretches(frame))
        return len(frame), (_if_numbers(it.to_numpy(), self.features.width) for it in chosen)


def _column_names(features: Features) -> list[str] | None:
    """The columns of a frame that give exactly these features."""
    if features.names is None:
        return None
    if not features.embeddings:
        return [*features.names]
    firsts = {f"{column}[0]": column for column in features.embeddings}
    columns, at = [], 0
    while at < features.width:
        name, length = features.names[at], 1
        if (column := firsts.get(name)) is not None:
            whole = tuple(f"{column}[{place}]" for place in range(features.embeddings[column]))
            if features.names[at : at + len(whole)] == whole:
                name, length = column, len(whole)
        columns.append(name)
        at += length
    return columns


def _if_numbers(values: Any, width: int) -> list[Any] | None:
    return [readable(values)] if values.dtype.kind in "biuf" and values.shape[1] == width else None


def _arrays(frame: pl.DataFrame) -> list[Any] | None:
    if any(column.has_nulls() for column in frame):
        return None
    arrays = [column.to_numpy().reshape(len(frame), -1) for column in frame]
    return [*map(readable, arrays)] if all(it.dtype.kind in "biuf" for it in arrays) else None


def _of_scipy(rows: Any, width: int) -> Blocks | None:
    if getattr(rows, "format", None) != "csr" or rows.shape[1:] != (width,):
        return None
    starts, columns, values = rows.indptr, rows.indices, rows.data
    is_plain = starts.dtype == columns.dtype == np.int32 and values.dtype.kind in "biuf"
    if not is_plain or len(starts) != rows.shape[0] + 1:
        return None
    return rows.shape[0], [(width, starts, columns, readable(values)[:, None])]
