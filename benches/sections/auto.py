"""AutoSVM beside scikit-learn with the 11 x 10 grid of Hsu, Chang and Lin's guide."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import kernml as km
from benches import public, table
from benches.timing import CACHE_MB, CORES, Task, race

COSTS = [2.0**power for power in range(-5, 16, 2)]
GAMMAS = [2.0**power for power in range(-15, 4, 2)]
LIMIT_SECONDS = 90.0

Problem = list[Any]
"""Training x and y, then test x and y."""


def _files(*names: str) -> list[Problem]:
    return [public.svmlight(*names)]


def _outer_folds(x: Any, y: Any) -> list[Problem]:
    """For a set without a test file, every row is tested once."""
    return [[x[train], y[train], x[test], y[test]] for train, test in _folds().split(x, y)]


def _folds() -> Any:
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(5, shuffle=True, random_state=0)


def _pima() -> list[Problem]:
    cells = np.loadtxt(public.path("pima/pima.txt"), str, skiprows=1)
    return _outer_folds(cells[:, :-1].astype(float), cells[:, -1] == "positive")


def _svmguide2() -> list[Problem]:
    return _outer_folds(*public.svmlight("svmguide/svmguide2"))


WORKLOADS: dict[str, Callable[[], list[Problem]]] = {
    "svmguide1": partial(_files, "svmguide/svmguide1", "svmguide/svmguide1.t.gz"),
    "svmguide2, 5 outer folds": _svmguide2,
    "svmguide3": partial(_files, "svmguide/svmguide3.gz", "svmguide/svmguide3.t"),
    "pima, 5 outer folds": _pima,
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
    return f"{100 * right.mean():.2f}% ({right.sum()} of {len(right)})"


def _kernml(name: str) -> Task:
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


def timings(only: str = "") -> None:
    columns = ("kernml", "scikit-learn", "Ratio", "kernml accuracy", "scikit-learn accuracy")
    table.header("AutoSVM beside the guide's grid", "Data", *columns, "Peak MB")
    ratios, bound = [], ""
    for name in (name for name in WORKLOADS if only in name):
        contenders = {"ours": partial(_kernml, name), "theirs": partial(_scikit_learn, name)}
        ours, theirs = race(contenders, limit=LIMIT_SECONDS).values()
        ratios.append(theirs.seconds / ours.seconds)
        bound = "> " if theirs.stopped else bound
        ratio = f"{'> ' * theirs.stopped}{ratios[-1]:.0f}"
        accuracies = (timing.figures.get("accuracy", "stopped") for timing in (ours, theirs))
        table.row(name, ours, theirs, ratio, *accuracies, round(ours.peak_mb))
    if ratios:
        mean = f"{bound}{statistics.geometric_mean(ratios):.0f}"
        table.row("Geometric mean", "", "", mean, "", "", "")


def grid_choice() -> None:
    """The accuracy that the stopped grid would reach on usps. kernml runs the same grid on the
    same folds and scaling, and scikit-learn fits and scores the winner."""
    from sklearn.svm import SVC

    ((x, y, test_x, test_y),) = WORKLOADS["usps"]()
    data = km.dataset(_scaled("passthrough").fit_transform(x), target=y)
    grid = [km.SVM(C=C, kernel=km.Gaussian(gamma=gamma)) for C in COSTS for gamma in GAMMAS]
    best: Any = km.select(grid, data, folds=_folds().split(x, y), memory_mb=CACHE_MB).best
    model = _scaled(SVC(C=best.C, gamma=best.kernel.gamma, cache_size=CACHE_MB)).fit(x, y)
    table.header("The grid's choice on usps", "C", "gamma", "scikit-learn accuracy")
    table.row(best.C, best.kernel.gamma, _accuracy(model.predict(test_x) == test_y))


def main(only: str) -> None:
    timings(only)
    if only in "grid choice":
        grid_choice()
