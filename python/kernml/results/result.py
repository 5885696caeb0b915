"""Predictions for held-out rows, with their scores and tables."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, cast

import numpy as np
import polars as pl

from kernml import checks
from kernml.convergence import Convergence
from kernml.protocol import Model, Outcome, S, Task
from kernml.results import summary, tables
from kernml.results.fold_predictions import NOT_CONFORMAL, FoldPredictions, Undefined
from kernml.results.held_out import HeldOut
from kernml.results.metrics import DEFINITIONS, POOLED, SCORES, Measure, definition
from kernml.values import Floats, Value, record, spec


@spec
class Metric(Value):
    """A metric of your own. `function` takes one fold's result, and gives a number, or None if
    the fold defines none. `best` says whether a search wants it high or low. With `pooled`, it
    takes all the folds of a repeat as one."""

    name: str = field(kw_only=False)
    function: Callable[["Result[Any]"], float | None] = field(kw_only=False)
    best: Literal["max", "min"] = field(default="max", kw_only=False)
    pooled: bool = False

    def validate(self) -> None:
        checks.instance(self, "name", str, "text")
        if not callable(self.function):
            raise TypeError(f"Metric: function must take a result, got {self.function!r}")
        checks.one_of(self, "best", ("max", "min"))
        checks.one_of(self, "pooled", (True, False))

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, best={self.best!r}{', pooled=True' * self.pooled})"


@record
class Result(Value, Generic[S]):
    """What `cross_validate`, `evaluate` and `assess` give. `result[i]` is fold i's result."""

    held_out: HeldOut
    outcome: Outcome

    def validate(self) -> None:
        held_out, outcome = self.held_out, self.outcome
        if held_out.task not in DEFINITIONS:
            raise ValueError(f"Result: there is no task {held_out.task!r}")
        if len(outcome.outputs) != len(held_out.rows):
            raise ValueError(
                f"Result: {len(outcome.outputs)} predictions for {len(held_out.rows)} rows"
            )
        columns = (outcome.seconds, outcome.models, *outcome.facts.values())
        if any(column is not None and len(column) != len(self) for column in columns):
            raise ValueError("Result: its log does not have a row for each fold")

    @cached_property
    def scores(self) -> S:
        """The task's metrics, each a mean over folds, or `pooled` if folds are too small for it."""
        values = {name: measure.value for name, measure in self._measures.items()}
        return cast(S, SCORES[self.held_out.task](**values))

    @cached_property
    def pooled(self) -> S:
        """`scores` computed on all held-out predictions of a repeat together, such as RMSECV, Q²
        and the pooled AUC, and averaged over the repeats."""
        task = self.held_out.task
        values = {name: self.score(f"pooled_{name}") for name in DEFINITIONS[task]}
        return cast(S, SCORES[task](**values))

    def score(self, metric: str | Metric) -> float | None:
        """One metric, by a name such as "rmse" or "pooled_rmse", or as a `Metric` of your own."""
        return measure(self, metric).value

    @property
    def folds(self) -> pl.DataFrame:
        """A row for each fold: `fold`, its number of `rows`, and every metric."""
        return tables.folds(self.held_out, self._measures)

    @property
    def predictions(self) -> pl.DataFrame:
        """`row`, `id`, `fold`, `target` and `predict`'s columns, in the order of the rows."""
        return tables.predictions(self.held_out, self.outcome)

    @property
    def confusion(self) -> pl.DataFrame:
        """A `target` column, then one for each predicted class: rows, or their weights."""
        weighted = self.held_out.weights is not None
        return tables.confusion(class_predictions(self, "confusion"), weighted)

    @property
    def report(self) -> pl.DataFrame:
        """Each class against the rest over all folds, then macro and weighted averages. For several
        numeric targets, each `target` with its scores."""
        if parts := self._by_target:
            rows = ({"target": name, **part.scores.present()} for name, part in parts.items())
            return pl.DataFrame([*rows], infer_schema_length=None)
        return tables.report(class_predictions(self, "report"))

    @property
    def log(self) -> pl.DataFrame:
        """A row for each fold: `seconds`, and what its model tells, such as its support vectors,
        the features kept and the candidate chosen."""
        return tables.log(self.held_out, self.outcome)

    @property
    def models(self) -> tuple[Model[S], ...]:
        """Each fold's model."""
        if self.outcome.models is None:
            raise AttributeError(
                "Result: no models were kept; cross_validate with keep_models=True"
            )
        return self.outcome.models

    @property
    def convergence(self) -> Convergence:
        """How the fits ended, merged over all folds."""
        return self.outcome.convergence

    def __len__(self) -> int:
        return self.held_out.fold_count

    def __getitem__(self, fold: int) -> "Result[S]":
        fold = operator.index(fold)
        if not -len(self) <= fold < len(self):
            raise IndexError(f"Result: there is no fold {fold} among {len(self)}")
        fold %= len(self)
        outcome = self.outcome.part(slice(fold, fold + 1), self.held_out.span(fold, fold + 1))
        return Result(held_out=self.held_out.as_one_fold(fold, fold + 1), outcome=outcome)

    def __iter__(self) -> Iterator["Result[S]"]:
        return (self[fold] for fold in range(len(self)))

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> summary.Summary:
        return summary.of_result(self.held_out, self._predicted, self._measures, self.convergence)

    @cached_property
    def _predicted(self) -> FoldPredictions:
        return self.held_out.predicted(self.outcome)

    @cached_property
    def _by_target(self) -> dict[str, "Result[Any]"]:
        """Empty, unless there are several numeric targets."""
        truth, outputs = self.held_out.truth, self.outcome.outputs
        if {*(truth.names or ())} != {*(outputs.names or ())}:
            raise ValueError(
                f"the model predicts {checks.listed(outputs.names or ()) or 'one target'}, but the "
                f"data has {checks.listed(truth.names or ()) or 'one'}"
            )
        return {
            name: Result(
                held_out=replace(self.held_out, truth=truth.of_target(name)),
                outcome=replace(self.outcome, outputs=outputs.of_target(name)),
            )
            for name in outputs.names or ()
        }

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        if parts := [part._measures for part in self._by_target.values()]:
            return {name: _over_targets([part[name] for part in parts]) for name in parts[0]}
        known = DEFINITIONS[self.held_out.task]
        # Backwards, so that the ranking for the last area serves the others.
        found = {name: known[name].measure(self._predicted) for name in reversed([*known])}
        return {name: found[name] for name in known if found[name].note != NOT_CONFORMAL}


