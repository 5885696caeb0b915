"""Every formulation against LIBSVM (through scikit-learn) and its own optimality conditions."""

import numpy as np
import pytest
from sklearn import svm as libsvm

import kernml as km
import kkt

KERNELS = {
    "linear": (km.Linear(), {"kernel": "linear"}),
    "gaussian": (km.Gaussian(gamma=0.3), {"kernel": "rbf", "gamma": 0.3}),
    "polynomial": (
        km.Polynomial(degree=3, gamma=0.05),
        {"kernel": "poly", "degree": 3, "gamma": 0.05, "coef0": 1},
    ),
}


def drawn(rows, classes=2, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 5))
    values = x[:, 0] + x[:, 1] * x[:, 2] + 0.3 * random.normal(size=rows)
    labels = np.searchsorted(np.quantile(values, np.arange(1, classes) / classes), values)
    return x, labels, values, random.integers(1, 4, rows).astype(float)


@pytest.fixture(params=KERNELS)
def kernels(request):
    return KERNELS[request.param]


@pytest.fixture(params=[60, 450])
def rows(request):
    return request.param


def test_svm_with_row_and_class_weights(kernels, rows):
    x, y, _, weights = drawn(rows)
    spec = km.SVM(C=2, kernel=kernels[0], class_weight={0: 1.5}, tol=1e-6)
    model = km.fit(spec, km.dataset(x, target=y, weights=weights))
    peer = libsvm.SVC(C=2, class_weight={0: 1.5}, tol=1e-6, **kernels[1]).fit(x, y, weights)
    np.testing.assert_allclose(model(x)["score"], peer.decision_function(x), atol=2e-3)
    gram = km.gram(kernels[0], x[peer.support_])
    objective = np.abs(peer.dual_coef_).sum() - (peer.dual_coef_ @ gram @ peer.dual_coef_.T) / 2
    assert model.convergence.objective == pytest.approx(objective.item(), rel=1e-6)


def test_many_classes(kernels, rows):
    x, y, _, _ = drawn(rows, classes=4)
    model = km.fit(km.SVM(kernel=kernels[0], tol=1e-6), km.dataset(x, target=y))
    peer = libsvm.SVC(tol=1e-6, **kernels[1]).fit(x, y)
    scores = model(x).select("^score_.*$").to_numpy()
    np.testing.assert_allclose(scores, peer.decision_function(x), atol=2e-3)
    peer.set_params(decision_function_shape="ovo")
    members = np.column_stack([member(x)["score"] for member in model.members])
    np.testing.assert_allclose(members, -peer.decision_function(x), atol=2e-3)


def test_nu_svm(kernels, rows):
    x, y, _, weights = drawn(rows)
    data = km.dataset(x, target=y, weights=weights)
    model = km.fit(km.NuSVM(nu=0.7, kernel=kernels[0], tol=1e-6), data)
    peer = libsvm.NuSVC(nu=0.7, tol=1e-8, **kernels[1]).fit(x, y, weights)
    np.testing.assert_allclose(model(x)["score"], peer.decision_function(x), atol=2e-3)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (km.SVR, libsvm.SVR, {"C": 3, "epsilon": 0.2}),
        (km.SVR, libsvm.SVR, {"C": 0.5, "epsilon": 0}),
        (km.NuSVR, libsvm.NuSVR, {"C": 3, "nu": 0.41}),
    ],
)
def test_regression(kernels, rows, ours, theirs, options):
    x, _, y, weights = drawn(rows)
    data = km.dataset(x, target=y, weights=weights)
    model = km.fit(ours(kernel=kernels[0], tol=1e-6, **options), data)
    peer = theirs(tol=1e-6, **kernels[1], **options).fit(x, y, weights)
    np.testing.assert_allclose(model(x)["prediction"], peer.predict(x), atol=2e-3)


def test_one_class(kernels, rows):
    x, _, _, weights = drawn(rows)
    x = x + 1
    model = km.fit(km.OneClassSVM(nu=0.21, kernel=kernels[0]), km.dataset(x, weights=weights))
    peer = libsvm.OneClassSVM(nu=0.21, tol=1e-6, **kernels[1]).fit(x, sample_weight=weights)
    predicted = model(x)
    np.testing.assert_allclose(predicted["score"], peer.decision_function(x), atol=5e-3, rtol=1e-4)
    assert weights[~predicted["prediction"].to_numpy()].sum() <= 0.21 * weights.sum()


def test_without_intercept(kernels, rows):
    x, y, _, _ = drawn(rows)
    model = km.fit(km.SVM(C=5, kernel=kernels[0], intercept=False), km.dataset(x, target=y))
    fitted = km.gram(kernels[0], x, x[model.support]) @ model.coefficients
    assert model.intercept == 0
    assert kkt.classifier_violation(model, fitted, 2.0 * y - 1, 5, intercept=False) <= 1.5e-3


@pytest.mark.parametrize("C", [0.01, 1, 1e3, 1e5])
@pytest.mark.parametrize(("gamma", "offset"), [(1e-4, 0), (0.3, 0), (0.3, 1.7e9), (30, 0)])
def test_the_certificate_holds_at_any_C_and_scale(C, gamma, offset):
    x, y, _, _ = drawn(1200)
    x = x + offset
    model = km.fit(km.SVM(C=C, kernel=km.Gaussian(gamma=gamma)), km.dataset(x, target=y))
    fitted = kkt.sums(model, x, lambda a, b: kkt.gaussian(a, b, gamma))
    assert abs(model.coefficients.sum()) <= 1e-10 * C
    assert kkt.classifier_violation(model, fitted, 2.0 * y - 1, C) <= 1.5e-3


def test_an_indefinite_kernel_stops_at_a_stationary_point(rows):
    x, y, _, _ = drawn(rows)
    kernel = km.Sigmoid(gamma=2, offset=-1)
    model = km.fit(km.SVM(C=10, kernel=kernel), km.dataset(x, target=y))
    fitted = np.tanh(2 * x @ x[model.support].T - 1) @ model.coefficients
    assert kkt.classifier_violation(model, fitted, 2.0 * y - 1, 10) <= 1.5e-3
