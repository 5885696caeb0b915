from kernml.run import Run
from kernml.values import Floats

__all__ = ["decompose", "reflect"]

def decompose(matrix: Floats, vectors: Floats, run: Run) -> Floats:
    """The eigenvalues. `matrix` becomes reflections, and the zeros in `vectors` a row for each."""

def reflect(reflections: Floats, vectors: Floats, run: Run) -> None:
    """Turns some of those rows into eigenvectors."""
