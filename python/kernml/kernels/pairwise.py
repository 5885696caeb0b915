"""Kernels between pairs."""

from dataclasses import field, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from kernml import checks
from kernml._core import composed
from kernml._core.kernel import Source
from kernml.data.pairs import Pairs
from kernml.data.rows import Rows
from kernml.kernels.base import Kernel, Sides, as_source, check_operands, in_turn, of_kind
from kernml.kernels.standard import Linear
from kernml.run import Run
from kernml.values import Floats, spec

Pairing: TypeAlias = Literal["tensor", "sum", "ordered"]

_DIAGONAL_BLOCK = 64


@spec
class Pairwise(Kernel):
    """A kernel between the pairs (a, b) and (c, d), from a kernel k between their items.

    - `"tensor"`: k(a, c) k(b, d) + k(a, d) k(b, c)
    - `"sum"`: k(a, c) + k(b, d) + k(a, d) + k(b, c)
    - `"ordered"`: k(a, c) + k(b, d), for pairs whose order matters
    """

    base: Kernel = field(default_factory=Linear, kw_only=False)
    how: Pairing = "tensor"

    def validate(self) -> None:
        checks.one_of(self, "how", get_args(Pairing))
        check_operands(self)

    def operands(self) -> tuple[Kernel, ...]:
        return (self.base,)

    def parts(self) -> tuple[Kernel, ...]:
        # The base compares items, which are not the rows that a search stores values for.
        return ()

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        pairs = self._pairs(rows)
        return replace(self, base=self.base.fitted(pairs.items, pairs.item_weights(weights), run))

    def source(self, sides: Sides) -> Source:
        left = self._pairs(sides.left)
        right = left if sides.right is None else self._pairs(sides.right)
        run = sides.run.part(0, 0)
        items = self.base.source(Sides(left.items, None if right is left else right.items, run))
        values = len(left.items) * len(right.items)
        if values <= min(len(left) * len(right), run.memory_bytes // 64):
            items = as_source(items.matrix(run))
        return composed.between_pairs(
            items, self.how, (left.left, left.right), (right.left, right.right)
        )

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        pairs = self._pairs(rows)
        own = self.base.diagonal(pairs.items, run)
        first, second = own[pairs.left], own[pairs.right]
        if self.how == "ordered":
            return first + second
        across = self._within_pairs(pairs, run.part(0, 0))
        return first * second + across**2 if self.how == "tensor" else first + second + 2 * across

    def _within_pairs(self, pairs: Pairs, run: Run) -> Floats:
        """The base's value between the two items of each pair."""
        across = np.zeros(len(pairs))
        if len(pairs):
            items = self.base.source(Sides(pairs.items, None, run))
            for start in in_turn(range(0, len(pairs), _DIAGONAL_BLOCK), run):
                block = slice(start, start + _DIAGONAL_BLOCK)
                across[block] = items.matrix(run, pairs.left[block], pairs.right[block]).diagonal()
        return across

    def _pairs(self, rows: Rows) -> Pairs:
        return of_kind(self, rows, Pairs, "pairs").compact()
