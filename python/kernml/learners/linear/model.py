"""Models whose scores are weighted sums of features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from kernml._core.linear import Design
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.rows import RowError
from kernml.data.vectors import Features
from kernml.learners.linear.inputs import Streamed
from kernml.learners.linear.summary import Inference
from kernml.outputs import Outputs
from kernml.predictor import Predictor
from kernml.protocol import Model, S, Task
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.values import Floats, frozen, prepared, record

AGAINST_REST = Classes(labels=(False, True))
_MOST_UNPACKED = 1 << 22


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

    _has_probabilities: ClassVar[bool] = False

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

    def _predicting(self, features: Features, weights: Floats) -> Predictor:
        sums = Predictor.linear(features, weights.T, self.parameters[:, -1])
        return replace(sums, classes=self.classes, has_probabilities=self._has_probabilities)

    @prepared
    def _in_own_columns(self) -> Predictor:
        return self._predicting(self.features, self.parameters[:, :-1])

    @prepared
    def _predictor(self) -> Predictor:
        whole = self.features.unpacked()
        if not self.features.packed or whole.width * len(self.parameters) > _MOST_UNPACKED:
            return self._in_own_columns
        # Unpacking the weights once is quicker than packing all rows.
        return self._predicting(whole, self.features.unpack(self.parameters[:, :-1]))

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        if (outputs := self._predictor.outputs(data, run)) is not None:
            return outputs
        if isinstance(data.rows, Streamed) and data.rows.features == self.features:
            design = data.rows.design(run)
        else:
            matrix = self.features.align(data.rows, self.learner)
            if (outputs := self._in_own_columns.outputs(matrix, run)) is not None:
                return outputs
            design = Design(matrix)
        count = len(self.parameters)
        scores = design.scores(self.parameters.ravel(), count, run)
        if not (finite := np.isfinite(scores)).all():
            row = int(finite.argmin()) // count
            before = f"{self.learner}: the score of row"
            raise RowError(before, row, " overflows 64-bit floats", len(data))
        if self.classes is None:
            return Outputs(prediction=scores)
        scores = scores if count == 1 else scores.reshape(-1, count)
        found = probabilities(scores, self.classes) if self._has_probabilities else None
        return Outputs.from_scores(self.classes, scores, found)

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

    _has_probabilities = True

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
