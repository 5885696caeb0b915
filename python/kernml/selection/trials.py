"""How each candidate of a search scored."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from kernml.protocol import Learner, Outcome, Task
from kernml.results import tables
from kernml.results.held_out import HeldOut
from kernml.results.metrics import Measure
from kernml.results.result import Metric, Result, best_of, measure
from kernml.selection.chains import Chain
from kernml.values import Floats, Value, default_of, record

_DEFAULT_METRICS = {"regression": "rmse", "structured": "loss", "one_class": "balanced_accuracy"}
"""Outliers are rare, so plain accuracy would favour whichever model accepts most."""
_OWN_COLUMNS = ("candidate", "mean", "std", "converged", "error")
_MOST_FOLDS_SHOWN = 1000
_TIE = 1e-12
"""Means that differ by less, relatively, differ only by the order of their sums."""


@record
class Trials(Value):
    """A search's candidates with their scores. One that failed has NaN and an error."""

    candidates: tuple[Learner[Any, Any], ...]
    metric: str
    best: Literal["max", "min"]
    means: Floats
    stds: Floats
    stops: tuple[str, ...]
    """How each candidate's fits ended."""
    errors: tuple[str | None, ...]
    weighted: bool = False
    """Whether the rows that were scored had weights."""
    labels: Mapping[str, Sequence[Any]] | None = None
    """Columns that describe the candidates, in place of their fields."""
    fold_scores: Floats | None = None
    """Candidates by folds, with NaN where a fold has no score."""

    def validate(self) -> None:
        columns: list[Sized] = [self.means, self.stds, self.stops, self.errors]
        columns += [
            *(self.labels or {}).values(),
            *([] if self.fold_scores is None else [self.fold_scores]),
        ]
        if any(len(column) != len(self.candidates) for column in columns):
            raise ValueError("Trials: each column must have a value for each candidate")
        if np.isnan(self.means).all():
            raise ValueError("Trials: no candidate has a score")

    @classmethod
    def of(
        cls,
        candidates: Sequence[Learner[Any, Any]],
        outcomes: Sequence[Outcome | Exception],
        held_out: HeldOut,
        metric: str | Metric,
        earlier: "Trials | None" = None,
    ) -> Self:
        """Scores the outcomes, after any `earlier`. If none has a score, raises the first error."""
        name = metric if isinstance(metric, str) else metric.name
        measures = [_measured(outcome, held_out, metric, name) for outcome in outcomes]
        errors = [one for one in measures if isinstance(one, Exception)]
        if earlier is None and len(errors) == len(measures):
            raise errors[0]
        scored = [one if isinstance(one, Measure) else None for one in measures]
        # A pooled `Metric` has a value for each repeat instead.
        is_by_repeat = isinstance(metric, Metric) and metric.pooled
        unscored = np.full(
            len(held_out.repeat_starts) if is_by_repeat else held_out.fold_count, np.nan
        )
        columns: dict[str, Any] = {
            "candidates": tuple(candidates),
            "means": np.array([one and one.value for one in scored], float),
            "stds": np.array([one and one.std for one in scored], float),
            "fold_scores": np.array([unscored if one is None else one.folds for one in scored]),
            "stops": tuple(map(_stop, outcomes)),
            "errors": tuple(
                f"{type(one).__name__}: {one}" if isinstance(one, Exception) else None
                for one in measures
            ),
        }
        if earlier is not None:
            for key, later in columns.items():
                first = getattr(earlier, key)
                columns[key] = (
                    first + later if type(first) is tuple else np.concatenate([first, later])
                )
        best = best_of(metric, held_out.task, name)
        return cls(metric=name, best=best, weighted=held_out.weights is not None, **columns)

    @property
    def merits(self) -> Floats:
        """The means, so that higher is better. A failure is NaN."""
        return self.means if self.best == "max" else -self.means

    @property
    def chosen(self) -> int:
        """The earliest of the best. One that the time limit cut short wins only if all were."""
        eligible = ~np.isnan(self.means)
        finished = eligible & (np.array(self.stops) != "time_limit")
        merits = np.where(finished if finished.any() else eligible, self.merits, np.nan)
        return int(np.isclose(merits, np.nanmax(merits), rtol=_TIE, atol=0).argmax())

    def settings(self) -> list[pl.Series]:
        """A column for each field in which the candidates differ, or which only some have and
        do not leave at its default."""
        if self.labels is not None:
            return [tables.cells(name, [*values]) for name, values in self.labels.items()]
        rows = [dict(_settings(candidate, ())) for candidate in self.candidates]
        columns = {}
        for path in dict.fromkeys(path for row in rows for path in row):
            values = [row[path] for row in rows if path in row]
            partly_set = len(values) < len(rows) and not isinstance(values[0], _Default)
            values = [_plain(value) for value in values]
            if partly_set or any(value != values[0] for value in values):
                columns[path] = [_plain(row.get(path)) for row in rows]
        return [tables.cells(_shortest_name(path, columns), it) for path, it in columns.items()]

    def to_frame(self) -> pl.DataFrame:
        ended = zip(self.stops, self.errors, strict=True)
        converged = [None if error else stop == "converged" for stop, error in ended]
        scores = self.fold_scores
        by_fold = () if scores is None or scores.shape[1] > _MOST_FOLDS_SHOWN else scores.T
        return pl.DataFrame(
            [
                pl.Series("candidate", np.arange(len(self.candidates))),
                *self.settings(),
                tables.numbers("mean", self.means),
                tables.numbers("std", self.stds),
                pl.Series("converged", converged, pl.Boolean),
                pl.Series("error", self.errors, pl.String),
                *(tables.numbers(f"fold_{at}", it) for at, it in enumerate(by_fold)),
            ]
        )


