"""Explicit features whose inner products approximate a kernel (Williams and Seeger, 2001)."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml import checks, linalg
from kernml._core import require_memory
from kernml._core.linear import Design
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.rows import RowError, Rows, numbered_as, without_zero_weights
from kernml.data.vectors import Features, Vectors
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.rounding import all_had_32_bits, eigenvalue_noise
from kernml.kernels.standard import Gaussian
from kernml.kernels.underflow import refuse_if_all_vanished
from kernml.learners.linear.inputs import Streamed
from kernml.machine import default_memory_mb
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run, current_run
from kernml.values import Floats, Ints, record, spec

MOST_COMPONENTS = 20_000
_ROUNDING = 1e-12
"""An eigenvalue below this share of the largest is mostly rounding, and is dropped."""
_HELD_SHARE = 0.5
"""Of the memory budget; the learner needs the rest."""


@record
class Landmarks(FittedTransform):
    """A fitted `Nystroem`. Its features are `landmark1`, `landmark2` and so on."""

    kernel: Kernel
    rows: Rows
    """The landmarks."""
    support: Ints
    """Their row numbers in the training data."""
    basis: Matrix
    """The inverse square root of their kernel matrix."""

    def validate(self) -> None:
        if not len(self.rows) == len(self.support) == len(self.basis) == self.basis.width > 0:
            raise ValueError("Landmarks: the basis does not match the landmarks")

    @property
    def features(self) -> Features:
        names = tuple(f"landmark{number + 1}" for number in range(len(self.rows)))
        return Features(width=len(names), names=names)

    def facts(self) -> Mapping[str, Any]:
        return {"components": len(self.rows)}

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows = Expanded(landmarks=self, rows=self.rows.align(data.rows, "Nystroem"))
        fits = rows.size_mb <= _HELD_SHARE * run.memory_mb
        return data.with_rows(rows.computed(run) if fits else rows)

    def __repr__(self) -> str:
        count = len(self.rows)
        return f"Nystroem: {count:,} landmark{'s' * (count != 1)} of {self.kernel!r}"


@record
class Expanded(Streamed):
    """Nystroem features that do not fit in `memory_mb`, held as the rows that they come from."""

    landmarks: Landmarks
    rows: Rows

    kind = "vectors"

    @property
    def features(self) -> Features:
        return self.landmarks.features

    @property
    def size_mb(self) -> float:
        return 8 * len(self) * len(self.landmarks.rows) / 2**20

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Self:
        return replace(self, rows=self.rows.take(rows))

    def design(self, run: Run) -> Design:
        fitted = self.landmarks
        sides = Sides(self.rows, fitted.rows, run.part(0, 0))
        return Design(fitted.basis, fitted.kernel.source(sides))

    def computed(self, run: Run) -> Vectors:
        matrix = self.design(run).features(run)
        if found := matrix.first_non_finite():
            raise RowError(
                "Nystroem: kernel overflow; row", found[0], " has too large values", len(self)
            )
        return Vectors(matrix=matrix, features=self.features)

    def validated(self, who: str) -> Vectors:
        run = current_run()
        if self.size_mb > 2 * max(run.memory_mb, default_memory_mb()):
            raise MemoryError(
                f"{who} needs all of Nystroem's features at once, {self.size_mb:,.0f} MB; put "
                "LinearSVM, LinearSVR or Logistic straight after it, or use fewer components"
            )
        return self.computed(run)

    def summary(self) -> str:
        return f"{len(self.landmarks.rows):,} features, computed when needed"

    def to_numpy(self) -> Floats:
        return self.validated("to_numpy").to_numpy()

    def to_frame(self) -> pl.DataFrame:
        return self.validated("to_polars").to_frame()


@spec
class Nystroem(Transform[Landmarks]):
    """Describes rows of any kind by `components` features whose inner products approximate
    `kernel`, so that a linear learner after it stands in for a kernel machine on millions of rows.

    The features come from kernel values against landmarks: training rows drawn with `seed`, in
    proportion to their weights. With no more rows than `components`, all are landmarks, and the
    training rows' inner products are exact. Features that do not fit in `memory_mb` are not
    stored; the linear learners recompute them a block at a time.
    """

    kernel: Kernel = field(default_factory=Gaussian, kw_only=False)
    components: int = field(default=100, kw_only=False)
    seed: int = 0

    def validate(self) -> None:
        checks.instance(self, "kernel", Kernel, "a kernel such as Gaussian()")
        checks.whole(self, "components")
        checks.whole(self, "seed", 0)

    @property
    def reads_target(self) -> bool:
        return False

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Landmarks:
        rows, weights = data.rows.validated("Nystroem"), data.row_weights("Nystroem")
        rows, weights, numbers = without_zero_weights(rows, weights)
        if min(self.components, len(numbers)) > MOST_COMPONENTS:
            raise ValueError(
                f"Nystroem: components must be at most {MOST_COMPONENTS:,}, got {self.components}"
            )
        kernel = self.kernel.fitted(rows, weights, run.part(0, 0))
        drawn = _drawn(weights, self.components, self.seed)
        landmarks, size, quiet = rows.take(drawn), len(drawn), run.part(0, 0)
        require_memory(32 * size * size, f"Nystroem: {size:,} components (ask for fewer)")
        gram = kernel.source(Sides(landmarks, None, quiet)).matrix(run.part(0, 0.1), symmetric=True)
        if not all(np.isfinite(gram[span]).all() for span in linalg.blocks(size, size, quiet)):
            raise ValueError("Nystroem: kernel overflow; scale the features (Standardize)")
        refuse_if_all_vanished("Nystroem", landmarks, gram.diagonal())
        return Landmarks(
            kernel=kernel,
            rows=landmarks.detached(quiet),
            support=numbers[drawn],
            basis=_inverse_root(gram, run.part(0.1, 1)),
        )

    def fit_apply(self, data: Dataset, train: Ints | None, run: Run) -> tuple[Landmarks, Dataset]:
        with numbered_as(train, len(data)):
            fitted = self.fit(data if train is None else data.take(train), run.part(0, 0.1))
        return fitted, fitted.apply(data, run.part(0.1, 1))

    def __repr__(self) -> str:
        seed = f", seed={self.seed}" if self.seed else ""
        return f"Nystroem({self.kernel!r}, components={self.components}{seed})"


def _drawn(weights: Floats, count: int, seed: int) -> Ints:
    """Without replacement: the rows whose exponential clocks, run at their weights, ring first."""
    if count >= len(weights):
        return np.arange(len(weights))
    clocks = np.random.default_rng(seed).exponential(size=len(weights))
    if weights.min() < weights.max():
        clocks = np.log(clocks) - np.log(weights)
    return np.sort(np.argpartition(clocks, count)[:count])


def _inverse_root(gram: Floats, run: Run) -> Matrix:
    narrow, size, last = all_had_32_bits(gram[0], gram.diagonal()), len(gram), run.part(0.85, 1)

    def above_rounding(values: Floats) -> NDArray[np.bool_]:
        largest = float(np.abs(values).max())
        return values > max(_ROUNDING * largest, eigenvalue_noise(largest, narrow, values))

    values, halves = linalg.eigenpairs(gram, run.part(0, 0.85), above_rounding)
    for span in linalg.blocks(len(values), size, last.part(0, 0)):
        halves[:, span] *= values[span] ** -0.25
    return linalg.as_matrix(linalg.gram(halves.T, last), last.part(1, 1))
