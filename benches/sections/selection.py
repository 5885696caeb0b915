"""Recursive feature elimination beside scikit-learn's, on one schedule."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benches import public, table
from benches.timing import CACHE_MB, Task, race

KEEP = 20
TIGHT = 1e-8


def _leukemia() -> list[Any]:
    return public.svmlight("leukemia/leu.gz", "leukemia/leu.t.gz")


def _task(choose: Callable[[float], Any]) -> Task:
    """Elimination magnifies the solver's tolerance, so the genes are compared at a tight one."""

    def figures(kept: Any) -> dict[str, Any]:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC

        x, y, x_test, y_test = _leukemia()
        model = make_pipeline(StandardScaler(), SVC(kernel="linear")).fit(x[:, kept], y)
        return {"kept": set(choose(TIGHT)), "accuracy": model.score(x_test[:, kept], y_test)}

    return Task(lambda: choose(1e-3), figures)


def ours() -> Task:
    import kernml as km

    x, y, *_ = _leukemia()

    def choose(tol: float) -> Any:
        rfe = km.RFE(by=km.SVM(C=1, tol=tol), keep=KEEP, step=0.1)
        return km.select(rfe, km.dataset(x, target=y), memory_mb=CACHE_MB).columns

    return _task(choose)


def theirs(bare: bool) -> Task:
    """scikit-learn's `step=0.1` is a tenth of the first width, so its RFE is called once a step.
    That fits twice a step; the bare loop fits once, as its RFE would if it had this schedule."""
    import numpy as np
    from sklearn.feature_selection import RFE
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    x, y, *_ = _leukemia()

    def choose(tol: float) -> Any:
        scaled, kept = StandardScaler().fit_transform(x), np.arange(x.shape[1])
        svc = SVC(kernel="linear", C=1, tol=tol, cache_size=CACHE_MB)
        while len(kept) > KEEP:
            size = max(len(kept) - max(len(kept) // 10, 1), KEEP)
            if bare:
                weights = svc.fit(scaled[:, kept], y).coef_[0]
                kept = np.sort(kept[np.argsort(weights**2)[-size:]])
            else:
                rfe = RFE(svc, n_features_to_select=size, step=len(kept) - size)
                kept = kept[rfe.fit(scaled[:, kept], y).support_]
        svc.fit(scaled[:, kept], y)
        return kept

    return _task(choose)


def main(only: str) -> None:
    if only not in "rfe leukemia":
        return
    timings = race(
        {
            "kernml": ours,
            "scikit-learn, a loop over SVC": partial(theirs, bare=True),
            "scikit-learn, RFE a step at a time": partial(theirs, bare=False),
        }
    )
    own, same = timings["kernml"], f"Genes as kernml's at tol {TIGHT}"
    table.header(
        "RFE on leukemia, 7,129 features to 20, a tenth at a time",
        *("Contender", "Seconds", "Ratio", "Test accuracy", same, "Peak MB"),
    )
    for name, timing in timings.items():
        shared = len(timing.figures["kept"] & own.figures["kept"])
        ratio = f"{timing.seconds / own.seconds:.1f}"
        table.row(name, timing, ratio, timing.figures["accuracy"], shared, round(timing.peak_mb))
