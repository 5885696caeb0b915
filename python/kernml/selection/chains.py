"""Transforms and a learner in a row, fitted as one."""

import itertools
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np

from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.outputs import Outputs
from kernml.protocol import Fitted, FittedTransform, Learner, M, Model, Outcome, S, Task, Transform
from kernml.run import Run
from kernml.selection import planner
from kernml.splits import Splits
from kernml.values import Floats, Ints, record, spec
from kernml.verbs import described

_FittedStep = TypeVar("_FittedStep", bound=FittedTransform)
_FinalStep = TypeVar("_FinalStep", bound=Model[Any])

_TRANSFORMS_SHARE = 0.1
"""Of a chain's progress; the learner takes the rest."""


class _Steps(Fitted):
    steps: tuple[Any, ...]
    kinds: tuple[str, ...]

    def validate(self) -> None:
        fitted = all(isinstance(step, FittedTransform) for step in self.steps[:-1])
        last = Model if isinstance(self, Model) else FittedTransform
        if not (self.steps and fitted and isinstance(self.steps[-1], last)):
            raise TypeError(f"{type(self).__name__}: its steps are not those of a fitted chain")
        if len(self.kinds) != len(self.steps):
            raise ValueError(f"{type(self).__name__}: kinds must name each step")

    @overload
    def step(self, kind: type[Transform[_FittedStep]]) -> _FittedStep: ...
    @overload
    def step(self, kind: type[Learner[_FinalStep, Any]]) -> _FinalStep: ...
    def step(self, kind: type[Any]) -> Any:
        """What the step of this class, such as `PCA`, learned."""
        if not isinstance(kind, type):
            raise TypeError(f"step: expected a class such as PCA, got {kind!r}")
        found = [at for at, name in enumerate(self.kinds) if name == kind.__name__]
        if not found:
            raise ValueError(f"step: no {kind.__name__} among {', '.join(self.kinds)}")
        if len(found) > 1:
            raise ValueError(f"step: {kind.__name__} is at {found}; choose one from .steps")
        return self.steps[found[0]]

    @property
    def convergence(self) -> Convergence:
        return _with_transforms(self.steps[-1].convergence, self.steps[:-1])

    def facts(self) -> Mapping[str, Any]:
        return {name: value for step in self.steps for name, value in step.facts().items()}

    def __repr__(self) -> str:
        lines = ("  " + repr(step).replace("\n", "\n  ") for step in self.steps)
        return "\n".join([f"{type(self).__name__} of {' > '.join(self.kinds)}", *lines])


@record
class ChainModel(_Steps, Model[S], Generic[M, S]):
    """A fitted chain that ends in a model."""

    steps: tuple[Any, ...]
    """The fitted transforms, then the model."""
    kinds: tuple[str, ...]
    """The name of each step's spec."""

    @property
    def final(self) -> M:
        """The model at the end. It takes rows as the transforms leave them."""
        return cast(M, self.steps[-1])

    @property
    def task(self) -> Task:
        return self.final.task

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        transformed = _apply(self.steps[:-1], data, run.part(0, _TRANSFORMS_SHARE))
        return self.final.outputs(transformed, run.part(_TRANSFORMS_SHARE, 1))

    def pair_scores(self, data: Dataset, run: Run) -> Floats | None:
        transformed = _apply(self.steps[:-1], data, run.part(0, _TRANSFORMS_SHARE))
        return self.final.pair_scores(transformed, run.part(_TRANSFORMS_SHARE, 1))

    def losses(self, data: Dataset, outputs: Outputs) -> Floats | None:
        return self.final.losses(data, outputs)


@record
class FittedChain(_Steps, FittedTransform):
    """A fitted chain of transforms."""

    steps: tuple[Any, ...]
    kinds: tuple[str, ...]

    @property
    def final(self) -> FittedTransform:
        return cast(FittedTransform, self.steps[-1])

    def apply(self, data: Dataset, run: Run) -> Dataset:
        return _apply(self.steps, data, run)


@spec
class TransformChain(Transform[FittedChain]):
    """Transforms in a row. Make one with `chain`."""

    steps: tuple[Transform[Any], ...] = field(kw_only=False)

    def validate(self) -> None:
        _check_steps(self.steps, Transform)

    @property
    def learns(self) -> bool:
        return any(step.learns for step in self.steps)

    def for_task(self, task: Task) -> "TransformChain":
        return TransformChain(tuple(step.for_task(task) for step in self.steps))

    def fit(self, data: Dataset, run: Run, start: Any = None) -> FittedChain:
        *earlier, last = _starts(self.steps, start)
        share = 1 - 1 / len(self.steps)
        fitted, data = _fit_apply(self.steps[:-1], data, None, run.part(0, share), earlier)
        final = self.steps[-1].fit(data, run.part(share, 1), last)
        return FittedChain(steps=(*fitted, final), kinds=_kinds(self.steps))

    def fit_apply(self, data: Dataset, train: Ints | None, run: Run) -> tuple[FittedChain, Dataset]:
        fitted, data = _fit_apply(self.steps, data, train, run)
        return FittedChain(steps=tuple(fitted), kinds=_kinds(self.steps)), data

    def __repr__(self) -> str:
        return f"chain({', '.join(map(repr, self.steps))})"


