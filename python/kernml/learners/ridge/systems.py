"""Minimises Σ weight·(y − w·x − b)² + alpha·‖w‖², as a symmetric system for the features (Hoerl
and Kennard, 1970) or for the rows (Saunders, Gammerman and Vovk, 1998).

Centring takes out the intercept. Leave-one-out residuals have a closed form (Allen, 1974).
"""

import functools
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernml._core.features import ensure_room_for_columns
from kernml._core.kernel import Source, between_vectors, squared_norms
from kernml._core.linalg import Cholesky, Symmetric, far_origin, shifted
from kernml._core.storage import Matrix
from kernml.kernels.rounding import EPSILON_32
from kernml.linalg import Centring, blocks, product, total
from kernml.run import Run
from kernml.values import Floats

_ROUNDING = float(np.finfo(float).eps)
_MOST_NOISE = 1e-2


@dataclass(frozen=True)
class Design:
    """Vectors, with any column that lies far from 0 moved there."""

    matrix: Matrix
    origin: Floats
    centring: Centring | None = None
    """The move, if it is left to each product."""

    @classmethod
    def of(cls, matrix: Matrix, weights: Floats, run: Run) -> "Design":
        ensure_room_for_columns(matrix, run)
        if (origin := far_origin(matrix, weights, run)) is None:
            return cls(matrix, np.zeros(matrix.width))
        design = cls(matrix, origin, (origin, 1.0))
        return design.moved(run) if matrix.is_sparse else design

    def moved(self, run: Run) -> "Design":
        if self.centring is None:
            return self
        return Design(shifted(self.matrix, self.origin, run), self.origin)

    def mean_score(self, means: Floats, weights: Floats) -> Floats:
        """Of the original rows, from the `means` of the moved ones."""
        return total(means, weights) + total(self.origin, weights)


class System(ABC):
    """(A + alpha) x = `right`, for targets whose weighted mean is 0."""

    right: Floats
    narrow = False
    """Whether the kernel's values were stored in 32 bits."""
    _diagonal: Floats | None = None
    """Of A before centring, which is the scale of its rounding errors."""

    def __init__(self, weights: Floats, targets: Floats) -> None:
        self.weights, self.targets, self.weight = weights, targets, float(weights.sum())
        self.squares = float(np.einsum("i,ij,ij->", weights, targets, targets))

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
        rest = 1 - self.weights / self.weight
        return np.asarray(self.targets / np.where(rest > 1e-6, rest, np.nan)[:, None])

    def _note_diagonal(self, diagonal: Floats) -> Floats:
        self._diagonal = np.abs(diagonal)
        if not (self._diagonal < 1e150).all():
            raise ValueError("Ridge: kernel overflow; scale the features (Standardize)")
        return self._diagonal


class Primal(System):
    """An unknown for each feature. `means` and `right` come from the pass that gathers A."""

    def __init__(self, design: Design, weights: Floats, targets: Floats) -> None:
        super().__init__(weights, targets)
        self.design, self.means = design, np.zeros(design.matrix.width)
        self.right = np.zeros((design.matrix.width, targets.shape[1]))

    def note_sums(self, means: Floats, squares: Floats, right: Floats) -> None:
        self._note_diagonal(squares)
        self.means, self.right = means, self.by_feature(right)

    def by_feature(self, values: Floats) -> Floats:
        """From values that lie target by target."""
        return values.reshape(self.right.shape[::-1]).T

    def gather(self, run: Run) -> Symmetric | None:
        rows, centring = self.design.matrix, self.design.centring
        found = Symmetric.of_columns(
            rows, self.weights, run, centring=centring, targets=self.targets
        )
        if found is None:
            return None
        matrix, sums, right = found[0], found[1][: self.size], found[1][self.size :]
        self.note_sums(sums / self.weight, matrix.diagonal(), right)
        matrix.subtract_outer(self.means, sums / 2, run.part(1, 1))
        return matrix

    def rounding(self, solution: Floats) -> float:
        return _ROUNDING * float(total(self.diagonal, solution**2).sum()) / (self.squares or 1)

    def objective(self, solution: Floats, alpha: float) -> float:
        return max(self.squares - float((solution * self.right).sum()), 0.0)

    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        return solution, self.design.mean_score(self.means, solution)

    def left_out(self, factor: Cholesky, solution: Floats, alpha: float, run: Run) -> Floats | None:
        leverages = factor.leverages(self.design.matrix, [self.design.origin, self.means], run)
        if leverages is None:
            return None
        return np.asarray(self.left_out_by(leverages[None], solution, run.part(0, 0))[0])

    def leverages(self, axes: Floats, inverses: Floats, run: Run) -> Floats:
        """Alphas by rows, from A's eigenvectors and each alpha's column of inverse eigenvalues."""
        rows, quiet = self.design.matrix, run.part(0, 0)
        found, mean_place = np.empty((inverses.shape[1], len(rows))), total(self.means, axes)
        for span in blocks(len(rows), 4 * self.size, run):
            batch = rows.take(np.arange(span.start, span.stop))
            places = product(batch, axes, quiet, centring=self.design.centring)
            places -= mean_place
            found[:, span] = product(np.square(places, out=places), inverses, quiet).T
        return found

    def left_out_by(self, leverages: Floats, solutions: Floats, run: Run) -> Floats:
        """`left_out` for each row of `leverages`, whose solutions lie side by side."""
        fitted = product(self.design.matrix, solutions, run, centring=self.design.centring)
        errors = np.subtract(total(self.means, solutions)[:, None], fitted.T, order="C")
        errors = errors.reshape(len(leverages), -1, len(fitted))
        errors += self.targets.T
        rest = 1 - self.weights * (1 / self.weight + leverages)
        rest[~(rest > 1e-6)] = np.nan
        errors /= rest[:, None]
        return errors.transpose(0, 2, 1)


