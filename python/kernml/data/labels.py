"""Class labels, and rows' labels as positions among them."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml._core import require_memory
from kernml.checks import listed
from kernml.data.per_row import MOST_WEIGHT, as_list
from kernml.run import with_checkpoints
from kernml.values import SURELY_FITS, Floats, Ints, Label, Value, prepared, record

_FEW_ROWS = 2000
_DTYPES = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}


def require_table(rows: int, classes: int, cell_bytes: float, who: str) -> None:
    """Raises `MemoryError` unless there is room to work on a table with a column for each class."""
    if (size := rows * classes * cell_bytes) > SURELY_FITS:
        try:
            require_memory(size, f"{who}: a table of {rows:,} rows by {classes:,} classes")
        except MemoryError as error:
            fix = "use fewer at a time, or regression if the target is a quantity"
            raise MemoryError(f"{error}; {fix}") from None


def pair_numbers(first: Ints, second: Ints, count: int) -> Ints:
    """Where pairs of classes stand in the order (0, 1), (0, 2) ... (1, 2) ..."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.asarray(low * (2 * count - low - 1) // 2 + high - low - 1)


@record
class Classes(Value):
    """Sorted labels, and the one that the user called positive."""

    labels: tuple[Label, ...]
    positive: Label | None = None

    @classmethod
    def union(cls, parts: Iterable["Classes"]) -> Self:
        parts = list(parts)
        labels = sorted({label for part in parts for label in part.labels})
        named = (part.positive for part in parts if part.positive is not None)
        return cls(labels=tuple(labels), positive=next(named, None))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def positive_code(self) -> int:
        """Of two classes, the position of the one that a score above 0 means."""
        return 0 if self.positive is not None and self.positive == self.labels[0] else 1

    @property
    def dtype(self) -> type[pl.DataType]:
        last = self.labels[-1]
        return pl.UInt64 if type(last) is int and last >= 2**63 else _DTYPES[type(last)]

    @prepared
    def _series(self) -> pl.Series:
        return pl.Series("prediction", self.labels, self.dtype)

    @prepared
    def _numbers(self) -> NDArray[Any] | None:
        return None if self.dtype == pl.String else self._series.to_numpy()

    @prepared
    def _are_codes(self) -> bool:
        return self.dtype == pl.Int64 and self.labels == tuple(range(len(self)))

    def names(self, prefix: str) -> list[str]:
        """Those of a column for each class."""
        return [f"{prefix}_{label}" for label in self.labels]

    def series(self, name: str, codes: NDArray[Any]) -> pl.Series:
        """The labels at `codes`; a list of labels for each row of a Boolean matrix."""
        labels = self._series
        if codes.shape == (1,):
            return labels.slice(codes.item(), 1).alias(name)
        if codes.ndim == 1 and (numbers := self._numbers) is not None:
            # polars would use its own threads.
            return pl.Series(
                name,
                codes
                if self._are_codes and codes.flags.writeable and codes.dtype == np.int64
                else numbers.take(codes),
            )
        # `gather` has a fixed cost that is most of a small prediction's.
        if codes.ndim == 1 and len(codes) <= _FEW_ROWS:
            return pl.Series(name, [self.labels[code] for code in codes.tolist()], pl.String)
        if codes.ndim == 1:
            return labels.gather(codes).alias(name)
        rows = [
            [self.labels[code] for code in np.flatnonzero(row)] for row in with_checkpoints(codes)
        ]
        return pl.Series(name, rows, dtype=pl.List(labels.dtype))


@record
class Labels(Value):
    """A dataset's target as a classifier sees it."""

    classes: Classes
    """Those that a row of positive weight has."""
    codes: Ints
    """Each row's position in `classes`, or -1 if its class has no weight."""
    whole_target: Any = field(default=None, compare=False, repr=False)
    """That of the dataset which the rows were taken from, since a fold may lack a class."""

    def signs(self) -> Floats:
        """Of two classes, +1 for the positive one and -1 otherwise."""
        return np.where(self.codes == self.classes.positive_code, 1.0, -1.0)

    def class_factors(
        self, class_weight: str | Mapping[Label, float] | None, weights: Floats
    ) -> Floats:
        """What `class_weight` multiplies each class's row weights by."""
        factors = self._factors(class_weight, weights)
        if factors.max() > MOST_WEIGHT:
            raise ValueError(
                f"class_weight must multiply a class's weights by at most {MOST_WEIGHT:g}, got "
                f"{factors.max():g} for class {self.classes.labels[factors.argmax()]!r}"
            )
        return factors

    def _factors(self, class_weight: str | Mapping[Label, float] | None, weights: Floats) -> Floats:
        if isinstance(class_weight, str):
            totals = np.bincount(self.codes + 1, weights, len(self.classes) + 1)[1:]
            with np.errstate(over="ignore"):
                return np.asarray(totals.sum() / (len(totals) * totals), np.float64)
        given, labels = class_weight or {}, self.classes.labels
        if (unknown := set(given) - set(labels)) and not set(labels) <= set(given):
            whole = () if self.whole_target is None else as_list(self.whole_target)
            if unknown := unknown.difference(whole):
                raise ValueError(
                    f"class_weight has {listed(sorted(unknown, key=repr))}, "
                    f"which is not among the classes {listed(labels)}"
                )
        return np.array([given.get(label, 1.0) for label in self.classes.labels], np.float64)


@record
class LabelSets(Value):
    """A target that has a list of labels for each row."""

    classes: Classes
    """Those that a row of positive weight has."""
    members: NDArray[np.bool_]
    """Rows by classes."""
