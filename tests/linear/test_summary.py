"""Unpenalised logistic regression, and the published Pima figures."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import kernml as km
from linear_problems import problem

PLAIN = km.Logistic(penalty=None)


@pytest.fixture
def pima(public_data):
    return km.read(public_data / "pima/pima.txt", target="diabete")


def test_the_pima_confusion_matrix(pima):
    order = np.random.RandomState(0).permutation(768)
    model = km.fit(km.Logistic(intercept="penalized"), pima.take(order[300:]))
    confusion = km.evaluate(model, pima.take(order[:300])).confusion
    assert confusion.drop("target").rows() == [(184, 17), (45, 54)]


def test_the_pima_coefficients_of_sas(pima):
    summary = km.fit(PLAIN, pima).summary
    rounded = dict(zip(summary["term"], summary["coefficient"].round(4), strict=True))
    expected = {"intercept": -8.4047, "pregnant": 0.1232, "pedigree": 0.9452, "plasma": 0.0352}
    assert {term: rounded[term] for term in expected} == expected


def test_raw_pima_with_the_hinge_loss(pima):
    x, signs = pima.to_numpy(), np.where(pima.target == "positive", 1, -1)
    for spec in (km.SVM(C=10), km.LinearSVM(C=10, loss="hinge", tol=1e-8)):
        model = km.fit(spec, pima)
        losses = np.maximum(1 - signs * (x @ model.weights + model.intercept), 0)
        assert round(model.weights @ model.weights / 2 + 10 * losses.sum(), 3) == 3957.284


def test_a_table_of_counts_has_its_closed_form():
    counts = np.array([30, 10, 15, 25])
    data = km.dataset([[0], [0], [1], [1]], features=["dose"], target=[0, 1, 0, 1], weights=counts)
    summary = km.fit(PLAIN, data).summary
    assert summary["term"].to_list() == ["intercept", "dose"]
    odds, error = np.log(5), np.sqrt((1 / counts).sum())
    expected = (odds, error, odds / error, 0.001_018_0, odds - 1.959964 * error)
    assert summary.row(1)[1:6] == pytest.approx(expected, rel=1e-3)
    assert summary["standard_error"][0] == pytest.approx(np.sqrt(1 / 30 + 1 / 10))
    assert summary["upper"][1] == pytest.approx(odds + 1.959964 * error)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_errors_come_from_the_information_matrix(classes, intercept):
    x, y = problem(PLAIN, rows=300, width=2, classes=classes)
    model = km.fit(km.Logistic(penalty=None, intercept=intercept), km.dataset(x + 1, target=y))
    terms = np.column_stack([np.ones(300), x + 1])[:, int(not intercept) :]
    p = model(x + 1).select("^probability.*$").to_numpy()[:, 1:]
    rows = zip(p, terms, strict=True)
    information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(t, t)) for p, t in rows)
    summary = model.summary
    expected = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(summary["standard_error"], expected, rtol=1e-8)
    odds = np.exp(terms @ summary["coefficient"].to_numpy().reshape(classes - 1, -1).T)
    np.testing.assert_allclose(odds / (1 + odds.sum(axis=1, keepdims=True)), p, atol=1e-10)
    assert ("class" in summary.columns) == (classes > 2)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_units_and_offsets_change_no_z(storage):
    x, y = problem(PLAIN, width=3)
    moved = storage(x * [1e-6, 1, 1e6] + [0, 1.7e9, 0])
    usual, other = (km.fit(PLAIN, km.dataset(rows, target=y)).summary for rows in (x, moved))
    np.testing.assert_allclose(other["z"][1:], usual["z"][1:], rtol=1e-5)


def test_a_far_row_on_its_own_side_is_no_separation():
    data = km.dataset(np.c_[[0, 1, 2, 3, 1e5]], target=[0, 1, 0, 1, 1])
    near = km.fit(PLAIN, data.take(np.arange(4))).summary
    assert km.fit(PLAIN, data).summary["z"].to_list() == pytest.approx(near["z"].to_list(), 1e-5)


def one_sided_flag():
    x, y = problem(PLAIN, rows=2000)
    return np.column_stack([x, np.arange(2000) == y.argmax()]), y


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.c_[[0, 1, 2, 3]], [0, 0, 1, 1]),
        (np.c_[[0, 1, 1, 2]], [0, 0, 1, 1]),
        (np.c_[[0, 1, 2, 3, 8, 9]], [0, 1, 0, 1, 2, 2]),
        problem(PLAIN, rows=20, width=300),
        one_sided_flag(),
    ],
)
def test_separable_classes_are_named(x, y):
    with pytest.warns(km.ConvergenceWarning, match="separable"):
        model = km.fit(PLAIN, km.dataset(x, target=y))
    assert not model.convergence.converged and np.isfinite(model.weights).all()
    with pytest.raises(ValueError, match="separable"):
        _ = model.summary


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("extra", "named"), [(pl.col("a") - 2 * pl.col("c"), "'a', 'c', 'd'"), (pl.lit(0.3), "'d'")]
)
def test_collinear_features_are_named_and_still_predict(extra, named, classes):
    x, y = problem(PLAIN, width=3, classes=classes)
    frame = pl.DataFrame(x, ["a", "b", "c"]).with_columns(d=extra)
    model, plain = (km.fit(PLAIN, km.dataset(rows, target=y)) for rows in (frame, x))
    np.testing.assert_allclose(model(frame)["probability_0"], plain(x)["probability_0"], atol=1e-6)
    with pytest.raises(ValueError, match=rf"collinear or constant \({named}\)"):
        _ = model.summary


def test_a_penalised_model_has_no_summary():
    x, y = problem(PLAIN)
    with pytest.raises(AttributeError, match="penalty=None"):
        _ = km.fit(km.Logistic(), km.dataset(x, target=y)).summary
