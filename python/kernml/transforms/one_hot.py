"""Categories as columns of 0 and 1."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernml import checks
from kernml._core import require_memory
from kernml._core.features import with_indicators
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.categories import Categories, aligned, categories_in, counted_categories, is_text
from kernml.data.editing import columns_named
from kernml.data.placement import unused_names
from kernml.data.provenance import Provenance
from kernml.data.rows import without_zero_weights
from kernml.data.spellings import LARGEST_EXACT
from kernml.data.table import coded_columns, levels_of, with_levels
from kernml.data.vectors import Columns, Features, Vectors, by_columns, columnar
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run, with_checkpoints
from kernml.values import FrozenMap, Ints, record, spec

_MOST_DENSE_COLUMNS = 256
_BYTES_PER_NAME = 200
_OTHER = "(other)"


@record
class Encoding(FittedTransform):
    """A fitted `OneHot`."""

    features: Features
    categories: FrozenMap[int, tuple[str, ...]]
    """The sorted training categories of each encoded column, by its position."""
    texts: tuple[int, ...] = ()
    """Those of the columns that are known to have held text."""
    pooled: tuple[int, ...] = ()
    """Those that have one more output, for any other category."""
    references: tuple[int, ...] = ()
    """Those whose first category has no output."""

    def validate(self) -> None:
        if not all(0 <= column < self.features.width for column in self.categories):
            raise ValueError("Encoding: a column of categories is not among the features")

    @cached_property
    def _known(self) -> dict[int, Categories]:
        texts = set(self.texts)
        return {at: Categories(self.categories[at], at in texts) for at in sorted(self.categories)}

    @cached_property
    def _outputs(self) -> dict[int, tuple[str, ...]]:
        """For each encoded column, what its outputs stand for."""
        pooled, references = set(self.pooled), set(self.references)
        return {
            at: kept[at in references :] + (_OTHER,) * (at in pooled)
            for at, kept in self.categories.items()
        }

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Features]:
        """The columns that stay; where each output is among those followed by the indicators; and
        the outputs' names."""
        others = np.setdiff1d(np.arange(self.features.width), list(self.categories))
        order: list[int] = []
        wanted: list[str] = []
        given, other = self.features.all_names(), 0
        for column, name in enumerate(given):
            if column not in self.categories:
                order.append(other)
                other += 1
            wanted += [f"{name}={it}" for it in with_checkpoints(self._outputs.get(column, ()))]
            order += range(len(others) + len(order) - other, len(others) + len(wanted))
        every = [*(given[at] for at in others.tolist()), *unused_names(wanted, given)]
        names, embeddings = tuple(map(every.__getitem__, order)), self.features.embeddings
        features = Features(width=len(names), names=names, embeddings=embeddings)
        return others, np.array(order, np.int64), features

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows = self.features.arrange(data.rows, "OneHot")
        if not self.categories:
            return data.with_rows(rows.as_numbers())
        others, order, features = self._layout
        rest = rows.select(others, Features(width=len(others))).as_numbers()
        ones, count = self._ones(rows), len(order) - len(others)
        levels = [*levels_of(rest), *[None] * count]
        if count <= _MOST_DENSE_COLUMNS and not rest.matrix.is_sparse:
            what = f"OneHot: {len(rows):,} dense rows of {count:,} categories"
            require_memory(8 * len(rows) * len(order), what)
            places = np.flatnonzero(order < len(others))
            matrix = with_indicators(rest.matrix, places, ones, len(order), run)
        else:
            is_one = ones >= 0
            columns, starts = ones.T[is_one.T], np.append(0, is_one.sum(axis=0).cumsum())
            matrix = Matrix.sparse(len(order), starts, columns, np.ones(len(columns)))
            if len(others):
                sources = np.where(order < len(others), order, np.arange(len(order)) + len(others))
                matrix = rest.matrix.beside(matrix).columns(sources)
        known = rows.provenance and Provenance(types=rows.provenance.types)
        made = Vectors(matrix=matrix, features=features, provenance=known)
        return data.with_rows(with_levels(made, [levels[at] for at in order.tolist()]))

    def _ones(self, rows: Columns) -> Ints:
        """Encoded columns by rows: the output that is 1, or -1."""
        values = by_columns(rows.matrix.columns(np.array([*self._known])))
        ones, count = np.empty(values.shape, np.int64), 0
        for at, (column, known) in enumerate(self._known.items()):
            texts, found = aligned(rows, column, known, "OneHot", values[at])
            other = len(known.texts) if column in self.pooled else -1
            places = np.array(
                [*(known.places.get(it, other) for it in with_checkpoints(texts)), -1]
            )
            places -= column in self.references
            places = np.where(places < 0, -1, places + count + column - at)
            places.take(found, out=ones[at], mode="wrap")
            count += len(self._outputs[column])
        return ones

    def __repr__(self) -> str:
        count = sum(map(len, self.categories.values()))
        return f"OneHot fitted on {len(self.categories):,} columns with {count:,} categories"


