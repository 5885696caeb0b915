"""Kernels that are a function of an inner product or a distance."""

import math
from dataclasses import field, replace
from typing import Literal

import numpy as np

from kernml import checks
from kernml._core import composed
from kernml._core.kernel import Source, between_vectors
from kernml._core.storage import Matrix
from kernml.data.packing import without_unused_columns
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.data.views import Views, view_of
from kernml.kernels.base import (
    Kernel,
    KernelOnView,
    KernelSum,
    Sides,
    check_operands,
    of_kind,
    wrong_kind,
)
from kernml.linalg import dot
from kernml.run import Run
from kernml.values import Floats, spec

MOST_DEGREE = 1000


@spec
class Linear(Kernel):
    """The data's own inner product: for precomputed data the stored one, for views their sum."""

    _is_bilinear = True

    def source(self, sides: Sides) -> Source:
        _need_products(self, self, sides.left)
        return sides.left.products(sides.right, sides.run)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        _need_products(self, self, rows)
        return rows.squared_norms(run)


def _need_products(kernel: Kernel, base: Kernel, rows: Rows) -> None:
    if not isinstance(base, Linear):
        return
    for view, part in rows if isinstance(rows, Views) else [(None, rows)]:
        if type(part).products is Rows.products:
            message = str(wrong_kind(kernel, part, "vectors or a kernel matrix"))
            message += "" if view is None else f" with .on({view!r})"
            raise TypeError(message + ("" if kernel is base else ", alone or as base="))


class _OnBase(Kernel):
    """A function of another kernel."""

    base: Kernel

    def operands(self) -> tuple[Kernel, ...]:
        return (self.base,)

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        _need_products(self, self.base, rows)
        base = self.base.fitted(rows, weights, run)
        return self if base is self.base else type(self)(**self.fields() | {"base": base})


@spec
class Polynomial(_OnBase):
    """(gamma * p + offset) ** degree, where p is the value of `base`."""

    degree: int = 2
    offset: float = 1.0
    gamma: float = 1.0
    base: Kernel = field(default_factory=Linear)

    def validate(self) -> None:
        checks.whole(self, "degree")
        checks.number(self, "degree", f"at most {MOST_DEGREE}", lambda value: value <= MOST_DEGREE)
        checks.finite(self, "offset")
        checks.positive(self, "gamma")
        check_operands(self)

    def source(self, sides: Sides) -> Source:
        return sides.source(self.base).polynomial(self.gamma, self.offset, self.degree)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        with np.errstate(over="ignore"):
            values = (self.gamma * self.base.diagonal(rows, run) + self.offset) ** self.degree
        if not np.isfinite(values).all():
            raise ValueError(f"kernel overflow in {self!r}: scale the data, or lower the degree")
        return values


@spec
class Sigmoid(_OnBase):
    """tanh(gamma * p + offset), where p is the value of `base`. It is usually indefinite, so a
    learner may stop at a local optimum."""

    gamma: float = 1.0
    offset: float = 0.0
    base: Kernel = field(default_factory=Linear)

    def validate(self) -> None:
        checks.positive(self, "gamma")
        checks.finite(self, "offset")
        check_operands(self)

    def source(self, sides: Sides) -> Source:
        return sides.source(self.base).sigmoid(self.gamma, self.offset)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.tanh(self.gamma * self.base.diagonal(rows, run) + self.offset)


def _distances(
    kernel: Kernel, measure: Literal["squared_distance", "l1_distance"], sides: Sides
) -> Source:
    left = of_kind(kernel, sides.left, Vectors, "vectors").matrix
    right = None if sides.right is None else of_kind(kernel, sides.right, Vectors, "vectors").matrix
    return between_vectors(measure, left, right, sides.run)


def _view_by_view(base: Kernel, rows: Rows) -> Kernel:
    if not (isinstance(base, Linear) and isinstance(rows, Views)):
        return base
    terms = tuple(base.on(name) for name in rows.names)
    return KernelSum(kernels=terms, weights=(1.0,) * len(terms))


@spec
class SquaredDistance(Kernel):
    """The part of a Gaussian that every gamma shares."""

    base: Kernel

    @property
    def learns(self) -> bool:
        return self.base.learns

    def source(self, sides: Sides) -> Source:
        # Distances add as their kernels do, and those between vectors suffer no cancellation.
        match base := _view_by_view(self.base, sides.left):
            case Linear() if isinstance(sides.left, Vectors):
                return _distances(self, "squared_distance", sides)
            case KernelOnView():
                return SquaredDistance(base=base.kernel).on(base.view).source(sides)
            case KernelSum():
                terms = tuple(SquaredDistance(base=term) for term in base.kernels)
                return replace(base, kernels=terms).source(sides)
        # Differences of stored f32 values would lose their digits.
        products = base.source(replace(sides, stored={}))
        return composed.with_diagonals(products, "squared_distance", *sides.diagonals(base))

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.zeros(len(rows))


class _Decaying(Kernel):
    """exp(-gamma * distance), where the distance is the kernel's one part."""

    gamma: float | None

    def validate(self) -> None:
        if self.gamma is not None:
            checks.positive(self, "gamma")
        check_operands(self)

    @property
    def learns(self) -> bool:
        return self.gamma is None or super().learns

    def source(self, sides: Sides) -> Source:
        assert self.gamma is not None
        return sides.source(self.parts()[0]).exponential(self.gamma)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.ones(len(rows))


