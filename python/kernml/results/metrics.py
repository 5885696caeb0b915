"""The built-in metrics. Each gives a value for every fold, and NaN where a fold defines none."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from kernml.data.magnitude import mean_and_deviation, unit_of
from kernml.protocol import Task
from kernml.results.ranking import Ranked
from kernml.results.scores import ClassScores, RegressionScores, StructuredScores
from kernml.results.sheet import Counts, Sheet, Undefined, mean_of_defined, ratio
from kernml.values import Floats

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Measure:
    """One metric over the folds of a result."""

    value: float | None
    folds: Floats
    note: str | None = None
    """Why there is no value, or why it is not the mean over all folds."""
    has_spread: bool = True
    """Whether enough folds have a value for their deviation to say anything of this one."""

    @property
    def std(self) -> float | None:
        """The population deviation of the folds' values."""
        defined = self.folds[~np.isnan(self.folds)]
        is_measurable = self.has_spread and len(defined) and np.isfinite(defined).all()
        return mean_and_deviation(defined)[1] if is_measurable else None


@dataclass(frozen=True)
class Definition:
    compute: Callable[[Sheet], Floats]
    lacking: str = "no row has any weight"
    """Why rows may not define it."""
    best: Literal["max", "min"] = "max"
    ranks: bool = False
    """Scores of different fits do not compare, so such a metric is pooled only on request."""
    pooled: bool = False
    needs_rows: bool = False
    """A ranking metric that short folds inflate, and that is pooled over those."""

    def measure(self, sheet: Sheet) -> Measure:
        try:
            folds = self.compute(sheet)
        except Undefined as reason:
            return Measure(None, np.full(sheet.fold_count, np.nan), str(reason))
        defined = ~np.isnan(folds)
        stand_for_all = sheet.hold_half(defined)
        pools = self.pooled or (self.needs_rows and stand_for_all and sheet.inflates_precision)
        if defined.all() and not pools and (self.ranks or not sheet.needs_pooling):
            return Measure(float(folds.mean()), folds)
        if pools or not self.ranks or len(folds) == 1:
            repeats = self.compute(sheet.by_repeat)
            if np.isnan(repeats).all():
                return Measure(None, folds, _ONE_CLASS if self.ranks else self.lacking)
            note = None if self.pooled else POOLED
            return Measure(float(np.nanmean(repeats)), folds, note, stand_for_all)
        if stand_for_all:
            note = f"the mean of the {defined.sum()} folds of {len(folds)} that have both sides"
            return Measure(float(folds[defined].mean()), folds, note)
        if np.count_nonzero(sheet.counts.actual.any(axis=0)) < 2 and not sheet.multi_label:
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


def _accuracy(sheet: Sheet) -> Floats:
    if sheet.outputs.classes is None and not isinstance(sheet.outputs.prediction, tuple):
        raise Undefined("the outputs are numbers to rank by, not answers")
    return sheet.means(sheet.right())


def _loss(sheet: Sheet) -> Floats:
    return sheet.means(~sheet.right() if sheet.losses is None else sheet.losses)


def recalls(counts: Counts) -> Floats:
    return ratio(counts.hits, counts.actual)


def precisions(counts: Counts) -> Floats:
    return ratio(counts.hits, counts.predicted)


def specificities(counts: Counts) -> Floats:
    return np.minimum(ratio(counts.rejections, counts.not_actual), 1.0)


def npvs(counts: Counts) -> Floats:
    return np.minimum(ratio(counts.rejections, counts.not_predicted), 1.0)


def f1s(counts: Counts) -> Floats:
    return ratio(2 * counts.hits, counts.actual + counts.predicted)


def _by_class(rate: Callable[[Counts], Floats], sheet: Sheet) -> Floats:
    """The positive class's rate, or the mean over the classes that occur in any fold."""
    counts = sheet.counts
    if sheet.two_classes:
        return rate(counts)[:, sheet.positive_code()]
    occurs = counts.actual.any(axis=0)
    if rate is not recalls:
        occurs = occurs | counts.predicted.any(axis=0)
    if not occurs.any():
        raise Undefined("no row has a label")
    return np.asarray(rate(counts)[:, occurs].mean(axis=1))


def _balanced_accuracy(sheet: Sheet) -> Floats:
    counts = sheet.counts
    if sheet.multi_label:
        return mean_of_defined((recalls(counts) + specificities(counts)) / 2)
    occurs = counts.actual.any(axis=0)
    if np.count_nonzero(occurs) < 2:
        raise Undefined(_ONE_CLASS)
    return np.asarray(recalls(counts)[:, occurs].mean(axis=1))


