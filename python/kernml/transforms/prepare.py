"""Any raw table as well-scaled numbers."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from typing import Any

import numpy as np
import polars as pl

from kernml.checks import counted, listed
from kernml.data import Dataset
from kernml.data.categories import row_counts
from kernml.data.editing import types_of
from kernml.data.placement import Placement, named, without_keys
from kernml.data.rows import RowError, Rows, numbered_as, without_zero_weights
from kernml.data.vectors import Columns, Features, Vectors, columnar, numeric
from kernml.linalg import blocks, total
from kernml.protocol import FittedTransform, Transform
from kernml.protocol.transform import FittedOnColumns, applied
from kernml.run import Run
from kernml.transforms.amounts import Amounts
from kernml.transforms.column_roles import (
    Role,
    common_count,
    full_columns,
    repeat_count,
    roles_of,
)
from kernml.transforms.dates import calendar_of
from kernml.transforms.impute import Impute
from kernml.transforms.one_hot import OneHot
from kernml.transforms.quantiles import Quantiles
from kernml.transforms.scalers import Rescale, Standardize
from kernml.transforms.selected import Selection
from kernml.transforms.words import Words
from kernml.values import Floats, Ints, prepared, record, spec

_SKEW, _KURTOSIS = 1.5, 10.0
"""A column past either becomes normal scores."""
_MOST_WORDS = 2000
_AS_SPARSE = "gaps take the mean; divided by its range, so that zeros stay zeros"


@record
class Preparation(FittedTransform):
    """A fitted `Prepare`. New rows with names need only the columns that it uses."""

    features: Features
    used: Ints | None
    """The columns that go to the steps; None for all, as they are."""
    coded: tuple[int, ...] = ()
    """Those among the used columns that were not numbers."""
    steps: tuple[FittedTransform, ...]
    """The fitted transforms, in order."""
    notes: tuple[tuple[str, str, str], ...] = field(default=(), repr=False)
    """The rows of `report`."""

    def validate(self) -> None:
        if self.used is not None and not all(0 <= it < self.features.width for it in self.used):
            raise ValueError("Preparation: a used column is not among the features")

    @property
    def report(self) -> pl.DataFrame:
        """A row for each `column`, with its `type` and the `action` that was taken."""
        rows = self.notes or [(name, "Float64", _AS_SPARSE) for name in self.features.all_names()]
        return pl.DataFrame(
            [*rows], dict.fromkeys(("column", "type", "action"), pl.String), orient="row"
        )

    @prepared
    def _used(self) -> tuple[Features, Features]:
        assert self.used is not None
        return self.features.take(self.used), named(self.features, self.used)

    def chosen(self, rows: Rows) -> Rows:
        """The rows as the first step takes them."""
        if self.used is None:
            return self.features.arrange(rows, "Prepare")
        some = self.features.some_of(rows, self.used, self._used[0], "Prepare")
        return replace(without_keys(some, self.coded), features=self._used[1])

    def apply(self, data: Dataset, run: Run) -> Dataset:
        data = data.with_rows(self.chosen(data.rows))
        with _in_own_name():
            return applied(self.steps, data, run)

    @property
    def _dropped(self) -> list[str]:
        return [name for name, _, action in self.notes if action.startswith("dropped")]

    def __repr__(self) -> str:
        dropped = self._dropped
        columns = counted(len(self.notes) or self.features.width, "column")
        return f"Prepare fitted on {columns}" + f", without {listed(dropped)}" * bool(dropped)


@spec
class Prepare(Transform[Preparation]):
    """Makes well-scaled numbers of any table, and its fitted `report` says how.

    Gaps take the median, skewed amounts become normal scores, and numbers are standardised.
    Categories become 0/1 columns, dates become numbers and cycles, and free text becomes words.
    Ids, constants and empty columns are dropped. It does not read the target.
    """

    reads_target = False

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Preparation:
        return self._fitted(data, run)[0]

    def fit_apply(self, data: Dataset, train: Ints | None, run: Run) -> tuple[Preparation, Dataset]:
        if train is not None or data.weights is not None:
            return super().fit_apply(data, train, run)
        return self._fitted(data, run)

    def _fitted(self, data: Dataset, run: Run) -> tuple[Preparation, Dataset]:
        """With what it makes of the rows that have weight."""
        count, data = len(data), data.with_rows(columnar(data.rows, "Prepare"))
        data, weights, kept = without_zero_weights(data, data.row_weights("Prepare"))
        rows = columnar(data.rows, "Prepare")
        with numbered_as(kept, count), _in_own_name():
            if rows.features.width and ((full := full_columns(rows)) is None or len(full)):
                return _of_table(data, roles_of(rows, weights, run.part(0, 0.2)), run.part(0.2, 1))
            _counts(plan := _Plan(data, run))
        return Preparation(features=rows.features, used=None, steps=(*plan.steps,)), plan.data


@contextlib.contextmanager
def _in_own_name() -> Iterator[None]:
    """So that an error names no step that the user did not write."""
    try:
        yield
    except RowError as error:
        after = re.sub(r" and add Impute\(\)|(?:;|, or) add OneHot\(\).*", "", error.after)
        before = f"Prepare:{error.before.partition(':')[2]}"
        raise RowError(before, error.row, after, error.count) from None


class _Plan:
    """The steps so far, what they make of the rows, and what they did to each column."""

    def __init__(self, data: Dataset, run: Run) -> None:
        self.data, self.run = data, run.part(0, 0)
        self.steps: list[FittedTransform] = []
        self.actions: dict[str, list[str]] = {}

    @property
    def rows(self) -> Columns:
        return columnar(self.data.rows, "Prepare")

    def add(self, step: FittedTransform) -> None:
        self.steps.append(step)
        self.data = step.apply(self.data, self.run)

    def on(self, columns: Iterable[int], work: Callable[["_Plan"], None]) -> None:
        """Adds the steps that `work` finds for some columns."""
        within = Placement.of(self.rows, columns)
        if not len(within.columns):
            return
        inner = _Plan(self.data.with_rows(within.part(self.rows, "Prepare")), self.run)
        inner.actions = self.actions
        work(inner)
        self.steps.append(FittedOnColumns(within=within, steps=(*inner.steps,)))
        self.data = self.data.with_rows(within.replaced(self.rows, "Prepare", lambda _: inner.rows))

    def note(self, names: Iterable[str], action: str) -> None:
        for name in names:
            self.actions.setdefault(name, []).append(action)

    def columns(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [at for at, name in enumerate(self.rows.features.all_names()) if name in wanted]


def _of_table(data: Dataset, roles: list[Role], run: Run) -> tuple[Preparation, Dataset]:
    rows = columnar(data.rows, "Prepare")
    names = rows.features.all_names()
    if not (used := [at for at, role in enumerate(roles) if role.use != "nothing"]):
        reasons = "; ".join(
            f"{it!r}: {role.detail}" for it, role in zip(names[:6], roles, strict=False)
        )
        raise ValueError(f"Prepare: no column is of any use ({reasons})")
    uses = [roles[at].use for at in used]
    fitted = Preparation(
        features=rows.features,
        used=np.array(used),
        coded=tuple(at for at, use in enumerate(uses) if use not in ("numbers", "counts")),
        steps=(),
    )
    plan = _Plan(data.with_rows(fitted.chosen(rows)), run)

    def having(use: str) -> list[str]:
        return [name for name, role in zip(names, roles, strict=True) if role.use == use]

    marks = tuple(role.detail for role in roles if role.use == "amounts")
    plan.note(having("amounts"), "read as numbers, with any word a gap")
    plan.note(having("counts"), _AS_SPARSE)
    plan.on(
        plan.columns(having("amounts")),
        lambda it: it.add(Amounts(features=it.rows.features, marks=marks)),
    )
    plan.on(plan.columns(having("dates")), _dates)
    texts = plan.columns(having("categories") + having("words") + having("counts"))
    plan.on(np.delete(np.arange(plan.rows.features.width), texts).tolist(), _numbers)
    plan.on(plan.columns(having("categories")), _categories)
    plan.on(plan.columns(having("words")), _words)
    plan.on(plan.columns(having("counts")), _counts)
    for name, role in zip(names, roles, strict=True):
        plan.note([name] * (role.use == "nothing"), f"dropped: {role.detail}")
    notes = (
        (
            name,
            kind.base_type().__name__,
            "; ".join(plan.actions.get(name) or ["scaled as one embedding"]),
        )
        for name, kind in types_of(rows).items()
    )
    return replace(fitted, steps=(*plan.steps,), notes=(*notes,)), plan.data


def _counts(plan: _Plan) -> None:
    for step in (Impute(), Rescale(low=0, shift=False)):
        plan.add(step.fit(plan.data, plan.run))


def _dates(plan: _Plan) -> None:
    fitted = calendar_of(plan.data, lenient=True)
    for name, cycles in zip(plan.rows.features.all_names(), fitted.cycles, strict=True):
        plan.note([name], "a number of days" + f", and its {', '.join(cycles)}" * bool(cycles))
    plan.add(fitted)


def _numbers(plan: _Plan) -> None:
    weights, given = plan.data.row_weights("Prepare"), plan.rows.features
    filling = Impute(strategy="median", indicators=True).fit(plan.data, plan.run)
    gaps = np.isnan(plan.rows.matrix.columns(np.array(filling.flagged, np.int64)).to_dense())
    are_many = total(row_counts(weights), gaps) >= common_count(weights)
    for column, is_flagged in zip(filling.flagged, are_many, strict=True):
        plan.note(
            [given.name(column)], "gaps take the median" + ", and a 0/1 column" * int(is_flagged)
        )
    plan.add(replace(filling, flagged=tuple(np.compress(are_many, filling.flagged).tolist())))

    names = np.array(plan.rows.features.all_names(), object)
    lengths = np.array([given.embeddings.get(it.rpartition("[")[0], 0) for it in names])
    lengths[given.width :] = 0
    is_binary, is_skewed = _shapes(numeric(plan.rows, "Prepare"), weights, plan.run)
    is_binary &= lengths == 0
    is_skewed &= (lengths == 0) & ~is_binary
    plan.note(names[is_skewed], "normal scores of its ranks")
    plan.on(np.flatnonzero(is_skewed).tolist(), lambda it: it.add(Quantiles().fit(it.data, it.run)))

    scaling, ranges = (it.fit(plan.data, plan.run) for it in (Standardize(), Rescale()))
    # Dividing normal scores by their deviation would make outliers again of a few rare values.
    scale = np.select([is_binary, is_skewed], [ranges.scale, np.sign(scaling.scale)], scaling.scale)
    for embedding in given.embeddings:
        # One divisor keeps its geometry. Its variance counts as that of √length columns.
        own = (lengths > 0) & np.array([it.rpartition("[")[0] == embedding for it in names])
        scale[own] = np.hypot.reduce(scale[own]) / own.sum() ** 0.25
    plan.note(names[is_binary & (scale > 0)], "0 and 1")
    plan.note(names[~is_binary & ~is_skewed & (scale > 0)], "standardised")
    plan.note(names[scale == 0], "its one value is left out")
    plan.add(
        replace(scaling, center=np.where(is_binary, ranges.center, scaling.center), scale=scale)
    )
    if 0 < (count := np.count_nonzero(scale)) < len(scale):
        order = np.argsort(scale == 0, kind="stable")
        plan.add(Selection(by="Prepare", features=scaling.features, order=order, count=int(count)))


def _shapes(rows: Vectors, weights: Floats, run: Run) -> tuple[Any, Any]:
    """For each column, whether it has only two values, and whether it has a long tail."""
    mean, deviation, low, high = rows.matrix.moments(weights, run)
    shares, deviation = weights / weights.sum(), np.where(deviation > 0, deviation, 1)
    is_binary, moments = np.ones(len(mean), bool), np.zeros((2, len(mean)))
    for span in blocks(len(rows), 32 * len(mean), run):
        values = rows.matrix.take(np.arange(span.start, span.stop)).to_dense()
        is_binary &= ((values == low) | (values == high)).all(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = (values - mean) / deviation
            squares = scores * scores
            moments += total(shares[span], squares * scores), total(shares[span], squares * squares)
    # The margin keeps rounding from deciding for small whole numbers, which can meet a bound.
    return is_binary, ~((abs(moments[0]) < _SKEW + 1e-9) & (moments[1] < _KURTOSIS + 1e-9))


def _categories(plan: _Plan) -> None:
    rows, least = plan.rows, repeat_count(plan.data.row_weights("Prepare"))
    fitted, references = OneHot(min_count=least).fit(plan.data, plan.run), []
    for column, kept in fitted.categories.items():
        is_pooled, name = column in fitted.pooled, rows.features.name(column)
        if len(kept) == 2 and not is_pooled and not np.isnan(rows.column(column)).any():
            references.append(column)
            plan.note([name], f"0 for {kept[0]!r:.40} and 1 for {kept[1]!r:.40}")
        else:
            rest = f", and one for those of under {least} rows" * is_pooled
            plan.note([name], f"a 0/1 column for each category ({len(kept):,}){rest}")
    plan.add(replace(fitted, references=(*references,)))


def _words(plan: _Plan) -> None:
    least = repeat_count(plan.data.row_weights("Prepare"))
    fitted = Words(min_count=least, max_words=_MOST_WORDS).fit(plan.data, plan.run)
    for name, words in zip(plan.rows.features.all_names(), fitted.words, strict=True):
        plan.note([name], f"free text: TF-IDF of {counted(len(words), 'word')}")
    plan.add(fitted)
