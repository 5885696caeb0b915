"""Choosing a dataset's rows and features as users name them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import polars as pl

from kernml.checks import listed
from kernml.data.copies import copied_columns, names_in
from kernml.data.frames import selected
from kernml.data.per_row import PerRow, as_list
from kernml.data.rows import Rows
from kernml.data.table import levels_of, with_levels
from kernml.data.vectors import Columns, Features, Vectors
from kernml.values import FrozenMap, Ints

_MOST_SPELLED_NAMES = 1 << 17


class NumberNames(Sequence[str]):
    """The names of a very wide sparse file's features, spelled out only when asked for."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[str]: ...
    def __getitem__(self, at: int | slice) -> str | Sequence[str]:
        return _spelled(self._numbers[at]) if isinstance(at, slice) else str(self._numbers[at])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and _is_feature_number(name) and int(name) in self._numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NumberNames) and self._numbers == other._numbers

    def __repr__(self) -> str:
        return f"({self[0]!r}, ..., {self[-1]!r})"


def _spelled(numbers: range) -> Sequence[str]:
    return NumberNames(numbers) if len(numbers) > _MOST_SPELLED_NAMES else tuple(map(str, numbers))


def _is_feature_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 10 and str(int(name)) == name


def names_of(features: Features) -> Sequence[str] | None:
    seen = features.unpacked()
    if seen.first is not None:
        return _spelled(range(seen.first, seen.first + seen.width))
    return None if seen.by_position else seen.all_names()


def one_or_many(given: tuple[Any, ...]) -> list[Any]:
    """The arguments of a method that takes items one by one or as one collection."""
    many = len(given) == 1 and isinstance(given[0], Iterable) and not isinstance(given[0], str)
    items = given[0] if many else given
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _positions(given: Any, count: int, who: str, what: str) -> Ints:
    array = np.atleast_1d(given)
    if array.ndim == 1 and array.dtype.kind == "b":
        if len(array) != count:
            raise ValueError(f"{who}: the mask has {len(array):,} values for {count:,} {what}s")
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.dtype.kind not in "iu" and len(array)):
        raise TypeError(f"{who}: expected {what} numbers or a Boolean mask, got {given!r:.60}")
    if len(array) and (array.min() < -count or array.max() >= count):
        outside = array[(array < -count) | (array >= count)][0]
        raise IndexError(f"{who}: there is no {what} {outside} in {count:,} {what}s")
    array = array.astype(np.int64)
    return np.where(array < 0, array + count, array)


def row_numbers(rows: Any, count: int, ids: PerRow | None, who: str) -> Ints:
    if type(rows) is np.ndarray and rows.dtype == np.int64 and rows.ndim == 1:
        if not len(rows) or np.maximum.reduce(rows.view(np.uint64)) < count:
            return rows
    elif isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    elif isinstance(rows, set | frozenset):
        rows = sorted(rows)
    elif isinstance(rows, Iterable) and not hasattr(rows, "__len__"):
        rows = list(rows)
    array = np.atleast_1d(rows)
    if ids is None or not len(array) or not isinstance(array[0], str):
        return _positions(array, count, who, "row")
    places: dict[Any, list[int]] = {}
    for row, name in enumerate(as_list(ids)):
        places.setdefault(name, []).append(row)
    if unknown := [name for name in array.tolist() if name not in places]:
        raise ValueError(f"{who}: no row has the id {listed(unknown)}")
    return np.array([row for name in array.tolist() for row in places[name]], np.int64)


def by_id(values: Mapping[Any, Any], ids: PerRow | None, who: str) -> list[Any]:
    if ids is None:
        raise ValueError(f"{who}: values given by id need rows that have ids")
    names = as_list(ids)
    if lacking := [name for name in names if name not in values]:
        raise ValueError(f"{who}: there is no label for the id {listed(lacking)}")
    return [values[name] for name in names]


def id_order(ids: PerRow, wanted: PerRow, who: str, sides: tuple[str, str]) -> Ints:
    """The row of `ids` that has each of `wanted`. `sides` names the owners of those and these."""
    given, order = as_list(ids), as_list(wanted)
    if given == order:
        return np.arange(len(order))
    rows, both = {name: row for row, name in enumerate(given)}, " and ".join(sides)
    if odd := sorted(rows.keys() ^ set(order), key=str):
        raise ValueError(f"{who}: only one of {both} has the id {listed(odd)}")
    if not len(rows) == len(given) == len(order):
        raise ValueError(f"{who}: {both} cannot be joined, as ids repeat")
    return np.array([rows[name] for name in order], np.int64)


