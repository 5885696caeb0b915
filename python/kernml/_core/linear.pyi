from typing import final

import numpy as np
from numpy.typing import NDArray

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = ["Design"]

@final
class Design:
    """The rows of `matrix`; or, with a source, its values times the transpose of `matrix`.

    All arrays are flat. Weights lie output by output, each output's intercept last.
    """

    def __new__(cls, matrix: Matrix, source: Source | None = None) -> Design: ...
    def scores(self, weights: Floats, outputs: int, run: Run) -> Floats:
        """Row by row."""
    def features(self, run: Run) -> Matrix: ...
    def fit(
        self,
        targets: Floats | NDArray[np.bool_] | tuple[Ints, int],
        costs: Floats,
        form: tuple[str, str, str],
        epsilon: float,
        tolerance: tuple[float, float],
        start: tuple[Floats, Floats],
        keeps_duals: bool,
        run: Run,
    ) -> tuple[Floats, Floats, list[tuple[str, float, int, float]]]:
        """The weights, the duals and how each problem ended.

        `targets` are values to regress on, the positive rows of one problem after another, or
        classes and their count. `form` names the loss, penalty and intercept. `tolerance` is
        relative, for the objective and for the scores. `start` has earlier weights and duals,
        either of which may be empty.
        """
