"""Fits on embeddings and on many rows, and how near they come to the machine's limits."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benches import optimality, table
from benches import svm_workloads as workloads
from benches.svm_workloads import FITS, RELEASED, Arrays, Fit
from benches.timing import Task, race

PEER = "intelex f32"
SHAPES = ((5000, 384), (5000, 1536), (12_000, 768), (30_000, 384), (30_000, 1536))


def _embeddings(rows: int, width: int, is_regression: bool) -> Arrays:
    """Unit rows near a surface of 32 dimensions."""
    random = np.random.default_rng(0)
    z = random.standard_normal((rows, 32))
    x = np.tanh(z @ random.standard_normal((32, width)) / 5)
    x += 0.3 * random.standard_normal((rows, width))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    value = z[:, 0] + z[:, 1] * z[:, 2] / 2 + 0.7 * random.standard_normal(rows)
    return x.astype(np.float32), value if is_regression else value > 0, None, None


def _tall() -> Arrays:
    random = np.random.default_rng(0)
    x = random.standard_normal((100_000, 12))
    value = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3] + 0.7 * random.standard_normal(len(x))
    return x, value > 0, None, None


def _mnist() -> Arrays:
    x, y, _, _ = FITS["mnist"].load()
    return x.astype(np.float32), y, None, None


WIDE = {
    f"{'SVR' if is_regression else 'SVM'}, {rows:,} × {width:,}": Fit(
        functools.partial(_embeddings, rows, width, is_regression), 3, 1, is_regression
    )
    for rows, width in SHAPES
    for is_regression in (False, True)
} | {"mnist in f32": Fit(_mnist, FITS["mnist"].C, FITS["mnist"].gamma)}
WORKLOADS = WIDE | {"tall": Fit(_tall, 1, 0.1), "a9a": FITS["a9a"]}


def contender(library: str, name: str, cache_mb: float) -> Task:
    fit = WORKLOADS[name]
    x, y, _, _ = fit.load()
    if library == PEER:
        peer = workloads.peer(library, fit.is_regression, C=fit.C, gamma=fit.gamma)
        x, y = x.astype(np.float32), y.astype(np.float32)
        return Task(lambda: peer.set_params(cache_size=cache_mb).fit(x, y))
    km = workloads.kernml(library)
    spec = workloads.learner(km, fit.C, fit.gamma, fit.is_regression)
    # Modules load on first use.
    km.fit(spec, km.dataset(x[:100], target=y[:100]))
    if library == RELEASED:
        return Task(lambda: km.fit(spec, km.dataset(x, target=y)))

    def figures(timed: tuple[Any, float]) -> dict[str, Any]:
        model, serial = timed
        used, (rows, width) = len(model.support), x.shape
        violation = optimality.of_kernml(model, fit, x.astype(np.float64), y)
        operations = 2 * width * used * (rows - used / 2)
        return {"serial": serial, "violation": violation, "operations": operations}

    return Task(lambda: _with_serial_share(lambda: km.fit(spec, km.dataset(x, target=y))), figures)


def _with_serial_share(run: Callable[[], Any]) -> tuple[Any, float]:
    from kernml._core import shared_seconds

    shared, started = shared_seconds(), time.perf_counter()
    outcome = run()
    return outcome, 1 - (shared_seconds() - shared) / (time.perf_counter() - started)


def _product() -> Task:
    left, out = np.ones((6000, 768), np.float32), np.ones((6000, 6000), np.float32)
    right = left.T.copy()
    return Task(lambda: np.matmul(left, right, out=out))


def main(only: str) -> None:
    from kernml._core import simd_level
    from kernml.run import running

    with running("bench") as run:
        cache_mb = run.memory_mb
    rate = 2 * 6000**2 * 768 / race({"numpy": _product})["numpy"].seconds
    libraries = ("kernml", RELEASED, PEER)
    checks = ("Share of the multiply rate", "Serial share", "KKT violation", "Peak MB")
    title = f"Large fits, seconds ({simd_level}; {cache_mb:,.0f} MB; {rate / 1e9:.0f} GFLOP/s)"
    table.header(title, "Data", *libraries, "Ratio", "To 0.1.0", *checks)
    for name in (name for name in WORKLOADS if only in name):
        timings = race(
            {it: functools.partial(contender, it, name, cache_mb) for it in libraries},
            patience={PEER: 12},
        )
        ours = timings["kernml"]
        table.row(
            name,
            *timings.values(),
            timings[PEER].over(ours),
            timings[RELEASED].over(ours),
            f"{ours.figures['operations'] / ours.seconds / rate:.0%}" if name in WIDE else "",
            f"{ours.figures['serial']:.0%}",
            f"{ours.figures['violation']:.1e}",
            f"{ours.peak_mb:,.0f}",
        )
