"""Columns as the normal scores of their ranks."""

from statistics import NormalDist

import numpy as np

from kernml._core import features as core
from kernml._core import require_memory
from kernml.data import Dataset
from kernml.data.summaries import KnownValues
from kernml.data.vectors import Features, Vectors, numeric
from kernml.run import Run
from kernml.transforms.numbers import FittedOnNumbers, OnNumbers
from kernml.values import Floats, Ints, record, spec

_MOST_KNOTS = 1000
_FARTHEST = 6.0
"""A rank's score, which only weights could take further."""
_NORMAL = NormalDist()
_SHARES = np.array([*map(_NORMAL.cdf, np.linspace(-4.5, 4.5, _MOST_KNOTS // 2 - 1).tolist())])
"""Where a long column's knots lie: evenly spaced in their scores, so that the tails keep theirs."""


@record
class NormalScores(FittedOnNumbers):
    """A fitted `Quantiles`."""

    features: Features
    starts: Ints
    """Column `j` has the `knots` and `scores` from `starts[j]` to `starts[j + 1]`."""
    knots: Floats
    """Training values, in order."""
    scores: Floats

    who = "Quantiles"

    def of_numbers(self, data: Dataset, run: Run) -> Dataset:
        matrix = self.features.align(data.rows, "Quantiles")
        _require_room(len(matrix), matrix.width)
        made = core.interpolated(matrix, self.starts, self.knots, self.scores, run)
        return data.with_rows(Vectors(matrix=made, features=self.features))

    def __repr__(self) -> str:
        return f"Quantiles fitted on {self.features.width:,} features"


@spec
class Quantiles(OnNumbers[NormalScores]):
    """Maps each column to the normal score of its training rank, which tames skew and outliers.

    Equal values share their middle rank. A new value is interpolated between its neighbours, and
    past the training range it gets the score of the nearest end. The result is dense.
    """

    reads_target = False

    def fit_numbers(self, data: Dataset, run: Run) -> NormalScores:
        rows, weights = numeric(data.rows, "Quantiles"), data.row_weights("Quantiles")
        width = rows.features.width
        _require_room(len(rows), width)
        known = KnownValues(rows.matrix, weights / weights.max())
        knots, scores = [np.empty(0)], [np.empty(0)]
        for column in range(width):
            run.check(column / width)
            values, shares = _middle_ranks(*known.column(column)[:2])
            knots.append(values)
            scores.append(np.array([*map(_NORMAL.inv_cdf, shares.tolist())]))
        return NormalScores(
            features=rows.features,
            starts=np.cumsum([*map(len, knots)]),
            knots=np.concatenate(knots),
            scores=np.concatenate(scores),
        )


def _middle_ranks(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Some of the different values, and the share of the weight below the middle of each."""
    if weights.min() == weights.max():
        ordered, totals = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, totals = values[order], weights[order].cumsum()
    lasts = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    totals = totals[lasts]
    shares = (totals + np.append(0.0, totals[:-1])) / (2 * totals[-1])
    if len(lasts) > _MOST_KNOTS:
        above = shares.searchsorted(_SHARES).clip(1, len(lasts) - 1)
        # A common value needs both its neighbours, or they would be drawn towards it.
        kept = np.unique(np.concatenate([[0, len(lasts) - 1], above, above - 1]))
        lasts, shares = lasts[kept], shares[kept]
    return ordered[lasts], shares.clip(_NORMAL.cdf(-_FARTHEST), _NORMAL.cdf(_FARTHEST))


def _require_room(rows: int, width: int) -> None:
    require_memory(8 * rows * width, f"Quantiles: {rows:,} dense rows of {width:,} features")
