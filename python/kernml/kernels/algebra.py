"""Kernels made of other kernels: sums, products, normalisations, and one view's kernel."""

from dataclasses import field, replace
from typing import get_args

import numpy as np

from kernml import checks
from kernml._core import composed, features
from kernml._core.kernel import Source
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.data.views import view_of
from kernml.kernels.base import Kernel, Normalization, Sides, check_operands
from kernml.kernels.underflow import divided, sizes_of, underflow, unit_for, vanished
from kernml.run import Run
from kernml.values import Floats, spec


class _OfMany(Kernel):
    kernels: tuple[Kernel, ...]

    def validate(self) -> None:
        if not isinstance(self.kernels, tuple) or not self.kernels:
            raise ValueError(f"{type(self).__name__}: expected kernels, got {self.kernels!r}")
        check_operands(self)

    def operands(self) -> tuple[Kernel, ...]:
        return self.kernels

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        kernels = tuple(kernel.fitted(rows, weights, run) for kernel in self.kernels)
        return type(self)(**self.fields() | {"kernels": kernels})


@spec
class KernelSum(_OfMany):
    """What `0.7 * a + 0.3 * b` gives."""

    kernels: tuple[Kernel, ...]
    weights: tuple[float, ...]

    def validate(self) -> None:
        super().validate()
        if len(self.weights) != len(self.kernels):
            raise ValueError("KernelSum: each kernel needs one weight")
        for weight in self.weights:
            checks.non_negative(checks.Arguments("a sum of kernels", weight=weight), "weight")

    def source(self, sides: Sides) -> Source:
        # A term of weight 0 is not computed, unless it is the only one.
        terms = [term for term in zip(self.kernels, self.weights, strict=True) if term[1]]
        terms = terms or [(self.kernels[0], 0.0)]
        parts = [sides.source(kernel) for kernel, _ in terms]
        return composed.weighted_sum(parts, [weight for _, weight in terms])

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        total = np.zeros(len(rows))
        for kernel, weight in zip(self.kernels, self.weights, strict=True):
            if weight:
                total += weight * kernel.diagonal(rows, run)
        return total

    def __repr__(self) -> str:
        lone = len(self.kernels) == 1
        return " + ".join(
            f"{weight!r} * {_enclosed(kernel)}" if weight != 1 or lone else repr(kernel)
            for kernel, weight in zip(self.kernels, self.weights, strict=True)
        )


@spec
class KernelProduct(_OfMany):
    """What `a * b` gives."""

    kernels: tuple[Kernel, ...]

    def source(self, sides: Sides) -> Source:
        return composed.product([sides.source(kernel) for kernel in self.kernels])

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        diagonals = [kernel.diagonal(rows, run) for kernel in self.kernels]
        with np.errstate(over="ignore"):
            return np.asarray(np.prod(diagonals, axis=0))

    def __repr__(self) -> str:
        return " * ".join(map(_enclosed, self.kernels))


def _enclosed(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, _OfMany) else repr(kernel)


def _as_sum(kernel: Kernel) -> KernelSum:
    return kernel if isinstance(kernel, KernelSum) else KernelSum(kernels=(kernel,), weights=(1.0,))


def added(first: Kernel, second: Kernel) -> Kernel:
    a, b = _as_sum(first), _as_sum(second)
    return KernelSum(kernels=a.kernels + b.kernels, weights=a.weights + b.weights)


def scaled(kernel: Kernel, factor: float) -> Kernel:
    terms = _as_sum(kernel)
    return replace(terms, weights=tuple(float(factor) * weight for weight in terms.weights))


def multiplied(*factors: Kernel) -> Kernel:
    groups = (one.kernels if isinstance(one, KernelProduct) else (one,) for one in factors)
    return KernelProduct(kernels=tuple(kernel for group in groups for kernel in group))


