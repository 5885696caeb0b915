"""A model's score taken apart: transforms, then a weighted sum of linear or kernel terms."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernml.kernels.base import Kernel, KernelSum
from kernml.kernels.standard import Linear
from kernml.learners.expansion import Expansion
from kernml.learners.kernel_logistic import KernelLogisticModel
from kernml.learners.linear.model import LinearModel
from kernml.learners.ridge.model import RidgeModel
from kernml.learners.svm.models import KernelModel
from kernml.meta.wrappers.average import AverageModel
from kernml.meta.wrappers.calibrated import CalibratedModel
from kernml.meta.wrappers.conformal import ConformalModel
from kernml.meta.wrappers.members import MembersModel
from kernml.meta.wrappers.shifted import ShiftedModel
from kernml.protocol import FittedTransform, Model
from kernml.protocol.several import TargetsModel
from kernml.run import Run
from kernml.selection.chains import ChainModel, FittedChain
from kernml.selection.search import SearchModel
from kernml.values import Floats


class Term(NamedTuple):
    """`factor` times one output of a machine, on what the `steps` make of the rows."""

    factor: float
    steps: tuple[FittedTransform, ...]
    machine: Expansion | LinearModel[Any]
    output: int


def terms_of(model: Model[Any], output: int = 0) -> list[Term] | None:
    """The terms that add up, but for a constant, to one of the model's scores or predicted numbers.
    None if it is no such sum, as votes are not."""
    match model:
        case SearchModel() | ConformalModel():
            return terms_of(model.model, output)
        case ShiftedModel() if len(model.shifts) == 1:
            return terms_of(model.model, output)
        case ChainModel():
            inner = terms_of(model.final, output)
            return inner and [it._replace(steps=(*model.steps[:-1], *it.steps)) for it in inner]
        case CalibratedModel() if model.form in ("two", "labels"):
            return _times(float(model.slopes[output]), terms_of(model.model, output))
        case AverageModel():
            parts = [
                _times(it, terms_of(one, output))
                for it, one in zip(model.shares, model.members, strict=True)
            ]
            return None if None in parts else [term for part in parts for term in part or ()]
        case TargetsModel():
            return terms_of(model.members[output])
        case MembersModel() if model.form in ("classes", "labels") and _are_plain(model):
            return terms_of(model.members[output])
        case LinearModel():
            return [Term(1.0, (), model, output)]
        case RidgeModel() | KernelLogisticModel():
            return [Term(1.0, (), model.expansion, output)]
        case KernelModel() if len(model.expansion.intercepts) == 1:
            return [Term(1.0, (), model.expansion, 0)]
    return None


def _are_plain(model: MembersModel[Any]) -> bool:
    """Whether the members' scores are the model's. Probabilities would be scaled to sum to 1."""
    return all(
        isinstance(it, KernelModel | RidgeModel) or type(it) is LinearModel for it in model.members
    )


def _times(factor: float, terms: list[Term] | None) -> list[Term] | None:
    return terms and [term._replace(factor=factor * term.factor) for term in terms]


def summands(kernel: Kernel, factor: float = 1.0) -> Iterator[tuple[float, Kernel]]:
    if not isinstance(kernel, KernelSum):
        yield factor, kernel
        return
    for weight, part in zip(kernel.weights, kernel.kernels, strict=True):
        yield from summands(part, factor * weight)


def linear_weights(expansion: Expansion, output: int, run: Run) -> Floats:
    """Of the linear summands of its kernel."""
    share = sum(factor for factor, it in summands(expansion.kernel) if isinstance(it, Linear))
    return share * replace(expansion, kernel=Linear())._weights(run)[:, output]


def flat(steps: Iterable[FittedTransform]) -> Iterator[FittedTransform]:
    for step in steps:
        yield from flat(step.steps) if isinstance(step, FittedChain) else [step]


def coefficients_of(expansion: Expansion, output: int) -> Any:
    return expansion.coefficients.columns(np.array([output])).to_dense()[:, 0]
