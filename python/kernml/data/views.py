"""Several descriptions of the same rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from kernml._core import composed
from kernml._core.kernel import Source
from kernml.data.rows import Rows
from kernml.run import Run
from kernml.values import Floats, Ints, record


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

    def usable(self, who: str) -> Self:
        return replace(self, parts=tuple(part.usable(_within(who, name)) for name, part in self))

    def detached(self, run: Run) -> Self:
        return replace(self, parts=tuple(part.detached(run) for part in self.parts))

    def meet(self, rows: Rows, who: str) -> "Views":
        if not isinstance(rows, Views):
            raise TypeError(f"{who}: the model was fitted on views, got {rows.kind}")
        # A view that the new rows lack is an error only once a kernel asks for it.
        given = dict(rows)
        met = {
            name: part.meet(given[name], _within(who, name)) for name, part in self if name in given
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
