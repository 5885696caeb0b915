"""The best cut between two classes."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, Generic

import numpy as np

from kernml import checks
from kernml.data import Dataset
from kernml.meta.wrappers.base import Wrapper
from kernml.meta.wrappers.shifted import ShiftedModel, one_score, shifted
from kernml.protocol import Learner, M, Outcome
from kernml.results.fold_predictions import Counts, Undefined
from kernml.results.held_out import HeldOut
from kernml.results.metrics import definition, of_two_classes
from kernml.results.result import Metric, Result
from kernml.run import Run
from kernml.selection import planner
from kernml.selection.folds import FoldsLike, HasFolds, no_more_than_units, trainable_splits
from kernml.selection.search import check_metric
from kernml.values import Floats, Ints, spec

_FIT_TIME, _FOLDS_TIME = 0.5, 0.9
_CUTS_TRIED = 256
"""At a time, of a user's metric. Each round closes in on the best of the last."""
_TIE = 1e-12


@spec
class Thresholded(HasFolds, Wrapper[ShiftedModel[M]], Generic[M]):
    """Of two classes, shifts the score so that 0 is the cut that serves `metric` best on
    out-of-fold scores. Probabilities stay as they are, so the prediction follows the score.

    `metric` is a name such as "f1", or a `Metric` of your own, such as a cost. The model's
    `threshold` is the cut, on the learner's own scores.
    """

    learner: Learner[M, Any] = field(kw_only=False)
    metric: str | Metric = "balanced_accuracy"
    folds: FoldsLike = 5

    def validate(self) -> None:
        super().validate()
        checks.instance(self, "metric", (str, Metric), "a metric's name or Metric(name, function)")
        check_metric(self, self.metric)
        if isinstance(self.metric, str):
            known = definition(self.metric, self.task, "Thresholded")
            if known.ranks or known.best == "min":
                raise ValueError(
                    f"Thresholded: no cut changes {self.metric}; choose a metric of the "
                    'predictions, such as "balanced_accuracy" or "f1"'
                )

    @property
    def weights_classes(self) -> bool:
        return self.metric == "balanced_accuracy" or self.learner.weights_classes

    def fit(self, data: Dataset, run: Run, start: Any = None) -> ShiftedModel[M]:
        if (count := len(classes := data.labels("Thresholded").classes)) > 2:
            raise ValueError(
                f"Thresholded takes two classes, got {count}; put it inside OneVsRest() for a cut "
                "for each"
            )
        folds = no_more_than_units(self.folds, data, "Thresholded")
        splits = trainable_splits(folds, data, self.task, "Thresholded")
        share, start = (
            1 / (len(splits) + 1),
            start.model if isinstance(start, ShiftedModel) else start,
        )
        model = self.learner.fit(data, run.part(0, share).sooner(_FIT_TIME), start)
        outcome = planner.sweep_one(
            self.learner, data, splits, run.part(share, 1).sooner(_FOLDS_TIME)
        )
        held_out = HeldOut.of(data, self.task, splits, "Thresholded").as_one_fold(0, len(splits))
        pooled = Outcome(
            outputs=outcome.outputs.over(classes), convergence=outcome.convergence, seconds=(0.0,)
        )
        cut = self._best_cut(Result(held_out=held_out, outcome=pooled), run.part(1, 1))
        return ShiftedModel(model=model, shifts=np.array([-cut]), folds_ending=outcome.convergence)

    def _best_cut(self, result: Result[Any], run: Run) -> float:
        predicted = result._predicted
        scores = one_score(predicted.outputs)
        values, places = np.unique(scores, return_inverse=True)
        if not np.isfinite(values).all():
            raise ValueError(f"Thresholded: {self.learner!r} gave scores that are not finite")
        margin = (values[-1] - values[0]) / len(values) or 1.0
        cuts = np.concatenate(
            [[values[0] - margin], values[:-1] / 2 + values[1:] / 2, [values[-1] + margin]]
        )
        if isinstance(self.metric, Metric):
            merits = _by_calls(self.metric, result, cuts, run)
        else:
            above = predicted.classes.positive_code
            counts = _counts(places, predicted.truth, predicted.weights, above)
            try:
                merits = of_two_classes(self.metric, counts, predicted.positive_code)
            except Undefined as reason:
                raise ValueError(f"Thresholded: {self.metric} is undefined: {reason}") from None
        if np.isnan(merits).all():
            raise ValueError("Thresholded: the metric is undefined at every cut")
        best = np.flatnonzero(np.isclose(merits, np.nanmax(merits), rtol=_TIE, atol=0))
        # Of equally good cuts, the one that moves least; 0 itself, if it parts the same rows.
        at = best[np.abs(cuts[best]).argmin()]
        return 0.0 if values.searchsorted(0.0, "right") in best else float(cuts[at])


def _counts(places: Ints, truth: Ints, weights: Floats | None, above: int) -> Counts:
    """Cuts by classes. Cut `i` predicts the class `above` for the places from `i` on."""
    size = places.max() + 1
    cells = np.bincount(2 * (places + 1) + truth, weights, 2 * size + 2).reshape(-1, 2)
    below = cells.cumsum(axis=0, dtype=float)
    actual = np.broadcast_to(below[-1], below.shape)
    sides = [below, actual - below] if above else [actual - below, below]
    hits = np.column_stack([side[:, code] for code, side in enumerate(sides)])
    guessed = np.column_stack([side.sum(axis=1) for side in sides])
    return Counts(hits, actual, guessed, actual[:, ::-1], guessed[:, ::-1])


def _by_calls(metric: Metric, result: Result[Any], cuts: Floats, run: Run) -> Floats:
    """Higher is better, and NaN for a cut that was not tried."""

    def merit(cut: float) -> float:
        run.check()
        outcome = replace(result.outcome, outputs=shifted(result.outcome.outputs, np.array([-cut])))
        value = replace(result, outcome=outcome).score(metric)
        return np.nan if value is None else value if metric.best == "max" else -value

    return _closing_in(merit, cuts)


def _closing_in(merit: Callable[[float], float], cuts: Floats) -> Floats:
    merits, low, high = np.full(len(cuts), np.nan), 0, len(cuts) - 1
    while True:
        tried = np.unique(np.linspace(low, high, _CUTS_TRIED).round().astype(np.int64))
        merits[tried] = [*map(merit, cuts[tried].tolist())]
        if len(tried) > high - low or np.isnan(merits[tried]).all():
            return merits
        best = int(np.nanargmax(merits[tried]))
        low, high = tried[max(best - 4, 0)], tried[min(best + 4, len(tried) - 1)]
