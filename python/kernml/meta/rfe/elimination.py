"""Recursive feature elimination (Guyon, Weston, Barnhill and Vapnik, 2002)."""

from dataclasses import field, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from kernml import checks
from kernml._core import features as core
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.rows import without_zero_weights
from kernml.data.vectors import numeric
from kernml.learners.svm.classifiers import SVM
from kernml.learners.svm.regressors import SVR
from kernml.meta.rfe.rankers import ignores_shifts, noise_floor, ranker_for, tightened
from kernml.protocol import Learner, Task, Transform
from kernml.run import Run
from kernml.transforms.scalers import Standardize
from kernml.transforms.selected import (
    Selection,
    amount_of,
    check_amount,
    to_choose_from,
)
from kernml.values import Floats, Ints, record, spec


@record
class Elimination(Selection):
    """The features that `RFE` chose. In `ranking`, a feature's `score` comes from the last fit that
    it took part in, and `among` is how many features that fit had."""

    sizes: Ints
    supports: Floats
    """NaN where they were not counted."""
    ending: Convergence

    def validate(self) -> None:
        super().validate()
        if self.sizes.shape != self.supports.shape:
            raise ValueError("Elimination: each fit needs its size and its support")

    @property
    def convergence(self) -> Convergence:
        return self.ending

    @property
    def path(self) -> pl.DataFrame:
        """A row for each fit: its number of `features`, and the weight of its `support_vectors`."""
        columns = {"features": self.sizes.copy(), "support_vectors": self.supports.copy()}
        return pl.DataFrame(columns, nan_to_null=True)


@spec
class RFE(Transform[Elimination]):
    """Fits `by`, drops the features that matter least to it, and repeats down to `keep`.

    `by` is a linear learner, whose squared weights rank the features, or a kernel machine, where
    the fall in βᵀKβ without a feature does; by default `SVM()`, or `SVR()` in a regression's chain.
    `step` is a count, or a share of the features that remain. `keep` is a count, a share, or
    `"auto"`: the smallest set, of `at_least` features or more, with the fewest support vectors.
    Features are standardised for the ranking only, since their units would otherwise decide it.
    """

    by: Learner[Any, Any] = field(default_factory=SVM, kw_only=False)
    keep: float | Literal["auto"] = "auto"
    step: float = 0.1
    standardize: bool = True
    at_least: int = 20

    def validate(self) -> None:
        checks.instance(self, "by", Learner, "a learner such as SVM()")
        if isinstance(self.keep, str):
            checks.one_of(self, "keep", ("auto",))
        else:
            check_amount(self, "keep")
        check_amount(self, "step")
        checks.one_of(self, "standardize", (True, False))
        checks.whole(self, "at_least")

    def for_task(self, task: Task) -> Self:
        return replace(self, by=SVR()) if task == "regression" and self.by == SVM() else self

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Elimination:
        data, features = to_choose_from(data, "RFE", run)
        data, _, _ = without_zero_weights(data, data.row_weights("RFE"))
        schedule, quiet = self._schedule(features.width), run.part(0, 0)
        matrix = self._ranked_matrix(data, quiet)
        learner, enough = tightened(self.by, data)
        ranker = ranker_for(learner, data, matrix, self.keep == "auto", quiet)
        floor = noise_floor(learner, data, matrix)
        remaining, scores = np.arange(features.width), np.zeros(features.width)
        order, among = np.zeros((2, features.width), np.int64)
        done = (np.cumsum([0, *schedule]) / sum(schedule)).tolist()
        supports, endings, kept = [], [], remaining
        for number, size in enumerate(schedule):
            run.report(done[number])
            try:
                if number:
                    ranker.keep(kept, quiet)
                found, support, ending = ranker.rank(run.part(done[number], done[number + 1]))
            except TimeoutError:
                if not (number and run.out_of_time):
                    raise
                break
            if np.abs(found).sum() < floor(ending.objective):
                found = np.zeros(size)
            supports.append(support)
            endings.append(replace(ending, stop="converged") if ending.gap < enough else ending)
            scores[remaining], among[remaining] = found, size
            if size == schedule[-1] or run.out_of_time:
                break
            dropped, kept = core.split_worst(found, size - schedule[number + 1])
            order[len(kept) : size], remaining = remaining[dropped], remaining[kept]
        order[: len(remaining)] = remaining[core.split_worst(scores[remaining], len(remaining))[0]]

        sizes, ending = np.array(schedule[: len(supports)]), Convergence.merged(endings)
        count = schedule[-1]
        if len(sizes) < len(schedule):
            ending = replace(ending, stop="time_limit")
        elif self.keep == "auto":
            count = int(sizes[np.array(supports) <= min(supports) * (1 + 1e-12)][-1])
        return Elimination(
            by="RFE",
            features=features,
            order=order,
            count=count,
            scores=scores,
            details={"among": among},
            sizes=sizes,
            supports=np.array(supports),
            ending=ending,
        )

    def _schedule(self, width: int) -> list[int]:
        """How many features each fit has."""
        last = amount_of(self.at_least if self.keep == "auto" else self.keep, width)
        sizes = [width]
        while sizes[-1] > last:
            sizes.append(max(sizes[-1] - amount_of(self.step, sizes[-1]), last))
        return sizes

    def _ranked_matrix(self, data: Dataset, run: Run) -> Matrix:
        matrix = numeric(data.rows, "RFE").matrix
        if not self.standardize:
            if matrix.is_sparse or not ignores_shifts(self.by):
                return matrix
            # A large offset would cancel in the rows' products.
            center = matrix.take(np.zeros(1, np.int64)).to_dense()[0]
            return core.scaled(matrix, center, np.ones(matrix.width), 0.0, 1.0, run)
        scaler = Standardize(shift=not (matrix.is_sparse and ignores_shifts(self.by)))
        try:
            return numeric(scaler.fit_apply(data, None, run)[1].rows, "RFE").matrix
        except MemoryError as error:
            advice = "put that before RFE(standardize=False) in a chain"
            raise MemoryError(f"RFE standardises for {self.by!r}, but {error}; {advice}") from None
