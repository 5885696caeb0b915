from typing import final

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats

__all__ = ["Cholesky", "Symmetric", "decompose", "far_origin", "product", "reflect", "shifted"]

def far_origin(matrix: Matrix, weights: Floats | None, run: Run) -> Floats | None:
    """A value of each column that lies far from zero, and zero for the others. None if none is
    far."""

def shifted(matrix: Matrix, origin: Floats, run: Run) -> Matrix:
    """The rows less `origin`. Sparse rows stay sparse."""

def product(left: Matrix | Floats, right: Floats, run: Run, *, transposed: bool = False) -> Floats:
    """`left @ right`, or `left.T @ right`, for contiguous arrays of two dimensions."""

def decompose(matrix: Floats, rows: Floats, run: Run) -> Floats:
    """The eigenvalues. `matrix` becomes reflections, and the zeros in `rows` a row for each."""

def reflect(reflections: Floats, rows: Floats, run: Run) -> None:
    """Turns some of those rows into eigenvectors."""

@final
class Symmetric:
    """A symmetric f64 matrix, at 4 bytes an entry. It is scratch space, changed in place."""

    @staticmethod
    def of_source(source: Source, scale: Floats, run: Run) -> Symmetric | None:
        """A kernel matrix, each row and column times its `scale`. None if the time ran out."""
    @staticmethod
    def of_columns(
        rows: Matrix, weights: Floats, run: Run, *, optional: bool = True
    ) -> Symmetric | None:
        """XᵀWX. None if it is `optional` and the time ran out."""
    def diagonal(self) -> Floats: ...
    def to_dense(self, run: Run) -> Floats: ...
    def times(self, vector: Floats, run: Run) -> Floats: ...
    def subtract_outer(self, a: Floats, b: Floats, run: Run) -> None:
        """Subtracts abᵀ + baᵀ."""
    def factor(self, shift: float, keep: bool, run: Run) -> Cholesky | None:
        """The Cholesky factor of this plus `shift` times the identity, which takes over the
        storage unless `keep`. None if that is not positive definite, or the time ran out."""

@final
class Cholesky:
    def solve(self, values: Floats, run: Run) -> Floats:
        """The solution for each column of `values`."""
    def inverse_diagonal(self, run: Run) -> Floats | None:
        """None if the time ran out."""
    def leverages(self, rows: Matrix, centre: Floats, run: Run) -> Floats | None:
        """(x - centre)ᵀ A⁻¹ (x - centre) for each row x. None if the time ran out."""