@spec
class Gaussian(_Decaying, _OnBase):
    """exp(-gamma * squared distance), with the distance taken in the space of `base`.

    `gamma=None` uses 1 / (the sum of the training features' variances).
    """

    gamma: float | None = None
    base: Kernel = field(default_factory=Linear)

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        if self.gamma is not None:
            return super().fitted(rows, weights, run)
        _need_products(self, self.base, rows)
        base = self.base.fitted(rows, weights, run)
        return Gaussian(gamma=_inverse(self, _variance(base, rows, weights, run)), base=base)

    def parts(self) -> tuple[Kernel, ...]:
        return (SquaredDistance(base=self.base),)


def _variance(base: Kernel, rows: Rows, weights: Floats, run: Run) -> float:
    """The rows' total variance in a kernel's space, which is half their mean squared distance."""
    match base := _view_by_view(base, rows):
        case Linear() if isinstance(rows, Vectors):
            return _summed_variances(rows, weights, 1, run)
        case KernelOnView():
            return _variance(base.kernel, view_of(rows, base.view, base), weights, run)
        case KernelSum():
            terms = zip(base.weights, base.kernels, strict=True)
            return sum(
                factor * _variance(term, rows, weights, run) for factor, term in terms if factor
            )
    shares, quiet = weights / weights.sum(), run.part(0, 0)
    distances = SquaredDistance(base=base).source(Sides(rows, None, quiet))
    variance = dot(shares, distances.weighted_sums(Matrix.dense(shares[:, None]), quiet)[:, 0]) / 2
    rounding = 1e-14 * dot(shares, np.abs(base.diagonal(rows, quiet)))
    return variance if variance > rounding else 0.0


def _summed_variances(rows: Vectors, weights: Floats, power: float, run: Run) -> float:
    """The sum of the columns' variances to a power. It is 0 if they vary only by rounding, and the
    least positive number if it underflows."""
    deviations = without_unused_columns(rows).matrix.moments(weights, run)[1]
    with np.errstate(over="ignore"):
        variances = deviations**2
    return (float((variances**power).sum()) or math.ulp(0.0)) if deviations.any() else 0.0


def _inverse(kernel: Kernel, scale: float) -> float:
    if not (scale == 0 or 1e-300 < scale < 1e300):
        raise ValueError(
            f"{type(kernel).__name__}: so {'small' if scale < 1 else 'large'} a spread of the "
            "features gives no gamma; scale the data (Standardize)"
        )
    return 1 / scale if scale else 1.0


@spec
class ManhattanDistance(Kernel):
    """The part of a Laplacian that every gamma shares."""

    def source(self, sides: Sides) -> Source:
        return _distances(Laplacian(), "l1_distance", sides)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return np.zeros(len(rows))


@spec
class Laplacian(_Decaying):
    """exp(-gamma * L1 distance), on vectors.

    `gamma=None` uses 1 / (the sum of the training features' standard deviations).
    """

    gamma: float | None = None

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        vectors = of_kind(self, rows, Vectors, "vectors")
        if self.gamma is not None:
            return self
        return Laplacian(gamma=_inverse(self, _summed_variances(vectors, weights, 0.5, run)))

    def parts(self) -> tuple[Kernel, ...]:
        return (ManhattanDistance(),)


@spec
class Exponential(_Decaying):
    """exp(-gamma * Euclidean distance), on vectors: the roughest of Matérn's kernels.

    `gamma=None` uses 1 / √(the sum of the training features' variances).
    """

    gamma: float | None = None

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        vectors = of_kind(self, rows, Vectors, "vectors")
        if self.gamma is not None:
            return self
        variance = _summed_variances(vectors, weights, 1, run)
        return Exponential(gamma=math.sqrt(_inverse(self, variance)))

    def parts(self) -> tuple[Kernel, ...]:
        return (SquaredDistance(base=Linear()),)

    def source(self, sides: Sides) -> Source:
        assert self.gamma is not None
        return sides.source(self.parts()[0]).root_exponential(self.gamma)


def formula_of(kernel: Kernel) -> tuple[str, str, float, float, int] | None:
    """A fitted kernel on vectors as a measure, and a map with its gamma, offset and degree. None
    for a kernel that is made of others."""
    if type(kernel).__module__ != __name__ or any(
        type(it) is not Linear for it in kernel.operands()
    ):
        return None
    match kernel:
        case Linear():
            return "product", "polynomial", 1.0, 0.0, 1
        case Polynomial():
            return "product", "polynomial", kernel.gamma, kernel.offset, kernel.degree
        case Sigmoid():
            return "product", "sigmoid", kernel.gamma, kernel.offset, 1
        case Gaussian() | Laplacian() if kernel.gamma is not None:
            measure = "l1_distance" if isinstance(kernel, Laplacian) else "squared_distance"
            return measure, "exponential", kernel.gamma, 0.0, 1
        case Exponential() if kernel.gamma is not None:
            return "squared_distance", "root_exponential", kernel.gamma, 0.0, 1
    return None
