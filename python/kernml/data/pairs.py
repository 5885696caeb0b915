"""Rows that are pairs of another dataset's rows."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from kernml.data.dataset import Dataset, as_dataset, of_rows
from kernml.data.editing import row_numbers
from kernml.data.precomputed import Precomputed
from kernml.data.rows import Rows, numbered_as
from kernml.data.sequences import open_to_text
from kernml.data.views import Views
from kernml.run import Run
from kernml.values import Floats, Ints, Label, record


@record
class Pairs(Rows):
    """Each row is two of the items."""

    items: Rows
    left: Ints
    right: Ints

    def validate(self) -> None:
        if self.left.ndim != 1 or self.left.shape != self.right.shape:
            raise ValueError(f"pairs: left has {len(self.left)} items and right {len(self.right)}")
        for end in (self.left, self.right):
            if len(end) and not 0 <= end.min() <= end.max() < len(self.items):
                raise ValueError(f"pairs: there are only {len(self.items)} items")

    kind = "pairs"

    def __len__(self) -> int:
        return len(self.left)

    def take(self, rows: Ints) -> Self:
        return replace(self, left=self.left[rows], right=self.right[rows])

    def validated(self, who: str) -> Self:
        with self.naming_items():
            items = open_to_text(self.items).validated(f"{who}, in the pairs' items")
        return replace(self, items=items)

    def naming_items(self, items: Ints | None = None) -> AbstractContextManager[None]:
        """For work on the items, or on some. No fold renumbers an error about one of those."""
        return numbered_as(np.arange(len(self.items)) if items is None else items, -1)

    def align(self, rows: Rows, who: str) -> "Pairs":
        if not isinstance(rows, Pairs):
            raise TypeError(f"{who}: the model was fitted on pairs, got {rows.kind}")
        with rows.naming_items():
            return replace(rows, items=self.items.align(rows.items, f"{who}, in the pairs' items"))

    def compact(self) -> Self:
        """The same pairs, without the items that are in none of them."""
        used, ends = np.unique(np.concatenate([self.left, self.right]), return_inverse=True)
        left, right = ends.reshape(2, -1)
        return replace(self, items=self.items.take(used), left=left, right=right)

    def detached(self, run: Run) -> Self:
        compact = self.compact()
        return replace(compact, items=_detached(compact.items, run))

    def item_weights(self, weights: Floats) -> Floats:
        """Each item's weight: that of the pairs it is in."""
        ends = np.concatenate([self.left, self.right])
        return np.bincount(ends, np.tile(weights, 2), len(self.items)).astype(np.float64)

    def summary(self) -> str:
        return f"pairs of {len(self.items):,} items ({self.items.summary()})"

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame({"left": self.left.copy(), "right": self.right.copy()})


def _detached(items: Rows, run: Run) -> Rows:
    """A pair's value with itself needs the value between its items, so a matrix keeps those."""
    if isinstance(items, Views):
        return replace(items, parts=tuple(_detached(part, run) for part in items.parts))
    return items.self_contained() if isinstance(items, Precomputed) else items.detached(run)


def pairs(
    items: Any,
    left: Any,
    right: Any,
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Label | None = None,
) -> Dataset:
    """A dataset whose row i is the pair of `left[i]` and `right[i]`, for a `Pairwise` kernel.

    `items` is a dataset, or anything that `dataset` accepts. Integers are its row numbers, and
    text is its ids.
    """
    data = as_dataset(items)
    rows = Pairs(items=data.rows, left=_end(left, "left", data), right=_end(right, "right", data))
    return of_rows(rows, target=target, ids=ids, weights=weights, groups=groups, positive=positive)


def _end(given: Any, name: str, items: Dataset) -> Ints:
    named = np.asarray(given if hasattr(given, "__len__") else list(given))
    if named.dtype == bool or named.ndim != 1:
        raise TypeError(f"pairs: {name} must be a row number or an id for each pair")
    if named.dtype.kind == "i" and (named < 0).any():
        raise ValueError(f"pairs: {name} has the negative row number {named.min()}")
    rows = row_numbers(named, len(items), items.ids, f"pairs, {name}")
    if len(rows) != len(named):
        raise ValueError(f"pairs: an id in {name} belongs to more than one item")
    return rows
