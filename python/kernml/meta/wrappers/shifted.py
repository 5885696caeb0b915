"""Classifiers that predict by shifted scores, and keep their probabilities."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, Generic

import numpy as np

from kernml import checks
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.learners.class_weights import WeighsClasses
from kernml.meta.wrappers.base import Wrapper
from kernml.meta.wrappers.probabilities import of_classes
from kernml.outputs import Outputs
from kernml.protocol import Learner, M, Model
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.values import Floats, record, spec


@record
class ShiftedModel(Model[ClassScores], Generic[M]):
    """A classifier's model with another cut between its classes."""

    model: M
    shifts: Floats
    """What is added to the one score of two classes, or to each class's log probability."""

    task = "classification"

    def validate(self) -> None:
        checks.instance(self, "model", Model, "a model")

    @property
    def convergence(self) -> Convergence:
        return self.model.convergence

    def facts(self) -> Mapping[str, Any]:
        return self.model.facts()

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return shifted(self.model.outputs(data, run), self.shifts)

    def __repr__(self) -> str:
        return f"<shifted {self.model!r}>"


def shifted(outputs: Outputs, shifts: Floats) -> Outputs:
    classes, score, probability = outputs.classes, outputs.score, outputs.probability
    assert classes is not None and score is not None
    if score.ndim == 1:
        return Outputs.from_scores(classes, score + shifts[0], probability)
    moved = of_classes(classes, shifts - np.logaddexp(0, -score)).score
    assert moved is not None
    return Outputs.from_scores(classes, moved, probability)


@spec
class LeastCost(WeighsClasses, Wrapper[ShiftedModel[M]], Generic[M]):
    """Of a `Calibrated` learner, predicts the class whose probability times its `class_weight` is
    greatest. That is Bayes' rule where missing a class costs its weight."""

    learner: Learner[M, Any] = field(kw_only=False)

    task = "classification"

    def fit(self, data: Dataset, run: Run, start: Any = None) -> ShiftedModel[M]:
        shifts = cost_shifts(self.class_weight, data)
        start = start.model if isinstance(start, ShiftedModel) else start
        return ShiftedModel(model=self.learner.fit(data, run, start), shifts=shifts)


def cost_shifts(class_weight: str | Mapping[Any, float] | None, data: Dataset) -> Floats:
    labels = data.labels("AutoSVM")
    logs = np.log(labels.class_factors(class_weight, data.row_weights("AutoSVM")))
    positive = labels.classes.positive_code
    return logs if len(logs) > 2 else logs[[positive]] - logs[1 - positive]
