"""When the linear solvers, which work on weights, are a quicker way than kernel values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernml._core.kernel import squared_norms
from kernml._core.storage import Matrix
from kernml.data.vectors import Vectors

if TYPE_CHECKING:
    from kernml.learners.svm.jobs import Formulation, Request

_FORMULATIONS = ("classes", "classes_without_intercept", "regression")
_FEW_ROWS = 200
_UNSCALED = 1e4
"""A squared length from which the kernel solver slows down."""
_MOST_SHARED_ROWS = 4000


def vectors_for(
    formulation: "Formulation", requests: Sequence["Request"], rows: Vectors
) -> Matrix | None:
    """The rows' matrix, if these requests of the linear kernel should take the linear route."""
    first = requests[0]
    if formulation not in _FORMULATIONS or first.leaves_out:
        return None
    matrix, classes = rows.matrix, max(first.examples.class_count, 2)
    count = 2 * len(first.examples.rows) / classes
    if count < _FEW_ROWS:
        is_unscaled = matrix.width < count and squared_norms(matrix).max() > _UNSCALED
        return matrix if is_unscaled else None
    # Many fits on a few long rows share one kernel matrix, which is smaller than the rows.
    fits = len(requests) * len(first.settings) * (classes - 1)
    shares = fits > 3 and count <= _MOST_SHARED_ROWS and matrix.entries > len(matrix) * count / 4
    return None if shares else matrix
