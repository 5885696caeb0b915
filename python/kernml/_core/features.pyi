from typing import Literal, final

from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = [
    "ShrinkingGram",
    "class_scores",
    "ensure_room_for_columns",
    "evidence_slopes",
    "imputed",
    "influence",
    "interpolated",
    "known_means",
    "normalized",
    "number_scores",
    "scaled",
    "shapley_values",
    "split_worst",
    "with_indicators",
]

def ensure_room_for_columns(matrix: Matrix, run: Run) -> None:
    """Refuses a matrix so wide and empty that a few numbers for each column would not fit."""

def scaled(
    matrix: Matrix, center: Floats, scale: Floats, low: float, span: float, run: Run
) -> Matrix:
    """`low + span * (x - center) / scale`, or 0 where `scale` is 0. A sparse matrix stays sparse
    if its zeros stay zeros."""

def interpolated(matrix: Matrix, starts: Ints, knots: Floats, values: Floats, run: Run) -> Matrix:
    """Each column through the piecewise linear function of its own stretch of rising `knots` and
    their `values`. The result is dense."""

def evidence_slopes(
    matrix: Matrix, scales: Floats, targets: Floats, noise: Floats, blocks: list[Ints], run: Run
) -> tuple[Floats, Floats, float]:
    """For a ridge fit of each block of rows, with A = exp(-distance) + noise and c = A⁻¹y: cᵀ ∂A c
    and tr(A⁻¹ ∂A) along the logarithm of each scale and then of the noise; and yᵀc."""

def known_means(matrix: Matrix, weights: Floats, run: Run) -> Floats:
    """Each dense column's mean without its NaNs. It is not finite if the column has no value or an
    infinite one, or if its sum overflows."""

def imputed(matrix: Matrix, fills: Floats, run: Run) -> Matrix:
    """Each NaN becomes its column's fill, unless that is NaN too."""

def with_indicators(rest: Matrix, places: Ints, ones: Ints, width: int, run: Run) -> Matrix:
    """Dense rows with the columns of `rest` at `places`. `ones` is columns of categories by rows:
    the column that is 1, or -1 for none."""

def normalized(matrix: Matrix, norm: Literal["l1", "l2", "max"], run: Run) -> Matrix: ...
def class_scores(
    matrix: Matrix, codes: Ints, count: int, in_pairs: bool, weights: Floats, score: str, run: Run
) -> Floats:
    """Filter scores for several labellings laid end to end: columns by labellings, flattened."""

def number_scores(matrix: Matrix, values: Floats, weights: Floats, score: str, run: Run) -> Floats:
    """The same for numeric targets."""

def influence(
    support: Matrix,
    coefficients: Floats,
    kernel: str,
    run: Run,
    *,
    gamma: float,
    offset: float = 0.0,
    degree: int = 1,
) -> Floats:
    """For each feature, how far `coefficients @ K @ coefficients` falls without it."""

def shapley_values(
    matrices: tuple[Matrix, Matrix, Matrix],
    factors: tuple[Floats, Floats],
    decay: tuple[str, float],
    owners: Ints,
    players: int,
    run: Run,
) -> Floats:
    """Rows by players, flattened. `matrices` are the support vectors, the rows and the background;
    `factors` are the first's coefficients and the last's shares; `decay` is a measure of distance
    and its gamma; `owners` has each feature's player."""

def split_worst(scores: Floats, count: int) -> list[Ints]:
    """The positions of the `count` lowest scores, best first, and the others in order. Of scores
    that differ only by rounding, the earlier is the better."""

@final
class ShrinkingGram:
    """The products of a few rows over fewer and fewer of their features."""

    def __new__(cls, matrix: Matrix, run: Run) -> ShrinkingGram: ...
    def gram(self, run: Run) -> tuple[Matrix, Floats]:
        """The products, and their diagonal."""
    def squared_weights(self, support: Ints, coefficients: Matrix, run: Run) -> Floats:
        """For each remaining feature, summed over the machines."""
    def keep(self, kept: Ints, run: Run) -> None:
        """Takes increasing positions among the remaining features."""
