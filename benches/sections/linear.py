"""Linear solvers beside LIBLINEAR's multi-core build, and the linear kernel on unscaled data."""

import functools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benches import public, table
from benches.timing import CORES, ROUNDS, Task, measured, race

MULTICORE = Path(os.environ.get("KERNML_LIBLINEAR", Path(sys.prefix, "liblinear-multicore")))
"""Where `make bench` installs it, apart from liblinear-official, whose import name it takes."""
SERIAL_SOLVERS = (7,)
PAUSE_SECONDS = 0.05
"""OpenMP's threads spin after a call, and would slow the next contender."""


class Form(NamedTuple):
    loss: str
    solvers: tuple[int, ...]
    """LIBLINEAR's numbers for them."""
    penalty: str = "l2"
    C: float = 1.0


L2 = Form("squared hinge", (2, 1)), Form("hinge", (3,)), Form("logistic", (0, 7))
L1 = Form("squared hinge", (5,), "l1"), Form("logistic", (6,), "l1", 10.0)


def news20() -> list[Any]:
    from sklearn.preprocessing import normalize

    x, y = public.svmlight("news20/news20.gz", dense=False)
    return [normalize(x.log1p()), y]


def fashion() -> list[Any]:
    x, y = public.images(public.FASHION, "train")
    return [x, y % 2]


def news20_halves() -> list[Any]:
    x, y = news20()
    return [x, (y > np.median(np.unique(y))).astype(np.int64)]


DATA: dict[str, tuple[Callable[[], list[Any]], tuple[Form, ...]]] = {
    "news20": (news20, L2),
    "news20, two halves": (news20_halves, L1),
    "a9a": (lambda: public.svmlight("a9a/a9a.gz", dense=False), L2),
    "cod-rna": (lambda: public.svmlight("cod-rna/cod-rna.scale.gz"), L2),
    "fashion": (fashion, L2),
}


def objective(form: Form, x: Any, y: Any, weights: Any, positives: Any) -> float:
    """Over all classes against the rest. Each row of `weights` ends in its intercept."""
    scores = x @ weights[:, :-1].T + weights[:, -1]
    margins = np.where(y[:, None] == positives, scores, -scores)
    losses = np.logaddexp(0, -margins) if form.loss == "logistic" else np.maximum(1 - margins, 0)
    penalty = np.abs(weights).sum() if form.penalty == "l1" else (weights**2).sum() / 2
    return float(form.C * (losses ** (2 if form.loss == "squared hinge" else 1)).sum() + penalty)


def peer_objective(form: Form, x: Any, y: Any, model: Any) -> float:
    labels = model.get_labels()
    count = 1 if len(labels) == 2 else len(labels)
    weights = np.ctypeslib.as_array(model.w, (x.shape[1] + 1, count)).T
    return objective(form, x, y, weights, labels[:count])


def our_objective(form: Form, x: Any, y: Any, model: Any) -> float:
    members = model.members if len(np.unique(y)) > 2 else [model]
    weights = np.array([[*member.weights, member.intercept] for member in members])
    return objective(form, x, y, weights, np.unique(y)[-len(members) :])


def fastest(runs: dict[str, Callable[[], Any]]) -> str:
    """Tries each in a child process, which is stopped once it is clearly not the fastest."""

    def send(run: Callable[[], Any], pipe: Any) -> None:
        for _ in range(ROUNDS):
            pipe.send(measured(run)[1])

    best, least = next(iter(runs)), None
    for options, run in runs.items():
        reader, writer = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=send, args=(run, writer))
        child.start()
        times: list[float] = []
        while len(times) < ROUNDS and sum(times) < 1 and reader.poll(least and 1.2 * least + 0.1):
            times.append(reader.recv())
        if times and (least is None or min(times) < least):
            best, least = options, min(times)
        child.kill()
        child.join()
    return best


def fit(form: Form, x: Any, y: Any, intercept: Any = "penalized") -> Callable[[], Any]:
    """kernml's fit at its default `tol`. A penalised intercept makes it LIBLINEAR's problem."""
    import kernml as km

    fields: dict[str, Any] = {"C": form.C, "penalty": form.penalty, "intercept": intercept}
    if form.loss != "logistic":
        learner: Any = km.LinearSVM(loss=form.loss.replace(" ", "_"), **fields)
    elif len(np.unique(y)) > 2:
        learner = km.OneVsRest(km.Logistic(**fields))
    else:
        learner = km.Logistic(**fields)
    return lambda: km.fit(learner, km.dataset(x, target=y), progress=False)


def after_pause(run: Callable[[], Any]) -> tuple[Any, float, float]:
    time.sleep(PAUSE_SECONDS)
    return measured(run)


def compare(name: str, form: Form, x: Any, y: Any, problem: Any) -> float:
    from liblinear.liblinearutil import parameter, train

    choices = [
        f"-s {solver}" + (f" -m {threads}" if threads > 1 else "")
        for solver in form.solvers
        for threads in dict.fromkeys((CORES, (CORES + 1) // 2, 1))
        if threads == 1 or solver not in SERIAL_SOLVERS
    ]
    peers = {
        options: functools.partial(train, problem, parameter(f"{options} -c {form.C} -B 1 -q"))
        for options in choices
    }
    # OpenMP hangs in the child of a thread that has used it.
    with ThreadPoolExecutor(1) as fresh:
        options = fresh.submit(fastest, peers).result()
    runs = peers[options], fit(form, x, y), fit(form, x, y, intercept=True)
    rounds = [[after_pause(run) for run in runs] for _ in range(ROUNDS)]
    peer, ours, free = np.median([[seconds for _, seconds, _ in it] for it in rounds], axis=0)
    (peer_model, _, _), (model, _, peak_mb), _ = rounds[0]
    table.row(
        name,
        form.loss if form.penalty == "l2" else f"L1 {form.loss}, C {form.C:g}",
        f"`{options}`",
        f"{peer:.3g}",
        f"{ours:.3g}",
        f"{peer / ours:.1f}",
        f"{peer_objective(form, x, y, peer_model):.2f}",
        f"{our_objective(form, x, y, model):.2f}",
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
    if not MULTICORE.is_dir():
        raise SystemExit(f"liblinear-multicore is not in {MULTICORE}; `make bench` installs it")
    sys.path.insert(0, str(MULTICORE))
    from liblinear.liblinearutil import problem
    from scipy.sparse import csr_matrix

    ratios = []
    table.header(
        "Linear solvers at their default tolerances, seconds",
        *("Data", "Loss", "Fastest options", "LIBLINEAR", "kernml", "Ratio"),
        *("LIBLINEAR's objective", "kernml's", "kernml with a free intercept", "Peak MB"),
    )
    for name in (name for name in DATA if only in name):
        load, forms = DATA[name]
        x, y = load()
        loaded = problem(y.astype(np.float64), csr_matrix(x), bias=1)
        ratios += [compare(name, form, x, y, loaded) for form in forms]
    if ratios:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")
    if only in "pima":
        libraries = ("kernml", "scikit-learn")
        timings = race({library: functools.partial(raw_pima, library) for library in libraries})
        table.header("SVM(C=10) on raw Pima", "Library", "Seconds", "Objective")
        for library, timing in timings.items():
            table.row(library, timing, f"{timing.figures['objective']:.3f}")
