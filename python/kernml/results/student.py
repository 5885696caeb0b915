"""Student's t distribution, for whole degrees of freedom (Abramowitz and Stegun, 26.7.3 and 4)."""

import math

import numpy as np

_BISECTIONS = 60


def _within(angle: float, degrees: int) -> float:
    """The probability that |t| is below √degrees · tan(angle)."""
    sine, cosine, is_odd = math.sin(angle), math.cos(angle), degrees % 2
    powers = np.arange(2 + is_odd, degrees - 1, 2)
    series = 1 + float(np.cumprod((powers - 1) / powers * cosine**2).sum())
    if not is_odd:
        return sine * series
    return 2 / math.pi * (angle + sine * cosine * series * (degrees > 1))


def two_sided_p(t: float, degrees: int) -> float:
    return max(1 - _within(math.atan(abs(t) / math.sqrt(degrees)), degrees), 0.0)


def half_width(level: float, degrees: int) -> float:
    """The t that this share of the distribution lies within."""
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, degrees) < level else (low, middle)
    return math.sqrt(degrees) * math.tan(low)
