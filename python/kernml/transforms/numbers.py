"""The bases of transforms that take a table's numbers, and pass its other columns through."""

from abc import abstractmethod
from dataclasses import field, replace
from typing import Any, TypeVar

from kernml.data import Dataset
from kernml.data.placement import Placement
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import record


@record
class FittedOnNumbers(FittedTransform):
    within: Placement | None = field(default=None, repr=False)
    """Which columns are the numbers, if the training rows had others too."""

    @property
    @abstractmethod
    def who(self) -> str: ...

    @abstractmethod
    def of_numbers(self, data: Dataset, run: Run) -> Dataset: ...

    def apply(self, data: Dataset, run: Run) -> Dataset:
        if self.within is None:
            return self.of_numbers(data, run)
        rows = self.within.replaced(
            data.rows, self.who, lambda part: self.of_numbers(data.with_rows(part), run).rows
        )
        return data.with_rows(rows)


N = TypeVar("N", bound=FittedOnNumbers, covariant=True)


class OnNumbers(Transform[N]):
    @abstractmethod
    def fit_numbers(self, data: Dataset, run: Run) -> N: ...

    def fit(self, data: Dataset, run: Run, start: Any = None) -> N:
        if (within := Placement.of_numbers(data.rows)) is None:
            return self.fit_numbers(data, run)
        numbers = data.with_rows(within.part(data.rows, type(self).__name__))
        return replace(self.fit_numbers(numbers, run), within=within)
