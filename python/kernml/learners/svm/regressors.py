"""Support vector regression."""

from typing import Any

from kernml import checks
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.learners.svm.base import KernelMachine
from kernml.learners.svm.jobs import Examples, Formulation, Setting
from kernml.learners.svm.models import SVRModel
from kernml.outputs import Outputs
from kernml.protocol import Task
from kernml.results.scores import RegressionScores
from kernml.values import Floats, spec


@spec
class KernelRegressor(KernelMachine[SVRModel, RegressionScores]):
    """A tube around the targets."""

    C: float = 1.0

    def validate(self) -> None:
        checks.positive(self, "C")
        super().validate()

    @property
    def task(self) -> Task:
        return "regression"

    def targets(self, data: Dataset, weights: Floats) -> tuple[Floats, Floats, Classes | None]:
        return data.values(type(self).__name__), weights, None

    def outputs_of(self, scores: Floats, classes: Classes | None) -> Outputs:
        return Outputs(prediction=scores)

    def model_of(self, parts: dict[str, Any], classes: Classes | None, figures: Floats) -> SVRModel:
        return SVRModel(**parts)


@spec
class SVR(KernelRegressor):
    """Support vector regression: it minimises ½‖w‖² + C · Σ weight · max(0, |error| − epsilon).

    `epsilon` and `tol` are in the target's units.
    """

    epsilon: float = 0.1

    def validate(self) -> None:
        checks.non_negative(self, "epsilon")
        super().validate()

    @property
    def formulation(self) -> Formulation:
        return "regression"

    def setting(self) -> Setting:
        return Setting(C=self.C, epsilon=self.epsilon, tol=self.tol)

    def can_leave_out(self, examples: Examples) -> bool:
        return len(examples.rows) > 1


@spec
class NuSVR(KernelRegressor):
    """Regression that chooses its own tube: `nu` is at least the share of rows outside it, and at
    most the share of support vectors."""

    nu: float = 0.5

    def validate(self) -> None:
        checks.share(self, "nu")
        super().validate()

    @property
    def formulation(self) -> Formulation:
        return "nu_regression"

    def setting(self) -> Setting:
        return Setting(C=self.C, nu=self.nu, tol=self.tol)
