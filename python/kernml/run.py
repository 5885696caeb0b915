"""How a call runs: its threads, memory, time limit and progress. None of it is part of a spec."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypedDict, TypeVar, Unpack

from kernml import checks, machine
from kernml import progress as watching
from kernml.progress import Progress, Reporter

T = TypeVar("T")

GRACE_SECONDS = 0.3
"""After the time limit, for solvers to hand in their answers so far."""
_MOST_THREADS = 1024
_MOST_MEMORY_SHARE = 0.75
_CURRENT: ContextVar["Run | None"] = ContextVar("run", default=None)


class RunOptions(TypedDict, total=False):
    """The keywords that every verb takes."""

    threads: int | None
    memory_mb: float | None
    time_limit: float | None
    progress: bool | Callable[[Progress], object] | None
    executor: Any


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
    cutoff: float | None = None
    """When work that has no answer to give raises `TimeoutError`."""

    def part(self, start: float, end: float) -> "Run":
        """The run for the stretch from `start` to `end`, as shares of this one's work."""
        low, high = self.span
        span = (low + start * (high - low), low + end * (high - low))
        threads, memory_mb, deadline = self.threads, self.memory_mb, self.deadline
        return Run(threads, memory_mb, deadline, self.executor, self.reporter, span, self.cutoff)

    def step(self, index: int, count: int) -> "Run":
        """The run for one of `count` equal steps. It reports the earlier ones as done, and
        calls `check`."""
        self.check(index / count)
        return self.part(index / count, (index + 1) / count)

    def report(self, done: float) -> None:
        """Tells the user's progress bar or callback that this share of the part is done."""
        if self.reporter is not None:
            low, high = self.span
            self.reporter.update(low + done * (high - low))

    def check(self, done: float = 0.0) -> None:
        """`report`, for a loop that has no answer until it ends: past the time limit it raises
        `TimeoutError`."""
        self.report(done)
        if self.past_cutoff:
            raise TimeoutError("time_limit passed before there was an answer to give")

    def without_cutoff(self) -> "Run":
        """The run for handing in an answer that was found in time, which must not be lost."""
        return self if self.cutoff is None else replace(self, cutoff=None)

    def sooner(self, deadline: float, cutoff: float = 1.0) -> "Run":
        """The run with only these shares of the time left, so that later work has the rest."""
        if self.deadline is None:
            return self
        now = time.monotonic()
        ending = None if self.cutoff is None else now + cutoff * (self.cutoff - now)
        return replace(self, deadline=now + deadline * (self.deadline - now), cutoff=ending)

    def keeping_back(self, seconds: float) -> "Run":
        """The run for a solver whose last passes take about this long: it stops that much sooner,
        but has at least half the time."""
        left = _left(self.deadline) or 0.0
        return self.sooner(max(1 - seconds / left, 0.5)) if left > 0 else self

    def turn(self, share: float) -> "Run":
        """The run for this share of the work that is left, with half as much time again."""
        left = _left(self.deadline) or 0.0
        share = max(1.5 * share, GRACE_SECONDS / left) if left > 0 else 1.0
        return self.sooner(share, share) if share < 1 else self

    def raise_if_stopped(self) -> None:
        """Raises what the progress callback raised, so that it is not taken for a failed fit."""
        if self.reporter is not None and self.reporter.raised is not None:
            raise self.reporter.raised

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    @property
    def past_cutoff(self) -> bool:
        return self.cutoff is not None and time.monotonic() >= self.cutoff

    @property
    def memory_bytes(self) -> int:
        return int(min(self.memory_mb * 2**20, 2**60))

    def limits(self) -> tuple[int, int, float | None]:
        """Threads, bytes and seconds left, as the Rust core takes them."""
        return self.threads, self.memory_bytes, _left(self.deadline)

    def _checkpoints(self) -> tuple[float | None, float]:
        return _left(self.cutoff), watching.INTERVAL_SECONDS


def _left(moment: float | None) -> float | None:
    return None if moment is None else moment - time.monotonic()


def current_run() -> Run:
    """The run of the call that this thread is in, for code that is handed none."""
    run = _CURRENT.get()
    return run.part(0, 0) if run else Run(machine.available_threads(), machine.default_memory_mb())


def checkpoint() -> None:
    """`Run.check`, for code that is handed no run."""
    if (run := _CURRENT.get()) is not None:
        run.check()


def with_checkpoints(items: Iterable[T], every: int = 2048) -> Iterator[T]:
    """The items, for a Python loop over rows or categories."""
    rest = iter(items)
    if isinstance(items, list | tuple) and len(items) < every:
        checkpoint()
        return rest

    def block() -> list[T]:
        checkpoint()
        return list(itertools.islice(rest, every))

    return itertools.chain.from_iterable(iter(block, []))


def in_threads(function: Callable[[Any], T], items: Iterable[Any], threads: int = 1) -> list[T]:
    """`function` of each item, for long calls into polars, which has no checkpoints. After Ctrl-C
    or the cutoff, the calls under way are left to end by themselves."""
    if threads == 1 and _CURRENT.get() is None:
        return [*map(function, items)]
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(function, item) for item in items]
        while wait(futures, watching.INTERVAL_SECONDS).not_done:
            checkpoint()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class entered:
    """Makes `run` the current one, and holds numpy's threads to its share."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __enter__(self) -> Run:
        self._held = machine.BLAS.hold(self._run.threads)
        self._token = _CURRENT.set(self._run)
        return self._run

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        if self._held:
            machine.BLAS.release(self._run.threads)


@contextlib.contextmanager
def running(verb: str, **options: Unpack[RunOptions]) -> Iterator[Run]:
    """The run of one call of a verb, from its keywords. A call inside another has that one's
    threads and memory by default."""
    if options:
        check_options(verb, options)
    limit, progress, outer = options.get("time_limit"), options.get("progress"), _CURRENT.get()
    deadline = None if limit is None else time.monotonic() + limit
    reporter = None if progress is False else Reporter(verb, progress, limit)
    workers = None if options.get("executor") is None else Workers(options["executor"])
    threads = options.get("threads") or (outer.threads if outer else machine.available_threads())
    if memory_mb := options.get("memory_mb"):
        memory_mb = min(memory_mb, _MOST_MEMORY_SHARE * machine.memory_bytes() / 2**20)
    else:
        memory_mb = outer.memory_mb if outer else machine.default_memory_mb()
    threads = min(threads, _MOST_THREADS)
    cutoff = None if deadline is None else deadline + GRACE_SECONDS
    try:
        with entered(Run(threads, memory_mb, deadline, workers, reporter, cutoff=cutoff)) as run:
            yield run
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


def check_options(verb: str, options: RunOptions) -> None:
    for name, value in options.items():
        if name not in RunOptions.__annotations__:
            known = ", ".join(RunOptions.__annotations__)
            raise TypeError(f"{verb}: there is no keyword {name!r}; how it runs is set by {known}")
        if value is None or (name == "threads" and type(value) is int and value > 0):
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
