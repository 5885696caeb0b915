from typing import final

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.linalg import Centring
from kernml.run import Run
from kernml.values import Floats

__all__ = [
    "Cholesky",
    "Symmetric",
    "decompose",
    "extremes",
    "far_origin",
    "product",
    "projected",
    "reflect",
    "shifted",
    "sparse_ridge",
    "transposed",
]

def far_origin(matrix: Matrix, weights: Floats | None, run: Run) -> Floats | None:
    """A value of each column that lies far from zero, and zero for the others. None if none is
    far."""

def shifted(matrix: Matrix, origin: Floats, run: Run) -> Matrix:
    """The rows less `origin`. Sparse rows stay sparse."""

def transposed(matrix: Matrix, run: Run) -> Matrix: ...
def product(
    left: Matrix | Floats,
    right: Floats,
    run: Run,
    *,
    transposed: bool = False,
    centring: Centring | None = None,
) -> Floats:
    """`left @ right`, or `left.T @ right`, for contiguous arrays of two dimensions."""

def projected(rows: Matrix | Floats, centring: Centring, right: Floats, run: Run) -> Matrix:
    """The product for dense rows, which may be an array of f32, as a matrix."""

def extremes(rows: Matrix, centring: Centring, right: Floats, in_f32: bool, run: Run) -> Floats:
    """For each column of that product, its least and greatest value; NaN if any is not finite."""

def sparse_ridge(
    rows: Matrix,
    weights: Floats,
    targets: Floats,
    alphas: list[float],
    ending: tuple[float, int],
    run: Run,
) -> tuple[list[Floats], list[tuple[Floats, float, int, bool]]]:
    """Conjugate gradients, to a tolerance or a number of steps. Gives the columns' means, sums of
    squares and products with each target; and for each alpha, up to the first that fails in time,
    each target's weights, the residual, the steps, and whether it converged."""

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
        rows: Matrix,
        weights: Floats,
        run: Run,
        *,
        centring: Centring | None = None,
        targets: Floats | None = None,
    ) -> tuple[Symmetric, Floats] | None:
        """XᵀWX. With `targets` also XᵀW1 and XᵀWy for each, end to end; or None if the time ran
        out."""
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
    @staticmethod
    def spilled(
        source: Source, vectors: list[Floats], shift: float, path: str, run: Run
    ) -> Cholesky | None:
        """`Symmetric.of_source`, `subtract_outer` and `factor` with those three `vectors`, within
        `memory_mb`. It takes over and removes the empty file at `path`."""
    def solve(self, values: Floats, run: Run) -> Floats:
        """The solution for each column of `values`."""
    def inverse_diagonal(self, run: Run) -> Floats | None:
        """None if the time ran out."""
    def leverages(self, rows: Matrix, centre: list[Floats], run: Run) -> Floats | None:
        """(x - centre)ᵀ A⁻¹ (x - centre) for each row x, where the centre is an origin and an
        offset from that. None if the time ran out."""
