"""Transforms that scale columns or rows."""

import math
from typing import Literal

import numpy as np

from kernml import checks
from kernml._core import features as core
from kernml._core.storage import Matrix
from kernml.affine import Affine
from kernml.data import Dataset
from kernml.data.packing import for_column_statistics
from kernml.data.rows import RowError
from kernml.data.vectors import Features, Vectors, numeric
from kernml.kernels.rounding import after_scaling_rows, had_32_bits, remembering, rounding_of
from kernml.run import Run
from kernml.transforms.numbers import FittedOnNumbers, OnNumbers
from kernml.values import Floats, record, spec

_NEAR = 100
"""A centre within so many of its scales can be subtracted after the division, at no real loss."""


@record
class Scaling(FittedOnNumbers):
    """A fitted `Standardize` or `Rescale`: x becomes `low + span * (x - center) / scale`."""

    by: "Standardize | Rescale"
    features: Features
    center: Floats
    """Each column's mean or minimum; zeros without the shift."""
    scale: Floats
    """Each column's deviation or range. It is 0 for a constant column, which becomes 0."""
    low: float = 0.0
    span: float = 1.0

    def validate(self) -> None:
        checks.instance(self, "by", (Standardize, Rescale), "a Standardize or a Rescale")
        if not self.center.shape == self.scale.shape == (self.features.width,):
            raise ValueError("Scaling: center and scale must have one number for each feature")

    @property
    def who(self) -> str:
        return type(self.by).__name__

    def of_numbers(self, data: Dataset, run: Run) -> Dataset:
        who = self.who
        matrix = self.features.align(data.rows, who)
        self._refuse_if_too_dense(matrix, who, run)
        scaled = core.scaled(matrix, self.center, self.scale, self.low, self.span, run)
        if found := scaled.first_non_finite():
            row, column, _ = found
            fault = "is so far from the training values that scaling it overflows"
            raise RowError(
                f"{who}: row", row, f" of {self.features.quoted(column)} {fault}", len(data)
            )
        return data.with_rows(Vectors(matrix=scaled, features=self.features))

    def _affine(self) -> Affine | None:
        if self.within is not None:
            return None
        zeros, varying = np.zeros(len(self.scale)), self.scale != 0
        with np.errstate(all="ignore"):
            factors = np.where(varying, self.span / self.scale, 0.0)
            shift = np.where(
                varying & (np.abs(self.center) > _NEAR * self.scale), self.center, zeros
            )
            offsets = np.where(varying, self.low - (self.center - shift) * factors, zeros)
        return Affine(self.features, shift, factors, offsets, self.features)

    def _refuse_if_too_dense(self, matrix: Matrix, who: str, run: Run) -> None:
        size = 8 * len(matrix) * matrix.width
        if not matrix.is_sparse or size <= run.memory_bytes:
            return
        varying = self.scale != 0
        if (self.low - self.span * (self.center[varying] / self.scale[varying])).any():
            raise MemoryError(
                f"{who}: shifting sparse data fills in its zeros, and {len(matrix):,} x "
                f"{matrix.width:,} values take {size / 2**20:,.0f} MB where memory_mb is "
                f"{run.memory_mb:,.0f}. Use {who}(shift=False), which keeps it sparse and gives "
                "the same distances; or Normalize(); or raise memory_mb"
            )

    def __repr__(self) -> str:
        constant = int((self.scale == 0).sum())
        note = f", {constant:,} of them constant" if constant else ""
        return f"{self.by!r} fitted on {self.features.width:,} features{note}"


def _measured(data: Dataset, who: str, run: Run) -> tuple[Features, list[Floats]]:
    vectors = for_column_statistics(data.rows, who, run)
    mean, deviation, low, high = vectors.matrix.moments(data.row_weights(who), run)
    too_wide = high / 2 - low / 2 > np.finfo(np.float64).max / 2
    if too_wide.any():
        name = vectors.features.quoted(int(too_wide.argmax()))
        raise ValueError(f"{who}: the range of {name} overflows 64-bit floats")
    rounding = rounding_of(vectors.features, had_32_bits(np.stack([low, high])), mean, deviation)
    return remembering(vectors.features, rounding), [mean, deviation, low, high]


@spec
class Standardize(OnNumbers[Scaling]):
    """Gives each column mean 0 and population deviation 1. A constant column becomes 0.

    `shift=False` only divides, so sparse data stays sparse and distances are the same.
    """

    shift: bool = True

    def validate(self) -> None:
        checks.one_of(self, "shift", (True, False))

    @property
    def reads_target(self) -> bool:
        return False

    def fit_numbers(self, data: Dataset, run: Run) -> Scaling:
        features, (mean, deviation, _, _) = _measured(data, "Standardize", run)
        center = mean if self.shift else np.zeros(features.width)
        return Scaling(by=self, features=features, center=center, scale=deviation)


@spec
class Rescale(OnNumbers[Scaling]):
    """Maps each column's training range to `low` .. `high`. A constant column becomes 0.

    `shift=False` only multiplies, so sparse data stays sparse and distances are the same.
    """

    low: float = -1
    high: float = 1
    shift: bool = True

    def validate(self) -> None:
        checks.finite(self, "low", "high")
        rule = f"above low ({self.low})"
        checks.number(self, "high", rule, lambda high: 0 < high - self.low < math.inf)
        checks.one_of(self, "shift", (True, False))

    @property
    def reads_target(self) -> bool:
        return False

    def fit_numbers(self, data: Dataset, run: Run) -> Scaling:
        features, (_, deviation, least, most) = _measured(data, "Rescale", run)
        return Scaling(
            by=self,
            features=features,
            center=least if self.shift else np.zeros(features.width),
            scale=np.where(deviation == 0, 0.0, most - least),
            low=float(self.low) if self.shift else 0.0,
            span=float(self.high - self.low),
        )


@record
class Normalization(FittedOnNumbers):
    """A fitted `Normalize`. It learns only which features there are."""

    by: "Normalize"
    features: Features

    def validate(self) -> None:
        checks.instance(self, "by", Normalize, "a Normalize")

    who = "Normalize"

    def of_numbers(self, data: Dataset, run: Run) -> Dataset:
        given = self.features.align(data.rows, "Normalize")
        matrix = core.normalized(given, self.by.norm, run)
        return data.with_rows(
            Vectors(matrix=matrix, features=after_scaling_rows(self.features, given))
        )

    def __repr__(self) -> str:
        return f"{self.by!r} fitted on {self.features.width:,} features"


@spec
class Normalize(OnNumbers[Normalization]):
    """Divides each row by its `"l2"`, `"l1"` or `"max"` norm. A row of zeros stays as it is."""

    norm: Literal["l1", "l2", "max"] = "l2"

    def validate(self) -> None:
        checks.one_of(self, "norm", ("l2", "l1", "max"))

    @property
    def learns(self) -> bool:
        return False

    def fit_numbers(self, data: Dataset, run: Run) -> Normalization:
        return Normalization(by=self, features=numeric(data.rows, "Normalize").features)
