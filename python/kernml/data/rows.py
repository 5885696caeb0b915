"""The descriptions of a dataset's rows: vectors, sequences, a stored kernel and so on."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
import polars as pl

from kernml._core.kernel import Source
from kernml.run import Run
from kernml.values import Floats, Ints, Value

E = TypeVar("E")


class RowError(ValueError):
    """A fault in row `row` of `count`, whose number stands between `before` and `after` in the
    message. `gaps` are all the rows that miss a value, if that is the fault."""

    def __init__(
        self, before: str, row: int, after: str, count: int, gaps: Ints | None = None
    ) -> None:
        super().__init__(f"{before} {row}{after}")
        self.before, self.row, self.after = before, int(row), after
        self.count, self.gaps = count, gaps

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.before, self.row, self.after, self.count), vars(self)


def renumbered(error: E, rows: Ints | None, count: int) -> E:
    """An error about the subset `rows` of `count` rows, as one about the whole."""
    if not isinstance(error, RowError) or rows is None or error.count != len(rows):
        return error
    gaps = None if error.gaps is None else rows[error.gaps]
    whole = RowError(error.before, rows[error.row], error.after, count, gaps)
    return cast(E, whole.with_traceback(error.__traceback__))


@contextlib.contextmanager
def numbered_as(rows: Ints | None, count: int) -> Iterator[None]:
    """For work on the subset `rows` of `count` rows, so that an error names a row of the whole."""
    try:
        yield
    except RowError as error:
        raise renumbered(error, rows, count) from None


class _Takes(Protocol):
    def take(self, rows: Ints, /) -> Self: ...


T = TypeVar("T", bound=_Takes)


def without_zero_weights(rows: T, weights: Floats) -> tuple[T, Floats, Ints]:
    """The rows that count, their weights, and their numbers among all."""
    if (counts := weights != 0).all():
        return rows, weights, np.arange(len(weights))
    kept = np.flatnonzero(counts)
    return rows.take(kept), weights[kept], kept


class Rows(Value, ABC):
    """One kind of description. Subclasses are records."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """What an error message calls such rows: "vectors", "sequences"."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """A view of the given rows, which are in range and may repeat."""

    def validated(self, who: str) -> "Rows":
        """These rows as a learner needs them; or an error that names `who`, the row, the column
        and the transform to add."""
        return self

    def align(self, rows: "Rows", who: str) -> "Rows":
        """New rows, validated and lined up with these (features by name, say) for a kernel."""
        if type(rows) is not type(self):
            raise TypeError(f"{who}: the model was fitted on {self.kind}, got {rows.kind}")
        return rows.validated(who)

    def detached(self, run: Run) -> Self:
        """These rows without the storage of the others, for a model to keep."""
        return self

    def products(self, right: "Rows | None", run: Run) -> Source:
        """The rows' own inner product, with themselves or with rows from `align`."""
        raise self._no_inner_product()

    def squared_norms(self, run: Run) -> Floats:
        """Each row's inner product with itself."""
        raise self._no_inner_product()

    def summary(self) -> str:
        """What a printed dataset says of these rows after their count: "13 features"."""
        return self.kind

    def to_frame(self) -> pl.DataFrame:
        """The columns that `Dataset.to_polars` shows for these rows."""
        raise TypeError(f"to_polars: {self.kind} have no columns")

    def to_numpy(self) -> Floats:
        """A new matrix with a row for each of these."""
        raise TypeError(f"to_numpy: {self.kind} are not rows of numbers")

    def _no_inner_product(self) -> TypeError:
        return TypeError(f"Linear: {self.kind} have no inner product; choose a kernel for them")
