"""Kernel logistic regression of two classes, for `AutoSVM`.

It minimises ½‖f‖² + C·Σ weight·log(1 + exp(−y·(f(x) + b))) by truncated Newton steps, with
conjugate gradients in the kernel's inner product. The objective is strongly convex there, so the
gradient's norm bounds the error of f.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from kernml import checks
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.rows import without_zero_weights
from kernml.kernels.base import Kernel, Sides
from kernml.learners.expansion import Expansion
from kernml.learners.sharing import stored_if_worthwhile
from kernml.linalg import sigmoid
from kernml.outputs import Outputs
from kernml.protocol import Learner, Model, Outcome, fold_by_fold
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.splits import Splits
from kernml.values import Floats, record, spec

_NEWTON_STEPS, _INNER_STEPS, _HALVINGS = 100, 200, 30
_FORCING = 0.1
"""The share of the gradient that a Newton step may leave."""
_USUAL_PASSES = 40
_F32_ROUNDING = 6e-8


@record
class KernelLogisticModel(Model[ClassScores]):
    """Its score is the log-odds of the positive class."""

    expansion: Expansion
    classes: Classes
    ended: Convergence

    task = "classification"

    @property
    def convergence(self) -> Convergence:
        return self.ended

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        return self.outputs_of(self.expansion.values(data.rows, "KernelLogistic", run)[:, 0])

    def outputs_of(self, scores: Floats) -> Outputs:
        signs = [-1.0, 1.0] if self.classes.positive_code else [1.0, -1.0]
        return Outputs.from_scores(self.classes, scores, sigmoid(scores[:, None] * signs))

    def __repr__(self) -> str:
        kernel, count = self.expansion.kernel, len(self.expansion.rows)
        return f"<KernelLogistic model: {kernel!r} on {count:,} rows>"


@spec
class KernelLogistic(Learner[KernelLogisticModel, ClassScores]):
    """For a definite `kernel`. `tol` bounds the error of f in the kernel's norm."""

    C: float = 1.0
    kernel: Kernel
    tol: float = 1e-2

    task = "classification"

    def validate(self) -> None:
        checks.positive(self, "C", "tol")
        checks.instance(self, "kernel", Kernel, "a kernel such as Gaussian()")

    def fit(self, data: Dataset, run: Run, start: Any = None) -> KernelLogisticModel:
        return _models(*self._path([self.C], data, run))[0]

    def family(self) -> Hashable:
        return self.kernel, self.tol

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        """Every C shares each pass over a fold's kernel matrix."""

        def fit_all(train: Dataset, test: Dataset, run: Run) -> Iterator[tuple[Any, Outputs]]:
            found = learners[0]._path([it.C for it in learners], train, run.part(0, 0.9))
            scores = found[0].values(test.rows, cls.__name__, run.part(0.9, 1))
            for model, own in zip(_models(*found), scores.T, strict=True):
                yield model, model.outputs_of(own)

        return fold_by_fold(fit_all, data, splits, run, keep_models)

    def _path(
        self, costs: list[float], data: Dataset, run: Run
    ) -> tuple[Expansion, Classes, list[Convergence]]:
        labels, who = data.labels("KernelLogistic"), "KernelLogistic"
        if len(labels.classes) > 2:
            raise ValueError(f"{who} takes two classes; for more, wrap it in OneVsRest()")
        rows, weights, kept = without_zero_weights(data.rows.validated(who), data.row_weights(who))
        kernel = self.kernel.fitted(rows, weights, run.part(0, 0))
        source, bounds = kernel.source(Sides(rows, None, run.part(0, 0))), np.outer(costs, weights)
        # No coefficient passes its bound, and the roundings of f32 values add up like noise.
        rounding = _F32_ROUNDING * np.hypot.reduce(bounds, axis=1).max()
        if in_f32 := rounding * kernel.diagonal(rows, run).max() < self.tol / 4:
            order = np.arange(len(rows))
            stored, run = stored_if_worthwhile(source, lambda: _USUAL_PASSES, lambda: order, run)
            source, in_f32 = stored, stored is not source
        quiet, error = run.part(0, 0).without_cutoff(), np.inf if in_f32 else 0.0

        def times(vectors: Floats) -> Floats:
            sums = source.weighted_sums(Matrix.dense(vectors.T), quiet, error)
            return np.ascontiguousarray(sums.T)

        fits = _Fits(times, labels.signs()[kept], bounds)
        endings = fits.solve(self.tol, run)
        expansion = Expansion(
            kernel=kernel,
            rows=rows.detached(quiet),
            coefficients=Matrix.dense(fits.coefficients.T),
            intercepts=fits.intercepts[:, 0],
        )
        return expansion, labels.classes, endings


