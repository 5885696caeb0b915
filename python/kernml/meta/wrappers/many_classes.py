"""Many classes from any learner of two."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self

import numpy as np
from numpy.typing import NDArray

from kernml._core import require_memory
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.meta.wrappers.base import Form, Wrapper, memberships
from kernml.meta.wrappers.members import (
    AlwaysTrue,
    MembersModel,
    combined,
    decision_values,
    merged_expansion,
)
from kernml.protocol import Learner, M, Model, Outcome, Subproblem
from kernml.run import Run, checkpoint, with_checkpoints
from kernml.selection import planner
from kernml.selection.executors import map_tasks
from kernml.selection.prefixes import unless_failed
from kernml.splits import Splits
from kernml.values import Ints, Value, fields_of, spec, walk

_MOST_PAIRED_CLASSES = 2000
_SHARED_VALUES = 1 << 24
"""The most row weights or row numbers to hold for problems that are handed over together."""
_MOST_TOGETHER = 20_000
_LEAST_MEMBER_BYTES = 2500
_MEMBERS_TIME = 0.9
"""Of a time limit; the rest is for setting up the members that remain."""


@dataclass(frozen=True)
class _Problems:
    """The two-class problems of a dataset."""

    classes: Classes
    form: Form
    members: NDArray[np.bool_]
    """Rows by classes."""
    counted: NDArray[np.bool_]
    """The rows that have weight."""

    @cached_property
    def parts(self) -> Ints:
        """Each problem's class, or its pair of classes."""
        count = len(self.classes)
        paired = self.form == "pairs"
        return np.column_stack(np.triu_indices(count, 1) if paired else [np.arange(count)])

    def rows_of(self, number: int) -> NDArray[np.bool_]:
        """The rows of a problem's class, or of either class of its pair."""
        return np.asarray(self.members[:, self.parts[number]].any(axis=1))

    def joined(self, parts: Sequence[Outcome]) -> Outcome:
        """The outcome of all the classes, from that of each problem."""
        scores, later = decision_values([part.outputs for part in parts])
        return Outcome(
            outputs=combined(self.classes, self.form, scores, later),
            convergence=Convergence.merged(part.convergence for part in parts),
            seconds=tuple(np.sum([part.seconds for part in parts], axis=0).tolist()),
        )


def _fit_member(data: Dataset, task: tuple[Learner[Any, Any], Subproblem], run: Run) -> Any:
    learner, problem = task
    return learner.fit_each(data, [problem], run)[0]


