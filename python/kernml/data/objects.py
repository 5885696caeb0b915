"""Rows that are any Python values."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Self

import polars as pl

from kernml.data.dataset import Dataset, of_rows
from kernml.data.rows import Rows
from kernml.values import Ints, Label, record


@record
class Objects(Rows):
    """Values that kernml does not look into. They are held by reference."""

    items: tuple[Any, ...]

    kind = "objects"

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Ints) -> Self:
        return type(self)(items=tuple(map(self.items.__getitem__, rows.tolist())))

    def to_frame(self) -> pl.DataFrame:
        return pl.Series("object", self.items, dtype=pl.Object).to_frame()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Objects):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.is_, self.items, other.items))

    def __repr__(self) -> str:
        return f"Objects({len(self)} values)"


def objects(
    xs: Iterable[Any],
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Label | None = None,
) -> Dataset:
    """A dataset of any Python values, for `Custom` kernels and structured learning.

    `target` holds a label, a number or any other value for each. The values are not copied.
    """
    if isinstance(xs, str | bytes | Mapping) or not isinstance(xs, Iterable):
        raise TypeError(f"objects: expected a list with a value a row, got {type(xs).__name__}")
    known = {"target": target, "ids": ids, "weights": weights, "groups": groups}
    return of_rows(Objects(items=tuple(xs)), positive=positive, **known)
