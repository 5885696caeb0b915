import logging
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import distributed
import pytest
from dask.sizeof import sizeof

import kernml as km
from kernml import machine
from selection.toys import Centre, Centroid, Crashing, Swept, Telling, Waiting, blobs, sweeps

GRID = [km.chain(Centre(), Centroid(shrink=shrink)) for shrink in (0.5, 0.0, 0.1)]
PATIENCE_SECONDS = 60
LOCAL = {"host": "127.0.0.1", "silence_logs": logging.CRITICAL}
LOCAL["dashboard_address"] = LOCAL["worker_dashboard_address"] = "127.0.0.1:0"


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="1000MiB", **LOCAL
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(params=["client", "processes", "threads"])
def executor(request):
    return request.getfixturevalue(request.param)


def busy_processes(folder):
    return [int(path.name.removeprefix("busy-")) for path in folder.glob("busy-*")]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_verb_gives_the_local_result(executor):
    data = blobs(classes=3)
    assert km.select(GRID, data, executor=executor) == km.select(GRID, data)
    unpicklable = km.Metric("accuracy", lambda fold: fold.scores.accuracy)
    for learner in (GRID[0], km.Search(GRID, folds=3, metric=unpicklable)):
        there = km.cross_validate(learner, data, keep_models=True, executor=executor)
        assert there == km.cross_validate(learner, data, keep_models=True)


def test_an_error_arrives_with_its_cause_and_traceback(executor):
    with pytest.raises(ArithmeticError, match=r"(?s)no row 3.*toys.py") as caught:
        km.cross_validate(Centroid(fails_without=3), blobs(), executor=executor)
    assert repr(caught.value.__cause__) == "KeyError('the cause')"
    grid = [Centroid(fails_without=3), Centroid()]
    assert km.select(grid, blobs(), executor=executor) == km.select(grid, blobs())


def test_a_cancelled_search_leaves_the_workers_idle(executor, tmp_path):
    def interrupt(_):
        if busy_processes(tmp_path):
            raise KeyboardInterrupt

    grid = [Waiting(shrink=shrink, folder=str(tmp_path)) for shrink in (0, 0.1, 0.2)]
    try:
        with pytest.raises(KeyboardInterrupt):
            km.select(grid, blobs(), executor=executor, progress=interrupt)
        # Nothing lets those fits end, so this runs only if they were stopped.
        assert km.select(GRID, blobs(), executor=executor).best in GRID
        wait_until(lambda: not busy_processes(tmp_path))
        if isinstance(executor, distributed.Client):
            wait_until(lambda: not any(executor.processing().values()))
    finally:
        (tmp_path / "go").touch()


def test_progress_follows_the_tasks(executor):
    seen = []
    km.select(GRID, blobs(), executor=executor, progress=lambda at: seen.append(at.fraction))
    assert seen == sorted(seen)
    assert seen[-1] == 1


def test_tasks_get_a_workers_share(client, processes):
    log = km.cross_validate(Telling(), blobs(), executor=client, memory_mb=5000).log
    assert os.getpid() not in log["process"]
    assert log.select("threads", "memory_mb").unique().rows() == [(1, 400)]
    log = km.cross_validate(Telling(), blobs(), executor=processes, threads=6, memory_mb=50).log
    assert log.select("threads", "memory_mb").unique().rows() == [(3, 25)]


def test_dask_is_sent_the_data_once_and_keeps_nothing(client, monkeypatch):
    sent, scatter = [], client.scatter

    def noted(*arguments, **keywords):
        sent.extend(scatter(*arguments, **keywords))
        return sent[-1:]

    monkeypatch.setattr(client, "scatter", noted)
    km.cross_validate(km.Search(GRID, folds=3), blobs(), executor=client)
    assert len(sent) == 1
    wait_until(lambda: all(sent[0].key not in keys for keys in client.has_what().values()))


def test_strands_and_their_folds_stay_together(threads):
    km.select([Swept(shrink=shrink) for shrink in (0, 0.1) * 3], blobs(), executor=threads)
    assert sweeps() == [(3, 5), (3, 5)]


def test_only_the_last_tasks_are_cut_so_that_workers_finish_together(threads):
    grid = [Swept(shrink=shrink) for shrink in (0, 0.1, 0.2, 0.3) * 2]
    assert km.select(grid, blobs(), executor=threads) == km.select(grid, blobs())
    assert sorted(sweeps()[:-1]) == [(2, 1)] * 2 + [(2, 2)] * 4 + [(2, 5)] * 2


@pytest.mark.parametrize("victims", [1, 2])
def test_killing_workers_in_mid_search_loses_nothing(client, tmp_path, victims):
    def kill(_):
        if len(busy := busy_processes(tmp_path)) == 2 and not (tmp_path / "go").exists():
            for process in busy[:victims]:
                os.kill(process, signal.SIGKILL)
            (tmp_path / "go").touch()

    client.wait_for_workers(2, PATIENCE_SECONDS)
    grid = [Waiting(shrink=shrink, folder=str(tmp_path)) for shrink in (0.5, 0, 0.1)]
    assert km.select(grid, blobs(), executor=client, progress=kill) == km.select(grid, blobs())


def test_a_broken_pools_tasks_are_finished_here():
    learner = Crashing(home=os.getpid())
    with process_pool() as pool, pytest.warns(RuntimeWarning, match="the executor broke"):
        result = km.cross_validate(learner, blobs(), executor=pool)
    assert result == km.cross_validate(learner, blobs())


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match=r"Client\(address\), got 4"):
        km.select(GRID, blobs(), executor=4)


@km.spec
class Deaf(Centroid):
    """Heeds no limit, until a file "go" is in `folder`."""

    folder: str

    def tell(self, run):
        wait_until(Path(self.folder, "go").exists)
        return ()


def test_a_search_keeps_what_has_arrived_by_the_time_limit(tmp_path):
    grid = [Centroid(), Deaf(folder=str(tmp_path))]
    with ThreadPoolExecutor(2) as pool:
        try:
            with pytest.warns(km.ConvergenceWarning):
                model = km.select(grid, blobs(), executor=pool, time_limit=1)
        finally:
            (tmp_path / "go").touch()
    assert model.tried.stops == ("converged", "time_limit")


def test_an_adaptive_cluster_scales_up_from_no_worker():
    with (
        distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOCAL) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        with pytest.raises(TimeoutError):
            km.select(GRID, blobs(), executor=client, time_limit=0)
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        assert km.select(GRID, blobs(), executor=client) == km.select(GRID, blobs())


def test_dask_sees_the_size_of_a_dataset():
    assert sizeof(blobs(10_000)) == pytest.approx(10_000 * 5 * 8, rel=0.05)
    assert sizeof(km.sequences(["ACGT" * 250] * 100)) == pytest.approx(100_000, rel=0.05)


def test_starting_a_cluster_leaves_the_caller_its_threads(client, monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: 8)
    monkeypatch.setattr(machine, "_first_environment", dict)
    assert os.environ["OMP_NUM_THREADS"] == "1"
    assert machine.available_threads() == 8
    assert set(client.run(machine.available_threads).values()) == {1}
