"""How long large calls take to obey Ctrl-C and `time_limit`, and the cores that one thread uses."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kernml as km
from benches import table

LIMIT = 1.0
INTERRUPTS = (0.3, 1.1)
"""Seconds into the call."""
RBF = km.Gaussian(gamma=0.1)
SVM = km.SVM(kernel=RBF)

Call = Callable[..., Any]


@functools.lru_cache(1)
def noise(rows: int, width: int = 20, classes: int = 2) -> km.Dataset:
    """Without classes, the target is numbers."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, width))
    value = x[:, 0] + x[:, 1] * x[:, 2] + random.standard_normal(rows)
    return km.dataset(x, target=value.argsort().argsort() * classes // rows if classes else value)


def dna(rows: int, length: int) -> km.Dataset:
    letters = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), (rows, length))
    return km.sequences([row.tobytes().decode() for row in letters], target=np.arange(rows) % 2)


def fit(spec: Any, data: km.Dataset) -> Call:
    return functools.partial(km.fit, spec, data)


def transformed(spec: Any, data: km.Dataset) -> Call:
    return lambda **options: km.fit(spec, data, **options)(data, **options)


def left_out(spec: Any, data: km.Dataset) -> Call:
    return functools.partial(km.cross_validate, spec, data, folds=km.LeaveOneOut())


def read(path: Path) -> Call:
    km.write(noise(20_000, 50), path)
    first, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(first + b"\n" + rest * 25)
    return functools.partial(km.read, path)


def calls(folder: Path) -> dict[str, Callable[[], Call]]:
    grid = [km.SVM(C=C, kernel=RBF) for C in (1, 10, 100)]
    return {
        "SVM, 200,000 rows": lambda: fit(SVM, noise(200_000)),
        "NuSVM, 200,000": lambda: fit(km.NuSVM(kernel=RBF), noise(200_000)),
        "OneClassSVM, 200,000": lambda: fit(km.OneClassSVM(), noise(200_000)),
        "select, 200,000": lambda: functools.partial(km.select, grid, noise(200_000)),
        "AutoSVM, 200,000": lambda: fit(km.AutoSVM(), noise(200_000)),
        "Calibrated, 200,000": lambda: fit(km.Calibrated(SVM), noise(200_000)),
        "KNN, five folds of 200,000": lambda: functools.partial(
            km.cross_validate, km.KNN(), noise(200_000)
        ),
        "NuSVR, 200,000": lambda: fit(km.NuSVR(kernel=RBF), noise(200_000, classes=0)),
        "SVM, 1,000 classes": lambda: fit(SVM, noise(50_000, classes=1000)),
        "Logistic, 1M × 100, 10 classes": lambda: fit(km.Logistic(), noise(1_000_000, 100, 10)),
        "StructuredSVM, the same": lambda: fit(
            km.StructuredSVM(km.structures.Multiclass()), noise(1_000_000, 100, 10)
        ),
        "Logistic(penalty=None), 20,000 × 2,000": lambda: fit(
            km.Logistic(penalty=None), noise(20_000, 2000)
        ),
        "PCA, the same": lambda: fit(km.PCA(), noise(20_000, 2000)),
        "RFE, the same": lambda: fit(km.RFE(), noise(20_000, 2000)),
        "Filter, 1,000 permutations, the same": lambda: fit(
            km.Filter(sigma=2, permutations=1000), noise(20_000, 2000)
        ),
        "Leave-one-out, SVM, 20,000": lambda: left_out(SVM, noise(20_000)),
        "Leave-one-out, KNN, 20,000": lambda: left_out(km.KNN(), noise(20_000)),
        "Leave-one-out, Ridge, 10,000": lambda: left_out(km.Ridge(kernel=RBF), noise(10_000)),
        "Sigmoid Ridge, 5,000": lambda: fit(km.Ridge(kernel=km.Sigmoid(gamma=0.5)), noise(5000)),
        "Kernel PCA, 5,000": lambda: fit(km.PCA(kernel=RBF), noise(5000)),
        "Nystroem, 4,000 components": lambda: fit(km.Nystroem(RBF, 4000), noise(5000)),
        "Mismatches, 50,000 letters": lambda: fit(
            km.SVM(kernel=km.Spectrum(k=14, mismatches=3)), dna(40, 50_000)
        ),
        "Kmers, 100,000 × 500 letters": lambda: transformed(km.Kmers(k=11), dna(100_000, 500)),
        "predict, 2M rows": lambda: functools.partial(km.fit(SVM, noise(10_000)), noise(2_000_000)),
        "gram, 15,000 × 1,000": lambda: functools.partial(km.gram, RBF, noise(15_000, 1000)),
        "read, a 500 MB CSV": lambda: read(folder / "large.csv"),
        "read, a 500 MB LIBSVM file": lambda: read(folder / "large.svm"),
    }


def interrupted(call: Call, after: float) -> float | None:
    """The delay, or None if the call ended first. Another process sends the signal, since a
    thread of this one could be kept waiting."""
    sender = subprocess.Popen(["sh", "-c", f"sleep {after}; kill -INT {os.getpid()}"])
    started = time.perf_counter()
    try:
        call(progress=False)
    except KeyboardInterrupt:
        return max(time.perf_counter() - started - after, 0.0)
    finally:
        sender.kill()
        sender.wait()
    return None


def limited(call: Call, **options: Any) -> tuple[float, str, float]:
    """The seconds past the limit, how the call ended, and the cores that it used."""
    started, used, ending = time.perf_counter(), time.process_time(), "TimeoutError"
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(TimeoutError):
        warnings.simplefilter("always")
        call(time_limit=LIMIT, progress=False, **options)
        ending = "The answer so far" if caught else "Finished"
    seconds = time.perf_counter() - started
    return max(seconds - LIMIT, 0.0), ending, (time.process_time() - used) / seconds


def main(only: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    columns = ("Call", "After Ctrl-C", "Past `time_limit`", "It gives", "Cores at `threads=1`")
    table.header("Limits", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for name, prepare in calls(Path(folder)).items():
            if only in name:
                call = prepare()
                delays = [it for at in INTERRUPTS if (it := interrupted(call, at)) is not None]
                late, ending, _ = limited(call)
                cores = limited(call, threads=1)[2]
                shown = f"{max(delays):.2f}" if delays else "Finished"
                table.row(name, shown, f"{late:.2f}", ending, f"{cores:.2f}")
