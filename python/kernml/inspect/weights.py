"""A linear model's weights by name."""

import itertools
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from kernml import checks
from kernml.data.dataset import of_rows
from kernml.data.sequences import Sequences
from kernml.data.vectors import Features, Vectors, numeric
from kernml.inspect.terms import Term, coefficients_of, flat, linear_weights, summands, terms_of
from kernml.kernels.base import NormalizedKernel
from kernml.kernels.standard import Linear
from kernml.kernels.strings import Spectrum, WeightedDegree
from kernml.learners.expansion import Expansion
from kernml.linalg import product
from kernml.protocol import Model, Transform
from kernml.protocol.learner import inner_models
from kernml.run import Run, RunOptions, running
from kernml.transforms.impute import Imputation
from kernml.transforms.kmers import Kmers, PositionalKmers
from kernml.transforms.one_hot import Encoding
from kernml.transforms.scalers import Scaling
from kernml.values import Floats, walk


def weights(model: Model[Any], **options: Unpack[RunOptions]) -> pl.DataFrame:
    """A row for each `feature` of a linear model, with its `weight`: what one more unit of it adds
    to the score. With several scores there is a `weight_<class>` or `weight_<target>` for each.

    Weights are carried back through a chain's linear steps, such as `Standardize` and `PCA`, to the
    input's units. Behind any other, such as `Prepare`, a column's name ends in "(transformed)". A
    string kernel's features are k-mers.
    """
    checks.expect(model, Model, "weights", "a model from fit(learner, data)")
    with running("weights", **options) as run:
        columns: dict[str, dict[str, float]] = {}
        for output, name in enumerate(_names(model)):
            if not (terms := terms_of(model, output)):
                raise TypeError(
                    "weights: this model's scores are not linear, as an SVM's votes are not; see "
                    "explain() or importance(). For a weight a class, use LinearSVM or OneVsRest"
                )
            own = columns[name] = {}
            for term in terms:
                for feature, value in _carried_back(term, run.part(0, 0)).items():
                    own[feature] = own.get(feature, 0.0) + term.factor * value
    names = [*dict.fromkeys(feature for own in columns.values() for feature in own)]
    found = {name: [own.get(it, 0.0) for it in names] for name, own in columns.items()}
    return pl.DataFrame({"feature": pl.Series(names, dtype=pl.String), **found})


def _names(model: Model[Any]) -> list[str]:
    for inner in (model, *inner_models(model)):
        inner = inner.members[0] if hasattr(inner, "shares") else inner  # type: ignore[attr-defined]
        classes = getattr(inner, "classes", None)
        is_multi_label = (
            getattr(inner, "multi_label", False) or getattr(inner, "form", "") == "labels"
        )
        if classes is not None and (len(classes) > 2 or is_multi_label):
            return list(classes.names("weight"))
        if names := getattr(inner, "names", None):
            return [f"weight_{name}" for name in names]
    return ["weight"]


def _carried_back(term: Term, run: Run) -> dict[str, float]:
    features, values = _own(term, run)
    named = dict(zip(features.all_names(), values.tolist(), strict=True))
    first = [*itertools.islice((it for step in term.steps for it in walk(step, Features)), 1)]
    for step in reversed([*flat(term.steps)]):
        # A scaler that passes a table's text through is linear in the rest.
        plain = replace(step, within=None) if isinstance(step, Scaling) else step
        if (affine := plain._affine()) is not None and affine.made is not None:
            # Features that a later step added stay as they are.
            factors, values = (
                affine.factors,
                np.array([named.pop(it, 0.0) for it in affine.made.all_names()]),
            )
            values = (
                factors * values
                if factors.ndim == 1
                else product(factors, values[:, None], run)[:, 0]
            )
            if affine.sources is not None:
                values = np.bincount(affine.sources, values, affine.features.width).astype(
                    np.float64
                )
            named = dict(zip(affine.features.all_names(), values.tolist(), strict=True)) | named
        elif not isinstance(step, Imputation | Encoding):
            inputs = {
                it for features in (*walk(step, Features), *first) for it in features.all_names()
            }
            return {
                f"{it} (transformed)" if it in inputs else it: value for it, value in named.items()
            }
    return named


def _own(term: Term, run: Run) -> tuple[Features, Floats]:
    machine = term.machine
    if not isinstance(machine, Expansion):
        return machine.features, machine.parameters[term.output, :-1]
    if all(isinstance(it, Linear) for _, it in summands(machine.kernel)) and isinstance(
        machine.rows, Vectors
    ):
        return machine.rows.features, linear_weights(machine, term.output, run)
    kernel, coefficients = machine.kernel, coefficients_of(machine, term.output)
    if isinstance(kernel, NormalizedKernel) and kernel.how == "cosine":
        kernel = kernel.kernel
        lengths = np.sqrt(kernel.diagonal(machine.rows, run))
        coefficients = np.divide(coefficients, lengths, out=0 * lengths, where=lengths > 0)
    explicit: Transform[Any]
    if isinstance(kernel, Spectrum) and isinstance(machine.rows, Sequences):
        explicit = Kmers(k=kernel.k, mismatches=kernel.mismatches, alphabet=kernel.alphabet)
    elif isinstance(kernel, WeightedDegree) and not (kernel.shift or kernel.mismatches):
        explicit = PositionalKmers(k=kernel.degree)
    else:
        raise TypeError(
            f"weights: {machine.kernel!r} has no weights; see explain() or importance()"
        )
    rows = numeric(explicit.fit_apply(of_rows(machine.rows), None, run)[1].rows, "weights")
    return rows.features, product(rows.matrix, coefficients[:, None], run, transposed=True)[:, 0]
