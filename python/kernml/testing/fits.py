"""Fits as the laws see them, and what it means for two of them to agree."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

import kernml as km
from kernml.data.vectors import Columns, Vectors
from kernml.run import running
from kernml.testing import parts
from kernml.values import Floats

Spec = km.Learner[Any, Any] | km.Transform[Any]

SCORE_TOLERANCE = 2e-3
_OBJECTIVE_TOLERANCE = 1e-5
_TIE = 1e-4


class Inapplicable(Exception):
    """A law says nothing about this example."""


def require(holds: object, message: str) -> None:
    """`assert`, which `python -O` does not remove."""
    if not holds:
        raise AssertionError(message)


def fit(spec: Spec, data: km.Dataset, threads: int = 1) -> Any:
    with warnings.catch_warnings(action="ignore", category=km.ConvergenceWarning):
        return km.fit(spec, data, threads=threads, progress=False)


def first_fit(spec: Spec, data: km.Dataset) -> Any:
    """A fit that the spec may refuse. Having accepted one form of a problem, it must take all."""
    try:
        return fit(spec, data)
    except ValueError as error:
        if parts.is_refusal(error, spec):
            raise Inapplicable(str(error)) from None
        raise


@dataclass(frozen=True)
class Seen:
    """What a model or fitted transform says about some rows."""

    numbers: Floats
    """Rows by columns: scores, or else probabilities, predictions or transformed features."""
    outputs: km.Outputs | None
    convergence: km.Convergence

    @classmethod
    def of(cls, fitted: Any, data: km.Dataset, threads: int = 1) -> "Seen":
        data = data.with_target(None)
        with running("predict", threads=threads, progress=False) as run:
            if not isinstance(fitted, km.Model):
                return cls(_features(fitted.apply(data, run)), None, fitted.convergence)
            outputs, pairs = fitted.outputs(data, run), fitted.pair_scores(data, run)
        require(len(outputs) == len(data), f"{len(outputs)} predictions for {len(data)} rows")
        # Votes jump where a pair's score is 0, so the pairs' own scores are compared.
        return cls(numbers_of(outputs) if pairs is None else pairs, outputs, fitted.convergence)

    def identical(self, other: "Seen") -> bool:
        same = np.array_equal(self.numbers, other.numbers, equal_nan=True)
        return same and self.outputs == other.outputs


def numbers_of(outputs: km.Outputs) -> Floats:
    choices = outputs.score, outputs.probability, outputs.prediction
    found = next(it for it in choices if it is not None)
    if isinstance(found, tuple):
        return np.array([[hash(repr(item)) % 1009] for item in found], np.float64)
    return np.asarray(found, np.float64).reshape(len(found), -1)


def _features(data: km.Dataset) -> Floats:
    if isinstance(data.rows, Columns):
        return data.to_numpy()
    return km.gram(km.Linear(), data).diagonal()[:, None]


def stretched(data: km.Dataset, factors: float | Floats) -> km.Dataset:
    """The features times `factors`, if the rows are vectors."""
    if not isinstance(data.rows, Vectors):
        return data
    return data.with_rows(km.dataset(data.to_numpy() * factors, features=data.feature_names).rows)


def close(a: Floats, b: Floats, tolerance: float = SCORE_TOLERANCE) -> bool:
    if a.shape != b.shape:
        return False
    size = max(1.0, float(np.abs(a[np.isfinite(a)]).max(initial=0)))
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * size, equal_nan=True))


def require_agreement(spec: Spec, a: Seen, b: Seen, what: str) -> None:
    """Equal objectives, and equal scores as far as the optimum is unique."""
    if not parts.is_convex(spec):
        raise Inapplicable("an indefinite kernel has several optima")
    if not all(it.convergence.converged or it.convergence.gap < 1e-6 for it in (a, b)):
        raise Inapplicable("a fit did not converge")
    first, second = a.convergence.objective, b.convergence.objective
    require(
        abs(first - second) <= _OBJECTIVE_TOLERANCE * max(1, abs(first)),
        f"{what} changed the objective from {first} to {second}",
    )
    if parts.has_one_optimum(spec) and not close(a.numbers, b.numbers):
        raise AssertionError(f"{what} changed the outputs from\n{a.numbers}\nto\n{b.numbers}")


def clear_rows(seen: Seen) -> Any:
    """Which rows' predictions are no tie."""
    assert seen.outputs is not None
    scores = numbers_of(seen.outputs)
    margin = _TIE * max(1.0, float(np.abs(scores[np.isfinite(scores)]).max(initial=0)))
    if scores.shape[1] == 1 or np.ndim(seen.outputs.prediction) == 2:
        return (np.abs(scores) > margin).all(axis=1)
    ranked = np.sort(scores, axis=1)
    clear = ranked[:, -1] - ranked[:, -2] > margin
    by_pairs = not np.array_equal(scores, seen.numbers)
    return clear & (np.abs(seen.numbers) > margin).all(axis=1) if by_pairs else clear
