"""All that the verbs know about learners and transforms. Users subclass these too."""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, Unpack

import numpy as np
from typing_extensions import TypeVar

from kernml.convergence import Convergence
from kernml.data import Dataset, as_dataset
from kernml.outputs import Outputs
from kernml.run import Run, RunOptions, running
from kernml.splits import Splits
from kernml.values import Floats, FrozenMap, Ints, Value, record

if TYPE_CHECKING:
    import polars as pl

Task: TypeAlias = Literal["classification", "regression", "one_class", "structured"]
"""Classification of rows that each have a list of labels is multi-label."""

S = TypeVar("S", covariant=True, default=Any)
"""The type of a result's `scores`."""
M = TypeVar("M", bound="Model[Any]", covariant=True, default="Model[Any]")
F = TypeVar("F", bound="FittedTransform", covariant=True, default="FittedTransform")

_SOLVED_DIRECTLY = Convergence()


class Fitted(Value):
    """What models and fitted transforms share."""

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name, item in fields.items():
            if isinstance(item, Dataset):
                fields[name] = _to_keep(item)
            elif type(item) in (list, tuple) and item and isinstance(item[0], Dataset):
                fields[name] = tuple(_to_keep(it) if isinstance(it, Dataset) else it for it in item)
        super().__post_init__()

    @property
    def convergence(self) -> Convergence:
        """How the fit ended. Without an iterative solver it has always converged."""
        return _SOLVED_DIRECTLY

    def facts(self) -> Mapping[str, Any]:
        """Columns for this fit's row in a result's `log`: numbers, text or tuples of text."""
        return {}


def _to_keep(data: Dataset) -> Dataset:
    """Training rows without their memory of a chain's earlier steps, which serves only the fit."""
    return data if type(data) is Dataset else data.with_rows(data.rows)


class Model(Fitted, ABC, Generic[S]):
    """What a learner learned."""

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @abstractmethod
    def outputs(self, data: Dataset, run: Run) -> Outputs:
        """Predictions for the rows of `data`, whose target it must not read."""

    def pair_scores(self, data: Dataset, run: Run) -> Floats | None:
        """For a one-against-one model, rows by pairs of classes in `np.triu_indices` order, with
        a score above 0 for the later class. Otherwise None."""
        return None

    def losses(self, data: Dataset, outputs: Outputs) -> Floats | None:
        """For structured outputs, each row's loss against the target. None means 0 or 1."""
        return None

    def __call__(self, rows: object, **options: Unpack[RunOptions]) -> "pl.DataFrame":
        """The same as `predict(model, rows)`."""
        with running("predict", **options) as run:
            return self.outputs(as_dataset(rows), run).to_frame()


@record
class Outcome(Value):
    """One learner's held-out predictions over all folds."""

    outputs: Outputs
    """For the rows `splits.test_rows`, in that order."""
    convergence: Convergence
    """Merged over the folds."""
    seconds: tuple[float, ...] = field(compare=False)
    facts: Mapping[str, Sequence[Any]] = field(default_factory=FrozenMap)
    """For each name in the models' `facts`, a value a fold."""
    models: tuple[Model[Any], ...] | None = None
    losses: Floats | None = None
    """From the models' `losses`, for the same rows as `outputs`."""

    @classmethod
    def of_model(
        cls,
        model: Model[Any],
        outputs: Outputs,
        seconds: float,
        keep: bool,
        losses: Floats | None = None,
    ) -> Self:
        """The outcome of one fold."""
        return cls(
            outputs=outputs,
            convergence=model.convergence,
            seconds=(seconds,),
            facts={name: (value,) for name, value in model.facts().items()},
            models=(model,) if keep else None,
            losses=losses,
        )

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> Self:
        """The folds of several outcomes, in order."""
        names = dict.fromkeys(name for part in parts for name in part.facts)
        kept = [model for part in parts for model in part.models or ()]
        losses = [part.losses for part in parts if part.losses is not None]
        return cls(
            outputs=Outputs.joined([part.outputs for part in parts]),
            convergence=Convergence.merged(part.convergence for part in parts),
            seconds=tuple(seconds for part in parts for seconds in part.seconds),
            facts={
                name: tuple(
                    value
                    for part in parts
                    for value in part.facts.get(name, (None,) * len(part.seconds))
                )
                for name in names
            },
            models=tuple(kept) or None,
            losses=np.concatenate(losses) if losses else None,
        )

    def part(self, folds: slice, rows: slice) -> Self:
        """The outcome of some folds, whose outputs lie at `rows`."""
        return type(self)(
            outputs=self.outputs[rows],
            convergence=self.convergence,
            seconds=self.seconds[folds],
            facts={name: values[folds] for name, values in self.facts.items()},
            models=None if self.models is None else self.models[folds],
            losses=None if self.losses is None else self.losses[rows],
        )


