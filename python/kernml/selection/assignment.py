"""Assigning rows to folds. A draw depends on neither the classes' names nor rows of weight 0."""

from fractions import Fraction

import numpy as np

from kernml.codes import by_first_appearance, stable_order
from kernml.run import checkpoint
from kernml.values import Ints

_GROUPS_PLACED_SINGLY = 2000
_GOLDEN = (5**0.5 - 1) / 2


def assign_rows(strata: Ints, k: int, random: np.random.Generator | None) -> Ints:
    """Each row's fold. Folds differ by at most one row, in all and in each stratum. Without
    `random`, each stratum is cut into consecutive blocks."""
    count = len(strata)
    order = np.arange(count) if random is None else random.permutation(count)
    sizes = np.bincount(strata)
    if random is not None and sizes.min() < k:
        # Strata too small to reach every fold would otherwise meet the same ones in every draw.
        rare = order[sizes[strata[order]] < k]
        strata = strata.copy()
        strata[rare] = len(sizes) + by_first_appearance(strata[rare])
        sizes = np.bincount(strata)
    order = order[stable_order(strata[order])]
    folds, turns = np.empty(count, np.int64), np.tile(np.arange(k), -(-count // k))[:count]
    if len(sizes) * k > count:
        folds[order] = np.sort(strata[order] * k + turns) % k
        return folds
    # The same, by counting how many of each stratum's turns fall to each fold.
    dealt = (np.append(0, sizes.cumsum())[:, None] + np.arange(k)[::-1]) // k
    folds[order] = np.repeat(turns[: len(sizes) * k], np.diff(dealt, axis=0).ravel())
    return folds


def draw_rows(strata: Ints, count: int, random: np.random.Generator) -> Ints:
    """1 for `count` rows and 0 for the others. Every row has the same chance, and each stratum
    gives its share to within a row."""
    sizes = np.bincount(strata)
    turns = np.argsort(random.random(len(sizes)))
    order = random.permutation(len(strata))
    order = order[stable_order(strata[order])]
    quotas = np.empty_like(sizes)
    quotas[turns] = _systematic(sizes[turns], Fraction(count, len(strata)), random)
    places = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    drawn = np.empty(len(strata), np.int64)
    drawn[order] = places < np.repeat(quotas, sizes)
    return drawn


def draw_groups(groups: Ints, strata: Ints, share: Fraction, random: np.random.Generator) -> Ints:
    """1 for a share of the groups, though neither none nor all, and 0 for the others. Every group
    has the same chance, and those drawn span the strata and the sizes."""
    sizes = np.bincount(groups)
    count, width = len(sizes), strata.max() + 1
    # A group stands for the stratum of which it holds the largest part, so that rare ones count.
    cells, rows = np.unique(groups * width + strata, return_counts=True)
    ranked = cells[np.lexsort((rows / np.bincount(strata)[cells % width], cells // width))]
    kinds = ranked[np.searchsorted(ranked // width, np.arange(count), "right") - 1] % width
    kinds[np.bincount(kinds)[kinds] == 1] = width
    # The noise makes seeds differ.
    order = np.lexsort((sizes * random.uniform(1, 1.5, count), random.random(width + 1)[kinds]))
    share = min(max(share, Fraction(1, count)), 1 - Fraction(1, count))
    drawn = np.empty(count, np.int64)
    drawn[order] = _systematic(np.ones(count, np.int64), share, random)
    return drawn


def _systematic(sizes: Ints, share: Fraction, random: np.random.Generator) -> Ints:
    """How many to draw from each of `sizes` in a row, by equal steps from a random start. Each
    count is `share` of its size on average, and so is their sum, to within 1."""
    ends = np.append(0, np.cumsum(sizes)) * share.numerator + random.integers(share.denominator)
    return np.asarray(np.diff(ends // share.denominator))


def assign_groups(groups: Ints, strata: Ints, k: int, random: np.random.Generator | None) -> Ints:
    """Each group's fold, so that every stratum is spread as evenly as can be."""
    count, width = groups.max() + 1, strata.max() + 1
    sizes = np.bincount(groups).astype(float)
    # Large groups go first, while there is room to balance them. The noise makes seeds differ.
    order = np.argsort(-sizes * (1 if random is None else random.uniform(1, 3, count)), stable=True)
    large, small = np.split(order, [max(_GROUPS_PLACED_SINGLY, k)])
    folds = np.full(count, -1)
    stratum_of = np.empty(count, np.int64)
    stratum_of[groups] = strata
    small = small[np.argsort(stratum_of[small], kind="stable")]
    folds[small] = np.arange(len(small)) * _GOLDEN % 1 * k

    held = np.zeros((k, width))
    placed = folds[groups] >= 0
    np.add.at(held, (folds[groups[placed]], strata[placed]), 1)
    totals = np.bincount(strata)
    by_group, ends = strata[np.argsort(groups, kind="stable")], np.cumsum(sizes).astype(int)
    for left, group in zip(range(len(large), 0, -1), large, strict=True):
        checkpoint()
        own = np.bincount(by_group[ends[group] - int(sizes[group]) : ends[group]], minlength=width)
        filled = held.sum(axis=1)
        # The growth in the squared departure from equal shares; total size breaks ties.
        cost = ((2 * held + own) * own / totals).sum(axis=1) + 1e-9 * filled
        if left <= np.count_nonzero(filled == 0):
            cost[filled > 0] = np.inf
        folds[group] = cost.argmin()
        held[folds[group]] += own
    return folds


def assign_items(left: Ints, right: Ints, k: int, random: np.random.Generator | None) -> Ints:
    """The fold of each item of some pairs. Linked items stay together as far as they can, since
    a pair whose items part is never tested."""
    count = max(left.max(), right.max()) + 1
    rank = np.arange(count) if random is None else random.permutation(count)
    a, b, root = rank[left], rank[right], np.arange(count)
    while (root[a] != root[b]).any():
        checkpoint()
        np.minimum.at(root, np.maximum(root[a], root[b]), np.minimum(root[a], root[b]))
        while (root[root] != root).any():
            root = root[root]
    used = np.flatnonzero(np.bincount(np.concatenate([a, b])))
    folds = np.full(count, -1)
    folds[used[np.argsort(root[used], kind="stable")]] = np.arange(len(used)) * k // len(used)
    return np.asarray(folds[rank])
