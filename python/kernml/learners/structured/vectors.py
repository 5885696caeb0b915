"""Joint features in the forms that users write, as the core takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernml._core.structured import Vector
from kernml.structures.protocol import Term, sparse_items
from kernml.values import Floats

_F64 = np.dtype(np.float64)


def is_terms(psi: object) -> bool:
    """Whether `psi` is a term or a list of them, which may be empty."""
    if isinstance(psi, Term):
        return True
    return isinstance(psi, list | tuple) and (not psi or isinstance(psi[0], Term))


def numbers(values: object) -> Floats:
    """An array or list as a flat array. A matrix is read row by row."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"expected an array, a dict, a sparse row or a list of Term, got {values!r:.60}"
        )
    return array.astype(_F64, copy=False).ravel()


def explicit(psi: Any, dimension: int) -> Vector:
    """A vector of `dimension` finite features, or an error that names what is wrong."""
    if type(psi) is np.ndarray and psi.dtype is _F64 and psi.size == dimension:
        return Vector.dense(psi.ravel())
    if isinstance(psi, Mapping):
        return Vector.sparse(psi if type(psi) is dict else dict(psi), dimension)
    if hasattr(psi, "tocoo"):
        return Vector.sparse(sparse_items(psi), dimension)
    if is_terms(psi):
        if psi:
            raise TypeError(
                "got terms where the model has a weight vector; use one kind throughout"
            )
        return Vector.of_terms([])
    values = numbers(psi)
    if len(values) != dimension:
        raise ValueError(f"the vector has {len(values)} features, but the dimension is {dimension}")
    return Vector.dense(values)
