"""A kernel that the user computes."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from kernml._core import composed
from kernml._core.kernel import Source
from kernml.data.objects import Objects
from kernml.data.pairs import Pairs
from kernml.data.precomputed import largest_magnitude
from kernml.data.rows import Rows
from kernml.data.sequences import Sequences
from kernml.data.vectors import Vectors
from kernml.data.views import Views
from kernml.kernels.base import Kernel, Sides, as_source, in_turn, wrong_kind
from kernml.run import Run
from kernml.values import Floats, Ints, record

_ASYMMETRY = 2e-5
_BLOCK = 256
_DIAGONAL_BLOCK = 16


@record
class Custom(Kernel):
    """A kernel from `function(a, b)`, which takes two blocks of rows and returns their matrix.

    A block of vectors is a numpy matrix; of objects or sequences, a list; of views, a dict of
    blocks; of pairs, two blocks. Values are kept, and so computed once, while they fit in
    `memory_mb`. What the function raises reaches the caller. `time_limit` is seen between calls.
    """

    function: Callable[[Any, Any], Any] = field(kw_only=False)

    def validate(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Custom: expected a function of two blocks, got {self.function!r}")

    def source(self, sides: Sides) -> Source:
        left, run = sides.left, sides.run
        right = left if sides.right is None else sides.right
        # An array and its copy in the core must both fit, with room for the solver's cache.
        if 32 * len(left) * len(right) <= run.memory_bytes:
            return as_source(self._matrix(left, sides.right, run))

        def block(rows: Ints, columns: Ints) -> Floats:
            return self._values(left.take(rows), right.take(columns))

        largest = max(map(largest_magnitude, sides.diagonals(self)))
        return composed.callback(block, (len(left), len(right)), largest)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        values = np.empty(len(rows))
        for span, block in in_turn(_blocks(rows, _DIAGONAL_BLOCK), run):
            values[span] = self._symmetric(block, span.start).diagonal()
        return values

    def _matrix(self, left: Rows, right: Rows | None, run: Run) -> Floats:
        columns = _blocks(left if right is None else right, _BLOCK)
        values = np.empty((len(left), len(left if right is None else right)))
        for number, (span, block) in enumerate(columns if right is None else _blocks(left, _BLOCK)):
            if right is None:
                values[span, span] = self._symmetric(block, span.start)
            for other_span, other in columns[:number] if right is None else columns:
                run.check()
                values[span, other_span] = self._values(block, other)
                if right is None:
                    values[other_span, span] = values[span, other_span].T
        return values

    def _symmetric(self, rows: Rows, first: int) -> Floats:
        values = self._values(rows, rows)
        errors = np.abs(values - values.T)
        if errors.max() > _ASYMMETRY * largest_magnitude(values):
            i, j = np.unravel_index(errors.argmax(), errors.shape)
            raise ValueError(
                f"{self!r} is not symmetric: it gives {values[i, j]} for the rows {first + i} and "
                f"{first + j}, but {values[j, i]} the other way round"
            )
        return 0.5 * values + 0.5 * values.T

    def _values(self, left: Rows, right: Rows) -> Floats:
        result = self.function(*self._arguments(left, right))
        values = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
        if values.shape != (len(left), len(right)) or values.dtype.kind not in "biuf":
            got = repr(result) if values.ndim == 0 else f"{values.dtype} of shape {values.shape}"
            raise ValueError(
                f"{self!r}: for blocks of {len(left)} and {len(right)} rows the function must "
                f"return a {len(left)} x {len(right)} matrix of numbers, got {got:.60}"
            )
        if not np.isfinite(values).all():
            bad = values[~np.isfinite(values)][0]
            raise ValueError(f"{self!r}: the function must return finite values, got {bad}")
        return values.astype(np.float64)

    def _arguments(self, left: Rows, right: Rows) -> tuple[Any, Any]:
        match left, right:
            case Objects(), Objects():
                return list(left.items), list(right.items)
            case Sequences(), Sequences():
                return list(left.strings), list(right.strings)
            case Vectors(), Vectors():
                # New rows may have features that the training rows lack.
                width = max(left.matrix.width, right.matrix.width)
                return _dense(left, width), _dense(right, width)
            case Views(), Views():
                own = dict(left)
                blocks = [self._arguments(own[name], part) for name, part in right]
                a, b = (
                    dict(zip(right.names, side, strict=True)) for side in zip(*blocks, strict=True)
                )
                return a, b
            case Pairs(), Pairs():
                firsts = self._arguments(left.items.take(left.left), right.items.take(right.left))
                seconds = self._arguments(
                    left.items.take(left.right), right.items.take(right.right)
                )
                return (firsts[0], seconds[0]), (firsts[1], seconds[1])
        raise wrong_kind(self, left, "rows to hand to its function")

    def _name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def __hash__(self) -> int:
        # A callable object need not be hashable itself.
        return hash(self._name())

    def __repr__(self) -> str:
        return f"Custom({self._name()})"


def _dense(rows: Vectors, width: int) -> Floats:
    values = rows.matrix.to_dense()
    missing = width - values.shape[1]
    return np.pad(values, ((0, 0), (0, missing))) if missing else values


def _blocks(rows: Rows, size: int) -> list[tuple[slice, Rows]]:
    spans = [slice(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]
    return [(span, rows.take(np.arange(span.start, span.stop))) for span in spans]
