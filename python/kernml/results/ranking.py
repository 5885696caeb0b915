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
    def of(cls, score: Floats, members: NDArray[np.bool_], weights: Floats) -> "Ranked":
        order = np.argsort(-score)
        score, members, weights = score[order], members[order], weights[order]
        ends = np.flatnonzero(np.append(score[1:] != score[:-1], True))
        return cls(
            np.append(np.inf, score[ends]),
            np.append(0.0, np.cumsum(weights * members)[ends]),
            np.append(0.0, np.cumsum(weights * ~members)[ends]),
        )

    def roc_area(self, negatives: float = math.inf) -> float:
        """The mean share of positives above each of the top `negatives`. A tie earns half."""
        # Rescaled, since a product of two tiny weights would vanish.
        counted = np.minimum(self.negatives, negatives)
        counted, positives = (sums / unit_of(sums) for sums in (counted, self.positives))
        above = (positives[1:] + positives[:-1]) / 2
        return min(float((np.diff(counted) * above).sum() / counted[-1] / positives[-1]), 1.0)

    @property
    def recall(self) -> Floats:
        return np.asarray(self.positives / self.positives[-1])

    @property
    def precision(self) -> Floats:
        """1 before any row."""
        return np.append(1.0, self.positives[1:] / (self.positives[1:] + self.negatives[1:]))

    def average_precision(self) -> float:
        return min(float((np.diff(self.recall) * self.precision[1:]).sum()), 1.0)
