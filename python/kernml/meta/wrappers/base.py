"""What the wrappers share."""

from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernml import checks
from kernml.data import Dataset
from kernml.data.labels import Classes, require_table
from kernml.outputs import Outputs
from kernml.protocol import Learner, Model
from kernml.scores import ClassScores
from kernml.values import Floats

Form = Literal["two", "pairs", "classes", "labels"]
"""What the parts of a model are for: "two" classes, or each of "pairs", "classes" or "labels"."""

_Wrapped = TypeVar("_Wrapped", bound=Model[Any], covariant=True)

_SUREST = 1e-15


class Wrapper(Learner[_Wrapped, ClassScores]):
    """A classifier that is built around another."""

    learner: Learner[Any, Any]

    def validate(self) -> None:
        checks.instance(self, "learner", Learner, "a classifier such as SVM()")
        if self.learner.task != "classification":
            raise TypeError(
                f"{type(self).__name__}: learner must be a classifier, but {self.learner!r} is "
                f"for {self.learner.task}"
            )

    task = "classification"

    @property
    def weights_classes(self) -> bool:
        return self.learner.weights_classes


def memberships(data: Dataset, who: str) -> tuple[Classes, NDArray[np.bool_]]:
    """The classes, and which each row has: rows by classes."""
    if data.is_multi_label:
        sets = data.label_sets(who)
        return sets.classes, sets.members
    labels = data.labels(who)
    require_table(len(data), len(labels.classes), 1, who)
    members = np.zeros((len(data), len(labels.classes)), bool)
    members[np.arange(len(data)), labels.codes] = labels.codes >= 0
    return labels.classes, members


def class_scores(outputs: Outputs) -> Floats:
    """A classifier's decision values: a column for the later of two classes, or for each class.

    They are the scores; without them the log-odds; without those, 1 or -1 by the prediction.
    """
    assert outputs.classes is not None
    score, prediction = outputs.score, np.asarray(outputs.prediction)
    if score is not None and score.ndim == 1:
        return score[:, None] if outputs.classes.positive_code else -score[:, None]
    if score is None and outputs.probability is not None:
        probability = np.clip(outputs.probability, _SUREST, 1 - _SUREST)
        score = np.log(probability / (1 - probability))
    elif score is None:
        codes = np.arange(len(outputs.classes))
        named = prediction if prediction.ndim == 2 else prediction[:, None] == codes
        score = 2.0 * named - 1
    if prediction.ndim == 1 and len(outputs.classes) == 2:
        return (score[:, 1:] - score[:, :1]) / 2
    return score
