"""`AutoSVM` and `AutoSVR`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, Literal

import numpy as np

from kernml import checks
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.magnitude import mean_and_deviation
from kernml.data.rows import without_zero_weights
from kernml.kernels.base import Kernel
from kernml.learners.class_weights import WeighsClasses
from kernml.learners.kernel_logistic import KernelLogistic
from kernml.learners.linear.specs import LinearSVM, LinearSVR
from kernml.learners.ridge.specs import Ridge, RidgeClassifier
from kernml.learners.svm.classifiers import SVM
from kernml.learners.svm.regressors import SVR
from kernml.learners.target_spread import target_spread
from kernml.meta.auto.budget import Budget
from kernml.meta.auto.families import Machine, Shape, gaussian, routes_for
from kernml.meta.auto.tuning import Anything, Point, Stage, Tuning
from kernml.meta.wrappers.calibrated import Calibrated, calibrated_in_place
from kernml.meta.wrappers.shifted import LeastCost, cost_shifts, shifted
from kernml.outputs import Outputs
from kernml.protocol import Learner, Model, Outcome, S
from kernml.results.held_out import HeldOut
from kernml.results.metrics import definition
from kernml.results.result import Metric, Result
from kernml.run import Run
from kernml.scores import ClassScores, RegressionScores
from kernml.selection.chains import Chain, ChainModel
from kernml.selection.folds import FoldsLike, HasFolds, no_more_than_units, trainable_splits
from kernml.selection.search import SearchModel, check_metric
from kernml.selection.trials import default_metric
from kernml.transforms.nystroem import Nystroem
from kernml.values import spec

_FIRST_C = {"svm": (4, 1, 16, 0.25), "ridge": (4, 1, 16), "logistic": (4, 2, 8, 1)}
"""The middle one is first, since the earliest wins a tie."""
_WEAK = 0.1
"""Where held-out scores explain less of two classes' variance, folds can hardly tell candidates
apart, and the luckiest would win. So it stands, unless a narrow Gaussian does better."""
_NARROW = (16.0, 64.0)
_EPSILONS = (0.03, 0.3)
_TOL = 1e-2
_MOST_SPREAD = 1e150
"""Of a target, since the objective grows with its square."""
_LONG_TAIL = 4
"""A deviation of this many spreads comes from a few targets. They may be wild or may be what
matters, so both units are tried."""
_SWAMPED = 30
"""With a deviation of this many spreads, RMSE tells only of those few."""
_SEARCH_TIME = (0.5, 0.6)
"""The search's shares of the time to the deadline and to the cutoff."""


class _Auto(HasFolds, Learner[SearchModel[ChainModel[Model[S], S], S], S], Generic[S]):
    strategy: str
    metric: str | Metric | None

    def validate(self) -> None:
        checks.one_of(self, "strategy", ("coarse_to_fine", "two_stage"))
        check_metric(self, self.metric)

    @abstractmethod
    def _search(self, data: Dataset, run: Run) -> "_Search": ...

    def fit(
        self, data: Dataset, run: Run, start: Any = None
    ) -> SearchModel[ChainModel[Model[S], S], S]:
        search, searching = self._search(data, run), run.part(0, 0.85).sooner(*_SEARCH_TIME)
        tuning = Tuning(search, data, search.splits, search.held_out, search.metric)
        walk = search.in_two_stages if self.strategy == "two_stage" else search.coarse_to_fine
        walk(tuning, searching)
        return tuning.model(search.describe, run.part(0.85, 1))


