"""The candidates of an automatic search, and the walk among them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from kernml.data import Dataset, lineage
from kernml.data.magnitude import mean_and_deviation
from kernml.meta.auto.families import Machine, Route, Shape
from kernml.meta.wrappers.average import Average
from kernml.meta.wrappers.base import class_scores
from kernml.outputs import Outputs
from kernml.protocol import FittedTransform, Learner, Outcome, Task
from kernml.results.held_out import HeldOut
from kernml.results.result import Metric
from kernml.run import Run
from kernml.selection import planner
from kernml.selection.chains import Chain, ChainModel, kinds_of
from kernml.selection.prefixes import Outcomes
from kernml.selection.refits import fit_steps
from kernml.selection.search import SearchModel
from kernml.selection.trials import Trials
from kernml.splits import Splits

Anything = Learner[Any, Any]

_C_BOUNDS = (2.0**-8, 2.0**17)
_GAMMA_BOUNDS = (2.0**-12, 2.0**10)
"""As multiples of a shape's own."""
_WORTH_A_STEP = 0.05
"""A family walks on while it gains this share of the deviation between folds."""
_IN_THE_RUNNING = 0.5
"""A family that is this share of it behind the best does not walk."""


@dataclass(eq=False)
class Stage:
    """A route's transforms, fitted on all the rows, and what they make of those."""

    route: Route
    fitted: list[FittedTransform]
    data: Dataset
    """If a step read the target, these rows remember it, so that each fold refits the steps."""

    @classmethod
    def of(cls, route: Route, data: Dataset, task: Task, splits: Splits, run: Run) -> "Stage":
        steps = [step.for_task(task) for step in route.steps]
        traced = any(step.reads_target for step in steps)
        fitted, made = fit_steps(steps, data, None, run, traced=traced)
        return cls(route, fitted, lineage.keeping_refits(made, splits, run))

    def behind(self, learner: Anything) -> Anything:
        return Chain((*self.route.steps, learner))


class Point(NamedTuple):
    """C is a multiple of the shape's unit. For regression, C and epsilon are multiples of `scale`,
    a spread of the target, too."""

    stage: Stage
    shape: Shape
    machine: Machine
    gamma: float | None
    C: float
    scale: float = 1.0
    epsilon: float = 0.1

    @property
    def family(self) -> tuple[Any, ...]:
        return self.stage, self.shape, self.machine


class Maker(Protocol):
    """What a search leaves to its task."""

    def machine(self, point: Point) -> Anything:
        """What is tried on the folds."""

    def final(self, machine: Anything) -> Anything:
        """What is fitted on all the rows, if that machine wins."""

    def judged(self, outputs: Outputs, run: Run) -> Outputs:
        """A machine's held-out outputs as those of its final form."""


class _Tried(NamedTuple):
    stage: Stage
    point: Point | None
    """None for an average."""
    machine: Anything
    outcome: Outcome | Exception