class _ManyClasses(Wrapper[MembersModel[M]], Generic[M]):
    _paired: ClassVar[bool]

    def _problems(self, data: Dataset) -> _Problems:
        who = type(self).__name__
        if self._paired and data.is_multi_label:
            raise ValueError(
                "OneVsOne needs one label for each row; for lists of them use OneVsRest"
            )
        counted = data.row_weights(who) > 0
        classes, members = memberships(data, who)
        if self._paired and len(classes) > _MOST_PAIRED_CLASSES:
            raise ValueError(
                f"OneVsOne: the target has {len(classes):,} classes, and at most "
                f"{_MOST_PAIRED_CLASSES:,} can be paired; use OneVsRest, or SVR for numbers"
            )
        form: Form = "two" if len(classes) == 2 else "pairs" if self._paired else "classes"
        return _Problems(classes, "labels" if data.is_multi_label else form, members, counted)

    def fit(self, data: Dataset, run: Run, start: Any = None) -> MembersModel[M]:
        problems, starts = self._problems(data), None
        classes, form = problems.classes, problems.form
        if isinstance(start, MembersModel) and (start.classes, start.form) == (classes, form):
            starts = [None if isinstance(it, AlwaysTrue) else it for it in start.members]
        if form == "two":
            member = self.learner.fit(data, run, starts and starts[0])
            return MembersModel(members=(member,), classes=classes, form=form)
        self._check_class_weights()
        count, fitting = len(problems.parts), run.sooner(_MEMBERS_TIME)
        members: list[Any] = [AlwaysTrue()] * count
        varied = np.arange(count)
        if form == "labels":
            varied = varied[~problems.members[problems.counted].all(axis=0)]
        size = min(max(_SHARED_VALUES // len(data), 1), _MOST_TOGETHER)
        for first in range(0, len(varied), size):
            what = f"{type(self).__name__}: the {count:,} members for {len(classes):,} classes"
            require_memory((len(varied) - first) * _LEAST_MEMBER_BYTES, what)
            batch = varied[first : first + size].tolist()
            step = fitting.part(first / len(varied), (first + len(batch)) / len(varied))
            rows = [*map(problems.rows_of, with_checkpoints(batch, 64))]
            own = starts and [starts[number] for number in batch]
            for number, member in zip(batch, self._fit_members(data, rows, own, step), strict=True):
                members[number] = member
        shared = merged_expansion(members, data.rows, run.part(1, 1).without_cutoff())
        return MembersModel(members=tuple(members), classes=classes, form=form, shared=shared)

    def _fit_members(
        self, data: Dataset, rows: list[NDArray[np.bool_]], starts: list[Any] | None, run: Run
    ) -> Sequence[Model[Any]]:
        problems = [
            Subproblem(data.target, own, start) if self._paired else Subproblem(own, None, start)
            for own, start in zip(rows, starts or [None] * len(rows), strict=True)
        ]
        if run.executor is None:
            return self.learner.fit_each(data, problems, run)
        fitted = map_tasks(_fit_member, data, [(self.learner, it) for it in problems], run)
        if len(fitted) < len(problems):
            raise TimeoutError(f"{type(self).__name__}: time_limit passed before its last member")
        return [fitted[number] for number in range(len(problems))]

    def _check_class_weights(self) -> None:
        for part in () if self._paired else walk(self.learner, Value):
            named = fields_of(part).get("class_weight")
            if isinstance(named, Mapping) and not all(isinstance(label, bool) for label in named):
                raise ValueError(
                    "OneVsRest: each member sees the classes True and False, so class_weight must "
                    f'name those or be "balanced", got {named!r}; give the rows weights instead'
                )

    def family(self) -> Hashable:
        return type(self.learner), self.learner.family()

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        """Sweeps each two-class problem over all the candidates and folds, where that shares more
        than fitting each fold's problems together."""
        problems, inner = learners[0]._problems(data), [one.learner for one in learners]
        if problems.form == "two" and not keep_models:
            return planner.sweep(inner, data, splits, run)
        parts, paired = problems.parts, cls._paired
        few = len(learners) == 1 and len(splits) <= len(parts)
        too_large = paired and len(splits) * len(data) > _SHARED_VALUES
        too_large |= len(parts) * len(learners) * len(splits.test_rows) > _SHARED_VALUES
        needs_models = keep_models or inner[0].ties_need_models
        if needs_models or few or too_large or not _every_fold_is_complete(problems, splits):
            return super().sweep(learners, data, splits, run, keep_models)
        for learner in learners:
            learner._check_class_weights()
        found = []
        for number in range(len(parts)):
            rows, folds = problems.rows_of(number), splits
            if paired:
                trains = (train[rows[train]] for train, _ in splits)
                folds = replace(splits, trains=tuple(trains))
            variant = data.with_positive(None).with_target(data.target if paired else rows)
            found.append(planner.sweep(inner, variant, folds, run.step(number, len(parts))))
        return [unless_failed(problems.joined, outcomes) for outcomes in zip(*found, strict=True)]


def _every_fold_is_complete(problems: _Problems, splits: Splits) -> bool:
    """Whether each fold trains on both sides of every problem."""
    for train, _ in splits:
        checkpoint()
        members = problems.members[train[problems.counted[train]]]
        if not members.any(axis=0).all() or members.all(axis=0).any():
            return False
    return True


@spec
class OneVsRest(_ManyClasses[M], Generic[M]):
    """A member for each class, which tells it (True) from the rest (False).

    The class with the top score is predicted. If each row has a list of labels, every label whose
    score is above 0 is. The members' probabilities, if they have any, are scaled to sum to 1.
    """

    learner: Learner[M, Any] = field(kw_only=False)
    _paired: ClassVar[bool] = False


@spec
class OneVsOne(_ManyClasses[M], Generic[M]):
    """A member for each pair of classes, fitted on those two classes' rows.

    A class scores its votes, plus a bounded confidence that breaks ties. If the members have
    probabilities those are coupled instead, and the scores are log-odds.
    """

    learner: Learner[M, Any] = field(kw_only=False)
    _paired: ClassVar[bool] = True
