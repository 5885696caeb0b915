"""Time and peak memory at n and 10n rows, for exact kernels and the routes past them."""

import functools
from typing import Any

import numpy as np

from benches import svm_workloads, table
from benches.timing import CACHE_MB, Task, Timing, race

SPARSE_WIDTH, SPARSE_ENTRIES = 100_000, 12
COMPONENTS, GAMMA = 1000, 0.1
TEST_ROWS = 20_000


def sparse_rows(count: int, seed: int) -> tuple[Any, Any]:
    """Like text: a few common features and many rare ones, with noisy linear labels."""
    from scipy.sparse import csr_array

    random, entries = np.random.default_rng(seed), count * SPARSE_ENTRIES
    columns = (SPARSE_WIDTH * random.random(entries) ** 3).astype(np.int32)
    starts = np.arange(count + 1, dtype=np.int32) * SPARSE_ENTRIES
    parts = (np.full(entries, SPARSE_ENTRIES**-0.5), columns, starts)
    x = csr_array(parts, shape=(count, SPARSE_WIDTH))
    x.sum_duplicates()
    truth = np.random.default_rng(0).normal(size=SPARSE_WIDTH)
    return x, x @ truth + random.normal(0, 0.3, count) > 0


def curved_rows(count: int, seed: int) -> tuple[Any, Any]:
    """Ten Gaussian features, with noisy labels that no plane follows."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 10))
    truth = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + (x[:, 3] ** 2 - 1) / 2
    return x, truth + random.normal(0, 0.2, count) > 0


def exact(library: str, count: int) -> Task:
    """The Gaussian SVM on the first rows of Fashion-MNIST."""
    x, y, test_x, test_y = svm_workloads.fashion(count)
    if library == "kernml":
        km = svm_workloads.kernml(library)
        spec = svm_workloads.learner(km, 10, 0.02)
        return Task(
            lambda: km.fit(spec, km.dataset(x, target=y), memory_mb=CACHE_MB, progress=False),
            lambda model: {"accuracy": (model(test_x)["prediction"].to_numpy() == test_y).mean()},
        )
    peer = svm_workloads.peer(library, C=10, gamma=0.02)
    return Task(lambda: peer.fit(x, y), lambda model: {"accuracy": model.score(test_x, test_y)})


def contender(library: str, route: str, count: int) -> Task:
    if route == "exact":
        return exact(library, count)
    generate = sparse_rows if route == "sparse" else curved_rows
    (x, y), (test_x, test_y) = generate(count, 1), generate(TEST_ROWS, 2)
    if library == "kernml":
        import kernml as km

        spec: Any = km.LinearSVM()
        if route == "nystroem":
            spec = km.chain(km.Nystroem(km.Gaussian(gamma=GAMMA), COMPONENTS), spec)
        return Task(
            lambda: km.fit(spec, km.dataset(x, target=y), memory_mb=CACHE_MB, progress=False),
            lambda model: {"accuracy": (model(test_x)["prediction"].to_numpy() == test_y).mean()},
        )
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    peer = make_pipeline(
        Nystroem(gamma=GAMMA, n_components=COMPONENTS, random_state=0), LinearSVC()
    )
    return Task(lambda: peer.fit(x, y), lambda model: {"accuracy": model.score(test_x, test_y)})


def _row(route: str, count: int, library: str, timing: Timing, ours: Timing) -> None:
    figures = ("", "")
    if not timing.stopped:
        figures = f"{timing.peak_mb:,.0f}", f"{timing.figures['accuracy']:.4f}"
    ratio = "" if timing is ours else timing.over(ours)
    table.row(route, f"{count:,}", library, timing, *figures, ratio)


WORKLOADS = (
    ("exact", 6_000, ("kernml", "intelex")),
    ("exact", 60_000, ("kernml", "intelex")),
    ("sparse", 500_000, ("kernml",)),
    ("sparse", 5_000_000, ("kernml",)),
    ("nystroem", 200_000, ("kernml", "scikit-learn")),
    ("nystroem", 2_000_000, ("kernml",)),
)


def main(only: str) -> None:
    table.header("Scale", "Route", "Rows", "Library", "Seconds", "Peak MB", "Accuracy", "Ratio")
    for route, count, libraries in WORKLOADS:
        if only in f"{route} {count} rows":
            contenders = {it: functools.partial(contender, it, route, count) for it in libraries}
            timings = race(contenders, patience={"intelex": 6})
            for library, timing in timings.items():
                _row(route, count, library, timing, timings["kernml"])