def columns_named(rows: Columns, chosen: list[Any], who: str) -> tuple[Ints, list[str]]:
    """The chosen features' columns and names. A sparse file's absent ones are column -1."""
    features = rows.features
    if len(chosen) == 1 and isinstance(chosen[0], pl.Expr):
        chosen = selected(pl.DataFrame(schema=types_of(rows)), chosen[0], who)
    if lengths := features.embeddings:
        parts = ([f"{it}[{at}]" for at in range(lengths.get(it, 0))] or [it] for it in chosen)
        chosen = [name for part in parts for name in part]
    if not any(isinstance(item, str) for item in chosen):
        seen = features.unpacked()
        positions = _positions(chosen, seen.width, who, "feature")
        chosen = [seen.name(position) for position in positions.tolist()]
    columns = {name: column for column, name in enumerate(features.all_names())}
    unknown = [name for name in chosen if name not in columns]
    if features.is_numbered and features.absent_is_zero:
        unknown = [name for name in unknown if not _is_feature_number(str(name))]
    if unknown:
        raise ValueError(
            f"{who}: there is no feature {listed(unknown)} among {listed(features.all_names())}"
        )
    return np.array([columns.get(name, -1) for name in chosen], np.int64), chosen


def types_of(rows: Columns) -> dict[str, Any]:
    """The polars type that each column came in. An embedding is one column."""
    given = {} if rows.provenance is None else rows.provenance.types
    types: dict[str, Any] = {}
    for name, levels in zip(rows.features.all_names(), levels_of(rows), strict=True):
        if length := rows.features.embeddings.get(column := name.rpartition("[")[0]):
            types[column] = pl.Array(pl.Float64, length)
        elif name in given:
            types[name] = pl.Enum([]) if given[name] == "Enum" else getattr(pl, given[name])()
        else:
            types[name] = pl.Float64() if levels is None else levels.dtype
    return types


def kept(rows: Columns, chosen: list[Any]) -> Columns:
    columns, names = columns_named(rows, chosen, "keep_features")
    if len(set(names)) < len(names):
        twice = next(name for at, name in enumerate(names) if names.index(name) < at)
        raise ValueError(f"keep_features: the feature {twice!r} is given twice")
    if not rows.features.is_numbered:
        return rows.select(columns, rows.features.take(columns))
    numbers = np.array([int(name) for name in names], np.int64)
    return rows.select(columns, Features(width=len(names), numbers=numbers, absent_is_zero=True))


def dropped(rows: Columns, chosen: list[Any]) -> Columns:
    gone = columns_named(rows, chosen, "drop_features")[0]
    columns = np.setdiff1d(np.arange(rows.features.width), gone)
    return rows.select(columns, rows.features.take(columns))


def without_copies(rows: Rows, given: Mapping[str, Any]) -> Rows:
    """The rows without a feature that is given again under its name, as a target or the like."""
    if not isinstance(rows, Columns) or not (names := rows.features.names):
        return rows
    if not (shared := [name for name in names_in(given) if name in names]):
        return rows
    named = {role: values for role, values in given.items() if names_in({role: values})}
    copies = copied_columns(kept(rows, shared).to_frame().get_columns(), named)
    return dropped(rows, [*copies]) if 0 < len(copies) < len(names) else rows


def joined(left: Columns, right: Columns) -> Columns:
    """The features of both. Those without names are named by position if the others have some."""
    if len(left) != len(right):
        raise ValueError(f"with_features: got {len(right):,} rows for {len(left):,}")
    ours, theirs = left.features, right.features
    if theirs.by_position and ours.by_position:
        features = Features(width=ours.width + theirs.width)
    elif theirs.by_position and ours.is_numbered:
        added = np.arange(theirs.width) + ours.all_numbers().max(initial=0) + 1
        numbers = np.concatenate([ours.all_numbers(), added])
        features = Features(width=len(numbers), numbers=numbers)
    else:
        old, new = ours.all_names(), theirs.all_names()
        if theirs.by_position:
            new = tuple(str(ours.width + column) for column in range(theirs.width))
        if replaced := set(new).intersection(old):
            if theirs.by_position:
                raise ValueError("with_features: give the new features names, as in a frame")
            left = dropped(left, list(replaced))
            old = tuple(name for name in old if name not in replaced)
        embeddings = FrozenMap({**left.features.embeddings, **theirs.embeddings})
        features = Features(width=len(old) + len(new), names=(*old, *new), embeddings=embeddings)
    matrix = left.matrix.beside(right.matrix)
    features = replace(features, absent_is_zero=ours.absent_is_zero and theirs.absent_is_zero)
    both = Vectors(matrix=matrix, features=features)
    return with_levels(both, [*levels_of(left), *levels_of(right)])
