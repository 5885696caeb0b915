"""Rows known only by kernel values that the user computed."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from kernml._core import composed
from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.data.dataset import Dataset, of_rows
from kernml.data.rows import Rows
from kernml.data.vectors import Columns, Vectors
from kernml.run import Run, running
from kernml.values import Floats, Ints, Label, record

_ROUNDING = 1e-3
"""Of the largest value. A distance taken from 32-bit inner products is this far from 0."""


@record
class Precomputed(Rows):
    """Rows of a Gram matrix, or new rows with their values against some of those.

    The Gram matrix's rows are its *items*. Subsets keep their item numbers, so that any two of
    them line up however they were cut. A model keeps the numbers and drops the values.
    """

    matrix: Matrix | None
    """Each row's kernel values."""
    items: Ints | None
    """Which item each row is; None for new rows."""
    columns: Ints | None = None
    """Which item each column of `matrix` is; None if it has them all, in order."""
    diagonal: Floats | None = None
    origin: str | None = None
    """A digest of the Gram matrix; None where that is unknown."""
    size: int | None = None
    """How many items the Gram matrix has."""
    largest: float = 0.0
    """The largest magnitude in `matrix`."""

    def validate(self) -> None:
        per_row = (self.matrix, self.items, self.diagonal)
        known = self.matrix is not None or self.items is not None
        if not known or len({len(part) for part in per_row if part is not None}) != 1:
            raise ValueError("Precomputed: the values, items and diagonal must cover the same rows")

    kind = "a kernel matrix"

    def __len__(self) -> int:
        return len(self.matrix or ()) if self.items is None else len(self.items)

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            matrix=None if self.matrix is None else self.matrix.take(rows),
            items=None if self.items is None else self.items[rows],
            diagonal=None if self.diagonal is None else self.diagonal[rows],
        )

    def detached(self, run: Run) -> Self:
        return self if self.items is None else replace(self, matrix=None, largest=0.0)

    def self_contained(self) -> Self:
        """`detached`, but with the values among these rows."""
        columns = self.columns if self.items is None else self.items
        return replace(self, columns=columns, **stored(self.to_numpy()))

    def align(self, rows: Rows, who: str) -> "Precomputed":
        new = (rows.as_numbers() if isinstance(rows, Columns) else rows).validated(who)
        if isinstance(new, Vectors):
            new = self._from_bare_values(new, who)
        if not isinstance(new, Precomputed):
            raise TypeError(f"{who}: the model was fitted on {self.kind}, got {rows.kind}")
        if None not in (self.origin, new.origin) and self.origin != new.origin:
            raise ValueError(
                f"{who}: these kernel values belong to another Gram matrix than the training "
                "rows; give new rows as precomputed(values, against=training_data)"
            )
        return new

    def _from_bare_values(self, rows: Vectors, who: str) -> "Precomputed":
        """New rows with a column for each item: by position, or by serial number as in LIBSVM."""
        matrix, columns = rows.matrix, None
        if rows.features.is_numbered:
            columns = rows.features.all_numbers() - 1
        elif not (len(rows) or matrix.width):
            matrix = Matrix.dense(np.empty((0, self.size or 0)))
        elif self.size not in (None, matrix.width):
            raise ValueError(
                f"{who}: expected a column for each of the Gram matrix's {self.size} rows, got "
                f"{matrix.width}; for fewer, use precomputed(values, against=training_data)"
            )
        return Precomputed(items=None, columns=columns, **stored(matrix.to_dense()))

    def products(self, right: Rows | None, run: Run) -> Source:
        other = self if right is None else right
        assert isinstance(other, Precomputed)
        if self.matrix is not None and other.items is not None and self._reaches(other):
            return composed.given(self.matrix, self._places(other.items), False, self.largest)
        if other.matrix is not None and self.items is not None:
            return composed.given(other.matrix, other._places(self.items), True, other.largest)
        raise ValueError(
            "precomputed: the values among these rows are unknown. Rows given with against= "
            "can be predicted, but training needs the square Gram matrix"
        )

    def _reaches(self, other: "Precomputed") -> bool:
        """Whether these rows' values are the ones to look `other`'s items up in."""
        if self.columns is None or self.items is None or other.items is None:
            return True
        return bool(np.isin(other.items, self.columns).all())

    def _places(self, items: Ints) -> Ints:
        """The columns of `matrix` that hold the values against `items`."""
        assert self.matrix is not None
        columns = np.arange(self.matrix.width) if self.columns is None else self.columns
        order = np.argsort(columns, kind="stable")
        missing = items[~np.isin(items, columns)]
        if len(missing):
            raise ValueError(
                f"precomputed: the new rows have no value against row {missing[0]} of the Gram "
                "matrix, which the model uses; against= must hold all of the training rows"
            )
        return order[np.searchsorted(columns, items, sorter=order)]

    def squared_norms(self, run: Run) -> Floats:
        if self.diagonal is None:
            raise ValueError(
                "precomputed: this kernel or learner needs each new row's value with itself; "
                "give precomputed(values, against=training_data, diagonal=...)"
            )
        return self.diagonal

    def to_numpy(self) -> Floats:
        """The values among these rows, or for new rows those against the training rows."""
        if self.matrix is None:
            raise ValueError("a model does not keep the kernel matrix")
        values = self.matrix.to_dense()
        return values if self.items is None else values[:, self._places(self.items)]

    def to_frame(self) -> pl.DataFrame:
        values = self.to_numpy()
        return pl.DataFrame(values, [str(at) for at in range(values.shape[1])], orient="row")

    def summary(self) -> str:
        if self.columns is None or self.items is not None:
            return self.kind
        return f"kernel values against {len(self.columns):,} training rows"


