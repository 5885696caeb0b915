"""What every feature selector gives, and the selector that draws at random."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from kernml import checks
from kernml.affine import Affine
from kernml.data import Dataset
from kernml.data.packing import for_column_statistics
from kernml.data.vectors import Features, numeric
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import Floats, Ints, prepared, record, spec

_NAMES_SHOWN = 8


def check_amount(owner: object, name: str) -> None:
    """Refuses a field that is neither a count nor a share."""
    rule = "a whole number of at least 1, or a share between 0 and 1"
    whole = isinstance(getattr(owner, name), Integral)
    checks.number(owner, name, rule, lambda value: value >= 1 if whole else 0 < value < 1)


def amount_of(amount: float, total: int) -> int:
    """A count, or a share rounded down, as a number from 1 to `total`."""
    count = amount if amount >= 1 else math.floor(amount * total + 1e-9)
    return min(max(int(count), 1), total)


@record
class Selection(FittedTransform):
    """The features that a selector chose. New rows need only those."""

    by: str
    """The selector's name."""
    features: Features
    """All that it chose from."""
    order: Ints
    """Their positions, best first."""
    count: int
    """How many of them are kept."""
    scores: Floats | None = None
    """For each feature, in the data's order."""
    details: Mapping[str, Any] | None = None
    """Further columns for `ranking`, in the data's order."""

    def validate(self) -> None:
        width = self.features.width
        columns = [self.order, *self._by_feature().values()]
        if (
            any(column.shape != (width,) for column in columns)
            or not 1 <= self.count <= width
            or self.order.min() < 0
            or self.order.max() >= width
        ):
            raise ValueError(f"{type(self).__name__}: the ranking does not match the features")

    @property
    def columns(self) -> Ints:
        """The kept features' positions among the training columns, in the data's order."""
        kept = np.sort(self.order[: self.count])
        if not self.features.packed:
            return kept
        return self.features.all_numbers()[kept] - (self.features.unpacked().first or 0)

    @property
    def kept(self) -> tuple[str, ...]:
        """The kept features' names, in the data's order. An array's are named by position."""
        return tuple(map(self.features.name, np.sort(self.order[: self.count]).tolist()))

    @property
    def ranking(self) -> pl.DataFrame:
        """Every `feature`, best first, with its `rank` from 1, whether it is `kept`, and the
        selector's `score`."""
        ranks = np.arange(1, len(self.order) + 1)
        names = pl.Series(self.features.all_names(), dtype=pl.String).gather(self.order)
        scores = {name: column[self.order] for name, column in self._by_feature().items()}
        return pl.DataFrame({"feature": names, "rank": ranks, "kept": ranks <= self.count} | scores)

    def facts(self) -> Mapping[str, Any]:
        return {"features": self.count, "kept": self.kept}

    @prepared
    def _chosen(self) -> tuple[Ints, Features]:
        columns = np.sort(self.order[: self.count])
        kept = self.features.take(columns)
        return columns, replace(kept, numbers=None) if self.features.by_position else kept

    def _affine(self) -> Affine:
        (columns, kept), zeros = self._chosen, np.zeros(self.count)
        return Affine(self.features, zeros, np.ones(self.count), zeros, kept, columns)

    def apply(self, data: Dataset, run: Run) -> Dataset:
        chosen = self.features.some_of(data.rows, *self._chosen, self.by)
        return data.with_rows(numeric(chosen.as_numbers(), self.by))

    def _by_feature(self) -> dict[str, Any]:
        return ({} if self.scores is None else {"score": self.scores}) | dict(self.details or {})

    def __repr__(self) -> str:
        best = self.order[: min(self.count, _NAMES_SHOWN)].tolist()
        names = ", ".join(map(self.features.name, best)) + ", ..." * (self.count > len(best))
        return f"{self.by} kept {self.count:,} of {self.features.width:,} features: {names}"


def to_choose_from(data: Dataset, who: str, run: Run) -> tuple[Dataset, Features]:
    """Numeric data that has at least one feature and few enough to rank, and those features."""
    vectors = for_column_statistics(data.rows, who, run)
    if not vectors.features.width:
        raise ValueError(f"{who}: the dataset has no features")
    return data.with_rows(vectors) if vectors.features.packed else data, vectors.features


@spec
class RandomFeatures(Transform[Selection]):
    """Keeps a count or a share of the features at random: the baseline for other selectors."""

    keep: float
    seed: int = 0

    reads_target = False

    def validate(self) -> None:
        check_amount(self, "keep")
        checks.whole(self, "seed", at_least=0)

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Selection:
        _, features = to_choose_from(data, "RandomFeatures", run)
        return Selection(
            by="RandomFeatures",
            features=features,
            order=np.random.default_rng(self.seed).permutation(features.width),
            count=amount_of(self.keep, features.width),
        )
