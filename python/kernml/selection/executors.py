"""Work on a Dask cluster or any `concurrent.futures.Executor`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from kernml.data import Dataset
from kernml.run import Run

T = TypeVar("T")
R = TypeVar("R")


def spread(
    function: Callable[[Dataset, T, Run], R], data: Dataset, tasks: Sequence[T], run: Run
) -> list[R]:
    """`function(data, task, run)` for each task, in order."""
    return [function(data, task, run.step(at, len(tasks))) for at, task in enumerate(tasks)]
