import numpy as np
import pytest

import kernml as km
from kernml.learners.kernel_logistic import KernelLogistic

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(700, 40))
DATA = km.dataset(
    X, target=X[:, 0] + RANDOM.normal(size=700) > 1, weights=RANDOM.uniform(0, 2, 700)
)


@pytest.mark.parametrize(("C", "tol"), [(0.1, 1e-2), (10, 1e-2), (1000, 1e-2), (10, 1e-7)])
def test_it_has_the_optimum_of_a_linear_model_on_the_kernels_features(C, tol):
    kernel = km.Exponential(gamma=0.05) + km.Laplacian(gamma=0.01)
    model = km.fit(KernelLogistic(C=C, kernel=kernel, tol=tol), DATA)
    features = np.linalg.cholesky(km.gram(kernel, DATA))
    explicit = km.dataset(features, target=DATA.target, weights=DATA.weights)
    expected = km.fit(km.Logistic(C=C, tol=1e-14), explicit)(explicit)
    np.testing.assert_allclose(model(DATA)["score"], expected["score"], atol=max(3 * tol, 1e-5))
    np.testing.assert_allclose(
        model(DATA)["probability_True"], expected["probability_True"], atol=0.01
    )


def test_the_exponential_kernel_is_its_definition_even_for_near_rows():
    rows = np.vstack([X[:150], X[:150] + 1e-6 * X[150:300]])
    expected = np.exp(-0.3 * np.linalg.norm(rows[:, None] - rows, axis=2))
    np.testing.assert_allclose(km.gram(km.Exponential(gamma=0.3), rows), expected, atol=1e-11)
    data = km.dataset(rows, target=rows[:, 0] > 0)
    model = km.fit(km.SVM(C=10, kernel=km.Exponential(gamma=0.3)), data)
    scores = model.coefficients @ expected[model.support] + model.intercept
    np.testing.assert_allclose(model(rows)["score"], scores, atol=2.5e-4)
