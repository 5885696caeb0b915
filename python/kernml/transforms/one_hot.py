"""Categories as columns of 0 and 1."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.editing import columns_named
from kernml.data.table import Table, as_categories, coded_columns, levels_of, with_levels
from kernml.data.vectors import Columns, Features, Vectors, columnar
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import FrozenMap, Ints, record, spec

_MOST_DENSE_COLUMNS = 256


@record
class Encoding(FittedTransform):
    """A fitted `OneHot`."""

    features: Features
    categories: FrozenMap[int, tuple[str, ...]]
    """The sorted training categories of each encoded column, by its position."""

    def validate(self) -> None:
        if not all(0 <= column < self.features.width for column in self.categories):
            raise ValueError("Encoding: a column of categories is not among the features")

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Features]:
        """The columns that stay; where each output is among those followed by the indicators; and
        the outputs' names."""
        others = np.setdiff1d(np.arange(self.features.width), list(self.categories))
        order: list[int] = []
        names: list[str] = []
        taken, other, indicator = set(self.features.all_names()), 0, len(others)
        for column, name in enumerate(self.features.all_names()):
            if column not in self.categories:
                order.append(other)
                names.append(name)
                other += 1
            for category in self.categories.get(column, ()):
                new = f"{name}={category}"
                while new in taken:
                    new += "_"
                taken.add(new)
                order.append(indicator)
                names.append(new)
                indicator += 1
        return others, np.array(order, np.int64), Features(width=len(names), names=tuple(names))

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows = self.features.arrange(data.rows, "OneHot")
        if not self.categories:
            return data.with_rows(rows)
        others, order, features = self._layout
        rest = rows.select(others, Features(width=len(others)))
        indicators = self._indicators(rows)
        if isinstance(rest, Table) or (
            indicators.width <= _MOST_DENSE_COLUMNS and not rest.matrix.is_sparse
        ):
            indicators = Matrix.dense(indicators.to_dense())
        both = Vectors(matrix=rest.matrix.beside(indicators), features=Features(width=len(order)))
        levels = [*levels_of(rest), *[None] * indicators.width]
        return data.with_rows(with_levels(both, levels).select(order, features))

    def _indicators(self, rows: Columns) -> Matrix:
        columns = np.array(sorted(self.categories))
        chosen = as_categories(
            rows.select(columns, rows.features.take(columns)), range(len(columns))
        )
        codes, width = np.nan_to_num(chosen.matrix.to_dense(), nan=-1).astype(np.int64), 0
        for at, levels in coded_columns(chosen).items():
            known = self.categories[int(columns[at])]
            places = {category: width + place for place, category in enumerate(known)}
            codes[:, at] = np.array([*(places.get(it, -1) for it in levels), -1])[codes[:, at]]
            width += len(known)
        ones = codes[codes >= 0]
        starts = np.append(0, (codes >= 0).sum(axis=1).cumsum())
        return Matrix.sparse(width, starts, ones, np.ones(len(ones)))

    def __repr__(self) -> str:
        count = sum(map(len, self.categories.values()))
        return f"OneHot fitted on {len(self.categories):,} columns with {count:,} categories"


@spec
class OneHot(Transform[Encoding]):
    """Replaces each column of text by one named `column=category` for each training category.

    A null, or a category that training did not have, is 0 in all of them. `columns` names columns
    of numbers that are categories too. With many categories the result is sparse.
    """

    columns: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.columns, str | int):
            self.__dict__["columns"] = (self.columns,)
        super().__post_init__()

    def validate(self) -> None:
        if not (isinstance(self.columns, tuple) and {*map(type, self.columns)} <= {str, int}):
            raise TypeError(f"OneHot: columns must be names or positions, got {self.columns!r}")

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Encoding:
        rows, weights = columnar(data.rows, "OneHot"), data.row_weights("OneHot")
        encoded = {at for at, levels in coded_columns(rows).items() if levels.dtype == pl.String}
        if self.columns:
            named = columns_named(rows.features, list(self.columns), "OneHot")[0]
            encoded.update(named[named >= 0].tolist())
        categories = {}
        if encoded:
            columns = np.array(sorted(encoded))
            chosen = rows.select(columns, rows.features.take(columns)).take(np.flatnonzero(weights))
            chosen = as_categories(chosen, range(len(columns)))
            codes = chosen.matrix.to_dense()
            for at, levels in coded_columns(chosen).items():
                seen = np.unique(codes[~np.isnan(codes[:, at]), at]).astype(np.int64)
                categories[int(columns[at])] = tuple(levels.gather(seen).sort())
        return Encoding(features=rows.features, categories=FrozenMap(categories))
