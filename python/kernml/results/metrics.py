"""The built-in metrics. Each gives a value for every fold, and NaN where a fold defines none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from kernml.data.magnitude import mean_and_deviation
from kernml.protocol import Task
from kernml.results.fold_predictions import (
    Counts,
    FoldPredictions,
    Undefined,
    mean_of_defined,
    ratio,
)
from kernml.scores import ClassScores, RegressionScores, StructuredScores
from kernml.values import Floats

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Measure:
    """One metric over the folds of a result."""

    value: float | None
    folds: Floats
    note: str | None = None
    """Why there is no value, or why it is not the mean over all folds."""
    has_deviation: bool = True
    """Whether enough folds have a value for their deviation to say anything of this one."""

    @property
    def std(self) -> float | None:
        """The population deviation of the folds' values."""
        defined = self.folds[~np.isnan(self.folds)]
        is_measurable = self.has_deviation and len(defined) and np.isfinite(defined).all()
        return mean_and_deviation(defined)[1] if is_measurable else None


@dataclass(frozen=True)
class Definition:
    compute: Callable[[FoldPredictions], Floats]
    lacking: str = "no row has any weight"
    """Why rows may not define it."""
    best: Literal["max", "min"] = "max"
    ranks: bool = False
    """Scores of different fits do not compare, so such a metric is pooled only on request."""
    pooled: bool = False
    needs_rows: bool = False
    """A ranking metric that short folds inflate, and that is pooled over those."""

    def measure(self, predicted: FoldPredictions) -> Measure:
        try:
            folds = self.compute(predicted)
        except Undefined as reason:
            return Measure(None, np.full(predicted.fold_count, np.nan), str(reason))
        defined = ~np.isnan(folds)
        stand_for_all = predicted.hold_half(defined)
        pools = self.pooled or (self.needs_rows and stand_for_all and predicted.inflates_precision)
        if defined.all() and not pools and (self.ranks or not predicted.needs_pooling):
            return Measure(float(folds.mean()), folds)
        if pools or not self.ranks or len(folds) == 1:
            repeats = self.compute(predicted.by_repeat)
            if np.isnan(repeats).all():
                return Measure(None, folds, _ONE_CLASS if self.ranks else self.lacking)
            note = None if self.pooled else POOLED
            return Measure(float(np.nanmean(repeats)), folds, note, stand_for_all)
        if stand_for_all:
            note = f"the mean of the {defined.sum()} folds of {len(folds)} that have both sides"
            return Measure(float(folds[defined].mean()), folds, note)
        if np.count_nonzero(predicted.counts.occurs) < 2 and not predicted.multi_label:
            return Measure(None, folds, _ONE_CLASS)
        return Measure(None, folds, f"{why_unranked(defined.any())}; {_POOL_THEM}")


def why_unranked(some: object) -> str:
    """Why folds give no ranking metric, though `some` of them may have both sides."""
    cause = "most rows are in folds of one class" if some else "no fold has two classes"
    return f"{cause}, and two fits' scores do not compare"


POOLED = "computed on the pooled predictions, since some folds are too small for it"
_POOL_THEM = 'to pool them anyway use result.pooled, or a metric such as "pooled_roc_auc"'
_POOLED_PREFIX = "pooled_"
_ONE_CLASS = "the rows are all of one class"


def _accuracy(predicted: FoldPredictions) -> Floats:
    if predicted.outputs.classes is None and not isinstance(predicted.outputs.prediction, tuple):
        raise Undefined("the outputs are numbers to rank by, not answers")
    return predicted.means(predicted.right())


def _loss(predicted: FoldPredictions) -> Floats:
    return predicted.means(~predicted.right() if predicted.losses is None else predicted.losses)


RATES: Mapping[str, Callable[[Counts], Floats]] = {
    "precision": lambda counts: ratio(counts.hits, counts.predicted),
    "recall": lambda counts: ratio(counts.hits, counts.actual),
    "specificity": lambda counts: np.minimum(ratio(counts.rejections, counts.not_actual), 1.0),
    "npv": lambda counts: np.minimum(ratio(counts.rejections, counts.not_predicted), 1.0),
    "f1": lambda counts: ratio(2 * counts.hits, counts.actual + counts.predicted),
}
"""Folds by classes."""


def _by_class(name: str, predicted: FoldPredictions) -> Floats:
    """The positive class's rate, or the mean over the classes that occur in any fold."""
    counts = predicted.counts
    if predicted.two_classes:
        return RATES[name](counts)[:, predicted.positive_code()]
    occurs = counts.occurs if name == "recall" else counts.occurs | counts.predicted.any(axis=0)
    if not occurs.any():
        raise Undefined("no row has a label")
    return np.asarray(RATES[name](counts)[:, occurs].mean(axis=1))


def _balanced_accuracy(predicted: FoldPredictions) -> Floats:
    counts = predicted.counts
    recalls = RATES["recall"](counts)
    if predicted.multi_label:
        return mean_of_defined((recalls + RATES["specificity"](counts)) / 2)
    if np.count_nonzero(counts.occurs) < 2:
        raise Undefined(_ONE_CLASS)
    return np.asarray(recalls[:, counts.occurs].mean(axis=1))


