"""Predictions for held-out rows, with their scores and tables."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Generic, Literal, cast

import numpy as np
import polars as pl

from kernml import checks
from kernml.convergence import Convergence
from kernml.outputs import Outputs
from kernml.protocol import Model, Outcome, S
from kernml.results import summary, tables
from kernml.results.held_out import HeldOut
from kernml.results.metrics import DEFINITIONS, POOLED, SCORES, Measure, definition
from kernml.results.sheet import Sheet, Undefined
from kernml.values import Value, record, spec


@spec
class Metric(Value):
    """A metric of your own. `function` takes one fold's result, and gives a number, or None if
    the fold defines none. `best` says whether a search wants it high or low."""

    name: str = field(kw_only=False)
    function: Callable[["Result[Any]"], float | None] = field(kw_only=False)
    best: Literal["max", "min"] = field(default="max", kw_only=False)

    def validate(self) -> None:
        checks.instance(self, "name", str, "text")
        if not callable(self.function):
            raise TypeError(f"Metric: function must take a result, got {self.function!r}")
        checks.one_of(self, "best", ("max", "min"))

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, best={self.best!r})"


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
        """The task's metrics, each a mean over folds."""
        values = {name: measure.value for name, measure in self._measures.items()}
        return cast(S, SCORES[self.held_out.task](**values))

    def score(self, metric: str | Metric) -> float | None:
        """One metric's mean over folds, by its name or as a `Metric` of your own."""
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
        return tables.confusion(class_sheet(self, "confusion"), self.held_out.weights is not None)

    @property
    def report(self) -> pl.DataFrame:
        """Each class against the rest over all folds, then macro and weighted averages."""
        return tables.report(class_sheet(self, "report"))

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
        outcome = self.outcome.part(slice(fold, fold + 1), self.held_out.span(fold))
        return Result(held_out=self.held_out.one_fold(fold), outcome=outcome)

    def __iter__(self) -> Iterator["Result[S]"]:
        return (self[fold] for fold in range(len(self)))

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> summary.Summary:
        return summary.of_result(self.held_out, self._sheet, self._measures, self.convergence)

    @cached_property
    def _sheet(self) -> Sheet:
        return self.held_out.sheet(self.outcome)

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        known = DEFINITIONS[self.held_out.task]
        return {name: metric.measure(self._sheet) for name, metric in known.items()}


def class_sheet(result: Result[Any], who: str) -> Sheet:
    """The sheet of a result about classes, or an error."""
    if not isinstance(result, Result):
        raise TypeError(
            f"{who}: expected a result of cross_validate, evaluate or assess, "
            f"got {type(result).__name__}"
        )
    if result._sheet.outputs.classes is None:
        raise ValueError(f"{who} needs classes, but this result's task is {result.held_out.task}")
    return result._sheet


def measure(result: Result[Any], metric: str | Metric) -> Measure:
    """Computes one metric, and no other."""
    if not isinstance(metric, Metric):
        return definition(metric, result.held_out.task, "score").measure(result._sheet)
    folds = np.array([_value(metric, fold) for fold in result])
    if not np.isnan(folds).any():
        return Measure(float(folds.mean()), folds)
    pooled = _value(metric, _pooled(result)) if len(result) > 1 else math.nan
    if math.isnan(pooled):
        return Measure(None, folds, "its function gave no number")
    return Measure(pooled, folds, POOLED)


def _value(metric: Metric, result: Result[Any]) -> float:
    try:
        value = metric.function(result)
    except (Undefined, ZeroDivisionError):
        return math.nan
    if value is not None and not isinstance(value, int | float | np.number):
        raise TypeError(f"Metric {metric.name!r} must give a number or None, got {value!r}")
    return math.nan if value is None else float(value)


def _pooled(result: Result[Any]) -> Result[Any]:
    """All folds as one, without the scores, which do not compare between fits."""
    held_out, outcome = result.held_out, result.outcome
    outputs = Outputs(prediction=outcome.outputs.prediction, classes=outcome.outputs.classes)
    return Result(
        held_out=replace(held_out, starts=held_out.starts[[0, -1]]),
        outcome=Outcome(
            outputs=outputs,
            convergence=outcome.convergence,
            seconds=(sum(outcome.seconds),),
            losses=outcome.losses,
        ),
    )
