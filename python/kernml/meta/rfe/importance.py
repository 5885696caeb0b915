"""What a model tells recursive elimination: how much each feature matters, and its support."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernml._core import features as core
from kernml._core import svm
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.vectors import Features, Vectors, numeric
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.standard import Gaussian, Laplacian, Linear, Polynomial, Sigmoid
from kernml.learners.expansion import Expansion
from kernml.learners.linear.model import LinearModel
from kernml.learners.svm.models import KernelModel
from kernml.learners.target_spread import EPSILON, target_spread
from kernml.protocol import Learner, Model
from kernml.protocol.learner import inner_models
from kernml.run import Run
from kernml.selection.chains import ChainModel
from kernml.transforms.scalers import Normalization, Scaling
from kernml.values import Floats, Ints

_MARGIN_SLACK = 1e-3


def machines(model: Any) -> Iterator[Any]:
    """The models with weights or an expansion that a model is made of."""
    if isinstance(model, LinearModel) or hasattr(model, "expansion") or hasattr(model, "weights"):
        yield model
    elif isinstance(model, ChainModel):
        if not all(isinstance(step, Scaling | Normalization) for step in model.steps[:-1]):
            raise TypeError(
                "RFE: a chain in by= may only scale the features; put its other transforms before "
                "RFE in the outer chain"
            )
        yield from machines(model.final)
    elif (inner := next(inner_models(model), None)) is not None:
        yield from machines(inner)
    elif hasattr(model, "members"):
        for member in model.members:
            yield from machines(member)
    else:
        raise TypeError(
            f"RFE: by= must be a linear learner or a kernel machine, but a {type(model).__name__} "
            "has neither weights nor coefficients"
        )


def importance(model: Model[Any], width: int, run: Run) -> Floats:
    """For each feature, how far ‖w‖² falls without it, summed over a model's machines."""
    total = np.zeros(width)
    for machine in machines(model):
        expansion = getattr(machine, "expansion", None)
        if not isinstance(expansion, Expansion):
            weights = np.atleast_2d(np.asarray(machine.weights, np.float64)).T
        elif isinstance(expansion.kernel, Linear):
            support = numeric(expansion.rows, "RFE")
            weights = svm.primal_weights(support.matrix, expansion.coefficients, run)
            if len(weights) < width:
                weights = support.features.unpack(weights.T).T
        else:
            total += _influence(expansion, run)
            continue
        if weights.shape[0] != width:
            raise ValueError(f"RFE: the model has {len(weights)} weights for {width} features")
        total += np.einsum("ij,ij->i", weights, weights)
    return total


def _influence(expansion: Expansion, run: Run) -> Floats:
    support, kernel = numeric(expansion.rows, "RFE").matrix, expansion.kernel
    additive = isinstance(kernel, Laplacian) or (
        isinstance(kernel, Gaussian | Polynomial | Sigmoid) and isinstance(kernel.base, Linear)
    )
    if not additive:
        return _by_recomputing(kernel, support, expansion.coefficients, run)
    parameters = {name: value for name, value in kernel.fields().items() if name != "base"}
    total = np.zeros(support.width)
    for output, (rows, values) in enumerate(expansion.terms()):
        step = run.step(output, len(expansion.intercepts))
        name = type(kernel).__name__
        total += core.influence(support.take(rows), values, name, step, **parameters)
    return total


def _by_recomputing(kernel: Kernel, support: Matrix, coefficients: Matrix, run: Run) -> Floats:
    """For any kernel, at the cost of one pass over its values for each feature."""
    width, dense = support.width, coefficients.to_dense()

    def squared_norm(left_out: int, run: Run) -> float:
        columns = np.where(np.arange(width) == left_out, -1, np.arange(width))
        rows = Vectors(matrix=support.columns(columns), features=Features(width=width))
        sums = kernel.source(Sides(rows, None, run)).weighted_sums(coefficients, run)
        return float((sums * dense).sum())

    without = [squared_norm(column, run.step(column, width)) for column in range(width)]
    return np.asarray(squared_norm(-1, run.part(1, 1)) - np.array(without))


def warm_start(model: Model[Any], kept: Ints) -> Model[Any] | None:
    """What a fit on the columns `kept` of a model's features may start from."""
    if isinstance(model, LinearModel):
        weights = model.features.unpack(model.parameters[:, :-1])[:, kept]
        parameters = np.column_stack([weights, model.parameters[:, -1]])
        return replace(model, features=Features(width=len(kept)), parameters=parameters)
    # The coefficients of rows need no change.
    return model if all(isinstance(part, KernelModel) for part in machines(model)) else None


def support_weight(model: Model[Any], data: Dataset) -> float | None:
    """The weight of the rows that have a coefficient, if the model has such rows."""
    support = getattr(model, "support", None)
    if support is None:
        return None
    return float(len(support) if data.weights is None else data.weights[support].sum())


def margin_weight(learner: Learner[Any, Any], model: Model[Any], data: Dataset, run: Run) -> float:
    """The weight of the rows on or inside the margin, which would be an SVM's support vectors."""
    outputs, weights = model.outputs(data, run), data.row_weights("RFE")
    if outputs.classes is not None and outputs.score is not None:
        if data.is_multi_label:
            members = data.label_sets("RFE").members
        else:
            members = data.labels("RFE").codes[:, None] == np.arange(len(outputs.classes))
        scores = outputs.score
        if (pairs := model.pair_scores(data, run)) is not None:
            earlier, later = np.triu_indices(len(outputs.classes), 1)
            signs = members[:, later].astype(np.float64) - members[:, earlier]
            margins = np.where(signs == 0, np.inf, signs * pairs)
        else:
            if scores.ndim == 1:
                members, scores = members[:, [outputs.classes.positive_code]], scores[:, None]
            margins = np.where(members, scores, -scores)
        return float(weights[margins.min(axis=1) <= 1 + _MARGIN_SLACK].sum())
    if model.task == "regression" and (epsilon := getattr(learner, "epsilon", 0)) != 0:
        values = data.values("RFE")
        epsilon = epsilon or EPSILON * target_spread(values, weights)
        errors = np.abs(outputs.prediction - values)
        return float(weights[errors >= epsilon * (1 - _MARGIN_SLACK)].sum())
    raise ValueError(
        f"RFE: keep='auto' counts support vectors, and {learner!r} has none; give keep a number"
    )
