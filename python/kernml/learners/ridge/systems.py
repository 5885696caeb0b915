"""Minimises Σ weight·(y − w·x − b)² + alpha·‖w‖², as a symmetric system for the features (Hoerl
and Kennard, 1970) or for the rows (Saunders, Gammerman and Vovk, 1998).

Centring takes out the intercept. Leave-one-out residuals have a closed form (Allen, 1974).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernml._core.features import ensure_room_for_columns
from kernml._core.kernel import Source, between_vectors
from kernml._core.linalg import Cholesky, Symmetric, far_origin, product, shifted
from kernml._core.storage import Matrix
from kernml.kernels.rounding import EPSILON_32
from kernml.linalg import total
from kernml.run import Run
from kernml.values import Floats

_ROUNDING = float(np.finfo(float).eps)
_MOST_NOISE = 1e-2


@dataclass(frozen=True)
class Design:
    """Vectors, with any column that lies far from 0 moved there."""

    matrix: Matrix
    means: Floats
    """Of the columns of `matrix`."""
    origin: Floats

    @classmethod
    def of(cls, matrix: Matrix, weights: Floats, run: Run) -> "Design":
        ensure_room_for_columns(matrix, run)
        origin = far_origin(matrix, weights, run)
        matrix = matrix if origin is None else shifted(matrix, origin, run)
        means = product(matrix, weights[:, None] / weights.sum(), run, transposed=True)[:, 0]
        return cls(matrix, means, np.zeros(len(means)) if origin is None else origin)

    def mean_score(self, weights: Floats) -> Floats:
        """Of the original rows."""
        return total(self.means, weights) + total(self.origin, weights)


class System(ABC):
    """(A + alpha) x = `right`, for targets whose weighted mean is 0."""

    right: Floats
    narrow = False
    """Whether the kernel's values were stored in 32 bits."""
    _diagonal: Floats | None = None
    """Of A before centring, which is the scale of its rounding errors."""

    def __init__(self, weights: Floats, targets: Floats) -> None:
        self.weights, self.targets = weights, targets
        self.squares = float(total(weights, targets**2).sum())

    @property
    def size(self) -> int:
        return len(self.right)

    @property
    def diagonal(self) -> Floats:
        """Of A before centring, once it has been gathered."""
        assert self._diagonal is not None
        return self._diagonal

    @abstractmethod
    def gather(self, run: Run) -> Symmetric | None:
        """A, unless the time runs out."""

    @abstractmethod
    def rounding(self, solution: Floats) -> float:
        """An estimate of the relative error that rounding leaves in the fitted values."""

    def follows_rounding(self, solution: Floats) -> bool:
        """Whether a solution leans on how the kernel's values were rounded to 32 bits."""
        return self.narrow and self.rounding(solution) * EPSILON_32 / _ROUNDING > _MOST_NOISE

    @abstractmethod
    def objective(self, solution: Floats, alpha: float) -> float: ...

    @abstractmethod
    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        """The model's weights or coefficients, and the weighted mean of the scores they give."""

    @abstractmethod
    def left_out(self, factor: Cholesky, solution: Floats, alpha: float, run: Run) -> Floats | None:
        """Each row's residual in the fit without it; NaN where rounding hides it. None if the time
        ran out."""

    def left_out_of_mean(self) -> Floats:
        """The same for the model that only takes the mean, which is all there is without time."""
        rest = 1 - self.weights / self.weights.sum()
        return np.asarray(self.targets / np.where(rest > 1e-6, rest, np.nan)[:, None])

    def _note_diagonal(self, matrix: Symmetric) -> Floats:
        self._diagonal = np.abs(matrix.diagonal())
        if not (self._diagonal < 1e150).all():
            raise ValueError("Ridge: kernel overflow; scale the features (Standardize)")
        return self._diagonal


