"""Functions that are weighted sums of kernel values against a few rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernml._core import svm
from kernml._core.linalg import shifted
from kernml._core.predict import Machines
from kernml._core.storage import Matrix
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors
from kernml.kernels import Kernel, Linear
from kernml.kernels.base import Sides, Sums
from kernml.kernels.standard import formula_of
from kernml.predictor import Predictor, preparing
from kernml.run import Run
from kernml.values import Floats, Ints, Value, prepared, record

_BATCH_VALUES = 1 << 22
_LEAST_BATCH = 16
_OTHER_ROW_VALUES = 256
_MOST_WIDTH_PER_ENTRY = 40
_MOST_PRIMAL_WEIGHTS = 1 << 24
_MANY_OUTPUTS = 64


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

    @prepared
    def predictor(self) -> Predictor | None:
        """The sums in a prepared form, which the standard kernels on vectors have."""
        rows, formula = self.rows, formula_of(self.kernel)
        if not isinstance(rows, Vectors) or formula is None:
            return None
        if self._has_weights:
            return Predictor.linear(rows.features, self._weights(preparing()), self.intercepts)
        kernel = (formula, rows.matrix, self.error)
        machines = Machines.of(self.coefficients, self.intercepts, preparing(), kernel)
        return machines and Predictor(rows.features, machines=machines)

    @prepared
    def _of_values(self) -> Predictor | None:
        """The sums of kernel values that a source has computed, where there are many sums."""
        if len(self.intercepts) < _MANY_OUTPUTS or not len(self.rows):
            return None
        machines = Machines.of(self.coefficients, self.intercepts, preparing())
        return machines and Predictor(Features(width=len(self.rows)), machines=machines)

    @prepared
    def _summed(self) -> Sums | None:
        return self.kernel.summed(self.rows, self.coefficients, preparing())

    def values(self, rows: Rows, who: str, run: Run) -> Floats:
        """New rows by outputs."""
        first, *others = self.batches(rows, who, run)
        return np.concatenate([first, *others]) if others else first

    def batches(self, rows: Rows, who: str, run: Run) -> Iterator[Floats]:
        """`values` a stretch of rows at a time, in a fixed amount of memory."""
        new = self.rows.align(rows, who)
        count = max(-(-len(new) // self._batch_size(new, run)), 1)
        for number in range(count):
            batch, step = new, run
            if count > 1:
                start, end = (len(new) * edge // count for edge in (number, number + 1))
                batch, step = new.take(np.arange(start, end)), run.step(number, count)
            if (sums := self._sums(batch, step)) is None:
                raise ValueError(f"{who}: kernel overflow; a new row's values are too large")
            yield sums

    def _sums(self, rows: Rows, run: Run) -> Floats | None:
        """None if they are not finite."""
        if isinstance(rows, Vectors) and (predictor := self.predictor) is not None:
            matrix, width = rows.matrix, predictor.features.width
            if self._has_weights and matrix.width != width:
                # Features that training never saw have no weight.
                matrix = matrix.columns(np.arange(width))
            sums = predictor.values(matrix, run) if matrix.width == width else None
            if sums is not None or self._has_weights:
                return sums
        if self._summed is not None:
            sums = self._summed(rows, run) + self.intercepts
            return sums if np.isfinite(sums).all() else None
        source = self.kernel.source(Sides(self.rows, rows, run))
        if (of_values := self._of_values) is not None and of_values.machines is not None:
            values = source.matrix(run.part(0, 0.5), of_values.machines.order)
            return of_values.values(values.T, run.part(0.5, 1))
        sums = source.weighted_sums(self.coefficients, run, self.error) + self.intercepts
        return sums if np.isfinite(sums).all() else None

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
        weights = self._weights(preparing())
        return self.rows.features.unpack(np.ascontiguousarray(weights.T))

    def solved_about(self, origin: Floats, run: Run) -> "Expansion":
        """This expansion, if its intercepts were found for the rows less `origin`."""
        moved = replace(self, origin=origin)
        shifts = (origin[:, None] * moved._weights(run)).sum(axis=0)
        return replace(moved, intercepts=self.intercepts - shifts)

    def _weights(self, run: Run) -> Floats:
        assert isinstance(self.rows, Vectors)
        matrix = self.rows.matrix
        centred = matrix if self.origin is None else shifted(matrix, self.origin, run)
        return svm.primal_weights(centred, self.coefficients, run.part(0, 0))

    @property
    def _has_weights(self) -> bool:
        """Whether the sums are those of a linear kernel, whose weights are few enough to hold."""
        if not (isinstance(self.kernel, Linear) and isinstance(self.rows, Vectors)):
            return False
        count = self.rows.matrix.width * len(self.intercepts)
        return count > 0 and (count <= _MOST_PRIMAL_WEIGHTS or self.origin is not None)

    def _batch_size(self, new: Rows, run: Run) -> int:
        if len(new) <= _LEAST_BATCH:
            return _LEAST_BATCH
        per_row = _OTHER_ROW_VALUES
        if isinstance(new, Vectors) and isinstance(self.rows, Vectors):
            entries = max(side.matrix.entries // max(len(side), 1) for side in (new, self.rows))
            per_row = min(new.matrix.width, _MOST_WIDTH_PER_ENTRY * entries)
        if len(self.intercepts) >= _MANY_OUTPUTS and not self._has_weights:
            per_row += len(self.rows)
        values = min(_BATCH_VALUES, run.memory_bytes // 16)
        return max(values // (per_row + len(self.intercepts) + 8), _LEAST_BATCH)
