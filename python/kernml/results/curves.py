"""ROC, precision-recall and gains curves.

One fold gives a point for each distinct score, with its `threshold`. Several folds, or many
classes without `positive`, give the mean curve and its `std`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from kernml import checks
from kernml.results.fold_predictions import Undefined
from kernml.results.metrics import ranked_classes, why_unranked
from kernml.results.ranking import Ranked
from kernml.results.result import Result, class_predictions
from kernml.values import Floats, Label

_Curve = tuple[Floats, Floats]


def roc_curve(
    result: Result[Any], *, positive: Label | None = None, pooled: bool = False
) -> pl.DataFrame:
    """`false_positive_rate` and `true_positive_rate`, with `threshold` for one fold.

    Over several folds, true-positive rates are averaged at fixed false-positive rates, and `std`
    is their deviation. With many classes, `positive` sets one against the rest; by default all
    are averaged. `pooled` ranks all the folds of a repeat together.
    """
    return _frame(
        rankings(result, positive, pooled, "roc_curve"),
        ("false_positive_rate", "true_positive_rate"),
        lambda ranked: (ranked.negatives / ranked.negatives[-1], ranked.recall),
    )


def pr_curve(
    result: Result[Any], *, positive: Label | None = None, pooled: bool = False
) -> pl.DataFrame:
    """`recall` and `precision`, otherwise as `roc_curve`. Each precision holds from the recall
    before it up to its own, so that the area is the average precision. Like that, it is pooled
    over folds of a few rows."""
    folds = rankings(result, positive, pooled, "pr_curve")
    if class_predictions(result, "pr_curve").inflates_precision:
        folds = rankings(result, positive, True, "pr_curve")
    names = ("recall", "precision")
    return _frame(folds, names, lambda ranked: (ranked.recall, ranked.precision), steps=True)


def gains_curve(
    result: Result[Any], *, positive: Label | None = None, pooled: bool = False
) -> pl.DataFrame:
    """`share_of_rows`, best scores first, and the `share_of_positives` among them; otherwise as
    `roc_curve`."""

    def gains(ranked: Ranked) -> _Curve:
        rows = ranked.positives + ranked.negatives
        return rows / rows[-1], ranked.recall

    folds = rankings(result, positive, pooled, "gains_curve")
    return _frame(folds, ("share_of_rows", "share_of_positives"), gains)


def roc_n(
    result: Result[Any], n: float, *, positive: Label | None = None, pooled: bool = False
) -> float:
    """The area under the ROC curve up to the `n`th negative, scaled to at most 1: the mean share
    of positives that rank above each of those negatives. A tie earns half."""
    checks.number(checks.Arguments("roc_n", n=n), "n", "positive", lambda value: value > 0)
    folds = rankings(result, positive, pooled, "roc_n")
    return float(np.mean([np.mean([ranked.roc_area(n) for ranked in fold]) for fold in folds]))


def rankings(
    result: Result[Any], positive: Label | None, pooled: bool, who: str
) -> list[list[Ranked]]:
    """For each fold that has any, its classes' rankings."""
    predicted = class_predictions(result, who)
    checks.one_of(checks.Arguments(who, pooled=pooled), "pooled", (True, False))
    predicted = predicted.by_repeat if pooled else predicted
    labels = predicted.classes.labels
    if positive is not None and positive not in labels:
        raise ValueError(f"{who}: positive must be one of {labels}, got {positive!r}")
    folds: dict[int, list[Ranked]] = {}
    try:
        for code in ranked_classes(predicted) if positive is None else [labels.index(positive)]:
            for fold, ranked in predicted.rankings(code):
                folds.setdefault(fold, []).append(ranked)
    except Undefined as reason:
        raise Undefined(f"{who}: {reason}") from None
    if not folds and (pooled or len(result) == 1):
        raise Undefined(f"{who}: no fold has both positive and negative rows")
    if not predicted.hold_half(np.isin(np.arange(predicted.fold_count), list(folds))):
        raise Undefined(f"{who}: {why_unranked(folds)}; use larger folds, or pooled=True")
    return [folds[fold] for fold in sorted(folds)]


def _frame(
    folds: list[list[Ranked]],
    names: tuple[str, str],
    curve: Callable[[Ranked], _Curve],
    steps: bool = False,
) -> pl.DataFrame:
    curves = [curve(ranked) for fold in folds for ranked in fold]
    if len(curves) == 1:
        points = dict(zip(names, curves[0], strict=True))
        return pl.DataFrame({**points, "threshold": folds[0][0].thresholds})
    shares = [1 / len(fold) / len(folds) for fold in folds for _ in fold]
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    mean, squares = np.zeros((2, len(grid), 2))
    for share, (x, y) in zip(shares, curves, strict=True):
        heights = _heights(x, y, grid, steps)
        mean += share * heights
        squares += share * heights**2
    std = np.sqrt(np.maximum(squares - mean**2, 0.0))
    # A second point at one place is needed only where the curve jumps.
    kept = np.column_stack([np.ones(len(grid), bool), mean[:, 1] != mean[:, 0]])
    at = np.column_stack([grid, grid])
    return pl.DataFrame({names[0]: at[kept], names[1]: mean[kept].clip(0, 1), "std": std[kept]})


def _heights(x: Floats, y: Floats, grid: Floats, steps: bool) -> Floats:
    """A curve's height as it arrives at, and as it leaves, each place of the grid."""
    first, last = np.searchsorted(x, grid), np.searchsorted(x, grid, side="right") - 1
    if steps:
        return np.column_stack([y[first], y[first]])
    on_point = first <= last
    between = np.interp(grid, x, y)
    return np.column_stack([np.where(on_point, y[end], between) for end in (first, last)])
