"""Awkward inputs, refusals, warm starts and how a fit runs."""

import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import kernml as km
from linear_problems import FORMS, achieved, objective, problem

EVERY_FORM = pytest.mark.parametrize("form", FORMS)
WIDE = {"rows": 500, "width": 1000, "density": 0.01}


@pytest.mark.parametrize("offset", [100, 1.7e9])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_the_intercept_is_free(offset, storage):
    data = km.dataset(storage(offset + np.arange(4.0)[:, None]), target=[0, 0, 1, 1])
    model = km.fit(km.LinearSVM(C=10, loss="hinge"), data)
    assert model.weights == pytest.approx([2], rel=1e-4)
    assert model.intercept == pytest.approx(-2 * offset - 3, rel=1e-4)
    assert model(data)["score"].to_list() == pytest.approx([-3, -1, 1, 3], abs=1e-3)


@pytest.mark.parametrize("shape", [{}, WIDE])
def test_row_order_does_not_move_a_tight_optimum(shape):
    spec = km.LinearSVM(loss="hinge", tol=1e-10)
    x, y = problem(spec, **shape)
    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(10))
    values = [achieved(spec, x[order], y[order]) for order in orders]
    assert np.ptp(values) <= 1e-9 * values[0]


def test_a_row_of_weight_zero_is_absent():
    x = np.array([[0.0], [1], [2], [4], [8]])
    data = km.dataset(x, target=[0, 0, 0, 1, 1], weights=[0, 1, 1, 1, 1])
    model = km.fit(km.LinearSVM(C=100, loss="hinge", tol=1e-9), data)
    assert model(x)["score"].to_list() == pytest.approx([-3, -2, -1, 1, 5], abs=1e-6)


@pytest.mark.parametrize("form", ["hinge", "l1_squared_hinge", "logistic"])
@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_are_row_weights(form, classes):
    spec = FORMS[form](tol=1e-9)
    x, y = problem(spec, classes=classes)
    model = km.fit(replace(spec, class_weight={1: 4}), km.dataset(x, target=y))
    expected = achieved(spec, x, y, np.where(y == 1, 4.0, 1.0))
    assert model.convergence.objective == pytest.approx(expected)


def test_an_intercept_with_room_to_spare_lies_in_the_middle():
    data = km.dataset([[0.0], [1], [2], [5]], target=[0, 0, 1, 1])
    model = km.fit(km.LinearSVM(C=0.001, loss="hinge", tol=1e-10), data)
    assert model.intercept == pytest.approx(-2.5 * model.weights[0])


@EVERY_FORM
@pytest.mark.parametrize("scale", [1e-6, 1e5])
@pytest.mark.parametrize("shape", [{}, {"rows": 20, "width": 150}])
def test_unscaled_features_converge(form, scale, shape):
    spec = FORMS[form](tol=1e-6)
    x, y = problem(spec, **shape)
    model = km.fit(spec, km.dataset((x + 3) * scale, target=y))
    assert model.convergence.converged


@EVERY_FORM
def test_empty_constant_and_repeated_columns_converge(form):
    spec = FORMS[form](tol=1e-8)
    x, y = problem(spec)
    padded = np.column_stack([x, np.zeros(len(x)), np.full(len(x), 7.0)])
    assert achieved(spec, padded, y) == pytest.approx(achieved(spec, x, y), rel=1e-7)
    assert achieved(spec, np.hstack([x, x]), y) <= achieved(spec, x, y) * (1 + 1e-7)
    assert achieved(spec, np.zeros((len(y), 2)), y) > 0


def test_targets_inside_the_tube_need_no_weights():
    data = km.dataset([[1.0], [2], [4]], target=[5.0, 5.0, 5.15])
    model = km.fit(km.LinearSVR(epsilon=0.1), data)
    assert (model.weights[0], model.intercept) == pytest.approx((0, 5.075))


def test_the_l1_penalty_gives_exact_zeros():
    x, y = problem(km.Logistic(), width=3)
    noise = np.random.default_rng(1).normal(size=(len(y), 50))
    model = km.fit(km.Logistic(C=0.1, penalty="l1"), km.dataset(np.hstack([x, noise]), target=y))
    assert model.weights[:3].any() and (model.weights[3:] == 0).sum() >= 45