def of_two_classes(name: str, counts: Counts, positive: Callable[[], int]) -> Floats:
    """A metric of predictions, for each row of some counts."""
    name, totals = name.removeprefix(_POOLED_PREFIX), counts.actual.sum(axis=1)
    if name in RATES:
        return RATES[name](counts)[:, positive()]
    if name == "mcc":
        return _correlation(counts, totals[:, None], multi_label=False)
    if name == "accuracy":
        return ratio(counts.hits.sum(axis=1), totals)
    if name != "balanced_accuracy":
        raise Undefined("no cut changes it")
    return np.asarray(RATES["recall"](counts).mean(axis=1))


def _mcc(predicted: FoldPredictions) -> Floats:
    return _correlation(predicted.counts, predicted.totals[:, None], predicted.multi_label)


def _correlation(counts: Counts, total: Floats, multi_label: bool) -> Floats:
    # As shares of the fold, so that no product of weights overflows.
    scale = np.where(total > 0, total, 1.0)
    actual, guessed = counts.actual / scale, counts.predicted / scale
    parts = [
        counts.hits / scale - actual * guessed,
        actual * (counts.not_actual / scale),
        guessed * (counts.not_predicted / scale),
    ]
    if not multi_label:
        parts = [part.sum(axis=1, keepdims=True) for part in parts]
    return mean_of_defined(np.clip(ratio(parts[0], np.sqrt(parts[1] * parts[2])), -1.0, 1.0))


def by_rank(name: str, codes: list[int], predicted: FoldPredictions) -> Floats:
    """Folds by `codes`: an area under each class's ranking against the rest."""
    areas = [predicted.areas(name, code) for code in codes]
    return np.reshape(areas, (len(codes), predicted.fold_count)).T


def ranked_classes(predicted: FoldPredictions) -> list[int]:
    if predicted.two_classes:
        return [predicted.positive_code()]
    return list(range(len(predicted.classes)))


def _ranking(name: str, predicted: FoldPredictions) -> Floats:
    # The whole ROC area is the same whichever of two classes is positive.
    either = predicted.two_classes and name == "roc_auc"
    return mean_of_defined(by_rank(name, [1] if either else ranked_classes(predicted), predicted))


def _log_loss(predicted: FoldPredictions) -> Floats:
    probability = predicted.outputs.probability
    if probability is None:
        raise Undefined("there are no probabilities; Calibrated gives a classifier some")
    if predicted.multi_label:
        given = np.where(predicted.truth, probability, 1 - probability)
    else:
        given = np.take_along_axis(probability, predicted.truth[:, None], axis=1)
    return predicted.means(-np.log(np.maximum(given, _LEAST_PROBABILITY)).mean(axis=1))


def _r2(predicted: FoldPredictions) -> Floats:
    rmse, _, deviation = predicted.errors
    with np.errstate(over="ignore"):
        return 1 - ratio(rmse, deviation) ** 2


_COVERAGE = Definition(lambda predicted: predicted.means(predicted.covered()))
_EXTENT = Definition(lambda predicted: predicted.means(predicted.extents()), best="min")
_FOR_CLASSES = {
    "accuracy": Definition(_accuracy),
    "balanced_accuracy": Definition(_balanced_accuracy, _ONE_CLASS),
    "precision": Definition(partial(_by_class, "precision"), "a class is never predicted"),
    "recall": Definition(partial(_by_class, "recall"), "no row is positive"),
    "specificity": Definition(partial(_by_class, "specificity"), _ONE_CLASS),
    "npv": Definition(partial(_by_class, "npv"), "every prediction is the same class"),
    "f1": Definition(partial(_by_class, "f1"), "no row is positive or predicted so"),
    "mcc": Definition(_mcc, "the targets, or the predictions, are all of one class"),
    "roc_auc": Definition(partial(_ranking, "roc_auc"), ranks=True),
    "roc50": Definition(partial(_ranking, "roc50"), ranks=True),
    "average_precision": Definition(
        partial(_ranking, "average_precision"), ranks=True, needs_rows=True
    ),
    "log_loss": Definition(_log_loss, best="min"),
    "coverage": _COVERAGE,
    "set_size": _EXTENT,
}
_NOT_NUMBERS = "a prediction is not a number"

DEFINITIONS: Mapping[Task, Mapping[str, Definition]] = {
    "classification": _FOR_CLASSES,
    "one_class": _FOR_CLASSES,
    "regression": {
        "rmse": Definition(lambda predicted: predicted.errors[0], _NOT_NUMBERS, "min"),
        "mae": Definition(lambda predicted: predicted.errors[1], _NOT_NUMBERS, "min"),
        "r2": Definition(_r2, "the target is constant"),
        "coverage": _COVERAGE,
        "width": _EXTENT,
    },
    "structured": {
        "loss": Definition(_loss, best="min"),
        "accuracy": Definition(_accuracy),
    },
}
SCORES: Mapping[Task, Any] = {
    "classification": ClassScores,
    "one_class": ClassScores,
    "regression": RegressionScores,
    "structured": StructuredScores,
}


def definition(name: str, task: Task, who: str) -> Definition:
    """The metric of that name, or an error that lists the task's own."""
    plain = name.removeprefix(_POOLED_PREFIX) if isinstance(name, str) else None
    if plain is None or plain not in DEFINITIONS[task]:
        known = ", ".join(DEFINITIONS[task])
        raise ValueError(
            f"{who}: for {task.replace('_', '-')}, metric must be a Metric or one of {known}, "
            f"with or without {_POOLED_PREFIX} before it, got {name!r}"
        )
    return replace(DEFINITIONS[task][plain], pooled=plain != name)
