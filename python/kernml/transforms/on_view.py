"""A transform that works on one view of the data."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from kernml import checks
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.views import Views, view_of
from kernml.protocol import FittedTransform, Task, Transform
from kernml.run import Run
from kernml.values import Ints, record, spec


@record
class FittedOnView(FittedTransform):
    """A fitted transform that replaces one view and leaves the others."""

    fitted: FittedTransform
    view: str

    @property
    def convergence(self) -> Convergence:
        return self.fitted.convergence

    def facts(self) -> Mapping[str, Any]:
        return self.fitted.facts()

    def apply(self, data: Dataset, run: Run) -> Dataset:
        part = _part(data, self.view, f"{type(self.fitted).__name__} on {self.view!r}")
        return _with_part(data, self.view, self.fitted.apply(part, run))


@spec
class TransformOnView(Transform[FittedOnView]):
    """What `transform.on(view)` gives."""

    transform: Transform[Any] = field(kw_only=False)
    view: str

    def validate(self) -> None:
        checks.instance(self, "transform", Transform, "a transform such as Standardize()")
        checks.instance(self, "view", str, "a view's name")

    @property
    def learns(self) -> bool:
        return self.transform.learns

    def for_task(self, task: Task) -> "TransformOnView":
        return TransformOnView(self.transform.for_task(task), view=self.view)

    def fit(self, data: Dataset, run: Run, start: Any = None) -> FittedOnView:
        earlier = start.fitted if isinstance(start, FittedOnView) else None
        fitted = self.transform.fit(_part(data, self.view, self), run, earlier)
        return FittedOnView(fitted=fitted, view=self.view)

    def fit_apply(
        self, data: Dataset, train: Ints | None, run: Run
    ) -> tuple[FittedOnView, Dataset]:
        fitted, part = self.transform.fit_apply(_part(data, self.view, self), train, run)
        return FittedOnView(fitted=fitted, view=self.view), _with_part(data, self.view, part)

    def __repr__(self) -> str:
        return f"{self.transform!r}.on({self.view!r})"


def _part(data: Dataset, view: str, who: object) -> Dataset:
    return data.with_rows(view_of(data.rows, view, who))


def _with_part(data: Dataset, view: str, part: Dataset) -> Dataset:
    assert isinstance(data.rows, Views)
    return data.with_rows(data.rows.with_view(view, part.rows))
