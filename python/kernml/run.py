"""How a call runs: its threads, memory, time limit and progress. None of it is part of a spec."""

import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from kernml import checks, thread_limit
from kernml.progress import Progress, Reporter

_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_MOST_THREADS = 1024


class RunOptions(TypedDict, total=False):
    """The keywords that every verb takes."""

    threads: int | None
    memory_mb: float | None
    time_limit: float | None
    progress: bool | Callable[[Progress], object] | None
    executor: Any


def available_threads() -> int:
    """The cores that this process may use, or fewer while threadpoolctl sets a limit."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _container_cores(), thread_limit.current or cores)


@functools.cache
def _container_cores() -> int:
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    return _MOST_THREADS


@functools.cache
def default_memory_mb() -> float:
    """A quarter of the machine's or container's memory, or 2,000 where neither is known."""
    sizes = []
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_MEMORY:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes) / 4 / 2**20 if sizes else 2000.0


@dataclass(slots=True)
class Workers:
    """The user's executor, for the length of one call."""

    pool: Any
    sent: tuple[object, Any] | None = None
    """The dataset that a Dask cluster was last sent, and its future."""

    def release(self) -> None:
        """Frees the cluster's copy now, since a traceback may hold on to this object."""
        if self.sent is not None:
            self.sent[1].release()
        self.sent = None


@dataclass(frozen=True, slots=True)
class Run:
    """What a learner or transform may use. Pass it on to whatever it fits or applies in turn."""

    threads: int
    memory_mb: float
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    executor: Workers | None = None
    reporter: Reporter | None = None
    span: tuple[float, float] = (0.0, 1.0)
    """The stretch of the whole call's progress that this part stands for."""

    def part(self, start: float, end: float) -> "Run":
        """The run for the stretch from `start` to `end`, as shares of this one's work."""
        low, high = self.span
        span = (low + start * (high - low), low + end * (high - low))
        return Run(self.threads, self.memory_mb, self.deadline, self.executor, self.reporter, span)

    def step(self, index: int, count: int) -> "Run":
        """The run for one of `count` equal steps. It reports the earlier ones as done."""
        self.report(index / count)
        return self.part(index / count, (index + 1) / count)

    def report(self, done: float) -> None:
        """Tells the user's progress bar or callback that this share of the part is done."""
        if self.reporter is not None:
            low, high = self.span
            self.reporter.update(low + done * (high - low))

    def raise_if_stopped(self) -> None:
        """Raises what the progress callback raised, so that it is not taken for a failed fit."""
        if self.reporter is not None and self.reporter.raised is not None:
            raise self.reporter.raised

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    @property
    def memory_bytes(self) -> int:
        return int(min(self.memory_mb * 2**20, 2**60))

    def limits(self) -> tuple[int, int, float | None]:
        """Threads, bytes and seconds left, as the Rust core takes them."""
        seconds = None if self.deadline is None else self.deadline - time.monotonic()
        return self.threads, self.memory_bytes, seconds


@contextlib.contextmanager
def running(verb: str, **options: Unpack[RunOptions]) -> Iterator[Run]:
    """The run of one call of a verb, from its keywords."""
    if options:
        _check(verb, options)
    limit, progress = options.get("time_limit"), options.get("progress")
    reporter = None if progress is False else Reporter(verb, progress, limit)
    workers = None if options.get("executor") is None else Workers(options["executor"])
    try:
        yield Run(
            min(options.get("threads") or available_threads(), _MOST_THREADS),
            options.get("memory_mb") or default_memory_mb(),
            None if limit is None else time.monotonic() + limit,
            workers,
            reporter,
        )
        if reporter is not None:
            reporter.finish()
    finally:
        if workers is not None:
            workers.release()
        if reporter is not None:
            reporter.close()


def _is_dask_client(value: Any) -> bool:
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(value, distributed.Client):
        return False
    return not value.asynchronous


def _check(verb: str, options: RunOptions) -> None:
    for name, value in options.items():
        if name not in RunOptions.__annotations__:
            known = ", ".join(RunOptions.__annotations__)
            raise TypeError(f"{verb}: there is no keyword {name!r}; how it runs is set by {known}")
        if value is None:
            continue
        if name == "executor":
            if not (isinstance(value, Executor) or _is_dask_client(value)):
                raise TypeError(
                    f"{verb}: executor must be a concurrent.futures.Executor or a Dask client, "
                    f"such as distributed.Client() or Client(address), got {value!r}"
                )
            continue
        if name == "progress":
            if not (isinstance(value, bool) or callable(value)):
                raise TypeError(f"{verb}: progress must be a Boolean or a function, got {value!r}")
            continue
        call = checks.Arguments(verb, **{name: value})
        if name == "threads":
            checks.whole(call, name)
        elif name == "memory_mb":
            checks.positive(call, name)
        else:
            checks.number(call, name, "zero or more seconds", lambda seconds: seconds >= 0)
