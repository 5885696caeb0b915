"""The share of the machine that a call takes."""

import math
import os
import sys
import threading

import numpy as np
import pytest
import threadpoolctl

import kernml as km
from kernml import machine
from kernml.run import current_run, running

GIB = 2**30
SLURM = "slurm/uid_7/job_42"
CGROUPS = {
    "no cgroups": (None, {}, (math.inf, math.inf)),
    "v2 without limits": (
        "0::/user.slice",
        {"user.slice/cpu.max": "max 100000", "user.slice/memory.max": "max"},
        (math.inf, math.inf),
    ),
    "v2 container": ("0::/", {"cpu.max": "150000 100000", "memory.max": GIB}, (2, GIB)),
    "v2 throttled": ("0::/a", {"a/memory.max": "max", "a/memory.high": GIB}, (math.inf, GIB)),
    "v2 nested": (
        f"0::/{SLURM}/step_0/task_0",
        {
            f"{SLURM}/step_0/task_0/memory.max": "max",
            f"{SLURM}/step_0/cpu.max": "800000 100000",
            f"{SLURM}/cpu.max": "300000 100000",
            f"{SLURM}/memory.max": 2 * GIB,
            "slurm/memory.max": 8 * GIB,
            "slurm/uid_7/job_43/memory.max": 1,
        },
        (3, 2 * GIB),
    ),
    "v1 nested": (
        f"9:name=systemd:/\n4:memory:/{SLURM}/step_0\n1:cpu,cpuacct:/{SLURM}\n0::/",
        {
            f"memory/{SLURM}/step_0/memory.limit_in_bytes": 9223372036854771712,
            f"memory/{SLURM}/memory.limit_in_bytes": GIB,
            f"cpu,cpuacct/{SLURM}/cpu.cfs_quota_us": 400_000,
            f"cpu,cpuacct/{SLURM}/cpu.cfs_period_us": 100_000,
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100_000,
        },
        (4, GIB),
    ),
    "v1 container, mounted at its own cgroup": (
        "4:memory:/docker/abc\n1:cpuacct,cpu:/docker/abc",
        {
            "memory/memory.limit_in_bytes": GIB,
            "cpu/cpu.cfs_quota_us": 50_000,
            "cpu/cpu.cfs_period_us": 100_000,
        },
        (1, GIB),
    ),
    "damaged": ("0::/\nnonsense", {"cpu.max": "5 0", "memory.max": ""}, (math.inf, math.inf)),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_the_tightest_cgroup_sets_the_limits(case, tmp_path):
    own, files, expected = CGROUPS[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": own} if own else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.cgroup_limits(tmp_path) == expected


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)


@pytest.mark.parametrize(
    ("given", "threads"), [("1", 1), ("3,2", 3), ("64", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_omp_num_threads_lowers_the_default(eight_cores, monkeypatch, given, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert current_run().threads == threads


def test_a_joblib_worker_takes_its_share_of_the_cores_and_the_memory():
    joblib = pytest.importorskip("joblib")
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        runs = joblib.Parallel(2)(joblib.delayed(current_run)() for _ in range(2))
    assert [run.threads for run in runs] == [1, 1]
    assert runs[0].memory_mb == pytest.approx(machine.default_memory_mb() / machine._cores())


def test_threadpoolctl_limits_nest_and_yield_to_the_keyword(eight_cores):
    with threadpoolctl.threadpool_limits(4, "kernml"):
        with threadpoolctl.threadpool_limits(2, "kernml"):
            assert current_run().threads == 2
            with running("fit", threads=3) as run:
                assert run.threads == 3
        assert current_run().threads == 4
    assert current_run().threads == 8


def test_a_verb_inside_another_has_its_threads_and_memory(eight_cores):
    with running("fit", threads=3, memory_mb=50), running("predict") as inner:
        assert (inner.threads, inner.memory_mb) == (3, 50)
    assert current_run().threads == 8


def blas_threads():
    return {library.num_threads for library in machine.BLAS.libraries}


@pytest.fixture
def two_blas_threads(monkeypatch):
    monkeypatch.setattr(machine, "_ALL_CORES", 8)
    layers = {vars(library).get("threading_layer") for library in machine.BLAS.libraries}
    with threadpoolctl.threadpool_limits(2, "blas"):
        if blas_threads() != {2} or layers != {"pthreads"}:
            pytest.skip("numpy's BLAS has no one count for the process")
        yield


@pytest.fixture
def other_call():
    """Starts a call with one thread elsewhere, and gives the function that ends it."""
    begun, end = threading.Event(), threading.Event()

    def call():
        with running("fit", threads=1):
            begun.set()
            end.wait()

    thread = threading.Thread(target=call)

    def start():
        thread.start()
        begun.wait()
        return lambda: (end.set(), thread.join())

    yield start
    end.set()
    thread.join()


def test_blas_is_restored_after_an_error_and_never_raised(two_blas_threads):
    with pytest.raises(ValueError, match="needs a target"):
        km.fit(km.SVM(), np.eye(3), threads=1)
    assert blas_threads() == {2}
    with running("fit", threads=4):
        assert blas_threads() == {2}


def test_blas_is_restored_by_the_last_of_overlapping_calls(two_blas_threads, other_call):
    with running("fit", threads=1):
        end = other_call()
    assert blas_threads() == {1}
    end()
    assert blas_threads() == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_forgets_the_calls_of_other_threads(two_blas_threads, other_call):
    other_call()
    if not (child := os.fork()):
        os._exit(max(blas_threads()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
