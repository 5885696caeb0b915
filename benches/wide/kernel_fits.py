"""Fits and searches of the kernel machines. Every library has a 2,000 MB cache and `tol` 1e-3."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import model_selection, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearnex import svm as intelex

import kernml as km
from benches.timing import CACHE_MB, CORES
from benches.wide.case import Case, Contest, clusters, embeddings, frame, row_counts, table, varied

GAMMA = 0.05
SMOOTH = km.Gaussian(gamma=GAMMA)
MOST_FOR_SCIKIT_LEARN = 3000
"""Rows. Past this it is far behind intelex, and is run only where intelex has no such learner."""


def two(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x, value = table(rows, varied(20))
    return x, np.argsort(np.argsort(value)) * 2 // rows


def numbers(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return table(rows, varied(20))


def embedded(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x, value = embeddings(rows, varied(384))
    return x * 4, (value > 0).astype(np.int64)


def ten(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return clusters(rows, varied(20), 10)


def peers(name: str, rows: int, **settings: Any) -> dict[str, Any]:
    kinds = {"scikit-learn": getattr(svm, name), "intelex": getattr(intelex, name, None)}
    if kinds["intelex"] and rows > MOST_FOR_SCIKIT_LEARN:
        del kinds["scikit-learn"]
    settings = {"gamma": GAMMA, "cache_size": CACHE_MB} | settings
    return {peer: kind(**settings) for peer, kind in kinds.items() if kind}


def support_size(model: Any) -> float:
    return len(model.support if isinstance(model, km.Model) else model.support_)


def fits(learner: Any, name: str, settings: Any, make: Any, rows: int, way: str) -> Contest:
    x, y = make(rows)
    given, y = frame(x) if way == "frame" else x, None if learner.task == "one_class" else y
    rivals = peers(name, rows, **settings)
    calls = {peer: functools.partial(it.fit, given, y) for peer, it in rivals.items()}
    if "intelex" in rivals and way == "array" and x.dtype == np.float64:
        calls["intelex f32"] = functools.partial(rivals["intelex"].fit, x.astype(np.float32), y)
    return Contest(lambda: km.fit(learner, km.dataset(given, target=y)), calls, support_size)


def with_folds(ours: Callable[[Any], Any], theirs: Callable[..., Any], rows: int) -> Contest:
    x, y = two(rows)
    # Worker processes cost more than they save on little data, and intelex has its own threads.
    jobs = {"scikit-learn": CORES if rows > 100 else None}
    calls = {
        peer: functools.partial(theirs, it, x, y, jobs.get(peer))
        for peer, it in peers("SVC", rows).items()
    }
    return Contest(lambda: ours(km.dataset(x, target=y)), calls)


FOLDED: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "cross_validate of SVM": (
        lambda data: km.cross_validate(km.SVM(kernel=SMOOTH), data).scores,
        lambda it, x, y, jobs: model_selection.cross_val_score(it, x, y, n_jobs=jobs),
    ),
    "select among 3 SVMs": (
        lambda data: km.select([km.SVM(kernel=SMOOTH, C=c) for c in (0.1, 1, 10)], data),
        lambda it, x, y, jobs: model_selection.GridSearchCV(
            it, {"C": [0.1, 1, 10]}, n_jobs=jobs
        ).fit(x, y),
    ),
    "Calibrated SVM": (
        lambda data: km.fit(km.Calibrated(km.SVM(kernel=SMOOTH)), data),
        lambda it, x, y, jobs: CalibratedClassifierCV(it, ensemble=False, n_jobs=jobs).fit(x, y),
    ),
}


def cases() -> Iterator[Case]:
    cubic = km.Polynomial(degree=3, gamma=GAMMA)
    works = [
        ("SVM", km.SVM(kernel=SMOOTH), "SVC", {}, two, "array"),
        ("SVM", km.SVM(kernel=SMOOTH), "SVC", {}, two, "frame"),
        ("SVM of f32 embeddings", km.SVM(kernel=SMOOTH), "SVC", {}, embedded, "array"),
        ("SVM, 10 classes", km.SVM(kernel=SMOOTH), "SVC", {}, ten, "array"),
        (
            "SVM, polynomial",
            km.SVM(kernel=cubic),
            "SVC",
            {"kernel": "poly", "coef0": 1},
            two,
            "array",
        ),
        ("NuSVM", km.NuSVM(kernel=SMOOTH, nu=0.5), "NuSVC", {}, two, "array"),
        ("SVR", km.SVR(kernel=SMOOTH, C=1, epsilon=0.1), "SVR", {}, numbers, "array"),
        ("NuSVR", km.NuSVR(kernel=SMOOTH, C=1, nu=0.5), "NuSVR", {}, numbers, "array"),
        (
            "OneClassSVM",
            km.OneClassSVM(kernel=SMOOTH, nu=0.1),
            "OneClassSVM",
            {"nu": 0.1},
            two,
            "array",
        ),
    ]
    for work, learner, name, settings, make, way in works:
        for rows in row_counts(800):
            prepare = functools.partial(fits, learner, name, settings, make, rows, way)
            yield Case(f"Fit: {work}", f"{rows:,} × {make(30)[0].shape[1]}", way, prepare)
    for work, (ours, theirs) in FOLDED.items():
        for rows in row_counts(400):
            prepare = functools.partial(with_folds, ours, theirs, rows)
            yield Case(work, f"{rows:,} × {varied(20)}", "array", prepare)
