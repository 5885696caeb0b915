"""Predictions of kernel machines and linear models. A peer gives only the label or number, while
kernml's frame has the scores and probabilities too."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
from sklearn import decomposition, linear_model, pipeline, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearnex import linear_model as intelex_linear
from sklearnex import svm as intelex_svm

import kernml as km
from benches.wide.case import Case, Contest, clusters, embeddings, frame, table, varied

PEER_SECONDS = 0.7
"""A peer that would take longer gets only part of the rows, and its time is scaled up."""


@dataclass(frozen=True, eq=False)
class Served:
    name: str
    rows: Callable[[int, int], tuple[Any, np.ndarray]]
    """From a count and a seed."""
    training: int
    learner: Any
    peers: dict[str, Callable[[], Any]]
    ways: tuple[str, ...] = ("array", "frame", "expr")
    counts: tuple[int, ...] = (1, 32, 100_000)


def binary(make: Callable[..., Any], width: int, kind: type | None = None) -> Any:
    def rows(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        x, value = make(count, varied(width), seed)
        return x.astype(kind or x.dtype), (value > 0).astype(np.int64)

    return rows


def numbers(width: int) -> Any:
    return lambda count, seed: table(count, varied(width), seed)


def classes(width: int, count: int) -> Any:
    return lambda rows, seed: clusters(rows, varied(width), count, seed)


def words(count: int, seed: int) -> tuple[Any, np.ndarray]:
    """Unit rows of about 50 among 50,000 features, some far commoner than others."""
    random, width = np.random.default_rng(seed), varied(50_000)
    columns = (width ** random.uniform(0, 1, 60 * count)).astype(np.int32) - 1
    rows = np.repeat(np.arange(count, dtype=np.int32), 60)
    x = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (count, width))
    x = preprocessing.normalize(x)
    return x, (x @ np.random.default_rng(0).standard_normal(width) > 0).astype(np.int64)


def pixels(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Bytes, of which about half are 0."""
    x, value = embeddings(count, varied(784), seed)
    return (x * 3000).clip(0, 255).astype(np.uint8), (value > 0).astype(np.int64)


