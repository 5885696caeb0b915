"""Filling in missing values."""

from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from kernml import checks
from kernml._core import features as core
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.categories import (
    Categories,
    aligned,
    categories_in,
    distinct,
    is_text,
    typed_in,
    with_categories,
)
from kernml.data.placement import unused_names
from kernml.data.rows import RowError, without_zero_weights
from kernml.data.spellings import spelled
from kernml.data.summaries import KnownValues
from kernml.data.table import coded_columns, levels_of, with_levels
from kernml.data.vectors import Columns, Features, Vectors, by_columns, columnar
from kernml.linalg import blocks, dot
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import Floats, FrozenMap, record, spec


@record
class Imputation(FittedTransform):
    """A fitted `Impute`."""

    features: Features
    numbers: Floats
    """What fills each column of numbers; NaN leaves the gaps."""
    categories: FrozenMap[int, str]
    """What fills each column of categories, by its position."""
    seen: FrozenMap[int, tuple[str, ...]] = field(default_factory=FrozenMap)
    """All the training categories of those columns, where they are known."""
    flagged: tuple[int, ...] = ()
    """The columns whose gaps are marked in a further column."""

    def validate(self) -> None:
        width = self.features.width
        columns = (*self.categories, *self.flagged)
        if self.numbers.shape != (width,) or not all(0 <= at < width for at in columns):
            raise ValueError("Imputation: there must be one value for each feature")

    @cached_property
    def _known(self) -> dict[int, Categories]:
        return {column: Categories(self.seen.get(column, ()), True) for column in self.categories}

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows = self.features.arrange(data.rows, "Impute")
        numeric = {at for at in coded_columns(rows) if not np.isnan(self.numbers[at])}
        rows = rows.as_numbers(numeric - self.categories.keys())
        # Where numbers were expected and words came, a later OneHot may still take the column.
        mixed = {at: spelled(self.numbers[at].item()) for at in numeric if is_text(rows, at)}
        gaps = {at: np.isnan(cells) for at, cells in _columns(rows, self.flagged)}
        if words := {**mixed, **self.categories}:
            rows = self._with_words(rows, words, gaps)
        if rows.matrix.first_non_finite() is not None:
            fills = self.numbers.copy()
            fills[list(coded_columns(rows))] = np.nan
            rows = replace(rows, matrix=core.imputed(rows.matrix, fills, run))
        if not gaps:
            return data.with_rows(rows)
        flags = Matrix.dense(1.0 * np.column_stack([*gaps.values()]))
        known = rows.provenance and replace(rows.provenance, from_dicts=False, present=None)
        made = Vectors(
            matrix=rows.matrix.beside(flags), features=self._with_flags, provenance=known
        )
        return data.with_rows(with_levels(made, [*levels_of(rows), *[None] * len(gaps)]))

    @cached_property
    def _with_flags(self) -> Features:
        given = self.features.all_names()
        names = (*given, *unused_names((f"{given[at]}=(missing)" for at in self.flagged), given))
        return Features(width=len(names), names=names, embeddings=self.features.embeddings)

    def _with_words(self, rows: Columns, fills: dict[int, str], gaps: dict[int, Any]) -> Columns:
        """The rows with these columns as text in the training's spelling, and without gaps. Blanks
        are added to any of those that `gaps` has."""
        values, columns, typed = rows.matrix.columns(np.array([*fills])).to_dense(), {}, {}
        for (column, fill), cells in zip(fills.items(), values.T, strict=True):
            known = self._known.get(column) or Categories((), False)
            texts, codes = aligned(rows, column, known, "Impute", cells)
            if column in gaps:
                gaps[column] = codes < 0
            came_typed = [*(typed_in(rows, column) if is_text(rows, column) else texts)]
            if fill not in texts and (codes < 0).any():
                texts.append(fill)
            if came_typed and column not in self.seen:
                typed[column] = [*came_typed, fill]
            columns[column] = texts, np.where(codes < 0, [*texts, fill].index(fill), codes)
        return with_categories(rows, columns, typed)

    def __repr__(self) -> str:
        return f"Impute fitted on {self.features.width:,} features"


