"""The mean of several learners' answers."""

from collections.abc import Hashable, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np

from kernml import checks
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.meta.wrappers.base import class_scores
from kernml.meta.wrappers.probabilities import of_labels
from kernml.outputs import Outputs
from kernml.protocol import Learner, Model, Outcome, S, Task
from kernml.run import Run
from kernml.selection import planner
from kernml.selection.prefixes import unless_failed
from kernml.splits import Splits
from kernml.values import record, spec


@record
class AverageModel(Model[S]):
    """A fitted `Average`."""

    members: tuple[Model[S], ...]
    shares: tuple[float, ...]

    def validate(self) -> None:
        are_models = all(isinstance(member, Model) for member in self.members)
        if not (are_models and 0 < len(self.members) == len(self.shares)):
            raise ValueError("AverageModel: expected models, and a share for each")

    @property
    def task(self) -> Task:
        return self.members[0].task

    @property
    def convergence(self) -> Convergence:
        return Convergence.merged(member.convergence for member in self.members)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        steps = (run.step(at, len(self.members)) for at in range(len(self.members)))
        return averaged([member.outputs(data, next(steps)) for member in self.members], self.shares)

    def __repr__(self) -> str:
        return f"<average of {', '.join(map(repr, self.members))}>"


@spec
class Average(Learner[AverageModel[S], S]):
    """The mean of regressors' predictions, or of classifiers' scores, by any `weights`.

    Classifiers' scores should be on like scales, as those of `Calibrated` learners are. The mean
    has no probabilities until it is `Calibrated` itself.
    """

    learners: Sequence[Learner[Any, S]] = field(kw_only=False)
    weights: Sequence[float] | None = None

    def validate(self) -> None:
        learners, weights = self.learners, self.weights
        if not (type(learners) is tuple and learners):
            raise TypeError(
                f"Average: expected a list of learners, got {checks.described(learners)}"
            )
        for learner in learners:
            checks.expect(learner, Learner, "Average", "learners such as SVM()")
        if {learner.task for learner in learners} not in ({"classification"}, {"regression"}):
            raise ValueError("Average: the learners must be all classifiers or all regressors")
        if weights is not None and not (
            type(weights) is tuple
            and len(weights) == len(learners)
            and all(isinstance(it, int | float) and 0 < it < np.inf for it in weights)
        ):
            raise ValueError(
                f"Average: weights must be {len(learners)} positive numbers, got {weights!r}"
            )

    @property
    def task(self) -> Task:
        return self.learners[0].task

    @property
    def weights_classes(self) -> bool:
        return any(learner.weights_classes for learner in self.learners)

    @property
    def shares(self) -> tuple[float, ...]:
        weights = self.weights or (1.0,) * len(self.learners)
        return tuple(weight / sum(weights) for weight in weights)

    def fit(self, data: Dataset, run: Run, start: Any = None) -> AverageModel[S]:
        count = len(self.learners)
        members = (
            learner.fit(data, run.step(at, count).turn(1 / (count - at)))
            for at, learner in enumerate(self.learners)
        )
        return AverageModel(members=tuple(members), shares=self.shares)

    def family(self) -> Hashable:
        return self.task

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        """All the members are swept together, so they share what they would in a search."""
        members = [member for learner in learners for member in learner.learners]
        found = iter(planner.sweep(members, data, splits, run, keep_models))
        return [unless_failed(it.joined, [next(found) for _ in it.learners]) for it in learners]

    def joined(self, parts: Sequence[Outcome]) -> Outcome:
        """This learner's outcome, from its members'."""
        outputs = averaged([part.outputs for part in parts], self.shares)
        return Outcome.of_members(
            parts, outputs, lambda it: AverageModel(members=it, shares=self.shares)
        )


def averaged(parts: Sequence[Outputs], shares: Sequence[float]) -> Outputs:
    classes = parts[0].classes
    values = [np.asarray(it.prediction) if classes is None else class_scores(it) for it in parts]
    mean = np.sum([share * it for share, it in zip(shares, values, strict=True)], axis=0)
    if classes is None:
        return Outputs(prediction=mean)
    if np.ndim(parts[0].prediction) == 2:
        return of_labels(classes, mean, None)
    if len(classes) == 2:
        mean = mean[:, 0] * (2 * classes.positive_code - 1)
    return Outputs.from_scores(classes, mean)
