from collections.abc import Sequence
from typing import Any

from kernml._core.storage import Matrix
from kernml.learners.svm.requests import KernelValues, Request
from kernml.run import Run
from kernml.values import Floats

__all__ = ["class_scores", "primal_weights", "train"]

def train(
    requests: Sequence[tuple[Request, KernelValues]], score_error: float, run: Run
) -> list[list[dict[str, Any]]]:
    """For each request and setting, the fields of `kernml.learners.svm.requests.Fit`."""

def class_scores(decisions: Floats, classes: int) -> Floats:
    """Votes plus a bounded confidence, from rows by pairs of classes (`np.triu_indices` order,
    above 0 for the later class)."""

def primal_weights(rows: Matrix, coefficients: Matrix, run: Run) -> Floats:
    """`rows.T @ coefficients`."""
