"""polars' threads do not survive a fork, and a child that gives them work waits for ever.

A child can still build a Series or a frame, and read one with `to_list` or `to_numpy`, so fits and
searches use no more than that. Whatever sorts, runs a query, or reads or writes a file must call
`require_polars` first.
"""

import contextlib
import functools
import os
import re
from pathlib import Path

import polars as pl

_PROCESS = Path("/proc/self")
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's flag, which also shows a fork from before kernml was imported."""
_IMPORTED_BY = os.getpid()


def require_polars(who: str) -> None:
    """Raises in a forked child that has lost polars' threads."""
    if not polars_has_threads():
        raise RuntimeError(
            f"{who}: this needs polars' threads, which were lost when this process was forked; "
            "do it before the fork, or start processes with "
            'multiprocessing.get_context("spawn"), which a ProcessPoolExecutor takes as mp_context='
        )


def polars_has_threads() -> bool:
    """False in a child that was forked after polars had started its threads."""
    return _has_threads(os.getpid())


@functools.cache
def _has_threads(process: int) -> bool:
    try:
        flags = int((_PROCESS / "stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return process == _IMPORTED_BY
    if process == _IMPORTED_BY and not flags & _FORKED_WITHOUT_EXEC:
        return True
    before = _threads()
    # This starts the pool, unless polars believes that it is running.
    pl.thread_pool_size()
    after = _threads()
    return bool(after.keys() - before.keys()) or any(
        re.match(rb"polars-\d", name) for name in after.values()
    )


def _threads() -> dict[str, bytes]:
    """The name of each thread of this process, by its id."""
    names = {}
    for thread in (_PROCESS / "task").iterdir():
        # It may have just ended.
        with contextlib.suppress(OSError):
            names[thread.name] = (thread / "comm").read_bytes()
    return names
