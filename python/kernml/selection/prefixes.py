"""Sweeps behind transforms, which are fitted once a fold for all the learners."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np

from kernml.convergence import Convergence
from kernml.data import Dataset, lineage
from kernml.data.rows import numbered_as, renumbered
from kernml.protocol import FittedTransform, Learner, Outcome
from kernml.run import Run
from kernml.selection.refits import refit
from kernml.splits import Splits
from kernml.values import Ints

Learners: TypeAlias = Sequence[Learner[Any, Any]]
Outcomes: TypeAlias = list[Outcome | Exception]
Stage: TypeAlias = tuple[Ints | None, Ints | None, Splits]
"""Rows to transform and those among them to fit on (None for all), and the folds so served."""
_Prepare: TypeAlias = Callable[[Dataset, Ints | None, Run], tuple[list[FittedTransform], Dataset]]
_Sweep: TypeAlias = Callable[[Learners, Dataset, Splits, Run, bool], Outcomes]

TRANSFORMS_SHARE = 0.1
"""Of a chain's progress; the learner takes the rest."""


class Prefix:
    """What a fold's shared steps add to the outcomes behind them."""

    def __init__(self, fitted: list[FittedTransform], seconds: float, keep: bool) -> None:
        self.fitted, self.seconds = tuple(fitted) if keep else (), seconds
        self.facts = {name: value for step in fitted for name, value in step.facts().items()}
        self.convergence = with_transforms(Convergence(), fitted)


def by_fold(splits: Splits) -> Iterator[Stage]:
    """A stage for each fold."""
    for fold, (train, test) in enumerate(splits):
        if splits.trains is None:
            yield None, train, splits.part(fold, fold + 1)
        else:
            used = np.concatenate([train, test])
            own = Splits.of(len(used), [np.arange(len(train), len(used))])
            yield used, np.arange(len(train)), own


def refitted_folds(data: Dataset, splits: Splits, run: Run) -> Iterator[tuple[Dataset, Splits]]:
    """The folds in order, each with rows that no earlier step made from its test targets."""
    if not lineage.leaks(data, splits):
        yield data, splits
        return
    for used, train, fold in by_fold(splits):
        with numbered_as(used, len(data)):
            rows = refit(data if used is None else data.take(used), train, run)[1]
        yield rows, fold


def sweep_behind(
    prepare: _Prepare,
    sweep: _Sweep,
    learners: Learners,
    data: Dataset,
    stages: Iterable[Stage],
    fold_count: int,
    run: Run,
    keep_models: bool,
) -> tuple[list[Prefix], Outcomes]:
    """Each fold's prefix, and each learner's outcome behind them. The models lack the prefix."""
    parts: list[Outcomes] = [[] for _ in learners]
    prefixes: list[Prefix] = []
    alive = list(range(len(learners)))
    for used, train, folds in stages:
        done, started = len(prefixes) / fold_count, time.perf_counter()
        step = run.part(done, (len(prefixes) + len(folds)) / fold_count)
        try:
            step.check()
            rows = data if used is None else data.take(used)
            fitted, rows = prepare(rows, train, step.part(0, TRANSFORMS_SHARE))
        except Exception as error:
            run.raise_if_stopped()
            return prefixes, [renumbered(error, used, len(data))] * len(learners)
        seconds = (time.perf_counter() - started) / len(alive) / len(folds)
        prefixes += [Prefix(fitted, seconds, keep_models)] * len(folds)
        rest = step.part(TRANSFORMS_SHARE, 1)
        if len(alive) > 1:
            # Else one slow learner would leave the others no time for the later folds.
            rest = rest.turn(len(folds) / (fold_count - len(prefixes) + len(folds)))
        found = sweep([learners[at] for at in alive], rows, folds, rest, keep_models)
        for at, outcome in zip(alive, found, strict=True):
            parts[at].append(renumbered(outcome, used, len(data)))
        alive = [at for at in alive if isinstance(parts[at][-1], Outcome)]
        if not alive:
            break
    names = dict.fromkeys(name for prefix in prefixes for name in prefix.facts)
    facts = {name: tuple(prefix.facts.get(name) for prefix in prefixes) for name in names}

    def joined(own: Sequence[Outcome]) -> Outcome:
        rest = Outcome.joined(own)
        return replace(
            rest,
            convergence=with_transforms(rest.convergence, prefixes),
            seconds=tuple(a.seconds + b for a, b in zip(prefixes, rest.seconds, strict=True)),
            facts={**facts, **rest.facts},
        )

    return prefixes, [unless_failed(joined, own) for own in parts]


def with_transforms(final: Convergence, transforms: Sequence[Any]) -> Convergence:
    """The last step's record, marked if an earlier step stopped early."""
    for transform in transforms:
        if final.converged and not transform.convergence.converged:
            return replace(final, stop=transform.convergence.stop, gap=transform.convergence.gap)
    return final


def unless_failed(
    join: Callable[[Sequence[Outcome]], Outcome], parts: Sequence[Outcome | Exception]
) -> Outcome | Exception:
    """The parts joined, or else the first error among them."""
    errors = [part for part in parts if isinstance(part, Exception)]
    return errors[0] if errors else join(cast(Sequence[Outcome], parts))