class Dual(System):
    """An unknown for each row: its coefficient over the root of its weight.

    A is the weighted kernel matrix of the centred rows. Centring makes `unit` a null vector; it
    is given an ordinary eigenvalue instead, which changes no solution.
    """

    def __init__(
        self,
        source: Callable[[], Source],
        norms: Callable[[], Floats],
        weights: Floats,
        targets: Floats,
    ) -> None:
        """`norms` gives the kernel's diagonal."""
        super().__init__(weights, targets)
        self._source, self._norms, self.roots = source, norms, np.sqrt(weights)
        self.unit = self.roots / np.sqrt(self.weight)
        self.right = self.roots[:, None] * targets
        self._mean_row: Floats | None = None
        self._eigenvalue = 0.0

    def gather(self, run: Run) -> Symmetric | None:
        matrix, last = Symmetric.of_source(self._source(), self.roots, run), run.part(1, 1)
        if matrix is not None:
            self._note_diagonal(matrix.diagonal())
            self._mean_row = matrix.times(self.unit, last)
            matrix.subtract_outer(self.unit, self._centring(self._mean_row), last)
        return matrix

    def spilled_factor(self, shift: float, run: Run) -> Cholesky | None:
        """The factor of A + `shift` in a temporary file, if there is room for that."""
        if shutil.disk_usage(tempfile.gettempdir()).free < 5 * self.size**2:
            return None
        vectors = [self.roots, self.unit, self._centring(self._found_mean_row(run.part(0, 0)))]
        source, (handle, path) = self._source(), tempfile.mkstemp(prefix="kernml-")
        os.close(handle)
        return Cholesky.spilled(source, vectors, shift, path, run)

    def _centring(self, mean_row: Floats) -> Floats:
        """The b for which A is the weighted kernel matrix less unit·bᵀ + b·unitᵀ."""
        mean = float(total(self.unit, mean_row))
        self._eigenvalue = max(self.diagonal.sum() - mean, 0.0) / self.size
        return np.asarray(mean_row - (mean + self._eigenvalue) / 2 * self.unit)

    def _found_mean_row(self, run: Run) -> Floats:
        if self._mean_row is None:
            self._note_diagonal(self.weights * self._norms())
            sums = self._kernel_times((self.roots * self.unit)[:, None], run)
            self._mean_row = self.roots * sums[:, 0]
        return self._mean_row

    def centred(self, block: Floats) -> Floats:
        centred: Floats = block - self.unit[:, None] * total(self.unit, block)
        return centred

    def times(self, block: Floats, run: Run) -> Floats:
        """A's product with centred columns, without holding A."""
        roots = self.roots[:, None]
        # The intercept needs it, and there may be no time for a pass after the last.
        self._found_mean_row(run)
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
        mean_score = total(mean_row, solution) / np.sqrt(self.weight)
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
        self.design = design.moved(run)
        rows = self.design.matrix
        source = functools.partial(between_vectors, "product", rows, None, run)
        super().__init__(source, lambda: squared_norms(rows), weights, targets)

    def _kernel_times(self, block: Floats, run: Run) -> Floats:
        return product(self.design.matrix, self._combined(block, run), run)

    def _combined(self, block: Floats, run: Run) -> Floats:
        return product(self.design.matrix, block, run, transposed=True)

    def linear_part(self, solution: Floats, run: Run) -> tuple[Floats, Floats]:
        shares = self.weights[:, None] / self.weight
        sums = self._combined(
            np.hstack([shares, self.roots[:, None] * self.centred(solution)]), run
        )
        return sums[:, 1:], self.design.mean_score(sums[:, 0], sums[:, 1:])
