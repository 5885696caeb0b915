"""Support vector regression."""

from typing import Any

import numpy as np

from kernml import checks
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.learners.svm.models import SVRModel
from kernml.learners.svm.requests import Examples, Fit, Setting
from kernml.learners.svm.sweep import SweptMachine
from kernml.learners.target_spread import EPSILON, spreads_without, target_spread
from kernml.outputs import Outputs
from kernml.scores import RegressionScores
from kernml.values import Floats, Ints, spec

_TOL = 1e-3
"""The default, in spreads of the target."""


@spec
class KernelRegressor(SweptMachine[SVRModel, RegressionScores]):
    """A tube around the targets."""

    tol: float | None = None
    C: float | None = None

    task = "regression"

    def validate(self) -> None:
        checks.positive(self, *checks.given(self, "C", "tol"))
        super().validate()

    def targets(self, data: Dataset, weights: Floats) -> tuple[Floats, Floats, Classes | None]:
        return data.values(type(self).__name__), weights, None

    def examples(self, data: Dataset) -> Examples:
        examples = super().examples(data)
        return examples._replace(spread=target_spread(examples.target, examples.weights))

    def setting(self, spread: float) -> Setting:
        tol = self.tol or _TOL * spread
        return Setting(C=self.C or spread, tol=tol, follows_scores=self.tol is None)

    def outputs_of(self, scores: Floats, classes: Classes | None, tol: Floats) -> Outputs:
        return Outputs(prediction=scores)

    def model_of(self, parts: dict[str, Any], classes: Classes | None, fit: Fit) -> SVRModel:
        return SVRModel(**parts)


@spec
class SVR(KernelRegressor):
    """Support vector regression: it minimises ½‖w‖² + C · Σ weight · max(0, |error| − epsilon).

    `C`, `epsilon` and `tol` are in the target's units. Left out, they are 1, 0.1 and 0.001 times
    the training target's spread: its interquartile range / 1.35.
    """

    epsilon: float | None = None

    formulation = "regression"

    def validate(self) -> None:
        checks.non_negative(self, *checks.given(self, "epsilon"))
        super().validate()

    def setting(self, spread: float) -> Setting:
        epsilon = EPSILON * spread if self.epsilon is None else self.epsilon
        return super().setting(spread)._replace(epsilon=epsilon)

    def spreads_without(self, examples: Examples, rows: Ints) -> Floats | None:
        if len(examples.rows) < 2:
            return None
        spreads = np.full(len(rows), examples.spread)
        if self.C is None or self.epsilon is None:
            trains = np.isin(rows, examples.rows)
            places = np.searchsorted(examples.rows, rows[trains])
            spreads[trains] = spreads_without(examples.target, examples.weights, places)
        return spreads if spreads.all() else None


@spec
class NuSVR(KernelRegressor):
    """Regression that chooses its own tube: `nu` is at least the share of rows outside it, and at
    most the share of support vectors. `C` and `tol` are as for `SVR`."""

    nu: float = 0.5

    formulation = "nu_regression"

    def validate(self) -> None:
        checks.share(self, "nu")
        super().validate()

    def setting(self, spread: float) -> Setting:
        return super().setting(spread)._replace(nu=self.nu)
