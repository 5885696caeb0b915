"""The rows that a result is about, apart from what was predicted for them."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Self

import numpy as np

from kernml.codes import by_first_appearance
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.per_row import PerRow, taken
from kernml.data.rows import without_zero_weights
from kernml.outputs import Outputs
from kernml.protocol import Outcome, Task
from kernml.results.fold_predictions import LEAST_UNITS, FoldPredictions
from kernml.results.truth import bare, truth_of
from kernml.splits import Splits
from kernml.values import Floats, Ints, Value, record

_LEAST_EFFECTIVE_UNITS = 4
"""A fold is small too if its weight lies on fewer than these, by Kish's effective sample size."""


@record
class HeldOut(Value):
    """Every fold's test rows, one fold after another. A search's candidates share one."""

    task: Task
    rows: Ints
    starts: Ints
    truth: Outputs
    weights: Floats | None = None
    ids: PerRow | None = None
    first_fold: int = 0
    small_folds: bool = False
    """Whether some fold has too few rows or groups to be scored by itself."""
    trained: float | None = None
    """The folds' mean number of training rows."""

    def validate(self) -> None:
        starts, count = self.starts, len(self.rows)
        columns = (self.truth, self.weights, self.ids)
        if len(starts) < 2 or starts[0] or starts[-1] != count or (np.diff(starts) < 0).any():
            raise ValueError("Result: its folds do not cover its rows")
        if any(column is not None and len(column) != count for column in columns):
            raise ValueError("Result: its targets, weights and ids are not one a row")

    @classmethod
    def of(cls, data: Dataset, task: Task, splits: Splits | None, who: str) -> Self:
        """Without `splits`, all rows are one fold."""
        rows = np.arange(len(data)) if splits is None else splits.test_rows
        weights = None if data.weights is None else data.weights[rows]
        if not len(rows) or (weights is not None and not weights.any()):
            raise ValueError(f"{who}: there is no row of positive weight to score")
        truth = truth_of(data, task, who)
        return cls(
            task=task,
            rows=rows,
            starts=np.array([0, len(rows)]) if splits is None else splits.starts,
            truth=truth if splits is None else truth[rows],
            weights=weights,
            ids=None if data.ids is None else taken(data.ids, rows),
            small_folds=splits is not None and len(splits) > 1 and _has_small_fold(data, splits),
            trained=None if splits is None else splits.mean_training_rows,
        )

    @property
    def fold_count(self) -> int:
        return len(self.starts) - 1

    @property
    def test_to_train(self) -> float:
        """A fold's test rows over its training rows, on average."""
        tested = len(self.rows) / self.fold_count
        return tested / (self.trained or len(np.unique(self.rows)) - tested)

    def span(self, first: int, last: int) -> slice:
        """Where the folds from `first` up to, but without, `last` lie among the rows."""
        return slice(int(self.starts[first]), int(self.starts[last]))

    def as_one_fold(self, first: int, last: int) -> Self:
        span = self.span(first, last)
        return replace(
            self,
            rows=self.rows[span],
            starts=np.array([0, span.stop - span.start]),
            truth=self.truth[span],
            weights=None if self.weights is None else self.weights[span],
            ids=None if self.ids is None else self.ids[span],
            first_fold=self.first_fold + first,
            small_folds=False,
        )

    @cached_property
    def repeat_starts(self) -> tuple[int, ...]:
        """The first fold of each repeat: a run of folds that tests each of the rows once. Folds
        that form no such runs count as one repeat."""
        if self.fold_count == 1:
            return (0,)
        size = np.count_nonzero(np.bincount(self.rows))
        if size == len(self.rows) or len(self.rows) % size:
            return (0,)
        bounds = np.arange(0, len(self.rows), size)
        whole = np.diff(np.sort(self.rows.reshape(-1, size), axis=1), axis=1).all()
        if not (whole and np.isin(bounds, self.starts).all()):
            return (0,)
        return tuple(np.searchsorted(self.starts, bounds).tolist())

    def folds_of_rows(self) -> Ints:
        return np.repeat(np.arange(self.fold_count), np.diff(self.starts))

    def predicted(self, outcome: Outcome) -> FoldPredictions:
        """The outcome's predictions beside the truth."""
        counted, starts, weights, truth = self._counted
        predicted = partial(FoldPredictions, starts, self.repeat_starts, self.small_folds, weights)
        outputs = outcome.outputs if counted is None else outcome.outputs[counted]
        if self.task == "structured":
            losses = outcome.losses
            losses = losses if counted is None or losses is None else losses[counted]
            if outputs.classes is not None:
                return replace(self._as_classes.predicted(outcome), losses=losses)
            expected = np.fromiter(truth.prediction, object, len(truth))
            return predicted(expected, outputs, losses=losses)
        if self.task == "one_class":
            codes = np.asarray(outputs.prediction, np.int64)
            outputs = replace(outputs, prediction=codes, classes=self.truth.classes)
        named = None
        if truth.classes is not None:
            named = truth.classes.positive
            classes = _joint_classes(outputs, truth)
            outputs, truth = outputs.over(classes), truth.over(classes)
        expected = np.asarray(truth.prediction)
        if expected.shape != np.shape(outputs.prediction):
            raise ValueError(
                f"the predictions have the shape {np.shape(outputs.prediction)} and the targets "
                f"{expected.shape}: one class a row does not compare with several labels a row"
            )
        return predicted(expected, outputs, named)

    @cached_property
    def _as_classes(self) -> Self:
        """For a structure whose outputs are classes or sets of labels."""
        truth = truth_of(bare(self.truth.prediction), "classification", "Result")
        return replace(self, task="classification", truth=truth)

    @cached_property
    def _counted(self) -> tuple[Ints | None, Ints, Floats | None, Outputs]:
        """The rows of positive weight (None if all), with their fold starts, weights and truth."""
        if self.weights is None or self.weights.all():
            return None, self.starts, self.weights, _without_absent_classes(self.truth)
        rows = np.flatnonzero(self.weights)
        truth = _without_absent_classes(self.truth[rows])
        return rows, rows.searchsorted(self.starts), self.weights[rows], truth


