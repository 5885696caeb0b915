"""Solves (A + alpha) x = b for several alphas: by a Cholesky factor for each, by Lanczos steps
around one factor or without any matrix, or by eigenvectors where A + alpha is not definite."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernml._core.linalg import Cholesky, Symmetric, sparse_ridge
from kernml.convergence import Convergence
from kernml.kernels.rounding import eigenvalue_noise
from kernml.learners.ridge.lanczos import TOLERANCE, solve_shifted, until_cutoff
from kernml.learners.ridge.systems import Dual, Primal, System
from kernml.linalg import eigenpairs, product, total
from kernml.run import Run
from kernml.values import Floats

_MOST_ROUNDING = 1e-4
_MOST_ITERATIONS = 5000
_MOST_SPECTRAL = 2000
_WIDEST_RANGE = 1.001e6
"""Of alphas that one factor serves; the steps needed grow as the fourth root of it."""
_ROWS_PER_SOLVE = 70
"""A factorisation costs about as much as one solve for every this many rows."""
_USUAL_STEPS = 100
_FEWEST_STEPS = 40
_WELL_CONDITIONED = 1e-6
"""The least eigenvalue, as a share of the trace, that rounding leaves ten digits."""


@dataclass(frozen=True)
class Solved:
    values: Floats
    convergence: Convergence
    left_out: Floats | None = None
    """Each row's leave-one-out residual, if that was asked for and has a closed form."""


def fits_in_memory(size: int, run: Run, copies: int = 1) -> bool:
    return size <= 256 or 4 * size**2 * copies <= run.memory_bytes


def solve_path(
    system: System, alphas: Sequence[float], run: Run, leave_one_out: bool = False
) -> list[Solved]:
    """The solution for each alpha."""
    path, distinct = _Path(system, run), sorted(set(alphas))
    # Leave-one-out has no other closed form, so its factor goes to a file if it must.
    if leave_one_out or fits_in_memory(system.size, run):
        if leave_one_out and isinstance(system, Primal):
            path.along_axes(system, distinct)
        for group in _groups(distinct):
            if isinstance(system, Dual) and not leave_one_out:
                path.around_one_factor(group, len(distinct))
            for alpha in group:
                if alpha not in path.solved:
                    path.directly(alpha, len(distinct), leave_one_out)
    if rest := [alpha for alpha in distinct if alpha not in path.solved]:
        path.without_matrix(rest, len(distinct))
    return [path.solved[alpha] for alpha in alphas]


def solve_sparse(system: Primal, alphas: Sequence[float], run: Run) -> list[Solved] | None:
    """The same by conjugate gradients, if they end within a part of a factorisation's time."""
    rows, outputs, distinct = system.design.matrix, system.targets.shape[1], sorted(set(alphas))
    entries, size = rows.entries, min(len(rows), rows.width)
    # In nanoseconds: the pairs of entries that meet, then the factor; and one step.
    direct = entries**2 / max(len(rows), rows.width) / 2 + size**2 * (size / 140 + 3)
    step = entries * (0.8 + outputs / 4) + 4 * rows.width * outputs + 10_000
    limit = min(int(direct / step / (1 + len(distinct))), _MOST_ITERATIONS)
    if limit < _FEWEST_STEPS or run.out_of_time:
        return None
    path, ending = _Path(system, run), (TOLERANCE, limit)
    sums, found = sparse_ridge(rows, system.weights, system.targets, distinct, ending, run)
    system.note_sums(*sums)
    for alpha, (values, residual, steps, converged) in zip(distinct, found, strict=False):
        if not (converged or run.out_of_time):
            return None
        residual = residual if converged else max(residual, 2 * TOLERANCE)
        path.record(alpha, system.by_feature(values), residual, steps)
    return [path.solved[alpha] for alpha in alphas]


