"""The directions in which weighted rows vary most: among vectors, or in a kernel's space."""

from dataclasses import dataclass

import numpy as np

from kernml._core import features as core
from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data.vectors import Vectors
from kernml.kernels.rounding import (
    EPSILON_64,
    all_had_32_bits,
    as_written,
    eigenvalue_noise,
    had_32_bits,
    rounding_of,
)
from kernml.run import Run
from kernml.transforms.eigen import Eigenpairs, Symmetric, count_for, leading
from kernml.values import Floats

_ROUNDING = 1e-13
"""The error of a computed eigenvalue, as a share of the numbers that went into it."""
_WELL_CONDITIONED = 1e-7
_LIGHT_ROW = 1e-10
"""A share below which rounding swamps a row's entry in an eigenvector."""
_SMALL_WHEN_DENSE = 1 << 20
_NUMBERS_PER_BATCH = 1 << 22
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class Axes:
    """Unit directions, one in each column, with zeros for those beyond the data's rank."""

    directions: Floats
    """Over the features, or as coefficients of the rows in a kernel's space."""
    center: Floats
    """The features' means, or the mean row's place along each direction."""
    places: Floats
    """Each row's place along each direction."""
    deviations: Floats
    shares: Floats
    """Of the total variance."""
    convergence: Convergence


