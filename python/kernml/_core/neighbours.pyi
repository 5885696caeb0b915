from collections.abc import Sequence

from kernml._core.kernel import Source
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["scores"]

def scores(
    source: Source,
    *,
    offsets: Floats,
    factor: float,
    rounding: float,
    weights: Floats,
    codes: Ints,
    classes: int,
    by_class: bool,
    ks: Sequence[float],
    run: Run,
) -> tuple[Floats, Ints]:
    """For each right row, each k and each class: the class's weight among the k left rows of
    lowest rank, `offset + factor * value`; or, `by_class`, minus the sum of its own k lowest.
    Then the winning class for each right row and k: of those with the top score, the nearest."""
