"""A scale for each feature, from how much a kernel fit of the target uses it.

This is automatic relevance determination (MacKay, 1994) for a Gaussian process with the kernel
exp(−‖scales ∘ (x − x′)‖). Its marginal likelihood is taken over blocks of neighbouring rows, so the
work does not grow with the rows.
"""

import contextlib
from dataclasses import field, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from kernml import checks
from kernml._core import features as core
from kernml._core.storage import Matrix
from kernml.affine import Affine
from kernml.codes import by_first_appearance
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.magnitude import mean_and_deviation
from kernml.data.packing import for_column_statistics
from kernml.data.rows import without_zero_weights
from kernml.data.targets import holds_amounts
from kernml.data.vectors import Features, Vectors
from kernml.learners.target_spread import target_spread
from kernml.linalg import product, total
from kernml.protocol import FittedTransform, Task, Transform
from kernml.run import Run
from kernml.values import Floats, Ints, record, spec

_TASKS = ("classification", "regression")
_STEPS, _AVERAGED = 8, 3
"""Each step sees other blocks, so the last few are averaged."""
_TWO_VALUED_PRECISION = 4.0
"""The prior's, which is otherwise 1. A yes or no tells less than a normal likelihood assumes."""
_BLOCK_ROWS = 240
_MOST_BLOCKS = 12
"""In a step."""
_MOST_ROWS = 1 << 14
"""That the blocks of a step are cut from."""
_MOST_OUTPUTS = 32
"""More classes get random codes of this length."""
_WILD = 8
"""Targets are clipped this many spreads from their median."""
_FIRST_REACH = 0.35
"""The rows' total deviation, in the kernel's unit of length."""
_NOISE, _LEAST_NOISE = 0.3, 1e-3
_LONGEST_STEP, _MOMENTUM = 0.7, 0.4


@record
class Scales(FittedTransform):
    """A fitted `Relevance`."""

    features: Features
    scales: Floats
    """What each feature is multiplied by."""
    deviations: Floats
    """Of the training features."""
    ending: Convergence = field(default_factory=Convergence, repr=False)

    def validate(self) -> None:
        if not self.scales.shape == self.deviations.shape == (self.features.width,):
            raise ValueError("Scales: there must be a scale and a deviation for each feature")

    @property
    def convergence(self) -> Convergence:
        return self.ending

    @property
    def ranking(self) -> pl.DataFrame:
        """Every `feature`, best first, with its `rank` from 1, its `scale`, and as its `score` its
        deviation after scaling, over the largest."""
        scores = self.scales * self.deviations
        order = np.argsort(-scores, kind="stable")
        return pl.DataFrame(
            {
                "feature": pl.Series(self.features.all_names(), dtype=pl.String).gather(order),
                "rank": np.arange(1, len(order) + 1),
                "score": scores[order] / (scores.max(initial=0) or 1),
                "scale": self.scales[order],
            }
        )

    def apply(self, data: Dataset, run: Run) -> Dataset:
        matrix, zeros = self.features.align(data.rows, "Relevance"), np.zeros(len(self.scales))
        divisors = np.divide(1, self.scales, out=zeros.copy(), where=self.scales > 0)
        scaled = core.scaled(matrix, zeros, divisors, 0, 1, run)
        return data.with_rows(Vectors(matrix=scaled, features=self.features))

    def _affine(self) -> Affine:
        zeros = np.zeros(len(self.scales))
        return Affine(self.features, zeros, self.scales, zeros, self.features)

    def __repr__(self) -> str:
        order = np.argsort(-self.scales * self.deviations, kind="stable")[:8].tolist()
        names = ", ".join(map(self.features.name, order)) + ", ..." * (len(self.scales) > 8)
        return f"Relevance of {self.features.width:,} features: {names}"


