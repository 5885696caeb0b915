"""Fits a chain's steps, and fits again those that a dataset's lineage remembers."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernml.data import Dataset
from kernml.data.lineage import Derived, Edit, Lineage, derived, described, plain
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import Ints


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
            made = derived(made, _after(data.lineage, step, train))
        elif traced and step.learns:
            made = derived(made, _after(Lineage(data), step, train))
        data = made
    return fitted, data


def refit(data: Dataset, train: Ints | None, run: Run) -> tuple[list[FittedTransform], Dataset]:
    """The steps of a dataset's lineage fitted on the rows `train`, and every row as they see it."""
    assert isinstance(data, Derived)
    if (kept := data.lineage.refits) is None or train is None:
        return _refit(data.lineage, train, run)
    if (key := train.tobytes()) not in kept:
        kept[key] = _refit(data.lineage, train, run)
    found: tuple[list[FittedTransform], Dataset] = kept[key]
    return found


def _refit(lineage: Lineage, train: Ints | None, run: Run) -> tuple[list[FittedTransform], Dataset]:
    steps, data = lineage.steps, lineage.source
    fitted: list[FittedTransform] = []
    for number, step in enumerate(steps):
        if isinstance(step, Transform):
            part = run.step(number, len(steps))
            learned, data = fit_steps([step], data, train, part, traced=True)
            fitted += learned
        else:
            data = step(data) if isinstance(step, Edit) else described(data, step)
    return fitted, data


def _after(lineage: Lineage, step: Transform[Any], train: Ints | None) -> Lineage:
    if not step.reads_target:
        return lineage.then(step)
    seen = np.zeros(len(lineage.source), bool) if lineage.seen is None else lineage.seen.copy()
    seen[slice(None) if train is None else train] = True
    return dataclasses.replace(lineage.then(step), seen=seen)
