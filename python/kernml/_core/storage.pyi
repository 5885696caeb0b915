from collections.abc import Iterable, Sequence
from typing import Any, final

from numpy.typing import NDArray

from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["Matrix"]

@final
class Matrix:
    @staticmethod
    def dense(values: NDArray[Any]) -> Matrix:
        """A copy in f64 of integers or floats, or in f32 of those that are f32."""
    @staticmethod
    def from_blocks(
        rows: int, width: int, blocks: Iterable[Sequence[NDArray[Any]]], is_f32: bool = False
    ) -> Matrix:
        """A dense matrix from consecutive blocks of its rows, each as arrays side by side."""
    @staticmethod
    def sparse(width: int, starts: Ints, columns: Ints, values: Floats) -> Matrix: ...
    def __len__(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def entries(self) -> int: ...
    @property
    def is_f32(self) -> bool: ...
    def in_f64(self) -> Matrix: ...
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