class Primal(System):
    """An unknown for each feature."""

    def __init__(self, design: Design, weights: Floats, targets: Floats, run: Run) -> None:
        super().__init__(weights, targets)
        self.design = design
        self.right = product(design.matrix, weights[:, None] * targets, run, transposed=True)

    def gather(self, run: Run) -> Symmetric | None:
        matrix = Symmetric.of_columns(self.design.matrix, self.weights, run)
        if matrix is not None:
            self._note_diagonal(matrix)
            means = self.design.means
            matrix.subtract_outer(means, means * (self.weights.sum() / 2), run.part(1, 1))
        return matrix

    def rounding(self, solution: Floats) -> float:
        return _ROUNDING * float(total(self.diagonal, solution**2).sum()) / (self.squares or 1)

    def objective(self, solution: Floats, alpha: float) -> float:
        return max(self.squares - float((solution * self.right).sum()), 0.0)

    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        return solution, self.design.mean_score(solution)

    def left_out(self, factor: Cholesky, solution: Floats, alpha: float, run: Run) -> Floats | None:
        matrix, means = self.design.matrix, self.design.means
        if (leverages := factor.leverages(matrix, means, run)) is None:
            return None
        fitted = product(matrix, solution, run.part(0, 0)) - total(means, solution)
        rest = 1 - self.weights * (1 / self.weights.sum() + leverages)
        return np.asarray((self.targets - fitted) / np.where(rest > 1e-6, rest, np.nan)[:, None])


class Dual(System):
    """An unknown for each row: its coefficient over the root of its weight.

    A is the weighted kernel matrix of the centred rows. Centring makes `unit` a null vector; it
    is given an ordinary eigenvalue instead, which changes no solution.
    """

    def __init__(self, source: Callable[[], Source], weights: Floats, targets: Floats) -> None:
        super().__init__(weights, targets)
        self._source, self.roots = source, np.sqrt(weights)
        self.unit = self.roots / np.sqrt(weights.sum())
        self.right = self.roots[:, None] * targets
        self._mean_row: Floats | None = None
        self._eigenvalue = 0.0

    def gather(self, run: Run) -> Symmetric | None:
        matrix, last = Symmetric.of_source(self._source(), self.roots, run), run.part(1, 1)
        if matrix is not None:
            trace = self._note_diagonal(matrix).sum()
            self._mean_row = matrix.times(self.unit, last)
            mean = float(total(self.unit, self._mean_row))
            self._eigenvalue = max(trace - mean, 0.0) / self.size
            half = (mean + self._eigenvalue) / 2 * self.unit
            matrix.subtract_outer(self.unit, self._mean_row - half, last)
        return matrix

    def centred(self, block: Floats) -> Floats:
        centred: Floats = block - self.unit[:, None] * total(self.unit, block)
        return centred

    def times(self, block: Floats, run: Run) -> Floats:
        """A's product with centred columns, without holding A."""
        roots = self.roots[:, None]
        if self._mean_row is None:
            # The intercept needs it, and there may be no time for a pass after the last.
            self._mean_row = self.roots * self._kernel_times(roots * self.unit[:, None], run)[:, 0]
        return self.centred(roots * self._kernel_times(roots * self.centred(block), run))

    def _kernel_times(self, block: Floats, run: Run) -> Floats:
        return self._source().weighted_sums(Matrix.dense(block), run)

    def rounding(self, solution: Floats) -> float:
        if self._diagonal is None:
            return 0.0
        squares = self._diagonal.mean() * total(self._diagonal, solution**2).sum() * self.size
        return _ROUNDING * float(np.sqrt(squares / (self.squares or 1)))

    def objective(self, solution: Floats, alpha: float) -> float:
        return alpha * float((solution * self.right).sum())

    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        solution = self.centred(solution)
        mean_row = np.zeros(self.size) if self._mean_row is None else self._mean_row
        mean_score = total(mean_row, solution) / np.sqrt(self.weights.sum())
        return self.roots[:, None] * solution, mean_score

    def left_out(self, factor: Cholesky, solution: Floats, alpha: float, run: Run) -> Floats | None:
        if (inverse := factor.inverse_diagonal(run)) is None:
            return None
        rest = inverse - self.unit**2 / (self._eigenvalue + alpha)
        sure = np.where(rest > 1e-6 * inverse, rest, np.nan)
        return np.asarray(solution / (self.roots * sure)[:, None])


class LinearDual(Dual):
    """The dual for vectors, whose products with A need only a pass over the entries."""

    def __init__(self, design: Design, weights: Floats, targets: Floats, run: Run) -> None:
        self.design = design
        super().__init__(
            lambda: between_vectors("product", design.matrix, None, run), weights, targets
        )

    def _kernel_times(self, block: Floats, run: Run) -> Floats:
        return product(self.design.matrix, self._combined(block, run), run)

    def _combined(self, block: Floats, run: Run) -> Floats:
        return product(self.design.matrix, block, run, transposed=True)

    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        weights = self._combined(self.roots[:, None] * self.centred(solution), run)
        return weights, self.design.mean_score(weights)