def class_predictions(result: Result[Any], who: str) -> FoldPredictions:
    """The predictions of a result about classes, or an error."""
    checks.expect(result, Result, who, "a result of cross_validate, evaluate or assess")
    if result._predicted.outputs.classes is None:
        raise ValueError(f"{who} needs classes, but this result's task is {result.held_out.task}")
    return result._predicted


def measure(result: Result[Any], metric: str | Metric) -> Measure:
    """Computes one metric, and no other."""
    if not isinstance(metric, Metric) and result._by_target:
        return _over_targets([measure(part, metric) for part in result._by_target.values()])
    if not isinstance(metric, Metric):
        return definition(metric, result.held_out.task, "score").measure(result._predicted)
    if metric.pooled:
        values = np.array([_value(metric, repeat) for repeat in _repeats(result, ranks=True)])
        return replace(_mean(values, values, None), has_deviation=len(values) > 1)
    folds = np.array([_value(metric, fold) for fold in result])
    small = result.held_out.task == "regression" and result._predicted.needs_pooling
    if len(result) == 1 or not (small or np.isnan(folds).any()):
        return _mean(folds, folds, None)
    values = np.array([_value(metric, repeat) for repeat in _repeats(result, ranks=False)])
    return _mean(values, folds, POOLED)


def _over_targets(parts: list[Measure]) -> Measure:
    values, first = [part.value for part in parts], min(parts, key=lambda it: it.value is not None)
    value = None if first.value is None else float(np.mean(np.array(values)))
    return replace(first, value=value, folds=np.mean([part.folds for part in parts], axis=0))


def _mean(values: Floats, folds: Floats, note: str | None) -> Measure:
    if np.isnan(values).all():
        return Measure(None, folds, "its function gave no number")
    return Measure(float(np.nanmean(values)), folds, note)


def _value(metric: Metric, result: Result[Any]) -> float:
    try:
        value = metric.function(result)
    except (Undefined, ZeroDivisionError):
        return math.nan
    if value is not None and not isinstance(value, int | float | np.number):
        raise TypeError(f"Metric {metric.name!r} must give a number or None, got {value!r}")
    return math.nan if value is None else float(value)


def _repeats(result: Result[Any], ranks: bool) -> Iterator[Result[Any]]:
    """Each repeat's folds as one. Scores do not compare between fits, so without `ranks` they
    count only in its `pooled`."""
    held_out, outcome = result.held_out, result.outcome
    for first, last in itertools.pairwise([*held_out.repeat_starts, len(result)]):
        part = outcome.part(slice(first, last), held_out.span(first, last))
        part = replace(part, seconds=(sum(part.seconds),), facts={}, models=None)
        repeat: Result[Any] = Result(held_out=held_out.as_one_fold(first, last), outcome=part)
        if not ranks:
            outputs = replace(part.outputs, score=None, probability=None)
            repeat = _Unranked(
                held_out=repeat.held_out, outcome=replace(part, outputs=outputs), whole=repeat
            )
        yield repeat


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Unranked(Result[Any]):
    whole: Result[Any]

    @cached_property
    def pooled(self) -> Any:
        return self.whole.pooled


def best_of(metric: str | Metric, task: Task, who: str) -> Literal["max", "min"]:
    return (metric if isinstance(metric, Metric) else definition(metric, task, who)).best
