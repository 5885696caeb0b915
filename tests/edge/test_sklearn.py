import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import kernml as km
from kernml.sklearn import as_estimator, from_estimator
from kernml.testing import check_laws

DATA = km.demo_data().take(slice(0, 569, 4))
X, Y = DATA.to_numpy(), np.asarray(DATA.target)
GAUSSIAN = km.Gaussian(gamma=0.5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "spec",
    [
        km.SVM(kernel=GAUSSIAN, tol=1e-10),
        km.chain(km.Standardize(), km.Logistic(tol=1e-14)),
        km.KNN(),
        km.Ridge(),
        km.SVR(kernel=km.Gaussian(gamma=0.1), tol=1e-10),
        km.OneClassSVM(kernel=GAUSSIAN, tol=1e-10),
        km.Standardize(),
    ],
    ids=repr,
)
def test_scikit_learn_s_own_checks_pass(spec):
    results = check_estimator(as_estimator(spec), on_fail=None)
    failed = {it["check_name"]: it["exception"] for it in results if it["status"] == "failed"}
    assert not failed and len(results) > 40


def test_a_grid_search_over_a_pipeline_matches_scikit_learn_s_svm():
    ours = GridSearchCV(
        make_pipeline(StandardScaler(), as_estimator(km.SVM(kernel=km.Gaussian()))),
        {"kernmlclassifier__C": [0.1, 10], "kernmlclassifier__kernel__gamma": [0.003, 0.1]},
        cv=3,
    )
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.003, 0.1]}
    theirs = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3)
    means = [search.fit(X, Y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*means)


def test_parameters_reach_into_a_chain_and_leave_the_original():
    estimator = as_estimator(km.chain(km.Standardize(), km.SVM()))
    changed = clone(estimator).set_params(
        svm__kernel__gamma=2.0, svm__kernel=km.Gaussian(), threads=1
    )
    assert changed.spec == km.chain(km.Standardize(), km.SVM(kernel=km.Gaussian(gamma=2.0)))
    assert estimator.get_params()["svm__kernel"] == km.Linear() and estimator.threads is None
    with pytest.raises(ValueError, match="Invalid parameter 'D'"):
        estimator.set_params(svm__D=1)


def test_probabilities_are_offered_only_where_there_are_some():
    assert not hasattr(as_estimator(km.SVM()), "predict_proba")
    estimator = as_estimator(km.chain(km.Standardize(), km.Calibrated(km.SVM())))
    shares = cross_val_predict(estimator, X, Y, cv=2, method="predict_proba")
    assert ((shares[:, 1] > 0.5) == (Y == "malignant")).mean() > 0.9


def test_frames_sequences_and_kernel_matrices_go_in():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(Y == "benign", "smooth", "rough")})
    encoded = as_estimator(km.chain(km.OneHot(), km.SVM())).fit(frame, Y)
    assert encoded.score(frame, Y) == 1 and list(encoded.feature_names_in_) == ["size", "kind"]
    strings = as_estimator(km.SVM(kernel=km.Spectrum(k=2))).fit(["AAAA", "CCCC"], [0, 1])
    assert strings.predict(["CCCA"]).tolist() == [1]
    scaled = StandardScaler().fit_transform(X)
    stored = cross_val_score(as_estimator(km.SVM(), precomputed=True), scaled @ scaled.T, Y)
    np.testing.assert_allclose(stored, cross_val_score(as_estimator(km.SVM()), scaled, Y))


def test_a_transform_names_its_columns():
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    selector = as_estimator(km.Filter(keep=1)).set_output(transform="pandas")
    assert list(selector.fit_transform(frame, Y).columns) == list(selector.model_.kept)


def test_an_estimator_joins_chains_and_searches_unchanged():
    forest, scaler = RandomForestClassifier(3), StandardScaler(copy=False)
    before = pickle.dumps((forest, scaler))
    candidates = [km.chain(from_estimator(scaler), km.SVM()), from_estimator(forest)]
    assert km.select(candidates, DATA, metric="roc_auc").trials["mean"].min() > 0.9
    assert pickle.dumps((forest, scaler)) == before
    np.testing.assert_array_equal(DATA.to_numpy(), X)
    forest.set_params(max_depth=1)
    assert candidates[1] == from_estimator(RandomForestClassifier(3)) != from_estimator(forest)
    assert hash(candidates[1]) == hash(from_estimator(RandomForestClassifier(3)))


