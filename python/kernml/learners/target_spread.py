"""The unit in which a regression's default settings are measured."""

import numpy as np

from kernml.data.magnitude import mean_and_deviation
from kernml.values import Floats, Ints

EPSILON = 0.1
"""The default half-width of the tube, in spreads."""
_QUARTILES_APART = 1.35
"""In deviations of a normal distribution."""
_SHARES = np.array([0.25, 0.75])[:, None] + [-1e-12, 1e-12]
"""A quartile that falls between two values is their mean, however the weights' sums round."""
_ROUNDING = 1e-14
_WILD = 1000


def target_spread(values: Floats, weights: Floats) -> float:
    """The weighted interquartile range / 1.35, or the deviation where that is 0, or else the size
    of a constant target. Every weight must be positive."""
    if weights.min() == weights.max():
        ordered, totals = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, totals = values[order], np.cumsum(weights[order] / weights.max())
    if ordered[0] == ordered[-1]:
        return abs(float(ordered[0])) or 1.0
    spread = float(_between(ordered[np.searchsorted(totals, _SHARES * totals[-1])]))
    if spread:
        return spread
    # Half the rows share one value. Among the others, a few wild ones must not set the unit.
    distances = np.abs(values / 2 - ordered[np.searchsorted(totals, totals[-1] / 2)] / 2)
    apart = distances > 0
    shares = np.maximum(weights[apart] / weights.max(), 1e-300)
    usual = np.quantile(distances[apart], 0.5, weights=shares, method="inverted_cdf")
    kept = distances / _WILD <= usual
    return mean_and_deviation(values[kept], weights[kept])[1]


def spreads_without(values: Floats, weights: Floats, left_out: Ints) -> Floats:
    """`target_spread` without each of the rows `left_out` in turn; 0 where the quartiles meet."""
    order = np.argsort(values)
    shares = weights / weights.max()
    totals, own = np.cumsum(shares[order]), shares[left_out, None, None]
    wanted = _SHARES * (totals[-1] - own)
    is_past = np.searchsorted(totals, wanted) >= np.argsort(order)[left_out, None, None]
    places = np.searchsorted(totals, wanted + own * is_past)
    return _between(values[order][np.minimum(places, len(values) - 1)])


def _between(quartiles: Floats) -> Floats:
    """From the values on either side of the lower and of the upper quartile."""
    low, high = np.moveaxis((quartiles / 4).sum(axis=-1), -1, 0)
    is_apart = high - low > _ROUNDING * np.maximum(np.abs(low), np.abs(high))
    return np.where(is_apart, (high - low) * (2 / _QUARTILES_APART), 0.0)
