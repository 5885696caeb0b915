"""Grid searches and leave-one-out, beside scikit-learn and intelex."""

import functools
import statistics
from typing import Any

import numpy as np

from benches import svm_workloads as workloads
from benches import table
from benches.svm_workloads import GRIDS, RELEASED
from benches.timing import CACHE_MB, CORES, Task, race

RIVALS = ("scikit-learn", "intelex")
SAMPLED_FOLDS = 100


def _folds(y: Any, is_regression: bool) -> list[Any]:
    from sklearn.model_selection import KFold, StratifiedKFold

    kind = KFold if is_regression else StratifiedKFold
    return list(kind(5, shuffle=True, random_state=0).split(y, y))


def _jobs(library: str) -> int | None:
    # intelex runs each fit on all cores by itself.
    return CORES if library == "scikit-learn" else None


def search(library: str, name: str) -> Task:
    grid = GRIDS[name]
    x, y = grid.load()
    folds = _folds(y, grid.is_regression)
    if library.startswith("kernml"):
        km = workloads.kernml(library)
        pairs = [(C, gamma) for C in grid.Cs for gamma in grid.gammas]
        candidates = [workloads.learner(km, *pair, grid.is_regression) for pair in pairs]
        if grid.standardizes:
            candidates = [km.chain(km.Standardize(), learner) for learner in candidates]
        return Task(
            lambda: km.select(candidates, km.dataset(x, target=y), folds=folds, memory_mb=CACHE_MB),
            lambda model: {"score": model.selection_score},
        )
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    steps = [("scale", StandardScaler())] if grid.standardizes else []
    peer = GridSearchCV(
        Pipeline([*steps, ("svm", workloads.peer(library, grid.is_regression))]),
        {"svm__C": grid.Cs, "svm__gamma": grid.gammas},
        scoring="neg_root_mean_squared_error" if grid.is_regression else "accuracy",
        cv=folds,
        n_jobs=_jobs(library),
    )
    return Task(lambda: peer.fit(x, y), lambda model: {"score": abs(model.best_score_)})


def leave_one_out(library: str) -> Task:
    x, y = workloads.svmguide1()
    if library.startswith("kernml"):
        km = workloads.kernml(library)
        spec, folds = workloads.learner(km, 2, 2), km.LeaveOneOut()
        return Task(
            lambda: km.cross_validate(spec, km.dataset(x, target=y), folds=folds).scores.accuracy,
            lambda accuracy: {"score": accuracy},
        )
    from sklearn.model_selection import cross_val_score

    rows = np.arange(len(y))
    sample = np.random.default_rng(0).choice(rows, SAMPLED_FOLDS, replace=False)
    folds = [(np.delete(rows, row), [row]) for row in sample]
    peer = workloads.peer(library, C=2, gamma=2)
    return Task(lambda: cross_val_score(peer, x, y, cv=folds, n_jobs=_jobs(library)))


def main(only: str) -> None:
    from kernml._core import simd_level

    ours = ("kernml", "kernml avx2") if simd_level == "avx512" else ("kernml",)
    libraries, ratios = (*ours, RELEASED, *RIVALS), ("Ratio", "Ratio with AVX2")[: len(ours)]
    scores = ("Best score", "The peer's", "Peak MB")
    columns = ("Data", "Cs × gammas", *libraries, *ratios, "To 0.1.0", *scores)
    gains = []
    table.header(f"Searches, seconds ({simd_level})", *columns)
    for name in (name for name in GRIDS if only in name):
        contenders = {library: functools.partial(search, library, name) for library in libraries}
        timings = race(
            contenders, rivals=RIVALS, patience=dict.fromkeys(RIVALS, GRIDS[name].patience)
        )
        fastest = min((timings[rival] for rival in RIVALS), key=lambda t: (t.seconds, t.stopped))
        gains.append(timings[RELEASED].seconds / timings["kernml"].seconds)
        table.row(
            name,
            f"{len(GRIDS[name].Cs)} × {len(GRIDS[name].gammas)}",
            *timings.values(),
            *(fastest.over(timings[library]) for library in ours),
            timings[RELEASED].over(timings["kernml"]),
            *(
                "" if it.stopped else f"{it.figures['score']:.4f}"
                for it in (timings["kernml"], fastest)
            ),
            f"{timings['kernml'].peak_mb:.0f}",
        )
    if only in "leave-one-out":
        timings = race(
            {library: functools.partial(leave_one_out, library) for library in libraries}
        )
        factor = len(workloads.svmguide1()[1]) / SAMPLED_FOLDS
        estimates = [timings[rival].seconds * factor for rival in RIVALS]
        table.row(
            "svmguide1, leave-one-out",
            "1 × 1",
            *(timings[library] for library in (*ours, RELEASED)),
            *(f"{seconds:.3g}" for seconds in estimates),
            *(f"{min(estimates) / timings[library].seconds:.0f}" for library in ours),
            timings[RELEASED].over(timings["kernml"]),
            f"{timings['kernml'].figures['score']:.4f}",
            "",
            f"{timings['kernml'].peak_mb:.0f}",
        )
    if gains:
        print(f"\nGeometric mean of the grids' To 0.1.0: {statistics.geometric_mean(gains):.2f}")
