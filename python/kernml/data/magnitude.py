"""Statistics of numbers whose squares would overflow or vanish."""

import math

import numpy as np

from kernml.data.rows import without_zero_weights
from kernml.values import Floats


def unit_of(values: Floats) -> float:
    """A power of two near the largest finite magnitude. Dividing by it changes no digit."""
    largest = np.abs(values).max(initial=0.0, where=np.isfinite(values))
    return math.ldexp(0.5, math.frexp(largest)[1])


def mean_and_deviation(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The weighted mean and population deviation."""
    if weights is not None:
        values, weights, _ = without_zero_weights(values, weights / unit_of(weights))
    unit = unit_of(values)
    mean = np.average(scaled := values / unit, weights=weights)
    variance = np.average((scaled - mean) ** 2, weights=weights)
    return float(mean) * unit, math.sqrt(variance) * unit
