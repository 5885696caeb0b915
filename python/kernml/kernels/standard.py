"""Kernels that are a function of an inner product or a distance."""

from dataclasses import field, replace

import numpy as np

from kernml import checks
from kernml._core.kernel import Source, between_vectors
from kernml.data.rows import Rows
from kernml.data.vectors import numeric
from kernml.kernels.base import Kernel, Sides
from kernml.run import Run
from kernml.values import Floats, spec


@spec
class Linear(Kernel):
    """The data's own inner product; for precomputed data, the stored one."""

    def source(self, sides: Sides) -> Source:
        return sides.left.products(sides.right, sides.run)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return rows.squared_norms(run)


@spec
class SquaredDistance(Kernel):
    """The part of a Gaussian that every gamma shares."""

    base: Kernel

    def source(self, sides: Sides) -> Source:
        left = numeric(sides.left, "Gaussian").matrix
        right = None if sides.right is None else numeric(sides.right, "Gaussian").matrix
        return between_vectors("squared_distance", left, right, sides.run)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.zeros(len(rows))


@spec
class Gaussian(Kernel):
    """exp(-gamma * squared distance). `gamma=None` uses 1 / (the sum of the features' variances)."""

    gamma: float | None = None
    base: Kernel = field(default_factory=Linear)

    def validate(self) -> None:
        if self.gamma is not None:
            checks.positive(self, "gamma")

    @property
    def learns(self) -> bool:
        return self.gamma is None or self.base.learns

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        if self.gamma is not None:
            return self
        spread = float(numeric(rows, "Gaussian").matrix.moments(weights, run)[1].sum())
        return replace(self, gamma=1 / spread if spread else 1.0)

    def parts(self) -> tuple[Kernel, ...]:
        return (SquaredDistance(base=self.base),)

    def source(self, sides: Sides) -> Source:
        assert self.gamma is not None
        return sides.source(SquaredDistance(base=self.base)).exponential(self.gamma)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.ones(len(rows))