class Adopted:
    """scikit-learn's SVC with what intelex learned, since its own fit would take minutes."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def fit(self, x: Any, y: Any) -> Any:
        learned, model = intelex_svm.SVC(**self.settings).fit(x, y), svm.SVC(**self.settings)
        model.fit(x[:50], y[:50])
        model.support_ = learned.support_.astype(np.int32)
        model.support_vectors_ = np.ascontiguousarray(learned.support_vectors_, np.float64)
        model._dual_coef_ = -np.ascontiguousarray(learned.dual_coef_, np.float64)
        model._intercept_ = -learned.intercept_.astype(np.float64)
        model._n_support = np.bincount(y[learned.support_]).astype(np.int32)
        return model


def gaussian(name: str, rows: Any, training: int, c: float, gamma: float, **more: Any) -> Served:
    own = more.pop("own", svm.SVC)
    peers = {"scikit-learn": functools.partial(own, C=c, gamma=gamma)}
    if more.pop("intelex", True):
        peers["intelex"] = functools.partial(intelex_svm.SVC, C=c, gamma=gamma)
    return Served(name, rows, training, km.SVM(kernel=km.Gaussian(gamma=gamma), C=c), peers, **more)


def both(name: str, **settings: Any) -> dict[str, Callable[[], Any]]:
    sides = [("scikit-learn", svm), ("intelex", intelex_svm)]
    if not hasattr(svm, name):
        sides = [("scikit-learn", linear_model), ("intelex", intelex_linear)]
    found = ((peer, getattr(module, name, None)) for peer, module in sides)
    return {peer: functools.partial(kind, **settings) for peer, kind in found if kind}


def behind(peers: dict[str, Callable[[], Any]], *steps: Callable[[], Any]) -> dict[str, Any]:
    def whole(last: Callable[[], Any]) -> Any:
        return pipeline.make_pipeline(*(step() for step in steps), last())

    return {peer: functools.partial(whole, last) for peer, last in peers.items()}


def served() -> list[Served]:
    logistic, scaler = both("LogisticRegression", max_iter=20), preprocessing.StandardScaler
    array, smooth = ("array",), km.Gaussian(gamma=0.05)
    return [
        gaussian("SVM, 2 classes", binary(table, 12), 5000, 1, 0.1),
        gaussian("SVM, 2 classes", binary(table, 100), 500, 1, 0.01, ways=array),
        gaussian("SVM, 2 classes", binary(embeddings, 768), 10_000, 3, 1, own=Adopted),
        gaussian("SVM, 2 classes", pixels, 2000, 3, 2e-7, ways=array),
        gaussian("SVM, 2 classes", words, 3000, 3, 1, ways=array),
        gaussian("SVM, 10 classes", classes(64, 10), 4000, 1, 0.01),
        gaussian("SVM, 100 classes", classes(128, 100), 4000, 1, 0.005, intelex=False),
        gaussian(
            "SVM, 1,000 classes",
            classes(32, 1000),
            4000,
            1,
            0.02,
            intelex=False,
            ways=("array", "frame"),
            counts=(1, 32, 2000),
        ),
        Served(
            "SVR",
            numbers(20),
            3000,
            km.SVR(kernel=smooth, C=1, epsilon=0.1),
            both("SVR", gamma=0.05),
            array,
        ),
        Served(
            "Standardize, SVM",
            binary(table, 30),
            3000,
            km.chain(km.Standardize(), km.SVM(kernel=smooth)),
            behind(both("SVC", gamma=0.05), scaler),
        ),
        Served(
            "Calibrated SVM",
            binary(table, 30),
            2000,
            km.Calibrated(km.SVM(kernel=smooth)),
            {
                peer: lambda kind=kind: CalibratedClassifierCV(kind(), ensemble=False)
                for peer, kind in both("SVC", gamma=0.05).items()
            },
            array,
        ),
        Served(
            "Logistic, 2 classes",
            binary(table, 30),
            2000,
            km.Logistic(),
            logistic,
            counts=(1, 32, 100_000, 1_000_000),
        ),
        Served("Logistic, 2 classes", binary(embeddings, 384), 2000, km.Logistic(), logistic),
        Served(
            "Standardize, Logistic",
            binary(table, 30),
            2000,
            km.chain(km.Standardize(), km.Logistic()),
            behind(logistic, scaler),
            counts=(1, 32, 100_000, 1_000_000),
        ),
        Served(
            "Standardize, PCA, Logistic",
            binary(table, 60),
            2000,
            km.chain(km.Standardize(), km.PCA(components=20), km.Logistic()),
            behind(logistic, scaler, functools.partial(decomposition.PCA, 20)),
            array,
        ),
        Served("Logistic, 10 classes", classes(64, 10), 2000, km.Logistic(), logistic),
        Served("Logistic, 100 classes", classes(128, 100), 2000, km.Logistic(), logistic),
        Served(
            "LinearSVM, 1,000 classes",
            classes(32, 1000),
            3000,
            km.LinearSVM(),
            both("RidgeClassifier"),
        ),
        Served("LinearSVM, 2 classes", words, 5000, km.LinearSVM(), both("LinearSVC"), array),
        Served(
            "OneVsRest of LinearSVM, 10 classes",
            classes(64, 10),
            2000,
            km.OneVsRest(km.LinearSVM()),
            {"scikit-learn": lambda: OneVsRestClassifier(svm.LinearSVC())},
            array,
        ),
        Served("Ridge", numbers(30), 2000, km.Ridge(), both("Ridge")),
    ]


@functools.lru_cache(maxsize=2)
def fitted(model: Served, has_names: bool) -> tuple[Any, dict[str, Any]]:
    x, y = model.rows(varied(model.training), 0)
    given = frame(x) if has_names else x
    peers = {name: make().fit(given, y) for name, make in model.peers.items()}
    return km.fit(model.learner, km.dataset(given, target=y)), peers


@functools.lru_cache(maxsize=1)
def new_rows(model: Served, count: int) -> Any:
    return model.rows(count, 1)


def seconds(peer: Any, rows: Any) -> float:
    started = time.perf_counter()
    peer.predict(rows)
    return time.perf_counter() - started


def in_query(peer: Any, rows: pl.DataFrame) -> pl.DataFrame:
    def predicted(batch: pl.Series) -> pl.Series:
        return pl.Series(peer.predict(batch.struct.unnest()))

    kind = pl.Int64 if hasattr(peer, "classes_") else pl.Float64
    return rows.select(prediction=pl.struct(pl.all()).map_batches(predicted, kind))


def contest(model: Served, count: int, way: str) -> Contest:
    ours, peers = fitted(model, way != "array")
    rows, truth = new_rows(model, count)
    rows = rows if way == "array" else frame(rows)
    share = count
    if count > 32:
        # The difference leaves out each peer's fixed cost.
        each = {
            name: max(seconds(it, rows[:120]) - seconds(it, rows[:20]), 1e-6) / 100
            for name, it in peers.items()
        }
        best = min(each.values())
        peers = {name: it for name, it in peers.items() if each[name] < max(5 * best, 3e-6)}
        share = min(count, max(int(PEER_SECONDS / best), 100))
    theirs = rows if share == count else rows[:share]

    def score(answer: Any) -> float:
        """Accuracy, or the deviation of the errors."""
        answer = answer["prediction"].to_numpy() if isinstance(answer, pl.DataFrame) else answer
        errors = answer[:share] - truth[:share]
        return float((errors == 0).mean() if truth.dtype.kind == "i" else errors.std())

    if way == "expr":
        calls = {name: functools.partial(in_query, it, theirs) for name, it in peers.items()}
        return Contest(lambda: rows.select(km.expr(ours)), calls, score, count / share)
    calls = {name: functools.partial(it.predict, theirs) for name, it in peers.items()}
    return Contest(lambda: km.predict(ours, rows), calls, score, count / share)


def cases() -> Iterator[Case]:
    for model in served():
        sample = model.rows(1, 0)[0]
        kind = (
            "sparse"
            if scipy.sparse.issparse(sample)
            else f"{sample.dtype.kind}{8 * sample.itemsize}"
        )
        for way in model.ways:
            for count in (it if it <= 32 else varied(it) for it in model.counts):
                goal = "prediction" if way != "expr" else "expr" if count > 32 else "small expr"
                prepare = functools.partial(contest, model, count, way)
                shape = f"{count:,} × {sample.shape[1]:,}"
                yield Case(f"Predict: {model.name}", shape, f"{kind} {way}", prepare, goal)
