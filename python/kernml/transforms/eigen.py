"""The leading eigenpairs of a symmetric matrix that may be too large to hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from kernml.convergence import Convergence
from kernml.linalg import eigenpairs, product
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
    """At least the eigenpairs that `count_for` will ask for, or all that there are; at the time
    limit, the last estimate of them."""
    is_share = components is not None and components < 1
    count, pairs = _FIRST_GUESS if is_share else int(components or matrix.size), None
    try:
        while True:
            for estimate in _estimates(matrix, count, run):
                pairs = estimate
            assert pairs is not None
            wanted = count_for(components, pairs.values, matrix.trace, matrix.noise)
            enough = not is_share or wanted < count or len(pairs.values) == matrix.size
            if enough or not pairs.convergence.converged:
                return pairs
            count *= 3
    except TimeoutError:
        run.raise_if_stopped()
        if pairs is None:
            raise
        return replace(pairs, convergence=replace(pairs.convergence, stop="time_limit"))


def _estimates(matrix: Symmetric, count: int, run: Run) -> Iterable[Eigenpairs]:
    block = count + max(3, count // 4)
    block += -block % 4
    width = _BLOCKS_IN_BASIS * block
    direct = matrix.size <= max(_ALWAYS_DIRECT, 2 * width)
    needed = 8 * 4 * matrix.size * (matrix.size if direct else width)
    if needed > run.memory_bytes and matrix.size > _ALWAYS_DIRECT:
        raise MemoryError(
            f"PCA: {min(count, matrix.size):,} components in {matrix.size:,} dimensions take "
            f"{needed / 2**20:,.0f} MB where memory_mb is {run.memory_mb:,.0f}; ask for fewer "
            "components, or raise memory_mb"
        )
    if direct:
        return [Eigenpairs(*eigenpairs(matrix.whole(), run), Convergence())]
    return _block_lanczos(matrix, count, block, run)


def _block_lanczos(matrix: Symmetric, count: int, block: int, run: Run) -> Iterable[Eigenpairs]:
    """Grows a basis by the residuals of its best vectors, and restarts from those when full."""
    most = _BLOCKS_IN_BASIS * block
    # A row for each vector, so that those in use are contiguous.
    basis, images = np.empty((2, most, matrix.size))
    small, used = np.empty((most, most)), 0
    fresh = np.random.default_rng(0).uniform(-1, 1, (matrix.size, block))
    done, quiet = 0.0, run.part(0, 0)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        fresh = _orthonormal(fresh, basis[:used], quiet)
        image, new = matrix.times(fresh), slice(used, used := used + fresh.shape[1])
        basis[new], images[new] = fresh.T, image.T
        small[:used, new] = product(basis[:used], image, quiet)
        small[new, :used] = small[:used, new].T
        values, rotation = eigenpairs(small[:used, :used].copy(), quiet)
        best = np.ascontiguousarray(rotation[:, :block])
        vectors = product(basis[:used].T, best, quiet)
        residuals = product(images[:used].T, best, quiet)
        residuals -= vectors * values[:block]
        errors = np.sqrt(product(residuals.T, residuals, quiet).diagonal())
        largest = max(float(np.abs(values).max()), np.finfo(np.float64).tiny)
        active = errors > max(_TOLERANCE * largest, matrix.noise)
        stop = "time_limit" if run.out_of_time else "iteration_limit"
        stop = stop if active[:count].any() else "converged"
        gap = float(errors[:count].max()) / largest
        ending = Convergence(stop=stop, gap=gap, iterations=iteration)
        yield Eigenpairs(values[:count], vectors[:, :count], ending)
        if stop != "iteration_limit":
            return
        done = max(done, np.log(gap) / np.log(_TOLERANCE))
        run.report(done)
        fresh = np.compress(active, residuals, axis=1) / errors[active]
        if used + fresh.shape[1] > most:
            best, used = rotation[:, : most // 2].T, most // 2
            for rows in (basis, images):
                rows[:used] = product(best, rows[: best.shape[1]], quiet)
            small[:used, :used] = np.diag(values[:used])


def _orthonormal(columns: Floats, basis: Floats, run: Run) -> Floats:
    """Unit columns for what `columns` span beside the orthonormal rows of `basis`."""
    # Residuals lean towards each other, and towards the basis only by rounding. So the first round
    # needs no pass over that, and a third is needed only if the second changed much.
    for turn in range(3):
        if turn:
            columns -= product(basis.T, product(basis, columns, run), run)
        products = product(columns.T, columns, run)
        squares, rotation = eigenpairs(products, run, lambda x: x > 1e-12 * x[0])
        columns = product(columns, np.divide(rotation, np.sqrt(squares), order="C"), run)
        if turn and squares.min(initial=1) > 0.25:
            break
    return columns
