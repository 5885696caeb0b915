"""Functions that are weighted sums of kernel values against a few rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernml._core import svm
from kernml._core.linalg import product, shifted
from kernml._core.storage import Matrix
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.kernels import Kernel, Linear
from kernml.kernels.base import Sides, Sums
from kernml.run import Run, current_run
from kernml.values import Floats, Ints, Value, record

_BATCH_VALUES = 1 << 22
_LEAST_BATCH = 16
_OTHER_ROW_VALUES = 256
_MOST_WIDTH_PER_ENTRY = 40
_MOST_PRIMAL_WEIGHTS = 1 << 24


@record
class Expansion(Value):
    """For each output, Σ coefficient · kernel(row, x) + intercept."""

    kernel: Kernel
    """Fitted."""
    rows: Rows
    """Validated and detached."""
    coefficients: Matrix
    """Rows by outputs, dense or sparse."""
    intercepts: Floats
    error: float = 0.0
    """What a sum may be off by, which lets a large prediction use 32-bit kernel values."""
    origin: Floats | None = None
    """For a linear kernel whose coefficients add up to zero: a point near the rows. The weights
    are summed about it, which loses no digits."""

    def validate(self) -> None:
        shape = (len(self.coefficients), self.coefficients.width)
        if shape != (len(self.rows), len(self.intercepts)):
            raise ValueError(
                f"Expansion: {shape[0]} x {shape[1]} coefficients for {len(self.rows)} rows "
                f"and {len(self.intercepts)} outputs"
            )
        width = self.rows.matrix.width if isinstance(self.rows, Vectors) else None
        if self.origin is not None and self.origin.shape != (width,):
            raise ValueError("Expansion: its origin does not fit its rows")

    def values(self, rows: Rows, who: str, run: Run) -> Floats:
        """New rows by outputs."""
        return np.concatenate(list(self.batches(rows, who, run)))

    def batches(self, rows: Rows, who: str, run: Run) -> Iterator[Floats]:
        """`values` a stretch of rows at a time, in a fixed amount of memory."""
        new, weights = self.rows.align(rows, who), self._collapsed(run)
        size = self._batch_size(new, run)
        count = max(-(-len(new) // size), 1)
        for number in range(count):
            batch, step = new, run
            if count > 1:
                start, end = (len(new) * edge // count for edge in (number, number + 1))
                batch, step = new.take(np.arange(start, end)), run.step(number, count)
            if weights is not None and isinstance(batch, Vectors):
                matrix = batch.matrix
                if matrix.width != len(weights):
                    # Features that training never saw have no weight.
                    matrix = matrix.columns(np.arange(len(weights)))
                sums = product(matrix, weights, step)
            elif self._summed is not None:
                sums = self._summed(batch, step)
            else:
                source = self.kernel.source(Sides(self.rows, batch, step))
                sums = source.weighted_sums(self.coefficients, step, self.error)
            sums += self.intercepts
            if not np.isfinite(sums).all():
                raise ValueError(f"{who}: kernel overflow; a new row's values are too large")
            yield sums

    def terms(self) -> Iterator[tuple[Ints, Floats]]:
        """For each output, the rows that have a coefficient, and those coefficients."""
        starts, outputs, values = self.coefficients.to_sparse()
        order = np.argsort(outputs, kind="stable")
        rows = np.repeat(np.arange(len(self.rows)), np.diff(starts))[order]
        edges = np.searchsorted(outputs[order], np.arange(1, len(self.intercepts)))
        return zip(np.split(rows, edges), np.split(values[order], edges), strict=True)

    def primal_weights(self, who: str) -> Floats:
        """Outputs by features, which only the linear kernel on vectors has."""
        if not (isinstance(self.kernel, Linear) and isinstance(self.rows, Vectors)):
            raise AttributeError(
                f"{who}: only a linear kernel on vectors has weights, and this is "
                f"{self.kernel!r} on {self.rows.kind}; see support and coefficients"
            )
        weights = self._weights(current_run().without_cutoff())
        return self.rows.features.unpack(np.ascontiguousarray(weights.T))

    def solved_about(self, origin: Floats, run: Run) -> "Expansion":
        """This expansion, if its intercepts were found for the rows less `origin`."""
        moved = replace(self, origin=origin)
        shifts = (origin[:, None] * moved._weights(run)).sum(axis=0)
        return replace(moved, intercepts=self.intercepts - shifts)

    @cached_property
    def _summed(self) -> Sums | None:
        return self.kernel.summed(self.rows, self.coefficients, current_run().part(0, 0))

    def _weights(self, run: Run) -> Floats:
        assert isinstance(self.rows, Vectors)
        matrix = self.rows.matrix
        centred = matrix if self.origin is None else shifted(matrix, self.origin, run)
        return svm.primal_weights(centred, self.coefficients, run.part(0, 0))

    def _collapsed(self, run: Run) -> Floats | None:
        """A linear kernel's sums as weights, features by outputs, unless those are too many."""
        if not (isinstance(self.kernel, Linear) and isinstance(self.rows, Vectors)):
            return None
        are_few = self.rows.matrix.width * len(self.intercepts) <= _MOST_PRIMAL_WEIGHTS
        return self._weights(run) if are_few or self.origin is not None else None

    def _batch_size(self, new: Rows, run: Run) -> int:
        if len(new) <= _LEAST_BATCH:
            return _LEAST_BATCH
        per_row = _OTHER_ROW_VALUES
        if isinstance(new, Vectors) and isinstance(self.rows, Vectors):
            entries = max(side.matrix.entries // max(len(side), 1) for side in (new, self.rows))
            per_row = min(new.matrix.width, _MOST_WIDTH_PER_ENTRY * entries)
        values = min(_BATCH_VALUES, run.memory_bytes // 16)
        return max(values // (per_row + len(self.intercepts) + 8), _LEAST_BATCH)
