"""The one-class SVM."""

from dataclasses import field
from typing import Any

import numpy as np

from kernml import checks
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.kernels import Gaussian, Kernel
from kernml.learners.svm.models import OneClassModel, inlier_outputs
from kernml.learners.svm.requests import Fit, Setting
from kernml.learners.svm.sweep import SweptMachine
from kernml.outputs import Outputs
from kernml.scores import ClassScores
from kernml.values import Floats, spec


@spec
class OneClassSVM(SweptMachine[OneClassModel, ClassScores]):
    """Finds a region that holds most rows (Schölkopf et al., 2001), and predicts True inside it.

    `nu` is at least the share of training rows left outside. It reads no target. `tol` is
    relative to the median weight, and tightens where the scores are small.
    """

    kernel: Kernel = field(default_factory=Gaussian)
    tol: float = 1e-3
    nu: float = 0.5

    task = "one_class"
    formulation = "one_class"

    def validate(self) -> None:
        checks.share(self, "nu")
        checks.positive(self, "tol")
        super().validate()

    def setting(self, spread: float) -> Setting:
        # Half, so that rounding cannot put a row on the boundary below -tol.
        return Setting(nu=self.nu, tol=self.tol / 2)

    def targets(self, data: Dataset, weights: Floats) -> tuple[Floats, Floats, Classes | None]:
        return np.zeros(len(data)), weights, None

    def outputs_of(self, scores: Floats, classes: Classes | None, tol: Floats) -> Outputs:
        return inlier_outputs(scores, 2 * tol)

    def model_of(self, parts: dict[str, Any], classes: Classes | None, fit: Fit) -> OneClassModel:
        return OneClassModel(tol=2 * fit.tol, **parts)