def _has_small_fold(data: Dataset, splits: Splits) -> bool:
    """Whether some fold tests too few rows of positive weight, or too few groups of them."""
    rows, sizes = splits.test_rows, np.diff(splits.starts)
    fold = np.repeat(np.arange(len(splits)), sizes)
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    rows, weights, kept = without_zero_weights(rows, weights)
    fold = fold[kept]
    if data.groups is not None:
        cells = fold * len(data) + by_first_appearance(data.groups)[rows]
        cells, unit = np.unique(cells, return_inverse=True)
        fold, weights = cells // len(data), np.asarray(np.bincount(unit, weights), float)
    if np.bincount(fold, minlength=len(splits)).min() < LEAST_UNITS:
        return True
    shares = weights / np.bincount(fold, weights)[fold]
    return bool(np.bincount(fold, shares**2).max() > 1 / _LEAST_EFFECTIVE_UNITS)


def _without_absent_classes(truth: Outputs) -> Outputs:
    if truth.classes is None or not len(truth) or np.ndim(truth.prediction) == 2:
        return truth
    codes, labels = np.asarray(truth.prediction), truth.classes.labels
    # The first rows usually have every class.
    for part in (codes[:1000], codes):
        if (occurs := np.bincount(part, minlength=len(labels)) > 0).all():
            return truth
    classes = replace(truth.classes, labels=tuple(compress(labels, occurs)))
    return Outputs(prediction=(np.cumsum(occurs) - 1)[codes], classes=classes)


def _joint_classes(outputs: Outputs, truth: Outputs) -> Classes:
    known, actual = outputs.classes, truth.classes
    if known is None or actual is None:
        raise TypeError("a classifier's Outputs must have classes, as Outputs.from_scores gives")
    if set(actual.labels) <= set(known.labels):
        return known
    if known.labels and isinstance(known.labels[0], str) != isinstance(actual.labels[0], str):
        raise ValueError(
            f"the model's classes are such as {known.labels[0]!r} but the targets are such as "
            f"{actual.labels[0]!r}; give both as text or both as numbers"
        )
    return Classes.union([known, actual])
