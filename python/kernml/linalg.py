"""Algebra on arrays, under a run's limits and in the same bits for any number of threads."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kernml.machine import blas_limit
from kernml.run import Run
from kernml.values import Floats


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
    run.check()
    with blas_limit(1):
        values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[::-1], vectors[:, ::-1]
    kept = np.ones(len(values), bool) if keep is None else keep(values)
    return values[kept], vectors[:, kept]


def solve(matrices: Floats, right: Floats) -> Floats:
    """The solutions of a stack of small systems."""
    with blas_limit(1):
        return np.asarray(np.linalg.solve(matrices, right))
