"""Rows that remember the steps of a chain which made them, so that a fold can refit those.

A step that read the target leaves some of it in the features, and folds drawn from those would
score too well. The lineage travels with the dataset, so it reaches folds at any depth.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernml.data import Dataset, editing
from kernml.data.vectors import Columns
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.splits import Splits
from kernml.values import Ints

_Describe: TypeAlias = Callable[[Dataset], Dataset]

_REFITS_SHARE = 0.25
"""Of a run's memory."""


@dataclass(frozen=True)
class _Edit:
    """New targets or weights, as a wrapper gives its members. Earlier steps keep the old ones."""

    names: tuple[str, ...]
    edited: Dataset

    def __call__(self, data: Dataset) -> Dataset:
        return data._with({name: vars(self.edited).get(name) for name in self.names})


@dataclass(frozen=True)
class Lineage:
    """How to make a dataset again."""

    source: Dataset
    steps: tuple[Transform[Any] | _Describe, ...] = ()
    seen: NDArray[np.bool_] | None = None
    """The rows whose target a step read, if one did."""
    refits: dict[bytes, tuple[list[FittedTransform], Dataset]] | None = None
    """What `refit` gave for each set of training rows, if that is being kept."""

    def then(self, step: Transform[Any] | _Describe) -> "Lineage":
        return dataclasses.replace(self, steps=(*self.steps, step), refits=None)

    def take(self, rows: Ints) -> "Lineage":
        steps = (
            _Edit(step.names, step.edited.take(rows)) if isinstance(step, _Edit) else step
            for step in self.steps
        )
        seen = None if self.seen is None else self.seen[rows]
        return Lineage(self.source.take(rows), tuple(steps), seen)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Derived(Dataset):
    """A dataset with its lineage, which subsets and new targets or weights keep."""

    lineage: Lineage = field(compare=False)

    def take(self, rows: Any) -> Dataset:
        rows = editing.row_numbers(rows, len(self), self.ids, "take")
        return _derived(plain(self).take(rows), self.lineage.take(rows))

    def _with(self, changes: dict[str, Any]) -> Dataset:
        changed = plain(self)._with(changes)
        if "rows" in changes:
            return changed
        return _derived(changed, self.lineage.then(_Edit(tuple(changes), changed)))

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


def _derived(data: Dataset, lineage: Lineage) -> Derived:
    made = object.__new__(Derived)
    vars(made).update(vars(data), lineage=lineage)
    return made


def described(data: Dataset, describe: _Describe) -> Dataset:
    """`describe(data)`, with the lineage kept. The function must learn nothing, and pickle."""
    made = describe(plain(data))
    return _derived(made, data.lineage.then(describe)) if isinstance(data, Derived) else made


def keeping_refits(data: Dataset, splits: Splits, run: Run) -> Dataset:
    """For a caller that sweeps the same folds again: each is refitted once, if there is room."""
    if not (isinstance(data, Derived) and isinstance(data.rows, Columns)):
        return data
    size = 8 * len(splits) * len(data) * data.rows.features.width
    if size > _REFITS_SHARE * run.memory_bytes:
        return data
    return _derived(data, dataclasses.replace(data.lineage, refits={}))


def leaks(data: Dataset, splits: Splits) -> bool:
    """Whether an earlier step read the target of a row that these folds test."""
    seen = data.lineage.seen if isinstance(data, Derived) else None
    return seen is not None and bool(seen[splits.test_rows].any())


def fit_steps(
    steps: Sequence[Transform[Any]],
    data: Dataset,
    train: Ints | None,
    run: Run,
    *,
    traced: bool,
    starts: Sequence[Any] = (),
) -> tuple[list[FittedTransform], Dataset]:
    """`fit_apply` of each step in turn. The result has a lineage if `traced`, or if `data` has."""
    fitted = []
    for number, (step, start) in enumerate(itertools.zip_longest(steps, starts)):
        part = run.step(number, len(steps))
        given = data if isinstance(data, Derived) and step.draws_folds else plain(data)
        # A step that treats its training rows specially has no way to take a start.
        if start is None or type(step).fit_apply is not Transform.fit_apply:
            learned, made = step.fit_apply(given, train, part)
        else:
            learned = step.fit(given, part.part(0, 0.7), start)
            made = learned.apply(given, part.part(0.7, 1))
        fitted.append(learned)
        if isinstance(data, Derived):
            made = _derived(made, _after(data.lineage, step, train))
        elif traced and step.learns:
            made = _derived(made, _after(Lineage(data), step, train))
        data = made
    return fitted, data


def refit(data: Dataset, train: Ints | None, run: Run) -> tuple[list[FittedTransform], Dataset]:
    """The steps of a dataset's lineage fitted on the rows `train`, and every row as they see it."""
    assert isinstance(data, Derived)
    if (kept := data.lineage.refits) is None or train is None:
        return _refit(data.lineage, train, run)
    if (key := train.tobytes()) not in kept:
        kept[key] = _refit(data.lineage, train, run)
    return kept[key]


def _refit(lineage: Lineage, train: Ints | None, run: Run) -> tuple[list[FittedTransform], Dataset]:
    steps, data = lineage.steps, lineage.source
    fitted: list[FittedTransform] = []
    for number, step in enumerate(steps):
        if isinstance(step, Transform):
            learned, data = fit_steps(
                [step], data, train, run.step(number, len(steps)), traced=True
            )
            fitted += learned
        else:
            data = step(data) if isinstance(step, _Edit) else described(data, step)
    return fitted, data


def _after(lineage: Lineage, step: Transform[Any], train: Ints | None) -> Lineage:
    if not step.reads_target:
        return lineage.then(step)
    seen = np.zeros(len(lineage.source), bool) if lineage.seen is None else lineage.seen.copy()
    seen[slice(None) if train is None else train] = True
    return dataclasses.replace(lineage.then(step), seen=seen)
