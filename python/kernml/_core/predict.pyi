from typing import Any, final

from numpy.typing import NDArray

from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["Machines", "Pipeline"]

@final
class Machines:
    """Weighted sums of a row's features, or of its kernel values."""

    @staticmethod
    def of(
        coefficients: Matrix,
        intercepts: Floats,
        run: Run,
        kernel: tuple[tuple[str, str, float, float, int], Matrix, float] | None = None,
    ) -> Machines | None:
        """From inputs by outputs. `kernel` is a formula, the support vectors, and what a sum may
        be off by. None if a dense form would dwarf the model."""
    @property
    def order(self) -> Ints | None:
        """The row of the coefficients that each input is, if they are not in order."""
    @property
    def most_rows(self) -> int:
        """From so many rows on, the kernel's source is quicker."""

@final
class Pipeline:
    def __new__(
        cls,
        columnwise: tuple[int, Ints | None, tuple[Floats, Floats, Floats]] | None,
        stages: list[Machines],
        decision: tuple[int, bool, bool],
    ) -> Pipeline:
        """`columnwise` is a width, the columns to keep, and their shifts, factors and offsets.
        `decision` is how many classes vote in pairs, whether the first of two is positive, and
        whether there are probabilities."""
    @property
    def columns(self) -> tuple[int, int]:
        """How many scores and probabilities a row has."""
    def predict(
        self,
        rows: Matrix | list[NDArray[Any]] | tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]],
        first: int,
        codes: Ints,
        columns: Floats,
        run: Run,
    ) -> bool:
        """Writes the answers from the row `first` on, to whichever of `codes` and `columns` is not
        empty. `rows` may be arrays side by side, or a sparse matrix's width, starts, columns and
        values. False if a row needs the general route, as one that is not finite does."""
