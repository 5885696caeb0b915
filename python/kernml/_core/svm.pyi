from collections.abc import Sequence
from typing import TypeAlias

from kernml._core.storage import Matrix
from kernml.learners.svm.jobs import Formulation, Job
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["class_scores", "primal_weights", "train"]

_Solved: TypeAlias = tuple[
    tuple[str, float, int, float], float, int, Floats, tuple[Ints, Matrix, Floats] | None
]

def train(
    formulation: Formulation, jobs: Sequence[Job], keep_machines: bool, run: Run
) -> list[list[_Solved]]:
    """For each job and setting, the fields of `kernml.learners.svm.jobs.Solved`."""

def class_scores(decisions: Floats, classes: int) -> Floats:
    """Votes plus a bounded confidence, from rows by pairs of classes (`np.triu_indices` order,
    above 0 for the later class), which must be C-contiguous."""

def primal_weights(rows: Matrix, coefficients: Matrix) -> Floats:
    """`rows.T @ coefficients`."""
