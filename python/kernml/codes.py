"""Values as whole numbers from 0, found without sorting the rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernml._core.statistics import first_appearances
from kernml.values import Ints

_FEW_ROWS = 200


def by_bits(values: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first row of each different pattern of bits, and each row's place among those."""
    codes = np.empty(len(values), np.int64)
    if values.itemsize < 8 and values.dtype.kind in "biu":
        values = values.astype(np.int64)
    keys = np.ascontiguousarray(values).view(np.uint8).reshape(-1, values.itemsize)
    return first_appearances(keys, codes), codes


def factorized(values: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """The different numbers or texts, sorted, and each row's place among them. NaN is the last."""
    if len(values) <= _FEW_ROWS and not (values != values).any():
        distinct = np.array(sorted(set(values.tolist())), values.dtype)
        return distinct, distinct.searchsorted(values)
    firsts, codes = by_bits(values)
    distinct, places = np.unique(values[firsts], return_inverse=True)
    return distinct, places.take(codes, out=codes, mode="wrap")


def by_first_appearance(values: Any) -> Ints:
    """Numbers the distinct values in the order that they come."""
    if isinstance(values, tuple):
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
    # Equal floats may differ in their bits.
    return by_bits(factorized(values)[1] if values.dtype.kind == "f" else values)[1]


def stable_order(codes: Ints) -> Ints:
    """`argsort`, which is linear for the narrow types that few codes fit."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def evenly_spaced(count: int, most: int) -> Ints:
    """Up to `most` of the positions below `count`, with both ends."""
    return np.unique(np.linspace(0, count - 1, most).astype(np.int64))
