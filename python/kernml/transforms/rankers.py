"""The fits of a recursive elimination, each started from the one before."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from kernml._core import composed, svm
from kernml._core.kernel import between_vectors
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.vectors import Features, Vectors, copy_threads
from kernml.kernels.standard import Gaussian, Laplacian, Linear
from kernml.learners.svm.base import KernelMachine
from kernml.learners.svm.jobs import Job, Solved
from kernml.protocol import Learner, Model
from kernml.run import Run
from kernml.transforms import importance
from kernml.values import Floats, Ints

_GRAM_COPIES = 4
_MOST_CANCELLATION = 256


class Ranking(NamedTuple):
    scores: Floats
    """For each remaining feature, in the data's order."""
    support: float
    """The weight of the support vectors; NaN if they were not counted."""
    convergence: Convergence


class Ranker(ABC):
    """A learner on fewer and fewer features."""

    @abstractmethod
    def rank(self, run: Run) -> Ranking:
        """Fits on the remaining features."""

    @abstractmethod
    def without(self, dropped: Ints, kept: Ints, run: Run) -> "Ranker":
        """The ranker of the next fit. Both are positions among the remaining features."""


def ranker_for(
    learner: Learner[Any, Any], data: Dataset, matrix: Matrix, needs_support: bool, run: Run
) -> Ranker:
    """`data` has the target, and no row of weight 0; `matrix` has its features."""
    if (
        isinstance(learner, KernelMachine)
        and isinstance(learner.kernel, Linear)
        and len(matrix) ** 2 < matrix.entries
        and 8 * _GRAM_COPIES * len(matrix) ** 2 <= run.memory_bytes
    ):
        return _GramRanker(learner, data, matrix, run)
    return _ModelRanker(learner, data, matrix, needs_support)


def ignores_shifts(learner: Learner[Any, Any]) -> bool:
    """Whether moving every row alike is known to leave the ranking as it is."""
    if isinstance(inner := getattr(learner, "learner", None), Learner):
        return ignores_shifts(inner)
    kernel = getattr(learner, "kernel", Linear())
    if isinstance(kernel, Laplacian) or (isinstance(kernel, Gaussian) and kernel.base == Linear()):
        return True
    has_intercept = getattr(learner, "intercept", hasattr(learner, "kernel")) is True
    return isinstance(kernel, Linear) and has_intercept and learner.task != "one_class"


def _columns(matrix: Matrix, columns: Ints, run: Run) -> Matrix:
    return matrix.columns(columns, min(run.threads, copy_threads(len(matrix) * len(columns))))


class _ModelRanker(Ranker):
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
        model = self.model = self.learner.fit(data, run.part(0, 0.7), self.model)
        support = importance.support_weight(model, data)
        if support is None and self.needs_support:
            support = importance.margin_weight(self.learner, model, data, run.part(0.7, 0.7))
        scores = importance.importance(model, width, run.part(0.7, 1))
        return Ranking(scores, np.nan if support is None else support, model.convergence)

    def without(self, dropped: Ints, kept: Ints, run: Run) -> Ranker:
        assert self.model is not None
        self.matrix = _columns(self.matrix, kept, run)
        self.model = importance.warm_start(self.model, kept)
        return self


class _GramRanker(Ranker):
    """A linear kernel machine on more features than rows. Each step subtracts the dropped features'
    products from one Gram matrix, so a feature's products are computed about twice in all."""

    def __init__(
        self, learner: KernelMachine[Any, Any], data: Dataset, matrix: Matrix, run: Run
    ) -> None:
        self.learner, self.data, self.weights = learner, data, data.row_weights("RFE")
        self.examples, classes = learner.examples(data)
        learner.check(self.examples, classes)
        self.start: tuple[Ints, Matrix] | None = None
        self.matrix, self.remaining = matrix, np.arange(matrix.width)
        self._compute(run)

    def _compute(self, run: Run) -> None:
        self.gram = _products(self.matrix, run)
        self.least_diagonal = self.gram.diagonal() / _MOST_CANCELLATION

    def rank(self, run: Run) -> Ranking:
        diagonal = self.gram.diagonal().copy()
        rows = np.arange(len(diagonal))
        source = composed.given(Matrix.dense(self.gram), rows, False, float(diagonal.max()))
        job = Job(source, diagonal, self.examples, [self.learner.setting()], None, False, self.start)
        solved = Solved(*svm.train(self.learner.formulation, [job], True, run)[0][0])
        assert solved.machines is not None
        support, coefficients, _ = solved.machines
        self.start = support, coefficients
        weights = svm.primal_weights(self.matrix.take(support), coefficients)
        scores = np.einsum("ij,ij->i", weights, weights)[self.remaining]
        return Ranking(scores, self.weights[support].sum(), Convergence.of(solved.convergence))

    def without(self, dropped: Ints, kept: Ints, run: Run) -> Ranker:
        gone, self.remaining = self.remaining[dropped], self.remaining[kept]
        if 2 * len(kept) <= len(self.matrix):
            # The learner has better ways with few features.
            few = _columns(self.matrix, self.remaining, run)
            return _ModelRanker(self.learner, self.data, few, needs_support=False)
        self.gram -= _products(_columns(self.matrix, np.sort(gone), run), run)
        has_cancelled = (self.gram.diagonal() < self.least_diagonal).any()
        if has_cancelled or 3 * len(kept) <= 2 * self.matrix.width:
            self.matrix = _columns(self.matrix, self.remaining, run)
            self.remaining = np.arange(len(kept))
        if has_cancelled:
            self._compute(run)
        return self


def _products(matrix: Matrix, run: Run) -> Floats:
    gram = between_vectors("product", matrix, None, run).matrix(run)
    if not np.isfinite(gram.diagonal()).all():
        raise ValueError("RFE: kernel overflow; the features are too large for standardize=False")
    return gram
