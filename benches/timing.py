"""Times contenders in turns, each in a process of its own so that its peak memory is its own."""

import multiprocessing
import os
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

ROUNDS = 3
LONG_SECONDS = 10.0
CACHE_MB = 2000
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Task:
    """What a contender's set-up returns. Only `run` is timed."""

    run: Callable[[], Any]
    check: Callable[[Any], Mapping[str, Any]] = lambda _: {}
    """Figures to show beside the time, from what `run` returned."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    """Above what the process held before the run."""
    figures: Mapping[str, Any]
    stopped: bool = False
    """The contender was stopped unfinished, so `seconds` is a lower bound."""

    def __str__(self) -> str:
        return f"{'> ' if self.stopped else ''}{self.seconds:.3g}"

    def over(self, other: "Timing") -> str:
        """How many times as long this took."""
        return f"{'> ' if self.stopped else ''}{self.seconds / other.seconds:.1f}"


def race(
    contenders: Mapping[str, Callable[[], Task]],
    *,
    rivals: tuple[str, ...] = (),
    limit: float | None = None,
    patience: Mapping[str, float] | None = None,
) -> dict[str, Timing]:
    """Each contender's median of three runs, or its one run if that passes ten seconds.

    A contender is a picklable set-up function, such as a `functools.partial`. Only the fastest of
    `rivals` counts in a ratio, so one that is past ten seconds and already slower than an earlier
    rival is stopped. So is any run that passes `limit` seconds, or ten seconds and its
    `patience` times the first contender's run. `KERNML_BENCH_FULL=1` lets every run finish.
    """
    spawn = multiprocessing.get_context("spawn")
    workers, pipes = {}, {}
    runs: dict[str, list[Timing]] = {name: [] for name in contenders}
    try:
        for name, prepare in contenders.items():
            pipes[name], far_end = spawn.Pipe()
            workers[name] = spawn.Process(target=_serve, args=(prepare, far_end))
            workers[name].start()
            far_end.close()
        for pipe in pipes.values():
            pipe.recv()
        for _ in range(ROUNDS):
            for name, pipe in pipes.items():
                if runs[name] and (runs[name][0].stopped or runs[name][0].seconds > LONG_SECONDS):
                    continue
                limits = [] if limit is None else [limit]
                if name in rivals:
                    earlier = (runs[rival][0] for rival in rivals if rival != name and runs[rival])
                    limits += [max(run.seconds, LONG_SECONDS) for run in earlier]
                if patience and name in patience:
                    first = next(iter(runs.values()))[0]
                    limits.append(max(patience[name] * first.seconds, LONG_SECONDS))
                if os.environ.get("KERNML_BENCH_FULL"):
                    limits.clear()
                pipe.send(not runs[name])
                if pipe.poll(min(limits, default=None)):
                    seconds, peak_mb = pipe.recv()
                    runs[name].append(Timing(seconds, peak_mb, pipe.recv()))
                else:
                    _stop(workers.pop(name))
                    runs[name].insert(0, Timing(min(limits), float("nan"), {}, stopped=True))
    finally:
        for worker in workers.values():
            _stop(worker)
    return {name: _summary(timings) for name, timings in runs.items()}


def _summary(runs: list[Timing]) -> Timing:
    finished = [run for run in runs if not run.stopped]
    if not finished:
        return runs[0]
    seconds = statistics.median(run.seconds for run in finished)
    return Timing(seconds, max(run.peak_mb for run in finished), finished[0].figures)


def _stop(worker: Any) -> None:
    # The group holds any processes that the contender started.
    try:
        os.killpg(worker.pid, signal.SIGKILL)
    except ProcessLookupError:
        worker.kill()
    worker.join()


def _status_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measured(run: Callable[[], Any]) -> tuple[Any, float, float]:
    """What `run` returns, its seconds, and its peak MB above what this process held before."""
    Path("/proc/self/clear_refs").write_text("5")
    before, started = _status_mb("VmRSS"), time.perf_counter()
    outcome = run()
    return outcome, time.perf_counter() - started, _status_mb("VmHWM") - before


def _serve(prepare: Callable[[], Task], pipe: Connection) -> None:
    os.setpgrp()
    warnings.simplefilter("ignore", FutureWarning)
    task = prepare()
    pipe.send(None)
    while True:
        first = pipe.recv()
        outcome, seconds, peak_mb = measured(task.run)
        pipe.send((seconds, peak_mb))
        pipe.send(dict(task.check(outcome)) if first else {})
        del outcome
