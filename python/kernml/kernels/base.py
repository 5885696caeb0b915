"""What every kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernml._core.kernel import Source
from kernml.data.rows import Rows
from kernml.run import Run
from kernml.values import Floats, Value


@dataclass(frozen=True)
class Sides:
    """The two sets of usable rows that a kernel compares."""

    left: Rows
    right: Rows | None
    """From `left.meet`, or None if the left rows are compared with themselves."""
    run: Run
    stored: Mapping["Kernel", Source] = field(default_factory=dict)
    """Parts that a search has already computed for these rows."""

    def source(self, kernel: "Kernel") -> Source:
        return self.stored[kernel] if kernel in self.stored else kernel.source(self)


class Kernel(Value, ABC):
    """A similarity between rows."""

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> "Kernel":
        """This kernel with whatever it learns from training rows filled in, such as gamma."""
        return self

    @property
    def learns(self) -> bool:
        """Whether `fitted` depends on the rows, so that each fold has a kernel of its own."""
        return any(part.learns for part in self.parts())

    def parts(self) -> tuple["Kernel", ...]:
        """The kernels that `source` gets from `sides.source`. A search stores the shared ones."""
        return ()

    @abstractmethod
    def source(self, sides: Sides) -> Source:
        """The values of a fitted kernel, on demand."""

    @abstractmethod
    def diagonal(self, rows: Rows, run: Run) -> Floats:
        """Each row's value with itself, for a fitted kernel."""
