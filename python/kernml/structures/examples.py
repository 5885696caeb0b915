"""A dataset as the built-in structures see it: rows, of which each example is a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml._core.storage import Matrix
from kernml.data import Dataset, dataset, sequences
from kernml.data.dataset import of_rows
from kernml.data.objects import Objects
from kernml.data.per_row import first_missing
from kernml.data.rows import RowError, Rows, without_zero_weights
from kernml.data.vectors import Features, Vectors
from kernml.values import Floats, Ints


@dataclass(frozen=True)
class Examples:
    """Example i is the rows `starts[i] : starts[i + 1]` of `data`."""

    data: Dataset
    starts: Ints
    order: Ints | None = None
    """Each row's position in the given dataset, where its groups were gathered."""
    nested: bool = False
    """Whether each example came as one object."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def owners(self) -> Ints:
        """Each row's example."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def restored(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each row, in the given dataset's order."""
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def weighted(self, who: str) -> tuple["Examples", Ints]:
        """These examples without the rows of weight 0, and the numbers of those that are left."""
        data, _, kept = without_zero_weights(self.data, self.data.row_weights(who))
        numbers, sizes = np.unique(self.owners()[kept], return_counts=True)
        return Examples(data, starts_of(sizes), nested=self.nested), numbers

    def example_weights(self, who: str) -> Floats:
        """The weight that each example's rows of positive weight share."""
        weights, owners = self.data.row_weights(who), self.owners()
        shared = np.zeros(len(self))
        np.maximum.at(shared, owners, weights)
        if len(odd := np.flatnonzero((weights != shared[owners]) & (weights > 0))):
            raise ValueError(
                f"{who}: the rows of a group are one example and need one weight, but the group "
                f"{self.data.groups[odd[0]]} has {weights[odd[0]]:g} and {shared[owners[odd[0]]]:g}"
            )
        return shared


def starts_of(sizes: Any) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def example_name(data: Dataset, row: int) -> str:
    """How a message refers to a row: by its id too, if it has one."""
    if data.ids is None:
        return f"example {row}"
    name = data.ids[row]
    return f"example {name.item() if isinstance(name, np.generic) else name!r} (row {row})"


def example_error(before: str, data: Dataset, row: int, after: str) -> RowError:
    """A fault in an example, whose name stands between `before` and `after`."""
    opening, _, closing = example_name(data, row).rpartition(f" {row}")
    return RowError(f"{before} {opening}", row, closing + after, len(data))


def single(data: Dataset, keep_objects: bool) -> Examples:
    """An example for each row."""
    if isinstance(data.rows, Objects) and len(data):
        rows = data.rows if keep_objects else rows_of(data.rows.items)
        data = of_rows(rows, target=data.target, weights=data.weights, positive=data.positive)
    return Examples(data, np.arange(len(data) + 1))


def grouped(data: Dataset, who: str) -> Examples:
    """An example for each group, in the order of their first rows; one in all without groups."""
    if data.groups is None:
        return Examples(data, np.array([0, len(data)]))
    if (row := first_missing(data.groups)) is not None:
        raise RowError(f"{who}: the group of row", row, " is missing", len(data))
    if isinstance(data.groups, np.ndarray):
        _, firsts, codes = np.unique(data.groups, return_index=True, return_inverse=True)
        owners = firsts.argsort().argsort()[codes]
    else:
        numbers: dict[Any, int] = {}
        owners = np.array([numbers.setdefault(group, len(numbers)) for group in data.groups], int)
    starts = starts_of(np.bincount(owners))
    if (np.diff(owners) >= 0).all():
        return Examples(data, starts)
    order = owners.argsort(kind="stable")
    return Examples(data.take(order), starts, order)


def nested(data: Dataset, who: str, with_target: bool) -> Examples:
    """The examples of objects that are each a matrix of rows, with a target value for each row."""
    assert isinstance(data.rows, Objects)
    items = data.rows.items
    sizes = [_size(item, data, row, who) for row, item in enumerate(items)]
    target = weights = None
    if with_target:
        check_sizes(data, sizes, who)
        target = _flattened(data.target_objects(who))
        weights = np.repeat(data.row_weights(who), sizes)
    filled = [item for item, size in zip(items, sizes, strict=True) if size]
    if with_target and not filled:
        raise ValueError(f"{who}: every example is empty")
    rows = _stacked(filled, who) if filled else Objects(items=())
    starts = starts_of(sizes)
    if isinstance(rows, Vectors) and (found := rows.matrix.first_non_finite()):
        row, column, value = found
        owner = int(starts.searchsorted(row, side="right")) - 1
        what = "NaN" if np.isnan(value) else "infinite"
        after = f", row {row - starts[owner]} of {rows.features.quoted(column)} is {what}"
        raise example_error(f"{who}: in", data, owner, after)
    return Examples(of_rows(rows, target=target, weights=weights), starts, nested=True)


