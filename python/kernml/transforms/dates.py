"""Dates, times and durations as numbers and cycles."""

import contextlib
import datetime
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.placement import Placement, unused_names
from kernml.data.rows import RowError, without_zero_weights
from kernml.data.spellings import readings
from kernml.data.table import coded_columns, levels_of
from kernml.data.vectors import NULL, Columns, Features, Vectors, columnar
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run, checkpoint, with_checkpoints
from kernml.values import Floats, prepared, record, spec

Kind: TypeAlias = Literal["date", "time", "duration"]

_KINDS: dict[type, Kind] = {pl.Date: "date", pl.Datetime: "date", pl.Time: "time"}
_KINDS[pl.Duration] = "duration"
_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_LEAST_TURNS = 1.5
"""Over less, a cycle would only tell what the number does."""
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


@record
class Calendar(FittedTransform):
    """A fitted `Dates`."""

    within: Placement
    kinds: tuple[Kind, ...]
    cycles: tuple[tuple[str, ...], ...]
    """For each column, those of "year", "week" and "day" that it has."""

    def validate(self) -> None:
        known = {cycle for cycles in self.cycles for cycle in cycles} <= _PERIODS.keys()
        if not (known and len(self.kinds) == len(self.cycles) == len(self.within.columns)):
            raise ValueError("Calendar: each column must have a kind and its cycles")

    @prepared
    def made(self) -> Features:
        """What the columns become."""
        names = []
        for name, cycles in zip(self.within.chosen.all_names(), self.cycles, strict=True):
            names += [name, *(f"{name}:{it}_{wave}" for it in cycles for wave in ("sin", "cos"))]
        return Features(width=len(names), names=tuple(unused_names(names, ())))

    def apply(self, data: Dataset, run: Run) -> Dataset:
        if not self.kinds:
            return data.with_rows(self.within.features.arrange(data.rows, "Dates"))
        return data.with_rows(self.within.replaced(data.rows, "Dates", self._numbers))

    def _numbers(self, rows: Columns) -> Vectors:
        columns = []
        for at, (kind, cycles) in enumerate(zip(self.kinds, self.cycles, strict=True)):
            columns.append(days := _days(rows, at, kind))
            for period in map(_PERIODS.__getitem__, cycles):
                angles = days % period * (2 * np.pi / period)
                columns += [np.where(np.isnan(days), NULL, it(angles)) for it in (np.sin, np.cos)]
        return Vectors(matrix=Matrix.dense(np.column_stack(columns)), features=self.made)

    def __repr__(self) -> str:
        return f"Dates fitted on {len(self.kinds):,} columns"


@spec
class Dates(Transform[Calendar]):
    """Replaces each column of dates, times or durations by a number of days, and by the sine and
    cosine of each cycle that the training rows go round: the year, the week and the day.

    Dates count from 1970, in UTC. Text counts as dates if every training value has one reading as
    a date. A null stays a null.
    """

    reads_target = False

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Calendar:
        rows = without_zero_weights(columnar(data.rows, "Dates"), data.row_weights("Dates"))[0]
        kinds = {at: kind for at in coded_columns(rows) if (kind := temporal_kind(rows, at))}
        cycles = tuple(_cycles(_days(rows, at, kind), kind) for at, kind in kinds.items())
        return Calendar(within=Placement.of(rows, kinds), kinds=(*kinds.values(),), cycles=cycles)


def temporal_kind(rows: Columns, column: int) -> Kind | None:
    levels = coded_columns(rows)[column]
    if levels.dtype != pl.String:
        return _KINDS.get(type(levels.dtype))
    codes = rows.column(column)
    codes = codes[~np.isnan(codes)]
    if not len(codes) or _date_in(levels[int(codes[0])]) is None:
        return None
    with contextlib.suppress(RowError):
        return None if np.isnan(_days(rows, column, "date")).all() else "date"
    return None


def _cycles(days: Floats, kind: Kind) -> tuple[str, ...]:
    if kind == "duration" or len(days := np.unique(days[~np.isnan(days)])) < 3:
        return ()
    if kind == "time":
        return ("day",)
    span, step = days[-1] - days[0], np.diff(days).min()
    # Dates a month apart fall on changing weekdays, which means nothing.
    return tuple(it for it, size in _PERIODS.items() if 2 * step < size <= span / _LEAST_TURNS)


def _days(rows: Columns, column: int, kind: Kind) -> Floats:
    checkpoint()
    codes, levels = rows.column(column), levels_of(rows)[column]
    if not len(known := np.flatnonzero(~np.isnan(codes))):
        return np.full(len(codes), NULL)
    if levels is not None and _KINDS.get(type(levels.dtype)) == kind:
        per_day = (
            1 if levels.dtype == pl.Date else _PER_DAY[getattr(levels.dtype, "time_unit", "ns")]
        )
        codes[known] = (
            levels.gather(codes[known].astype(np.int64)).to_physical().to_numpy() / per_day
        )
        return codes
    used, first, places = np.unique(codes[known], return_index=True, return_inverse=True)
    items = used.tolist() if levels is None else levels.gather(used.astype(np.int64)).to_list()
    days = []
    for item, row in with_checkpoints(zip(items, known[first].tolist(), strict=True)):
        if (day := _date_in(item) if isinstance(item, str) and kind == "date" else None) is None:
            after = (
                f" of {rows.features.quoted(column)} is {item!r:.60}, not a {kind} as in training"
            )
            raise RowError("Dates: row", row, after, len(rows))
        days.append(day)
    codes[known] = np.array(days)[places]
    return codes


def _date_in(text: str) -> float | None:
    """In days, with NULL for a blank."""
    if not (text := text.strip()):
        return NULL
    found: list[Any] = []
    if text[4:5] == "-":
        with contextlib.suppress(ValueError):
            found = [datetime.datetime.fromisoformat(text)]
    found = found or readings(text)
    if len(found) != 1 or not isinstance(moment := found[0], datetime.datetime):
        return None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
    return (moment - _EPOCH) / datetime.timedelta(days=1)
