"""What the solver is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernml._core import svm
from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.data.labels import Classes
from kernml.kernels import Kernel
from kernml.run import Run
from kernml.values import Floats, Ints

Formulation: TypeAlias = Literal[
    "classes", "classes_without_intercept", "nu_classes", "regression", "nu_regression", "one_class"
]
Start: TypeAlias = tuple[Ints, Matrix] | None
"""An earlier fit's support and coefficients."""

_SCORE_ERROR = 0.25
"""The share of `tol` that a large prediction's 32-bit kernel values may cost a score."""
_SOLUTIONS_SHARE = 0.25
_TERM_BYTES = 48
"""A coefficient and its row, in the three copies that scoring makes."""


class Setting(NamedTuple):
    """What may change along a path of warm starts. A formulation reads only those that it has."""

    C: float = 1.0
    nu: float = 0.0
    epsilon: float = 0.0
    tol: float = 1e-3
    follows_scores: bool = False
    """Whether a regression's `tol` tightens where its fitted values vary little."""


class Examples(NamedTuple):
    """The training rows of positive weight."""

    rows: Ints
    target: Floats
    """With classes, each row's position among them."""
    weights: Floats
    """With class weights applied."""
    classes: Classes | None
    spread: float = 1.0
    """Of a regression's target."""

    @property
    def class_count(self) -> int:
        return len(self.classes or ())


class Request(NamedTuple):
    """Fits of one fitted kernel on one set of examples."""

    formulation: Formulation
    kernel: Kernel
    examples: Examples
    settings: Sequence[Setting]
    start: Start = None
    test: Ints = np.zeros(0, np.int64)
    leaves_out: bool = False
    """Each test row is scored by a fit on all the other examples."""
    keeps_machines: bool = True


class KernelValues(NamedTuple):
    """Where the solver finds those of a request's kernel."""

    source: Source
    diagonal: Floats
    vectors: Matrix | None = None
    """The rows, for the linear route, which reads no kernel values."""


class Fit(NamedTuple):
    """The result of one setting. Of two classes, a score above 0 is for the later."""

    convergence: tuple[str, float, int, float]
    tol: float
    """The one that it was solved to, in the units of its scores."""
    scores: Floats
    """Test rows by scores, flattened."""
    support_count: int
    support: Ints
    """This and the next three are empty unless the machines are kept."""
    coefficients: Matrix
    intercepts: Floats
    statistics: Floats
    origin: Floats | None = None
    """What was taken off the rows first."""

    @property
    def score_error(self) -> float:
        return _SCORE_ERROR * self.tol


def train(asked: Sequence[tuple[Request, KernelValues]], run: Run) -> list[list[Fit]]:
    """The core holds a batch's solutions until it ends, so they get a share of the memory."""
    if len(asked) == 1:
        return _train_batch(asked, run)
    held = max(_solution_bytes(request) for request, _ in asked)
    size = max(int(run.memory_bytes * _SOLUTIONS_SHARE) // held, 1)
    held_mb = min(min(size, len(asked)) * held / 2**20, run.memory_mb / 2)
    run, paths = replace(run, memory_mb=run.memory_mb - held_mb), []
    for first in range(0, len(asked), size):
        part = run.part(first / len(asked), min((first + size) / len(asked), 1))
        # Machines that were found in time are kept, but held-out scores come whole or not at all.
        (part if len(asked[first][0].test) else part.without_cutoff()).check()
        paths += _train_batch(asked[first : first + size], part)
    return paths


def _train_batch(asked: Sequence[tuple[Request, KernelValues]], run: Run) -> list[list[Fit]]:
    # Held-out scores may need f64, and folds in step may all have most rows as support vectors.
    nanoseconds = sum(
        2 * values.source.cost * len(request.examples.rows) * len(request.test)
        for request, values in asked
        if values.vectors is None
    )
    paths = svm.train(asked, _SCORE_ERROR, run.keeping_back(nanoseconds / 1e9 / run.threads))
    return [[Fit(**fields) for fields in path] for path in paths]


def _solution_bytes(request: Request) -> int:
    examples = request.examples
    pairs_of_row = max(examples.class_count - 1, 1)
    # A machine itself takes about as much as eight terms.
    terms = (len(examples.rows) + 4 * examples.class_count) * pairs_of_row
    return terms * len(request.settings) * _TERM_BYTES
