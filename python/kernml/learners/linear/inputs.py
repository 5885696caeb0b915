"""The rows that linear solvers read: vectors, or features that are computed as they are needed."""

from abc import abstractmethod
from typing import TypeAlias

from kernml._core.linear import Design
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors, numeric
from kernml.run import Run


class Streamed(Rows):
    """Rows of features that are too many to hold, which a solver recomputes block by block."""

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @abstractmethod
    def design(self, run: Run) -> Design: ...


Inputs: TypeAlias = Vectors | Streamed


def inputs_of(rows: Rows, who: str) -> Inputs:
    return rows if isinstance(rows, Streamed) else numeric(rows, who)
