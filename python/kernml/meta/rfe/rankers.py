"""The fits of a recursive elimination, each started from the one before."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernml._core import composed
from kernml._core import features as core
from kernml._core.kernel import squared_norms
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.vectors import Features, Vectors
from kernml.kernels.standard import Exponential, Gaussian, Laplacian, Linear
from kernml.learners.svm.base import KernelMachine
from kernml.learners.svm.requests import KernelValues, train
from kernml.learners.target_spread import target_spread
from kernml.meta.rfe import importance
from kernml.protocol import Learner, Model
from kernml.run import Run
from kernml.values import Floats, Ints

_GRAM_COPIES = 3
_TIGHTER = 1e-4
_NO_SCORE = 1e-6
_MOST_CELLS_PER_ENTRY = 8


class Ranking(NamedTuple):
    scores: Floats
    """For each remaining feature, in the data's order."""
    support: float
    """The weight of the support vectors; NaN if they were not counted."""
    convergence: Convergence


def ranker_for(
    learner: Learner[Any, Any], data: Dataset, matrix: Matrix, needs_support: bool, run: Run
) -> "_GramRanker | _ModelRanker":
    """Its `rank` fits on the remaining features, and `keep` leaves those at some positions among
    them. `data` has the target, and no row of weight 0; `matrix` has its features."""
    rows, width = len(matrix), matrix.width
    if (
        isinstance(learner, KernelMachine)
        and isinstance(learner.kernel, Linear)
        and rows < width
        and rows * width <= _MOST_CELLS_PER_ENTRY * matrix.entries
        and 8 * rows * (width + _GRAM_COPIES * rows) <= run.memory_bytes
    ):
        return _GramRanker(learner, data, matrix, run)
    return _ModelRanker(learner, data, matrix, needs_support)


def tightened(learner: Learner[Any, Any], data: Dataset) -> tuple[Learner[Any, Any], float]:
    """A kernel machine whose `tol` was left alone, solved more exactly; and the gap that would
    have been enough. One near tie that the solver's error decides changes all later steps."""
    if not isinstance(learner, KernelMachine):
        return learner, 0.0
    fields = learner.fields()
    if fields["tol"] != getattr(type(learner), "tol", None):
        return learner, 0.0
    usual = learner.setting(learner.examples(data).spread).tol
    fields["tol"] = _TIGHTER * usual
    return type(learner)(**fields), usual


def noise_floor(
    learner: Learner[Any, Any], data: Dataset, matrix: Matrix
) -> Callable[[float], float]:
    """For a fit's objective, the ‖w‖² below which a linear machine's weights are the solver's
    error. A hinge loss often has no weights at its optimum, and then all features tie."""
    longest = float(squared_norms(matrix).max(initial=0))
    if not (longest and isinstance(getattr(learner, "kernel", Linear()), Linear)):
        return lambda _: 0.0
    unit = 1.0
    if learner.task == "regression":
        unit = target_spread(data.values("RFE"), data.row_weights("RFE"))
    # Weights that are small only because the features are do not cancel, and are no error.
    return lambda objective: (_NO_SCORE * min(unit, abs(objective) / unit * longest)) ** 2 / longest


def ignores_shifts(learner: Learner[Any, Any]) -> bool:
    """Whether moving every row alike is known to leave the ranking as it is."""
    if isinstance(inner := getattr(learner, "learner", None), Learner):
        return ignores_shifts(inner)
    kernel = getattr(learner, "kernel", Linear())
    if isinstance(kernel, Laplacian | Exponential) or (
        isinstance(kernel, Gaussian) and kernel.base == Linear()
    ):
        return True
    has_intercept = getattr(learner, "intercept", hasattr(learner, "kernel")) is True
    return isinstance(kernel, Linear) and has_intercept and learner.task != "one_class"


class _ModelRanker:
    """Any learner, through `fit`."""

    def __init__(
        self, learner: Learner[Any, Any], data: Dataset, matrix: Matrix, needs_support: bool
    ) -> None:
        self.learner, self.data, self.matrix = learner, data, matrix
        self.needs_support = needs_support
        self.model: Model[Any] | None = None

    def rank(self, run: Run) -> Ranking:
        width = self.matrix.width
        data = self.data.with_rows(Vectors(matrix=self.matrix, features=Features(width=width)))
        # Under a time limit, some is left for reading the model.
        model = self.model = self.learner.fit(data, run.part(0, 0.7).sooner(0.7), self.model)
        support = importance.support_weight(model, data)
        if support is None and self.needs_support:
            support = importance.margin_weight(self.learner, model, data, run.part(0.7, 0.7))
        scores = importance.importance(model, width, run.part(0.7, 1))
        return Ranking(scores, np.nan if support is None else support, model.convergence)

    def keep(self, kept: Ints, run: Run) -> None:
        assert self.model is not None
        self.matrix = self.matrix.columns(kept)
        self.model = importance.warm_start(self.model, kept)


class _GramRanker:
    """A linear kernel machine on more features than rows, solved on one Gram matrix from which
    each step subtracts the dropped features."""

    def __init__(
        self, learner: KernelMachine[Any, Any], data: Dataset, matrix: Matrix, run: Run
    ) -> None:
        self.weights = data.row_weights("RFE")
        self.request = learner.request(learner.kernel, learner.examples(data))
        self.products = core.ShrinkingGram(matrix, run)

    def rank(self, run: Run) -> Ranking:
        gram, diagonal = self.products.gram(run)
        source = composed.given(gram, self.request.examples.rows, False, float(diagonal.max()))
        ((fit,),) = train([(self.request, KernelValues(source, diagonal))], run)
        self.request = self.request._replace(start=(fit.support, fit.coefficients))
        scores = self.products.squared_weights(fit.support, fit.coefficients, run)
        return Ranking(scores, self.weights[fit.support].sum(), Convergence.of(fit.convergence))

    def keep(self, kept: Ints, run: Run) -> None:
        self.products.keep(kept, run)
