"""Algebra on arrays, under a run's limits and in the same bits for any number of threads."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from kernml._core import eigen, require_memory
from kernml.machine import blas_limit
from kernml.run import Run
from kernml.values import Floats

_NUMBERS_PER_BLOCK = 1 << 21
_MOST_FOR_LAPACK = 500
"""Rows. Up to here it is quicker, and is done within the time between two checkpoints."""


def blocks(count: int, length: int, run: Run) -> Iterator[slice]:
    """Spans of `count` vectors of this `length`, with a checkpoint before each."""
    step = max(_NUMBERS_PER_BLOCK // max(length, 1), 1)
    for first in range(0, count, step):
        run.check(first / count)
        yield slice(first, min(first + step, count))


def product(left: Floats, right: Floats, run: Run) -> Floats:
    """`left @ right`, for vectors or matrices."""
    run.check()
    with blas_limit(1):
        return np.asarray(left @ right)


def gram(rows: Floats, run: Run) -> Floats:
    """`rows.T @ rows`."""
    return product(rows.T, rows, run)


def eigenpairs(
    matrix: Floats, run: Run, keep: Callable[[Floats], NDArray[np.bool_]] | None = None
) -> tuple[Floats, Floats]:
    """A symmetric matrix's eigenvalues, largest first, and a column for each one's unit vector.
    `keep` is the cut-off: given all the values, it marks those to return. `matrix` is used up."""
    size, matrix, quiet = len(matrix), np.require(matrix, np.float64, "CW"), run.part(0, 0)
    require_memory(16 * size * size, f"the eigenvectors of a matrix of {size:,} × {size:,}")
    unit = np.max([np.abs(matrix[span]).max() for span in blocks(size, size, quiet)], initial=0)
    if not np.isfinite(unit):
        raise ValueError("a matrix overflows 64-bit floats; scale the features (Standardize)")
    if size <= _MOST_FOR_LAPACK:
        with blas_limit(1):
            values, vectors = np.linalg.eigh(matrix)
        rows = vectors.T
    else:
        for span in blocks(size, size, quiet):
            matrix[span] /= unit or 1
        rows = np.zeros((size, size))
        values = eigen.decompose(matrix, rows, run.part(0, 0.7)) * unit
    order = np.argsort(-values, kind="stable")
    order = order if keep is None else order[keep(values[order])]
    kept = np.empty((len(order), size))
    for span in blocks(len(order), size, quiet):
        kept[span] = rows[order[span]]
    if size > _MOST_FOR_LAPACK:
        eigen.reflect(matrix, kept, run.part(0.7, 1))
    return values[order], kept.T


def solve(matrices: Floats, right: Floats) -> Floats:
    """The solutions of a stack of small systems."""
    with blas_limit(1):
        return np.asarray(np.linalg.solve(matrices, right))
