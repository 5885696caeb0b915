"""Dealing rows to folds. A draw depends on neither the classes' names nor rows of weight 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernml.values import Ints

_GROUPS_PLACED_SINGLY = 2000
_GOLDEN = (5**0.5 - 1) / 2


def by_first_appearance(values: Any) -> Ints:
    """Numbers the distinct values in the order that they come."""
    if isinstance(values, tuple):
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]


def deal_rows(strata: Ints, k: int, random: np.random.Generator | None) -> Ints:
    """Each row's fold. Folds differ by at most one row, in all and in each stratum. Without
    `random`, each stratum is cut into consecutive blocks."""
    count = len(strata)
    order = np.arange(count) if random is None else random.permutation(count)
    order = order[np.argsort(strata[order], kind="stable")]
    folds = np.empty(count, np.int64)
    folds[order] = np.sort(strata[order] * k + np.arange(count) % k) % k
    return folds


def draw_rows(strata: Ints, count: int, random: np.random.Generator) -> Ints:
    """1 for `count` rows, drawn from each stratum in proportion, and 0 for the others."""
    sizes = np.bincount(strata)
    quotas, remainders = np.divmod(sizes * count, len(strata))
    # The rows left over go to the largest remainders, but last to a stratum they would empty.
    ranked = np.lexsort((random.random(len(sizes)), -remainders, quotas + 1 >= sizes))
    quotas[ranked[: count - quotas.sum()]] += 1
    order = random.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    places = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    drawn = np.empty(len(strata), np.int64)
    drawn[order] = places < np.repeat(quotas, sizes)
    return drawn


def deal_groups(
    groups: Ints, strata: Ints, shares: Sequence[float], random: np.random.Generator | None
) -> Ints:
    """Each group's fold, so that every stratum is spread as nearly by `shares` as can be."""
    count, width, wanted = groups.max() + 1, strata.max() + 1, np.asarray(shares)
    sizes = np.bincount(groups).astype(float)
    # Large groups go first, while there is room to balance them. The noise makes seeds differ.
    order = np.argsort(-sizes * (1 if random is None else random.uniform(1, 3, count)), stable=True)
    large, small = np.split(order, [max(_GROUPS_PLACED_SINGLY, len(shares))])
    folds = np.full(count, -1)
    stratum_of = np.empty(count, np.int64)
    stratum_of[groups] = strata
    small = small[np.argsort(stratum_of[small], kind="stable")]
    folds[small] = np.searchsorted(np.cumsum(wanted)[:-1], np.arange(len(small)) * _GOLDEN % 1)

    held = np.zeros((len(shares), width))
    placed = folds[groups] >= 0
    np.add.at(held, (folds[groups[placed]], strata[placed]), 1)
    totals = np.bincount(strata)
    by_group, ends = strata[np.argsort(groups, kind="stable")], np.cumsum(sizes).astype(int)
    for left, group in zip(range(len(large), 0, -1), large, strict=True):
        own = np.bincount(by_group[ends[group] - int(sizes[group]) : ends[group]], minlength=width)
        filled = held.sum(axis=1)
        # The growth in the squared departure from the shares; total size breaks ties.
        cost = (((2 * held + own) * own / totals).sum(axis=1) + 1e-9 * filled) / wanted
        if left <= np.count_nonzero(filled == 0):
            cost[filled > 0] = np.inf
        folds[group] = cost.argmin()
        held[folds[group]] += own
    return folds


def deal_items(left: Ints, right: Ints, k: int, random: np.random.Generator | None) -> Ints:
    """The fold of each item of some pairs. Linked items stay together as far as they can, since
    a pair whose items part is never tested."""
    count = max(left.max(), right.max()) + 1
    rank = np.arange(count) if random is None else random.permutation(count)
    a, b, root = rank[left], rank[right], np.arange(count)
    while (root[a] != root[b]).any():
        np.minimum.at(root, np.maximum(root[a], root[b]), np.minimum(root[a], root[b]))
        while (root[root] != root).any():
            root = root[root]
    used = np.unique(np.concatenate([a, b]))
    folds = np.full(count, -1)
    folds[used[np.argsort(root[used], kind="stable")]] = np.arange(len(used)) * k // len(used)
    return np.asarray(folds[rank])
