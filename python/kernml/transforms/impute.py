"""Filling in missing values."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from kernml import checks
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.summaries import KnownValues
from kernml.data.table import as_categories, coded_columns, levels_of, with_levels
from kernml.data.vectors import Columns, Features, columnar, copy_threads
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import Floats, FrozenMap, record, spec


@record
class Imputation(FittedTransform):
    """A fitted `Impute`."""

    features: Features
    numbers: Floats
    """What fills each column of numbers."""
    categories: FrozenMap[int, str]
    """What fills each column of categories, by its position."""

    def validate(self) -> None:
        width = self.features.width
        if self.numbers.shape != (width,) or not set(self.categories) <= set(range(width)):
            raise ValueError("Imputation: there must be one value for each feature")

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows = self.features.arrange(data.rows, "Impute")
        rows = _empty_text_as_numbers(rows)
        if self.categories:
            rows = as_categories(rows, self.categories)
        if rows.matrix.first_non_finite() is None:
            return data.with_rows(rows)
        fills, levels = self.numbers.copy(), list(levels_of(rows))
        coded = coded_columns(rows)
        fills[list(coded)] = np.nan
        for column, category in self.categories.items():
            if (code := coded[column].index_of(category)) is None:
                code = len(coded[column])
                levels[column] = pl.concat([coded[column], pl.Series([category])])
            fills[column] = code
        filled = replace(rows, matrix=_filled(rows.matrix, fills))
        return data.with_rows(with_levels(filled, levels))

    def __repr__(self) -> str:
        return f"Impute fitted on {self.features.width:,} features"


def _empty_text_as_numbers(rows: Columns) -> Columns:
    """A column of nothing but nulls has whatever type its reader guessed."""
    if all(len(levels) for levels in coded_columns(rows).values()):
        return rows
    return with_levels(rows, [it if it is not None and len(it) else None for it in levels_of(rows)])


def _filled(matrix: Matrix, fills: Floats) -> Matrix:
    if matrix.is_sparse:
        starts, columns, values = matrix.to_sparse()
        values = np.where(np.isnan(values), fills[columns], values)
        return Matrix.sparse(matrix.width, starts, columns, values)
    values = matrix.to_dense()
    np.copyto(values, fills, where=np.isnan(values) & ~np.isnan(fills))
    return Matrix.dense(values, copy_threads(values.size))


@spec
class Impute(Transform[Imputation]):
    """Fills each null or NaN with its column's weighted training mean, and a missing category with
    the commonest. `strategy` may be "median" or "most_frequent" for numbers too. A column with no
    training value gets 0."""

    strategy: Literal["mean", "median", "most_frequent"] = "mean"

    def validate(self) -> None:
        checks.one_of(self, "strategy", ("mean", "median", "most_frequent"))

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Imputation:
        rows, weights = columnar(data.rows, "Impute"), data.row_weights("Impute")
        coded, categories = coded_columns(rows), {}
        if self.strategy == "mean":
            numbers = rows.matrix.moments(weights, run)[0]
        else:
            numbers = np.full(rows.features.width, np.nan)
        numbers[list(coded)] = np.nan
        awkward = np.flatnonzero(~np.isfinite(numbers))
        numbers[awkward] = 0.0
        if len(awkward):
            known = KnownValues(rows.matrix.columns(awkward), weights)
        for at, column in enumerate(awkward.tolist()):
            values, shares, _ = known.column(at)
            if not len(values):
                continue
            if column not in coded:
                numbers[column] = self._fill(values, shares, rows, column)
            elif coded[column].dtype == pl.String:
                categories[column] = _commonest_category(values, shares, coded[column])
        return Imputation(features=rows.features, numbers=numbers, categories=FrozenMap(categories))

    def _fill(self, values: Floats, weights: Floats, rows: Columns, column: int) -> float:
        if np.isinf(values).any():
            cells = rows.matrix.columns(np.array([column])).to_dense()
            raise ValueError(
                f"Impute: row {np.isinf(cells).argmax()} of {rows.features.quoted(column)} is "
                "infinite; make it a number or a null"
            )
        if self.strategy == "mean":
            return float(values @ (weights / weights.sum()))
        distinct, places = np.unique(values, return_inverse=True)
        totals = np.bincount(places, weights)
        if self.strategy == "most_frequent":
            return float(distinct[totals.argmax()])
        below = totals.cumsum()
        low, high = (below.searchsorted(below[-1] * (0.5 + side)) for side in (-1e-12, 1e-12))
        return float(distinct[low] / 2 + distinct[high] / 2)


def _commonest_category(codes: Floats, weights: Floats, levels: pl.Series) -> str:
    totals = np.bincount(codes.astype(np.int64), weights)
    return str(levels.gather(np.flatnonzero(totals == totals.max())).min())