@spec
class NormalizedKernel(Kernel):
    """What `kernel.normalized(how)` gives."""

    kernel: Kernel = field(kw_only=False)
    how: Normalization = "cosine"

    def validate(self) -> None:
        checks.one_of(self, "how", get_args(Normalization))
        check_operands(self)

    def operands(self) -> tuple[Kernel, ...]:
        return (self.kernel,)

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        return replace(self, kernel=self.kernel.fitted(rows, weights, run))

    def source(self, sides: Sides) -> Source:
        if isinstance(self.kernel, KernelOnView):
            return self._within_view(self.kernel).source(sides)
        left, right = sides.diagonals(self.kernel)
        if self._is_out_of_range(sides.left, left) or self._is_out_of_range(sides.right, right):
            sides = self._in_range(sides)
            left, right = sides.diagonals(self.kernel)
            lost = vanished(sides.left, left).any()
            other = lost if sides.right is None else vanished(sides.right, right).any()
            # By the other measures, a tiny row and a larger one are rightly 0 alike.
            if (lost or other) if self.how == "cosine" else (lost and other):
                raise underflow(self)
        left, right = self._checked(left), self._checked(right)
        return composed.with_diagonals(sides.source(self.kernel), self.how, left, right)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        if isinstance(self.kernel, KernelOnView):
            return self._within_view(self.kernel).diagonal(rows, run)
        diagonal = self._checked(self.kernel.diagonal(rows, run))
        return ((diagonal > 0) | vanished(rows, diagonal)).astype(np.float64)

    def _within_view(self, kernel: "KernelOnView") -> Kernel:
        return kernel.kernel.normalized(self.how).on(kernel.view)

    @staticmethod
    def _is_out_of_range(rows: Rows | None, diagonal: Floats) -> bool:
        return rows is not None and bool((diagonal > 1e300).any() or vanished(rows, diagonal).any())

    def _in_range(self, sides: Sides) -> Sides:
        """Vectors of ordinary size with the same values, if the kernel is `Linear()`."""
        from kernml.kernels.standard import Linear

        given = [rows for rows in (sides.left, sides.right) if isinstance(rows, Vectors)]
        if not (given and isinstance(self.kernel, Linear)):
            return sides
        run, moved = sides.run, list[Rows]()
        unit = unit_for(np.concatenate([sizes_of(rows) for rows in given]))
        for rows in given:
            if self.how == "cosine":
                moved.append(replace(rows, matrix=features.normalized(rows.matrix, "max", run)))
            else:
                moved.append(divided(rows, unit, run))
        return Sides(moved[0], None if sides.right is None else moved[1], run)

    def _checked(self, diagonal: Floats) -> Floats:
        if (diagonal < 0).any():
            raise ValueError(
                f"{self!r}: a row's value with itself is {diagonal.min()}, "
                "and a kernel that is negative there cannot be normalised"
            )
        return diagonal

    def __repr__(self) -> str:
        how = "" if self.how == "cosine" else repr(self.how)
        return f"{_enclosed(self.kernel)}.normalized({how})"


@spec
class KernelOnView(Kernel):
    """What `kernel.on(view)` gives."""

    kernel: Kernel = field(kw_only=False)
    view: str

    def validate(self) -> None:
        checks.instance(self, "view", str, "a view's name")
        check_operands(self)

    def operands(self) -> tuple[Kernel, ...]:
        return (self.kernel,)

    def parts(self) -> tuple[Kernel, ...]:
        return tuple(part.on(self.view) for part in self.kernel.parts())

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        return replace(self, kernel=self.kernel.fitted(self._view(rows), weights, run))

    def source(self, sides: Sides) -> Source:
        stored = {
            part.kernel: source
            for part, source in sides.stored.items()
            if isinstance(part, KernelOnView) and part.view == self.view
        }
        right = None if sides.right is None else self._view(sides.right)
        return self.kernel.source(Sides(self._view(sides.left), right, sides.run, stored))

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return self.kernel.diagonal(self._view(rows), run)

    def _view(self, rows: Rows) -> Rows:
        return view_of(rows, self.view, self)

    def __repr__(self) -> str:
        return f"{_enclosed(self.kernel)}.on({self.view!r})"
