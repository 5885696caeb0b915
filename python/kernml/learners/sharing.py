"""Which kernel values several fits on the same rows should compute once, within `memory_mb`."""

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
_WRITE_NANOSECONDS = 0.5
_STORED_SHARE = 0.75
"""Of the memory budget; the solvers need the rest."""
_LEAST_ROWS = 200


def shared_sources(
    passes: Mapping[Kernel, float], rows: Rows, order: Callable[[], Ints], run: Run
) -> Iterator[tuple[dict[Kernel, Source], Run]]:
    """Sources for fitted kernels, in groups that fit in memory together, each with its run.

    `passes` tells roughly how many times each kernel's whole matrix will be read. `order` gives
    a layout in which rows that are used together are neighbours. Empty a group when done with it.
    """
    matrix_mb = 4 * len(rows) ** 2 / 2**20
    reserve_mb = (1 - _STORED_SHARE) * run.memory_mb
    known: dict[Kernel, Source] = {}

    def is_worth_storing(source: Source, passes: float) -> bool:
        # Storing computes half of the matrix, in f64, which takes twice as long.
        saved = passes * (source.cost - _READ_NANOSECONDS)
        return (
            len(rows) >= _LEAST_ROWS
            and not run.out_of_time
            and run.memory_mb - matrix_mb >= reserve_mb
            and saved > 1.2 * (source.cost + _WRITE_NANOSECONDS)
            and source.cost > 2 * _READ_NANOSECONDS
            and source.suits_f32
        )

    def stored(source: Source, run: Run) -> Source:
        # Under a time limit the solvers must get their turn.
        with suppress(TimeoutError):
            return source.stored(run.sooner(0.5, 0.5), order())
        return source

    for part, part_passes in _shared_parts(passes):
        known[part] = Sides(rows, None, run.part(0, 0), known).source(part)
        if is_worth_storing(known[part], part_passes):
            known[part] = stored(known[part], run.part(0, 0.1))
            run = replace(run.part(0.1, 1), memory_mb=run.memory_mb - matrix_mb)

    together: dict[Kernel, Source] = {}
    done, total = 0.0, sum(passes.values())

    def stretch(kernels: Mapping[Kernel, Source]) -> Run:
        nonlocal done
        start, done = done, done + sum(passes[kernel] for kernel in kernels)
        return run.part(start / total, done / total)

    for kernel, count in passes.items():
        source = Sides(rows, None, run.part(0, 0), known).source(kernel)
        if is_worth_storing(source, count):
            alone = stretch({kernel: source})
            rest = replace(alone.part(0.3, 1), memory_mb=run.memory_mb - matrix_mb)
            yield {kernel: stored(source, alone.part(0, 0.3))}, rest
        else:
            together[kernel] = source
    if together:
        yield together, stretch(together)


def _shared_parts(passes: Mapping[Kernel, float]) -> list[tuple[Kernel, float]]:
    """The parts that several different kernels are made from, inner ones first."""
    if len(passes) == 1:
        return []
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
