"""Rows with columns that are not numbers: categories, dates and the like."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.data.rows import Rows
from kernml.data.vectors import NULL, Columns, Features, Vectors
from kernml.values import Floats, Ints, record


@record
class Table(Columns):
    """A dense matrix in which some columns hold codes."""

    levels: tuple[pl.Series | None, ...]
    """What each column's codes stand for, or None for numbers. Categories are text."""

    @property
    def kind(self) -> str:
        return "a table"

    def validate(self) -> None:
        super().validate()
        if len(self.levels) != self.features.width or self.matrix.is_sparse:
            raise ValueError("Table: expected a dense matrix, and levels or None for each column")

    def take(self, rows: Ints) -> Self:
        return replace(self, matrix=self.matrix.take(rows))

    def select(self, sources: Ints, features: Features) -> Columns:
        levels = [None if source < 0 else self.levels[source] for source in sources]
        return with_levels(super().select(sources, features), levels)

    def column(self, column: int) -> Floats:
        return self.matrix.columns(np.array([column])).to_dense()[:, 0]

    def usable(self, who: str) -> Rows:
        for column, levels in coded_columns(self).items():
            codes = self.column(column)
            if not len(rows := np.flatnonzero(~np.isnan(codes))):
                continue
            values = levels.gather(codes[rows].astype(np.int64))
            raise ValueError(f"{who}: " + _complaint(self.features.quoted(column), rows, values))
        return Vectors(matrix=self.matrix, features=self.features).usable(who)

    def summary(self) -> str:
        coded = coded_columns(self).values()
        categorical = sum(levels.dtype == pl.String for levels in coded)
        counts = {"categorical": categorical, "of other types": len(coded) - categorical}
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        return f"{super().summary()} ({kinds})"

    def to_frame(self) -> pl.DataFrame:
        frame = super().to_frame()
        codes = frame.get_columns()
        return frame.with_columns(
            levels.gather(codes[column].cast(pl.Int64)).alias(codes[column].name)
            for column, levels in coded_columns(self).items()
        )

    def to_numpy(self) -> Floats:
        column = next(iter(coded_columns(self)))
        raise TypeError(
            f"to_numpy: {self.features.quoted(column)} is not numbers; use to_polars(), "
            "or encode it with OneHot()"
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table):
            return NotImplemented
        return self.features == other.features and self.to_frame().equals(other.to_frame())


def _complaint(column: str, rows: Ints, values: pl.Series) -> str:
    if values.dtype != pl.String:
        kind = "dates or times" if values.dtype.is_temporal() else f"values of type {values.dtype}"
        return (
            f"{column} holds {kind} (row {rows[0]} is {values[0]}); turn it into numbers, "
            "or leave it out with features= or drop_features()"
        )
    words = values.str.strip_chars().cast(pl.Float64, strict=False).is_null()
    at = words.arg_max() or 0
    found = f"{column} holds text (row {rows[at]} is {values[at][:60]!r})"
    if 2 * words.sum() < len(words):
        return f"{found} that is mostly numbers; make it numeric, or add OneHot() for categories"
    return f"{found}; add OneHot() to a chain first for categories, or use sequences() for strings"


def coded_columns(rows: Columns) -> Mapping[int, pl.Series]:
    """The levels of each column that is not numbers."""
    levels = rows.levels if isinstance(rows, Table) else ()
    return {column: series for column, series in enumerate(levels) if series is not None}


def levels_of(rows: Columns) -> tuple[pl.Series | None, ...]:
    return rows.levels if isinstance(rows, Table) else (None,) * rows.features.width


def with_levels(rows: Columns, levels: list[pl.Series | None]) -> Columns:
    """A table, or vectors if every column is numbers."""
    if all(series is None for series in levels):
        return Vectors(matrix=rows.matrix, features=rows.features)
    return Table(matrix=rows.matrix, features=rows.features, levels=tuple(levels))


def as_categories(rows: Columns, columns: Iterable[int]) -> Columns:
    """The same rows with these columns as text, so that the number 2 meets the category "2"."""
    levels = list(levels_of(rows))
    others = [at for at in columns if getattr(levels[at], "dtype", None) != pl.String]
    if not others:
        return rows
    values = rows.matrix.to_dense()
    for column in others:
        known = ~np.isnan(values[:, column])
        distinct, codes = np.unique(values[known, column], return_inverse=True)
        if (old := levels[column]) is None:
            texts = [str(int(it) if it.is_integer() else it) for it in distinct.tolist()]
        else:
            texts = [str(it) for it in old.gather(distinct.astype(np.int64)).to_list()]
        unique, merged = np.unique(np.array(texts, object), return_inverse=True)
        levels[column] = pl.Series(unique.tolist(), dtype=pl.String)
        values[:, column] = NULL
        values[known, column] = merged[codes]
    return with_levels(Vectors(matrix=Matrix.dense(values), features=rows.features), levels)