def projected(matrix: Matrix, center: Floats, directions: Floats, run: Run) -> Floats:
    """`(matrix - center) @ directions`, without holding the difference."""
    if matrix.is_sparse:
        return core.product(matrix, directions, run) - center @ directions
    places = np.empty((len(matrix), directions.shape[1]))
    size = max(_NUMBERS_PER_BATCH // max(matrix.width, 1), 1)
    for first in range(0, len(matrix), size):
        run.report(first / len(matrix))
        batch = matrix.take(np.arange(first, min(first + size, len(matrix)))).to_dense()
        batch -= center
        np.matmul(batch, directions, out=places[first : first + size])
    return places


def among_vectors(vectors: Vectors, shares: Floats, components: float | None, run: Run) -> Axes:
    """`shares` are the rows' weights: positive, and summing to 1."""
    matrix, quiet = vectors.matrix, run.part(0, 0)
    center, deviation, low, high = core.spread(matrix, shares, quiet)
    unit = float(deviation.max()) or 1.0
    trace, roots = float(((deviation / unit) ** 2).sum()), np.sqrt(shares)[:, None]
    # Constant columns are left out, or their rounding could pass for a direction.
    scale, cells = np.where(deviation > 0, unit, 0.0), len(matrix) * matrix.width
    dense = not matrix.is_sparse or cells <= max(_SMALL_WHEN_DENSE, 8 * matrix.entries)
    operator: _Dense | _Sparse
    if dense:
        rows = core.scaled(matrix, center, scale, 0.0, 1.0, quiet).to_dense()
        rows *= roots
        operator = _Dense(rows)
    else:
        scaled = core.scaled(matrix, np.zeros_like(center), scale, 0.0, 1.0, quiet)
        operator = _Sparse(scaled, np.where(deviation > 0, center / unit, 0.0), roots, quiet)
    wide, noise = matrix.width > len(matrix), _ROUNDING * trace
    pairs = leading(operator.square(wide, trace, noise), components, run.part(0, 0.9))
    count = count_for(components, pairs.values, trace, noise)
    last = pairs.values[min(count, len(pairs.values)) - 1] if components else 0.0
    if dense and last < _WELL_CONDITIONED * pairs.values[0]:
        # Squaring the rows lost the small directions, as it does when units differ greatly.
        _, lengths, across = np.linalg.svd(rows if wide else np.linalg.qr(rows, "r"), False)
        pairs = Eigenpairs(lengths**2, across.T, Convergence())
        written = np.linalg.norm(center[deviation > 0] / unit)
        noise = (_ROUNDING * lengths[0] + EPSILON_64 * written) ** 2
        wide = False

    def among_features(variances: Floats, columns: Floats) -> Floats:
        return operator.transposed_times(columns) * _inverse_root(variances) if wide else columns

    # Rounding scatters the rows by this many times its size along the worst direction.
    reach = 2 * (1 + np.sqrt(np.count_nonzero(deviation) / len(matrix))) * deviation / unit
    at_most = rounding_of(vectors.features, True, center, deviation)
    faint = np.flatnonzero((pairs.values > noise) & (pairs.values <= (reach * at_most).max() ** 2))
    if len(faint):
        narrow = had_32_bits(_sample(matrix, low, high))
        scatter = reach * rounding_of(vectors.features, narrow, center, deviation)
        along = among_features(pairs.values[faint], pairs.vectors[:, faint])
        pairs = pairs.without(faint[pairs.values[faint] <= scatter**2 @ along**2])
    variances, directions = _first(pairs, count_for(components, pairs.values, trace, noise), noise)
    directions = among_features(variances, directions)
    places = projected(matrix, center, directions, run.part(0.9, 1))
    deviations = np.sqrt(variances) * unit
    return Axes(directions, center, places, deviations, variances / (trace or 1), pairs.convergence)


def _sample(matrix: Matrix, low: Floats, high: Floats) -> Floats:
    """A few of each column's values, by which to judge their precision."""
    count = min(_SAMPLED_ROWS, len(matrix), _SMALL_WHEN_DENSE // matrix.width)
    rows = matrix.take(np.linspace(0, len(matrix) - 1, count).astype(np.int64)).to_dense()
    return as_written(np.vstack([low, high, rows]))


def in_kernel_space(
    source: Source,
    diagonal: Floats,
    shares: Floats,
    rounded: float,
    components: float | None,
    run: Run,
) -> Axes:
    """The same for the rows of a symmetric kernel (Schölkopf, Smola and Müller, 1998).
    `rounded` is the share of the rows' variance that is known to be rounding."""
    size, roots, quiet = len(shares), np.sqrt(shares)[:, None], run.part(0, 0)
    stored = source.matrix(run.part(0, 0.2)) if 16 * size * size <= run.memory_bytes else None

    def kernel_times(columns: Floats) -> Floats:
        if stored is None:
            return source.weighted_sums(Matrix.dense(columns), quiet)
        return stored @ columns

    def balanced(columns: Floats) -> Floats:
        """Coefficients that sum to zero, which centres the rows that they weight."""
        return np.asarray(roots * columns - shares[:, None] * (roots.T @ columns))

    def times(columns: Floats) -> Floats:
        sums = kernel_times(balanced(columns))
        return np.asarray(roots * (sums - shares @ sums))

    def whole() -> Floats:
        values = source.matrix(quiet) if stored is None else stored
        return np.asarray(roots * (values - means - means[:, None] + grand_mean) * roots.T)

    means = kernel_times(shares[:, None])[:, 0]
    grand_mean = float(shares @ means)
    trace = max(float(shares @ diagonal) - grand_mean, 0.0)
    noise = _ROUNDING * max(float(shares @ np.abs(diagonal)), abs(grand_mean))
    pairs = leading(Symmetric(size, times, whole, trace, noise), components, run.part(0.2, 1))
    first_row = kernel_times(np.eye(size, 1))[:, 0]
    stored_noise = eigenvalue_noise(
        noise / _ROUNDING, all_had_32_bits(first_row, diagonal), pairs.values
    )
    noise = max(noise, stored_noise, 4 * rounded * trace)
    variances, vectors = _first(pairs, count_for(components, pairs.values, trace, noise), noise)
    directions = balanced(vectors) * _inverse_root(variances)
    center = means @ directions
    if shares.min() < _LIGHT_ROW:
        places = kernel_times(directions) - center
    else:
        places = vectors * np.sqrt(variances) / roots
    explained = variances / (max(trace, variances.sum()) or 1)
    return Axes(directions, center, places, np.sqrt(variances), explained, pairs.convergence)


def _first(pairs: Eigenpairs, count: int, noise: float) -> tuple[Floats, Floats]:
    """`count` values and vectors, with zeros for those that are only rounding."""
    real = int((pairs.values[:count] > noise).sum())
    values, vectors = np.zeros(count), np.zeros((len(pairs.vectors), count))
    values[:real], vectors[:, :real] = pairs.values[:real], pairs.vectors[:, :real]
    return values, vectors


def _inverse_root(variances: Floats) -> Floats:
    return np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=variances > 0)


@dataclass(frozen=True)
class _Dense:
    """Centred rows, each times the root of its share."""

    rows: Floats

    def transposed_times(self, columns: Floats) -> Floats:
        return self.rows.T @ columns

    def square(self, wide: bool, trace: float, noise: float) -> Symmetric:
        """The rows' products if `wide`, else the covariance: whichever is smaller."""
        tall = self.rows.T if wide else self.rows
        size = tall.shape[1]
        # One product of the rows with themselves costs less than a few passes over them.
        if len(tall) > 4 * size and size <= 4096:
            held = tall.T @ tall
            return Symmetric(size, held.__matmul__, lambda: held, trace, noise)
        return Symmetric(size, lambda x: tall.T @ (tall @ x), lambda: tall.T @ tall, trace, noise)


@dataclass(frozen=True)
class _Sparse:
    """The same, with the centring carried through each product."""

    matrix: Matrix
    center: Floats
    roots: Floats
    run: Run

    def times(self, columns: Floats) -> Floats:
        return self.roots * projected(self.matrix, self.center, columns, self.run)

    def transposed_times(self, columns: Floats) -> Floats:
        weighted = self.roots * columns
        sums = core.product(self.matrix, weighted, self.run, transposed=True)
        sums -= np.outer(self.center, weighted.sum(axis=0))
        return sums

    def square(self, wide: bool, trace: float, noise: float) -> Symmetric:
        inner, outer = (self.transposed_times, self.times)[:: 1 if wide else -1]
        size, long_side = sorted((len(self.matrix), self.matrix.width))
        batch = max(4 * _NUMBERS_PER_BATCH // long_side, 1)

        def times(columns: Floats) -> Floats:
            firsts = range(0, columns.shape[1], batch)
            return np.hstack([outer(inner(columns[:, first : first + batch])) for first in firsts])

        return Symmetric(size, times, lambda: times(np.eye(size)), trace, noise)
