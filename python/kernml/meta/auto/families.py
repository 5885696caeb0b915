"""What an automatic search tries on each kind of rows, and at what size."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from kernml.codes import evenly_spaced
from kernml.data import Dataset
from kernml.data.rows import Rows, without_zero_weights
from kernml.data.sequences import Sequences
from kernml.data.vectors import Columns, Vectors
from kernml.data.views import Views
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.standard import (
    Exponential,
    Gaussian,
    Laplacian,
    Linear,
    ManhattanDistance,
    SquaredDistance,
)
from kernml.kernels.strings import Spectrum, WeightedDegree
from kernml.protocol import Transform
from kernml.run import Run
from kernml.transforms.column_roles import full_columns
from kernml.transforms.impute import Impute
from kernml.transforms.prepare import Prepare
from kernml.transforms.relevance import Relevance
from kernml.transforms.scalers import Rescale
from kernml.transforms.words import Words

Steps = tuple[Transform[Any], ...]
Machine = Literal["svm", "ridge", "logistic"]

_ROUGH_REACH = 0.3
"""Gamma times a typical distance. Below 1 these kernels hardly change but for a factor."""
_ROWS_MEASURED = 200
_KMER_LENGTHS = (2, 3, 4, 6)
_MOST_DEGREE = 8


class Shape(NamedTuple):
    """A kernel whose width may be searched."""

    name: str
    at: Callable[[Any], Kernel]
    gamma: float | None = None
    """What suits the rows; None if it has none."""
    factors: tuple[float, ...] = (1.0,)
    """On gamma, to try first. Where there are several, the search walks on from the best."""
    cost: float = 1.0
    """The unit of C."""
    machines: tuple[Machine, ...] = ("svm",)


class Route(NamedTuple):
    """Transforms, and the kernels to try on what those make of the rows."""

    steps: Steps
    shapes: Callable[[Dataset, Run], list[Shape]]


def routes_for(rows: Rows) -> list[Route]:
    """The first is the one for a Gaussian kernel alone."""
    if isinstance(rows, Sequences):
        is_prose = 2 * sum(" " in text.strip() for text in rows.strings) > len(rows)
        return [Route((Words(),), _for_unit_rows)] if is_prose else [Route((), _for_sequences)]
    if isinstance(rows, Views):
        steps = (Prepare().on(name) for name, part in rows if isinstance(part, Columns))
        return [Route(tuple(steps), _for_products)]
    if not isinstance(rows, Columns):
        return [Route((), _for_products)]
    if (full := full_columns(rows)) is not None and not len(full):
        return [Route((Prepare(),), _for_counts)]
    prepared = Route((Prepare(), Relevance()), _for_tables)
    # Pixels, spectra and embeddings are best left in proportion.
    plain = Route((Impute(), Rescale(low=0, shift=False)), lambda *given: [gaussian(*given)])
    return [prepared, plain] if isinstance(rows, Vectors) else [prepared]


def gaussian(data: Dataset, run: Run) -> Shape:
    base = Spectrum(k=3).normalized() if isinstance(data.rows, Sequences) else Linear()
    gamma = _power_of_two(1 / _typical(SquaredDistance(base=base), data, run))
    return Shape("gaussian", lambda it: Gaussian(gamma=it, base=base), gamma, (1 / 4, 1.0, 4.0))


def _for_tables(data: Dataset, run: Run) -> list[Shape]:
    euclidean = math.sqrt(_typical(SquaredDistance(base=Linear()), data, run))
    gamma = _power_of_two(_ROUGH_REACH / euclidean)
    ratio = _power_of_two(euclidean / _typical(ManhattanDistance(), data, run))

    def rough(gamma: float) -> Kernel:
        return 0.5 * Exponential(gamma=gamma) + 0.5 * Laplacian(gamma=ratio * gamma)

    smooth = gaussian(data, run)._replace(machines=("ridge", "svm"))
    return [Shape("rough", rough, gamma, machines=("logistic", "ridge", "svm")), smooth]


def _for_products(data: Dataset, run: Run) -> list[Shape]:
    smooth = gaussian(data, run)
    return [smooth, Shape("linear", lambda _: Linear(), cost=smooth.gamma or 1.0)]


def _for_counts(data: Dataset, run: Run) -> list[Shape]:
    return [gaussian(data, run), Shape("cosine", lambda _: Linear().normalized())]


def _for_unit_rows(data: Dataset, run: Run) -> list[Shape]:
    return [Shape("linear", lambda _: Linear())]


def _for_sequences(data: Dataset, run: Run) -> list[Shape]:
    assert isinstance(data.rows, Sequences)
    kernels: dict[str, Kernel] = {f"spectrum {k}": Spectrum(k=k) for k in _KMER_LENGTHS}
    strings = without_zero_weights(data.rows, data.row_weights("AutoSVM"))[0].strings
    if len({*map(len, strings)}) == 1:
        kernels["weighted degree"] = WeightedDegree(degree=_MOST_DEGREE)
    return [Shape(name, lambda _, it=it: it.normalized()) for name, it in kernels.items()]  # type: ignore[misc]


def _typical(distance: Kernel, data: Dataset, run: Run) -> float:
    """The median over pairs of some rows that differ."""
    rows = without_zero_weights(data.rows, data.row_weights("AutoSVM"))[0]
    some = rows.take(evenly_spaced(len(rows), _ROWS_MEASURED))
    quiet = run.part(0, 0)
    values = distance.source(Sides(some.validated("AutoSVM"), None, quiet)).matrix(quiet)
    apart = values[values > 1e-12 * values.max()]
    return float(np.median(apart)) if len(apart) else 1.0


def _power_of_two(value: float) -> float:
    return float(2.0 ** round(math.log2(value)))
