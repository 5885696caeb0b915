"""Leaves out the unused columns of very wide sparse rows, so that a model holds none for them."""

from dataclasses import replace

import numpy as np

from kernml.data.vectors import Vectors

WIDEST_UNPACKED = 1 << 20


def without_unused_columns(rows: Vectors, outputs: int = 1) -> Vectors:
    """`rows`, packed if `outputs` numbers for each column would rival their entries, and most
    columns are empty."""
    matrix, features = rows.matrix, rows.features
    is_vast = matrix.width > WIDEST_UNPACKED and 2 * outputs * matrix.width > matrix.entries
    is_range = features.first in (0, 1) if features.absent_is_zero else features.by_position
    if not (matrix.is_sparse and is_vast and is_range):
        return rows
    is_used = np.zeros(matrix.width, bool)
    # Both ends stay, so that the range can be told from the numbers.
    is_used[matrix.to_sparse()[1]] = is_used[[0, -1]] = True
    if 2 * len(used := np.flatnonzero(is_used)) > matrix.width:
        return rows
    numbers = used + (features.first or 0)
    packed = replace(features.take(used), numbers=numbers, packed=True)
    return Vectors(matrix=matrix.columns(used), features=packed)