@spec
class Relevance(Transform[Scales]):
    """Scales each feature by how much a kernel fit of the target uses it, so that useless features
    count for little in a distance. The features' total variance stays as it is.

    It starts from the features as they are, so put them on like scales first. In a chain the
    learner decides whether the target is classes or numbers; alone, `task` does, as for `Filter`.
    """

    seed: int = 0
    task: Literal["classification", "regression"] | None = None

    def validate(self) -> None:
        checks.whole(self, "seed", at_least=0)
        checks.one_of(self, "task", (None, *_TASKS))

    def for_task(self, task: Task) -> Self:
        return replace(self, task=task) if self.task is None and task in _TASKS else self  # type: ignore[arg-type]

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Scales:
        rows = for_column_statistics(data.rows, "Relevance", run)
        random = np.random.default_rng(self.seed)
        matrix, weights, kept = without_zero_weights(rows.matrix, data.row_weights("Relevance"))
        weights = np.maximum(weights / weights.max(), 1e-12)
        weights, targets = weights / weights.mean(), self._targets(data, kept, weights, random)
        deviations = matrix.moments(weights, run.part(0, 0))[1]
        scales, ending = (deviations > 0).astype(np.float64), Convergence()
        if targets.any() and scales.any():
            unit = _FIRST_REACH / _length(deviations)
            if not 0 < unit < np.inf:
                raise ValueError(
                    "Relevance: the features' spread is out of range; Standardize them"
                )
            factors, ending = _learned(matrix, scales * unit, targets, weights, random, run)
            scales *= factors * (_length(deviations) / _length(deviations * factors))
        return Scales(features=rows.features, scales=scales, deviations=deviations, ending=ending)

    def _targets(
        self, data: Dataset, kept: Ints, weights: Floats, random: np.random.Generator
    ) -> Floats:
        """Rows by outputs, of mean 0 and mean square 1; or zeros, if they do not vary."""
        if self.task == "regression" or (self.task is None and holds_amounts(data.target, kept)):
            values = data.values("Relevance")[kept]
            middle = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
            reach = _WILD * target_spread(values, weights)
            values = values.clip(middle - reach, middle + reach)
            mean, deviation = mean_and_deviation(values, weights)
            return ((values - mean) / deviation if deviation else 0 * values)[:, None]
        if data.is_multi_label:
            targets = data.label_sets("Relevance").members[kept].astype(np.float64)
        else:
            codes = by_first_appearance(data.labels("Relevance", at_least=1).codes[kept])
            if (count := codes.max() + 1) > _MOST_OUTPUTS:
                targets = random.normal(size=(count, _MOST_OUTPUTS))[codes]
            else:
                targets = np.eye(count)[codes, int(count == 2) :]
        targets = targets - total(weights, targets) / weights.sum()
        size = np.sqrt(total(weights, targets**2).mean() / weights.sum())
        return np.asarray(targets / size if size > 1e-12 else 0 * targets)


def _length(values: Floats) -> float:
    largest = float(values.max())
    return largest * float(np.sqrt(((values / largest) ** 2).sum()))


def _learned(
    matrix: Matrix,
    first: Floats,
    targets: Floats,
    weights: Floats,
    random: np.random.Generator,
    run: Run,
) -> tuple[Floats, Convergence]:
    """Each feature's factor on its `first` scale, beyond the one that all share.

    The parameters are logarithms: of those factors, with a normal prior about 0; of the shared one;
    and of the noise. Each step is the slope over an estimate of the curvature.
    """
    path, velocity = [np.append(np.zeros(len(first) + 1), np.log(_NOISE))], np.zeros(len(first) + 2)
    outputs = targets.shape[1]
    precision = _TWO_VALUED_PRECISION if outputs == 1 and len(np.unique(targets)) == 2 else 1.0
    priors = np.append(np.full(len(first), precision), [0, 0])

    def by_parameter(values: Floats) -> Floats:
        return np.insert(values, -1, values[:-1].sum())

    with contextlib.suppress(TimeoutError):
        while len(path) <= _STEPS and not run.out_of_time:
            logs, step = path[-1], run.step(len(path) - 1, _STEPS)
            scales, noise = first * np.exp(logs[:-2] + logs[-2]), np.exp(logs[-1]) / weights
            blocks = _neighbourhoods(matrix, scales, random, step.part(0, 0))
            used, expected, squares = core.evidence_slopes(
                matrix, scales, targets, noise, blocks, step
            )
            amplitude = squares / (outputs * sum(map(len, blocks))) or 1.0
            slopes = by_parameter(used / amplitude - outputs * expected) / 2 - priors * logs
            curves = by_parameter(outputs * abs(expected)) / 4 + np.maximum(priors, 1)
            velocity = _MOMENTUM * velocity + (slopes / curves).clip(-_LONGEST_STEP, _LONGEST_STEP)
            path.append(logs + velocity)
            path[-1][-1] = max(path[-1][-1], np.log(_LEAST_NOISE))
    ending = Convergence(stop="converged" if len(path) > _STEPS else "time_limit")
    return np.exp(np.mean(path[-_AVERAGED:], axis=0)[:-2]), ending


def _neighbourhoods(
    matrix: Matrix, scales: Floats, random: np.random.Generator, run: Run
) -> list[Ints]:
    """Some leaves of a tree that cuts the scaled rows across lines between random pairs of them."""
    rows = np.arange(len(matrix))
    if len(rows) > _MOST_ROWS:
        rows = np.sort(random.choice(len(rows), _MOST_ROWS, replace=False))
    if (count := -(-len(rows) // _BLOCK_ROWS)) == 1:
        return [rows]
    depth = (count - 1).bit_length()
    ends = matrix.take(random.choice(rows, 2 * depth, replace=False)).to_dense()
    lines = (ends[:depth] - ends[depth:]) * scales * scales
    places = product(matrix.take(rows), lines.T, run)

    def leaves(own: Ints, count: int, level: int) -> list[Ints]:
        if count == 1:
            return [rows[own]]
        own, half = own[np.argsort(places[own, level], kind="stable")], count // 2
        cut = len(own) * half // count
        return leaves(own[:cut], half, level + 1) + leaves(own[cut:], count - half, level + 1)

    # In a random order, so that ties are not cut by the rows' numbers.
    found = leaves(random.permutation(len(rows)), count, 0)
    return [found[at] for at in random.permutation(count)[:_MOST_BLOCKS]]
