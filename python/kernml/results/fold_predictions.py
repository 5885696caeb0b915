"""Predictions lined up with the truth, fold by fold: what every metric reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernml._core.statistics import errors
from kernml.data.labels import Classes, require_table
from kernml.outputs import Outputs, same_output
from kernml.results.ranking import Ranked
from kernml.results.truth import plain_positive
from kernml.values import Floats, Ints, Label

AREAS: dict[str, Callable[[Ranked], float]] = {
    "roc_auc": Ranked.roc_area,
    "roc50": lambda ranked: ranked.roc_area(50),
    "average_precision": Ranked.average_precision,
}
NOT_CONFORMAL = "there are no intervals or sets; Conformal gives a learner some"
LEAST_UNITS = 10
"""A fold with fewer rows or groups has too little variance of its own: the mean of such folds turns
RMSE into MAE, and sets R² against a variance that may be near 0."""


class Undefined(ValueError):
    """The rows do not define a metric or curve. The message says why."""


@dataclass(frozen=True)
class Counts:
    """Weights of rows, folds by classes, with each class set against the rest."""

    hits: Floats
    actual: Floats
    predicted: Floats
    not_actual: Floats
    not_predicted: Floats

    @property
    def occurs(self) -> NDArray[np.bool_]:
        """Whether any fold has a row of each class."""
        return np.asarray(self.actual.any(axis=0))

    @property
    def rejections(self) -> Floats:
        """Rows that neither are of the class nor were predicted so."""
        return np.maximum(self.not_actual - (self.predicted - self.hits), 0.0)


@dataclass(frozen=True)
class FoldPredictions:
    """The rows of positive weight, in fold order."""

    starts: Ints
    """Where each fold's rows start, and where the last one's end."""
    repeat_starts: tuple[int, ...]
    """The first fold of each repeat."""
    small_folds: bool
    weights: Floats | None
    truth: NDArray[Any]
    """As `outputs.prediction` is; Python objects for structured outputs."""
    outputs: Outputs
    """Over the classes of both the models and the truth."""
    named_positive: Label | None = None
    losses: Floats | None = None

    @property
    def fold_count(self) -> int:
        return len(self.starts) - 1

    def pooled(self) -> "FoldPredictions":
        """All rows as one fold."""
        return self._merged((0,))

    @cached_property
    def by_repeat(self) -> "FoldPredictions":
        """Each repeat's rows as one fold."""
        return self._merged(self.repeat_starts)

    def _merged(self, starts: tuple[int, ...]) -> "FoldPredictions":
        merged = self.starts[[*starts, -1]]
        return replace(self, starts=merged, repeat_starts=(0,), small_folds=False)

    @property
    def needs_pooling(self) -> bool:
        """Whether a fold is too small to have a variance of its own."""
        return self.fold_count > 1 and (self.small_folds or bool(self.sizes.min() <= 1))

    @property
    def inflates_precision(self) -> bool:
        """Whether the folds are so short that even a random order has a high average precision:
        0.75, for one row of each class."""
        return self.small_folds and self.hold_half(self.sizes < LEAST_UNITS)

    def hold_half(self, folds: NDArray[np.bool_]) -> bool:
        """Whether these folds hold half the rows, so that their mean may stand for all."""
        return bool(self.totals[folds].sum() >= self.totals[~folds].sum() * (1 - 1e-12))

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def totals(self) -> Floats:
        return self.sizes.astype(float) if self.weights is None else self.sums(1.0)

    def sums(self, values: NDArray[Any] | float) -> Floats:
        """Each fold's weighted sum."""
        sums, filled = np.zeros(self.fold_count), self.sizes > 0
        terms = values if self.weights is None else self.weights * values
        sums[filled] = np.add.reduceat(terms, self.starts[:-1][filled], dtype=float)
        return sums

    def means(self, values: NDArray[Any]) -> Floats:
        return ratio(self.sums(values), self.totals)

    @property
    def prediction(self) -> NDArray[Any]:
        return np.asarray(self.outputs.prediction)

    @property
    def classes(self) -> Classes:
        assert self.outputs.classes is not None
        return self.outputs.classes

    @property
    def multi_label(self) -> bool:
        return self.truth.ndim == 2

    @property
    def two_classes(self) -> bool:
        return len(self.classes) == 2 and not self.multi_label

    def positive_code(self) -> int:
        """Of two classes, the position of the one that precision and recall are about."""
        labels = self.classes.labels
        named = self.named_positive
        label = named if named is not None and named in labels else plain_positive(self.classes)
        if label is None:
            raise Undefined(
                f"neither {labels[0]!r} nor {labels[1]!r} is plainly the positive class; "
                "name it with positive= when making the dataset"
            )
        return labels.index(label)

    def right(self) -> NDArray[np.bool_]:
        """Which rows were predicted exactly."""
        if self.outputs.classes is None:
            return np.array(list(map(same_output, self.truth, self.outputs.prediction)), bool)
        same = self.truth == self.prediction
        return np.asarray(same.all(axis=1) if self.multi_label else same)

    def covered(self) -> NDArray[np.bool_]:
        """Which rows' targets lie in their intervals or sets."""
        outputs = self.outputs
        if outputs.sets is not None:
            return np.asarray(outputs.sets[np.arange(len(outputs)), self.truth])
        if outputs.lower is None or outputs.upper is None:
            raise Undefined(NOT_CONFORMAL)
        return np.asarray((outputs.lower <= self.truth) & (self.truth <= outputs.upper))

    def extents(self) -> Floats:
        """Each interval's width, or each set's size."""
        outputs = self.outputs
        if outputs.sets is not None:
            return np.asarray(outputs.sets.sum(axis=1, dtype=float))
        if outputs.lower is None or outputs.upper is None:
            raise Undefined(NOT_CONFORMAL)
        return outputs.upper - outputs.lower

    def members(self, code: int) -> NDArray[np.bool_]:
        """Which rows are of a class."""
        return np.asarray(self.truth[:, code] if self.multi_label else self.truth == code)

    @cached_property
    def counts(self) -> Counts:
        truth, guess = self.truth, self.prediction
        if self.multi_label:
            parts = (truth & guess, truth, guess, ~truth, ~guess)
            return Counts(*(np.column_stack([self.sums(one) for one in part.T]) for part in parts))
        width = len(self.classes)
        require_table(self.fold_count, width, 96, "the scores of each fold")

        cells = self.fold_count * width

        def tally(codes: Ints, weights: NDArray[Any] | None, depth: int = 1) -> Floats:
            if self.fold_count > 1:
                codes = codes + np.repeat(np.arange(0, cells, width) * depth, self.sizes)
            return np.bincount(codes, weights, cells * depth).astype(float).reshape(-1, width)

        if cells * width <= len(truth):
            table = tally(truth * width + guess, self.weights, width).reshape(-1, width, width)
            hits, actual, predicted = table.diagonal(0, 1, 2), table.sum(axis=2), table.sum(axis=1)
        else:
            hits = tally(truth, (truth == guess) * (1 if self.weights is None else self.weights))
            actual, predicted = tally(truth, self.weights), tally(guess, self.weights)
        return Counts(
            hits,
            actual,
            predicted,
            actual.sum(axis=1, keepdims=True) - actual,
            predicted.sum(axis=1, keepdims=True) - predicted,
        )

    def score_for(self, code: int) -> Floats:
        """What ranks the rows for a class."""
        score = self.outputs.probability if self.outputs.score is None else self.outputs.score
        if score is None:
            raise Undefined("there are no scores to rank the rows by")
        if score.ndim == 2:
            return score[:, code]
        return score if code == self.classes.positive_code else -score

    @cached_property
    def errors(self) -> Floats:
        """The folds' RMSE, their MAE and their targets' deviation, as three rows."""
        numbers = (np.asarray(it, np.float64) for it in (self.truth, self.prediction))
        return errors(next(numbers), next(numbers), self.weights, self.starts).reshape(-1, 3).T

    def rankings(self, code: int) -> Iterator[tuple[int, Ranked]]:
        """Each fold that has rows in and out of a class, ranked for that class."""
        score, members = self.score_for(code), self.members(code)
        mixed = (self.sums(members) > 0) & (self.sums(~members) > 0)
        for fold in np.flatnonzero(mixed).tolist():
            rows = slice(self.starts[fold], self.starts[fold + 1])
            weights = None if self.weights is None else self.weights[rows]
            yield fold, Ranked.of(score[rows], members[rows], weights)

    def areas(self, name: str, code: int) -> Floats:
        """A class's area in each fold. Its ranking serves the earlier of `AREAS` too."""
        if (name, code) not in self._areas:
            names = [*AREAS][: [*AREAS].index(name) + 1]
            found = np.full((len(names), self.fold_count), np.nan)
            for fold, ranked in self.rankings(code):
                found[:, fold] = [AREAS[it](ranked) for it in names]
            self._areas.update({(it, code): own for it, own in zip(names, found, strict=True)})
        return self._areas[name, code]

    @cached_property
    def _areas(self) -> dict[tuple[str, int], Floats]:
        return {}


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where `below` is not positive."""
    return np.asarray(np.divide(above, below, out=np.full(below.shape, np.nan), where=below > 0))


def mean_of_defined(values: Floats) -> Floats:
    """Each row's mean without its NaNs, or NaN if nothing else is in it."""
    defined = ~np.isnan(values)
    return ratio(np.where(defined, values, 0.0).sum(axis=1), defined.sum(axis=1))
