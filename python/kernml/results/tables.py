"""The frames of a result. Each is built anew, so that changing one changes no result."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from kernml.data.labels import require_table
from kernml.data.per_row import as_series, taken
from kernml.outputs import Outputs
from kernml.protocol import Outcome
from kernml.results import metrics
from kernml.results.fold_predictions import FoldPredictions, Undefined, mean_of_defined
from kernml.results.held_out import HeldOut
from kernml.results.metrics import Measure
from kernml.values import Floats


def numbers(name: str, values: Floats) -> pl.Series:
    """A column with null for NaN."""
    return pl.Series(name, values.copy(), nan_to_null=True)


def cells(name: str, values: Iterable[Any]) -> pl.Series:
    """A column of numbers, text or tuples of them. Values of mixed kinds become text."""
    listed = [list(value) if isinstance(value, tuple) else value for value in values]
    kinds = {type(value) for value in listed if value is not None}
    if kinds == {int, float}:
        return pl.Series(name, listed, pl.Float64)
    if len(kinds) > 1 or not kinds <= {bool, int, float, str, list}:
        return pl.Series(name, [None if value is None else str(value) for value in listed])
    return pl.Series(name, listed, strict=False)


def _fold_numbers(held_out: HeldOut) -> pl.Series:
    return pl.Series("fold", held_out.first_fold + np.arange(held_out.fold_count))


def folds(held_out: HeldOut, measures: Mapping[str, Measure]) -> pl.DataFrame:
    sizes = pl.Series("rows", np.diff(held_out.starts))
    values = [numbers(name, measure.folds) for name, measure in measures.items()]
    return pl.DataFrame([_fold_numbers(held_out), sizes, *values])


def log(held_out: HeldOut, outcome: Outcome) -> pl.DataFrame:
    seconds = pl.Series("seconds", outcome.seconds, pl.Float64)
    facts = [cells(name, values) for name, values in outcome.facts.items()]
    return pl.DataFrame({it.name: it for it in [_fold_numbers(held_out), seconds, *facts]})


def predictions(held_out: HeldOut, outcome: Outcome) -> pl.DataFrame:
    order = np.argsort(held_out.rows, kind="stable")
    rows = pl.Series("row", held_out.rows[order])
    ids, truth = held_out.ids, held_out.truth[order]
    columns = [
        rows,
        rows.alias("id") if ids is None else as_series("id", taken(ids, order)),
        pl.Series("fold", held_out.first_fold + held_out.folds_of_rows()[order]),
        *_targets(truth),
        *outcome.outputs[order].to_frame(),
    ]
    if outcome.losses is not None:
        columns.append(pl.Series("loss", outcome.losses[order]))
    if held_out.weights is not None:
        columns.append(pl.Series("weight", held_out.weights[order]))
    return pl.DataFrame(columns)


def _targets(truth: Outputs) -> list[pl.Series]:
    if truth.names:
        return [as_series(f"target_{it}", truth.of_target(it).prediction) for it in truth.names]
    if truth.classes is None:
        return [as_series("target", truth.prediction)]
    return [truth.classes.series("target", np.asarray(truth.prediction))]


def confusion_matrix(predicted: FoldPredictions) -> Floats:
    """Targets by predictions, over all folds."""
    width = len(predicted.classes)
    require_table(width, width, 24, "confusion")
    places = predicted.truth * width + predicted.prediction
    totals = np.bincount(places, predicted.weights, width * width)
    return np.asarray(totals.reshape(width, width), float)


def confusion(predicted: FoldPredictions, weighted: bool) -> pl.DataFrame:
    labels = predicted.classes.labels
    if predicted.multi_label:
        counts = predicted.pooled().counts
        names = ["true_positive", "false_positive", "false_negative", "true_negative"]
        wrong = (counts.predicted - counts.hits, counts.actual - counts.hits)
        matrix = np.vstack([counts.hits, *wrong, counts.rejections]).T
    else:
        # A class that is itself called "target" must not displace the first column.
        names = ["predicted_target" if label == "target" else str(label) for label in labels]
        matrix = confusion_matrix(predicted)
    shown = matrix if weighted else matrix.astype(np.int64)
    columns = [pl.Series(name, column) for name, column in zip(names, shown.T, strict=True)]
    return pl.DataFrame([pl.Series("target", labels), *columns])


def report(predicted: FoldPredictions) -> pl.DataFrame:
    counts, labels = predicted.pooled().counts, predicted.classes.labels
    rates = {name: rate(counts)[0] for name, rate in metrics.RATES.items()}
    rates["roc_auc"] = np.full(len(labels), np.nan)
    with contextlib.suppress(Undefined):
        areas = metrics.by_rank("roc_auc", list(range(len(labels))), predicted)
        if predicted.hold_half(~np.isnan(mean_of_defined(areas))):
            rates["roc_auc"] = mean_of_defined(areas.T)
    support = counts.actual[0]
    present = support > 0
    columns = [pl.Series("class", [*map(str, labels), "macro", "weighted"])]
    for name, rate in rates.items():
        # A class without rows counts only where it has a value.
        counted = present | ~np.isnan(rate)
        averages = [np.nan, np.nan]
        if present.any():
            averages = [rate[counted].mean(), np.average(rate[present], weights=support[present])]
        columns.append(numbers(name, np.append(rate, averages)))
    totals = np.append(support, [support.sum()] * 2)
    whole = predicted.weights is None or bool((predicted.weights == 1).all())
    return pl.DataFrame([*columns, pl.Series("support", totals.astype(int) if whole else totals)])
