"""Objectives beside LIBLINEAR, clarabel and scikit-learn."""

import clarabel
import numpy as np
import pytest
from liblinear.liblinearutil import train
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import kernml as km
from linear_problems import FORMS, achieved, objective, problem

SOLVERS = {
    "hinge": 3,
    "squared_hinge": 2,
    "l1_squared_hinge": 5,
    "absolute": 13,
    "squared": 11,
    "logistic": 0,
    "l1_logistic": 6,
}
SHAPES = {
    "narrow": {"rows": 150, "width": 5},
    "tall": {"rows": 5000, "width": 4},
    "wide": {"rows": 40, "width": 300},
    "sparse": {"rows": 400, "width": 900, "density": 0.01},
}


@pytest.mark.parametrize("intercept", [False, "penalized"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", SOLVERS)
def test_objectives_match_liblinear(form, shape, intercept):
    spec = FORMS[form](C=0.3, intercept=intercept, tol=1e-8)
    x, y = problem(spec, **SHAPES[shape])
    options = f"-s {SOLVERS[form]} -c 0.3 -p 0.1 -e 1e-7 -B {1 if intercept else -1} -q"
    peer = train(y.astype(float), sparse.csr_matrix(x), options)
    weights, bias = peer.get_decfun(peer.get_labels().index(1) if y.dtype.kind == "i" else 0)
    weights = np.pad(weights, (0, x.shape[1] - len(weights)))
    theirs = objective(spec, x, y, weights, bias)
    assert theirs * (1 - 1e-3) <= achieved(spec, x, y) <= theirs * (1 + 1e-8)


def quadratic_program(spec, x, y, row_weights):
    """The optimum over weights, a free intercept, each row's slack and each weight's size."""
    x = sparse.csr_array(x)
    (rows, width), costs = x.shape, spec.C * row_weights
    scores, eye = sparse.hstack([x, np.ones((rows, 1))]), sparse.eye_array
    if isinstance(spec, km.LinearSVR):
        sides = [(scores, y + spec.epsilon), (-scores, spec.epsilon - y)]
    else:
        sides = [(sparse.diags_array(1.0 - 2 * y) @ scores, -np.ones(rows))]
    blocks = [[side, -eye(rows), None] for side, _ in sides] + [[None, -eye(rows), None]]
    limits = [limit for _, limit in sides] + [np.zeros(rows + 2 * width)]
    blocks += [[sign * eye(width, width + 1), None, -eye(width)] for sign in (1, -1)]
    is_l1, is_squared = spec.penalty == "l1", "squared" in spec.loss
    halves = [np.full(width, 0.0 if is_l1 else 0.5), [0]]
    diagonal = np.concatenate([*halves, 2 * costs * is_squared, halves[0]])
    linear = np.concatenate([np.zeros(width + 1), costs * (not is_squared), np.full(width, is_l1)])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    matrices = sparse.csc_matrix(sparse.diags_array(diagonal)), sparse.block_array(blocks).tocsc()
    cone = clarabel.NonnegativeConeT(matrices[1].shape[0])
    limit = np.concatenate(limits)
    found = clarabel.DefaultSolver(
        matrices[0], linear, matrices[1], limit, [cone], settings
    ).solve()
    return objective(spec, x, y, found.x[:width], found.x[width], row_weights)


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize("shape", ["narrow", "sparse"])
@pytest.mark.parametrize("form", [form for form in FORMS if "logistic" not in form])
def test_a_free_intercept_and_row_weights_match_clarabel(form, shape, scaled):
    spec = FORMS[form](C=2.0, tol=1e-8)
    x, y = problem(spec, **{**SHAPES[shape], "rows": 150})
    if not scaled:
        x = x @ sparse.diags_array(np.geomspace(0.01, 100, x.shape[1]))
    row_weights = np.random.default_rng(1).choice([0.2, 1, 3], len(y))
    theirs = quadratic_program(spec, x, y, row_weights)
    assert theirs * (1 - 1e-5) <= achieved(spec, x, y, row_weights) <= theirs * (1 + 1e-8)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("shape", [{}, {"width": 200, "density": 0.05}])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_logistic_matches_scikit_learn(penalty, shape, classes):
    spec = km.Logistic(C=0.5, penalty=penalty, tol=1e-9)
    x, y = problem(spec, classes=classes, **shape)
    dense = sparse.csr_array(x).toarray()
    solver = {"l1_ratio": 1, "solver": "saga"} if penalty == "l1" else {"solver": "newton-cg"}
    peer = LogisticRegression(C=0.5, tol=1e-7, max_iter=5000, random_state=0, **solver)
    peer.fit(dense, y)
    theirs = objective(spec, x, y, peer.coef_, peer.intercept_)
    assert theirs * (1 - 1e-5) <= achieved(spec, x, y) <= theirs * (1 + 1e-9)
    ours = km.fit(spec, km.dataset(x, target=y))(x).select("^probability.*$").to_numpy()
    np.testing.assert_allclose(ours, peer.predict_proba(dense), atol=2e-3)


@pytest.mark.parametrize("intercept", [True, "penalized"])
@pytest.mark.parametrize("form", ["hinge", "squared_hinge", "logistic"])
def test_classes_that_share_passes_match_separate_fits(form, intercept):
    spec = FORMS[form](intercept=intercept, tol=1e-8)
    x, y = problem(spec, classes=11, **SHAPES["sparse"])
    model = km.fit(km.OneVsRest(spec) if form == "logistic" else spec, km.dataset(x, target=y))
    assert len(model.members) == 11
    for code, member in enumerate(model.members):
        shared = objective(spec, x, y == code, member.weights, member.intercept)
        assert shared == pytest.approx(achieved(spec, x, y == code), rel=2e-8)


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("shape", ["tall", "sparse"])
@pytest.mark.parametrize("form", FORMS)
def test_tol_bounds_the_relative_error(form, shape, tol):
    x, y = problem(FORMS[form](), **SHAPES[shape])
    best = achieved(FORMS[form](C=5, tol=1e-10), x, y)
    assert achieved(FORMS[form](C=5, tol=tol), x, y) * (1 - tol) <= best


@pytest.mark.parametrize("form", ["hinge", "squared_hinge", "logistic"])
def test_many_features_and_more_rows_meet_the_optimality_conditions(form):
    spec = FORMS[form](tol=1e-9, C=0.1)
    x, y = problem(spec, rows=6000, width=120)
    value, model = achieved(spec, x, y), km.fit(spec, km.dataset(x, target=y))
    for step in np.random.default_rng(0).normal(0, 1e-4, (20, 121)):
        assert objective(spec, x, y, model.weights + step[1:], model.intercept + step[0]) > value
