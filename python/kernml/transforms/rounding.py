"""How much of some numbers is rounding, so that no transform takes it for signal.

Every value is stored in 64 bits, but one that was made in 32 has only their precision.
"""

from dataclasses import field, replace

import numpy as np
from numpy.typing import NDArray

from kernml.data.vectors import Features
from kernml.values import Floats, Ints, record

EPSILON_32, EPSILON_64 = (float(np.finfo(kind).eps) for kind in (np.float32, np.float64))
_EXACT_IN_32_BITS = 2.0**24
_NEGLIGIBLE = 1e-14
"""A share of a column's deviation that is lost in any algebra on the column."""


def had_32_bits(values: Floats) -> NDArray[np.bool_]:
    """For each column, whether it was rounded to 32 bits. Counts fit those too, but are exact."""
    with np.errstate(over="ignore"):
        fits = (values.astype(np.float32) == values).all(axis=0)
    is_count = (values == np.rint(values)) & (np.abs(values) <= _EXACT_IN_32_BITS)
    return np.asarray(fits & ~is_count.all(axis=0))


def as_written(values: Floats) -> Floats:
    """`values`, with those that are the decimal text of a 32-bit number turned into that number."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return np.where(narrow.astype(str).astype(np.float64) == values, narrow, values)


@record
class RoundedFeatures(Features):
    """Features whose values no longer show how they were rounded, since a scaler changed them."""

    rounding: Floats = field(repr=False)
    """The size of each column's rounding errors, as a share of its deviation."""

    def validate(self) -> None:
        super().validate()
        if self.rounding.shape != (self.width,):
            raise ValueError("Features: each column needs one rounding error")

    def take(self, columns: Ints) -> Features:
        return RoundedFeatures(**super().take(columns).fields(), rounding=self.rounding[columns])

    def unpacked(self) -> Features:
        return _plain(self).unpacked() if self.packed else self


def _plain(features: RoundedFeatures) -> Features:
    return Features(**{name: it for name, it in features.fields().items() if name != "rounding"})


def rounding_of(
    features: Features, narrow: NDArray[np.bool_] | bool, mean: Floats, deviation: Floats
) -> Floats:
    """The size of each column's rounding errors as a share of its deviation, or 0 if it has none.
    The `narrow` columns had 32 bits."""
    errors = np.where(narrow, EPSILON_32, EPSILON_64) * np.hypot(mean, deviation)
    shares: Floats = np.divide(errors, deviation, out=np.zeros_like(errors), where=deviation > 0)
    if isinstance(features, RoundedFeatures):
        return np.maximum(shares, features.rounding)
    return shares


def remembering(features: Features, rounding: Floats) -> Features:
    """`features` with their `rounding`, if that matters."""
    if isinstance(features, RoundedFeatures):
        return replace(features, rounding=rounding)
    if rounding.max(initial=0) <= _NEGLIGIBLE:
        return features
    return RoundedFeatures(**features.fields(), rounding=rounding)


def eigenvalue_noise(size: float, entries: Floats, eigenvalues: Floats) -> float:
    """How large an eigenvalue can come from a kernel matrix that was stored with few digits.

    `size` is about the largest eigenvalue before any centring, and `entries` some of its values.
    """
    noise = EPSILON_32 * size * bool(had_32_bits(entries.reshape(-1, 1))[0])
    # Rounding gives eigenvalues of both signs. A lower one than this is an indefinite kernel's.
    below = -float(eigenvalues.min(initial=0))
    return max(noise, 2 * below) if below < 8 * EPSILON_32 * size else noise
