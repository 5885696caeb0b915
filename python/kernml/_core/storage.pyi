from collections.abc import Iterable
from typing import final

from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["Matrix"]

@final
class Matrix:
    @staticmethod
    def dense(values: Floats) -> Matrix: ...
    @staticmethod
    def from_blocks(rows: int, width: int, blocks: Iterable[Floats]) -> Matrix:
        """A dense matrix from consecutive blocks of its rows."""
    @staticmethod
    def sparse(width: int, starts: Ints, columns: Ints, values: Floats) -> Matrix: ...
    def __len__(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def entries(self) -> int: ...
    def take(self, rows: Ints) -> Matrix: ...
    def widened(self, width: int) -> Matrix:
        """A view of a sparse matrix with empty columns added on the right."""
    def columns(self, sources: Ints) -> Matrix:
        """A copy whose column `j` is column `sources[j]`, or zeros for -1. None may repeat."""
    def beside(self, right: Matrix) -> Matrix:
        """These columns, then those of `right`; sparse if either is."""
    def detached(self, run: Run) -> Matrix: ...
    def first_non_finite(self) -> tuple[int, int, float] | None: ...
    def moments(self, weights: Floats, run: Run) -> list[Floats]:
        """Each column's weighted mean, population deviation, minimum and maximum, at any
        magnitude. The deviation is exactly 0 for a column that is constant up to rounding."""
    def to_dense(self) -> Floats: ...
    def to_sparse(self) -> tuple[Ints, Ints, Floats]: ...
