"""Linear solvers beside LIBLINEAR, and the linear kernel on unscaled data beside scikit-learn."""

import functools
import multiprocessing
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from benches import public, table
from benches.timing import ROUNDS, Task, measured, race

SOLVERS = {"squared hinge": (2, 1), "hinge": (3,), "logistic": (0, 7)}
"""LIBLINEAR's numbers for each loss's solvers."""


def news20() -> list[Any]:
    from sklearn.preprocessing import normalize

    x, y = public.svmlight("news20/news20.gz", dense=False)
    return [normalize(x.log1p()), y]


def fashion() -> list[Any]:
    x, y = public.images(public.FASHION, "train")
    return [x, y % 2]


DATA: dict[str, Callable[[], list[Any]]] = {
    "news20": news20,
    "a9a": lambda: public.svmlight("a9a/a9a.gz", dense=False),
    "cod-rna": lambda: public.svmlight("cod-rna/cod-rna.scale.gz"),
    "fashion": fashion,
}


def objective(loss: str, x: Any, y: Any, weights: Any, positives: Any) -> float:
    """Over all classes against the rest, at C 1. Each row of `weights` ends in its intercept."""
    scores = x @ weights[:, :-1].T + weights[:, -1]
    margins = np.where(y[:, None] == positives, scores, -scores)
    losses = np.logaddexp(0, -margins) if loss == "logistic" else np.maximum(1 - margins, 0)
    return float((losses ** (2 if loss == "squared hinge" else 1)).sum() + (weights**2).sum() / 2)


def peer_objective(loss: str, x: Any, y: Any, model: Any) -> float:
    labels = model.get_labels()
    count = 1 if len(labels) == 2 else len(labels)
    weights = np.ctypeslib.as_array(model.w, (x.shape[1] + 1, count)).T
    return objective(loss, x, y, weights, labels[:count])


def our_objective(loss: str, x: Any, y: Any, model: Any) -> float:
    members = model.members if len(np.unique(y)) > 2 else [model]
    weights = np.array([[*member.weights, member.intercept] for member in members])
    return objective(loss, x, y, weights, np.unique(y)[-len(members) :])


def fastest(runs: dict[int, Callable[[], Any]]) -> int:
    """Tries each in a child process, which is stopped once it is clearly not the fastest."""
    best, least = next(iter(runs)), None
    for solver, run in runs.items() if len(runs) > 1 else ():
        reader, writer = multiprocessing.Pipe()
        send = functools.partial(lambda run, pipe: pipe.send(measured(run)[1]), run, writer)
        child = multiprocessing.get_context("fork").Process(target=send)
        child.start()
        if reader.poll(least and 1.2 * least + 0.1):
            seconds = reader.recv()
            if least is None or seconds < least:
                best, least = solver, seconds
        child.kill()
        child.join()
    return best


def fit(loss: str, x: Any, y: Any, intercept: Any = "penalized") -> Callable[[], Any]:
    """kernml's fit at its default `tol`. A penalised intercept makes it LIBLINEAR's problem."""
    import kernml as km

    if loss != "logistic":
        learner: Any = km.LinearSVM(loss=loss.replace(" ", "_"), intercept=intercept)
    elif len(np.unique(y)) > 2:
        learner = km.OneVsRest(km.Logistic(intercept=intercept))
    else:
        learner = km.Logistic(intercept=intercept)
    return lambda: km.fit(learner, km.dataset(x, target=y), progress=False)


def compare(name: str, loss: str, x: Any, y: Any, problem: Any) -> float:
    from liblinear.liblinearutil import parameter, train

    peers = {
        solver: functools.partial(train, problem, parameter(f"-s {solver} -c 1 -B 1 -q"))
        for solver in SOLVERS[loss]
    }
    runs = peers[fastest(peers)], fit(loss, x, y), fit(loss, x, y, intercept=True)
    rounds = [[measured(run) for run in runs] for _ in range(ROUNDS)]
    peer, ours, free = np.median([[seconds for _, seconds, _ in it] for it in rounds], axis=0)
    (peer_model, _, _), (model, _, peak_mb), _ = rounds[0]
    table.row(
        name,
        loss,
        f"{peer:.3g}",
        f"{ours:.3g}",
        f"{peer / ours:.1f}",
        f"{peer_objective(loss, x, y, peer_model):.2f}",
        f"{our_objective(loss, x, y, model):.2f}",
        f"{free:.3g}",
        f"{peak_mb:.0f}",
    )
    return float(peer / ours)


def raw_pima(library: str) -> Task:
    import polars as pl

    frame = pl.read_csv(public.path("pima/pima.txt"), separator="\t")
    x = frame.drop("diabete").to_numpy()
    signs = np.where(frame["diabete"].to_numpy() == "positive", 1, -1)

    def primal(weights: Any, intercept: Any) -> dict[str, float]:
        losses = np.maximum(1 - signs * (x @ weights + intercept), 0)
        return {"objective": float(weights @ weights / 2 + 10 * losses.sum())}

    if library == "kernml":
        import kernml as km

        return Task(
            lambda: km.fit(km.SVM(C=10), km.dataset(x, target=signs)),
            lambda model: primal(model.weights, model.intercept),
        )
    from sklearn.svm import SVC

    return Task(
        lambda: SVC(C=10, kernel="linear").fit(x, signs),
        lambda model: primal(model.coef_[0], model.intercept_),
    )


def main(only: str) -> None:
    from liblinear.liblinearutil import problem
    from scipy.sparse import csr_matrix

    ratios = []
    table.header(
        "Linear solvers at their default tolerances, seconds",
        *("Data", "Loss", "LIBLINEAR", "kernml", "Ratio", "LIBLINEAR's objective", "kernml's"),
        *("kernml with a free intercept", "Peak MB"),
    )
    for name in (name for name in DATA if only in name):
        x, y = DATA[name]()
        loaded = problem(y.astype(np.float64), csr_matrix(x), bias=1)
        ratios += [compare(name, loss, x, y, loaded) for loss in SOLVERS]
    if ratios:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")
    if only in "pima":
        libraries = ("kernml", "scikit-learn")
        timings = race({library: functools.partial(raw_pima, library) for library in libraries})
        table.header("SVM(C=10) on raw Pima", "Library", "Seconds", "Objective")
        for library, timing in timings.items():
            table.row(library, timing, f"{timing.figures['objective']:.3f}")
