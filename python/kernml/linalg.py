"""Algebra on arrays, under a run's limits and in the same bits for any number of threads."""

import math
from collections.abc import Callable, Iterator
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from kernml._core import linalg as core
from kernml._core import require_memory
from kernml._core.storage import Matrix
from kernml.machine import blas_limit
from kernml.run import Run
from kernml.values import Floats

Centring = tuple[Floats, float]
"""A centre to subtract from each row of a dense `Matrix`, then a factor. Neither takes a copy."""

_READ_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32))
_NUMBERS_PER_BLOCK = 1 << 21
_MOST_FOR_LAPACK = 160
"""Rows. Up to here it is quicker, and is done within the time between two checkpoints."""


def blocks(count: int, length: int, run: Run) -> Iterator[slice]:
    """Spans of `count` vectors of this `length`, with a checkpoint before each."""
    step = max(_NUMBERS_PER_BLOCK // max(length, 1), 1)
    for first in range(0, count, step):
        run.check(first / count)
        yield slice(first, min(first + step, count))


def is_row_major(rows: object) -> TypeGuard[Floats]:
    """Whether it is a plain matrix of f32 or f64, which products can read where it lies."""
    if type(rows) is not np.ndarray:
        return False
    return rows.ndim == 2 and rows.flags.c_contiguous and rows.dtype in _READ_IN_PLACE


def as_matrix(rows: Floats, run: Run) -> Matrix:
    """`Matrix.dense`, with checkpoints."""
    count, width = rows.shape
    return Matrix.from_blocks(count, width, ([rows[span]] for span in blocks(count, width, run)))


def total(weights: Floats, values: Floats) -> Floats:
    """The weighted sum of the rows of `values`. BLAS would sum in an order set by its threads."""
    return np.asarray(np.einsum("i,i...->...", weights, values))


def dot(left: Floats, right: Floats) -> float:
    return float(total(left, right))


def sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def product(
    left: Matrix | Floats,
    right: Floats,
    run: Run,
    transposed: bool = False,
    centring: Centring | None = None,
) -> Floats:
    """`left @ right`, or `left.T @ right`. `left` may be a vector."""
    if not isinstance(left, Matrix) and left.ndim == 1:
        return np.asarray(product(left[None], right, run)[0])
    left = left if isinstance(left, Matrix) or left.flags.forc else left.copy("K")
    right = right if right.flags.forc else right.copy("K")
    return core.product(left, right, run, transposed=transposed, centring=centring)


def gram(
    rows: Matrix | Floats, run: Run, weights: Floats | None = None, centring: Centring | None = None
) -> Floats:
    """XᵀWX."""
    rows = rows if isinstance(rows, Matrix) else as_matrix(rows, run.part(0, 0))
    weights = np.ones(len(rows)) if weights is None else weights
    found = core.Symmetric.of_columns(rows, weights, run, centring=centring)
    assert found is not None
    return found[0].to_dense(run.part(1, 1))


def eigenpairs(
    matrix: Floats, run: Run, keep: Callable[[Floats], NDArray[np.bool_]] | None = None
) -> tuple[Floats, Floats]:
    """A symmetric matrix's eigenvalues, largest first, and a column for each one's unit vector.
    `keep` is the cut-off: given all the values, it marks those to return. `matrix` is used up."""
    size, quiet = len(matrix), run.part(0, 0)
    sizes = [float(np.abs(matrix[span]).max()) for span in blocks(size, size, quiet)]
    if not all(map(math.isfinite, sizes)):
        raise ValueError("a matrix overflows 64-bit floats; scale the features (Standardize)")
    if size <= _MOST_FOR_LAPACK:
        with blas_limit(1):
            values, vectors = np.linalg.eigh(matrix)
        chosen = slice(None) if keep is None else keep(values[::-1])
        return values[::-1][chosen], np.asfortranarray(vectors[:, ::-1][:, chosen])
    require_memory(16 * size * size, f"the eigenvectors of a matrix of {size:,} × {size:,}")
    matrix, rows, unit = np.ascontiguousarray(matrix), np.zeros((size, size)), max(sizes) or 1
    for span in blocks(size, size, quiet):
        matrix[span] /= unit
    values = core.decompose(matrix, rows, run.part(0, 0.7)) * unit
    order = np.argsort(-values, kind="stable")
    order = order if keep is None else order[keep(values[order])]
    kept = np.empty((len(order), size))
    for span in blocks(len(order), size, quiet):
        kept[span] = rows[order[span]]
    core.reflect(matrix, kept, run.part(0.7, 1))
    return values[order], kept.T


def solve(matrices: Floats, right: Floats) -> Floats:
    """The solutions of a stack of small systems."""
    with blas_limit(1):
        return np.asarray(np.linalg.solve(matrices, right))
