"""Which kernel values should be computed once and stored, within `memory_mb`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from kernml._core.kernel import Source
from kernml.data.rows import Rows
from kernml.kernels import Kernel
from kernml.kernels.base import Sides
from kernml.run import Run
from kernml.values import Ints

_READ_NANOSECONDS = 0.25
_WRITE_NANOSECONDS = 0.7
"""On fresh pages, and again across the diagonal."""
_RESERVED_SHARE = 0.2
"""Of the memory budget, for the solvers."""
_LEAST_ROWS = 200
_EXACT_PASSES = 2.5
"""Values that are needed this often are rounded from f64, which spares fits most of their check."""


def stored_if_worthwhile(
    source: Source,
    demand: Callable[[], float],
    order: Callable[[], Ints],
    run: Run,
    reserve_mb: float | None = None,
) -> tuple[Source, Run]:
    """The source to use, and what is left of the run.

    `demand` tells roughly how many whole matrices are computed if none is stored. `order` gives a
    layout in which rows that are used together are neighbours.
    """
    count, cost = source.shape[0], source.cost
    left_mb = run.memory_mb - 4 * count * (count + 32) / 2**20
    threads, _, seconds = run.limits()
    # Under a time limit the solvers must get their turn.
    is_late = seconds is not None and seconds * threads < count**2 * cost / 1e9
    if (
        count < _LEAST_ROWS
        or cost <= 2 * _READ_NANOSECONDS
        or left_mb < (_RESERVED_SHARE * run.memory_mb if reserve_mb is None else reserve_mb)
        or is_late
        or not source.suits_f32
    ):
        return source, run
    passes = demand()
    is_exact = passes >= _EXACT_PASSES
    # Half of the matrix is computed, and f64 takes twice as long. A fit writes its rows too.
    making = (cost if is_exact else cost / 2) + _WRITE_NANOSECONDS
    if passes * (cost - _READ_NANOSECONDS) + min(passes, 1) * _WRITE_NANOSECONDS / 2 <= making:
        return source, run
    share = 1 / (1 + passes)
    with suppress(TimeoutError):
        source = source.stored(run.part(0, share).sooner(0.5, 0.5), order(), exact=is_exact)
    return source, replace(run.part(share, 1), memory_mb=left_mb)


def shared_sources(
    passes: Mapping[Kernel, float], rows: Rows, order: Callable[[], Ints], run: Run
) -> Iterator[tuple[dict[Kernel, Source], Run]]:
    """Sources for fitted kernels, in groups that fit in memory together, each with its run.

    `passes` has each kernel's demand. Empty a group when done with it.
    """
    reserve_mb = _RESERVED_SHARE * run.memory_mb
    known: dict[Kernel, Source] = {}

    def source_of(kernel: Kernel, count: float, run: Run) -> tuple[Source, Run]:
        source = Sides(rows, None, run.part(0, 0), known).source(kernel)
        return stored_if_worthwhile(source, lambda: count, order, run, reserve_mb)

    for part, count in _shared_parts(passes):
        known[part], run = source_of(part, count, run)

    together: dict[Kernel, Source] = {}
    done, total = 0.0, sum(passes.values())
    for kernel, count in passes.items():
        alone = run.part(done / total, (done + count) / total)
        together[kernel], rest = source_of(kernel, count, alone)
        if rest is not alone:
            done += count
            yield {kernel: together.pop(kernel)}, rest
    if together:
        yield together, run.part(done / total, 1)


def _shared_parts(passes: Mapping[Kernel, float]) -> list[tuple[Kernel, float]]:
    """The parts that several different kernels are made from, inner ones first."""
    parents: Counter[Kernel] = Counter(passes.keys())
    reads: dict[Kernel, float] = {}
    seen: set[Kernel] = set()

    def visit(kernel: Kernel, count: float) -> None:
        is_new = kernel not in seen
        seen.add(kernel)
        for part in kernel.parts():
            parents[part] += is_new
            visit(part, count)
        reads[kernel] = reads.get(kernel, 0.0) + count

    for kernel, count in passes.items():
        visit(kernel, count)
    return [(kernel, count) for kernel, count in reads.items() if parents[kernel] > 1]
