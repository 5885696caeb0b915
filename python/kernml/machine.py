"""The cores and memory that this process was given, and its share of numpy's threads."""

import contextlib
import functools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

from kernml._core import __version__, set_memory_ceiling

_UNKNOWN_BYTES = 2**60
_ALL_CORES = os.cpu_count() or 1
_limited_to: int | None = None
"""The threads that threadpoolctl allows."""


def cgroup_limits(root: Path = Path("/")) -> tuple[float, float]:
    """The cores and bytes that the tightest of this process's cgroups allows, in v1 or v2."""
    cores = size = math.inf
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            # A container sees only the upper part of its path, and Slurm limits an ancestor.
            own = Path(path.lstrip("/"))
            for group in (root / "sys/fs/cgroup" / controllers / it for it in (own, *own.parents)):
                for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                    with contextlib.suppress(OSError, ValueError):
                        text = " ".join((group / name).read_text() for name in names)
                        quota, period = map(int, text.split())
                        cores = min(cores, math.ceil(quota / period) if quota > 0 else cores)
                for name in ("memory.max", "memory.limit_in_bytes"):
                    with contextlib.suppress(OSError, ValueError):
                        size = min(size, int((group / name).read_text()))
    return cores, size


@functools.cache
def _given() -> tuple[float, int]:
    cores, size = cgroup_limits()
    with contextlib.suppress(AttributeError, OSError, ValueError):
        size = min(size, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    set_memory_ceiling(ceiling := int(min(size, _UNKNOWN_BYTES)))
    return cores, ceiling


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else _ALL_CORES
    return int(min(cores, _given()[0]))


def _openmp_threads() -> int | None:
    """joblib and Dask give each worker its share of the cores in this variable."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) or None if first.isdecimal() else None


def available_threads() -> int:
    cores = _cores()
    return min(cores, _limited_to or _openmp_threads() or cores)


def memory_bytes() -> int:
    """Of the machine, the container or the address space, whichever is least."""
    if sys.platform == "win32":
        return _given()[1]
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _given()[1] if cap == resource.RLIM_INFINITY else min(_given()[1], cap)


def default_memory_mb() -> float:
    """A quarter of the memory, which worker processes share as they share the cores."""
    size, processes = memory_bytes(), sys.modules.get("multiprocessing")
    threads = _openmp_threads() if processes and processes.parent_process() else None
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
        self.asked: list[int] = []
        self.before: list[int] = []
        self.lock = threading.Lock()

    @functools.cached_property
    def libraries(self) -> list[threadpoolctl.LibController]:
        return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)

    def update(self) -> None:
        for library, before in zip(self.libraries, self.before, strict=True):
            library.set_num_threads(min([before, *self.asked]))

    def after_fork(self) -> None:
        self.lock = threading.Lock()


_BLAS = _Blas()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_BLAS.after_fork)


@contextlib.contextmanager
def _blas_limit(threads: int) -> Iterator[None]:
    with _BLAS.lock:
        if not _BLAS.asked:
            _BLAS.before = [library.num_threads for library in _BLAS.libraries]
        _BLAS.asked.append(threads)
        _BLAS.update()
    try:
        yield
    finally:
        with _BLAS.lock:
            _BLAS.asked.remove(threads)
            _BLAS.update()


def blas_limit(threads: int) -> contextlib.AbstractContextManager[None]:
    """Holds numpy's algebra to at most this many threads."""
    return contextlib.nullcontext() if threads >= _ALL_CORES else _blas_limit(threads)
