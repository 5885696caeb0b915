"""What the kernel machines learn."""

import itertools
from dataclasses import replace
from typing import Any, Generic

import numpy as np

from kernml._core import svm
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.kernels import Kernel
from kernml.learners.expansion import Expansion
from kernml.outputs import Outputs
from kernml.predictor import Predictor
from kernml.protocol import Model, S
from kernml.run import Run
from kernml.scores import ClassScores, RegressionScores
from kernml.values import Floats, Ints, prepared, record


@record
class KernelModel(Model[S], Generic[S]):
    """A score is Σ coefficient · kernel(support row, x) + intercept."""

    expansion: Expansion
    support: Ints
    """The training rows that have a coefficient, in order."""
    solved: Convergence

    def validate(self) -> None:
        sizes = (len(self.support), len(self.expansion.intercepts))
        if sizes != (len(self.expansion.rows), self._machine_count()):
            raise ValueError(f"{type(self).__name__}: its parts do not fit together")

    @property
    def convergence(self) -> Convergence:
        return self.solved

    @property
    def kernel(self) -> Kernel:
        """The kernel as fitted, with any automatic gamma filled in."""
        return self.expansion.kernel

    @property
    def coefficients(self) -> Floats:
        """The signed coefficient of each support row."""
        self._need_one_machine("coefficients")
        return self.expansion.coefficients.to_dense()[:, 0]

    @property
    def intercept(self) -> float:
        self._need_one_machine("intercept")
        return float(self.expansion.intercepts[0])

    @property
    def weights(self) -> Floats:
        """A weight for each feature, if the kernel is linear and the rows are vectors."""
        self._need_one_machine("weights")
        weights: Floats = self.expansion.primal_weights(type(self).__name__)[0]
        return weights

    def facts(self) -> dict[str, Any]:
        return {"support_vectors": len(self.support)}

    def _machine_count(self) -> int:
        return 1

    def _need_one_machine(self, name: str) -> None:
        if self._machine_count() > 1:
            raise AttributeError(
                f"a model of many classes has no {name} of its own; each of its members, one for "
                "a pair of classes, has"
            )

    def _scores(self, data: Dataset, who: str, run: Run) -> Floats:
        return self.expansion.values(data.rows, who, run)[:, 0]

    def _deciding(self, **decision: Any) -> Predictor | None:
        sums = self.expansion.predictor
        return sums and replace(sums, **decision)

    def _subject(self) -> str:
        return ""

    def __repr__(self) -> str:
        state = "converged" if self.solved.converged else f"stopped by {self.solved.stop}"
        return (
            f"{type(self).__name__}({self._subject()}{self.kernel!r}, "
            f"{len(self.support):,} support vectors, {state})"
        )


@record
class SVMModel(KernelModel[ClassScores]):
    """A fitted `SVM` or `NuSVM`. With many classes it has a machine for each pair."""

    classes: Classes
    member_statistics: Floats
    """For each machine: whether it converged, and its gap, iterations and objective."""

    task = "classification"

    def validate(self) -> None:
        super().validate()
        if self.member_statistics.shape != (self._machine_count(), 4):
            raise ValueError("SVMModel: its parts do not fit together")

    @prepared
    def _predictor(self) -> Predictor | None:
        return self._deciding(classes=self.classes, votes=len(self.classes) > 2)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        if self._predictor and (outputs := self._predictor.outputs(data, run)) is not None:
            return outputs
        if len(self.classes) == 2:
            return Outputs.from_scores(self.classes, self._scores(data, "SVM", run))
        batches = self.expansion.batches(data.rows, "SVM", run)
        scores = [svm.class_scores(decisions, len(self.classes)) for decisions in batches]
        return Outputs.from_scores(self.classes, np.concatenate(scores))

    def pair_scores(self, data: Dataset, run: Run) -> Floats | None:
        return None if len(self.classes) == 2 else self.expansion.values(data.rows, "SVM", run)

    @property
    def members(self) -> tuple["SVMModel", ...]:
        """A two-class model for each pair of classes: (0, 1), (0, 2) … (1, 2) …"""
        if len(self.classes) == 2:
            raise AttributeError("a model of two classes is one machine, and has no members")
        return self._members

    @prepared
    def _members(self) -> tuple["SVMModel", ...]:
        whole, members = self.expansion, []
        parts = zip(itertools.combinations(self.classes.labels, 2), whole.terms(), strict=True)
        for number, (labels, (rows, coefficients)) in enumerate(parts):
            converged, gap, iterations, objective = self.member_statistics[number].tolist()
            stop = "converged" if converged else self.solved.stop
            member = SVMModel(
                expansion=replace(
                    whole,
                    rows=whole.rows.take(rows),
                    coefficients=Matrix.dense(coefficients[:, None]),
                    intercepts=whole.intercepts[number : number + 1],
                ),
                support=self.support[rows],
                solved=Convergence.of((stop, gap, int(iterations), objective)),
                classes=Classes(labels=labels),
                member_statistics=self.member_statistics[number : number + 1],
            )
            members.append(member)
        return tuple(members)

    def _machine_count(self) -> int:
        return len(self.classes) * (len(self.classes) - 1) // 2

    def _subject(self) -> str:
        labels = self.classes.labels
        if len(labels) > 2:
            return f"{len(labels)} classes, "
        positive = self.classes.positive_code
        return f"{labels[positive]!r} against {labels[1 - positive]!r}, "


@record
class SVRModel(KernelModel[RegressionScores]):
    """A fitted `SVR` or `NuSVR`."""

    task = "regression"

    @prepared
    def _predictor(self) -> Predictor | None:
        return self.expansion.predictor

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return Outputs(prediction=self._scores(data, "SVR", run))


@record
class OneClassModel(KernelModel[ClassScores]):
    """A fitted `OneClassSVM`. A row is an inlier if its score is at least `-tol`."""

    tol: float
    """The tolerance that it was solved to, in the units of its scores."""

    task = "one_class"

    @prepared
    def _predictor(self) -> Predictor | None:
        return self._deciding(least_inlier=-self.tol)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return inlier_outputs(self._scores(data, "OneClassSVM", run), self.tol)


def inlier_outputs(scores: Floats, tol: float | Floats) -> Outputs:
    return Outputs(prediction=scores >= -tol, score=scores)
