"""Runs many learners over the same folds, handing each family to its own `sweep`."""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from kernml.data import Dataset, lineage
from kernml.protocol import Learner, Outcome
from kernml.run import Run
from kernml.selection import executors
from kernml.selection.prefixes import Learners, Outcomes, by_fold, sweep_behind
from kernml.selection.refits import refit
from kernml.selection.remote import Failure
from kernml.splits import Splits

_TASKS_A_SLOT = 6
"""Enough that workers finish together although tasks differ in length."""
_LAST_TASKS_CUTS = 3
_BUSY_ENOUGH = 0.8
"""Shared work is given up only while a smaller share of the workers would be busy."""
_PLACES = re.compile(r"[\d,]+|'[^']*'")
"""The numbers and quoted names in a message."""


def sweep(
    learners: Learners, data: Dataset, splits: Splits, run: Run, keep_models: bool = False
) -> Outcomes:
    """Each learner's held-out predictions, or the exception that stopped it.

    Earlier steps of a chain that read the target of a fold's test rows are refitted without them.
    """
    if run.executor is not None and not all(learner.spreads_itself for learner in learners):
        return _renumbered(_sweep_on_executor(learners, data, splits, run, keep_models), data)
    if learners and lineage.leaks(data, splits):
        return _sweep_refitting(learners, data, splits, run, keep_models)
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
    return _renumbered([outcomes[number] for number in range(len(learners))], data)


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


def _sweep_refitting(
    learners: Learners, data: Dataset, splits: Splits, run: Run, keep_models: bool
) -> Outcomes:
    stages, part = by_fold(data, splits), run.part(0, 0.5) if keep_models else run
    _, outcomes = sweep_behind(refit, sweep, learners, stages, len(splits), part, False)
    if not keep_models:
        return outcomes
    # Those fits take features that exist only in their fold. The caller's have to take its own.
    on_own_rows = sweep(learners, lineage.plain(data), splits, run.part(0.5, 1), True)
    for at, (honest, kept) in enumerate(zip(outcomes, on_own_rows, strict=True)):
        if isinstance(honest, Outcome):
            outcomes[at] = (
                replace(honest, models=kept.models) if isinstance(kept, Outcome) else kept
            )
    return outcomes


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


def _renumbered(outcomes: Outcomes, data: Dataset) -> Outcomes:
    """An error about an unusable row numbers it within a fold. The user needs its number in the
    dataset, so the same check is made again on that."""
    checked: dict[str, Exception | None] = {}

    def on_all_rows(who: str) -> Exception | None:
        if who not in checked:
            try:
                data.rows.validated(who)
                checked[who] = None
            except (TypeError, ValueError) as error:
                checked[who] = error
        return checked[who]

    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, Exception) and re.search(r"\brow \d", message := str(outcome)):
            whole = on_all_rows(message.partition(":")[0])
            if whole is not None and _PLACES.sub("", str(whole)) == _PLACES.sub("", message):
                outcomes[at] = whole
    return outcomes


class _Task(NamedTuple):
    learners: Learners
    splits: Splits
    keep_models: bool


def _sweep_on_executor(
    learners: Learners, data: Dataset, splits: Splits, run: Run, keep_models: bool
) -> Outcomes:
    plan = _plan(learners, splits, executors.slots(run), lineage.leaks(data, splits))
    tasks = [
        _Task([learners[at] for at in members], splits.part(first, last), keep_models)
        for members, first, last in plan
    ]
    parts: list[list[Outcome | Failure]] = [[] for _ in learners]
    for (members, _, _), found in zip(
        plan, executors.map_tasks(_do, data, tasks, run), strict=True
    ):
        for at, outcome in zip(members, found, strict=True):
            parts[at].append(outcome)
    return [_whole(own) for own in parts]


def _do(data: Dataset, task: _Task, run: Run) -> list[Outcome | Failure]:
    outcomes = sweep(task.learners, data, task.splits, run, task.keep_models)
    return [Failure.of(one) if isinstance(one, Exception) else one for one in outcomes]


def _whole(parts: list[Outcome | Failure]) -> Outcome | Exception:
    for part in parts:
        if isinstance(part, Failure):
            return cast(Exception, part.rebuilt())
    return Outcome.joined(cast(list[Outcome], parts))


def _plan(
    learners: Learners, splits: Splits, slots: int, refits: bool
) -> list[tuple[list[int], int, int]]:
    """Each task's learners and range of folds. A family is cut first where that shares nothing,
    and elsewhere only to keep workers from idling. Each learner's folds stay in order."""
    # Learners behind refitted steps share those, as a family of chains does.
    groups, folds = [list(range(len(learners)))] if refits else families(learners), len(splits)
    wanted = _TASKS_A_SLOT * slots
    if len(groups) >= wanted:
        return [(bundle, 0, folds) for bundle in _bundles(groups, wanted)]
    plan = []
    for members in groups:
        keys = (
            (type(learners[at]), learners[at].family(), learners[at].strand()) for at in members
        )
        strands = [[members[at] for at in strand] for strand in grouped(keys)]
        free = math.ceil(wanted / len(groups))
        if learners[members[0]].shares_folds and not refits:
            cuts = min(len(strands), free)
            stretches = _fewest_cuts(cuts * len(groups), folds, slots)
        else:
            stretches = min(folds, free)
            cuts = _fewest_cuts(stretches * len(groups), len(strands), slots)
        ranges = _stretches(0, folds, stretches)
        plan += [(bundle, *span) for bundle in _bundles(strands, cuts) for span in ranges]
    if len(plan) <= slots:
        return plan
    # A long task that started last would leave the other workers waiting for it.
    return plan[:-slots] + [
        (bundle, *span)
        for bundle, first, last in plan[-slots:]
        for span in _stretches(first, last, min(last - first, _LAST_TASKS_CUTS))
    ]


def _stretches(first: int, last: int, count: int) -> list[tuple[int, int]]:
    ends = (first + (last - first) * stretch // count for stretch in range(count + 1))
    return list(itertools.pairwise(ends))


def _fewest_cuts(tasks: int, most: int, slots: int) -> int:
    """Into how many parts each task must be cut, for the workers to be busy enough."""
    for cuts in range(1, most):
        if tasks * cuts >= _BUSY_ENOUGH * slots * math.ceil(tasks * cuts / slots):
            return cuts
    return most


def _bundles(groups: list[list[int]], count: int) -> list[list[int]]:
    return [[at for group in groups[first::count] for at in group] for first in range(count)]
