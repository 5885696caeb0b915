"""Checks a user's structure against brute force."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from kernml import checks
from kernml.data import Dataset
from kernml.kernels.base import Kernel
from kernml.kernels.standard import Linear
from kernml.learners.structured import hooks
from kernml.learners.structured.hooks import Caller, Score, WeightScores
from kernml.learners.structured.learner import check_hooks, forms_of
from kernml.learners.structured.terms import TermScores, TermTable
from kernml.learners.structured.vectors import explicit, is_terms
from kernml.outputs import same_output
from kernml.run import Run, running
from kernml.structures.examples import example_name
from kernml.values import Floats

_WHO = "check_structure"
_ROUNDING = 1e-5
# Scores this many times the loss: a fault in one term hides when the other is much larger.
_SCALES = (1.0, 0.2, 5.0)


def check_structure(
    structure: Any,
    data: Dataset,
    outputs: Callable[[Any], Iterable[Any]] | Iterable[Any],
    *,
    kernel: Kernel | None = None,
    trials: int = 6,
    seed: int = 0,
) -> None:
    """Raises `AssertionError` unless the hooks agree with brute force on every example of `data`.

    `outputs` lists all outputs, or is a function of x that does, so keep the examples small. Under
    `trials` random models, `decode` must reach the highest score, and `most_violated` the highest
    violation in each of the structure's forms. Bad features and losses raise as they do in a fit.
    """
    check_hooks(structure, _WHO)
    checks.whole(checks.Arguments(_WHO, trials=trials), "trials")
    checks.instance(checks.Arguments(_WHO, data=data), "data", Dataset, "objects(xs, target=ys)")
    truths, (xs, _) = data.target_objects(_WHO), hooks.inputs(data, None)
    caller = Caller(hooks.prepared(structure, data), data, xs)
    listed = [list(outputs(x)) for x in xs] if callable(outputs) else [list(outputs)] * len(xs)
    largest = 0.0
    for row, (truth, candidates) in enumerate(zip(truths, listed, strict=True)):
        _require_listed(f"the truth of {example_name(data, row)}", truth, candidates)
        caller.check_own_loss(row, truth)
        largest = max(largest, *(caller.loss(row, truth, y) for y in candidates))
    with running(_WHO, progress=False) as run:
        model, shape = _model(caller, truths[0], listed, kernel or Linear(), run)
        random = np.random.default_rng(seed)
        for trial in range(trials):
            unit = model(drawn := random.normal(size=shape))
            scores = [[caller.features(row, y, unit) for y in ys] for row, ys in enumerate(listed)]
            score_range = float(np.mean([np.ptp(example) for example in scores]))
            scale = _SCALES[trial % len(_SCALES)] * (largest or 1.0) / (score_range or 1.0)
            values = model(scale * drawn)
            for row, (truth, candidates) in enumerate(zip(truths, listed, strict=True)):
                _check_example(caller, row, truth, candidates, values)


def _model(
    caller: Caller, truth: Any, listed: list[list[Any]], kernel: Kernel, run: Run
) -> tuple[Callable[[Floats], Any], tuple[int, ...]]:
    """A model as a function of its coefficients, and their shape. Checks all features too."""
    first = caller.call("features", 0, caller.xs[0], truth)
    linear = kernel == Linear() and not is_terms(first)
    dimension = hooks.dimension_of(caller.structure, linear)
    table = TermTable(kernel, dimension, run)
    read = partial(explicit, dimension=dimension or 0) if linear else table.vector
    for row, candidates in enumerate(listed):
        digests = [[caller.features(row, y, read).digest() for y in candidates] for _ in range(2)]
        if digests[0] != digests[1]:
            raise AssertionError(f"{caller.where('features', row)}: two equal calls differ")
    if linear:
        return WeightScores, (dimension or 0,)
    rows = table.rows()
    fitted = kernel.fitted(rows, np.ones(len(rows)), run)
    shape = max(len(table.ids), 1), len(rows)
    rest = table.ids, table.lengths, dimension, run
    return lambda drawn: TermScores(fitted, table.rows, drawn.__getitem__, *rest), shape


def _check_example(
    caller: Caller, row: int, truth: Any, candidates: list[Any], values: Any
) -> None:
    x = caller.xs[row]
    for form in forms_of(caller.structure):
        guess = caller.call("decode", row, Score(values, form, caller, row), x)
        score_of = partial(caller.features, row, read=values)
        _require_best(caller.where("decode", row), "score", guess, candidates, score_of)
        score = Score(values, form, caller, row, truth)
        guess = caller.call("most_violated", row, score, x, truth)
        where = f"{caller.where('most_violated', row)} in the form {form}"

        def violation(y: Any, score: Score = score) -> float:
            return max(score.violation(y), 0.0)

        _require_best(where, "violation", truth if guess is None else guess, candidates, violation)


def _require_listed(where: str, output: Any, candidates: list[Any]) -> None:
    if not any(same_output(output, candidate) for candidate in candidates):
        raise AssertionError(f"{where}: {output!r:.80} is not among the listed outputs")


def _require_best(
    where: str, measure: str, guess: Any, candidates: list[Any], value: Callable[[Any], float]
) -> None:
    _require_listed(where, guess, candidates)
    values, reached = np.array(list(map(value, candidates))), value(guess)
    if values.max() - reached > _ROUNDING * np.abs(values).max():
        raise AssertionError(
            f"{where}: it returned {guess!r:.80} with the {measure} {reached:.6g}, "
            f"but {candidates[values.argmax()]!r:.80} has {values.max():.6g}"
        )