def default_metric(task: Task, weights_classes: bool) -> str:
    return _DEFAULT_METRICS.get(task, "balanced_accuracy" if weights_classes else "accuracy")


def _measured(
    outcome: Outcome | Exception, held_out: HeldOut, metric: str | Metric, name: str
) -> Measure | Exception:
    if isinstance(outcome, Exception):
        return outcome
    try:
        measured = measure(Result(held_out=held_out, outcome=outcome), metric)
    except MemoryError:
        raise
    except Exception as error:
        return error
    if measured.value is None:
        return ValueError(f"Search: the metric {name} is undefined: {measured.note}")
    return measured


def _stop(outcome: Outcome | Exception) -> str:
    if isinstance(outcome, Outcome):
        return outcome.convergence.stop
    return "time_limit" if isinstance(outcome, TimeoutError) else "failed"


_Path = tuple[str, ...]


class _Default(NamedTuple):
    """A value that the user did not choose."""

    value: Any


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, _Default) else value


def _settings(value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    """The plain values in a spec, each under the names that lead to it."""
    if isinstance(value, Learner) and not path:
        *transforms, final = value.steps if isinstance(value, Chain) else (value,)
        kinds = [type(step).__name__ for step in transforms]
        yield ("transforms",), " > ".join(kinds)
        for number, (kind, step) in enumerate(zip(kinds, transforms, strict=True)):
            repeats = kinds[:number].count(kind)
            name = f"{kind}{repeats + 1}" if repeats else kind
            yield from (setting for setting in _settings(step, (name,)) if len(setting[0]) > 1)
        yield from _settings(final, ("learner",))
    elif isinstance(value, Chain):
        yield from ((path + inner, item) for inner, item in _settings(value, ()))
    elif isinstance(value, Value) and dataclasses.is_dataclass(value):
        yield path, type(value).__name__
        defaults = {field.name: default_of(field) for field in dataclasses.fields(value)}
        for name, item in value.fields().items():
            unset = type(item) is type(defaults[name]) and item == defaults[name]
            for inner, leaf in _settings(item, (*path, name)):
                yield inner, _Default(_plain(leaf)) if unset else leaf
    elif isinstance(value, Value):
        yield path, type(value).__name__
    elif isinstance(value, tuple) and value and all(isinstance(item, Value) for item in value):
        for number, item in enumerate(value):
            yield from _settings(item, (*path, str(number)))
    elif value is None or isinstance(value, bool | int | float | str):
        yield path, value
    else:
        yield path, getattr(value, "__name__", None) or repr(value)


def _shortest_name(path: _Path, paths: Collection[_Path]) -> str:
    """A path's last name, with as many before it as tell it from the others."""
    for length in range(1, len(path) + 1):
        tail = path[-length:]
        taken = any(other != path and other[-length:] == tail for other in paths)
        if not (taken or tail[0].isdigit() or ".".join(tail) in _OWN_COLUMNS):
            return ".".join(tail)
    return ".".join(path)