def precomputed(
    matrix: Any,
    *,
    target: Any = None,
    against: Dataset | None = None,
    diagonal: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Label | None = None,
) -> Dataset:
    """A dataset from a square, symmetric matrix of kernel values.

    For new rows, `against` is the training dataset and `matrix` has a column for each of its
    rows. `diagonal`, each new row's value with itself, is needed only by kernels that take a
    distance or normalise.
    """
    values = _numbers(matrix, "the matrix", dimensions=2)
    own = None if diagonal is None else _numbers(diagonal, "the diagonal", dimensions=1)
    if own is not None:
        own = own.astype(np.float64)
        _require_finite(own, "the diagonal", largest_magnitude(own))
    if own is not None and len(own) != len(values):
        raise ValueError(f"precomputed: {len(values)} rows, but the diagonal has {len(own)} values")
    rows = _gram(values, own) if against is None else _new_rows(values, against, own)
    return of_rows(rows, target=target, ids=ids, weights=weights, groups=groups, positive=positive)


def _gram(values: Floats, diagonal: Floats | None) -> Precomputed:
    size, width = values.shape
    if size != width:
        raise ValueError(
            f"precomputed: a Gram matrix must be square, got {size} x {width}; "
            "for new rows, give against=training_data"
        )
    if diagonal is not None and not np.allclose(diagonal, values.diagonal(), atol=0):
        raise ValueError("precomputed: diagonal= differs from the Gram matrix's own diagonal")
    with running("precomputed", progress=False) as run:
        try:
            matrix, digest, largest = composed.symmetrised(values, run)
        except ValueError as error:
            advice = "for new rows, give against=training_data"
            raise ValueError(f"precomputed: {error}; {advice}") from None
    _require_finite(values, "the matrix", largest)
    # Of kernels, only one that is 0 everywhere has a diagonal of zeros.
    if largest and largest_magnitude(values.diagonal()) <= _ROUNDING * largest:
        raise ValueError(
            "precomputed: the diagonal is 0, as in a matrix of distances, so this is no kernel; "
            "for distances d give np.exp(-gamma * d**2), and for similarities fill in the diagonal"
        )
    return Precomputed(
        matrix=matrix,
        items=np.arange(size),
        diagonal=values.diagonal().astype(np.float64),
        origin=f"{digest:016x}",
        size=size,
        largest=largest,
    )


def _new_rows(values: Floats, against: Dataset, diagonal: Floats | None) -> Precomputed:
    training = against.rows if isinstance(against, Dataset) else None
    if not isinstance(training, Precomputed) or training.items is None:
        got = type(against).__name__ if training is None else training.kind
        raise TypeError(
            f"precomputed: against must be the dataset of a square Gram matrix, got {got}"
        )
    if values.shape[1] != len(training):
        raise ValueError(
            f"precomputed: expected a column for each of the {len(training)} training rows, "
            f"got {values.shape[0]} x {values.shape[1]}"
        )
    fields = stored(values.astype(np.float64, copy=False))
    _require_finite(values, "the matrix", fields["largest"])
    return replace(training, items=None, columns=training.items, diagonal=diagonal, **fields)


def stored(values: Floats) -> dict[str, Any]:
    """The fields of `Precomputed` that hold these values."""
    return {"matrix": Matrix.dense(values), "largest": largest_magnitude(values)}


def largest_magnitude(values: Floats) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def _numbers(given: Any, name: str, dimensions: int) -> Floats:
    if isinstance(given, Dataset):
        given = given.to_numpy()
    try:
        values = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if values.dtype.kind not in "biufO":
            raise TypeError
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise TypeError(f"precomputed: {name} must be a regular array of real numbers") from None
    if values.ndim != dimensions:
        shape = "a matrix" if dimensions == 2 else "one value a row"
        raise ValueError(f"precomputed: {name} must be {shape}, got the shape {values.shape}")
    return values


def _require_finite(values: Floats, name: str, largest: float) -> None:
    if not math.isfinite(largest):
        place = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"precomputed: {name} has {values[tuple(place)]} at {place.tolist()}")
