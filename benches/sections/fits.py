"""Gaussian SVM fits and their predictions, beside scikit-learn and intelex."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benches import optimality, table
from benches import svm_workloads as workloads
from benches.svm_workloads import FITS, RELEASED, Arrays, Fit
from benches.timing import CACHE_MB, LONG_SECONDS, ROUNDS, Task, Timing, race

OURS = ("kernml", "kernml avx2")
RIVALS = ("intelex", "scikit-learn")


def contender(library: str, name: str) -> Task:
    return task(library, FITS[name], FITS[name].load())


def task(library: str, fit: Fit, arrays: Arrays, memory_mb: float = CACHE_MB) -> Task:
    x, y, test_x, test_y = arrays

    def figures(predict: Callable[[], Any], violation: float | None) -> dict[str, Any]:
        times: list[float] = []
        while len(times) < ROUNDS and sum(times[:1]) < LONG_SECONDS:
            started = time.perf_counter()
            predicted = predict()
            times.append(time.perf_counter() - started)
        errors = (predicted - test_y) ** 2 if fit.is_regression else predicted == test_y
        score = np.sqrt(errors.mean()) if fit.is_regression else errors.mean()
        return {"predict": statistics.median(times), "score": float(score), "violation": violation}

    if library in (*OURS, RELEASED):
        km = workloads.kernml(library)
        spec = workloads.learner(km, fit.C, fit.gamma, fit.is_regression)
        return Task(
            lambda: km.fit(spec, km.dataset(x, target=y), memory_mb=memory_mb),
            lambda model: figures(
                lambda: km.predict(model, test_x)["prediction"].to_numpy(),
                optimality.of_kernml(model, fit, x, y) if library == "kernml" else None,
            ),
        )
    given, test_x = (
        rows.astype(np.float32 if "f32" in library else np.float64) for rows in (x, test_x)
    )
    peer = workloads.peer(library, fit.is_regression, C=fit.C, gamma=fit.gamma)
    return Task(
        lambda: peer.fit(given, y),
        lambda model: figures(
            lambda: model.predict(test_x),
            optimality.of_peer(model, fit, x, y) if library in RIVALS else None,
        ),
    )


def main(only: str) -> None:
    from kernml._core import simd_level

    ours = OURS if simd_level == "avx512" else OURS[:1]
    libraries = (*ours, RELEASED, *RIVALS, "intelex f32")
    results: dict[str, dict[str, Timing]] = {}
    names = (*_ratio_names(ours), "To f32", "To 0.1.0")
    table.header(f"Fits, seconds ({simd_level})", "Data", *libraries, *names)
    for name in (name for name in FITS if only in name):
        contenders = {library: functools.partial(contender, library, name) for library in libraries}
        timings = results[name] = race(contenders, rivals=RIVALS, patience={"intelex f32": 8})
        ratios = [f"{_fastest(timings) / timings[library].seconds:.1f}" for library in ours]
        ratios += [timings[other].over(timings["kernml"]) for other in ("intelex f32", RELEASED)]
        table.row(name, *timings.values(), *ratios)
    if not results:
        return
    for library in ours:
        ratios = [_fastest(timings) / timings[library].seconds for timings in results.values()]
        print(
            f"\nGeometric mean of the ratios for {library}: {statistics.geometric_mean(ratios):.1f}"
        )
    _print_checks(results)
    _print_predictions(results, libraries, ours)


def _ratio_names(ours: tuple[str, ...]) -> tuple[str, ...]:
    return ("Ratio", "Ratio with AVX2")[: len(ours)]


def _fastest(timings: dict[str, Timing]) -> float:
    return min(timings[rival].seconds for rival in RIVALS)


def _print_predictions(
    results: dict[str, dict[str, Timing]], libraries: tuple[str, ...], ours: tuple[str, ...]
) -> None:
    table.header("Predictions, seconds", "Data", *libraries, *_ratio_names(ours), "To f32")
    for name, timings in results.items():
        seconds = {library: timing.figures.get("predict") for library, timing in timings.items()}
        fastest = min(seconds[rival] for rival in RIVALS if seconds[rival] is not None)
        cells = ["" if value is None else f"{value:.3g}" for value in seconds.values()]
        cells += [f"{fastest / seconds[library]:.1f}" for library in ours]
        f32 = seconds["intelex f32"]
        table.row(name, *cells, "" if f32 is None else f"{f32 / seconds['kernml']:.1f}")


def _print_checks(results: dict[str, dict[str, Timing]]) -> None:
    table.header("kernml / the fastest peer", "Data", "Test score", "KKT violation", "Peak MB")
    for name, timings in results.items():
        finished = [timings[rival] for rival in RIVALS if not timings[rival].stopped]
        both = timings["kernml"], min(finished, key=lambda timing: timing.seconds)
        table.row(
            name,
            " / ".join(f"{timing.figures['score']:.4f}" for timing in both),
            " / ".join(f"{timing.figures['violation']:.1e}" for timing in both),
            " / ".join(f"{timing.peak_mb:,.0f}" for timing in both),
        )
