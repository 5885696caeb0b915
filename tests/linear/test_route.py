"""SVM and SVR with the linear kernel, on data large enough to be solved through weights."""

import numpy as np
import pytest
from scipy import sparse

import kernml as km
import kkt
from linear_problems import problem

SHAPES = [{"rows": 400}, {"rows": 300, "width": 700, "density": 0.02}, {"rows": 220, "width": 400}]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize(
    "make",
    [km.SVM, lambda **it: km.SVM(intercept=False, **it), lambda **it: km.SVR(epsilon=0.1, **it)],
)
def test_the_certificate_holds(make, tol, scale, shape):
    spec = make(C=2, tol=tol)
    x, y = problem(spec, **shape)
    x, costs = x * scale, np.random.default_rng(0).choice([1.0, 2.0], len(y))
    model = km.fit(spec, km.dataset(x, target=y, weights=costs / 2))
    fitted = x @ (x[model.support].T @ model.coefficients)
    has_intercept = getattr(spec, "intercept", True)
    if spec.task == "regression":
        violation = kkt.violation(model, fitted, y, -costs, costs, spec.epsilon)
    else:
        violation = kkt.classifier_violation(
            model, fitted, 2 * y - 1, costs, intercept=has_intercept
        )
    assert violation <= 1.5 * tol
    assert not has_intercept or abs(model.coefficients.sum()) < 1e-9


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize(("kind", "classes"), [(km.SVM, 2), (km.SVM, 3), (km.SVR, 0)])
def test_fits_and_searches_agree_with_a_stored_kernel(kind, classes, shape):
    grid = [kind(C=C, tol=1e-7) for C in (0.1, 1)]
    x, y = problem(grid[0], classes=classes, **{**shape, "rows": 660})
    dense = sparse.csr_array(x).toarray()
    forms = km.dataset(x, target=y), km.precomputed(dense @ dense.T, target=y)
    ours, stored = (km.fit(grid[1], data) for data in forms)
    assert ours.convergence.objective == pytest.approx(stored.convergence.objective, rel=1e-7)
    assert len(np.setxor1d(ours.support, stored.support)) <= 1
    resumed = km.fit(grid[1], forms[0], start=km.fit(grid[0], forms[0]))
    assert resumed.convergence.objective == pytest.approx(ours.convergence.objective, rel=1e-7)
    ours, stored = (km.select(grid, data, folds=2).trials["mean"].to_list() for data in forms)
    assert ours == pytest.approx(stored, rel=1e-5)


def test_a_time_limit_leaves_feasible_coefficients():
    x, y = problem(km.SVM(), rows=400)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.fit(km.SVM(), km.dataset(x, target=y), time_limit=0)
    assert abs(model.coefficients.sum()) < 1e-9 and np.abs(model.coefficients).max() <= 1
