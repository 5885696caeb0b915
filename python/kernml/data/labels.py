"""Class labels, and rows' labels as positions among them."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml.values import Floats, Ints, Label, Value, record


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

    def series(self, name: str, codes: NDArray[Any]) -> pl.Series:
        """The labels at `codes`; a list of labels for each row of a Boolean matrix."""
        labels = pl.Series(name, self.labels)
        if codes.ndim == 1:
            return labels.gather(codes)
        rows = [[self.labels[code] for code in np.flatnonzero(row)] for row in codes]
        return pl.Series(name, rows, dtype=pl.List(labels.dtype))


@record
class Labels(Value):
    """A dataset's target as a classifier sees it."""

    classes: Classes
    """Those that a row of positive weight has."""
    codes: Ints
    """Each row's position in `classes`, or -1 if its class has no weight."""

    def signs(self) -> Floats:
        """Of two classes, +1 for the positive one and -1 otherwise."""
        return np.where(self.codes == self.classes.positive_code, 1.0, -1.0)

    def class_factors(
        self, class_weight: str | Mapping[Label, float] | None, weights: Floats
    ) -> Floats:
        """What `class_weight` multiplies each class's row weights by."""
        if isinstance(class_weight, str):
            totals = np.bincount(self.codes + 1, weights, len(self.classes) + 1)[1:]
            return np.asarray(totals.sum() / (len(totals) * totals), np.float64)
        given = class_weight or {}
        return np.array([given.get(label, 1.0) for label in self.classes.labels], np.float64)


@record
class LabelSets(Value):
    """A target that has a list of labels for each row."""

    classes: Classes
    """Those that a row of positive weight has."""
    members: NDArray[np.bool_]
    """Rows by classes."""
