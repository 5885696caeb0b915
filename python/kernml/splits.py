"""Folds as row numbers."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from kernml.values import Ints, Value, frozen, record


@record
class Splits(Value):
    """The `(train_rows, test_rows)` of each fold. Leave-one-out takes only linear memory."""

    row_count: int
    test_rows: Ints
    """Every fold's test rows, one fold after another."""
    starts: Ints
    """Fold `i` tests `test_rows[starts[i] : starts[i + 1]]`."""
    trains: tuple[Ints, ...] | None = None
    """None if each fold trains on all the rows that it does not test."""

    @classmethod
    def of(
        cls, row_count: int, tests: Iterable[Ints], trains: Iterable[Ints] | None = None
    ) -> Self:
        tests = list(tests)
        return cls(
            row_count=row_count,
            test_rows=np.concatenate(tests, dtype=np.int64),
            starts=np.cumsum([0, *map(len, tests)], dtype=np.int64),
            trains=None if trains is None else tuple(map(frozen, trains)),
        )

    def part(self, first: int, last: int) -> Self:
        """The folds from `first` up to, but without, `last`."""
        starts = self.starts[first : last + 1]
        return type(self)(
            row_count=self.row_count,
            test_rows=self.test_rows[starts[0] : starts[-1]],
            starts=starts - starts[0],
            trains=None if self.trains is None else self.trains[first:last],
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def mean_training_rows(self) -> float:
        if self.trains is None:
            return self.row_count - len(self.test_rows) / len(self)
        return sum(map(len, self.trains)) / len(self)

    def span(self, fold: int) -> slice:
        """Where a fold lies in `test_rows`, and so in an outcome's outputs."""
        return slice(int(self.starts[fold]), int(self.starts[fold + 1]))

    def test(self, fold: int) -> Ints:
        return self.test_rows[self.span(fold)]

    def train(self, fold: int) -> Ints:
        if self.trains is not None:
            return self.trains[fold]
        kept = np.ones(self.row_count, bool)
        kept[self.test(fold)] = False
        return np.flatnonzero(kept)

    def __iter__(self) -> Iterator[tuple[Ints, Ints]]:
        return ((self.train(fold), self.test(fold)) for fold in range(len(self)))
