"""Several numeric targets, for a regressor that takes one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.outputs import Outputs
from kernml.protocol.learner import Learner, Model, Outcome, Subproblem
from kernml.run import Run
from kernml.values import record


@record
class TargetsModel(Model[Any]):
    """A model for each of several numeric targets."""

    members: tuple[Model[Any], ...]
    names: tuple[str, ...]

    task = "regression"

    def validate(self) -> None:
        are_models = all(isinstance(member, Model) for member in self.members)
        if not (are_models and 0 < len(self.members) == len(self.names)):
            raise ValueError("TargetsModel: expected a model for each name")

    @property
    def convergence(self) -> Convergence:
        return Convergence.merged(member.convergence for member in self.members)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        steps = (run.step(at, len(self.members)) for at in range(len(self.members)))
        return Outputs.of_targets(
            self.names, [it.outputs(data, next(steps)) for it in self.members]
        )

    def __repr__(self) -> str:
        lines = (
            f"  {name}: {it!r}".replace("\n", "\n  ")
            for name, it in zip(self.names, self.members, strict=True)
        )
        return "\n".join([f"TargetsModel of {len(self.names):,} targets", *lines])


def goes_by_target(learner: Learner[Any, Any], data: Dataset) -> bool:
    return (
        bool(data.target_names)
        and learner.task == "regression"
        and not learner.takes_several_targets
    )


def fitted(learner: Learner[Any, Any], data: Dataset, run: Run, start: Any = None) -> Any:
    """`learner.fit`, once for each target if it needs that."""
    if not goes_by_target(learner, data):
        return learner.fit(data, run, start)
    names = data.target_names or ()
    starts = (
        start.members
        if isinstance(start, TargetsModel) and start.names == names
        else [None] * len(names)
    )
    columns = data.several_values(type(learner).__name__).T
    problems = [Subproblem(it, start=earlier) for it, earlier in zip(columns, starts, strict=True)]
    return TargetsModel(members=tuple(learner.fit_each(data, problems, run)), names=names)


def of_targets(names: tuple[str, ...], parts: Sequence[Outcome]) -> Outcome:
    """One outcome, from each target's on the same folds."""
    outputs = Outputs.of_targets(names, [part.outputs for part in parts])
    whole = Outcome.of_members(parts, outputs, lambda it: TargetsModel(members=it, names=names))
    each = zip(names, parts, strict=True)
    facts = {f"{fact}_{name}": it for name, part in each for fact, it in part.facts.items()}
    return replace(whole, facts=facts)
