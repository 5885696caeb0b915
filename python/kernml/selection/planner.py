"""Runs many learners over the same folds, handing each family to its own `sweep`."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from kernml.data import Dataset
from kernml.protocol import Learner, Outcome
from kernml.run import Run
from kernml.splits import Splits

Learners: TypeAlias = Sequence[Learner[Any, Any]]
Outcomes: TypeAlias = list[Outcome | Exception]


def sweep(
    learners: Learners, data: Dataset, splits: Splits, run: Run, keep_models: bool = False
) -> Outcomes:
    """Each learner's held-out predictions, or the exception that stopped it."""
    outcomes: dict[int, Outcome | Exception] = {}
    for members in families(learners):
        done = len(outcomes)
        run.report(done / len(learners))
        part = run.part(done / len(learners), (done + len(members)) / len(learners))
        family = [learners[member] for member in members]
        found: Sequence[Outcome | Exception]
        if run.out_of_time and any(isinstance(one, Outcome) for one in outcomes.values()):
            found = [TimeoutError("the time limit cut in before it was tried")] * len(family)
        else:
            found = _sweep_family(family, data, splits, part, keep_models)
        outcomes.update(zip(members, found, strict=True))
    return [outcomes[number] for number in range(len(learners))]


def sweep_one(
    learner: Learner[Any, Any], data: Dataset, splits: Splits, run: Run, keep_models: bool = False
) -> Outcome:
    """One learner's held-out predictions. Raises what stopped it."""
    (outcome,) = sweep([learner], data, splits, run, keep_models)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def families(learners: Learners) -> list[list[int]]:
    """The positions of the learners that can share work, in order of first appearance."""
    return grouped((type(learner), learner.family()) for learner in learners)


def grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of equal keys. One that cannot be hashed stands alone."""
    groups: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        try:
            groups.setdefault(key, []).append(position)
        except TypeError:
            groups[object()] = [position]
    return list(groups.values())


def _sweep_family(
    family: Learners, data: Dataset, splits: Splits, run: Run, keep_models: bool
) -> Sequence[Outcome | Exception]:
    try:
        return type(family[0]).sweep(family, data, splits, run, keep_models)
    except Exception as error:
        run.raise_if_stopped()
        if len(family) == 1:
            return [error]
    # One learner's fault must not fail the others.
    return [
        _sweep_family([learner], data, splits, run.step(number, len(family)), keep_models)[0]
        for number, learner in enumerate(family)
    ]
