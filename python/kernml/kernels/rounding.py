"""How much of some numbers is rounding, so that no transform takes it for signal.

Every value is stored in 64 bits, but one that was made in 32 has only their precision.
"""

from dataclasses import field, fields, replace

import numpy as np
from numpy.typing import NDArray

from kernml._core.storage import Matrix
from kernml.data.magnitude import unit_of
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors
from kernml.linalg import dot
from kernml.run import Run
from kernml.values import Floats, Ints, record

EPSILON_32, EPSILON_64 = (float(np.finfo(kind).eps) for kind in (np.float32, np.float64))
_EXACT_IN_32_BITS = 2.0**24
_MOST_REMEMBERED = 1 << 16
"""Columns. Wider rows are sparse, and a number for each column would outweigh them."""
_NEGLIGIBLE = 1e-14
"""A share of a column's deviation that is lost in any algebra on the column."""


def had_32_bits(values: Floats) -> NDArray[np.bool_]:
    """For each column, whether it was rounded to 32 bits. Counts fit those too, but are exact."""
    with np.errstate(over="ignore"):
        fits = (values.astype(np.float32) == values).all(axis=0)
    is_count = (values == np.rint(values)) & (np.abs(values) <= _EXACT_IN_32_BITS)
    return np.asarray(fits & ~is_count.all(axis=0))


def all_had_32_bits(*parts: Floats) -> bool:
    return bool(had_32_bits(np.concatenate(parts)[:, None])[0])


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
    narrow: bool = False
    """Whether each value has only the precision of 32 bits."""

    def validate(self) -> None:
        super().validate()
        if self.rounding.shape != (self.width,):
            raise ValueError("Features: each column needs one rounding error")

    def take(self, columns: Ints) -> Features:
        plain = super().take(columns).fields()
        return RoundedFeatures(**plain, rounding=self.rounding[columns], narrow=self.narrow)

    def unpacked(self) -> Features:
        return _plain(self).unpacked() if self.packed else self


def _plain(features: RoundedFeatures) -> Features:
    return Features(**{it.name: getattr(features, it.name) for it in fields(Features)})


def rounding_of(
    features: Features, narrow: NDArray[np.bool_] | bool, mean: Floats, deviation: Floats
) -> Floats:
    """The size of each column's rounding errors as a share of its deviation, or 0 if it has none.
    The `narrow` columns had 32 bits."""
    narrow = narrow | (isinstance(features, RoundedFeatures) and features.narrow)
    errors = np.where(narrow, EPSILON_32, EPSILON_64) * np.hypot(mean, deviation)
    shares: Floats = np.divide(errors, deviation, out=np.zeros_like(errors), where=deviation > 0)
    if isinstance(features, RoundedFeatures):
        return np.maximum(shares, features.rounding)
    return shares


def remembering(features: Features, rounding: Floats) -> Features:
    """`features` with their `rounding`, if that matters."""
    if isinstance(features, RoundedFeatures):
        return replace(features, rounding=rounding, narrow=False)
    if rounding.max(initial=0) <= _NEGLIGIBLE:
        return features
    return RoundedFeatures(**features.fields(), rounding=rounding)


def after_scaling_rows(features: Features, matrix: Matrix) -> Features:
    """`features` for the rows of `matrix`, once each is multiplied by a number of its own."""
    if isinstance(features, RoundedFeatures) or features.width > _MOST_REMEMBERED:
        return features
    sample = matrix.take(np.arange(min(len(matrix), 4))).to_sparse()[2]
    if not all_had_32_bits(sample):
        return features
    return RoundedFeatures(**features.fields(), rounding=np.zeros(features.width), narrow=True)


def rounded_share(rows: Rows, weights: Floats, run: Run) -> float:
    """The share of the rows' variance that is rounding which a scaler has hidden."""
    if not (isinstance(rows, Vectors) and isinstance(rows.features, RoundedFeatures)):
        return 0.0
    mean, deviation, _, _ = rows.matrix.moments(weights, run)
    sizes = deviation / unit_of(deviation)
    errors = sizes * rounding_of(rows.features, False, mean, deviation)
    return dot(errors, errors) / (dot(sizes, sizes) or 1)


def eigenvalue_noise(size: float, narrow: bool, eigenvalues: Floats) -> float:
    """How large an eigenvalue can come from a kernel matrix that was stored with few digits.

    `size` is about the largest eigenvalue before any centring, and a `narrow` one had 32 bits.
    """
    noise = EPSILON_32 * size * narrow
    # Rounding gives eigenvalues of both signs. A lower one than this is an indefinite kernel's.
    below = -float(eigenvalues.min(initial=0))
    return max(noise, 2 * below) if below < 8 * EPSILON_32 * size else noise
