"""Fits of the linear learners, alone and inside wrappers. Every contender has its default `tol`.

A score is the accuracy or the R² on the training rows, or the mean position of RFE's features.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix
from sklearn import calibration, feature_selection, linear_model, multiclass, svm
from sklearn.metrics import r2_score
from sklearn.preprocessing import normalize

import kernml as km
from benches.wide.case import Case, Contest, clusters, embeddings, frame, row_counts, table, varied

try:
    from sklearnex import linear_model as intelex_linear
    from sklearnex import svm as intelex_svm
except ImportError:
    intelex_linear = intelex_svm = None

WORDS_PER_ROW = 60
SCORED_ROWS = 5000


class Data(NamedTuple):
    width: int
    usual_rows: int
    kind: str
    make: Callable[[int, int], tuple[Any, Any]]
    note: str = ""


def words(rows: int, width: int) -> tuple[Any, np.ndarray]:
    """Unit rows of log counts of words with Zipf's frequencies, and a noisy linear value."""
    random = np.random.default_rng(0)
    columns = (width ** random.random(rows * WORDS_PER_ROW)).astype(np.int32)
    owners = np.repeat(np.arange(rows, dtype=np.int32), WORDS_PER_ROW)
    x = normalize(csr_matrix((np.ones(len(columns)), (owners, columns)), (rows, width)).log1p())
    value = x @ random.standard_normal(width)
    return x, (value - value.mean()) / value.std() + 0.5 * random.standard_normal(rows)


def in_classes(data: Data, count: int) -> Data:
    """The same rows, with the value cut into classes of equal size."""

    def make(rows: int, width: int) -> tuple[Any, Any]:
        x, value = data.make(rows, width)
        return x, value.argsort().argsort() * count // rows

    return data._replace(make=make, note=f", {count} classes")


TABLE = Data(varied(30), 10_000, "f64", table)
EMBEDDINGS = Data(varied(384), 2000, "f32", embeddings)
WORDS = Data(varied(30_000), 3000, "sparse", words)
CLUSTERS = Data(varied(50), 3000, "f64", partial(clusters, classes=10), ", 10 classes")
TWO_TABLE, TWO_EMBEDDINGS, TWO_WORDS = (in_classes(it, 2) for it in (TABLE, EMBEDDINGS, WORDS))


def logistic_peers(*solvers: str) -> dict[str, Any]:
    peers = {f"scikit-learn {it}": linear_model.LogisticRegression(solver=it) for it in solvers}
    return peers | ({"intelex": intelex_linear.LogisticRegression()} if intelex_linear else {})


def squared_hinge_peers() -> dict[str, Any]:
    return {
        "scikit-learn": svm.LinearSVC(dual=False),
        "scikit-learn dual": svm.LinearSVC(dual=True),
    }


def linear_kernel_peers() -> dict[str, Any]:
    peers = {"scikit-learn": svm.SVC(kernel="linear")}
    return peers | ({"intelex": intelex_svm.SVC(kernel="linear")} if intelex_svm else {})


def wrapped(wrapper: Callable[[Any], Any], peers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: wrapper(peer) for name, peer in peers.items()}


def contest(learner: Any, peers: Mapping[str, Any], data: Data, rows: int, via: str) -> Contest:
    x, y = data.make(rows, data.width)
    given = frame(x) if via == "frame" else x
    whole = given.with_columns(target=pl.Series(y)) if via == "frame" else None

    def ours() -> Any:
        dataset = km.dataset(x, target=y) if whole is None else km.dataset(whole, target="target")
        return km.fit(learner, dataset, progress=False)

    def score(model: Any) -> float:
        if isinstance(learner, km.RFE):
            chosen = (
                model.get_support(True) if hasattr(model, "fit") else model.order[: model.count]
            )
            return float(np.mean(chosen))
        some, truth = given[:SCORED_ROWS], y[:SCORED_ROWS]
        if hasattr(model, "fit"):
            found = model.predict(some)
        else:
            found = km.predict(model, some)["prediction"].to_numpy()
        return float(r2_score(truth, found) if y.dtype.kind == "f" else np.mean(found == truth))

    calls = {name: partial(peer.fit, given, y) for name, peer in peers.items()}
    if "intelex" in peers and data.kind == "f64" and via != "frame":
        calls["intelex f32"] = partial(peers["intelex"].fit, x.astype(np.float32), y)
    return Contest(ours, calls, score)