class _Search(ABC):
    """One fit's folds and budget, and how its points become learners."""

    metric: str | Metric
    scales: tuple[float, ...] = (1.0,)
    has_two_classes = False

    def __init__(self, owner: _Auto[Any], data: Dataset, run: Run) -> None:
        who, self.task, self.data = type(owner).__name__, owner.task, data
        folds = no_more_than_units(owner.folds, data, who)
        self.splits = trainable_splits(folds, data, self.task, who)
        self.budget = Budget.of(data, self.task, folds, self.splits, run)
        if self.budget.search_folds is not folds:
            self.splits = trainable_splits(self.budget.search_folds, data, self.task, who)
        self.held_out = HeldOut.of(data, self.task, self.splits, who)
        weights = data.row_weights(who)
        # So that the weights' own unit does not move the best C out of reach.
        self.per_weight = float(2.0 ** -np.round(np.log2(weights[weights > 0].mean())))

    @abstractmethod
    def exact(self, point: Point, kernel: Kernel, cost: float) -> Anything: ...

    @abstractmethod
    def linear(self, ridge: Any) -> Anything:
        """What follows Nystroem in place of a ridge. Its features need not fit in memory."""

    def machine(self, point: Point) -> Anything:
        cost = point.C * point.shape.cost * self.per_weight
        return self.exact(point, point.shape.at(point.gamma), cost)

    def final(self, machine: Any) -> Anything:
        if self.budget.landmarks is None:
            return machine  # type: ignore[no-any-return]
        return Chain((Nystroem(machine.kernel, self.budget.landmarks), self.linear(machine)))

    def judged(self, outputs: Outputs, run: Run) -> Outputs:
        return outputs

    def describe(self, point: Point) -> dict[str, Any]:
        machine: Any = self.machine(point)
        return {
            "transforms": " > ".join(type(step).__name__ for step in point.stage.route.steps),
            "machine": point.machine,
            "kernel": point.shape.name,
            "gamma": point.gamma,
            "C": float(1 / machine.alpha if point.machine == "ridge" else machine.C),
            "epsilon": getattr(machine, "epsilon", None),
        }

    def _machines(self, shape: Shape) -> tuple[Machine, ...]:
        if self.budget.landmarks is not None:
            return ("ridge",)
        if "logistic" in shape.machines and self.budget.logistic and self.has_two_classes:
            return ("logistic",)
        ridge = self.budget.is_small if shape.factors[1:] else self.budget.ridge
        return ("ridge", "svm") if ridge and "ridge" in shape.machines else ("svm",)

    def in_two_stages(self, tuning: Tuning, run: Run) -> None:
        route = routes_for(self.data.rows)[0]
        stage = Stage.of(route, self.data, self.task, self.splits, run.part(0, 0.1))
        shape = gaussian(stage.data, run)
        start = Point(stage, shape, self._machines(shape)[0], 1.0, 10.0)
        gammas = [10.0**power for power in range(-3, 2)]
        points = (start._replace(gamma=it, scale=scale) for scale in self.scales for it in gammas)
        tuning.add(points, run.part(0.1, 0.6))
        best = tuning.leaders()[0][1]
        tuning.add((best._replace(C=10.0**power) for power in range(-2, 4)), run.part(0.6, 1))

    def coarse_to_fine(self, tuning: Tuning, run: Run) -> None:
        points = [*self._first_points(run.part(0, 0.05))]
        tuning.add((it for it in points if it.machine == "logistic"), run.part(0.05, 0.25))
        if tuning.explains_under(_WEAK):
            smooth = next(it for it in points if it.machine == "svm")
            unit = smooth.shape.gamma or 1
            tuning.add((smooth._replace(gamma=unit * by) for by in _NARROW), run.part(0.25, 0.25))
            if tuning.leaders()[0][1].machine == "logistic":
                return
        tuning.add(points, run.part(0.25, 0.6))
        tuning.climb(_around, self.budget.is_small, run.part(0.6, 0.9))
        if self.task == "regression":
            svms = [point for _, point in tuning.leaders() if point.machine == "svm"][:1]
            tubes = (point._replace(epsilon=it) for point in svms for it in _EPSILONS)
            tuning.add(tubes, run.part(0.9, 1))
        if self.budget.landmarks is None:
            tuning.add_averages(run.part(1, 1))

    def _first_points(self, run: Run) -> Iterator[Point]:
        for route in routes_for(self.data.rows):
            stage = Stage.of(route, self.data, self.task, self.splits, run.part(0, 0))
            for shape in route.shapes(stage.data, run):
                for machine in self._machines(shape):
                    yield from (
                        Point(stage, shape, machine, shape.gamma and shape.gamma * by, C, scale)
                        for scale in self.scales[: None if machine == "svm" else 1]
                        for by in shape.factors
                        for C in _FIRST_C[machine]
                    )


def _around(centre: Point) -> list[Point]:
    steps = [(1.0, 4.0), (1.0, 1 / 4)]
    if centre.shape.factors[1:]:
        steps += [(4.0, 1.0), (1 / 4, 1.0), (4.0, 1 / 4), (1 / 4, 4.0), (2.0, 1.0), (1 / 2, 2.0)]
    return [
        centre._replace(gamma=centre.gamma and centre.gamma * by_gamma, C=centre.C * by_cost)
        for by_gamma, by_cost in steps
    ]