@spec
class Chain(Learner[ChainModel[M, S], S], Generic[M, S]):
    """Transforms, then a learner. Make one with `chain`."""

    steps: tuple[Any, ...] = field(kw_only=False)

    def validate(self) -> None:
        _check_steps(self.steps, Learner)

    @property
    def final(self) -> Learner[M, S]:
        """The learner at the end."""
        return cast(Learner[M, S], self.steps[-1])

    @property
    def task(self) -> Task:
        return self.final.task

    @property
    def weights_classes(self) -> bool:
        return self.final.weights_classes

    def fit(self, data: Dataset, run: Run, start: Any = None) -> ChainModel[M, S]:
        *earlier, last = _starts(self.steps, start)
        transforms = [step.for_task(self.task) for step in self.steps[:-1]]
        fitted, data = _fit_apply(transforms, data, None, run.part(0, _TRANSFORMS_SHARE), earlier)
        final = self.final.fit(data, run.part(_TRANSFORMS_SHARE, 1), last)
        return ChainModel(steps=(*fitted, final), kinds=_kinds(self.steps))

    def family(self) -> Hashable:
        first = self.steps[0] if len(self.steps) > 1 else None
        return self.task, first if isinstance(first, Hashable) else id(first)

    def strand(self) -> Hashable:
        return self.steps[1:-1], type(self.final), self.final.family(), self.final.strand()

    @property
    def shares_folds(self) -> bool:
        return self.final.shares_folds and not any(step.learns for step in self.steps[:-1])

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        """Fits the steps that all share once a fold, and plans what follows them anew."""
        shared = _shared_steps(learners)
        learns = any(step.learns for step in shared)
        tails = [one.steps[len(shared) :] for one in learners]
        rests = [tail[0] if len(tail) == 1 else Chain(tail) for tail in tails]
        parts: list[planner.Outcomes] = [[] for _ in learners]
        prefixes: list[_Prefix] = []
        alive = list(range(len(learners)))
        fits = _fits_by_fold(data, splits) if learns else [(data, None, splits)]
        for number, (rows, train, folds) in enumerate(fits):
            step, started = run.step(number, len(splits) if learns else 1), time.perf_counter()
            try:
                fitted, rows = _fit_apply(shared, rows, train, step.part(0, _TRANSFORMS_SHARE))
            except Exception as error:
                run.raise_if_stopped()
                return [error] * len(learners)
            seconds = (time.perf_counter() - started) / len(alive) / len(folds)
            prefixes += [_Prefix(fitted, seconds, keep_models)] * len(folds)
            rest = step.part(_TRANSFORMS_SHARE, 1)
            found = planner.sweep([rests[at] for at in alive], rows, folds, rest, keep_models)
            for at, outcome in zip(alive, found, strict=True):
                parts[at].append(outcome)
            alive = [at for at in alive if isinstance(parts[at][-1], Outcome)]
            if not alive:
                break
        names = dict.fromkeys(name for prefix in prefixes for name in prefix.facts)
        facts = {name: tuple(prefix.facts.get(name) for prefix in prefixes) for name in names}
        joining = zip(learners, parts, strict=True)
        return [_joined(one, prefixes, facts, own) for one, own in joining]

    def __repr__(self) -> str:
        return f"chain({', '.join(map(repr, self.steps))})"


@overload
def chain(*steps: *tuple[*tuple[Transform[Any], ...], Chain[M, S]]) -> Chain[M, S]: ...
@overload
def chain(*steps: *tuple[*tuple[Transform[Any], ...], Learner[M, S]]) -> Chain[M, S]: ...
@overload
def chain(*steps: Transform[Any]) -> TransformChain: ...
def chain(*steps: Any) -> Any:  # type: ignore[misc]
    """The steps as one: a learner if the last is one, else a transform.

    Each step is fitted on what the steps before it give, inside every fold. A chain among the
    steps is spliced in.
    """
    flat = tuple(
        part
        for step in steps
        for part in (step.steps if isinstance(step, Chain | TransformChain) else (step,))
    )
    return Chain(flat) if flat and isinstance(flat[-1], Learner) else TransformChain(flat)


