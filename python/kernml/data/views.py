"""Several descriptions of the same rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from kernml._core import composed
from kernml._core.kernel import Source
from kernml.data.rows import Rows
from kernml.data.sequences import Sequences, open_to_text
from kernml.data.vectors import Columns, Features
from kernml.run import Run
from kernml.values import Floats, Ints, record

Layout: TypeAlias = Mapping[str, tuple[str, ...]]
"""The columns of a frame that each view is made of."""


@record
class Views(Rows):
    """Named descriptions of one set of rows."""

    names: tuple[str, ...]
    parts: tuple[Rows, ...]

    def validate(self) -> None:
        if not 0 < len(self.parts) == len(set(self.names)) == len(self.names):
            raise ValueError("views: expected at least one view, each with a name of its own")
        if len(set(map(len, self.parts))) > 1:
            lengths = ", ".join(f"{name!r} has {len(part)}" for name, part in self)
            raise ValueError(f"views: each view must have the same number of rows, but {lengths}")

    kind = "views"

    def __len__(self) -> int:
        return len(self.parts[0])

    def __iter__(self) -> Iterator[tuple[str, Rows]]:
        return zip(self.names, self.parts, strict=True)

    def take(self, rows: Ints) -> Self:
        return replace(self, parts=tuple(part.take(rows) for part in self.parts))

    def with_view(self, view: str, rows: Rows) -> Self:
        return replace(self, parts=tuple(rows if name == view else part for name, part in self))

    def validated(self, who: str) -> Self:
        parts = (open_to_text(part).validated(_within(who, name)) for name, part in self)
        return replace(self, parts=tuple(parts))

    def detached(self, run: Run) -> Self:
        return replace(self, parts=tuple(part.detached(run) for part in self.parts))

    def align(self, rows: Rows, who: str) -> "Views":
        rows = laid_out(rows, self.layout(), who)
        if not isinstance(rows, Views):
            raise TypeError(f"{who}: the model was fitted on views, got {rows.kind}")
        # A view that the new rows lack is an error only once a kernel asks for it.
        given = dict(rows)
        aligned = {
            name: part.align(given[name], _within(who, name))
            for name, part in self
            if name in given
        }
        if not aligned:
            view_of(rows, self.names[0], who)
        return Views(names=tuple(aligned), parts=tuple(aligned.values()))

    def products(self, right: Rows | None, run: Run) -> Source:
        parts = [
            part.products(None if right is None else view_of(right, name, "Linear"), run)
            for name, part in self
        ]
        return composed.weighted_sum(parts, [1.0] * len(parts))

    def squared_norms(self, run: Run) -> Floats:
        return np.asarray(np.sum([part.squared_norms(run) for part in self.parts], axis=0))

    def layout(self) -> Layout:
        """How to make these views from a frame; empty if they did not all come from one."""
        columns = {name: _column_names(part) for name, part in self}
        return columns if all(columns.values()) else {}

    def summary(self) -> str:
        return "views " + ", ".join(f"{name!r} ({part.summary()})" for name, part in self)

    def to_frame(self) -> pl.DataFrame:
        columns: dict[str, pl.Series] = {}
        for name, part in self:
            for column in part.to_frame():
                if column.name in columns and not columns[column.name].equals(column):
                    column = column.alias(f"{name}.{column.name}")
                columns[column.name] = column
        return pl.DataFrame([*columns.values()])

    def to_numpy(self) -> Floats:
        return np.hstack([part.to_numpy() for part in self.parts])


def _column_names(rows: Rows) -> tuple[str, ...]:
    if isinstance(rows, Sequences):
        return () if rows.column is None else (rows.column,)
    named = isinstance(rows, Columns) and not rows.features.unseen_counts and rows.features.names
    return named or ()


def laid_out(rows: Rows, layout: Layout, who: str) -> Rows:
    """A frame's rows as views; any other rows as they are."""
    if not (layout and isinstance(rows, Columns) and (rows.features.names or not len(rows))):
        return rows
    # What an absent key means is for each view's own features to say.
    keyed = rows.provenance is not None and rows.provenance.from_dicts
    parts = (
        Features(width=len(names), names=names, absent_is_zero=keyed).arrange(
            rows, _within(who, view)
        )
        for view, names in layout.items()
    )
    return Views(names=tuple(layout), parts=tuple(parts))


def _within(who: str, view: str) -> str:
    return f"{who}, in view {view!r}"


def view_of(rows: Rows, name: str, who: object) -> Rows:
    """One view of `rows`, or an error that names `who` and the views that there are."""
    if not isinstance(rows, Views):
        raise TypeError(f"{who} needs a dataset with views, got {rows.kind}; see views(...)")
    if name not in rows.names:
        known = ", ".join(map(repr, rows.names))
        raise ValueError(f"{who}: the data has no view {name!r}, only {known}")
    return rows.parts[rows.names.index(name)]
