"""Transforms, and their form for one view of the data or for the items of pairs."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar

from kernml import checks
from kernml.affine import Affine
from kernml.convergence import Convergence
from kernml.data import Dataset, as_dataset, lineage
from kernml.data.dataset import of_rows
from kernml.data.pairs import Pairs
from kernml.data.rows import numbered_as, without_zero_weights
from kernml.data.sequences import open_to_text
from kernml.data.views import Layout, Views, laid_out, view_of
from kernml.protocol.step import Fitted, Step, Task
from kernml.run import Run, RunOptions, running
from kernml.values import FrozenMap, Ints, record, spec

F = TypeVar("F", bound="FittedTransform", covariant=True, default="FittedTransform")

_ITEMS = "items"


class FittedTransform(Fitted, ABC):
    """What a transform learned."""

    @abstractmethod
    def apply(self, data: Dataset, run: Run) -> Dataset:
        """The same rows, described anew. Each row's result depends on that row alone."""

    def __call__(self, rows: object, **options: Unpack[RunOptions]) -> Dataset:
        """The same as `transform(fitted, rows)`."""
        with running("transform", **options) as run:
            return self.apply(as_dataset(rows), run)

    def _affine(self) -> Affine | None:
        """What `apply` does to vectors, if that is linear."""
        return None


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
        with numbered_as(train, len(data)):
            fitted = self.fit(data if train is None else data.take(train), run.part(0, 0.7))
        return fitted, fitted.apply(data, run.part(0.7, 1))

    def on(self, view: str) -> "Transform[Any]":
        """This transform, for one view of a dataset made by `views`."""
        return TransformOnView(self, view=view)


@record
class FittedOnView(FittedTransform):
    """A fitted transform that replaces one view and leaves the others."""

    fitted: FittedTransform
    view: str
    layout: Layout = field(default_factory=FrozenMap, repr=False)
    """So that new rows can be a plain frame."""

    @property
    def convergence(self) -> Convergence:
        return self.fitted.convergence

    def facts(self) -> Mapping[str, Any]:
        return self.fitted.facts()

    def apply(self, data: Dataset, run: Run) -> Dataset:
        who = f"{type(self.fitted).__name__} on {self.view!r}"
        data = data.with_rows(laid_out(data.rows, self.layout, who))
        return _with_part(data, self.view, self.fitted.apply(_part(data, self.view, who), run))

    def __repr__(self) -> str:
        return f"On {self.view!r}: {self.fitted!r}"


@spec
class TransformOnView(Transform[FittedOnView]):
    """What `transform.on(view)` gives. Pairs have one view, "items"."""

    transform: Transform[Any] = field(kw_only=False)
    view: str

    def validate(self) -> None:
        checks.instance(self, "transform", Transform, "a transform such as Standardize()")
        checks.instance(self, "view", str, "a view's name")

    @property
    def learns(self) -> bool:
        return self.transform.learns

    @property
    def reads_target(self) -> bool:
        return self.transform.reads_target

    def for_task(self, task: Task) -> "TransformOnView":
        return TransformOnView(self.transform.for_task(task), view=self.view)

    def fit(self, data: Dataset, run: Run, start: Any = None) -> FittedOnView:
        part = _part(data, self.view, self)
        earlier = start.fitted if isinstance(start, FittedOnView) else None
        if not isinstance(data.rows, Pairs):
            return self._wrapped(self.transform.fit(part, run, earlier), data)
        weights = data.rows.item_weights(data.row_weights(repr(self)))
        part, _, kept = without_zero_weights(part.with_weights(weights), weights)
        with data.rows.naming_items(kept):
            return self._wrapped(self.transform.fit(part, run, earlier), data)

    def fit_apply(
        self, data: Dataset, train: Ints | None, run: Run
    ) -> tuple[FittedOnView, Dataset]:
        if isinstance(data.rows, Pairs):
            return super().fit_apply(data, train, run)
        fitted, part = self.transform.fit_apply(_part(data, self.view, self), train, run)
        return self._wrapped(fitted, data), _with_part(data, self.view, part)

    def _wrapped(self, fitted: FittedTransform, data: Dataset) -> FittedOnView:
        layout = data.rows.layout() if isinstance(data.rows, Views) else {}
        return FittedOnView(fitted=fitted, view=self.view, layout=layout)

    def __repr__(self) -> str:
        return f"{self.transform!r}.on({self.view!r})"


def _part(data: Dataset, view: str, who: object) -> Dataset:
    if not isinstance(data.rows, Pairs):
        return lineage.described(data, functools.partial(_view, view, who))
    if view != _ITEMS:
        raise ValueError(f"{who}: the only view of pairs is {_ITEMS!r}")
    return of_rows(open_to_text(data.rows.items))


def _view(view: str, who: object, data: Dataset) -> Dataset:
    return data.with_rows(open_to_text(view_of(data.rows, view, who)))


def _with_part(data: Dataset, view: str, part: Dataset) -> Dataset:
    if isinstance(data.rows, Pairs):
        return data.with_rows(replace(data.rows, items=part.rows))
    assert isinstance(data.rows, Views)
    return data.with_rows(data.rows.with_view(view, part.rows))