class Tuning:
    """The candidates tried so far, all on the same folds."""

    def __init__(
        self, maker: Maker, data: Dataset, splits: Splits, held_out: HeldOut, metric: str | Metric
    ) -> None:
        self._maker, self._data, self._splits = maker, data, splits
        self._held_out, self._metric = held_out, metric
        self._tried: list[_Tried] = []
        self._trials: Trials | None = None

    @property
    def trials(self) -> Trials:
        assert self._trials is not None
        return self._trials

    def add(self, points: Iterable[Point], run: Run) -> None:
        """Tries the new ones."""
        known = {it.point for it in self._tried}
        new = [point for point in dict.fromkeys(points) if point not in known]
        found: list[_Tried] = []
        for stage, group in itertools.groupby(new, lambda point: point.stage):
            own = [*group]
            machines = [*map(self._maker.machine, own)]
            part = run.part(len(found) / len(new), (len(found) + len(own)) / len(new))
            outcomes: Outcomes = [TimeoutError(planner.UNTRIED)] * len(own)
            if not ((self._tried or found) and run.out_of_time):
                outcomes = self._swept(stage, machines, part)
            found += map(_Tried, itertools.repeat(stage), own, machines, outcomes)
        self._record(found, run)

    def _swept(self, stage: Stage, machines: list[Anything], run: Run) -> Outcomes:
        if lineage.leaks(stage.data, self._splits):
            return planner.sweep(machines, stage.data, self._splits, run)
        return planner.sweep([*map(stage.behind, machines)], self._data, self._splits, run)

    def _record(self, new: Sequence[_Tried], run: Run) -> None:
        if not new:
            return
        candidates = [it.stage.behind(self._maker.final(it.machine)) for it in new]
        outcomes = [
            replace(it, outputs=self._maker.judged(it.outputs, run))
            if isinstance(it, Outcome)
            else it
            for *_, it in new
        ]
        self._trials = Trials.of(candidates, outcomes, self._held_out, self._metric, self._trials)
        self._tried += new

    def leaders(self) -> list[tuple[int, Point]]:
        """Each family's best point and its place among the trials, the best of all first."""
        merits, found = self.trials.merits, dict[Any, tuple[int, Point]]()
        for at in np.argsort(-merits, kind="stable").tolist():
            if (point := self._tried[at].point) is not None and not np.isnan(merits[at]):
                found.setdefault(point.family, (at, point))
        return [*found.values()]

    def explains_under(self, share: float) -> bool:
        """Whether there is a best point, whose held-out probabilities leave all but this share of
        the classes' variance."""
        if not self._tried or not isinstance(
            best := self._tried[self.trials.chosen].outcome, Outcome
        ):
            return False
        truth, weights = np.asarray(self._held_out.truth.prediction), self._held_out.weights
        classes, outputs = self._held_out.truth.classes, best.outputs
        assert (
            classes is not None and outputs.classes is not None and outputs.probability is not None
        )
        actual = 1.0 * (truth == classes.labels.index(outputs.classes.labels[1]))
        error = np.average((outputs.probability[:, 1] - actual) ** 2, weights=weights)
        return bool(error > (1 - share) * mean_and_deviation(actual, weights)[1] ** 2)

    def climb(self, around: Callable[[Point], list[Point]], all_walk: bool, run: Run) -> None:
        """Tries the neighbours of each family's best point, for as long as that pays."""
        before: dict[Any, float] = {}
        for step in itertools.count():
            merits, leaders, points = self.trials.merits, self.leaders(), list[Point]()
            deviation = np.nan_to_num(self.trials.stds[leaders[0][0]])
            for at, point in sorted(leaders):
                gain = merits[at] - before.get(point.family, -np.inf)
                lag, before[point.family] = merits[leaders[0][0]] - merits[at], merits[at]
                is_running = all_walk or lag <= _IN_THE_RUNNING * deviation
                if is_running and gain > _WORTH_A_STEP * deviation:
                    points += filter(_is_in_bounds, around(point))
            if not points:
                return
            self.add(points, run.part(1 - 0.5**step, 1 - 0.5 ** (step + 1)))

    def add_averages(self, run: Run) -> None:
        """Tries the means of the best two, three and more of the families that share the best one's
        transforms. Their held-out outputs are in hand, so that takes no fit."""
        leaders = [self._tried[at] for at, _ in self.leaders()]
        stage, found = leaders[0].stage, []
        members = [it for it in leaders if it.stage is stage and _has_plain_scores(it)]
        parts = [it.outcome for it in members if isinstance(it.outcome, Outcome)]
        weights = [self._weight(part.outputs) for part in parts]
        for count in range(2, len(members) + 1):
            average = Average([it.machine for it in members[:count]], weights=weights[:count])
            found.append(_Tried(stage, None, average, average.joined(parts[:count])))
        self._record(found, run)

    def _weight(self, outputs: Outputs) -> float:
        """What brings a classifier's scores to the others' scale, without reading the target."""
        if outputs.classes is None:
            return 1.0
        scores, weights = class_scores(outputs), self._held_out.weights
        scores = scores if weights is None else scores[weights > 0]
        deviation = mean_and_deviation(scores[np.isfinite(scores)])[1]
        return float(f"{1 / max(deviation, 1e-6):.2g}")

    def model(self, describe: Callable[[Point], dict[str, Any]], run: Run) -> SearchModel[Any, Any]:
        """The winner, fitted on all the rows."""
        rows = [
            describe(it.point)
            if it.point
            else {"machine": f"average of {len(it.machine.learners)}"}  # type: ignore[attr-defined]
            for it in self._tried
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        labels = {name: [row.get(name) for row in rows] for name in names}
        trials = replace(self.trials, labels={k: it for k, it in labels.items() if len({*it}) > 1})
        stage, best = self._tried[trials.chosen].stage, trials.candidates[trials.chosen]
        assert isinstance(best, Chain)
        given = stage.data if best.final.draws_folds else lineage.plain(stage.data)
        try:
            steps = (*stage.fitted, best.final.fit(given, run))
        except TimeoutError as error:
            error.add_note(f"The search had chosen {best!r}, which you can fit alone.")
            raise
        return SearchModel(model=ChainModel(steps=steps, kinds=kinds_of(best.steps)), tried=trials)


def _is_in_bounds(point: Point) -> bool:
    factor = (point.gamma or 1) / (point.shape.gamma or 1)
    return (
        _GAMMA_BOUNDS[0] <= factor <= _GAMMA_BOUNDS[1] and _C_BOUNDS[0] <= point.C <= _C_BOUNDS[1]
    )


def _has_plain_scores(tried: _Tried) -> bool:
    """False for the votes of an SVM's pairs of classes, which do not mix with other scores."""
    assert tried.point is not None and isinstance(tried.outcome, Outcome)
    score = tried.outcome.outputs.score
    return score is None or score.ndim == 1 or tried.point.machine == "ridge"
