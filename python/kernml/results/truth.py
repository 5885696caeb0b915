"""A dataset's target, in the form of the predictions that it is compared with."""

from typing import Any

import numpy as np

from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.dataset import of_rows
from kernml.data.labels import Classes
from kernml.data.vectors import Features, Vectors
from kernml.outputs import Outputs
from kernml.protocol import Task
from kernml.values import Label

_NO_FEATURES = Features(width=0)
_INLIER = Classes(labels=(False, True))
_PLAIN_PAIRS = (
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("false", "true"),
    ("0", "1"),
    ("-1", "1"),
    ("-1", "+1"),
    ("-", "+"),
)


def truth_of(data: Dataset, task: Task, who: str) -> Outputs:
    """What a perfect model would predict for every row."""
    if task == "regression" and data.target_names:
        return Outputs(prediction=data.several_values(who), names=data.target_names)
    if task == "regression":
        return Outputs(prediction=data.values(who))
    if task == "one_class":
        return Outputs(prediction=_inliers(data, who).astype(np.int64), classes=_INLIER)
    if task == "structured":
        return Outputs(prediction=data.target_objects(who))
    # Rows of weight 0 keep their labels, to show them beside their predictions.
    data = data.with_weights(None)
    if data.is_multi_label:
        sets = data.label_sets(who)
        return Outputs(prediction=sets.members, classes=sets.classes)
    labels = data.labels(who, at_least=1)
    return Outputs(prediction=labels.codes, classes=labels.classes)


def bare(target: Any, weights: Any = None) -> Dataset:
    """A dataset that is only a target."""
    rows = Vectors(matrix=Matrix.dense(np.empty((len(target), 0))), features=_NO_FEATURES)
    return of_rows(rows, target=target, weights=weights)


def plain_positive(classes: Classes) -> Label | None:
    """Of two classes, the positive one: as named, or as the labels make plain. Else None."""
    if classes.positive is not None and classes.positive in classes.labels:
        return classes.positive
    first, second = classes.labels
    if not (isinstance(first, str) and isinstance(second, str)):
        return second
    words = (first.strip().lower(), second.strip().lower())
    return second if words in _PLAIN_PAIRS else first if words[::-1] in _PLAIN_PAIRS else None


def _inliers(data: Dataset, who: str) -> np.typing.NDArray[np.bool_]:
    if data.target is None:
        return np.ones(len(data), bool)
    labels = data.with_weights(None).labels(who, at_least=1)
    names, inlier = labels.classes.labels, labels.classes.positive
    if inlier is None and len(names) == 1:
        inlier = True if names[0] in (False, -1) else names[0]
    elif inlier is None and len(names) == 2:
        inlier = plain_positive(labels.classes)
    if inlier is None:
        raise ValueError(
            f"{who}: say which class holds the inliers, with dataset(..., positive=) or "
            "data.one_against_rest(label)"
        )
    inside = np.array([name == inlier for name in names])[labels.codes]
    weights = data.row_weights(who)
    share = weights[inside].sum() / weights.sum()
    if labels.classes.positive is None and len(names) == 2 and 0 < share < 0.5:
        other = names[names[0] == inlier]
        raise ValueError(
            f"{who}: {inlier!r} would mean an inlier, but only {100 * share:.3g}% of the rows have "
            f"it. Say which class holds the inliers: dataset(..., positive={other!r}) if "
            f"{inlier!r} marks the outliers, or else positive={inlier!r}"
        )
    return np.asarray(inside)