class _ClassSearch(_Search):
    def __init__(self, owner: "AutoSVM", data: Dataset, run: Run) -> None:
        self.classes = data.labels("AutoSVM").classes
        self.has_two_classes = len(self.classes) == 2
        super().__init__(owner, data, run)
        self.class_weight = owner.class_weight
        usual = default_metric(self.task, owner.weights_classes)
        self.metric = owner.metric or ("roc_auc" if self._can_rank() else usual)

    def _can_rank(self) -> bool:
        """Whether there are two classes, and folds that test both."""
        if not self.has_two_classes:
            return False
        outputs = Outputs.from_scores(self.classes, np.zeros(len(self.held_out.rows)))
        blank = Outcome(
            outputs=outputs, convergence=Convergence(), seconds=(0.0,) * len(self.splits)
        )
        return Result[Any](held_out=self.held_out, outcome=blank).scores.roc_auc is not None

    def exact(self, point: Point, kernel: Kernel, cost: float) -> Anything:
        if point.machine == "ridge":
            return RidgeClassifier(alpha=1 / cost, kernel=kernel)
        if point.machine == "logistic":
            return KernelLogistic(C=cost, kernel=kernel)
        # Unweighted, the hinge loss hardly ranks a rare class. Calibration undoes the weights.
        is_balanced = self.has_two_classes or self.class_weight is not None
        return SVM(
            C=cost, kernel=kernel, tol=_TOL, class_weight="balanced" if is_balanced else None
        )

    def linear(self, ridge: Any) -> Anything:
        return LinearSVM(C=0.5 / ridge.alpha, tol=1e-3)

    def final(self, machine: Anything) -> Anything:
        calibrated = Calibrated(super().final(machine), folds=self.budget.calibration_folds)
        if self.class_weight is None:
            return calibrated
        return LeastCost(calibrated, class_weight=self.class_weight)

    def judged(self, outputs: Outputs, run: Run) -> Outputs:
        if isinstance(self.metric, str) and self.class_weight is None:
            if definition(self.metric, self.task, "AutoSVM").ranks and self.has_two_classes:
                return outputs
            if self.metric == "accuracy" and not self.has_two_classes:
                return outputs
        outputs = calibrated_in_place(outputs.over(self.classes), self.data, self.splits, run)
        if self.class_weight is None:
            return outputs
        return shifted(outputs, cost_shifts(self.class_weight, self.data))


class _NumberSearch(_Search):
    def __init__(self, owner: "AutoSVR", data: Dataset, run: Run) -> None:
        values, weights = data.values("AutoSVR"), data.row_weights("AutoSVR")
        spread = target_spread(*without_zero_weights(values, weights)[:2])
        if not 1 / _MOST_SPREAD <= spread <= _MOST_SPREAD:
            raise ValueError(
                f"AutoSVR: the target's deviation must lie between {1 / _MOST_SPREAD:g} and "
                f"{_MOST_SPREAD:g}, got {spread:g}; give it in other units"
            )
        super().__init__(owner, data, run)
        deviation = mean_and_deviation(values, weights)[1]
        self.metric = owner.metric or ("mae" if deviation > _SWAMPED * spread else "rmse")
        long_tail = _LONG_TAIL * spread < deviation <= _MOST_SPREAD
        self.scales = (spread, deviation) if long_tail else (spread,)

    def exact(self, point: Point, kernel: Kernel, cost: float) -> Anything:
        if point.machine == "ridge":
            return Ridge(alpha=1 / cost, kernel=kernel)
        epsilon = point.epsilon * point.scale
        return SVR(C=cost * point.scale, epsilon=epsilon, kernel=kernel, tol=epsilon / 10)

    def linear(self, ridge: Any) -> Anything:
        return LinearSVR(C=0.5 / ridge.alpha, epsilon=0, loss="squared_epsilon_insensitive")


@spec
class AutoSVM(WeighsClasses, _Auto[ClassScores]):
    """A tuned classifier with probabilities, for a raw table or any other rows.

    It chains `Prepare` and `Relevance`, and chooses by cross-validation among SVMs and
    least-squares SVMs of a few kernels, and their averages. Its model shows the `trials`. The
    default metric is ROC AUC for two classes, and otherwise accuracy. It predicts the class whose
    probability, times any `class_weight`, is greatest.

    "two_stage" tries only a Gaussian SVM: gamma from 0.001 to 10 at C 10, then C from 0.01 to 1000.
    """

    strategy: Literal["coarse_to_fine", "two_stage"] = "coarse_to_fine"
    folds: FoldsLike = 5
    metric: str | Metric | None = None

    def _search(self, data: Dataset, run: Run) -> _Search:
        return _ClassSearch(self, data, run)


@spec
class AutoSVR(_Auto[RegressionScores]):
    """`AutoSVM` for regression. C, epsilon and the tolerance follow the target's robust spread,
    so its units do not matter. The default metric is RMSE, or MAE if a few targets are so far out
    that they would swamp it."""

    strategy: Literal["coarse_to_fine", "two_stage"] = "coarse_to_fine"
    folds: FoldsLike = 5
    metric: str | Metric | None = None

    task = "regression"

    def _search(self, data: Dataset, run: Run) -> _Search:
        return _NumberSearch(self, data, run)
