"""AutoSVM beside its released version, and beside the grid of Hsu, Chang and Lin's guide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benches import public, table
from benches.svm_workloads import RELEASED, kernml
from benches.timing import CACHE_MB, CORES, Task, race

COSTS = [2.0**power for power in range(-5, 16, 2)]
GAMMAS = [2.0**power for power in range(-15, 4, 2)]
LIMIT_SECONDS = 60.0

Problem = list[Any]
"""Training x and y, then test x and y."""


def _files(*names: str) -> list[Problem]:
    return [public.svmlight(*names)]


def _outer_folds(x: Any, y: Any) -> list[Problem]:
    """For a set without a test file of any size, every row is tested five times."""
    from sklearn.model_selection import RepeatedStratifiedKFold

    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=5, random_state=0).split(x, y)
    return [[x[train], y[train], x[test], y[test]] for train, test in folds]


def _folds() -> Any:
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(5, shuffle=True, random_state=0)


def _pima() -> list[Problem]:
    cells = np.loadtxt(public.path("pima/pima.txt"), str, skiprows=1)
    return _outer_folds(cells[:, :-1].astype(float), cells[:, -1] == "positive")


def _folds_of(name: str) -> list[Problem]:
    return _outer_folds(*public.svmlight(name))


WORKLOADS: dict[str, Callable[[], list[Problem]]] = {
    "svmguide1": partial(_files, "svmguide/svmguide1", "svmguide/svmguide1.t.gz"),
    "svmguide2, 5 x 5 folds": partial(_folds_of, "svmguide/svmguide2"),
    "svmguide3, 5 x 5 folds": partial(_folds_of, "svmguide/svmguide3.gz"),
    "pima, 5 x 5 folds": _pima,
    "usps": partial(_files, "usps/usps.gz", "usps/usps.t.gz"),
}


def _task(name: str, fit: Callable[[Any, Any], Any], predict: Callable[[Any, Any], Any]) -> Task:
    problems = WORKLOADS[name]()

    def check(models: list[Any]) -> dict[str, Any]:
        pairs = zip(models, problems, strict=True)
        right = np.concatenate([predict(model, x) == y for model, (_, _, x, y) in pairs])
        return {"accuracy": _accuracy(right)}

    return Task(lambda: [fit(x, y) for x, y, _, _ in problems], check)


def _accuracy(right: Any) -> str:
    return f"{right.mean():.2%}"


def _kernml(library: str, name: str) -> Task:
    km = kernml(library)
    return _task(
        name,
        lambda x, y: km.fit(km.AutoSVM(), km.dataset(x, target=y), memory_mb=CACHE_MB),
        lambda model, x: model(x)["prediction"].to_numpy(),
    )


def _scaled(learner: Any) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler

    return make_pipeline(MinMaxScaler((-1, 1)), learner)


def _scikit_learn(name: str) -> Task:
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    def fit(x: Any, y: Any) -> Any:
        grid = {"C": COSTS, "gamma": GAMMAS}
        search = GridSearchCV(SVC(cache_size=CACHE_MB), grid, cv=_folds(), n_jobs=CORES)
        return _scaled(search).fit(x, y)

    # Starts its worker processes, so that their start is not timed.
    fit(np.arange(10.0)[:, None], np.arange(10) % 2)
    return _task(name, fit, lambda model, x: model.predict(x))


def main(only: str) -> None:
    names = ("kernml", RELEASED, "scikit-learn")
    table.header("AutoSVM on vectors", "Data", *names, *(f"Accuracy of {it}" for it in names))
    for name in (name for name in WORKLOADS if only in name):
        contenders = {library: partial(_kernml, library, name) for library in names[:2]}
        contenders[names[2]] = partial(_scikit_learn, name)
        timings = race(contenders, limit=LIMIT_SECONDS).values()
        table.row(name, *timings, *(it.figures.get("accuracy", "stopped") for it in timings))