class _Prefix:
    """What a fold's shared steps add to the outcomes behind them."""

    def __init__(self, fitted: list[FittedTransform], seconds: float, keep: bool) -> None:
        self.fitted, self.seconds = tuple(fitted) if keep else (), seconds
        self.facts = {name: value for step in fitted for name, value in step.facts().items()}
        self.convergence = _with_transforms(Convergence(), fitted)


def _shared_steps(learners: Sequence[Chain[Any, Any]]) -> list[Transform[Any]]:
    """The transforms that all of one family open with. Those that learn nothing are kept apart
    from the first that does, since they serve every fold."""
    shared: list[Transform[Any]] = []
    for column in zip(*(learner.steps[:-1] for learner in learners), strict=False):
        step = column[0]
        if shared and step.learns and not shared[0].learns:
            break
        if shared and any(other is not step and other != step for other in column):
            break
        shared.append(step.for_task(learners[0].task))
    return shared


def _fits_by_fold(data: Dataset, splits: Splits) -> Iterator[tuple[Dataset, Ints | None, Splits]]:
    """For each fold: the rows to transform, those among them to fit on, and the fold itself."""
    for fold, (train, test) in enumerate(splits):
        if splits.trains is None:
            yield data, train, splits.part(fold, fold + 1)
        else:
            used = np.concatenate([train, test])
            own = Splits.of(len(used), [np.arange(len(train), len(used))])
            yield data.take(used), np.arange(len(train)), own


def _joined(
    learner: Chain[Any, Any],
    prefixes: list[_Prefix],
    facts: Mapping[str, Sequence[Any]],
    parts: planner.Outcomes,
) -> Outcome | Exception:
    if isinstance(parts[-1], Exception):
        return parts[-1]
    rest = Outcome.joined(cast(list[Outcome], parts))

    def whole(prefix: _Prefix, model: Any) -> ChainModel[Any, Any]:
        tail = model.steps if len(learner.steps) > len(prefix.fitted) + 1 else (model,)
        return ChainModel(steps=prefix.fitted + tail, kinds=_kinds(learner.steps))

    return replace(
        rest,
        convergence=_with_transforms(rest.convergence, prefixes),
        seconds=tuple(a.seconds + b for a, b in zip(prefixes, rest.seconds, strict=True)),
        facts={**facts, **rest.facts},
        models=rest.models and tuple(map(whole, prefixes, rest.models)),
    )


def _with_transforms(final: Convergence, transforms: Sequence[Any]) -> Convergence:
    """The last step's record, marked if an earlier step stopped early."""
    for transform in transforms:
        if final.converged and not transform.convergence.converged:
            return replace(final, stop=transform.convergence.stop, gap=transform.convergence.gap)
    return final


def _apply(steps: Sequence[FittedTransform], data: Dataset, run: Run) -> Dataset:
    for number, step in enumerate(steps):
        data = step.apply(data, run.step(number, len(steps)))
    return data


def _fit_apply(
    steps: Sequence[Transform[Any]],
    data: Dataset,
    train: Ints | None,
    run: Run,
    starts: Sequence[Any] = (),
) -> tuple[list[FittedTransform], Dataset]:
    fitted = []
    for number, (step, start) in enumerate(itertools.zip_longest(steps, starts)):
        part = run.step(number, len(steps))
        # A step that treats its training rows specially has no way to take a start.
        if start is None or type(step).fit_apply is not Transform.fit_apply:
            learned, data = step.fit_apply(data, train, part)
        else:
            learned = step.fit(data, part.part(0, 0.7), start)
            data = learned.apply(data, part.part(0.7, 1))
        fitted.append(learned)
    return fitted, data


def _starts(steps: Sequence[Any], start: Any) -> list[Any]:
    """What each step may start from."""
    if not isinstance(start, _Steps):
        return [*[None] * (len(steps) - 1), start]
    if start.kinds == _kinds(steps):
        return list(start.steps)
    return [*[None] * (len(steps) - 1), start.steps[-1]]


def _kinds(steps: Sequence[Any]) -> tuple[str, ...]:
    return tuple(type(step).__name__ for step in steps)


def _check_steps(steps: Sequence[Any], last: type) -> None:
    if not steps:
        raise ValueError("chain needs at least one step")
    for number, step in enumerate(steps):
        if isinstance(step, last if number == len(steps) - 1 else Transform):
            continue
        if isinstance(step, Learner):
            raise TypeError(
                f"chain: only the last step may be a learner, but step {number} is {step!r}; "
                "Scores(learner) turns one into a transform"
            )
        raise TypeError(
            f"chain: step {number} must be a transform or a learner, got {described(step)}"
        )
