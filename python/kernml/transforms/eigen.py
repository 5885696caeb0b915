"""The leading eigenpairs of a symmetric matrix that may be too large to hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernml.convergence import Convergence
from kernml.run import Run
from kernml.values import Floats, Ints

_ALWAYS_DIRECT = 500
_TOLERANCE = 1e-10
_MOST_ITERATIONS = 1000
_BLOCKS_IN_BASIS = 6
_FIRST_GUESS = 32


@dataclass(frozen=True)
class Symmetric:
    """A symmetric matrix, known by what it does."""

    size: int
    times: Callable[[Floats], Floats]
    whole: Callable[[], Floats]
    trace: float
    noise: float
    """An eigenvalue this small may be rounding alone."""


@dataclass(frozen=True)
class Eigenpairs:
    """Largest first."""

    values: Floats
    vectors: Floats
    """One in each column."""
    convergence: Convergence

    def without(self, places: Ints) -> "Eigenpairs":
        values, vectors = np.delete(self.values, places), np.delete(self.vectors, places, axis=1)
        return Eigenpairs(values, vectors, self.convergence)


def count_for(components: float | None, values: Floats, trace: float, noise: float) -> int:
    """How many of the sorted `values` a count, a share of the trace, or None (all) asks for."""
    rank = max(int((values > noise).sum()), 1)
    if components is None:
        return rank
    if components >= 1:
        return int(components)
    reached = np.cumsum(values[:rank]) >= components * trace * (1 - 1e-12)
    return int(reached.argmax()) + 1 if reached.any() else rank


def leading(matrix: Symmetric, components: float | None, run: Run) -> Eigenpairs:
    """At least the eigenpairs that `count_for` will ask for, or all that there are."""
    if components is None or components >= 1:
        return _largest(matrix, int(components or matrix.size), run)
    count = _FIRST_GUESS
    while True:
        pairs = _largest(matrix, count, run)
        enough = count_for(components, pairs.values, matrix.trace, matrix.noise) < count
        if enough or len(pairs.values) == matrix.size or not pairs.convergence.converged:
            return pairs
        count *= 3


def _largest(matrix: Symmetric, count: int, run: Run) -> Eigenpairs:
    block = count + max(8, count // 4)
    width = _BLOCKS_IN_BASIS * block
    direct = matrix.size <= max(_ALWAYS_DIRECT, 2 * width)
    needed = 8 * 4 * matrix.size * (matrix.size if direct else width)
    if needed > run.memory_bytes and matrix.size > _ALWAYS_DIRECT:
        raise MemoryError(
            f"PCA: {min(count, matrix.size):,} components in {matrix.size:,} dimensions take "
            f"{needed / 2**20:,.0f} MB where memory_mb is {run.memory_mb:,.0f}; ask for fewer "
            "components, or raise memory_mb"
        )
    if not direct:
        return _block_lanczos(matrix, count, block, run)
    values, vectors = np.linalg.eigh(matrix.whole())
    return Eigenpairs(values[::-1], vectors[:, ::-1], Convergence())


def _block_lanczos(matrix: Symmetric, count: int, block: int, run: Run) -> Eigenpairs:
    """Grows a basis by the residuals of its best vectors, and restarts from those when full."""
    basis = images = np.empty((matrix.size, 0))
    fresh = np.random.default_rng(0).standard_normal((matrix.size, block))
    stop, done = "iteration_limit", 0.0
    for iteration in range(1, _MOST_ITERATIONS + 1):  # noqa: B007
        for _ in range(2):
            fresh = _orthonormal(fresh - basis @ (basis.T @ fresh))
        basis, images = np.hstack([basis, fresh]), np.hstack([images, matrix.times(fresh)])
        values, rotation = np.linalg.eigh(basis.T @ images)
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        vectors = basis @ rotation[:, :block]
        residuals = images @ rotation[:, :block] - vectors * values[:block]
        errors = np.linalg.norm(residuals, axis=0)
        largest = max(float(np.abs(values).max()), np.finfo(np.float64).tiny)
        unsettled = errors > max(_TOLERANCE * largest, matrix.noise)
        gap = float(errors[:count].max()) / largest
        if not unsettled[:count].any() or run.out_of_time:
            stop = "time_limit" if unsettled[:count].any() else "converged"
            break
        done = max(done, np.log(gap) / np.log(_TOLERANCE))
        run.report(done)
        fresh = residuals[:, unsettled] / errors[unsettled]
        if basis.shape[1] + fresh.shape[1] > _BLOCKS_IN_BASIS * block:
            best = rotation[:, : _BLOCKS_IN_BASIS // 2 * block]
            basis, images = basis @ best, images @ best
    ending = Convergence(stop=stop, gap=gap, iterations=iteration)
    return Eigenpairs(values[:count], vectors[:, :count], ending)


def _orthonormal(columns: Floats) -> Floats:
    """A basis of the columns' span, without directions that are only rounding."""
    squares, rotation = np.linalg.eigh(columns.T @ columns)
    real = squares > 1e-12 * squares[-1]
    return np.asarray(columns @ (rotation[:, real] / np.sqrt(squares[real])))