def _models(
    whole: Expansion, classes: Classes, endings: list[Convergence]
) -> list[KernelLogisticModel]:
    def own(at: int) -> Expansion:
        coefficients = whole.coefficients.columns(np.array([at]))
        return replace(whole, coefficients=coefficients, intercepts=whole.intercepts[[at]])

    return [
        KernelLogisticModel(expansion=own(at), classes=classes, ended=ended)
        for at, ended in enumerate(endings)
    ]


def _inner(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))[:, None]


def _over(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros_like(above), where=below > 0))


class _Fits:
    """Several problems on one kernel, each a row of these arrays. `bounds` are C times the weights,
    and `times` multiplies by the kernel matrix."""

    def __init__(self, times: Callable[[Floats], Floats], signs: Floats, bounds: Floats) -> None:
        self.times, self.signs, self.bounds, self.passes = times, signs, bounds, 0
        self.coefficients, self.values = np.zeros(bounds.shape), np.zeros(bounds.shape)
        positive, negative = (bounds[:, side].sum(axis=1) for side in (signs > 0, signs < 0))
        self.intercepts = (np.log(positive) - np.log(negative))[:, None]

    def solve(self, tol: float, run: Run) -> list[Convergence]:
        is_stuck, stop = np.zeros((len(self.bounds), 1), bool), "iteration_limit"
        for step in range(_NEWTON_STEPS):
            wrong = sigmoid(-self.signs * (self.values + self.intercepts))
            pulls, curves = self.bounds * self.signs * wrong, self.bounds * wrong * (1 - wrong)
            shares = _over(curves, curves.sum(axis=1, keepdims=True))
            level = _over(pulls.sum(axis=1, keepdims=True), curves.sum(axis=1, keepdims=True))
            residual = pulls - curves * level - self.coefficients
            pushed = self.times(residual)
            gaps = np.sqrt(np.maximum(_inner(residual, pushed), 0)) + abs(level)
            if run.out_of_time:
                stop = "time_limit"
            if not (is_open := (gaps > tol) & ~is_stuck).any() or run.out_of_time:
                break
            run.report(1 - 0.7**step)
            aim = np.maximum(_FORCING * gaps, tol / 4)
            change, moved = self._direction(residual * is_open, pushed * is_open, curves, aim, run)
            is_stuck |= ~self._advance(change, moved, (level - _inner(shares, moved)) * is_open)
        objectives = self._objectives(self.coefficients, self.values, self.intercepts)
        stops = np.select([gaps <= tol, is_stuck], ["converged", "precision"], stop)
        found = zip(*(it.ravel().tolist() for it in (stops, gaps, objectives)), strict=True)
        return [Convergence.of((it, gap, self.passes, value)) for it, gap, value in found]

    def _direction(
        self, residual: Floats, pushed: Floats, curves: Floats, aim: Floats, run: Run
    ) -> tuple[Floats, Floats]:
        """Solves (I + HK) x = residual, where H is `curves` with the intercept taken out. Gives x
        and Kx. `pushed` is K times the residual."""
        found, moved, totals = 0 * residual, 0 * residual, curves.sum(axis=1, keepdims=True)
        line, along, size = residual, pushed, _inner(residual, pushed)
        for _ in range(_INNER_STEPS):
            if not (is_open := size > aim * aim).any() or run.out_of_time:
                break
            image = line + curves * (along - _over(_inner(curves, along), totals))
            length = _over(size, _inner(along, image)) * is_open
            found, moved = found + length * line, moved + length * along
            residual = residual - length * image
            pushed, earlier, self.passes = self.times(residual), size, self.passes + 1
            size = _inner(residual, pushed)
            turn = _over(size, earlier) * is_open
            line, along = residual + turn * line, pushed + turn * along
        return found, moved

    def _advance(self, change: Floats, moved: Floats, level: Floats) -> Any:
        """Takes as much of each step as lowers its objective, and tells where any did."""
        start = self.coefficients, self.values, self.intercepts
        before, length = self._objectives(*start), np.ones((len(change), 1))
        for _ in range(_HALVINGS):
            tried = [it + length * by for it, by in zip(start, (change, moved, level), strict=True)]
            if not (is_worse := ~(self._objectives(*tried) <= before * (1 + 1e-14))).any():
                break
            length[is_worse] /= 2
        kept = (np.where(is_worse, old, new) for old, new in zip(start, tried, strict=True))
        self.coefficients, self.values, self.intercepts = kept
        return ~is_worse

    def _objectives(self, coefficients: Floats, values: Floats, intercepts: Floats) -> Floats:
        losses = np.logaddexp(0, -self.signs * (values + intercepts))
        return _inner(coefficients, values) / 2 + _inner(self.bounds, losses)
