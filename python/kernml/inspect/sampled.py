"""Shapley values of any function: over all subsets of a few players, or else from random orders,
each paired with its reverse."""

import math
from collections.abc import Callable

import numpy as np

from kernml.data import Dataset
from kernml.inspect.pool import Pool
from kernml.linalg import blocks
from kernml.run import Run
from kernml.values import Floats, Ints

Function = Callable[[Dataset, Run], Floats]

_PAIRS = 200
"""Of orders for a row; at least two for each background row, so that their spread shows."""
_MOST_PLAYERS = 2000


def sampled_values(function: Function, pool: Pool, seed: int, run: Run) -> tuple[Floats, Floats]:
    """The rows to explain by players, and each row's largest standard error."""
    players, count = pool.varying(), len(pool) - pool.background
    if len(players) > _MOST_PLAYERS:
        raise ValueError(
            f"explain: this model's values must be sampled, which takes at most {_MOST_PLAYERS:,} "
            f"columns that vary, got {len(players):,}; see importance(), or select features first"
        )
    values, errors = np.zeros((count, len(pool.names))), np.zeros(count)
    repeats = max(-(-_PAIRS // pool.background), 2)
    is_enumerated = 2 ** len(players) <= 4 * repeats * len(players) + 256
    for at in range(count if len(players) else 0):
        game = _Game(function, pool, players, pool.background + at, run.step(at, count))
        if is_enumerated:
            values[at, players] = game.enumerated()
        else:
            # Each row has the same orders, so its values do not depend on the others.
            values[at, players], errors[at] = game.sampled(repeats, np.random.default_rng(seed))
    return values, errors


class _Game:
    def __init__(self, function: Function, pool: Pool, players: Ints, row: int, run: Run) -> None:
        self.function, self.pool, self.players, self.row, self.run = (
            function,
            pool,
            players,
            row,
            run,
        )

    def _worths(self, count: int, part: Callable[[Ints], tuple[Ints, Ints]]) -> Floats:
        """Of `count` coalitions. `part` gives some of their background rows, and their members."""
        worths = np.empty(count)
        for span in blocks(count, len(self.pool.owners), self.run):
            others, members = part(np.arange(span.start, span.stop))
            sources = np.full((len(others), len(self.pool.names)), self.row)
            sources[:, self.players] = np.where(members, self.row, others[:, None])
            worths[span] = self.function(self.pool.mixed(sources), self.run.part(0, 0))
        return worths

    def enumerated(self) -> Floats:
        size, background = len(self.players), self.pool.background
        members = np.arange(2**size)[:, None] >> np.arange(size) & 1
        worths = self._worths(
            len(members) * background, lambda at: (at % background, members[at // background])
        )
        worths = self.pool.mean(worths.reshape(-1, background).T)
        shares = np.array([0, *(1 / (size * math.comb(size - 1, it)) for it in range(size)), 0])
        sizes = members.sum(axis=1, keepdims=True)
        factors = np.where(members, shares[sizes], -shares[sizes + 1])
        return np.asarray((factors * (worths - worths[0])[:, None]).sum(axis=0))

    def sampled(self, repeats: int, random: np.random.Generator) -> tuple[Floats, float]:
        size, background = len(self.players), self.pool.background
        ranks = (
            random.random((background * repeats, len(self.pool.names)))[:, self.players]
            .argsort()
            .argsort()
        )
        ranks = np.stack([ranks, size - 1 - ranks], axis=1).reshape(-1, size)

        def part(at: Ints) -> tuple[Ints, Ints]:
            order, joined = np.divmod(at, size + 1)
            return order // (2 * repeats), ranks[order] < joined[:, None]  # type: ignore[return-value]

        gains = np.diff(self._worths(len(ranks) * (size + 1), part).reshape(len(ranks), -1))
        pairs = (
            np.take_along_axis(gains, ranks, axis=1)
            .reshape(background, repeats, 2, size)
            .mean(axis=2)
        )
        variances = self.pool.mean(pairs.var(axis=1, ddof=1) * self.pool.shares[:, None]) / repeats
        return self.pool.mean(pairs.mean(axis=1)), float(np.sqrt(variances.max()))
