"""The cores and memory that this process was given, and its share of numpy's threads."""

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

from kernml._core import __version__, set_memory_ceiling

if sys.platform != "win32":
    import resource

_UNKNOWN_BYTES = 2**60
_ALL_CORES = os.cpu_count() or 1
_limited_to: int | None = None
"""The threads that threadpoolctl allows."""


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """Those of this process's cgroups and their ancestors. Slurm limits an ancestor, and a
    container may see its own cgroup as the top one."""
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            # v2 names no controller. v1's folder has the name of one, or of all that it mounts.
            if (names := {controllers, *controllers.split(",")}) & {"", "cpu", "memory"}:
                for name, group in itertools.product(names, (own, *own.parents)):
                    yield root / "sys/fs/cgroup" / name / group


def cgroup_limits(root: Path = Path("/")) -> tuple[float, float]:
    """The cores and bytes that the tightest of this process's cgroups allows, in v1 or v2."""
    cores = size = math.inf
    for group in _cgroup_folders(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No limit is "max" in v2, and a quota of -1 in v1.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                cores = min(cores, math.ceil(quota / period)) if min(quota, period) > 0 else cores
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                size = min(size, int((group / name).read_text()) or size)
    return cores, size


def _given() -> tuple[float, int]:
    cores, size = cgroup_limits()
    with contextlib.suppress(AttributeError, OSError, ValueError):
        size = min(size, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    set_memory_ceiling(ceiling := int(min(size, _UNKNOWN_BYTES)))
    return cores, ceiling


_CORES, _BYTES = _given()


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else _ALL_CORES
    return int(min(cores, _CORES))


@functools.cache
def _first_environment() -> dict[str, str]:
    import psutil

    return dict(psutil.Process().environ())


def _openmp_threads() -> int | None:
    """joblib and Dask give each worker its share of the cores in this variable."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given == "1" and "distributed" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ:
        # Dask sets these two in the process that starts its workers, which then inherit them.
        given = _first_environment().get("OMP_NUM_THREADS", "")
    first = given.partition(",")[0].strip()
    return int(first) or None if first.isdecimal() else None


def available_threads() -> int:
    cores = _cores()
    return min(cores, _limited_to or _openmp_threads() or cores)


def memory_bytes() -> int:
    """Of the machine, the container or the address space, whichever is least."""
    if sys.platform == "win32":
        return _BYTES
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _BYTES if cap == resource.RLIM_INFINITY else min(_BYTES, cap)


def default_memory_mb(threads: int | None = None) -> float:
    """A quarter of the memory, which worker processes share as they share the cores."""
    size, processes = memory_bytes(), sys.modules.get("multiprocessing")
    if threads is None and processes and processes.parent_process():
        threads = _openmp_threads()
    share = 1.0 if threads is None else min(threads / _cores(), 1.0)
    return share * (2000.0 if size == _UNKNOWN_BYTES else size / 4 / 2**20)


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "kernml"
    filename_prefixes = ("_core.",)
    check_symbols = ("PyInit_kernml_marker",)

    def get_num_threads(self) -> int:
        return available_threads()

    def set_num_threads(self, num_threads: int) -> None:
        global _limited_to
        _limited_to = None
        if num_threads != available_threads():
            _limited_to = max(num_threads, 1)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)


class _Blas:
    """numpy's thread count belongs to the process, so it is the least that any call asks for."""

    def __init__(self) -> None:
        self._asked: list[tuple[int, int]] = []
        """Each call's count, and the Python thread that it is in."""
        self._before: list[int] = []
        self._lock = threading.Lock()

    @functools.cached_property
    def libraries(self) -> list[threadpoolctl.LibController]:
        return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)

    def hold(self, threads: int) -> bool:
        """Limits it to this many. If that is a limit at all, `release` must follow."""
        if threads >= _ALL_CORES:
            return False
        with self._lock:
            if not self._asked:
                self._before = [library.get_num_threads() for library in self.libraries]
                if threads >= max(self._before, default=1):
                    return False
            self._asked.append((threads, threading.get_ident()))
            self._update()
        return True

    def release(self, threads: int) -> None:
        with self._lock:
            self._asked.remove((threads, threading.get_ident()))
            self._update()

    def _update(self) -> None:
        for library, least in zip(self.libraries, self._before, strict=True):
            # MKL and OpenMP builds keep a count for each thread.
            own = library.internal_api == "mkl" or vars(library).get("threading_layer") == "openmp"
            for count, thread in self._asked:
                least = least if own and thread != threading.get_ident() else min(least, count)
            library.set_num_threads(least)
            # Else threadpoolctl 3.8 would ignore all other threads from now on, the user's too.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()

    def after_fork(self) -> None:
        """The other threads' calls never end in the child."""
        self._lock = threading.Lock()
        if (own := [it for it in self._asked if it[1] == threading.get_ident()]) != self._asked:
            self._asked = own
            self._update()


BLAS = _Blas()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=BLAS.after_fork)


@contextlib.contextmanager
def blas_limit(threads: int) -> Iterator[None]:
    """Holds numpy's algebra to at most this many threads."""
    held = BLAS.hold(threads)
    try:
        yield
    finally:
        if held:
            BLAS.release(threads)