def cases() -> Iterator[Case]:
    hinge = {"scikit-learn": svm.LinearSVC(loss="hinge")}
    primal = {"scikit-learn": svm.LinearSVC()}
    regressor = km.LinearSVR(C=1.0, epsilon=0.1)
    tube = {"scikit-learn": svm.LinearSVR(epsilon=0.1)}
    lasso = {"scikit-learn": linear_model.LogisticRegression(l1_ratio=1, solver="liblinear")}
    joint = {"scikit-learn": svm.LinearSVC(multi_class="crammer_singer", fit_intercept=False)}
    small_table = TWO_TABLE._replace(usual_rows=500)
    small_clusters = CLUSTERS._replace(usual_rows=300)
    works: list[tuple[str, Any, Mapping[str, Any], Data]] = [
        ("LinearSVM", km.LinearSVM(), primal, TWO_TABLE),
        ("LinearSVM", km.LinearSVM(), squared_hinge_peers(), TWO_EMBEDDINGS),
        ("LinearSVM", km.LinearSVM(), squared_hinge_peers(), TWO_WORDS),
        ("LinearSVM", km.LinearSVM(), primal, CLUSTERS),
        ("LinearSVM hinge", km.LinearSVM(loss="hinge"), hinge, TWO_TABLE._replace(usual_rows=2000)),
        ("LinearSVM hinge", km.LinearSVM(loss="hinge"), hinge, TWO_WORDS),
        ("LinearSVR", regressor, tube, TABLE._replace(usual_rows=2000)),
        ("LinearSVR", regressor, tube, WORDS),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs", "newton-cholesky"), TWO_TABLE),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs"), TWO_EMBEDDINGS),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs", "liblinear"), TWO_WORDS),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs"), CLUSTERS),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs"), in_classes(EMBEDDINGS, 10)),
        ("Logistic", km.Logistic(), logistic_peers("lbfgs"), in_classes(WORDS, 5)),
        ("Logistic L1", km.Logistic(penalty="l1"), lasso, TWO_TABLE),
        ("Logistic L1", km.Logistic(penalty="l1"), lasso, TWO_WORDS),
        ("SVM(Linear())", km.SVM(), linear_kernel_peers(), small_table),
        (
            "OneVsRest(Logistic)",
            km.OneVsRest(km.Logistic()),
            wrapped(multiclass.OneVsRestClassifier, logistic_peers("lbfgs")),
            CLUSTERS,
        ),
        (
            "OneVsOne(LinearSVM)",
            km.OneVsOne(km.LinearSVM()),
            wrapped(multiclass.OneVsOneClassifier, primal),
            CLUSTERS,
        ),
        (
            "Calibrated(LinearSVM)",
            km.Calibrated(km.LinearSVM()),
            wrapped(partial(calibration.CalibratedClassifierCV, ensemble=False), primal),
            TWO_TABLE._replace(usual_rows=3000),
        ),
        (
            "RFE(LinearSVM)",
            km.RFE(km.LinearSVM(), keep=5, step=1),
            wrapped(partial(feature_selection.RFE, n_features_to_select=5), primal),
            TWO_TABLE._replace(usual_rows=2000),
        ),
        ("StructuredSVM", km.StructuredSVM(km.structures.Multiclass()), joint, small_clusters),
    ]
    for work, learner, peers, data in works:
        few, usual, many = row_counts(data.usual_rows)
        sizes = [(rows, f"array, {data.kind}") for rows in (few, usual, many)]
        if data is TWO_TABLE and work in ("LinearSVM", "Logistic"):
            sizes += [(few, "frame"), (many, "frame")]
        for rows, via in sizes:
            shape = f"{rows:,} × {data.width:,}{data.note}"
            yield Case(f"Fit {work}", shape, via, partial(contest, learner, peers, data, rows, via))
