"""What every kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from kernml._core import composed
from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.data.precomputed import largest_magnitude
from kernml.data.rows import Rows
from kernml.run import Run
from kernml.values import Floats, Value

Normalization: TypeAlias = Literal["cosine", "tanimoto", "dice"]
R = TypeVar("R", bound=Rows)

MOST_NESTING = 64
MOST_OPERANDS = 20_000


@dataclass(frozen=True)
class Sides:
    """The two sets of usable rows that a kernel compares."""

    left: Rows
    right: Rows | None
    """From `left.align`, or None if the left rows are compared with themselves."""
    run: Run
    stored: Mapping["Kernel", Source] = field(default_factory=dict)
    """Parts that a search has already computed for these rows."""

    def source(self, kernel: "Kernel") -> Source:
        return self.stored[kernel] if kernel in self.stored else kernel.source(self)

    def diagonals(self, kernel: "Kernel") -> tuple[Floats, Floats]:
        """The left rows' values with themselves, and the right rows'."""
        left = kernel.diagonal(self.left, self.run)
        return left, left if self.right is None else kernel.diagonal(self.right, self.run)


class Kernel(Value, ABC):
    """A similarity between rows. Kernels add, multiply, and scale by a number of at least 0."""

    # A numpy number on the left of `*` must defer to `__rmul__`.
    __array_ufunc__ = None

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> "Kernel":
        """This kernel with whatever it learns from training rows filled in, such as gamma."""
        return self

    @property
    def learns(self) -> bool:
        """Whether `fitted` depends on the rows, so that each fold has a kernel of its own."""
        return any(kernel.learns for kernel in self.operands())

    def operands(self) -> tuple["Kernel", ...]:
        """The kernels that this one was built from."""
        return ()

    def parts(self) -> tuple["Kernel", ...]:
        """The kernels that `source` gets from `sides.source`. A search stores the shared ones."""
        return self.operands()

    @abstractmethod
    def source(self, sides: Sides) -> Source:
        """The values of a fitted kernel, on demand."""

    @abstractmethod
    def diagonal(self, rows: Rows, run: Run) -> Floats:
        """Each row's value with itself, for a fitted kernel."""

    def on(self, view: str) -> "Kernel":
        """This kernel, for one view of a dataset made by `views`."""
        from kernml.kernels.algebra import KernelOnView

        return KernelOnView(self, view=view)

    def normalized(self, how: Normalization = "cosine") -> "Kernel":
        """This kernel, scaled so that each row's value with itself is 1 (or 0, if it was 0)."""
        from kernml.kernels.algebra import NormalizedKernel

        return NormalizedKernel(self, how=how)

    def __add__(self, other: "Kernel") -> "Kernel":
        from kernml.kernels.algebra import added

        return added(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Literal[0]) -> "Kernel":
        # `sum(kernels)` starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        from kernml.kernels.algebra import multiplied, scaled

        if isinstance(other, Kernel):
            return multiplied(self, other)
        if not isinstance(other, Real):
            return NotImplemented
        return scaled(self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return self.__mul__(other)

    def __truediv__(self, other: float) -> "Kernel":
        if not isinstance(other, Real):
            return NotImplemented
        return self * (1 / other)


def check_operands(kernel: Kernel) -> None:
    """Refuses an operand that is no kernel, and a depth or a size past the limits."""
    name = type(kernel).__name__
    for operand in kernel.operands():
        if not isinstance(operand, Kernel):
            raise TypeError(f"{name}: expected a kernel such as Linear(), got {operand!r}")
    level, count = [kernel], 0
    for _ in range(MOST_NESTING):
        if not (level := [inner for outer in level for inner in outer.operands()]):
            return
        if (count := count + len(level)) > MOST_OPERANDS:
            raise ValueError(f"{name}: a kernel may be made of at most {MOST_OPERANDS:,} others")
    raise ValueError(f"{name}: kernels may be nested at most {MOST_NESTING} deep")


def suited(kernel: Kernel, rows: Rows, kind: type[R], needs: str) -> R:
    """`rows` as the kind that a kernel works on, or an error that names both."""
    if not isinstance(rows, kind):
        raise unsuited(kernel, rows, needs)
    return rows


def unsuited(kernel: Kernel, rows: Rows, needs: str) -> TypeError:
    advice = {
        "sequences": "Spectrum or WeightedDegree",
        "pairs": "Pairwise(kernel)",
        "views": "kernel.on(view)",
        "objects": "Custom(function)",
        "vectors": "Linear, Polynomial or Gaussian",
    }.get(rows.kind, "Linear")
    name = type(kernel).__name__
    return TypeError(f"{name} needs {needs}, got {rows.kind}; for those, use {advice}")


def held(values: Floats) -> Source:
    """A source of values that are already computed."""
    columns = np.arange(values.shape[1])
    return composed.given(Matrix.dense(values), columns, False, largest_magnitude(values))
