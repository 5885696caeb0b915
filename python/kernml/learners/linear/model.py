"""Models whose scores are weighted sums of features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.rows import RowError
from kernml.data.vectors import Features, Vectors
from kernml.learners.linear.inputs import aligned_design
from kernml.learners.linear.summary import Inference
from kernml.outputs import Outputs
from kernml.protocol import Model, S, Task
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.values import Floats, frozen, record

AGAINST_REST = Classes(labels=(False, True))


@record
class LinearModel(Model[S]):
    """A model whose score is `x @ weights.T + intercept`."""

    learner: str
    """The name of the learner that made it."""
    features: Features
    parameters: Floats
    """A row for each score: its weights, then its intercept."""
    classes: Classes | None = None
    """None for regression."""
    fits: tuple[Convergence, ...] = (Convergence(),)
    """How each separate problem ended: one, or one a class."""

    def validate(self) -> None:
        count = 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)
        shape = (count, self.features.width + 1)
        given = self.parameters
        if given.shape != shape or given.dtype != np.float64 or len(self.fits) not in (1, count):
            raise ValueError(f"{self.learner}: expected parameters of shape {shape} in 64 bits")

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def convergence(self) -> Convergence:
        return self.fits[0] if len(self.fits) == 1 else Convergence.merged(self.fits)

    @property
    def weights(self) -> Floats:
        """One for each feature; with more than two classes, classes by features."""
        weights = self.parameters[0, :-1] if len(self.parameters) == 1 else self.parameters[:, :-1]
        return frozen(self.features.unpack(weights))

    @property
    def intercept(self) -> Any:
        """A float; with more than two classes, an array with one for each."""
        return (
            float(self.parameters[0, -1]) if len(self.parameters) == 1 else self.parameters[:, -1]
        )

    @property
    def members(self) -> tuple["LinearModel[ClassScores]", ...]:
        """With more than two classes, each one's score as a model of True against False."""
        if len(self.parameters) == 1:
            raise AttributeError(
                f"{self.learner}: only a model of more than two classes has members; "
                "this one has its own weights and intercept"
            )
        return tuple(
            LinearModel(
                learner=self.learner,
                features=self.features,
                parameters=row[None],
                classes=AGAINST_REST,
                fits=(self.fits[number % len(self.fits)],),
            )
            for number, row in enumerate(self.parameters)
        )

    def facts(self) -> Mapping[str, Any]:
        return {"nonzero_weights": int(self.parameters[:, :-1].any(axis=0).sum())}

    def scores(self, data: Dataset, run: Run) -> Floats:
        """One a row, or rows by classes."""
        count, features, parameters = len(self.parameters), self.features, self.parameters
        if features.packed and isinstance(rows := data.rows, Vectors):
            whole = features.unpacked()
            # For many rows, unpacking the weights is quicker than packing the rows.
            if rows.features == whole and 8 * rows.matrix.entries > count * whole.width:
                places = np.append(features.all_numbers() - (whole.first or 0), whole.width)
                features, parameters = whole, np.zeros((count, whole.width + 1))
                parameters[:, places] = self.parameters
        design = aligned_design(features, data.rows, self.learner, run)
        scores = design.scores(parameters.ravel(), count, run)
        if not (finite := np.isfinite(scores)).all():
            row = int(finite.argmin()) // count
            before = f"{self.learner}: the score of row"
            raise RowError(before, row, " overflows 64-bit floats", len(data))
        return scores if count == 1 else scores.reshape(-1, count)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        scores = self.scores(data, run)
        if self.classes is None:
            return Outputs(prediction=scores)
        return Outputs.from_scores(self.classes, scores, self._probabilities(scores))

    def _probabilities(self, scores: Floats) -> Floats | None:
        return None

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else f"{len(self.classes)} classes"
        width = self.features.unpacked().width
        ending = "" if self.convergence.converged else ", not converged"
        return f"<{self.learner} model: {task}, {width:,} feature{'s' * (width != 1)}{ending}>"


def probabilities(scores: Floats, classes: Classes) -> Floats:
    """Rows by classes, from log-odds or from a multinomial model's scores."""
    if scores.ndim == 1:
        both = (np.zeros(len(scores)), scores)
        scores = np.column_stack(both if classes.positive_code else both[::-1])
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -700.0))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@record
class LogisticModel(LinearModel[ClassScores]):
    """A linear model whose scores are log-odds, and which gives probabilities."""

    inference: Inference | None = None
    """Only without a penalty."""

    def validate(self) -> None:
        super().validate()
        if self.classes is None:
            raise ValueError(f"{self.learner}: the model has no classes")

    @property
    def summary(self) -> pl.DataFrame:
        """For `penalty=None`, a row for each term: `term`, `coefficient`, `standard_error`, `z`,
        `p`, and the 95% Wald limits `lower` and `upper`.

        With more than two classes, `class` comes first, and each is compared with the first.
        """
        if self.inference is None:
            raise AttributeError(
                "Logistic: a penalty biases the coefficients, so only a model fitted with "
                "penalty=None has a summary"
            )
        assert self.classes is not None
        return self.inference.frame(self.parameters, self.features, self.classes)

    def _probabilities(self, scores: Floats) -> Floats:
        assert self.classes is not None
        return probabilities(scores, self.classes)
