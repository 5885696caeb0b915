"""The one-class SVM, a calibrated SVM, KNN and kernel ridge on usps, beside scikit-learn."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benches import public, table
from benches.timing import CACHE_MB, CORES, Task, race

GAMMA = 0.01
ALPHAS = np.logspace(-3, 1.5, 10).tolist()
FOLDS = 5


def one_class(library: str, x: Any, y: Any, test_x: Any, test_y: Any) -> Task:
    if library == "kernml":
        km, kernel = _kernml()
        spec = km.OneClassSVM(nu=0.1, kernel=kernel)
        return Task(
            lambda: km.fit(spec, km.dataset(x), memory_mb=CACHE_MB),
            lambda model: {"inliers": model(test_x)["prediction"].mean()},
        )
    from sklearn.svm import OneClassSVM

    peer = OneClassSVM(nu=0.1, gamma=GAMMA, cache_size=CACHE_MB)
    return Task(lambda: peer.fit(x), lambda model: {"inliers": (model.predict(test_x) > 0).mean()})


def calibrated(library: str, x: Any, y: Any, test_x: Any, test_y: Any) -> Task:
    def log_loss(shares: Any) -> dict[str, float]:
        codes = np.searchsorted(np.unique(y), test_y)
        return {"log loss": -np.log(shares[np.arange(len(codes)), codes]).mean()}

    if library == "kernml":
        km, kernel = _kernml()
        spec = km.Calibrated(km.SVM(C=10, kernel=kernel))
        return Task(
            lambda: km.fit(spec, km.dataset(x, target=y), memory_mb=CACHE_MB),
            lambda model: log_loss(model(test_x).select("^probability_.*$").to_numpy()),
        )
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.svm import SVC

    peer = SVC(C=10, gamma=GAMMA, cache_size=CACHE_MB)
    if library == "scikit-learn":
        peer = CalibratedClassifierCV(peer, ensemble=False, n_jobs=CORES)
    else:
        peer.set_params(probability=True)
    return Task(lambda: peer.fit(x, y), lambda model: log_loss(model.predict_proba(test_x)))


def neighbours(library: str, x: Any, y: Any, test_x: Any, test_y: Any) -> Task:
    def accuracy(predicted: Any) -> dict[str, float]:
        return {"accuracy": (np.asarray(predicted) == test_y).mean()}

    if library == "kernml":
        km, kernel = _kernml()
        spec = km.KNN(k=3, kernel=kernel)
        return Task(lambda: km.fit(spec, km.dataset(x, target=y))(test_x)["prediction"], accuracy)
    from sklearn.neighbors import KNeighborsClassifier

    peer = KNeighborsClassifier(3, n_jobs=CORES)
    return Task(lambda: peer.fit(x, y).predict(test_x), accuracy)


def ridge(
    library: str, x: Any, y: Any, test_x: Any, test_y: Any, *, search: bool, digits: bool
) -> Task:
    """Odd against even as a number, or with `digits` a score for each of the ten classes."""
    labels, odd = np.unique(y), 2 * (y % 2) - 1.0
    if library == "kernml":
        km, kernel = _kernml()
        grid = [
            (km.RidgeClassifier if digits else km.Ridge)(alpha=it, kernel=kernel) for it in ALPHAS
        ]
        spec = km.Search(grid, folds=FOLDS) if search else grid[4]
        return Task(
            lambda: km.fit(spec, km.dataset(x, target=y if digits else odd), memory_mb=CACHE_MB),
            lambda model: _ridge_accuracy(model(test_x)["prediction"].to_numpy(), test_y, digits),
        )
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV, KFold

    peer = KernelRidge(alpha=ALPHAS[4], kernel="rbf", gamma=GAMMA)
    if search:
        folds = KFold(FOLDS, shuffle=True, random_state=0)
        peer = GridSearchCV(peer, {"alpha": ALPHAS}, cv=folds, n_jobs=CORES)
    target = 2.0 * (y[:, None] == labels) - 1 if digits else odd

    def check(model: Any) -> dict[str, float]:
        scores = model.predict(test_x)
        return _ridge_accuracy(labels[scores.argmax(axis=1)] if digits else scores, test_y, digits)

    return Task(lambda: peer.fit(x, target), check)


def _ridge_accuracy(predicted: Any, test_y: Any, digits: bool) -> dict[str, float]:
    return {"accuracy": (predicted == test_y if digits else (predicted > 0) == test_y % 2).mean()}


def _kernml() -> tuple[Any, Any]:
    import kernml as km

    return km, km.Gaussian(gamma=GAMMA)


WORKLOADS: dict[str, Callable[..., Task]] = {
    "one-class SVM": one_class,
    "calibrated SVM": calibrated,
    "KNN, fit and predict": neighbours,
    "kernel ridge": functools.partial(ridge, search=False, digits=False),
    "ten alphas, one target": functools.partial(ridge, search=True, digits=False),
    "ten alphas, ten classes": functools.partial(ridge, search=True, digits=True),
}


def contender(library: str, name: str) -> Task:
    return WORKLOADS[name](library, *public.svmlight("usps/usps.gz", "usps/usps.t.gz"))


def main(only: str) -> None:
    columns = ("kernml", "scikit-learn", "Ratio", "On the test rows (kernml / scikit-learn)")
    table.header("Other learners on usps", "Workload", *columns, "Peak MB")
    for name in (name for name in WORKLOADS if only in name):
        rivals = ("scikit-learn", "probability=True")[: 1 + (name == "calibrated SVM")]
        contenders = {it: functools.partial(contender, it, name) for it in ("kernml", *rivals)}
        timings = race(contenders, rivals=rivals)
        finished = (timings[rival] for rival in rivals if not timings[rival].stopped)
        ours, theirs = timings["kernml"], min(finished, key=lambda timing: timing.seconds)
        ((figure, value),) = ours.figures.items()
        table.row(
            name,
            ours,
            theirs,
            f"{theirs.seconds / ours.seconds:.1f}",
            f"{figure} {value:.4f} / {theirs.figures[figure]:.4f}",
            f"{ours.peak_mb:.0f} / {theirs.peak_mb:.0f}",
        )
