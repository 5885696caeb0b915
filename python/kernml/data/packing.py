"""Leaves out the unused columns of very wide sparse rows, so that a model holds none for them."""

import numpy as np

from kernml._core.features import ensure_room_for_columns
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors, numeric
from kernml.run import Run

WIDEST_UNPACKED = 1 << 20
_TOO_WIDE_TO_LIST = 1 << 24


def without_unused_columns(rows: Vectors, outputs: int = 1) -> Vectors:
    """`rows`, packed if `outputs` numbers for each column would rival their entries, and most
    columns are empty."""
    matrix, features = rows.matrix, rows.features
    is_vast = matrix.width > WIDEST_UNPACKED and 2 * outputs * matrix.width > matrix.entries
    is_range = features.first in (0, 1) if features.absent_is_zero else features.by_position
    if features.packed or not (matrix.is_sparse and is_vast and is_range):
        return rows
    # Both ends stay, so that the range can be told from the numbers.
    columns, ends = matrix.to_sparse()[1], [0, matrix.width - 1]
    if matrix.width > 64 * len(columns):
        used = np.union1d(columns, ends)
    else:
        is_used = np.zeros(matrix.width, bool)
        is_used[columns] = is_used[ends] = True
        used = np.flatnonzero(is_used)
    if 2 * len(used) > matrix.width:
        return rows
    numbers, is_file = used + (features.first or 0), features.absent_is_zero
    packed = Features(width=len(used), numbers=numbers, packed=True, absent_is_zero=is_file)
    return Vectors(matrix=matrix.columns(used), features=packed)


def for_column_statistics(rows: Rows, who: str, run: Run) -> Vectors:
    """`rows` as numbers, with few enough columns to hold statistics of each. Users see those
    statistics, so only a far greater width than a learner's is packed."""
    vectors = numeric(rows, who)
    if vectors.matrix.width >= _TOO_WIDE_TO_LIST:
        vectors = without_unused_columns(vectors)
    ensure_room_for_columns(vectors.matrix, run)
    return vectors
