"""Several descriptions of the same rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from kernml._core import composed
from kernml._core.kernel import Source
from kernml.data.dataset import Dataset, as_dataset, of_rows
from kernml.data.editing import id_order
from kernml.data.foreign import require_one_order
from kernml.data.rows import Rows
from kernml.data.sequences import Sequences, open_to_text
from kernml.data.vectors import Columns, Features
from kernml.run import Run
from kernml.values import Floats, FrozenMap, Ints, Label, record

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

    @property
    def kind(self) -> str:
        return "views"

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
        met = {
            name: part.align(given[name], _within(who, name))
            for name, part in self
            if name in given
        }
        if not met:
            view_of(rows, self.names[0], who)
        return Views(names=tuple(met), parts=tuple(met.values()))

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


def views(
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Label | None = None,
    **datasets: Any,
) -> Dataset:
    """A dataset with several descriptions of the same rows, each named by its keyword.

    A view is a dataset or anything that `dataset` accepts. Views that have ids are put in the
    order of the first of them. The target, weights and groups come from the keywords, or else
    from the views, which must then agree.
    """
    given = {"target": target, "ids": ids, "weights": weights, "groups": groups}
    require_one_order(datasets | given, "views")
    parts = _in_one_order({name: as_dataset(data) for name, data in datasets.items()})
    if nested := [name for name, data in parts.items() if isinstance(data.rows, Views)]:
        raise TypeError(f"views: {nested[0]!r} has views itself; give each as a keyword")
    rows = Views(names=tuple(parts), parts=tuple(data.rows for data in parts.values()))
    known = {role: _agreed(parts, role) if it is None else it for role, it in given.items()}
    if positive is None and target is None:
        positive = _agreed(parts, "positive")
    data = of_rows(rows, positive=positive, **known)
    for part in reversed(parts.values()):
        for name, values in part.attributes.items():
            data = data.with_attribute(name, values)
    return data


def _in_one_order(parts: dict[str, Dataset]) -> dict[str, Dataset]:
    named = [name for name, data in parts.items() if data.ids is not None]
    for name in named[1:]:
        sides = (repr(named[0]), repr(name))
        order = id_order(parts[name].ids, parts[named[0]].ids, "views", sides)
        parts[name] = parts[name].take(order)
    return parts


def _agreed(parts: dict[str, Dataset], role: str) -> Any:
    having = [(name, it) for name, data in parts.items() if (it := getattr(data, role)) is not None]
    for name, column in having[1:]:
        if FrozenMap({role: column}) != {role: having[0][1]}:
            raise ValueError(
                f"views: {having[0][0]!r} and {name!r} differ in their {role}; check the order "
                f"of their rows, or give {role}= to views"
            )
    return having[0][1] if having else None