def test_a_named_positive_class_turns_the_score():
    x, y = problem(km.Logistic())
    usual, turned = (km.fit(km.Logistic(), km.dataset(x, target=y, positive=p)) for p in (1, 0))
    np.testing.assert_allclose(turned.weights, -usual.weights, atol=1e-9)
    np.testing.assert_allclose(turned(x)["probability_1"], usual(x)["probability_1"], atol=1e-9)
    with pytest.raises(AttributeError, match="more than two classes"):
        _ = usual.members


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.LinearSVM(loss="hinge", penalty="l1"), "needs loss='squared_hinge'"),
        (lambda: km.LinearSVR(penalty="l1"), "needs loss='squared_epsilon_insensitive'"),
        (lambda: km.LinearSVM(penalty=None), "penalty must be one of"),
        (lambda: km.LinearSVM(intercept=1), "intercept must be one of"),
        (lambda: km.LinearSVR(epsilon=-1), "epsilon must be"),
        (lambda: km.Logistic(C=float("nan")), "C must be positive"),
        (lambda: km.Logistic(tol=1), "tol must be"),
        (lambda: km.Logistic(penalty=None, C=2), "C=2 has no meaning"),
        (lambda: km.Logistic(penalty=None, intercept="penalized"), "has no meaning"),
        (lambda: km.Logistic(class_weight="even"), "class_weight must be"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@EVERY_FORM
def test_overflow_is_named(form):
    x, y = problem(FORMS[form]())
    with pytest.raises(ValueError, match="overflows"):
        km.fit(FORMS[form](), km.dataset(x * 1e200, target=y))
    with pytest.raises(ValueError, match="C times the largest row weight"):
        km.fit(FORMS[form](C=1e300), km.dataset(x, target=y))


@EVERY_FORM
@pytest.mark.parametrize("shape", [{}, WIDE])
def test_a_fit_resumes_after_a_time_limit_and_starts_warm(form, shape):
    spec = FORMS[form](tol=1e-7)
    x, y = problem(spec, **shape)
    data, best = km.dataset(x, target=y), achieved(spec, x, y)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        early = km.fit(spec, data, time_limit=0)
    other = km.fit(spec, data.keep_features([0, 1]))
    cold = km.fit(spec, data)
    for start in (early, other, cold):
        warm = km.fit(spec, data, start=start)
        assert objective(spec, x, y, warm.weights, warm.intercept) == pytest.approx(best, rel=2e-7)
    if form not in ("hinge", "absolute"):
        assert warm.convergence.iterations < cold.convergence.iterations
    with pytest.raises(TypeError, match="start must be a linear model"):
        km.fit(spec, data, start=spec)


@EVERY_FORM
@pytest.mark.parametrize("shape", [{}, WIDE])
def test_a_path_along_c_agrees_with_separate_fits(form, shape):
    grid = [FORMS[form](C=C, tol=1e-10) for C in (3, 0.3, 1)]
    x, y = problem(grid[0], classes=3, **shape)
    data, metric = km.dataset(x, target=y), {"regression": "rmse"}.get(grid[0].task, "accuracy")
    separate = [getattr(km.cross_validate(one, data, folds=2).scores, metric) for one in grid]
    assert km.select(grid, data, folds=2).trials["mean"].to_list() == pytest.approx(separate, 5e-3)


@pytest.mark.parametrize("form", ["hinge", "squared_hinge", "logistic", "l1_squared_hinge"])
@pytest.mark.parametrize("shape", [{"rows": 9000, "width": 40}, {**WIDE, "classes": 10}])
def test_bits_do_not_depend_on_threads(form, shape):
    x, y = problem(FORMS[form](), **shape)
    data = km.dataset(x, target=y)
    assert km.fit(FORMS[form](), data, threads=1) == km.fit(FORMS[form](), data, threads=3)


@pytest.mark.parametrize("form", ["hinge", "logistic", "l1_logistic"])
def test_ctrl_c_stops_a_fit(form):
    random = np.random.default_rng(0)
    data = km.dataset(random.normal(size=(6000, 500)), target=random.integers(0, 60, 6000))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        km.fit(FORMS[form](C=100, tol=1e-12), data)
    assert km.fit(FORMS[form](), data.take(np.arange(8))).convergence.converged
