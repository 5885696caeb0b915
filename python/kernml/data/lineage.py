"""Rows that remember the steps of a chain which made them, so that a fold can refit those.

A step that read the target leaves some of it in the features, and folds drawn from those would
score too well. The lineage travels with the dataset, so it reaches folds at any depth.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernml.data import editing
from kernml.data.dataset import Dataset
from kernml.data.vectors import Columns
from kernml.run import Run
from kernml.splits import Splits
from kernml.values import Ints

_Describe: TypeAlias = Callable[[Dataset], Dataset]

_REFITS_SHARE = 0.25
"""Of a run's memory."""


@dataclass(frozen=True)
class Edit:
    """New targets or weights, as a wrapper gives its members. Earlier steps keep the old ones."""

    names: tuple[str, ...]
    edited: Dataset

    def __call__(self, data: Dataset) -> Dataset:
        return data._with({name: vars(self.edited).get(name) for name in self.names})


@dataclass(frozen=True)
class Lineage:
    """How to make a dataset again."""

    source: Dataset
    steps: tuple[Any, ...] = ()
    """Transforms, and functions that describe a dataset anew."""
    seen: NDArray[np.bool_] | None = None
    """The rows whose target a step read, if one did."""
    refits: dict[bytes, Any] | None = None
    """What `refit` gave for each set of training rows, and the same for subsets, if it is kept."""

    def then(self, step: object) -> "Lineage":
        return dataclasses.replace(self, steps=(*self.steps, step), refits=None)

    def take(self, rows: Ints) -> "Lineage":
        steps = (
            Edit(step.names, step.edited.take(rows)) if isinstance(step, Edit) else step
            for step in self.steps
        )
        seen = None if self.seen is None else self.seen[rows]
        kept = None if self.refits is None else self.refits.setdefault(b"take" + rows.tobytes(), {})
        return Lineage(self.source.take(rows), tuple(steps), seen, kept)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Derived(Dataset):
    """A dataset with its lineage, which subsets and new targets or weights keep."""

    lineage: Lineage = field(compare=False)

    def take(self, rows: Any) -> Dataset:
        rows = editing.row_numbers(rows, len(self), self.ids, "take")
        return derived(plain(self).take(rows), self.lineage.take(rows))

    def _with(self, changes: dict[str, Any]) -> Dataset:
        changed = plain(self)._with(changes)
        if "rows" in changes:
            return changed
        return derived(changed, self.lineage.then(Edit(tuple(changes), changed)))

    def __eq__(self, other: object) -> bool:
        return plain(self) == (plain(other) if isinstance(other, Dataset) else other)


def plain(data: Dataset) -> Dataset:
    """The dataset without any lineage."""
    if not isinstance(data, Derived):
        return data
    bare = object.__new__(Dataset)
    vars(bare).update(vars(data))
    del vars(bare)["lineage"]
    return bare


def derived(data: Dataset, lineage: Lineage) -> Derived:
    made = object.__new__(Derived)
    vars(made).update(vars(data), lineage=lineage)
    return made


def described(data: Dataset, describe: _Describe) -> Dataset:
    """`describe(data)`, with the lineage kept. The function must learn nothing, and pickle."""
    made = describe(plain(data))
    return derived(made, data.lineage.then(describe)) if isinstance(data, Derived) else made


def keeping_refits(data: Dataset, splits: Splits, run: Run) -> Dataset:
    """For a caller that sweeps the same folds again: each is refitted once, if there is room."""
    if not (isinstance(data, Derived) and isinstance(data.rows, Columns)):
        return data
    used = len(splits) * len(data)
    if splits.trains is not None:
        used = len(splits.test_rows) + sum(map(len, splits.trains))
    size = 12 * used * data.rows.matrix.entries / len(data)
    if size > _REFITS_SHARE * run.memory_bytes:
        return data
    return derived(data, dataclasses.replace(data.lineage, refits={}))


def leaks(data: Dataset, splits: Splits) -> bool:
    """Whether an earlier step read the target of a row that these folds test."""
    seen = data.lineage.seen if isinstance(data, Derived) else None
    return seen is not None and bool(seen[splits.test_rows].any())
