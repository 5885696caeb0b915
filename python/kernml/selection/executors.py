"""Work on a Dask cluster or any `concurrent.futures.Executor`."""

import concurrent.futures
import contextlib
import functools
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernml.data import Dataset
from kernml.run import Run, Workers
from kernml.selection import remote

T = TypeVar("T")
R = TypeVar("R")

_WAIT_SECONDS = 0.02
_MOST_RESENDS = 3


def map_tasks(
    function: Callable[[Dataset, T, Run], R], data: Dataset, tasks: Sequence[T], run: Run
) -> dict[int, R]:
    """`function(data, task, run)` on the run's executor, by each task's number. Those that have
    not ended by the cutoff are stopped and left out.

    The function must pickle. The first error stops the other tasks, and is raised here.
    """
    assert run.executor is not None
    results: dict[int, R] = {}
    answers = _on_pool if _is_pool(run.executor) else _on_dask
    with contextlib.closing(answers(function, data, tasks, run)) as arriving:
        for finished in arriving if tasks else ():
            results.update((at, remote.unpacked(answer)) for at, answer in finished)
            run.report(len(results) / len(tasks))
            if not finished and run.past_cutoff:
                return results
    # What a broken pool left undone.
    for at, task in enumerate(tasks):
        if at not in results and not run.past_cutoff:
            part = run.part(len(results) / len(tasks), (len(results) + 1) / len(tasks))
            results[at] = function(data, task, replace(part, executor=None))
    return results


def slots(run: Run) -> int:
    """How many tasks the run's executor works on at once."""
    assert run.executor is not None
    pool = run.executor.pool
    if _is_pool(run.executor):
        # The interface has no way to ask, but the standard library's pools and loky's keep this.
        return int(getattr(pool, "_max_workers", run.threads))
    return max(sum(pool.nthreads().values()), 1)


def _is_pool(workers: Workers) -> bool:
    return isinstance(workers.pool, concurrent.futures.Executor)


_Finished = Generator[list[tuple[int, Any]], None, None]
"""The tasks that ended since the last look, which is never long ago. Closing it stops the rest."""


def _on_pool(function: Any, data: Dataset, tasks: Sequence[Any], run: Run) -> _Finished:
    assert run.executor is not None
    busy = min(slots(run), len(tasks))
    share = remote.Share.of(run, max(run.threads // busy, 1), run.memory_mb / busy)
    # A running task cannot be cancelled through its future, so it watches for this file.
    stop = Path(tempfile.mkdtemp(prefix="kernml-"), "stop")
    pending: dict[concurrent.futures.Future[Any], int] = {}
    try:
        for at, task in enumerate(tasks):
            work = (function, data, task, share, stop.exists)
            pending[run.executor.pool.submit(remote.work, *work)] = at
        while pending:
            done, _ = concurrent.futures.wait(pending, _WAIT_SECONDS, "FIRST_COMPLETED")
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield [(pending.pop(future), future.result())]
            yield []
    except concurrent.futures.BrokenExecutor as error:
        message = f"the executor broke, so its unfinished tasks run in this process: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    finally:
        _stop_tasks([future for future in pending if not future.cancel()], stop)


def _stop_tasks(running: list[concurrent.futures.Future[Any]], stop: Path) -> None:
    def tidy(_: object = None) -> None:
        if all(future.done() for future in running):
            shutil.rmtree(stop.parent, ignore_errors=True)

    stop.touch()
    tidy()
    for future in running:
        future.add_done_callback(tidy)


def _on_dask(function: Any, data: Dataset, tasks: Sequence[Any], run: Run) -> _Finished:
    assert run.executor is not None
    client = run.executor.pool
    share = remote.Share.of(run, max(slots(run) // len(tasks), 1), run.memory_mb)
    left, pending = dict(enumerate(tasks)), {}
    try:
        for _ in range(1 + _MOST_RESENDS):
            if not client.nthreads():
                # Data cannot be sent until there is a worker, and only a task summons one.
                first = client.submit(int, key=f"kernml-{uuid.uuid4().hex}")
                while not first.done():
                    time.sleep(_WAIT_SECONDS)
                    yield []
            sent = _sent(run.executor, data)
            for at, task in left.items():
                # In a partial, the task is no graph for Dask to look through.
                work = functools.partial(remote.work_on_dask, function, task, share)
                key = f"kernml-{uuid.uuid4().hex}"
                pending[client.submit(work, sent, key=key, priority=-at)] = at
            while pending:
                time.sleep(_WAIT_SECONDS)
                for future in [future for future in pending if future.done()]:
                    at = pending.pop(future)
                    try:
                        answer = future.result()
                    except concurrent.futures.CancelledError:
                        # Dask reruns a dead worker's tasks, unless the data died with it.
                        if sent.status == "finished" and client.who_has([sent])[sent.key]:
                            raise
                        continue
                    del left[at]
                    yield [(at, answer)]
                yield []
            if not left:
                return
            run.executor.release()
        raise RuntimeError(f"the cluster lost the data {1 + _MOST_RESENDS} times")
    finally:
        if pending and client.status == "running":
            client.cancel(list(pending))


def _sent(workers: Workers, data: Dataset) -> Any:
    """The data as the cluster holds it. The stages of one call share a copy."""
    if workers.sent is None or workers.sent[0] is not data:
        (future,) = workers.pool.scatter([data], broadcast=True, hash=False)
        workers.sent = (data, future)
    return workers.sent[1]
