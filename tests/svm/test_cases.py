"""Small inputs that other SVM tools get wrong, and bad input."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import kernml as km


def column(*values):
    return np.array(values, float)[:, None]


def test_a_distant_origin_costs_no_digits():
    x = 1.7e9 + column(0, 1, 2, 3)
    model = km.fit(km.SVM(kernel=km.Gaussian(gamma=1)), km.dataset(x, target=[0, 0, 1, 1]))
    np.testing.assert_allclose(model(x)["score"], [-1, -0.8595, 0.8595, 1], atol=1e-3)


def test_curvature_below_f32():
    x = np.array([[1, 99999], [2, 99999]])
    kernel = km.Polynomial(degree=2, gamma=0.5, offset=0)
    model = km.fit(km.SVM(kernel=kernel), km.dataset(x, target=[0, 1]))
    np.testing.assert_allclose(model(x)["score"], [-1, 1], atol=1e-3)


def test_overflow_is_named():
    spec = km.SVM(kernel=km.Polynomial(degree=40))
    with pytest.raises(ValueError, match="kernel overflow"):
        km.fit(spec, km.dataset(column(1e10, 2e10), target=[0, 1]))
    model = km.fit(spec, km.dataset(column(0.1, 0.2), target=[0, 1]))
    with pytest.raises(ValueError, match="kernel overflow"):
        model(column(1e30))


def test_the_intercept_is_free():
    data = km.dataset(column(100, 101, 102, 103), target=[0, 0, 1, 1])
    model = km.fit(km.SVM(C=10), data)
    assert (*model.weights, model.intercept) == pytest.approx((2, -203), rel=1e-3)


def test_row_order_does_not_change_the_objective():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 4))
    data = km.dataset(x, target=x[:, 0] + random.normal(size=300) > 0)
    spec = km.SVM(kernel=km.Gaussian(), tol=1e-10)
    fits = [km.fit(spec, data.take(random.permutation(300))) for _ in range(10)]
    assert np.ptp([model.convergence.objective for model in fits]) < 1e-8


@pytest.mark.parametrize("stored", [False, True])
def test_a_row_of_zero_weight_is_absent(stored):
    x, given = column(0, 1, 2, 4, 8), {"target": [0, 0, 0, 1, 1], "weights": [0, 1, 1, 1, 1]}
    data = km.precomputed(x @ x.T, **given) if stored else km.dataset(x, **given)
    model = km.fit(km.SVM(C=100), data)
    assert model.support.tolist() == [2, 3]
    np.testing.assert_allclose(model(data)["score"], [-3, -2, -1, 1, 5], atol=1e-3)


@pytest.mark.parametrize("kind", [km.SVM, km.NuSVM])
def test_class_weights_change_the_model(kind):
    data, spec = km.demo_data(), kind(kernel=km.Gaussian())
    weighted = km.fit(dataclasses.replace(spec, class_weight="balanced"), data)
    assert abs(weighted.intercept - km.fit(spec, data).intercept) > 0.01


def test_an_infeasible_nu_is_refused_before_any_kernel_value():
    def never(a, b):
        raise AssertionError("the kernel was called")

    data = km.objects(list(range(10)), target=[0] * 9 + [1])
    with pytest.raises(ValueError, match=r"nu must be at most 0\.2 "):
        km.fit(km.NuSVM(nu=0.5, kernel=km.Custom(never)), data)


def test_a_nu_that_leaves_no_margin_is_refused():
    data = km.dataset(column(0, 1, 2, 3, 4, 5, 6, 7), target=[0, 1, 1, 0, 1, 0, 0, 1])
    with pytest.raises(ValueError, match="too small for classes that overlap"):
        km.fit(km.NuSVM(nu=0.1), data)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: km.SVM(C=0), "SVM: C must be positive and finite, got 0"),
        (lambda: km.SVR(C=float("nan")), "SVR: C must be positive and finite, got nan"),
        (lambda: km.SVR(epsilon=-1), "epsilon must be finite and not negative"),
        (lambda: km.OneClassSVM(nu=1.5), "nu must be above 0 and at most 1"),
        (lambda: km.NuSVM(intercept=False), "intercept must be True"),
        (lambda: km.NuSVR(tol=0), "tol must be positive"),
        (lambda: km.SVM(class_weight={1: -2}), "class_weight must be"),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (column(0, np.nan), [0, 1], "row 1 of column 0 is NaN"),
        (column(np.inf, 0), [0, 1], "row 0 of column 0 is infinite"),
        (column(0, 1), [1, 1], "at least 2 classes"),
        (column(), [], "no rows"),
        (column(0, 1e300), [0, 1], "overflow"),
        (column(*range(2001)), range(2001), "2,001 classes"),
    ],
)
def test_bad_data(x, y, message):
    with pytest.raises(ValueError, match=message):
        km.fit(km.SVM(), km.dataset(x, target=list(y)))


def test_a_tolerance_below_rounding_stops_and_says_so():
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        model = km.fit(km.SVM(kernel=km.Gaussian(), tol=1e-300), km.demo_data())
    assert model.convergence.stop == "precision"
    assert model.convergence.gap < 1e-10


def test_the_positive_class_turns_the_scores():
    x, y = column(0, 1, 3, 4), ["cancer", "cancer", "normal", "normal"]
    model = km.fit(km.SVM(C=10), km.dataset(x, target=y, positive="cancer"))
    assert model(x)["prediction"].to_list() == y
    np.testing.assert_allclose(model(x)["score"], [2, 1, -1, -2], atol=1e-3)
    assert (*model.weights, model.intercept) == pytest.approx((-1, 2), abs=1e-3)


def test_properties_that_do_not_apply_say_why():
    data = km.dataset(column(0, 1, 2), target=[0, 1, 2])
    model = km.fit(km.SVM(kernel=km.Gaussian()), data)
    with pytest.raises(AttributeError, match="many classes"):
        _ = model.coefficients
    with pytest.raises(AttributeError, match="only a linear kernel"):
        _ = model.members[0].weights
    with pytest.raises(AttributeError, match="no members"):
        _ = model.members[0].members


@pytest.mark.parametrize("kind", [km.SVM, km.SVR, km.NuSVR, lambda: km.NuSVM(nu=0.8)])
@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_far_column_changes_no_linear_score(kind, rows, form):
    random = np.random.default_rng(0)
    near = np.round(random.normal(size=(rows, 4)) * 1024) / 1024
    y = (near[:, 0] + near[:, 1] + random.normal(size=rows) > 0).astype(int)
    spec, found = dataclasses.replace(kind(), tol=1e-7), []
    name = "prediction" if spec.task == "regression" else "score"
    for x in (near, near + np.array([0, 1.7e9, 0, 0])):
        data = km.dataset(form(x), target=y)
        model = km.fit(spec, data)
        np.testing.assert_allclose(
            model(data)[name], x @ model.weights + model.intercept, atol=1e-5
        )
        folds = km.LeaveOneOut() if rows == 40 else 3
        found.append(
            [model(data)[name], km.cross_validate(spec, data, folds=folds).predictions[name]]
        )
    np.testing.assert_allclose(*found, atol=1e-4)


def test_nu_svm_does_not_depend_on_the_features_unit():
    x = np.random.default_rng(0).normal(size=(100, 3))
    y, spec = x[:, 0] > 0, km.NuSVM(nu=0.6, tol=1e-5)
    scores = [
        km.fit(spec, km.dataset(unit * x, target=y))(unit * x)["score"] for unit in (1e-7, 1, 1e7)
    ]
    np.testing.assert_allclose(scores[::2], [scores[1]] * 2, atol=1e-3)


def test_a_sum_past_f64_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        km.fit(
            km.NuSVR(C=1e308, kernel=km.Gaussian()),
            km.dataset(column(0, 1, 2, 3), target=[0, 1, 0, 2]),
        )


def test_a_gap_that_rounding_holds_up_ends_the_fit():
    x = np.random.default_rng(0).normal(size=(12, 2))
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        model = km.fit(km.OneClassSVM(tol=1e-18), x)
    assert model.convergence.iterations < 2_000_000


def test_huge_decisions_give_finite_class_scores():
    model = km.fit(km.SVM(), km.dataset(column(-0.4, 0, 0.4), target=[0, 1, 2]))
    predicted = model(column(1.7e308, -1.7e308))
    assert predicted["prediction"].to_list() == [2, 0]
    assert np.isfinite(predicted.to_numpy()).all()