def _mcc(sheet: Sheet) -> Floats:
    counts, total = sheet.counts, sheet.totals[:, None]
    # As shares of the fold, so that no product of weights overflows.
    scale = np.where(total > 0, total, 1.0)
    actual, predicted = counts.actual / scale, counts.predicted / scale
    parts = [
        counts.hits / scale - actual * predicted,
        actual * (counts.not_actual / scale),
        predicted * (counts.not_predicted / scale),
    ]
    if not sheet.multi_label:
        parts = [part.sum(axis=1, keepdims=True) for part in parts]
    return mean_of_defined(np.clip(ratio(parts[0], np.sqrt(parts[1] * parts[2])), -1.0, 1.0))


def by_rank(area: Callable[[Ranked], float], codes: list[int], sheet: Sheet) -> Floats:
    """Folds by `codes`: an area under each class's ranking against the rest."""
    areas = np.full((sheet.fold_count, len(codes)), np.nan)
    for column, code in enumerate(codes):
        for fold, ranked in sheet.rankings(code):
            areas[fold, column] = area(ranked)
    return areas


def ranked_classes(sheet: Sheet) -> list[int]:
    return [sheet.positive_code()] if sheet.two_classes else list(range(len(sheet.classes)))


def _ranking(area: Callable[[Ranked], float], sheet: Sheet) -> Floats:
    return mean_of_defined(by_rank(area, ranked_classes(sheet), sheet))


def _roc_auc(sheet: Sheet) -> Floats:
    # The whole area is the same whichever of two classes is positive.
    codes = [1] if sheet.two_classes else ranked_classes(sheet)
    return mean_of_defined(by_rank(Ranked.roc_area, codes, sheet))


def _log_loss(sheet: Sheet) -> Floats:
    probability = sheet.outputs.probability
    if probability is None:
        raise Undefined("there are no probabilities; Calibrated gives a classifier some")
    if sheet.multi_label:
        given = np.where(sheet.truth, probability, 1 - probability)
    else:
        given = np.take_along_axis(probability, sheet.truth[:, None], axis=1)
    return sheet.means(-np.log(np.maximum(given, _LEAST_PROBABILITY)).mean(axis=1))


def _root_mean_square(sheet: Sheet, values: Floats) -> Floats:
    unit = unit_of(values)
    return np.sqrt(sheet.means((values / unit) ** 2)) * unit


def _rmse(sheet: Sheet) -> Floats:
    return _root_mean_square(sheet, sheet.truth - sheet.prediction)


def _mae(sheet: Sheet) -> Floats:
    unit = unit_of(errors := sheet.truth - sheet.prediction)
    return sheet.means(np.abs(errors) / unit) * unit


def _r2(sheet: Sheet) -> Floats:
    # Measured from each fold's first value, a constant target has a variance of exactly 0.
    firsts = np.searchsorted(sheet.fold, sheet.fold)
    truth = sheet.truth / (unit := unit_of(sheet.truth))
    shifted = truth - truth[firsts]
    deviation = _root_mean_square(sheet, shifted - sheet.means(shifted)[sheet.fold])
    with np.errstate(over="ignore"):
        return 1 - ratio(_rmse(sheet) / unit, deviation) ** 2


_FOR_CLASSES = {
    "accuracy": Definition(_accuracy),
    "balanced_accuracy": Definition(_balanced_accuracy, _ONE_CLASS),
    "precision": Definition(partial(_by_class, precisions), "a class is never predicted"),
    "recall": Definition(partial(_by_class, recalls), "no row is positive"),
    "specificity": Definition(partial(_by_class, specificities), _ONE_CLASS),
    "npv": Definition(partial(_by_class, npvs), "every prediction is the same class"),
    "f1": Definition(partial(_by_class, f1s), "no row is positive or predicted so"),
    "mcc": Definition(_mcc, "the targets, or the predictions, are all of one class"),
    "roc_auc": Definition(_roc_auc, ranks=True),
    "roc50": Definition(partial(_ranking, lambda ranked: ranked.roc_area(50)), ranks=True),
    "average_precision": Definition(
        partial(_ranking, Ranked.average_precision), ranks=True, needs_rows=True
    ),
    "log_loss": Definition(_log_loss, best="min"),
}
_NOT_NUMBERS = "a prediction is not a number"

DEFINITIONS: Mapping[Task, Mapping[str, Definition]] = {
    "classification": _FOR_CLASSES,
    "one_class": _FOR_CLASSES,
    "regression": {
        "rmse": Definition(_rmse, _NOT_NUMBERS, "min"),
        "mae": Definition(_mae, _NOT_NUMBERS, "min"),
        "r2": Definition(_r2, "the target is constant"),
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
        known = ", ".join(field.name for field in dataclasses.fields(SCORES[task]))
        raise ValueError(
            f"{who}: for {task.replace('_', '-')}, metric must be a Metric or one of {known}, "
            f"with or without {_POOLED_PREFIX} before it, got {name!r}"
        )
    return dataclasses.replace(DEFINITIONS[task][plain], pooled=plain != name)
