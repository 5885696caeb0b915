"""A fit that has converged has the optimum's scores."""

import numpy as np
import pytest
from scipy import sparse

import kernml as km
from linear_problems import FORMS, problem
from linear_sweep import cases


@pytest.mark.parametrize("wild", [999_999, -1e12, 1e30])
@pytest.mark.parametrize("spec", [km.LinearSVR(C=1, epsilon=0.1), km.LinearSVR(C=1, epsilon=0)])
def test_one_wild_target_hides_no_error(spec, wild):
    x = np.arange(10.0)
    model = km.fit(spec, km.dataset(x[:, None], target=np.where(x == 4, wild, 2 * x)))
    assert model.weights == pytest.approx([2], abs=0.03)


@pytest.mark.parametrize("scale", [1e-4, 1e-6])
@pytest.mark.parametrize(
    ("spec", "slope"), [(km.LinearSVM(), 12), (km.LinearSVM(loss="hinge"), 6), (km.Logistic(), 3)]
)
def test_tiny_features_get_their_weights(spec, slope, scale):
    data = km.dataset(np.array([[-2], [-1], [1], [2]]) * scale, target=[0, 0, 1, 1])
    model = km.fit(spec, data)
    assert model.weights == pytest.approx([slope * scale], rel=1e-3)
    assert model(data)["prediction"].to_list() == [0, 0, 1, 1]


@pytest.mark.parametrize("intercept", [True, "penalized"])
@pytest.mark.parametrize("scales", [1, np.geomspace(1, 1e5, 10)])
def test_a_rare_class_with_no_signal_gets_no_weights_in_few_steps(scales, intercept):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(5000, 10)) * scales, random.random(5000) < 0.2
    model = km.fit(km.LinearSVM(loss="hinge", intercept=intercept), km.dataset(x, target=y))
    np.testing.assert_allclose(model(x)["score"], -1, rtol=0, atol=1e-9)
    assert model.convergence.iterations < 60


def test_scores_that_the_intercept_drowns_are_not_called_converged():
    x, _ = problem(km.LinearSVM())
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        km.fit(km.LinearSVM(), km.dataset(x * 1e-10, target=x[:, 0] > np.median(x[:, 0])))


def test_without_a_penalty_a_vanishing_feature_is_named():
    x, y = problem(km.Logistic(), width=2)
    plain, small = (
        km.dataset(x * [1, scale], target=y, features=["a", "b"]) for scale in (1, 1e-90)
    )
    weights = [km.fit(km.Logistic(penalty=None), data).weights for data in (plain, small)]
    np.testing.assert_allclose(weights[1] * [1, 1e-90], weights[0], rtol=1e-6)
    with pytest.raises(ValueError, match="'b' is at most"):
        km.fit(
            km.Logistic(penalty=None), km.dataset(x * [1, 1e-300], target=y, features=["a", "b"])
        )


@pytest.mark.parametrize("case", [case for case in cases() if case.shape[1] < 10][::17], ids=str)
def test_a_sample_of_the_sweep(case):
    error, end, origin = case.error()
    assert end.converged and error <= 1 and origin == "zero"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [{"width": 30}, {"width": 3000, "density": 0.004}])
def test_many_rows_have_the_scores_of_a_tight_fit(form, shape):
    x, y = problem(FORMS[form](), rows=3000, **shape)
    data = km.dataset(x * 0.3 if sparse.issparse(x) else x * np.geomspace(1e-2, 1e2, 30), target=y)
    found, best = (km.fit(FORMS[form](**it), data) for it in ({}, {"tol": 1e-11}))
    found, best = (data.to_numpy() @ model.weights + model.intercept for model in (found, best))
    assert np.abs(found - best).max() <= 0.01 * best.std()


@pytest.mark.parametrize("seed", range(50, 60))
def test_the_objective_is_that_of_the_weights_beside_a_wild_row(seed):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(515, 1)), random.random(515) < 0.5
    x[5] = 1e8
    model = km.fit(km.LinearSVM(C=100, loss="hinge", intercept=False), km.dataset(x, target=y))
    losses = np.maximum(0, 1 - (2 * y - 1) * (x @ model.weights))
    wanted = model.weights @ model.weights / 2 + 100 * losses.sum()
    assert model.convergence.objective == pytest.approx(wanted, rel=2e-5)


def test_an_l1_margin_that_is_all_but_hard_takes_few_steps():
    random = np.random.default_rng(4)
    x = random.integers(0, 256, (130, 700)) * (random.random((130, 700)) < 0.5)
    data = km.dataset(x, target=random.random(130) < 0.5)
    assert km.fit(km.LinearSVM(C=100, penalty="l1"), data).convergence.iterations < 30
