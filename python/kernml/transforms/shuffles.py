"""Shuffles of a target that break its tie to the features, and keep what groups have in common."""

from collections.abc import Iterator

import numpy as np

from kernml.codes import by_first_appearance
from kernml.data import Dataset
from kernml.data.per_row import taken
from kernml.run import Run
from kernml.values import Ints


def shuffles(data: Dataset, who: str, seed: int, run: Run) -> Iterator[Ints]:
    """Without end: for each row, the row whose target it takes. Rows of weight 0 keep theirs.

    Groups with one target each swap it whole. The others swap with groups of about their size,
    and their targets move within them.
    """
    random, rows = np.random.default_rng(seed), np.flatnonzero(data.row_weights(who))
    groups = None if data.groups is None or data.target is None else _Groups(data, rows)
    while True:
        run.check()
        order = np.arange(len(data))
        order[rows] = random.permutation(rows) if groups is None else rows[groups.donors(random)]
        yield order


class _Groups:
    def __init__(self, data: Dataset, rows: Ints) -> None:
        self.owners = by_first_appearance(taken(data.groups, rows))
        self.sizes = np.bincount(self.owners)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.by_group = np.argsort(self.owners, kind="stable")
        targets = by_first_appearance(taken(data.target, rows))
        firsts = targets[self.by_group[self.starts]]
        mixed = np.bincount(self.owners, targets != firsts[self.owners]) > 0
        self.kinds = np.where(mixed, np.frexp(self.sizes)[1], 0)

    def donors(self, random: np.random.Generator) -> Ints:
        partners = np.empty_like(self.sizes)
        partners[np.argsort(self.kinds, kind="stable")] = _shuffled_within(self.kinds, random)
        own = self.owners[self.by_group]
        other, places = partners[own], np.arange(len(own)) - self.starts[own]
        # A partner of another size has its targets spread evenly over the group.
        places = self.starts[other] + places * self.sizes[other] // self.sizes[own]
        donors = np.empty_like(places)
        donors[self.by_group] = _shuffled_within(self.owners, random)[places]
        return donors


def _shuffled_within(keys: Ints, random: np.random.Generator) -> Ints:
    """The order that sorts `keys`, with equal ones at random."""
    order = random.permutation(len(keys))
    return order[np.argsort(keys[order], kind="stable")]
