"""Finds the columns of a frame that were given again, by their values, as its target, weights,
groups or ids. Left among the features, a target would predict itself."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml.codes import by_first_appearance
from kernml.data import foreign
from kernml.data.per_row import as_list, per_row

_BEYOND_CHANCE = 8
"""Nameless numbers are a column's copy only if this many rows differ from the commonest value."""
_FIRST_ROWS = 16


def copied_columns(columns: Sequence[pl.Series], given: Mapping[str, Any]) -> dict[str, str]:
    """The role that each such column has, or "source" if it is less than sure to be meant."""
    found: dict[str, str] = {}
    named = {column.name: column for column in columns}
    for role, whole in given.items():
        for name, part in _parts(whole):
            if not columns or len(part) != len(columns[0]) or (values := _plain(part)) is None:
                continue
            if name in named:
                if _equal(named[name], values):
                    found[name] = role
                elif role == "target" and _follows_from(named[name], values):
                    found[name] = "source"
            elif len(values) and (values.dtype == object or role == "target"):
                copies = [column.name for column in columns if _equal(column, values)]
                if 0 < len(copies) < len(columns) and _is_telling(values):
                    found |= dict.fromkeys(copies, "source")
    return found


def names_in(given: Mapping[str, Any]) -> set[str]:
    """The names that the given values came with."""
    return {name for whole in given.values() for name, _ in _parts(whole) if name is not None}


def _parts(given: Any) -> Iterator[tuple[str | None, Any]]:
    """Each column of what was given, with its name if it has one."""
    if hasattr(given, "columns") and (source := foreign.imported(given)) is not None:
        if isinstance(source.frame, pl.DataFrame):
            yield from ((column.name, column) for column in source.frame)
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        yield from ((None, column) for column in given.T)
    elif isinstance(given, Sequence) or len(getattr(given, "shape", ())) == 1:
        name = getattr(given, "name", None)
        yield None if name is None else str(name), given
    elif hasattr(given, "to_pylist"):
        yield None, given


def _plain(values: Any) -> NDArray[Any] | None:
    """Numbers with NaN for null, or else Python objects with None."""
    try:
        column = per_row(values, "column", len(values))
    except (TypeError, ValueError):
        return None
    if isinstance(column, np.ndarray) and column.dtype.kind != "U":
        return column.astype(np.float64)
    items = as_list(column)
    if all(item is None or isinstance(item, int | float) for item in items):
        return np.array(items, np.float64)
    return np.fromiter(items, object, len(items))


def _equal(column: pl.Series, values: NDArray[Any]) -> bool:
    first, other = (column[0], values[0]) if len(values) else (0, 0)
    if type(first) in (int, float) and type(other) is np.float64 and abs(first - float(other)) > 0:
        return False
    for rows in (_FIRST_ROWS, len(values)):
        own, given = _plain(column.slice(0, rows)), values[:rows]
        if own is None or not ((own == given) | (_is_gap(own) & _is_gap(given))).all():
            return False
    return True


def _is_gap(values: NDArray[Any]) -> Any:
    if values.dtype == object:
        return np.array([it is None for it in values], bool)
    return np.isnan(values)


def _codes(values: NDArray[Any]) -> NDArray[Any]:
    """A number for each different value; in their order, if they are numbers."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    return by_first_appearance(tuple(map(repr, values)))


def _is_telling(values: NDArray[Any]) -> bool:
    """Whether a column that equals these nameless values is no coincidence."""
    others = len(values) - np.bincount(_codes(values)).max()
    return bool(others >= (1 if values.dtype == object else _BEYOND_CHANCE))


def _follows_from(column: pl.Series, values: NDArray[Any]) -> bool:
    """Whether the values are a function of the column alone, as `df["y"] > 0` or its logarithm is.
    A sum of two columns has the first one's name too."""
    if not len(values) or (own := _plain(column)) is None:
        return False
    sources, results = _codes(own), _codes(values)
    order = np.argsort(sources, kind="stable")
    order = order[~(_is_gap(own) | _is_gap(values))[order]]
    steps, same = np.diff(results[order]), np.diff(sources[order]) == 0
    if not steps.any() or steps[same].any():
        return False
    # Where few values repeat, any column is a function of this one.
    monotone = (steps >= 0).all() or (steps <= 0).all()
    return bool(monotone or 2 * same.sum() >= len(same))
