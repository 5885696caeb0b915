"""The solver's inputs and outputs, and the one way in."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernml._core import svm
from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.data.labels import Classes
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.kernels import Kernel, Linear
from kernml.kernels.base import Sides
from kernml.learners.origin import about, far_origin
from kernml.learners.sharing import shared_sources
from kernml.learners.svm.linear_route import vectors_for
from kernml.run import Run
from kernml.values import Floats, Ints

Formulation: TypeAlias = Literal[
    "classes", "classes_without_intercept", "nu_classes", "regression", "nu_regression", "one_class"
]

_SUMS_TO_ZERO = ("classes", "nu_classes", "regression", "nu_regression")
_SOLUTIONS_SHARE = 0.25
_TERM_BYTES = 48
"""A coefficient and its row, in the three copies that scoring makes."""
_SUPPORT_SHARE = 0.6
"""A guess at the share of its kernel rows that a fit computes."""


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
    class_count: int
    spread: float = 1.0
    """Of a regression's target."""


class Request(NamedTuple):
    """Fits of one fitted kernel on one set of examples."""

    kernel: Kernel
    examples: Examples
    classes: Classes | None
    settings: Sequence[Setting]
    test: Ints | None = None
    leaves_out: bool = False
    """Each test row is scored by a fit on all the other examples."""
    start: tuple[Ints, Matrix] | None = None


class Job(NamedTuple):
    """A request as the core takes it."""

    source: Source
    diagonal: Floats
    examples: Examples
    settings: Sequence[Setting]
    test: Ints | None
    leaves_out: bool
    start: tuple[Ints, Matrix] | None
    vectors: Matrix | None = None
    """The rows, for the linear route, which reads no kernel values."""


class Solved(NamedTuple):
    """The result of one setting. Of two classes, a score above 0 is for the later."""

    convergence: tuple[str, float, int, float]
    tol: float
    """The one that it was solved to, in the units of its scores."""
    support_count: int
    scores: Floats
    """Test rows by scores, flattened."""
    machines: tuple[Ints, Matrix, Floats] | None
    """The support rows, their coefficients in each machine, and for each machine its intercept,
    whether it converged, and its gap, iterations and objective."""
    origin: Floats | None = None
    """What was taken off the rows first."""


def solve(
    formulation: Formulation,
    requests: Sequence[Request],
    rows: Rows,
    keep_machines: bool,
    run: Run,
    order: Callable[[], Ints] | None = None,
) -> list[list[Solved]]:
    """For each request, a result for each setting. `order` is a layout of all `rows` that the
    examples follow; by default, by the first request's classes."""
    numbers: dict[Kernel, list[int]] = defaultdict(list)
    for number, request in enumerate(requests):
        numbers[request.kernel].append(number)
    results: list[list[Solved]] = [[] for _ in requests]

    def solve_group(
        sources: dict[Kernel, Source],
        run: Run,
        rows: Rows = rows,
        vectors: Matrix | None = None,
        origin: Floats | None = None,
    ) -> None:
        jobs, places = [], []
        for kernel, source in sources.items():
            diagonal = kernel.diagonal(rows, run) if vectors is None else np.zeros(0)
            for number in numbers[kernel]:
                _, examples, _, settings, test, leaves_out, start = requests[number]
                asked = (examples, settings, test, leaves_out, start)
                jobs.append(Job(source, diagonal, *asked, vectors))
                places.append(number)
        for number, path in zip(places, _train(formulation, jobs, keep_machines, run), strict=True):
            results[number] = [Solved(*fields)._replace(origin=origin) for fields in path]

    linear = Linear()
    if linear in numbers and isinstance(rows, Vectors):
        origin = far_origin(rows.matrix, run) if formulation in _SUMS_TO_ZERO else None
        moved = rows if origin is None else replace(rows, matrix=about(rows.matrix, origin))
        vectors = vectors_for(formulation, [requests[at] for at in numbers[linear]], moved)
        if vectors is not None or origin is not None:
            # Against one row, a source that the linear route will not read costs nothing.
            right = None if vectors is None else moved.take(np.arange(1))
            source = linear.source(Sides(moved, right, run))
            solve_group({linear: source}, run.part(0, 1 / len(numbers)), moved, vectors, origin)
            run = run.part(1 / len(numbers), 1)
            del numbers[linear]
    if not numbers:
        return results
    first = requests[0]
    if len(requests) == 1 and first.examples.class_count <= 2 and not first.leaves_out:
        solve_group({first.kernel: first.kernel.source(Sides(rows, None, run))}, run)
        return results
    passes = {
        kernel: sum(_passes(requests[number], len(rows)) for number in members)
        for kernel, members in numbers.items()
    }
    layout = order or (lambda: _by_class(first.examples, len(rows)))
    for sources, part in shared_sources(passes, rows, layout, run):
        solve_group(sources, part)
        sources.clear()
    return results


def _train(
    formulation: Formulation, jobs: Sequence[Job], keep_machines: bool, run: Run
) -> list[list[Any]]:
    """The core holds a batch's solutions until it ends, so they get a share of the memory."""
    if len(jobs) == 1:
        return svm.train(formulation, jobs, keep_machines, run)
    terms = max(
        len(job.examples.rows) * max(job.examples.class_count - 1, 1) * len(job.settings)
        for job in jobs
    )
    size = max(int(run.memory_bytes * _SOLUTIONS_SHARE) // (terms * _TERM_BYTES), 1)
    held_mb = min(min(size, len(jobs)) * terms * _TERM_BYTES / 2**20, run.memory_mb / 2)
    rest, firsts = replace(run, memory_mb=run.memory_mb - held_mb), range(0, len(jobs), size)
    return [
        path
        for number, first in enumerate(firsts)
        for path in svm.train(
            formulation, jobs[first : first + size], keep_machines, rest.step(number, len(firsts))
        )
    ]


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
