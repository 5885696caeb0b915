"""The part of `no_leak` that looks inside the folds which a step draws for itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import kernml as km
from kernml.codes import by_first_appearance
from kernml.data.vectors import Vectors
from kernml.testing import parts
from kernml.testing.fits import Inapplicable, Seen, Spec, close, first_fit, fit, require, stretched
from kernml.values import Floats, fields_of


@dataclasses.dataclass(frozen=True)
class _Scaled(km.FittedTransform):
    factors: Floats | None

    def apply(self, data: km.Dataset, run: km.Run) -> km.Dataset:
        return data if self.factors is None else stretched(data, self.factors)


@dataclasses.dataclass(frozen=True)
class _Probe(km.Transform[_Scaled]):
    """Scales each feature by how it goes with the target, and notes how many rows it is fitted on.
    It leaves other kinds of rows as they are."""

    # Unlike a spec, it may be changed and is no type that a saved file can name.
    sizes: set[int] = dataclasses.field(default_factory=set, compare=False, repr=False)

    def fit(self, data: km.Dataset, run: km.Run, start: Any = None) -> _Scaled:
        self.sizes.add(len(data))
        if data.target is None or not isinstance(data.rows, Vectors):
            return _Scaled(factors=None)
        signs = by_first_appearance(tuple(map(repr, data.target))) % 2 - 0.5
        moments = np.nan_to_num(signs @ data.to_numpy())
        return _Scaled(factors=1 + np.tanh(moments) / 2)


def check_inner_folds(spec: Spec, data: km.Dataset) -> None:
    """Checks each step of `spec` that draws folds, behind the steps before it and one that reads
    the target. A transform that reads the target is also put in front of a search."""
    steps = list(spec.steps) if isinstance(spec, km.Chain | km.TransformChain) else [spec]
    if isinstance(spec, km.Transform) and spec.reads_target and data.target is not None:
        numeric = data.classes is None or np.asarray(data.classes).dtype.kind == "f"
        ridge = km.Ridge if numeric else km.RidgeClassifier
        _check_behind(steps, km.Search([ridge(), ridge(alpha=4.0)], folds=2), data)
    for at, step in enumerate(steps):
        if any("folds" in fields_of(part) for part in parts.parts(step)):
            _check_behind(steps[:at], step, data)


def _check_behind(earlier: Sequence[Any], step: Any, data: km.Dataset) -> None:
    probe = _Probe()
    earlier = [*earlier, probe]
    # A transform draws its folds for the sake of a step after it, which shows what it was given.
    later = [] if isinstance(step, km.Learner) else [km.Standardize()]
    whole = km.chain(*earlier, step, *later)
    try:
        fitted = first_fit(whole, data)
    except Inapplicable:
        return
    require(min(probe.sizes) < len(data), f"the folds of {step!r} refit no earlier step")
    if isinstance(step, km.Search):
        inside = [km.chain(*earlier, candidate) for candidate in step.candidates]
        search: Any = dataclasses.replace(step, candidates=inside)
        ours, theirs = fitted.final.tried.means, fit(search, data).tried.means
        require(close(ours, theirs), f"a search's trials are {ours}, but of whole chains {theirs}")
    elif _wraps_a_learner(step):
        wrapper = dataclasses.replace(step, learner=km.chain(*earlier, step.learner))
        around = fit(km.chain(wrapper, *later), data)
        ours, theirs = Seen.of(fitted, data).numbers, Seen.of(around, data).numbers
        require(close(ours, theirs), f"{step!r} gave\n{ours}\nbut around the whole chain\n{theirs}")


def _wraps_a_learner(step: Any) -> bool:
    """Whether `step` is known to see the rows only through the learner that it cross-validates."""
    fields = fields_of(step)
    built_in = type(step).__module__.startswith("kernml.")
    return built_in and {"learner", "folds"} <= fields.keys() and not fields.get("append")
