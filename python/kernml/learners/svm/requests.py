"""What the solver is asked and what it answers, and the one way in."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernml._core import svm
from kernml._core.kernel import Source, squared_norms
from kernml._core.linalg import far_origin, shifted
from kernml._core.storage import Matrix
from kernml.data.labels import Classes
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.kernels import Kernel, Linear
from kernml.kernels.base import Sides
from kernml.learners.sharing import shared_sources
from kernml.run import Run
from kernml.values import Floats, Ints

Formulation: TypeAlias = Literal[
    "classes", "classes_without_intercept", "nu_classes", "regression", "nu_regression", "one_class"
]
Start: TypeAlias = tuple[Ints, Matrix] | None
"""An earlier fit's support and coefficients."""

_SCORE_ERROR = 0.25
"""The share of `tol` that a large prediction's 32-bit kernel values may cost a score."""
_SUMS_TO_ZERO = ("classes", "nu_classes", "regression", "nu_regression")
_SOLUTIONS_SHARE = 0.25
_TERM_BYTES = 48
"""A coefficient and its row, in the three copies that scoring makes."""
_SUPPORT_SHARE = 0.6
"""A guess at the share of its kernel rows that a fit computes."""
_WITH_LINEAR_ROUTE = ("classes", "classes_without_intercept", "regression")
_FEW_ROWS = 200
_UNSCALED = 1e4
"""A squared length from which the kernel solver slows down."""
_MOST_SHARED_ROWS = 4000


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


def solve(
    requests: Sequence[Request], rows: Rows, run: Run, order: Callable[[], Ints] | None = None
) -> list[list[Fit]]:
    """For each request of one formulation, a fit for each setting. `order` is a layout of all
    `rows` that the examples follow; by default, by the first request's classes."""

    def values_of(kernel: Kernel, source: Source) -> KernelValues:
        return KernelValues(source, kernel.diagonal(rows, run.part(0, 0)))

    first = requests[0]
    is_lone = len(requests) == 1 and first.examples.class_count <= 2 and not first.leaves_out
    if is_lone and not (isinstance(first.kernel, Linear) and isinstance(rows, Vectors)):
        source = first.kernel.source(Sides(rows, None, run))
        return train([(first, values_of(first.kernel, source))], run)
    numbers: dict[Kernel, list[int]] = defaultdict(list)
    for number, request in enumerate(requests):
        numbers[request.kernel].append(number)
    results: list[list[Fit]] = [[] for _ in requests]

    def solve_group(
        values: dict[Kernel, KernelValues], run: Run, origin: Floats | None = None
    ) -> None:
        places = [number for kernel in values for number in numbers[kernel]]
        paths = train([(requests[at], values[requests[at].kernel]) for at in places], run)
        for number, path in zip(places, paths, strict=True):
            results[number] = (
                path if origin is None else [it._replace(origin=origin) for it in path]
            )

    linear = Linear()
    if linear in numbers and isinstance(rows, Vectors):
        # A machine whose coefficients add up to zero is the same wherever the origin lies.
        is_movable = first.formulation in _SUMS_TO_ZERO
        origin = far_origin(rows.matrix, None, run) if is_movable else None
        moved = rows if origin is None else replace(rows, matrix=shifted(rows.matrix, origin, run))
        is_routed = _suits_linear_route([requests[at] for at in numbers[linear]], moved.matrix)
        if is_routed or is_lone or origin is not None:
            # Against one row, a source that the linear route will not read costs nothing.
            right = moved.take(np.arange(1)) if is_routed else None
            source = linear.source(Sides(moved, right, run))
            diagonal = np.zeros(0) if is_routed else linear.diagonal(moved, run)
            values = KernelValues(source, diagonal, moved.matrix.in_f64() if is_routed else None)
            solve_group({linear: values}, run.part(0, 1 / len(numbers)), origin)
            run = run.part(1 / len(numbers), 1)
            del numbers[linear]
    if not numbers:
        return results
    passes = {
        kernel: sum(_passes(requests[number], len(rows)) for number in members)
        for kernel, members in numbers.items()
    }
    layout = order or (lambda: _by_class(first.examples, len(rows)))
    for sources, part in shared_sources(passes, rows, layout, run):
        solve_group({it: values_of(it, sources[it]) for it in sources}, part)
        sources.clear()
    return results


def train(asked: Sequence[tuple[Request, KernelValues]], run: Run) -> list[list[Fit]]:
    """The core holds a batch's solutions until it ends, so they get a share of the memory."""
    if len(asked) == 1:
        return [[Fit(**fields) for fields in svm.train(asked, _SCORE_ERROR, run)[0]]]
    held = max(_solution_bytes(request) for request, _ in asked)
    size = max(int(run.memory_bytes * _SOLUTIONS_SHARE) // held, 1)
    held_mb = min(min(size, len(asked)) * held / 2**20, run.memory_mb / 2)
    run, paths = replace(run, memory_mb=run.memory_mb - held_mb), []
    for first in range(0, len(asked), size):
        part = run.part(first / len(asked), min((first + size) / len(asked), 1))
        # Machines that were found in time are kept, but held-out scores come whole or not at all.
        (part if len(asked[first][0].test) else part.without_cutoff()).check()
        paths += svm.train(asked[first : first + size], _SCORE_ERROR, part)
    return [[Fit(**fields) for fields in path] for path in paths]


def _solution_bytes(request: Request) -> int:
    examples = request.examples
    pairs_of_row = max(examples.class_count - 1, 1)
    # A machine itself takes about as much as eight terms.
    terms = (len(examples.rows) + 4 * examples.class_count) * pairs_of_row
    return terms * len(request.settings) * _TERM_BYTES


def _suits_linear_route(requests: Sequence[Request], matrix: Matrix) -> bool:
    """Whether the linear solvers, which work on weights, are quicker than kernel values."""
    first = requests[0]
    if first.formulation not in _WITH_LINEAR_ROUTE or first.leaves_out:
        return False
    classes = max(first.examples.class_count, 2)
    count = 2 * len(first.examples.rows) / classes
    if count < _FEW_ROWS:
        return bool(matrix.width < count and squared_norms(matrix).max() > _UNSCALED)
    # Many fits on a few long rows share one kernel matrix, which is smaller than the rows.
    fits = len(requests) * len(first.settings) * (classes - 1)
    shares = fits > 3 and count <= _MOST_SHARED_ROWS and matrix.entries > len(matrix) * count / 4
    return not shares


def _passes(request: Request, row_count: int) -> float:
    """Roughly how many whole kernel matrices a request computes if nothing is stored."""
    examples = request.examples
    share = _SUPPORT_SHARE * (len(examples.rows) / row_count) ** 2
    if request.leaves_out:
        return share * len(examples.rows) / 50
    # A class's own block is needed in every pair that the class is in.
    return share * (2 - 2 / max(examples.class_count, 2)) * math.sqrt(len(request.settings))


def _by_class(examples: Examples, row_count: int) -> Ints:
    codes = np.zeros(row_count)
    if examples.class_count:
        codes[examples.rows] = examples.target
    return np.argsort(codes, kind="stable")
