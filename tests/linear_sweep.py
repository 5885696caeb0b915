"""Every linear learner at its default `tol` against `linear_optimum`, over the scales of the
features and the target. Run this file for the whole sweep; the tests take a sample of it."""

import collections
import itertools
import warnings
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse

import kernml as km
from linear_optimum import allowed_error, optimum
from linear_problems import FORMS

SCALES = (1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4, 1e6)
SHAPES = ((50, 1), (100, 4), (250, 8), (30, 70), (150, 100))
"""The last is sparse."""


class Case(NamedTuple):
    form: str
    shape: tuple[int, int]
    feature_scale: float | None
    """None gives each column a scale of its own."""
    target_scale: float
    is_wild: bool
    seed: int

    def problem(self):
        """The seed also picks the intercept, the balance of the classes, weights and any C."""
        random, (rows, width) = np.random.default_rng(self.seed), self.shape
        intercept = (True, True, False, "penalized")[random.integers(4)]
        spec = FORMS[self.form.removesuffix("_3")](intercept=intercept)
        x = random.normal(random.choice([0, 0, 3]), 1, self.shape)
        if self.shape == SHAPES[-1]:
            x *= random.random(self.shape) < 0.05
        y = x @ random.normal(size=width)
        y = y / y.std() + random.normal(0, random.choice([0.05, 0.5, 3]), rows)
        wild = random.permutation(rows)[: self.is_wild * max(rows // 50, 1)]
        if spec.task == "regression":
            y[wild] = random.choice([1e3, 1e6, -1e6, 1e9], len(wild))
            y *= self.target_scale
            unit = np.subtract(*np.quantile(y, [0.75, 0.25])) / 1.35
            power = {"absolute": 1, "squared": 0, "l1_squared": -1}[self.form]
            spec = replace(spec, C=random.choice([1, unit**power]), epsilon=0.1 * unit)
        else:
            y[wild] = -1e6 * y[wild]
            cuts = [0.3, 0.7] if self.form.endswith("_3") else [random.choice([0.5, 0.8])]
            y = np.digitize(y, np.quantile(y, cuts))
        x *= self.feature_scale or random.choice(SCALES[1:-1], width)
        return spec, x, y, random.choice([0.2, 1, 3], rows) if random.random() < 0.2 else None

    def error(self):
        """As a share of what is allowed; how the fit ended; and where the oracle started.

        Where the oracle's way from zero ends elsewhere, it gets a second try from the fit. If it
        then ends at a higher objective than the fit's, the error is None.
        """
        spec, x, y, weights = self.problem()
        rows = sparse.csr_array(x) if self.shape == SHAPES[-1] else x
        with warnings.catch_warnings(action="ignore", category=km.ConvergenceWarning):
            model = km.fit(spec, km.dataset(rows, target=y, weights=weights))
        scores = x @ model.parameters[:, :-1].T + model.parameters[:, -1]
        if scores.shape[1] > 1:
            scores -= scores.mean(axis=1, keepdims=True)
        # The oracle's own zeros are not exact.
        rounding = 1e-14 * (np.median(np.abs(y)) if spec.task == "regression" else 1)
        error = None
        for origin, start in (("zero", None), ("the fit", model.parameters)):
            if (found := optimum(spec, x, y, weights, start)) is not None:
                point, best = found
                error = np.abs(scores - best).max() / max(allowed_error(best), rounding)
                if error <= 1:
                    return error, model.convergence, origin
        if error is not None and not isinstance(spec, km.Logistic):
            ours, theirs = (
                _objective(spec, x, y, weights, at) for at in (model.parameters[0], point)
            )
            error = None if ours < theirs else error
        return error, model.convergence, "both"


def _objective(spec, x, y, weights, point):
    """In exact fractions."""
    exact = np.vectorize(lambda value: Fraction(*value.as_integer_ratio()), otypes=[object])
    point = exact(np.append(point, 0.0)[: x.shape[1] + 1])
    scores = exact(x) @ point[:-1] + point[-1]
    if spec.task == "regression":
        losses = np.maximum(abs(scores - exact(y)) - Fraction(spec.epsilon), 0)
    else:
        losses = np.maximum(1 - scores * (2 * y - 1), 0)
    losses = losses ** (1 + ("squared" in spec.loss)) * (1 if weights is None else exact(weights))
    priced = point if spec.intercept == "penalized" else point[:-1]
    penalty = priced @ priced / 2 if spec.penalty == "l2" else abs(priced).sum()
    return penalty + Fraction(spec.C) * losses.sum()


def cases():
    seeds = itertools.count()
    for form in (*FORMS, "logistic_3", "l1_logistic_3"):
        is_regression = form in ("absolute", "squared", "l1_squared")
        targets = (1e-6, 1e-2, 1.0, 1e3, 1e6) if is_regression else (1.0, 1.0)
        shapes = SHAPES[:3] if form.endswith("_3") else SHAPES
        for setting in itertools.product(shapes, (*SCALES, None), targets, (False, True)):
            yield Case(form, *setting, next(seeds))


if __name__ == "__main__":
    endings, errors = collections.Counter(), {}
    for case in cases():
        error, end, origin = case.error()
        verdict = "unchecked" if error is None else "right" if error <= 1 else "wrong"
        endings[f"{end.stop}, {verdict} by the oracle from {origin}"] += 1
        if end.converged and error is not None:
            errors[case] = error
        if not end.converged or verdict != "right":
            print(case, error, end, flush=True)
    print(*(f"{count:5} {ending}" for ending, count in endings.most_common()), sep="\n")
    worst = max(errors, key=errors.get)
    print(f"The worst that converged has {errors[worst]:.2g} of the allowed error: {worst}")
