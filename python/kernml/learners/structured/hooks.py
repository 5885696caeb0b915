"""Calls a user's structure, and names the example and the fault when it misbehaves."""

import copy
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kernml._core.structured import violation
from kernml.data import Dataset
from kernml.data.objects import Objects
from kernml.data.rows import RowError
from kernml.data.sequences import Sequences
from kernml.data.vectors import Features, Vectors, numeric
from kernml.learners.structured.vectors import explicit
from kernml.outputs import same_output
from kernml.structures.examples import example_error, example_name
from kernml.values import Floats

HOOKS = ("features", "decode", "most_violated")
LARGEST_DIMENSION = 2**32 - 32
_NUMBERS = (float, int, np.integer, np.bool_, Real)


class OracleWarning(UserWarning):
    """`most_violated` returned an output that is less violated than one it had found before."""


def zero_one(truth: Any, guess: Any) -> float:
    return 0.0 if same_output(truth, guess) else 1.0


def lacking_hooks(structure: Any) -> list[str]:
    return [hook for hook in HOOKS if not callable(getattr(structure, hook, None))]


def prepared(structure: Any, data: Dataset) -> Any:
    """The structure for this training data."""
    if not hasattr(structure, "prepare"):
        return structure
    # A `prepare` that sets its own attributes must not reach the models of other folds.
    ready = copy.copy(structure).prepare(data)
    if lacking_hooks(ready):
        name = type(structure).__name__
        raise TypeError(f"{name}.prepare must return a structure, got {ready!r:.60}")
    return ready


def dimension_of(structure: Any, needed: bool) -> int | None:
    dimension = getattr(structure, "dimension", None)
    whole = isinstance(dimension, int | np.integer) and not isinstance(dimension, bool)
    if whole and 0 < int(dimension or 0) <= LARGEST_DIMENSION:
        return int(dimension or 0)
    if needed:
        raise ValueError(
            f"{type(structure).__name__}: dimension must be a whole number from 1 to "
            f"{LARGEST_DIMENSION:,}, set on the structure or by its prepare, got {dimension!r}"
        )
    return None


class _DenseRows(Sequence[Floats]):
    """A matrix's rows as arrays, made one at a time."""

    def __init__(self, rows: Vectors) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        return self._rows.take(np.array([range(len(self))[row]])).to_numpy()[0]


def inputs(data: Dataset, known: Features | None) -> tuple[Sequence[Any], Features | None]:
    """Each row's x, and the features if the rows are vectors. Those meet the `known` ones."""
    rows = data.rows
    if isinstance(rows, Objects):
        return rows.items, None
    if isinstance(rows, Sequences):
        return rows.strings, None
    if known is not None:
        rows = Vectors(matrix=known.align(rows, "StructuredModel"), features=known)
    vectors = numeric(rows, "StructuredSVM")
    return _DenseRows(vectors), vectors.features


class Caller:
    """A structure's hooks on the rows of one dataset."""

    def __init__(self, structure: Any, data: Dataset, xs: Sequence[Any]) -> None:
        self.structure, self.data, self.xs = structure, data, xs
        self._loss = getattr(structure, "loss", zero_one)

    def where(self, hook: str, row: int) -> str:
        return f"{type(self.structure).__name__}.{hook}, on {example_name(self.data, row)}"

    def call(self, hook: str, row: int, *arguments: Any) -> Any:
        try:
            return (self._loss if hook == "loss" else getattr(self.structure, hook))(*arguments)
        except Exception as error:
            error.add_note(f"Raised in {self.where(hook, row)}")
            raise

    def features(self, row: int, y: Any, read: Callable[[Any], Any]) -> Any:
        """What `read` makes of Ψ(x, y)."""
        return self.read(row, y, self.call("features", row, self.xs[row], y), read)

    def read(self, row: int, y: Any, psi: Any, read: Callable[[Any], Any]) -> Any:
        try:
            return read(psi)
        except (TypeError, ValueError) as error:
            fault = self._fault("features", row, f" and output {y!r:.60}: {error}")
            raise (TypeError(str(fault)) if isinstance(error, TypeError) else fault) from None

    def loss(self, row: int, truth: Any, guess: Any) -> float:
        given = self.call("loss", row, truth, guess)
        is_number = isinstance(given, _NUMBERS)
        if is_number and 0 <= (loss := float(given)) < math.inf:
            return loss
        what = "infinite" if is_number else "not a number"
        if is_number and loss != math.inf:
            what = "negative" if loss < 0 else "NaN"
        after = (
            f": the loss of {guess!r:.60} against the truth {truth!r:.60} is {what} "
            f"({given!r:.40}); it must be a finite number of at least 0"
        )
        fault = self._fault("loss", row, after)
        raise fault if is_number else TypeError(str(fault))

    def check_own_loss(self, row: int, truth: Any) -> None:
        if loss := self.loss(row, truth, truth):
            after = f": the loss of equal outputs must be 0, got {loss:g} for {truth!r:.60}"
            raise self._fault("loss", row, after)

    def _fault(self, hook: str, row: int, after: str) -> RowError:
        return example_error(f"{type(self.structure).__name__}.{hook}, on", self.data, row, after)


class WeightScores:
    """A weight vector's value of joint features."""

    def __init__(self, weights: Floats) -> None:
        self._weights = weights.view()
        self._weights.flags.writeable = False

    def __call__(self, psi: Any) -> float:
        return explicit(psi, len(self._weights)).dot(self._weights)

    def weights(self) -> Floats:
        return self._weights


class Score:
    """The `Scorer` of one call of a hook."""

    __slots__ = ("_caller", "_own", "_row", "_truth", "_values", "rescaling", "slack")

    def __init__(
        self, values: Any, form: tuple[str, str], caller: Caller, row: int, truth: Any = None
    ) -> None:
        self._values, self._caller, self._row, self._truth = values, caller, row, truth
        self.rescaling, self.slack = form
        self._own: float | None = None

    @property
    def weights(self) -> Floats:
        weights: Floats = self._values.weights()
        return weights

    def __call__(self, psi: Any) -> float:
        return float(self._values(psi))

    def violation(self, y: Any) -> float:
        caller, row, truth = self._caller, self._row, self._truth
        if truth is None:
            raise ValueError("score.violation needs the truth, so only most_violated can call it")
        if self._own is None:
            self._own = caller.features(row, truth, self._values)
        lead = self._own - caller.features(row, y, self._values)
        return violation(self.rescaling, self.slack, caller.loss(row, truth, y), lead)