def check_sizes(data: Dataset, sizes: Sequence[int], who: str) -> None:
    for row, (values, size) in enumerate(zip(data.target_objects(who), sizes, strict=True)):
        count = len(values) if hasattr(values, "__len__") else None
        if count != size or getattr(values, "ndim", 1) != 1:
            got = f"{values!r:.60}" if count is None else f"{count}: {values!r:.60}"
            after = f" has {size} rows and needs a target value for each, got {got}"
            raise example_error(f"{who}:", data, row, after)


def _flattened(targets: Sequence[Any]) -> Any:
    filled = [values for values in targets if len(values)]
    kinds = {values.dtype.kind if type(values) is np.ndarray else None for values in filled}
    if len(kinds) == 1 and None not in kinds:
        return np.concatenate(filled)
    return list(chain.from_iterable(filled))


def _size(item: Any, data: Dataset, row: int, who: str) -> int:
    shape = getattr(item, "shape", None)
    if shape is not None and (len(shape) == 2 or shape == (0,)):
        return int(shape[0])
    if isinstance(item, list | tuple):
        return len(item)
    raise TypeError(
        f"{who}: {example_name(data, row)} must be a matrix with a row for each token or "
        f"document, or a list of such rows, got {item!r:.60}"
    )


def rows_of(values: Sequence[Any]) -> Rows:
    """Single rows in any of the forms that users write: arrays, dicts, sparse rows or strings."""
    first = values[0]
    if isinstance(first, str):
        return sequences(values).rows
    if hasattr(first, "tocsr"):
        return _stacked([value.reshape(1, -1) for value in values], "dataset")
    if isinstance(first, list | tuple | set | frozenset) and _are_names(values):
        return _named_rows(values)
    if isinstance(first, Mapping) and _has_text(values):
        values = [dict(map(_indicator, row.items())) for row in values]
    return dataset(list(values)).rows


def _named_rows(rows: Sequence[Any]) -> Rows:
    """Each row lists the names of the features that it has."""
    numbers = defaultdict[Any, int](count().__next__)
    try:
        found = np.fromiter(map(numbers.__getitem__, chain.from_iterable(rows)), np.int64)
        names = tuple(sorted(map(str.__str__, numbers)))
    except TypeError:
        raise TypeError("dataset: rows that list feature names must hold only text") from None
    places = np.argsort(np.fromiter(map(numbers.__getitem__, names), np.int64))
    width = max(len(names), 1)
    owners = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    cells = np.sort(owners * width + places[found])
    # A name that a row repeats counts that many times.
    firsts = np.flatnonzero(np.diff(cells, prepend=-1))
    cells, counts = cells[firsts], np.diff(firsts, append=len(cells)).astype(np.float64)
    starts = cells.searchsorted(np.arange(len(rows) + 1) * width)
    features = Features(width=len(names), names=names, absent_is_zero=True, unseen_counts=True)
    matrix = Matrix.sparse(len(names), starts, cells % width, counts)
    return Vectors(matrix=matrix, features=features)


def _are_names(rows: Sequence[Any]) -> bool:
    return isinstance(next(chain.from_iterable(rows), ""), str)


def _has_text(rows: Sequence[Any]) -> bool:
    values = (row.values() for row in rows if isinstance(row, Mapping))
    return str in set(map(type, chain.from_iterable(values)))


def _indicator(item: tuple[Any, Any]) -> tuple[Any, Any]:
    return (f"{item[0]}={item[1]}", 1.0) if isinstance(item[1], str) else item


def _stacked(blocks: Sequence[Any], who: str) -> Rows:
    shaped = [block for block in blocks if hasattr(block, "shape")]
    if not shaped:
        return rows_of(list(chain.from_iterable(blocks)))
    if all(isinstance(block, pl.DataFrame) for block in blocks):
        return dataset(pl.concat(blocks, how="diagonal_relaxed")).rows
    if len(widths := {np.shape(block)[-1] for block in blocks}) > 1:
        raise ValueError(
            f"{who}: all examples need the same number of features, got {sorted(widths)[:6]}"
        )
    if any(hasattr(block, "tocsr") for block in shaped):
        from scipy import sparse

        parts = [block if sparse.issparse(block) else sparse.csr_array(block) for block in blocks]
        return dataset(sparse.vstack(parts, format="csr")).rows
    if all(hasattr(block, "iloc") for block in blocks):
        import pandas

        return dataset(pandas.concat(blocks, ignore_index=True)).rows
    return dataset(np.concatenate(blocks)).rows
