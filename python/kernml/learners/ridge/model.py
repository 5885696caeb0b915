"""What `Ridge` and `RidgeClassifier` learn."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.kernels.base import Kernel
from kernml.learners.expansion import Expansion
from kernml.outputs import Outputs
from kernml.predictor import Predictor
from kernml.protocol import Model, S, Task
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.values import Floats, Ints, frozen, prepared, record


@record
class RidgeModel(Model[S]):
    """A ridge model: a score for the number, for the positive class, or for each class."""

    expansion: Expansion
    """For a linear model on vectors, its rows are the weight vectors."""
    training_rows: Ints | None
    """The numbers of the expansion's rows; None for a linear model on vectors."""
    classes: Classes | None = None
    multi_label: bool = False
    names: tuple[str, ...] | None = None
    """Of several numeric targets, which have a score each."""
    ended: Convergence

    def validate(self) -> None:
        count = 1 if self.classes is None else len(self.classes)
        count = 1 if count == 2 and not self.multi_label else count
        count = count if self.names is None else len(self.names)
        rows = count if self.training_rows is None else len(self.training_rows)
        if (len(self.expansion.rows), len(self.expansion.intercepts)) != (rows, count):
            raise ValueError(f"RidgeModel: expected {rows} rows and {count} scores")

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def convergence(self) -> Convergence:
        return self.ended

    @property
    def kernel(self) -> Kernel:
        """The kernel, with what it learned, such as gamma, filled in."""
        return self.expansion.kernel

    @property
    def weights(self) -> Floats:
        """For a linear model on vectors, one for each feature; or classes by features."""
        return self._per_score(self.expansion.primal_weights(self._who))

    @property
    def intercept(self) -> Any:
        """A float; with a score for each class, an array."""
        intercepts = self.expansion.intercepts
        return float(intercepts[0]) if self._has_one_score else intercepts

    @property
    def support(self) -> Ints:
        """For a kernel model, the numbers of the training rows that have weight."""
        if self.training_rows is None:
            raise AttributeError(
                f"{self._who}: a linear model on vectors keeps no training rows; see weights"
            )
        return self.training_rows

    @property
    def coefficients(self) -> Floats:
        """For a kernel model, one for each row of `support`; or classes by those rows."""
        return self._per_score(self.expansion.coefficients.to_dense()[: len(self.support)].T)

    @property
    def members(self) -> tuple["RidgeModel[ClassScores]", ...]:
        """With a score for each class, each as a model of True against False."""
        if self._has_one_score or self.names:
            raise AttributeError(f"{self._who}: only a model with a score a class has members")
        classes, count = Classes(labels=(False, True)), len(self.expansion.intercepts)
        # The classes were solved for as one problem, so they share its objective.
        ended = replace(self.ended, objective=self.ended.objective / count)
        return tuple(
            RidgeModel(
                expansion=self._one_output(number),
                training_rows=self.training_rows,
                classes=classes,
                ended=ended,
            )
            for number in range(count)
        )

    @prepared
    def _predictor(self) -> Predictor | None:
        sums = None if self.multi_label or self.names else self.expansion.predictor
        return sums and replace(sums, classes=self.classes)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return self.outputs_of(self.expansion.values(data.rows, self._who, run))

    def outputs_of(self, values: Floats) -> Outputs:
        """The outputs for rows by scores."""
        if self.classes is None:
            return Outputs(prediction=values if self.names else values[:, 0], names=self.names)
        if self.multi_label:
            return Outputs(prediction=values > 0, classes=self.classes, score=values)
        return Outputs.from_scores(self.classes, values[:, 0] if self._has_one_score else values)

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else f"{len(self.classes)} classes"
        size = "linear"
        if self.training_rows is not None:
            size = f"{self.kernel!r} on {len(self.training_rows):,} rows"
        ending = "" if self.ended.converged else ", not converged"
        return f"<{self._who} model: {task}, {size}{ending}>"

    @property
    def _who(self) -> str:
        return "Ridge" if self.classes is None else "RidgeClassifier"

    @property
    def _has_one_score(self) -> bool:
        return len(self.expansion.intercepts) == 1 and not self.multi_label

    def _per_score(self, values: Floats) -> Floats:
        return frozen(values[0] if self._has_one_score else values)

    def _one_output(self, number: int) -> Expansion:
        whole, own = self.expansion, np.array([number])
        if self.training_rows is None:
            whole = replace(
                whole, rows=whole.rows.take(own), coefficients=whole.coefficients.take(own)
            )
        coefficients: Matrix = whole.coefficients.columns(own)
        return replace(whole, coefficients=coefficients, intercepts=whole.intercepts[own])
