"""Works on some of a table's columns, and passes the others through."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from kernml.data.provenance import Provenance
from kernml.data.rows import Rows
from kernml.data.table import Table, coded_columns, levels_of, with_columns, with_levels
from kernml.data.vectors import NULL, Columns, Features, Vectors, columnar
from kernml.values import FrozenMap, Ints, Value, prepared, record


@record
class Placement(Value):
    """Some chosen columns. If what is made of them has their names it takes their places, and
    otherwise it stands where the first of them stood."""

    features: Features
    columns: Ints
    coded: tuple[int, ...] = ()
    """Those of all the columns that were not numbers in training."""

    def validate(self) -> None:
        if not all(0 <= at < self.features.width for at in (*self.columns.tolist(), *self.coded)):
            raise ValueError("Placement: a column is not among the features")

    @classmethod
    def of(cls, rows: Columns, columns: Iterable[int]) -> Self:
        chosen = np.array([*columns], np.int64)
        return cls(features=rows.features, columns=chosen, coded=(*coded_columns(rows),))

    @classmethod
    def of_numbers(cls, rows: Rows) -> Self | None:
        """For a table that has numbers and other columns, the numbers."""
        if not isinstance(rows, Table):
            return None
        numbers = [at for at, levels in enumerate(rows.levels) if levels is None]
        return cls.of(rows, numbers) if numbers else None

    @prepared
    def chosen(self) -> Features:
        return named(self.features, self.columns)

    def part(self, rows: Rows, who: str) -> Columns:
        """The chosen columns of any rows."""
        return self._arranged(rows, who).select(self.columns, self.chosen)

    def replaced(self, rows: Rows, who: str, change: Callable[[Columns], Rows]) -> Columns:
        """The rows with `change` of the chosen columns in place of those."""
        whole = self._arranged(rows, who)
        made = columnar(change(whole.select(self.columns, self.chosen)), who)
        if len(self.columns) == self.features.width and made.features != self.chosen:
            return made
        sources, features = self._layout(made.features)
        width, given = self.features.width, whole.provenance or Provenance()
        new = made.provenance or Provenance()
        typed = {**given.typed, **{width + at: it for at, it in new.typed.items()}}
        types = {name: it for name, it in given.types.items() if name not in self._chosen_names}
        known = replace(given, typed=FrozenMap(typed), types=FrozenMap({**types, **new.types}))
        matrix = whole.matrix.beside(made.matrix).columns(sources)
        levels = (*levels_of(whole), *levels_of(made))
        both = Vectors(matrix=matrix, features=features, provenance=known.select(sources))
        return with_levels(both, [levels[at] for at in sources.tolist()])

    def _arranged(self, rows: Rows, who: str) -> Columns:
        return without_keys(self.features.arrange(rows, who), self.coded)

    @prepared
    def _chosen_names(self) -> set[str]:
        return set(self.chosen.all_names())

    def _layout(self, made: Features) -> tuple[Ints, Features]:
        """Where each output is among the inputs followed by `made`, and the outputs' features."""
        last = vars(self).get("_last_layout")
        if last is None or (last[0] is not made and last[0] != made):
            last = vars(self)["_last_layout"] = made, self._found_layout(made)
        return last[1]

    def _found_layout(self, made: Features) -> tuple[Ints, Features]:
        width, sources = self.features.width, np.arange(self.features.width)
        if made == self.chosen:
            sources[self.columns] = width + np.arange(made.width)
            return sources, self.features
        others, first = np.delete(sources, self.columns), int(self.columns.min(initial=width))
        rest = named(self.features, others)
        old, new = rest.all_names(), unused_names(made.all_names(), rest.all_names())
        features = Features(
            width=len(old) + len(new),
            names=(*old[:first], *new, *old[first:]),
            embeddings=FrozenMap({**rest.embeddings, **made.embeddings}),
        )
        return np.insert(others, first, width + np.arange(made.width)), features


def named(features: Features, columns: Ints) -> Features:
    """Those of some columns. Without names, they are called by their numbers or positions."""
    names = tuple(map(features.name, columns.tolist()))
    return Features(width=len(names), names=names, embeddings=features.take(columns).embeddings)


def unused_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The wanted names, each with as many underscores after it as make it new."""
    names, used = [*wanted], set(taken)
    if len(used.union(names)) == len(used) + len(names):
        return names
    wanted, names = names, []
    for name in wanted:
        while name in used:
            name += "_"
        used.add(name)
        names.append(name)
    return names


def without_keys(rows: Columns, coded: Iterable[int]) -> Columns:
    """Dict rows with no memory of their keys. An absent one is null in the `coded` columns."""
    if rows.provenance is None or not rows.provenance.from_dicts:
        return rows
    matrix, columns = rows.matrix, [*coded]
    if columns:
        absent = rows.absent()
        nulled = {at: np.where(absent[:, at], NULL, rows.column(at)) for at in columns}
        matrix = with_columns(matrix, nulled)
    known = replace(rows.provenance, from_dicts=False, present=None)
    return replace(rows, matrix=matrix, provenance=known)