def _groups(alphas: list[float]) -> list[list[float]]:
    """Rising alphas in the fewest even stretches that are no wider than `_WIDEST_RANGE`."""
    spans = np.log(alphas) - math.log(alphas[0])
    count = int(spans[-1] / math.log(_WIDEST_RANGE)) + 1
    numbers = np.minimum(spans * count // (spans[-1] or 1), count - 1)
    return [np.compress(numbers == number, alphas).tolist() for number in np.unique(numbers)]


class _Path:
    def __init__(self, system: System, run: Run) -> None:
        self.system, self.run = system, run
        self.solved: dict[float, Solved] = {}
        self._matrix: Symmetric | None = None
        self._is_late = False

    def directly(self, alpha: float, count: int, leave_one_out: bool) -> None:
        run, system = self._part(1, count), self.system
        factor = self._factor(alpha, len(self.solved) + 1 < count, run.part(0, 0.9))
        if factor is not None:
            last = run.part(0.9, 1).without_cutoff()
            values = factor.solve(system.right, last)
            if system.size > _MOST_SPECTRAL or not system.follows_rounding(values):
                left_out = system.left_out(factor, values, alpha, last) if leave_one_out else None
                self.record(alpha, values, left_out=left_out)
                return
        is_large = system.size > _MOST_SPECTRAL or not fits_in_memory(system.size, run)
        can_iterate = is_large and isinstance(system, Dual)
        if can_iterate or run.out_of_time:
            return
        with until_cutoff(run):
            if (matrix := system.gather(run)) is not None:
                self.record(alpha, _by_eigenvectors(matrix.to_dense(run), alpha, system, run))

    def along_axes(self, system: Primal, alphas: list[float]) -> None:
        """Leaves one out for every alpha from one eigendecomposition, where that is cheaper than a
        factor for each and loses no digits that count."""
        size, rows, run = system.size, len(system.weights), self.run
        is_cheaper = len(alphas) * (rows + size) > 2 * rows + 30 * size
        if not (0 < size <= _MOST_SPECTRAL and is_cheaper and fits_in_memory(size, run, copies=8)):
            return
        with until_cutoff(run):
            if (matrix := system.gather(run.part(0, 0.2))) is None or run.out_of_time:
                return
            self._matrix = matrix
            values, axes = eigenpairs(matrix.to_dense(run.part(0, 0)), run.part(0.2, 0.4))
            if values[-1] + alphas[0] <= _WELL_CONDITIONED * system.diagonal.sum():
                return
            inverses, quiet = 1 / (values[:, None] + alphas), run.part(0, 0)
            along = product(axes.T, system.right, quiet)
            scaled = (along[:, None] * inverses[:, :, None]).reshape(size, -1)
            solutions = product(axes, scaled, quiet)
            leverages = system.leverages(np.ascontiguousarray(axes), inverses, run.part(0.4, 1))
            left_out = system.left_out_by(leverages, solutions, quiet)
            for alpha, own, residuals in zip(
                alphas, np.hsplit(solutions, len(alphas)), left_out, strict=True
            ):
                self.record(alpha, own, left_out=residuals)

    def around_one_factor(self, alphas: list[float], count: int) -> None:
        """Iterates with the inverse at a middle alpha, while that is cheaper than factoring."""
        right, run = self.system.right, self._part(len(alphas), count)
        worth = self.system.size / _ROWS_PER_SOLVE / math.ceil(right.shape[1] / 16)
        if worth * (len(alphas) - 1) < _USUAL_STEPS or len(alphas) < 3:
            return
        middle, more = math.sqrt(alphas[0]) * math.sqrt(alphas[-1]), len(alphas) < count
        if (factor := self._factor(middle, more, run.part(0, 0.5))) is None:
            return
        found = solve_shifted(
            lambda block: factor.solve(block, run.part(0.5, 0.5)),
            right,
            np.array(alphas) - middle,
            int(worth * len(alphas)),
            run.part(0.5, 1),
            inverted=True,
        )
        for alpha, values, residual in zip(alphas, found.values, found.residuals, strict=True):
            if residual <= TOLERANCE and not self.system.follows_rounding(values):
                self.record(alpha, values, residual, found.iterations)

    def without_matrix(self, alphas: list[float], count: int) -> None:
        run, system = self._part(len(alphas), count), self.system
        self._matrix = None
        if not isinstance(system, Dual):
            for alpha in alphas:
                stopped = Convergence(stop="time_limit", gap=1.0, objective=system.squares)
                self.solved[alpha] = Solved(np.zeros(system.right.shape), stopped)
            return
        quiet, shifts = run.part(0, 0), np.array(alphas)
        found = solve_shifted(
            lambda block: system.times(block, quiet), system.right, shifts, _MOST_ITERATIONS, run
        )
        for alpha, values, residual in zip(alphas, found.values, found.residuals, strict=True):
            self.record(alpha, values, residual, found.iterations)

    def _part(self, alphas: int, count: int) -> Run:
        return self.run.part(len(self.solved) / count, (len(self.solved) + alphas) / count)

    def _factor(self, shift: float, needed_again: bool, run: Run) -> Cholesky | None:
        factor = None
        if isinstance(self.system, Dual) and not fits_in_memory(self.system.size, run):
            with until_cutoff(run):
                return None if run.out_of_time else self.system.spilled_factor(shift, run)
        elif not self._is_late:
            with until_cutoff(run):
                matrix = self._matrix or self.system.gather(run.part(0, 0.2))
                keep = needed_again and fits_in_memory(self.system.size, run, copies=2)
                self._matrix = matrix if keep else None
                factor = None if matrix is None else matrix.factor(shift, keep, run.part(0.2, 1))
        self._is_late = factor is None and run.out_of_time
        return factor

    def record(
        self,
        alpha: float,
        values: Floats,
        residual: float = 0.0,
        iterations: int = 1,
        left_out: Floats | None = None,
    ) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            rounding = self.system.rounding(values)
        if not math.isfinite(rounding + residual):
            raise ValueError(f"Ridge: the solution overflows; raise alpha above {alpha}")
        if residual > TOLERANCE:
            stop = "time_limit" if self.run.out_of_time else "iteration_limit"
        else:
            is_sure = rounding <= _MOST_ROUNDING and not self.system.follows_rounding(values)
            stop = "converged" if is_sure else "precision"
        convergence = Convergence(
            stop=stop,
            gap=max(residual, rounding),
            iterations=iterations,
            objective=self.system.objective(values, alpha),
        )
        self.solved[alpha] = Solved(values, convergence, left_out)


def _by_eigenvectors(matrix: Floats, alpha: float, system: System, run: Run) -> Floats:
    """For an indefinite kernel, or an alpha that rounding swallows: the least-squares solution,
    without the directions that are pure rounding error."""
    matrix[np.diag_indices_from(matrix)] += alpha
    scale = 1 / np.sqrt(np.maximum(np.abs(matrix.diagonal()), alpha))[:, None]
    if isinstance(system, Dual):
        # Scaling the rows apart would weight their residuals, where directions are left out.
        scale[:] = scale.min()

    def is_signal(values: Floats) -> NDArray[np.bool_]:
        noise = 64 * np.finfo(float).eps * np.abs(values).max()
        if isinstance(system, Dual):
            size = float(total(system.diagonal, scale[:, 0] ** 2))
            noise = max(noise, eigenvalue_noise(size, system.narrow, values))
        return np.asarray(np.abs(values) > noise)

    values, vectors = eigenpairs(matrix * scale * scale.T, run.part(0, 1), is_signal)
    vectors, last = vectors * scale, run.part(1, 1)
    return product(vectors, product(vectors.T, system.right, last) / values[:, None], last)
