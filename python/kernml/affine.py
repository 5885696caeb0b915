"""Linear steps, which fold into one."""

from dataclasses import dataclass, replace

import numpy as np

from kernml.data.vectors import Features
from kernml.linalg import product
from kernml.run import Run
from kernml.values import Floats, Ints

_EXTREME = 1e100
"""Factors past this or its inverse are not folded, since their products could lose digits."""


@dataclass(frozen=True)
class Affine:
    """x becomes `(x[sources] - shift) * factors + offsets`, with `@` for factors in a matrix.

    The shift stays apart from the offsets, so that a distant origin costs no digits.
    """

    features: Features
    shift: Floats
    factors: Floats
    offsets: Floats
    made: Features | None = None
    """What the result's columns are, if a further step may take them."""
    sources: Ints | None = None
    """None for all columns in order."""

    @classmethod
    def of_weights(cls, features: Features, weights: Floats, intercepts: Floats) -> "Affine":
        """From features by outputs."""
        return cls(features, np.zeros(len(weights)), weights, intercepts)

    @property
    def is_moderate(self) -> bool:
        sizes = np.abs(self.factors)
        largest = sizes.max(axis=-1, initial=0) if sizes.ndim == 2 else sizes
        return bool(((largest == 0) | ((largest > 1 / _EXTREME) & (largest < _EXTREME))).all())

    def then(self, later: "Affine", run: Run) -> "Affine":
        """Both steps as one."""
        first = self if later.sources is None else self._keeping(later.sources)
        shift, gaps = first.shift, first.offsets - later.shift
        if first.factors.ndim == 1 and later.shift.any():
            steps = np.divide(gaps, first.factors, np.zeros(len(gaps)), where=first.factors != 0)
            shift = first.shift - steps
            gaps = gaps + (shift - first.shift) * first.factors
        if later.factors.ndim == 1:
            factors, offsets = first.factors * later.factors, gaps * later.factors
        elif first.factors.ndim == 1:
            factors = first.factors[:, None] * later.factors
            offsets = product(gaps, later.factors, run)
        else:
            factors = product(first.factors, later.factors, run)
            offsets = product(gaps, later.factors, run)
        offsets = offsets + later.offsets
        return Affine(first.features, shift, factors, offsets, later.made, first.sources)

    def _keeping(self, columns: Ints) -> "Affine":
        kept = replace(self, factors=self.factors[..., columns], offsets=self.offsets[columns])
        if self.factors.ndim == 2:
            return kept
        sources = columns if self.sources is None else self.sources[columns]
        return replace(kept, shift=self.shift[columns], sources=sources)