def test_an_estimator_s_outputs_are_its_own():
    scaled = StandardScaler().fit_transform(X)
    data = km.dataset(scipy.sparse.csr_array(scaled), target=Y, positive="benign")
    model, peer = (
        km.fit(from_estimator(LogisticRegression()), data),
        LogisticRegression().fit(scaled, Y),
    )
    found = model(data)
    assert found["prediction"].to_list() == peer.predict(scaled).tolist()
    np.testing.assert_allclose(found["score"], -peer.decision_function(scaled), atol=1e-6)
    np.testing.assert_allclose(
        found["probability_benign"], peer.predict_proba(scaled)[:, 0], atol=1e-6
    )
    assert model(data.take([])).columns == found.columns
    assert (
        km.fit(from_estimator(IsolationForest(n_estimators=5)), DATA)(DATA)["prediction"].mean()
        > 0.5
    )


def test_an_estimator_gets_names_and_categories():
    frame = pl.DataFrame({"colour": ["red", "blue"] * 4, "y": [1.0, 3.0] * 4})
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["colour"])), LinearRegression()
    )
    model = km.fit(from_estimator(pipeline), km.dataset(frame, target="y"))
    assert model(frame[:2])["prediction"].to_list() == pytest.approx([1, 3])


def test_weights_are_repeated_rows_or_refused():
    learner = from_estimator(KNeighborsClassifier(3))
    data = km.dataset([[0], [1], [2], [3]], target=[0, 1, 1, 1])
    assert km.fit(learner, data.with_weights([2, 1, 1, 0]))([[0.9]])["prediction"][0] == 0
    with pytest.raises(ValueError, match="takes no sample_weight"):
        km.fit(learner, data.with_weights([0.5, 1, 1, 1]))


def test_a_wrapped_estimator_keeps_the_laws():
    learner = km.chain(
        from_estimator(StandardScaler(with_mean=False)),
        from_estimator(LogisticRegression(tol=1e-10)),
    )
    assert all(check_laws(learner, examples=3).values())


@pytest.mark.parametrize("first", ["kernml", "threadpoolctl"])
def test_threadpoolctl_limits_the_threads_in_either_import_order(first):
    script = f"""
import sys, {first}
import kernml as km
from threadpoolctl import threadpool_info, threadpool_limits
from kernml.run import running
def threads():
    with running("fit") as run:
        return run.threads
usual = threads()
for api in (None, "kernml"):
    with threadpool_limits(1, api):
        assert threads() == 1
    assert threads() == usual
with threadpool_limits(1, "blas"):
    assert threads() == usual
assert [it["num_threads"] for it in threadpool_info() if it["user_api"] == "kernml"] == [usual]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda svc: svc,
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(svc, {"C": [1, 2]}, cv=2),
    ],
)
def test_scores_of_pairs_become_scores_of_classes(count, wrapped):
    y = np.arange(60) % count
    data = km.dataset(np.random.default_rng(0).normal(size=(60, 2)) + y[:, None], target=y)
    pairs, classes = (
        km.fit(from_estimator(wrapped(SVC(decision_function_shape=shape))), data)(data)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(pairs.to_numpy(), classes.to_numpy())


@pytest.mark.parametrize("count", [2, 3])
def test_a_settled_tie_is_the_top_score_to_scikit_learn(count):
    fitted = as_estimator(km.KNN(k=2)).fit(X[::2], np.arange(len(X[::2])) % count)
    predicted, scores = fitted.predict(X), fitted.decision_function(X)
    assert (fitted.predict_proba(X).argmax(axis=1) == predicted).all()
    assert ((scores > 0 if count == 2 else scores.argmax(axis=1)) == predicted).all()


@pytest.mark.parametrize("weight", [1e-6, 1, 1e6])
def test_an_outlier_has_a_negative_decision_at_any_weight(weight):
    fitted = as_estimator(km.chain(km.Standardize(), km.OneClassSVM(nu=0.2)))
    fitted.fit(X, sample_weight=np.full(len(X), weight))
    assert ((fitted.decision_function(X) >= 0) == (fitted.predict(X) == 1)).all()


def test_a_regression_s_relative_defaults_are_parameters():
    search = GridSearchCV(as_estimator(km.SVR()), {"C": [None, 1e-3]}, cv=3)
    assert search.fit(X[:, :2], X[:, 0] * 1e5).best_params_ == {"C": None}
