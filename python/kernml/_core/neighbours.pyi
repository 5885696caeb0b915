from collections.abc import Sequence
from typing import final

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["Index", "Voters"]

@final
class Index:
    """Training rows that are ranked by L1 or squared distance, for about `k` neighbours. Its first
    search makes a tree or a rounded copy of them. Threads may share it."""

    def __new__(cls, matrix: Matrix, is_l1: bool, k: float) -> Index: ...

@final
class Voters:
    """Training rows whose rank is `offset + factor * value`."""

    def __new__(
        cls,
        *,
        offsets: Floats | None,
        factor: float,
        rounding: float,
        weights: Floats,
        codes: Ints,
        classes: int,
        by_class: bool,
    ) -> Voters: ...
    def scores(
        self,
        queries: tuple[Index, Matrix] | Source,
        ks: Sequence[float],
        folds: tuple[Ints, Ints] | None,
        run: Run,
    ) -> tuple[Floats, Ints]:
        """For each query, each k and each class: the class's weight among the k rows of lowest
        rank; or, `by_class`, minus the sum of its own k lowest. Then the winning class for each
        query and k: of those with the top score, the nearest.

        `folds` has each training row's fold and each query's. No row votes within its fold."""
    def nearest(
        self, queries: tuple[Index, Matrix] | Source, k: int, run: Run
    ) -> tuple[Ints, Floats]:
        """For one query after another, the k rows of lowest rank, and their ranks. Each row must be
        a class of its own, and of weight 1."""
