from typing import Literal

from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats

def spread(matrix: Matrix, weights: Floats, run: Run) -> list[Floats]:
    """Each column's weighted mean, population deviation, minimum and maximum, at any magnitude.
    The deviation is exactly 0 for a column that is constant up to rounding."""

def scaled(
    matrix: Matrix, center: Floats, scale: Floats, low: float, span: float, run: Run
) -> Matrix:
    """`low + span * (x - center) / scale`, or 0 where `scale` is 0. A sparse matrix stays sparse
    if its zeros stay zeros."""

def normalized(matrix: Matrix, norm: Literal["l1", "l2", "max"], run: Run) -> Matrix: ...
