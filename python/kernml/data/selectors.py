"""Columns as a spec names them."""

import io
import json
from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import polars as pl

from kernml.values import Value, spec


@spec
class Selector(Value):
    """A polars selector, as text, so that it can be compared and saved."""

    shown: str
    tree: str
    """polars' JSON, which only its own version is sure to read. A fit keeps the names instead."""

    def expression(self) -> pl.Expr:
        try:
            # Any other kind of expression might hold a pickled function.
            if set(json.loads(self.tree)) <= _KINDS and "Function" not in _keys(self.tree):
                return pl.Expr.deserialize(io.StringIO(self.tree), format="json")
        except (ValueError, pl.exceptions.PolarsError):
            pass
        raise ValueError(f"this version of polars cannot read the saved selector {self.shown}")

    def __repr__(self) -> str:
        return self.shown


_KINDS = {"Selector", "Column", "Columns", "DtypeColumn", "IndexColumn", "Nth", "Exclude"}

ColumnChoice: TypeAlias = tuple[str | int, ...] | Selector


def _keys(tree: str) -> str:
    keys: list[str] = []
    json.loads(tree, object_pairs_hook=lambda pairs: keys.extend(key for key, _ in pairs))
    return " ".join(keys)


def as_choice(columns: Any, who: str) -> ColumnChoice:
    """Names, positions or a selector, checked."""
    if isinstance(columns, Selector):
        return columns
    if isinstance(columns, pl.Expr):
        if not columns.meta.is_column_selection():
            raise TypeError(f"{who}: expected a selector, but {columns} computes something")
        return Selector(shown=str(columns), tree=columns.meta.serialize(format="json"))
    several = isinstance(columns, Iterable) and not isinstance(columns, str | bytes | set)
    items = [*columns] if several else [columns]
    if all(isinstance(item, str) for item in items):
        chosen: list[Any] = [*map(str, items)]
    elif all(isinstance(item, Integral) and not isinstance(item, bool) for item in items):
        chosen = [*map(int, items)]
    else:
        raise TypeError(
            f"{who}: expected a name, a list of names or of positions, or one polars selector "
            f"(join several with |), got {columns!r:.60}"
        )
    return tuple(dict.fromkeys(chosen))
