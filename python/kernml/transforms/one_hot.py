"""Categories as columns of 0 and 1."""

from functools import cached_property
from typing import Any

import numpy as np

from kernml._core import require_memory
from kernml._core.features import with_indicators
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.categories import Categories, aligned, categories_in, is_text
from kernml.data.editing import columns_named
from kernml.data.rows import without_zero_weights
from kernml.data.spellings import LARGEST_EXACT
from kernml.data.table import Table, coded_columns, levels_of, with_levels
from kernml.data.vectors import Columns, Features, Vectors, by_columns, columnar
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run, with_checkpoints
from kernml.values import FrozenMap, Ints, record, spec

_MOST_DENSE_COLUMNS = 256
_BYTES_PER_NAME = 200


@record
class Encoding(FittedTransform):
    """A fitted `OneHot`."""

    features: Features
    categories: FrozenMap[int, tuple[str, ...]]
    """The sorted training categories of each encoded column, by its position."""
    texts: tuple[int, ...] = ()
    """Those of the columns that are known to have held text."""

    def validate(self) -> None:
        if not all(0 <= column < self.features.width for column in self.categories):
            raise ValueError("Encoding: a column of categories is not among the features")

    @cached_property
    def _known(self) -> dict[int, Categories]:
        texts = set(self.texts)
        return {at: Categories(self.categories[at], at in texts) for at in sorted(self.categories)}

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
            for category in with_checkpoints(self.categories.get(column, ())):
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
            return data.with_rows(rows.as_numbers())
        others, order, features = self._layout
        rest = rows.select(others, Features(width=len(others))).as_numbers()
        ones, count = self._ones(rows), len(order) - len(others)
        levels = [*levels_of(rest), *[None] * count]
        if isinstance(rest, Table) or (count <= _MOST_DENSE_COLUMNS and not rest.matrix.is_sparse):
            what = f"OneHot: {len(rows):,} dense rows of {count:,} categories"
            require_memory(8 * len(rows) * len(order), what)
            places = np.flatnonzero(order < len(others))
            matrix = with_indicators(rest.matrix, places, ones, len(order), run)
            made = Vectors(matrix=matrix, features=features)
            return data.with_rows(with_levels(made, [levels[at] for at in order.tolist()]))
        is_one = ones >= 0
        columns, starts = ones.T[is_one.T], np.append(0, is_one.sum(axis=0).cumsum())
        matrix = Matrix.sparse(len(order), starts, columns, np.ones(len(columns)))
        if len(others):
            sources = np.where(order < len(others), order, np.arange(len(order)) + len(others))
            matrix = rest.matrix.beside(matrix).columns(sources)
        return data.with_rows(Vectors(matrix=matrix, features=features))

    def _ones(self, rows: Columns) -> Ints:
        """Encoded columns by rows: the output that is 1, or -1."""
        values = by_columns(rows.matrix.columns(np.array([*self._known])))
        ones, count = np.empty(values.shape, np.int64), 0
        for at, (column, known) in enumerate(self._known.items()):
            texts, found = aligned(rows, column, known, "OneHot", values[at])
            first = count + column - at
            places = (
                first + known.places[it] if it in known.places else -1
                for it in with_checkpoints(texts)
            )
            np.array([*places, -1]).take(found, out=ones[at], mode="wrap")
            count += len(known.texts)
        return ones

    def __repr__(self) -> str:
        count = sum(map(len, self.categories.values()))
        return f"OneHot fitted on {len(self.categories):,} columns with {count:,} categories"


@spec
class OneHot(Transform[Encoding]):
    """Replaces each column of text by one named `column=category` for each training category.

    A null, a blank, or a category that training did not have, is 0 in all of them. `columns`
    names columns of numbers that are categories too. With many categories the result is sparse.
    """

    columns: tuple[str | int, ...] = ()

    reads_target = False

    def __post_init__(self) -> None:
        if isinstance(self.columns, str | int):
            self.__dict__["columns"] = (self.columns,)
        super().__post_init__()

    def validate(self) -> None:
        if not (isinstance(self.columns, tuple) and {*map(type, self.columns)} <= {str, int}):
            raise TypeError(f"OneHot: columns must be names or positions, got {self.columns!r}")

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Encoding:
        rows, weights = columnar(data.rows, "OneHot"), data.row_weights("OneHot")
        texts = tuple(column for column in coded_columns(rows) if is_text(rows, column))
        encoded = set(texts)
        if self.columns:
            width = rows.features.width
            require_memory(_BYTES_PER_NAME * width, f"OneHot: the names of {width:,} columns")
            named = columns_named(rows, list(self.columns), "OneHot")[0]
            encoded.update(named[named >= 0].tolist())
        categories, levels = {}, coded_columns(rows)
        columns = np.array(sorted(encoded), np.int64)
        values = by_columns(without_zero_weights(rows.matrix, weights)[0].columns(columns))
        for column, cells in zip(columns.tolist(), values, strict=True):
            if column not in levels and (abs(cells[np.isfinite(cells)]) >= LARGEST_EXACT).any():
                raise ValueError(
                    f"OneHot: {rows.features.quoted(column)} has numbers past 2^53, which cannot "
                    "all be told apart; make it text, as categories= of read() does"
                )
            categories[column] = categories_in(cells, levels.get(column))
        return Encoding(features=rows.features, categories=FrozenMap(categories), texts=texts)
