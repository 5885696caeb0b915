"""Linear solvers beside LIBLINEAR, and the linear kernel on unscaled data beside scikit-learn."""

import functools
import multiprocessing
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benches import public, table
from benches.timing import ROUNDS, Task, measured, race

SOLVERS = {"squared hinge": (2, 1), "hinge": (3,), "logistic": (0, 7)}
"""LIBLINEAR's numbers for each loss's solvers."""
TOLERANCES = (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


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


def compare(name: str, loss: str, x: Any, y: Any, problem: Any) -> float:
    from liblinear.liblinearutil import parameter, train

    import kernml as km

    data = km.dataset(x, target=y)
    spec: Any = km.Logistic() if loss == "logistic" else km.LinearSVM(loss=loss.replace(" ", "_"))

    def ours(**options: Any) -> Callable[[], Any]:
        learner = replace(spec, **options)
        if loss == "logistic" and len(np.unique(y)) > 2:
            learner = km.OneVsRest(learner)
        return functools.partial(km.fit, learner, data, progress=False)

    peers = {
        solver: functools.partial(train, problem, parameter(f"-s {solver} -c 1 -B 1 -q"))
        for solver in SOLVERS[loss]
    }
    solver = fastest(peers)
    model, first, _ = measured(peers[solver])
    goal = peer_objective(loss, x, y, model)
    for tol in TOLERANCES:
        reached = our_objective(loss, x, y, ours(intercept="penalized", tol=tol)())
        if reached <= goal:
            break
    runs = [ours(intercept="penalized", tol=tol), ours(tol=tol), ours(intercept="penalized")]
    peer_times, rounds = [first], []
    for number in range(ROUNDS):
        if number:
            peer_times.append(measured(peers[solver])[1])
        rounds.append([measured(run)[1:] for run in runs])
    peer = statistics.median(peer_times)
    matched, free, default = np.median(rounds, axis=0)[:, 0]
    table.row(
        name,
        loss,
        f"{peer:.3g} (-s {solver})",
        f"{matched:.3g} ({tol:g})",
        f"{peer / matched:.1f}",
        f"{free / matched:.2f}",
        f"{default:.3g}",
        f"{goal:.7g}",
        f"{reached:.7g}",
        f"{np.max(rounds, axis=0)[0, 1]:.0f}",
    )
    return float(peer / matched)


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
        "Linear solvers: seconds to LIBLINEAR's objective",
        *("Data", "Loss", "LIBLINEAR", "kernml (tol)", "Ratio", "Free intercept, times that"),
        *("Default tol", "LIBLINEAR's objective", "kernml's", "Peak MB"),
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
        table.header("SVM(C=10) on raw Pima", "Library", "Seconds", "Objective", "Ratio")
        for library, timing in timings.items():
            ratio = timing.seconds / timings["kernml"].seconds
            table.row(library, timing, f"{timing.figures['objective']:.3f}", f"{ratio:.0f}")