@spec
class Impute(Transform[Imputation]):
    """Fills each null or NaN with its column's weighted training mean, and a missing category with
    the commonest. `strategy` may be "median" or "most_frequent" for numbers too. A column with no
    training value gets 0.

    `indicators` adds a 0/1 column `column=(missing)` for each column that had gaps in training.
    """

    strategy: Literal["mean", "median", "most_frequent"] = "mean"
    indicators: bool = False

    reads_target = False

    def validate(self) -> None:
        checks.one_of(self, "strategy", ("mean", "median", "most_frequent"))
        checks.one_of(self, "indicators", (True, False))

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Imputation:
        rows, weights = columnar(data.rows, "Impute"), data.row_weights("Impute")
        coded, categories, seen = coded_columns(rows), {}, {}
        if self.strategy == "median" and not rows.matrix.is_sparse and np.ptp(weights) == 0:
            numbers = _medians(rows.matrix, run.part(0, 0))
        elif self.strategy != "mean":
            numbers = np.full(rows.features.width, np.nan)
        elif rows.matrix.is_sparse:
            numbers = rows.matrix.moments(weights, run)[0]
        else:
            numbers = core.known_means(rows.matrix, weights, run)
        numbers[list(coded)] = np.nan
        awkward = np.flatnonzero(~np.isfinite(numbers))
        numbers[awkward] = 0.0
        if len(awkward):
            known = KnownValues(rows.matrix.columns(awkward), weights)
        for at, column in enumerate(awkward.tolist()):
            run.check(at / len(awkward))
            values, shares, _ = known.column(at)
            if column not in coded:
                numbers[column] = self._fill(values, shares, rows, column) if len(values) else 0.0
            elif is_text(rows, column) and (texts := categories_in(values, coded[column])):
                categories[column] = _commonest_category(values, shares, coded[column])
                seen[column] = texts
            elif len(coded[column]):
                numbers[column] = np.nan
        return Imputation(
            features=rows.features,
            numbers=numbers,
            categories=FrozenMap(categories),
            seen=FrozenMap(seen),
            flagged=_with_gaps(rows, weights) if self.indicators else (),
        )

    def _fill(self, values: Floats, weights: Floats, rows: Columns, column: int) -> float:
        if np.isinf(values).any():
            cells = rows.column(column)
            after = f" of {rows.features.quoted(column)} is infinite; make it a number or a null"
            raise RowError("Impute: row", int(np.isinf(cells).argmax()), after, len(rows))
        if self.strategy == "mean":
            return dot(values, weights / weights.sum())
        different, places = np.unique(values, return_inverse=True)
        totals = np.bincount(places, weights)
        if self.strategy == "most_frequent":
            return float(different[totals.argmax()])
        below = totals.cumsum()
        low, high = (below.searchsorted(below[-1] * (0.5 + side)) for side in (-1e-12, 1e-12))
        return float(different[low] / 2 + different[high] / 2)


def _columns(rows: Columns, columns: Sequence[int]) -> Iterable[tuple[int, Floats]]:
    if not columns:
        return ()
    return zip(columns, by_columns(rows.matrix.columns(np.array(columns))), strict=True)


def _medians(matrix: Matrix, run: Run) -> Floats:
    """NaN for a column that has no value, or an infinite one."""
    found = np.empty(matrix.width)
    for span in blocks(matrix.width, len(matrix), run):
        values = by_columns(matrix.columns(np.arange(span.start, span.stop)))
        values.sort(axis=1)
        each, known = np.arange(len(values)), len(matrix) - np.isnan(values).sum(axis=1)
        is_finite = np.isfinite(values[:, 0]) & np.isfinite(values[each, known - 1])
        low, high = (
            np.where(is_finite, values[each, it // 2], np.nan) for it in (known - 1, known)
        )
        found[span] = low / 2 + high / 2
    return found


def _with_gaps(rows: Columns, weights: Floats) -> tuple[int, ...]:
    rows = without_zero_weights(rows, weights)[0]
    found = set()
    if rows.matrix.first_non_finite() is not None:
        _, columns, values = rows.matrix.to_sparse()
        found = set(np.unique(columns[np.isnan(values)]).tolist())
    for at, levels in coded_columns(rows).items():
        if is_text(rows, at) and not all(map(str.strip, distinct(rows.column(at), levels)[0])):
            found.add(at)
    return tuple(sorted(found))


def _commonest_category(codes: Floats, weights: Floats, levels: pl.Series) -> str:
    totals = np.bincount(codes.astype(np.int64), weights)
    totals[[not text.strip() for text in levels[: len(totals)].to_list()]] = 0
    return str(min(levels.gather(np.flatnonzero(totals == totals.max())).to_list()))
