"""The law that default settings do not depend on units."""

import dataclasses
from typing import Any

import numpy as np

import kernml as km
from kernml.data.magnitude import mean_and_deviation
from kernml.data.rows import without_zero_weights
from kernml.learners.linear.base import LinearLearner
from kernml.testing import parts
from kernml.testing.fits import Inapplicable, Seen, Spec, first_fit, fit, require, stretched
from kernml.testing.laws import certified
from kernml.values import Value

_FACTORS = (1e-6, 1e5, 0.01)
_IN_TARGET_UNITS = ("C", "epsilon", "tol")
_WILD = 1e6
_SHARE = 0.01
_EXACT = 1e-13


def units(spec: Spec, data: km.Dataset) -> None:
    """With default settings, rescaling a regression's target rescales its predictions, rescaling
    all weights leaves a one-class region as it is, and a linear solver that has converged has the
    optimum's scores, however small the features or large one target. Any other fit stays
    `certified` on rescaled features."""
    if any(type(part).__module__.startswith("kernml.sklearn") for part in parts.parts(spec)):
        # An estimator's defaults are scikit-learn's.
        certified(spec, data)
        return
    spec, factor = parts.rewritten(spec, _left_out), _FACTORS[len(data) % len(_FACTORS)]
    last = spec.steps[-1] if isinstance(spec, km.Chain) else spec
    is_linear = isinstance(last, LinearLearner) and not parts.draws(spec)
    task = spec.task if isinstance(spec, km.Learner) else None
    if task == "regression":
        _target_rescales(spec, data, factor)
    elif task == "one_class":
        _region_stays(spec, data, factor)
    elif not is_linear:
        certified(spec, stretched(data, min(factor, 10)))
    if is_linear:
        _scores_are_optimal(spec, data, factor)


def _left_out(owner: Value, name: str, item: Any) -> Any:
    """The default of a tolerance, and of any setting whose default follows the target."""
    default = getattr(type(owner), name, dataclasses.MISSING)
    follows = name in _IN_TARGET_UNITS and default is None
    return default if follows or (name == "tol" and isinstance(default, float)) else item


def _both(spec: Spec, data: km.Dataset, rescaled: km.Dataset) -> tuple[Any, Any]:
    models = first_fit(spec, data), fit(spec, rescaled)
    first, second = (model.convergence for model in models)
    require(first.converged == second.converged, f"{first} became {second} in other units")
    if not (first.converged and parts.is_convex(spec)):
        raise Inapplicable("the fit did not reach the one optimum")
    return models


def _target_rescales(spec: Spec, data: km.Dataset, factor: float) -> None:
    if parts.draws(spec):
        # Candidates may tie, and a power of two changes no digit that would settle it.
        factor = 2.0 ** round(np.log2(factor))
    values = data.values("check_laws")
    models = _both(spec, data, data.with_target(values * factor))
    plain, scaled = (Seen.of(model, data).numbers for model in models)
    allowed = 2 * _SHARE * max(mean_and_deviation(values)[1], 1e-9 * np.abs(values).max())
    require(
        np.abs(scaled / factor - plain).max() <= allowed or not values.any(),
        f"a target times {factor:g} gave that many times\n{scaled / factor}\nnot\n{plain}",
    )


def _region_stays(spec: Spec, data: km.Dataset, factor: float) -> None:
    models = _both(spec, data, data.with_weights(data.row_weights("check_laws") * factor))
    for rows in (data, stretched(data, 1.5), stretched(data, 20)):
        plain, scaled = (Seen.of(model, rows) for model in models)
        assert plain.outputs is not None and scaled.outputs is not None
        scores = plain.numbers[:, 0]
        # Rows on the boundary are inside, but two fits may part those that are just outside it.
        is_clear = (scores >= 0) | (scores < -_SHARE * np.abs(scores).max())
        moved = np.not_equal(plain.outputs.prediction, scaled.outputs.prediction) & is_clear
        require(not moved.any(), f"weights times {factor:g} moved row {moved.argmax()} across")


def _scores_are_optimal(spec: Any, data: km.Dataset, factor: float) -> None:
    if len(data) % 2:
        data = stretched(data, min(factor, 1e3))
    elif spec.task == "regression":
        data = data.with_target(data.values("check_laws") + _WILD * (np.arange(len(data)) == 1))
    exact = parts.tightened(spec, _EXACT)
    weighted = without_zero_weights(data, data.row_weights("check_laws"))[0]
    found, best = Seen.of(first_fit(spec, data), weighted), Seen.of(fit(exact, data), weighted)
    if not found.convergence.converged or best.convergence.gap > 1e-9:
        raise Inapplicable("a fit did not converge")
    ours, theirs = found.numbers, best.numbers
    if found.outputs is not None and found.outputs.probability is not None and ours.shape[1] > 1:
        # What all of a row's scores share changes no probability.
        ours, theirs = (it - it.mean(axis=1, keepdims=True) for it in (ours, theirs))
    rounding = 1e-13 * (np.abs(data.values("check_laws")).max() if spec.task == "regression" else 1)
    allowed = np.maximum(_SHARE * theirs.std(axis=0), max(1e-9 * np.abs(theirs).max(), rounding))
    require(
        (np.abs(ours - theirs) <= allowed).all(),
        f"{found.convergence} has the scores\n{ours}\nbut the optimum has\n{theirs}",
    )
