"""Rows ranked by score, with tied rows as one step."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernml.data.magnitude import unit_of
from kernml.values import Floats


@dataclass(frozen=True)
class Ranked:
    """The weight of positives and of negatives at or above each distinct score, best first.

    Each array opens with the point before any row.
    """

    thresholds: Floats
    positives: Floats
    negatives: Floats

    @classmethod
    def of(cls, score: Floats, members: NDArray[np.bool_], weights: Floats | None) -> "Ranked":
        if weights is None:
            return cls._counted(score, members)
        order = np.argsort(-score)
        score, members, weights = score[order], members[order], weights[order]
        ends = np.flatnonzero(np.append(score[1:] != score[:-1], True))
        return cls(
            np.append(np.inf, score[ends]),
            np.append(0.0, np.cumsum(weights * members)[ends]),
            np.append(0.0, np.cumsum(weights * ~members)[ends]),
        )

    @classmethod
    def _counted(cls, score: Floats, members: NDArray[np.bool_]) -> "Ranked":
        """Without weights the scores alone are sorted, which is several times quicker."""
        lows = np.empty(len(score) + 1)
        np.negative(score, out=lows[1:])
        lows[1:].sort()
        own = np.negative(score.compress(members))
        own.sort()
        rows = np.flatnonzero(np.concatenate([[True], lows[1:-1] != lows[2:], [True]]))
        lows = lows if len(rows) == len(lows) else lows[rows]
        lows[0] = -np.inf
        counts = np.bincount(lows[1:].searchsorted(own) + 1, minlength=len(rows))
        positives = counts.cumsum(out=counts).astype(float)
        return cls(np.negative(lows, out=lows), positives, rows - positives)

    def roc_area(self, negatives: float = math.inf) -> float:
        """The mean share of positives above each of the top `negatives`. A tie earns half."""
        end = int(self.negatives.searchsorted(negatives)) + 1
        counted, positives = np.minimum(self.negatives[:end], negatives), self.positives[:end]
        # Rescaled, since a product of two tiny weights would vanish.
        unit, own_unit = unit_of(counted[-1:]), unit_of(self.positives[-1:])
        areas = np.add(positives[1:], positives[:-1])
        areas /= 2 * own_unit
        counted /= unit
        areas *= np.diff(counted)
        return min(float(areas.sum() / counted[-1] / (self.positives[-1] / own_unit)), 1.0)

    @property
    def recall(self) -> Floats:
        return np.asarray(self.positives / self.positives[-1])

    @property
    def precision(self) -> Floats:
        """1 before any row."""
        return np.append(1.0, self.positives[1:] / (self.positives[1:] + self.negatives[1:]))

    def average_precision(self) -> float:
        terms = self.positives[1:] + self.negatives[1:]
        np.divide(self.positives[1:], terms, out=terms)
        terms *= np.diff(self.recall)
        return min(float(terms.sum()), 1.0)
