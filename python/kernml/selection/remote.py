"""A task's side of an executor: its share of the machine, its cancellation and its errors."""

import copy
import pickle
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kernml.data import Dataset
from kernml.machine import default_memory_mb
from kernml.progress import Reporter
from kernml.run import Run, entered

_CACHE_SHARE = 0.4
"""Of a Dask worker's memory limit. It starts to spill at 0.6."""
_MOST_CAUSES = 10
_RETURN_SECONDS = 0.05
"""For what a task has finished to reach the caller before its cutoff."""

Work = Callable[[Dataset, Any, Run], Any]


@dataclass(frozen=True)
class Share:
    """What a task may use."""

    threads: int
    memory_mb: float
    deadline: float | None
    """On the wall clock, the only one that machines have in common; and so is `cutoff`."""
    cutoff: float | None

    @classmethod
    def of(cls, run: Run, threads: int, memory_mb: float) -> "Share":
        deadline, cutoff = _moved(run, time.time() - time.monotonic())
        return cls(threads, memory_mb, deadline, cutoff and cutoff - _RETURN_SECONDS)


def _moved(limits: "Run | Share", seconds: float) -> list[float | None]:
    return [None if it is None else it + seconds for it in (limits.deadline, limits.cutoff)]


class Cancelled(Exception):
    """The caller no longer wants this task."""


@dataclass(frozen=True)
class Failure:
    """An error with what pickling would drop: its traceback and its cause."""

    error: BaseException
    trace: str
    cause: "Failure | None"

    @classmethod
    def of(cls, error: BaseException, depth: int = 0) -> "Failure":
        cause = error.__cause__ if depth < _MOST_CAUSES else None
        trace = "".join(traceback.format_tb(error.__traceback__))
        try:
            # Unpickling calls the class in the same way, and some classes do not allow it.
            sendable = copy.copy(error)
            pickle.dumps((error.args, vars(error)))
        except Exception:
            sendable = RuntimeError(f"{type(error).__name__}: {error}")
        return cls(sendable, trace, None if cause is None else cls.of(cause, depth + 1))

    def rebuilt(self) -> BaseException:
        self.error.__cause__ = None if self.cause is None else self.cause.rebuilt()
        if self.trace:
            notes = getattr(self.error, "__notes__", ())
            self.error.__notes__ = [*notes, f"On the worker:\n{self.trace.rstrip()}"]
        return self.error


def work(function: Work, data: Dataset, task: Any, share: Share, stop: Callable[[], bool]) -> Any:
    """The task's result, or its `Failure`."""

    def watch(_: object) -> None:
        if stop():
            raise Cancelled

    deadline, cutoff = _moved(share, time.monotonic() - time.time())
    reporter = Reporter("task", watch)
    run = Run(share.threads, share.memory_mb, deadline, None, reporter, cutoff=cutoff)
    try:
        with entered(run):
            run.report(0.0)
            return function(data, task, run)
    except Exception as error:
        return Failure.of(error)


def work_on_dask(function: Work, task: Any, share: Share, data: Dataset) -> Any:
    from distributed import get_worker

    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    threads, limit = min(share.threads, worker.state.nthreads), worker.memory_manager.memory_limit
    whole_mb = _CACHE_SHARE * limit / 2**20 if limit else default_memory_mb(worker.state.nthreads)
    memory_mb = min(share.memory_mb, whole_mb * threads / worker.state.nthreads)
    own = replace(share, threads=threads, memory_mb=memory_mb)
    return work(function, data, task, own, lambda: state.state == "cancelled")


def unpacked(answer: Any) -> Any:
    """What `work` returned, or raises what it caught."""
    if isinstance(answer, Failure):
        raise answer.rebuilt()
    return answer
