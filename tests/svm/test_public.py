"""Published figures, and agreement with LIBSVM, on real data."""

import numpy as np
import pytest
from sklearn import svm as libsvm
from sklearn.metrics.pairwise import rbf_kernel

import kernml as km
import kkt


@pytest.mark.parametrize(
    ("train", "test", "C", "gamma", "accuracy"),
    [
        ("svmguide1", "svmguide1.t.gz", 2, 2, 0.96875),
        ("svmguide3.gz", "svmguide3.t", 128, 0.125, 0.87805),
    ],
)
def test_the_practical_guide(public_data, train, test, C, gamma, accuracy):
    train, test = (km.read(public_data / "svmguide" / name) for name in (train, test))
    model = km.fit(km.chain(km.Rescale(), km.SVM(C=C, kernel=km.Gaussian(gamma=gamma))), train)
    assert km.evaluate(model, test).scores.accuracy == pytest.approx(accuracy, abs=1.01 / len(test))


def arrays(public_data, name, rows=None):
    data = km.read(public_data / name / f"{name}.gz")
    x, y = data.to_numpy(), data.target
    if name == "cadata":
        x, y = (x - x.mean(axis=0)) / x.std(axis=0), y / 1e5
    else:
        y = np.where(y % 2 if name == "usps" else y > 0, 1, -1)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return x[chosen], y[chosen]


def fitted_and_checked(x, y, C, gamma, kernel):
    is_regression = y.dtype.kind == "f"
    settings = {"C": C, "kernel": km.Gaussian(gamma=gamma)}
    spec = km.SVR(epsilon=0.1, tol=1e-3, **settings) if is_regression else km.SVM(**settings)
    model = km.fit(spec, km.dataset(x, target=y))
    fitted = kkt.sums(model, x, lambda a, b: kernel(a, b, gamma=gamma))
    if is_regression:
        assert kkt.violation(model, fitted, y, -C, C, epsilon=0.1) <= 1.5e-3
    else:
        assert kkt.classifier_violation(model, fitted, y, C) <= 1.5e-3
    scores = model(x)["prediction" if is_regression else "score"].to_numpy()
    np.testing.assert_allclose(scores, fitted + model.intercept, atol=2.5e-4, rtol=0)
    return scores


WORKLOADS = [("a9a", 1, 0.05), ("usps", 10, 0.01), ("cadata", 10, 0.5)]


@pytest.mark.parametrize(("name", "C", "gamma"), WORKLOADS)
def test_scores_agree_with_libsvm(public_data, name, C, gamma):
    x, y = arrays(public_data, name, 4000)
    peer = (libsvm.SVR if name == "cadata" else libsvm.SVC)(C=C, gamma=gamma, tol=1e-5).fit(x, y)
    expected = peer.predict(x[:1000]) if name == "cadata" else peer.decision_function(x[:1000])
    scores = fitted_and_checked(x, y, C, gamma, rbf_kernel)
    np.testing.assert_allclose(scores[:1000], expected, atol=5e-3)


@pytest.mark.parametrize(("name", "C", "gamma"), WORKLOADS)
def test_whole_sets_are_certified(public_data, name, C, gamma):
    fitted_and_checked(*arrays(public_data, name), C, gamma, rbf_kernel)


@pytest.mark.parametrize(("name", "_", "gamma"), WORKLOADS)
def test_a_huge_C_is_certified(public_data, name, _, gamma):
    fitted_and_checked(*arrays(public_data, name, 2500), 1e5, gamma, kkt.gaussian)


@pytest.mark.parametrize(("C", "gamma"), [(1e5, 1e-7), (10, 1e-3)])
def test_unscaled_features_and_targets_are_certified(public_data, C, gamma):
    data = km.read(public_data / "cadata" / "cadata.gz").take(slice(None, None, 5))
    fitted_and_checked(data.to_numpy(), data.target.astype(float), C, gamma, kkt.gaussian)
