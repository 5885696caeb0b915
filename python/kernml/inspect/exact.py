"""Shapley values in closed form: of linear terms, and of kernels that factor over columns."""

import numpy as np

from kernml._core import features as core
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.vectors import Vectors
from kernml.inspect.pool import Pool
from kernml.inspect.terms import Term, coefficients_of, flat, linear_weights, summands
from kernml.kernels.base import Kernel
from kernml.kernels.standard import Linear, formula_of
from kernml.learners.expansion import Expansion
from kernml.linalg import blocks, product
from kernml.protocol import FittedTransform
from kernml.protocol.transform import FittedOnColumns, applied
from kernml.run import Run
from kernml.transforms.dates import Calendar
from kernml.transforms.impute import Imputation
from kernml.transforms.one_hot import Encoding
from kernml.transforms.prepare import Preparation
from kernml.transforms.quantiles import NormalScores
from kernml.transforms.relevance import Scales
from kernml.transforms.scalers import Scaling
from kernml.transforms.selected import Selection
from kernml.transforms.words import WordFeatures
from kernml.values import Floats

_COLUMNWISE = (
    Calendar,
    Encoding,
    Imputation,
    NormalScores,
    Preparation,
    Scales,
    Scaling,
    Selection,
    WordFeatures,
)
"""Each of their outputs is made from one input column."""


def is_exact(term: Term) -> bool:
    steps = [*flat(term.steps)]
    parts = (
        [*summands(term.machine.kernel)]
        if isinstance(term.machine, Expansion)
        else [(1.0, Linear())]
    )
    if isinstance(term.machine, Expansion) and not isinstance(term.machine.rows, Vectors):
        return False
    if all(isinstance(kernel, Linear) for _, kernel in parts):
        while steps and steps[-1]._affine() is not None:
            steps.pop()
    are_products = (isinstance(it, Linear) or _decay_of(it) is not None for _, it in parts)
    return all(are_products) and all(map(_is_columnwise, steps))


def exact_values(term: Term, pool: Pool, run: Run) -> Floats:
    """The rows to explain, by players."""
    machine, players = term.machine, pool.varying()
    features = machine.rows.features if isinstance(machine, Expansion) else machine.features  # type: ignore[attr-defined]

    def made(data: Dataset) -> Matrix:
        return features.align(applied(term.steps, data, run.part(0, 0)).rows, "explain")

    whole = made(pool.whole())
    values = np.zeros((len(pool) - pool.background, len(pool.names)))
    weights, decays = _split(term, run.part(0, 0))
    if not term.steps:
        owners = pool.owners
        if weights is not None:
            shares = whole.to_dense()
            shares = (shares[pool.background :] - pool.mean(shares)) * weights
            np.add.at(values.T, owners, shares.T)
    else:
        # A feature belongs to the player whose values alone move it.
        owners, first = np.zeros(whole.width, np.int64), whole.take(np.arange(1)).to_dense()
        for number, player in enumerate(players.tolist()):
            run.part(0, 0.1).check(number / len(players))
            moves = made(pool.varied(player)).to_dense() - first
            owners[np.abs(moves).max(axis=0) > 1e-13 * np.abs(first[0])] = player
            if weights is not None:
                own = product(moves, weights[:, None], run.part(0, 0))[:, 0]
                values[:, player] = own[pool.background :] - pool.mean(own)
    for number, (factor, measure, gamma) in enumerate(decays):
        assert isinstance(machine, Expansion) and isinstance(machine.rows, Vectors)
        coefficients = factor * coefficients_of(machine, term.output)
        part, background = (
            run.part(0.1, 1).step(number, len(decays)),
            whole.take(np.arange(pool.background)),
        )
        for span in blocks(len(values), 64 * len(pool.names), part):
            rows = whole.take(pool.background + np.arange(span.start, span.stop))
            found = core.shapley_values(
                (machine.rows.matrix, rows, background),
                (coefficients, pool.shares),
                (measure, gamma),
                owners,
                len(pool.names),
                part.part(span.start / len(values), span.stop / len(values)),
            )
            values[span] += found.reshape(len(rows), -1)
    return term.factor * values


def _split(term: Term, run: Run) -> tuple[Floats | None, list[tuple[float, str, float]]]:
    """The weights of any linear part, and each other part's factor, measure and gamma."""
    machine = term.machine
    if not isinstance(machine, Expansion):
        return machine.parameters[term.output, :-1], []
    parts = [*summands(machine.kernel)]
    decays = [(factor, *decay) for factor, kernel in parts if (decay := _decay_of(kernel))]
    if len(decays) == len(parts):
        return None, decays
    return linear_weights(machine, term.output, run), decays


def _decay_of(kernel: Kernel) -> tuple[str, float] | None:
    formula = formula_of(kernel)
    return (formula[0], formula[2]) if formula and formula[1] == "exponential" else None


def _is_columnwise(step: FittedTransform) -> bool:
    if isinstance(step, FittedOnColumns):
        return all(map(_is_columnwise, flat(step.steps)))
    return isinstance(step, _COLUMNWISE)