class Step(Value):
    """What learners and transforms share."""

    @property
    def draws_folds(self) -> bool:
        """Whether `fit` may cross-validate, itself or through a step that it holds. If so, a chain
        hands it rows that remember the earlier steps, and each fold refits those.

        kernml's own steps draw folds if they have a field `folds`. Any other is taken to.
        """
        if not (type(self).__module__.startswith("kernml.") and dataclasses.is_dataclass(self)):
            return True
        fields = vars(self)
        held = (it for item in fields.values() for it in (item if type(item) is tuple else [item]))
        return "folds" in fields or any(isinstance(it, Step) and it.draws_folds for it in held)


class Learner(Step, ABC, Generic[M, S]):
    """A recipe for a model. Only `task` and `fit` have to be written."""

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @abstractmethod
    def fit(self, data: Dataset, run: Run, start: Any = None) -> M:
        """Learns from `data`. `start` is an earlier model that may shorten the work."""

    @property
    def weights_classes(self) -> bool:
        """Whether classes are weighted, so that a search should use balanced accuracy."""
        return False

    def family(self) -> Hashable:
        """Learners with equal families are handed to one call of `sweep`, to share their work."""
        return id(self)

    def strand(self) -> Hashable:
        """Within a family, learners with equal strands share the most, as along a path of C. An
        executor may part a family between workers, but never a strand."""
        return None

    @property
    def shares_folds(self) -> bool:
        """Whether `sweep` shares work between folds, so that an executor should keep them
        together where it can."""
        return getattr(type(self).sweep, "__func__", None) is not vars(Learner)["sweep"].__func__

    @property
    def spreads_itself(self) -> bool:
        """Whether `sweep` should run in the caller's process, and use the executor from there."""
        return False

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        """Fits each learner of one family on each fold, and predicts the fold's test rows.

        An override must agree with these independent fits. A learner that fails gets its
        exception in place of an outcome.
        """
        outcomes: list[Outcome | Exception] = []
        for number, learner in enumerate(learners):
            folds = []
            try:
                for fold, (train, test) in enumerate(splits):
                    step = run.step(number * len(splits) + fold, len(learners) * len(splits))
                    started = time.perf_counter()
                    model = learner.fit(data.take(train), step.part(0, 0.9))
                    held_out = data.take(test)
                    outputs = model.outputs(held_out, step.part(0.9, 1))
                    seconds = time.perf_counter() - started
                    losses = model.losses(held_out, outputs)
                    folds.append(Outcome.of_model(model, outputs, seconds, keep_models, losses))
                outcomes.append(Outcome.joined(folds))
            except Exception as error:
                run.raise_if_stopped()
                outcomes.append(error)
        return outcomes


class FittedTransform(Fitted, ABC):
    """What a transform learned."""

    @abstractmethod
    def apply(self, data: Dataset, run: Run) -> Dataset:
        """The same rows, described anew. Each row's result depends on that row alone."""

    def __call__(self, rows: object, **options: Unpack[RunOptions]) -> Dataset:
        """The same as `transform(fitted, rows)`."""
        with running("transform", **options) as run:
            return self.apply(as_dataset(rows), run)


class Transform(Step, ABC, Generic[F]):
    """A recipe for a fitted transform. Only `fit` has to be written."""

    @abstractmethod
    def fit(self, data: Dataset, run: Run, start: Any = None) -> F: ...

    @property
    def learns(self) -> bool:
        """Whether `fit` reads the rows' values. If not, one application serves every fold."""
        return True

    @property
    def reads_target(self) -> bool:
        """Whether `fit` may read the target. If so, any later step's folds refit this one."""
        return self.learns

    def for_task(self, task: Task) -> "Transform[F]":
        """This transform as a chain runs it before a learner of that task."""
        return self

    def fit_apply(self, data: Dataset, train: Ints | None, run: Run) -> tuple[F, Dataset]:
        """Fits on the rows `train` (all, if None), and transforms every row for a chain's next
        step. Override it where training rows must be treated differently from new ones."""
        fitted = self.fit(data if train is None else data.take(train), run.part(0, 0.7))
        return fitted, fitted.apply(data, run.part(0.7, 1))

    def on(self, view: str) -> "Transform[Any]":
        """This transform, for one view of a dataset made by `views`."""
        from kernml.transforms.on_view import TransformOnView

        return TransformOnView(self, view=view)