@spec
class OneHot(Transform[Encoding]):
    """Replaces each column of text by one named `column=category` for each training category.

    A null, a blank, or a category that training did not have, is 0 in all of them. `columns`
    names columns of numbers that are categories too, as `on` does. With many categories the result
    is sparse.

    Categories of fewer than `min_count` rows share `column=(other)`, which then takes new ones too.
    With `drop_first`, each column's first category is the reference, and has no output.
    """

    columns: tuple[str | int, ...] = ()
    min_count: int = 1
    drop_first: bool = False

    reads_target = False

    def __post_init__(self) -> None:
        if isinstance(self.columns, str | int):
            self.__dict__["columns"] = (self.columns,)
        super().__post_init__()

    def validate(self) -> None:
        if not (isinstance(self.columns, tuple) and {*map(type, self.columns)} <= {str, int}):
            raise TypeError(f"OneHot: columns must be names or positions, got {self.columns!r}")
        checks.whole(self, "min_count")
        checks.one_of(self, "drop_first", (True, False))

    def for_chosen(self, rows: Columns) -> Self:
        return self if self.columns else replace(self, columns=(*range(rows.features.width),))

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Encoding:
        rows, weights = columnar(data.rows, "OneHot"), data.row_weights("OneHot")
        texts = tuple(column for column in coded_columns(rows) if is_text(rows, column))
        encoded = set(texts)
        if self.columns:
            width = rows.features.width
            require_memory(_BYTES_PER_NAME * width, f"OneHot: the names of {width:,} columns")
            named = columns_named(rows, list(self.columns), "OneHot")[0]
            encoded.update(named[named >= 0].tolist())
        categories, pooled, levels = {}, [], coded_columns(rows)
        columns = np.array(sorted(encoded), np.int64)
        matrix, weights, _ = without_zero_weights(rows.matrix, weights)
        values = by_columns(matrix.columns(columns))
        for column, cells in zip(columns.tolist(), values, strict=True):
            if column not in levels and (abs(cells[np.isfinite(cells)]) >= LARGEST_EXACT).any():
                raise ValueError(
                    f"OneHot: {rows.features.quoted(column)} has numbers past 2^53, which cannot "
                    "all be told apart; make it text, as categories= of read() does"
                )
            if self.min_count == 1:
                categories[column] = categories_in(cells, levels.get(column))
                continue
            counts = counted_categories(cells, levels.get(column), weights)
            categories[column] = (*sorted(it for it in counts if counts[it] >= self.min_count),)
            pooled += [column] * (len(categories[column]) < len(counts))
        return Encoding(
            features=rows.features,
            categories=FrozenMap(categories),
            texts=texts,
            pooled=(*pooled,),
            references=tuple(at for at, kept in categories.items() if kept and self.drop_first),
        )
