"""scikit-learn's estimators behind kernml's protocol."""

from dataclasses import field
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import kernml as km
from kernml._core.storage import Matrix
from kernml.data.labels import Classes
from kernml.data.rows import Rows
from kernml.data.vectors import Columns, Features, Vectors, columnar
from kernml.protocol import Task
from kernml.values import Value, record, spec

_TASKS: dict[str, Task] = {
    "classifier": "classification",
    "regressor": "regression",
    "outlier_detector": "one_class",
}
_MOST_COPIES = 100
"""Of each row on average, where weights have to be written out as repeated rows."""


class _Holder(Value):
    """Compares by the estimator's content, which an estimator itself does not."""

    estimator: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Holder) or type(other) is not type(self):
            return NotImplemented
        return self is other or self._digest() == other._digest()

    def _digest(self) -> object:
        return joblib.hash(self.fields())


def _as_input(estimator: Any, rows: Columns) -> Any:
    """A fresh copy of the rows, as a frame if they have names or categories."""
    data = km.Dataset(rows=rows)
    if rows.matrix.is_sparse:
        return data.to_scipy() if get_tags(estimator).input_tags.sparse else data.to_numpy()
    return (
        data.to_numpy()
        if isinstance(rows, Vectors) and not rows.features.names
        else rows.to_frame()
    )


def _fitted(estimator: Any, data: km.Dataset, target: Any) -> tuple[Any, Features]:
    """A fitted clone. Rows of weight 0 are left out, and so weights always have one meaning."""
    who, estimator = type(estimator).__name__, clone(estimator)
    rows, weights = columnar(data.rows, who), data.row_weights(who)
    kept, keywords = np.flatnonzero(weights), {}
    if (weights[kept] != 1).any():
        if has_fit_parameter(estimator, "sample_weight"):
            keywords["sample_weight"] = weights[kept]
        elif (weights == np.rint(weights)).all() and weights.mean() <= _MOST_COPIES:
            kept = np.repeat(kept, weights[kept].astype(np.int64))
        else:
            raise ValueError(
                f"from_estimator: {who} takes no sample_weight, so row weights must be whole "
                f"numbers of at most {_MOST_COPIES} on average, to be given as repeated rows"
            )
    x = _as_input(estimator, rows.take(kept))
    estimator.fit(x, None if target is None else np.asarray(target)[kept], **keywords)
    return estimator, rows.features


class _Fitted(_Holder):
    features: Features

    def _input(self, rows: Rows) -> Any:
        return _as_input(self.estimator, self.features.arrange(rows, type(self.estimator).__name__))


@record
class EstimatorModel(_Fitted, km.Model[Any]):
    """A fitted scikit-learn predictor."""

    estimator: Any = field(kw_only=False)
    features: Features = field(repr=False)
    classes: Classes | None = field(default=None, repr=False)

    @property
    def task(self) -> Task:
        return _TASKS[get_tags(self.estimator).estimator_type]

    def outputs(self, data: km.Dataset, run: km.Run) -> km.Outputs:
        if not len(data):
            # scikit-learn refuses to predict no rows.
            zeros = Matrix.dense(np.zeros((1, self.features.width)))
            row = Vectors(matrix=zeros, features=self.features)
            return self.outputs(km.Dataset(rows=row), run)[:0]

        def call(method: str) -> Any:
            found = getattr(self.estimator, method, None)
            return None if found is None else np.asarray(found(self._input(data.rows)))

        prediction = call("predict")
        if self.task == "regression":
            return km.Outputs(prediction=prediction.astype(np.float64).reshape(len(data)))
        score = call("decision_function")
        if self.classes is None:
            return km.Outputs(prediction=prediction > 0, score=score)
        probability, count = call("predict_proba"), len(self.classes)
        if score is None or score.shape[1:] != (() if count == 2 else (count,)):
            score = probability
            if probability is not None and count == 2:
                score = probability[:, 1] - probability[:, 0]
        if score is not None and score.ndim == 1 and not self.classes.positive_code:
            score = -score
        return km.Outputs(
            prediction=np.searchsorted(self.estimator.classes_, prediction.reshape(len(data))),
            classes=self.classes,
            score=None if score is None else score.astype(np.float64),
            probability=None if probability is None else probability.astype(np.float64),
        )


@spec
class EstimatorLearner(_Holder, km.Learner[EstimatorModel, Any]):
    """A scikit-learn predictor as a learner. Make one with `from_estimator`."""

    estimator: Any = field(kw_only=False, compare=False)

    @property
    def task(self) -> Task:
        return _TASKS[get_tags(self.estimator).estimator_type]

    @property
    def weights_classes(self) -> bool:
        found = self.estimator.get_params().items()
        return any(name.endswith("class_weight") and item is not None for name, item in found)

    def fit(self, data: km.Dataset, run: km.Run, start: Any = None) -> EstimatorModel:
        who, classes, target = type(self.estimator).__name__, None, None
        if self.task == "classification":
            labels = data.labels(who)
            classes, target = labels.classes, np.array(labels.classes.labels)[labels.codes]
        elif self.task == "regression":
            target = data.values(who)
        estimator, features = _fitted(self.estimator, data, target)
        return EstimatorModel(estimator, features=features, classes=classes)


@record
class FittedEstimator(_Fitted, km.FittedTransform):
    """A fitted scikit-learn transformer."""

    estimator: Any = field(kw_only=False)
    features: Features = field(repr=False)

    def apply(self, data: km.Dataset, run: km.Run) -> km.Dataset:
        return data.with_rows(km.dataset(self.estimator.transform(self._input(data.rows))).rows)


@spec
class EstimatorTransform(_Holder, km.Transform[FittedEstimator]):
    """A scikit-learn transformer as a transform. Make one with `from_estimator`."""

    estimator: Any = field(kw_only=False, compare=False)

    def fit(self, data: km.Dataset, run: km.Run, start: Any = None) -> FittedEstimator:
        target = None if data.is_multi_label else data.target
        estimator, features = _fitted(self.estimator, data, target)
        return FittedEstimator(estimator, features=features)


def from_estimator(estimator: Any, *, as_transform: bool = False) -> Any:
    """A learner or transform that fits a clone of a scikit-learn estimator.

    The estimator itself is never fitted or changed. A `random_state` left at None becomes 0, so
    that fits repeat. One that both predicts and transforms is a learner, unless `as_transform`.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        raise TypeError(
            f"from_estimator: expected a scikit-learn estimator such as SVC(), got {estimator!r}"
        )
    estimator = clone(estimator)
    unseeded = (name for name, item in estimator.get_params().items() if item is None)
    estimator.set_params(**{name: 0 for name in unseeded if name.endswith("random_state")})
    predicts = get_tags(estimator).estimator_type in _TASKS and hasattr(estimator, "predict")
    if predicts and not as_transform:
        return EstimatorLearner(estimator)
    if not hasattr(estimator, "transform"):
        raise TypeError(
            f"from_estimator: {type(estimator).__name__} is no "
            + (
                "transformer"
                if as_transform
                else "classifier, regressor, outlier detector or transformer"
            )
        )
    return EstimatorTransform(estimator)
