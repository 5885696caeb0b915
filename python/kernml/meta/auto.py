"""SVMs that prepare the data and tune themselves."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple

import numpy as np

from kernml import checks
from kernml.data import Dataset, lineage
from kernml.data.magnitude import mean_and_deviation
from kernml.data.rows import without_zero_weights
from kernml.kernels.standard import Gaussian
from kernml.learners.class_weights import WeighsClasses
from kernml.learners.svm.classifiers import SVM
from kernml.learners.svm.models import SVMModel, SVRModel
from kernml.learners.svm.regressors import SVR
from kernml.learners.target_spread import target_spread
from kernml.protocol import Learner, M, S
from kernml.results.held_out import HeldOut
from kernml.results.result import Metric
from kernml.run import Run
from kernml.scores import ClassScores, RegressionScores
from kernml.selection import planner
from kernml.selection.chains import Chain, ChainModel, TransformChain
from kernml.selection.folds import FoldsLike, HasFolds, split, trainable_splits
from kernml.selection.prefixes import Outcomes
from kernml.selection.search import TRIALS_TIME, SearchModel, check_metric, refitted
from kernml.selection.trials import Trials, default_metric
from kernml.transforms.impute import Impute
from kernml.transforms.one_hot import OneHot
from kernml.transforms.scalers import Rescale
from kernml.values import spec

_PREPARE = (Impute(), OneHot(), Rescale(low=0, high=1, shift=False))
"""Without the shift, sparse data stays sparse and a Gaussian kernel is the same."""

_COARSE_C = (0.5, 2.0, 8.0, 32.0, 128.0)
_COARSE_GAMMA = (1 / 16, 1 / 4, 1.0, 4.0)
"""As multiples of the automatic gamma, as are its bounds."""
_C_BOUNDS = (2.0**-5, 2.0**15)
_GAMMA_BOUNDS = (2.0**-12, 2.0**10)
_EPSILONS = (0.01, 0.03, 0.1, 0.3)
_MOST_SPREAD = 1e150
"""Of a target, since the objective grows with its square."""
_LONG_TAIL = 4
"""A deviation of this many spreads comes from a few targets. They may be wild or may be what
matters, so both units are tried."""
_SWAMPED = 30
"""With a deviation of this many spreads, RMSE tells only of those few."""
_WORTH_A_STEP = 0.05
"""A search walks on while it gains this share of the deviation between folds."""
_PILOT_ROWS = 2000
"""With more than twice these rows, a sample of this size finds where to start."""
_PILOT_LEAST_OF_A_CLASS = 50


class _Point(NamedTuple):
    """For regression, C and epsilon are multiples of `scale`, a spread of the target."""

    gamma: float
    C: float
    scale: float
    epsilon: float = 0.1


class _Plan(NamedTuple):
    """What a search takes from the target before it starts."""

    metric: str | Metric
    scales: tuple[float, ...] = (1.0,)


class _Auto(HasFolds, Learner[SearchModel[ChainModel[M, S], S], S], Generic[M, S]):
    strategy: str
    metric: str | Metric | None

    def validate(self) -> None:
        checks.one_of(self, "strategy", ("coarse_to_fine", "two_stage"))
        check_metric(self, self.metric)

    @abstractmethod
    def _plan(self, data: Dataset) -> _Plan:
        """Checks the target too."""

    @abstractmethod
    def _at(self, point: _Point) -> Learner[Any, Any]: ...

    def fit(self, data: Dataset, run: Run, start: Any = None) -> SearchModel[ChainModel[M, S], S]:
        plan, searching = self._plan(data), run.part(0, 0.97).sooner(*TRIALS_TIME)
        tuning = _Tuning(self, plan, data, self.folds, run)
        if self.strategy == "two_stage":
            gammas = (
                _Point(10.0**power, 10.0, scale) for scale in plan.scales for power in range(-3, 2)
            )
            tuning.add(gammas, searching.part(0, 0.5))
            costs = (tuning.best._replace(C=10.0**power) for power in range(-2, 4))
            tuning.add(costs, searching.part(0.5, 1))
        else:
            self._coarse_to_fine(tuning, plan, data, searching)
        return refitted(tuning.tried, data, run.part(0.97, 1), start)

    def _coarse_to_fine(self, tuning: "_Tuning", plan: _Plan, data: Dataset, run: Run) -> None:
        unit = _automatic_gamma(data, run.part(0, 0.01))
        coarse = [
            _Point(unit * gamma, C, scale)
            for scale in plan.scales
            for gamma in _COARSE_GAMMA
            for C in _COARSE_C
        ]
        if (pilot := self._pilot(plan, data, run)) is None:
            tuning.add(coarse, run.part(0.01, 0.5))
            tuning.climb(4, unit, run.part(0.5, 0.7))
        else:
            pilot.add(coarse, run.part(0.01, 0.1))
            pilot.climb(4, unit, run.part(0.1, 0.15))
            tuning.add(_around(pilot.best, 2, unit), run.part(0.15, 0.7), pilot)
        if self.task == "regression":
            tubes = (tuning.best._replace(epsilon=epsilon) for epsilon in _EPSILONS)
            tuning.add(tubes, run.part(0.7, 0.8))
        tuning.climb(2, unit, run.part(0.8, 1))

    def _pilot(self, plan: _Plan, data: Dataset, run: Run) -> "_Tuning | None":
        """A search on a sample, if the data is large and the sample can stand for it."""
        rows = np.count_nonzero(data.row_weights(type(self).__name__))
        if rows <= 2 * _PILOT_ROWS:
            return None
        classes = self.task == "classification"
        try:
            sample = split(data, test=_PILOT_ROWS, stratified=classes)[1]
            sizes = np.bincount(sample.labels("AutoSVM").codes + 1)[1:] if classes else None
            enough = sizes is None or np.sort(sizes)[-2] >= _PILOT_LEAST_OF_A_CLASS
            return _Tuning(self, plan, sample, 5, run) if enough else None
        except ValueError:
            # The sample has too few groups or classes.
            return None


@spec
class AutoSVM(WeighsClasses, _Auto[SVMModel, ClassScores]):
    """A Gaussian SVM for a raw table: fills nulls, encodes categories, scales each column to a
    range of 1, and searches C and gamma by cross-validation. Its model shows the `trials`.

    "coarse_to_fine" tries a grid about the data's own scale, then walks from the best point in
    shrinking steps. "two_stage" tries gamma from 0.001 to 10 at C 10, then C from 0.01 to 1000.
    """

    strategy: Literal["coarse_to_fine", "two_stage"] = "coarse_to_fine"
    folds: FoldsLike = 5
    metric: str | Metric | None = None

    def _plan(self, data: Dataset) -> _Plan:
        data.labels("AutoSVM")
        return _Plan(self.metric or default_metric(self.task, self.weights_classes))

    def _at(self, point: _Point) -> SVM:
        return SVM(C=point.C, kernel=Gaussian(gamma=point.gamma), class_weight=self.class_weight)


@spec
class AutoSVR(_Auto[SVRModel, RegressionScores]):
    """`AutoSVM` for regression. C, epsilon and the tolerance follow the target's robust spread,
    so its units do not matter; "coarse_to_fine" searches epsilon too. The default metric is RMSE,
    or MAE if a few targets are so far out that they would swamp it."""

    strategy: Literal["coarse_to_fine", "two_stage"] = "coarse_to_fine"
    folds: FoldsLike = 5
    metric: str | Metric | None = None

    task = "regression"

    def _plan(self, data: Dataset) -> _Plan:
        values, weights = data.values("AutoSVR"), data.row_weights("AutoSVR")
        spread = target_spread(*without_zero_weights(values, weights)[:2])
        if not 1 / _MOST_SPREAD <= spread <= _MOST_SPREAD:
            raise ValueError(
                f"AutoSVR: the target's deviation must lie between {1 / _MOST_SPREAD:g} and "
                f"{_MOST_SPREAD:g}, got {spread:g}; give it in other units"
            )
        deviation = mean_and_deviation(values, weights)[1]
        metric = self.metric or ("mae" if deviation > _SWAMPED * spread else "rmse")
        long_tail = _LONG_TAIL * spread < deviation <= _MOST_SPREAD
        return _Plan(metric, (spread, deviation) if long_tail else (spread,))

    def _at(self, point: _Point) -> SVR:
        return SVR(
            C=point.C * point.scale,
            epsilon=point.epsilon * point.scale,
            kernel=Gaussian(gamma=point.gamma),
            tol=1e-3 * point.scale,
        )


class _Tuning:
    """The points tried so far, all on the same folds."""

    def __init__(
        self, owner: _Auto[Any, Any], plan: _Plan, data: Dataset, folds: FoldsLike, run: Run
    ):
        self._make, self._metric = owner._at, plan.metric
        self._splits = trainable_splits(folds, data, owner.task, type(owner).__name__)
        self._data = lineage.keeping_refits(data, self._splits, run)
        self._held_out = HeldOut.of(data, owner.task, self._splits, type(owner).__name__)
        self._points: list[_Point] = []
        self._tried: Trials | None = None

    @property
    def tried(self) -> Trials:
        assert self._tried is not None
        return self._tried

    @property
    def best(self) -> _Point:
        return self._points[self.tried.chosen]

    def add(self, points: Iterable[_Point], run: Run, pilot: "_Tuning | None" = None) -> None:
        """Tries the new ones. The trials of a `pilot` stand in if none of them ends in time."""
        if not (new := [point for point in points if point not in self._points]):
            return
        candidates: list[Any] = [Chain((*_PREPARE, self._make(point))) for point in new]
        outcomes: Outcomes = [TimeoutError(planner.UNTRIED)] * len(new)
        if self._tried is None or not run.out_of_time:
            outcomes = planner.sweep(candidates, self._data, self._splits, run)
        if pilot is not None and all(isinstance(it, TimeoutError) for it in outcomes):
            self._points = [*pilot._points]
            self._tried = replace(pilot.tried, stops=("time_limit",) * len(self._points))
        self._tried = Trials.of(candidates, outcomes, self._held_out, self._metric, self._tried)
        self._points += new

    def climb(self, factor: float, unit: float, run: Run) -> None:
        """Tries the best point's neighbours for as long as that pays."""
        for step in itertools.count():
            before = self.tried.merits[self.tried.chosen]
            part = run.part(1 - 0.5**step, 1 - 0.5 ** (step + 1))
            self.add(_around(self.best, factor, unit), part)
            chosen = self.tried.chosen
            worth = _WORTH_A_STEP * np.nan_to_num(self.tried.stds[chosen])
            if not self.tried.merits[chosen] - before > worth:
                return


def _around(centre: _Point, factor: float, unit: float) -> list[_Point]:
    steps = (1 / factor, 1.0, factor)
    return [
        centre._replace(gamma=centre.gamma * by_gamma, C=centre.C * by_cost)
        for by_gamma in steps
        for by_cost in steps
        if _GAMMA_BOUNDS[0] <= centre.gamma * by_gamma / unit <= _GAMMA_BOUNDS[1]
        and _C_BOUNDS[0] <= centre.C * by_cost <= _C_BOUNDS[1]
    ]


def _automatic_gamma(data: Dataset, run: Run) -> float:
    """The power of two nearest to what `Gaussian()` would use on the prepared rows."""
    rows = TransformChain(_PREPARE).fit_apply(data, None, run)[1].rows
    kernel: Any = Gaussian().fitted(rows, data.row_weights("AutoSVM"), run)
    return float(2.0 ** round(math.log2(kernel.gamma)))
