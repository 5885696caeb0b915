"""Fitting and predicting with a built-in structure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernml._core.linalg import product
from kernml._core.structured import Vector
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.objects import Objects
from kernml.data.packing import without_unused_columns
from kernml.data.vectors import Features, Vectors
from kernml.kernels.base import Sides
from kernml.kernels.standard import Linear
from kernml.learners.expansion import Expansion
from kernml.learners.structured.problem import Problem, StructuredDual
from kernml.learners.structured.terms import expansion_of, is_custom
from kernml.learners.structured.vectors import explicit
from kernml.outputs import Outputs
from kernml.run import Run
from kernml.structures.builtin import BuiltIn
from kernml.structures.examples import check_sizes, starts_of
from kernml.values import Floats, Ints, Value, record


@dataclass(frozen=True)
class TrainingSet:
    """A training set as the core takes it."""

    starts: Ints
    truths: Floats
    intercept: bool
    known: tuple[Ints, Floats, Ints, Floats]
    """Outputs to start from: their examples, shares, starts and numbers."""


@record
class NativeDecoder(Value):
    """A built-in structure with the weights that were learned for it."""

    structure: BuiltIn
    classes: Classes | None
    features: Features | None = None
    feature_weights: Floats | None = None
    """Features by classes."""
    expansion: Expansion | None = None
    direct: Floats
    """The weights of transitions or pairs of labels, then the intercepts."""
    found_starts: Ints
    found_numbers: Floats
    """The outputs of the active constraints, one after another."""
    as_arrays: bool = False
    """Whether the training outputs were arrays, so that predictions are too."""

    def validate(self) -> None:
        if not isinstance(self.structure, BuiltIn):
            raise ValueError("StructuredModel: its structure is not a built-in one")
        if self.expansion is not None:
            fits = self.expansion.coefficients.width == self.ids
        else:
            shape = None if self.features is None else (self.features.width, self.ids)
            fits = self.feature_weights is not None and self.feature_weights.shape == shape
        own = self.structure.native(self.classes).direct_count
        if not fits or self.direct.shape != (own + self.structure.intercept * self.ids,):
            raise ValueError("StructuredModel: its weights do not fit its features and classes")

    @property
    def ids(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def own_weights(self) -> Floats:
        return self.direct[: len(self.direct) - self.structure.intercept * self.ids]

    @property
    def intercepts(self) -> Floats:
        return self.direct[-self.ids :] if self.structure.intercept else np.zeros(self.ids)

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        structure, expansion = self.structure, self.expansion
        keep_objects = expansion is not None and isinstance(expansion.rows, Objects)
        examples = structure.examples(data, False, keep_objects)
        rows, first = examples.data.rows, run.part(0, 0.8)
        if not len(rows):
            scores = np.zeros((0, self.ids))
        elif expansion is not None:
            scores = expansion.values(rows, structure.name, first)
        else:
            assert self.features is not None
            matrix = self.features.align(rows, structure.name)
            scores = product(matrix, np.asarray(self.feature_weights), first)
        scores = scores + self.intercepts
        native = structure.native(self.classes)
        found = native.predict(scores, examples.starts, self.own_weights, run.part(0.8, 1))
        if not examples.nested:
            return structure.outputs(examples.restored(found), scores, self.classes)
        shown = structure.split(found, examples.starts, self.classes)
        return Outputs(prediction=tuple(map(np.array, shown) if self.as_arrays else shown))

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        structure, guesses = self.structure, outputs.prediction
        if not isinstance(guesses, tuple):
            return structure.losses(data, outputs)
        check_sizes(data, list(map(len, guesses)), structure.name)
        return structure.loss_of_each(data, guesses)

    def active_outputs(self) -> list[Any]:
        return self.structure.split(self.found_numbers, self.found_starts, self.classes)


def _recalled(
    structure: BuiltIn, numbers: Ints, dual: StructuredDual | None, earlier: object
) -> tuple[Ints, Floats, Ints, Floats]:
    """Any output of the right shape gives a valid constraint, even one from other data."""
    if (
        dual is None
        or not isinstance(earlier, NativeDecoder)
        or type(earlier.structure) is not type(structure)
    ):
        return np.zeros(0, np.int64), np.zeros(0), np.zeros(1, np.int64), np.zeros(0)
    active, examples = dual.among(numbers)
    sizes, kept = np.diff(earlier.found_starts), np.zeros(len(dual.examples), bool)
    kept[active] = True
    found = earlier.found_numbers[np.repeat(kept, sizes)]
    return examples, dual.shares[active], starts_of(sizes[active]), found


def fit(
    structure: BuiltIn, problem: Problem, data: Dataset, earlier: object, run: Run
) -> tuple[NativeDecoder, StructuredDual, Any]:
    who = structure.name
    given = structure.examples(data, True, is_custom(problem.kernel))
    # Checked before any row is dropped, so that a message counts rows as the user does.
    given = replace(given, data=given.data.with_rows(given.data.rows.validated(who)))
    examples, numbers = given.weighted(who)
    classes, truths = structure.truths(examples)
    native, rows = structure.native(classes), examples.data.rows
    ids = 1 if classes is None else len(classes)
    linear = rows if problem.kernel == Linear() and isinstance(rows, Vectors) else None
    if linear is not None and not problem.constraints:
        linear = without_unused_columns(linear, ids)

    def constraint(a: Any) -> Vector:
        if linear is None or linear.features.packed:
            raise ValueError(
                f"{who} takes special constraints only with Linear() on vectors whose feature "
                "numbers are mostly in use"
            )
        return explicit(a, ids * (linear.matrix.width + structure.intercept) + native.direct_count)

    settings = problem.settings(structure.example_weights(examples), constraint)
    known = _recalled(structure, numbers, problem.earlier, earlier)
    training = TrainingSet(examples.starts, truths, structure.intercept, known)
    parts: dict[str, Any]
    if linear is not None:
        solved = native.fit_linear(settings, training, linear.matrix, run)
        parts = {"features": linear.features, "feature_weights": solved["feature_weights"]}
    else:
        first, halved = run.part(0, 0.05), replace(run, memory_mb=run.memory_mb / 2)
        kernel = problem.kernel.fitted(rows, examples.data.row_weights(who), first)
        source = kernel.source(Sides(rows, None, halved.part(0, 0.05)))
        solved = native.fit_kernel(settings, training, source, halved.part(0.05, 1))
        parts = {"expansion": expansion_of(kernel, rows, solved["terms"], ids, run)}
    decoder = NativeDecoder(
        structure=structure,
        classes=classes,
        direct=solved["direct"],
        found_starts=solved["outputs"][0],
        found_numbers=solved["outputs"][1],
        as_arrays=given.nested and isinstance(data.target[0], np.ndarray),
        **parts,
    )
    return decoder, settings.dual(solved, numbers, len(given)), solved
