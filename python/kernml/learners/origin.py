"""Columns far from zero, such as timestamps, whose products would drown the other features.

A linear machine whose coefficients add up to zero is the same wherever the origin lies, so it is
solved about an origin near the rows.
"""

import numpy as np

from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats

_SAMPLED_ROWS = 64
_FAR = 30
"""In ranges of the column."""


def far_origin(matrix: Matrix, run: Run) -> Floats | None:
    """A value near each far column and zero for the others, or None if none is far."""
    sample = matrix.take(np.arange(0, len(matrix), -(-len(matrix) // _SAMPLED_ROWS)))
    # Only a column that every row has can be far, and asking that costs nothing for unused ones.
    if matrix.is_sparse and len(sample) not in np.unique_counts(sample.to_sparse()[1]).counts:
        return None
    _, _, low, high = sample.moments(np.ones(len(sample)), run.part(0, 0))
    is_far = np.minimum(np.abs(low), np.abs(high)) / _FAR / 2 > high / 2 - low / 2
    if is_far.any() and matrix.is_sparse:
        is_far &= np.bincount(matrix.to_sparse()[1], minlength=matrix.width) == len(matrix)
    return np.where(is_far, low, 0.0) if is_far.any() else None


def about(matrix: Matrix, origin: Floats) -> Matrix:
    """Some of the rows that `origin` was found for, less that origin."""
    if not matrix.is_sparse:
        values = matrix.to_dense()
        values -= origin
        return Matrix.dense(values)
    starts, columns, values = matrix.to_sparse()
    return Matrix.sparse(matrix.width, starts, columns, values - origin[columns])
