"""How the features of new rows are aligned with those of the training rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kernml.values import Ints

if TYPE_CHECKING:
    from kernml.data.vectors import Features


def listed(items: Sequence[object], most: int = 6) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in items[:most]) + more


def sources(known: "Features", new: "Features", who: str, keep_unseen: bool) -> Ints | int:
    """For each known feature its column in `new`, or -1 for zeros; then any unseen columns.

    Where the columns are already in place, just the width to pad them to.
    """
    if new.by_position or known.by_position:
        return _by_position(known, new, who)
    in_place = known.first is not None and known.first == new.first
    if in_place and new.absent_is_zero and (keep_unseen or new.width <= known.width):
        return max(known.width, new.width)
    found = _columns_of(known, new)
    unseen = np.ones(new.width, bool)
    unseen[found[found >= 0]] = False
    missing = np.flatnonzero(found < 0)
    # Features both missing and unknown are misspelt or another problem's, not zeros.
    fixed = not known.absent_is_zero
    unrelated = known.is_numbered != new.is_numbered and len(missing) == known.width
    if len(missing) and (not new.absent_is_zero or ((fixed or unrelated) and unseen.any())):
        lacking = listed([known.name(column) for column in missing[:1000]])
        others = [new.name(column) for column in np.flatnonzero(unseen)[:1000]]
        raise ValueError(
            f"{who}: the rows lack the training feature{'s' * (len(missing) > 1)} {lacking}"
            + (f"; they have {listed(others)}, which training did not" if others else "")
        )
    return np.concatenate([found, np.flatnonzero(unseen)]) if keep_unseen else found


def require_lengths(known: "Features", new: "Features", who: str) -> None:
    """Refuses an embedding of another length than in training, whose elements mean other things."""
    for column, length in known.embeddings.items():
        names, found = new.names or (), new.embeddings.get(column, length)
        if found != length or (column in names and f"{column}[0]" not in names):
            raise ValueError(
                f"{who}: column {column!r} must have {length:,} numbers in every row, as in "
                "training" + (f", got {found:,}" if found != length else "")
            )


def _by_position(known: "Features", new: "Features", who: str) -> Ints | int:
    seen = known.unpacked()
    short_file = new.first is not None and new.absent_is_zero and new.width < seen.width
    if new.width != seen.width and not short_file:
        raise ValueError(
            f"{who}: fitted on {seen.width} features, got {new.width}; "
            "features without names meet by position, so the widths must be equal"
        )
    if short_file and new.first == 1 and new.width and not new.first_is_known:
        raise ValueError(
            f"{who}: fitted on {seen.width} features without names, but these rows have neither "
            f"feature 0 nor feature {seen.width}, so their numbers may start at 0 or at 1; give "
            "zero_based=True or zero_based=False to read(), or give a dict row one of those keys"
        )
    return known.all_numbers() - (seen.first or 0) if known.packed else seen.width


def _columns_of(known: "Features", new: "Features") -> Ints:
    if not (known.is_numbered and new.is_numbered and new.width):
        columns = {name: column for column, name in enumerate(new.all_names())}
        return np.array([columns.get(name, -1) for name in known.all_names()], np.int64)
    wanted, given = known.all_numbers(), new.all_numbers()
    order = np.argsort(given, kind="stable")
    nearest = order[np.minimum(np.searchsorted(given, wanted, sorter=order), new.width - 1)]
    return np.where(given[nearest] == wanted, nearest, -1)
