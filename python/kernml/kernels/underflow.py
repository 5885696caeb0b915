"""Rows so near 0 or so large that their products leave the range of 64-bit floats."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernml._core import features
from kernml.data.magnitude import unit_of
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.data.views import Views
from kernml.run import Run
from kernml.values import Floats

LEAST_PRODUCT = 1e-290
"""Below this, a sum of products has lost digits to underflow."""
_NEAR_ZERO = 1e-9


def _sizes(rows: Vectors) -> Floats:
    """Each row's largest magnitude."""
    starts, _, values = rows.matrix.to_sparse()
    sizes = np.zeros(len(rows))
    np.maximum.at(sizes, np.repeat(np.arange(len(rows)), np.diff(starts)), np.abs(values))
    return sizes


def underflowed(rows: Rows, diagonal: Floats) -> NDArray[np.bool_]:
    """Which rows' kernel values with themselves are lost because their features are tiny."""
    found, low = np.zeros(len(rows), bool), np.flatnonzero(np.abs(diagonal) < LEAST_PRODUCT)
    for part in (rows.parts if isinstance(rows, Views) else (rows,)) if len(low) else ():
        if isinstance(part, Vectors):
            sizes = _sizes(part.take(low))
            found[low] |= (sizes > 0) & (sizes < _NEAR_ZERO)
    return found


def is_out_of_range(rows: Rows | None, diagonal: Floats) -> bool:
    return rows is not None and bool((diagonal > 1e300).any() or underflowed(rows, diagonal).any())


def underflow(who: object) -> ValueError:
    return ValueError(
        f"{who}: kernel underflow; the rows are so near 0 that their products vanish in 64-bit "
        "floats, so scale the features (Standardize or Normalize)"
    )


def refuse_if_all_vanished(who: str, rows: Rows, diagonal: Floats) -> None:
    if np.abs(diagonal).max(initial=0) < LEAST_PRODUCT and underflowed(rows, diagonal).any():
        raise underflow(who)


def unit_for(magnitudes: Floats) -> float:
    """What to divide values by, so that their squares neither vanish nor overflow."""
    largest = magnitudes.max(initial=0)
    return 1.0 if largest == 0 or 1e-100 < largest < 1e100 else unit_of(magnitudes)


def divided(rows: Rows, unit: float, run: Run) -> Rows:
    if unit == 1 or not isinstance(rows, Vectors):
        return rows
    zeros = np.zeros(rows.matrix.width)
    return replace(rows, matrix=features.scaled(rows.matrix, zeros, zeros + unit, 0, 1, run))


def rescaled(sides: tuple[Rows | None, ...], row_by_row: bool, run: Run) -> list[Rows]:
    """Vectors brought to an ordinary size, by a factor for each row or by one for all."""
    given = [rows for rows in sides if isinstance(rows, Vectors)]
    if row_by_row:
        return [replace(it, matrix=features.normalized(it.matrix, "max", run)) for it in given]
    unit = unit_for(np.concatenate([_sizes(rows) for rows in given]))
    return [divided(rows, unit, run) for rows in given]
