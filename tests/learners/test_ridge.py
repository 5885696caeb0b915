import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.metrics.pairwise import rbf_kernel

import kernml as km


def problem(rows, width, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width))
    return (
        x,
        np.sin(x[:, 0]) + x[:, -1] + 3 + random.normal(size=rows) / 9,
        random.uniform(0.2, 3, rows),
    )


def bordered(gram, y, weights, alpha):
    """The coefficients and intercept, from the optimality conditions as one linear system."""
    ones = np.ones((len(y), 1))
    system = np.block([[gram + np.diag(alpha / weights), ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.append(y, 0))
    return solution[:-1], solution[-1]


def predictions(model, rows):
    return model(rows)["prediction"].to_numpy()


@pytest.mark.parametrize(("rows", "width"), [(50, 3), (700, 210), (20, 90), (230, 400)])
@pytest.mark.parametrize("density", [1, 0.5, 0.05])
def test_linear_ridge_matches_scikit_learn(rows, width, density):
    x, y, weights = problem(rows, width)
    x *= np.random.default_rng(1).random(x.shape) < density
    stored = x if density == 1 else scipy.sparse.csr_array(x)
    model = km.fit(km.Ridge(alpha=0.3), km.dataset(stored, target=y, weights=weights))
    peer = linear_model.Ridge(alpha=0.3, solver="svd").fit(x, y, sample_weight=weights)
    np.testing.assert_allclose(model.weights, peer.coef_, atol=1e-9)
    assert model.intercept == pytest.approx(peer.intercept_)
    np.testing.assert_allclose(predictions(model, stored), peer.predict(x), atol=1e-9)
    objective = weights @ (y - peer.predict(x)) ** 2 + 0.3 * peer.coef_ @ peer.coef_
    assert model.convergence.objective == pytest.approx(objective)


@pytest.mark.parametrize("memory_mb", [100, 0.05])
def test_kernel_ridge_solves_its_equations_in_any_memory(memory_mb):
    x, y, weights = problem(300, 4)
    learner = km.Ridge(alpha=0.1, kernel=km.Gaussian(gamma=0.3))
    model = km.fit(learner, km.dataset(x, target=y, weights=weights), memory_mb=memory_mb)
    gram = rbf_kernel(x, gamma=0.3)
    coefficients, intercept = bordered(gram, y, weights, 0.1)
    np.testing.assert_allclose(model.coefficients, coefficients, atol=1e-6)
    np.testing.assert_allclose(predictions(model, x), gram @ coefficients + intercept, atol=1e-6)
    assert (model.convergence.iterations > 1) == (memory_mb < 1)


def test_a_linear_problem_too_large_for_memory_is_iterated():
    x, y, _ = problem(400, 300)
    data = km.dataset(x, target=y)
    small = km.fit(km.Ridge(), data, memory_mb=0.05)
    np.testing.assert_allclose(small.weights, km.fit(km.Ridge(), data).weights, atol=1e-7)
    assert small.convergence.iterations > 1


def test_an_indefinite_kernel_gets_the_stationary_point():
    x, y, weights = problem(40, 3)
    kernel = km.Sigmoid(gamma=1.0, offset=-1.0)
    model = km.fit(km.Ridge(alpha=0.5, kernel=kernel), km.dataset(x, target=y, weights=weights))
    expected, _ = bordered(np.tanh(x @ x.T - 1), y, weights, 0.5)
    np.testing.assert_allclose(model.coefficients, expected, atol=1e-7)


@pytest.mark.parametrize("width", [2, 60])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_large_offset_changes_no_weight(width, form):
    x, y, _ = problem(30, width)
    x = x.round(2)
    moved = x + 1.7e9 * (np.arange(width) == 0)
    near, far = (km.fit(km.Ridge(), km.dataset(form(it), target=y)) for it in (x, moved))
    np.testing.assert_allclose(far.weights, near.weights, atol=1e-6)
    np.testing.assert_allclose(predictions(far, form(moved)), predictions(near, x), atol=1e-5)


def test_huge_equal_columns_share_their_weight():
    x = np.arange(10.0)[:, None] * [1e10, 1e10]
    model = km.fit(km.Ridge(), km.dataset(x, target=np.arange(10.0)))
    np.testing.assert_allclose(model.weights, [0.5e-10, 0.5e-10])


def test_rounding_that_spoils_the_answer_is_reported():
    x, y, _ = problem(60, 2)
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        km.fit(km.Ridge(alpha=1e-14, kernel=km.Gaussian(gamma=0.01)), km.dataset(x, target=y))


def test_extreme_magnitudes():
    x, y, _ = problem(12, 2)
    plain = predictions(km.fit(km.Ridge(), km.dataset(x, target=y)), x)
    large = predictions(km.fit(km.Ridge(), km.dataset(x, target=y * 1e300)), x)
    np.testing.assert_allclose(large / 1e300, plain)
    assert km.fit(km.Ridge(), km.dataset(x * 1e-300, target=y)).intercept == pytest.approx(y.mean())
    assert km.fit(km.Ridge(), km.dataset(x[:, :0], target=y)).intercept == pytest.approx(y.mean())
    assert km.fit(km.Ridge(), km.dataset(x[:1], target=y[:1])).intercept == pytest.approx(y[0])
    with pytest.raises(ValueError, match="overflow"):
        km.fit(km.Ridge(), km.dataset(x * 1e300, target=y))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5.0}])
def test_the_classifier_matches_scikit_learn(classes, class_weight):
    x, y, _ = problem(80, 5)
    labels = np.digitize(y, [2, 3, 4][: classes - 1])
    model = km.fit(km.RidgeClassifier(class_weight=class_weight), km.dataset(x, target=labels))
    peer = linear_model.RidgeClassifier(class_weight=class_weight).fit(x, labels)
    scores = model(x).drop("prediction").to_numpy()
    np.testing.assert_allclose(scores.squeeze(), peer.decision_function(x), atol=1e-9)
    assert predictions(model, x).tolist() == peer.predict(x).tolist()
    if classes > 2:
        np.testing.assert_allclose(model.members[1](x)["score"], scores[:, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("learner", "width"),
    [
        (km.Ridge(alpha=0.2), 3),
        (km.Ridge(alpha=1e-9), 19),
        (km.Ridge(alpha=0.2), 40),
        (km.Ridge(kernel=km.Gaussian(gamma=0.2)), 3),
        (km.Ridge(kernel=km.Gaussian()), 3),
        (km.RidgeClassifier(kernel=km.Polynomial()), 3),
        (km.RidgeClassifier(class_weight="balanced"), 3),
    ],
)
def test_leave_one_out_equals_refitting(learner, width):
    x, y, weights = problem(21, width)
    weights[4] = 0
    target = y if learner.task == "regression" else np.append(np.arange(20) % 3, 3)
    data = km.dataset(x, target=target, weights=weights)
    closed = km.cross_validate(learner, data, folds=km.LeaveOneOut())
    refitted = km.cross_validate(learner, data, folds=km.LeaveOneOut(), keep_models=True)
    columns = [name for name in closed.predictions.columns if name.startswith(("pred", "score"))]
    np.testing.assert_allclose(
        closed.predictions[columns], refitted.predictions[columns], atol=1e-4
    )


def test_a_search_that_shares_one_factor_equals_separate_fits():
    x, y, weights = problem(1500, 6)
    data, kernel = km.dataset(x, target=y, weights=weights), km.Gaussian(gamma=0.2)
    grid = [km.Ridge(alpha=alpha, kernel=kernel) for alpha in np.geomspace(0.01, 100, 12)]
    folds = [(np.arange(1300), np.arange(1300, 1500))]
    means = km.select(grid, data, folds=folds).trials["mean"]
    for number in (0, 5, 11):
        alone = km.cross_validate(grid[number], data, folds=folds).scores.rmse
        assert means[number] == pytest.approx(alone, rel=1e-7)


@pytest.mark.parametrize("learner", [km.Ridge(), km.Ridge(kernel=km.Gaussian())])
def test_a_time_limit_gives_the_mean_and_a_warning(learner):
    x, y, _ = problem(700, 400)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.fit(learner, km.dataset(x, target=y), time_limit=0)
    np.testing.assert_allclose(predictions(model, x), y.mean())


@pytest.mark.parametrize("learner", [km.Ridge(), km.Ridge(kernel=km.Gaussian(gamma=0.01))])
def test_leave_one_out_without_time_refits_nothing(learner):
    x, y, _ = problem(700, 400)
    data, splits = km.dataset(x, target=y), km.LeaveOneOut()
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        result = km.cross_validate(learner, data, folds=splits, time_limit=0)
    np.testing.assert_allclose(result.predictions["prediction"], (y.sum() - y) / (len(y) - 1))


def test_what_does_not_apply_is_named():
    x, y, _ = problem(9, 2)
    data = km.dataset(x, target=y)
    with pytest.raises(AttributeError, match="keeps no training rows"):
        _ = km.fit(km.Ridge(), data).coefficients
    with pytest.raises(AttributeError, match="only a linear kernel"):
        _ = km.fit(km.Ridge(kernel=km.Gaussian()), data).weights
    with pytest.raises(ValueError, match="Ridge: alpha must be positive"):
        km.Ridge(alpha=0)
    with pytest.raises(ValueError, match="class_weight needs one label"):
        km.fit(km.RidgeClassifier(class_weight="balanced"), km.dataset(x[:2], target=[[1], [1, 2]]))


def test_threads_change_no_bits_with_an_indefinite_kernel():
    x, y, _ = problem(600, 10)
    spec, data = km.Ridge(kernel=km.Sigmoid(gamma=0.1)), km.dataset(x, target=y)
    assert np.linalg.eigvalsh(km.gram(spec.kernel, data)).min() < -spec.alpha
    one, three = (km.fit(spec, data, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.coefficients, three.coefficients)
    assert one.intercept == three.intercept


def words(rows, width):
    x = scipy.sparse.random_array((rows, width), density=10 / width, rng=0).tocsr()
    return x, x @ np.random.default_rng(0).normal(size=width) + np.arange(rows) % 3


@pytest.mark.parametrize(("rows", "width"), [(1200, 2000), (2000, 1200)])
@pytest.mark.parametrize(("alpha", "is_iterated"), [(2, True), (1e-9, False)])
def test_sparse_rows_are_iterated_where_that_is_quick_and_sure(rows, width, alpha, is_iterated):
    (x, y), weights = words(rows, width), 1 + np.arange(rows) % 2
    sparse, dense = (
        km.fit(km.Ridge(alpha=alpha), km.dataset(form, target=y, weights=weights))
        for form in (x, x.toarray())
    )
    assert (sparse.convergence.iterations > 1) == is_iterated
    np.testing.assert_allclose(sparse.weights, dense.weights, atol=1e-6)
    assert sparse.intercept == pytest.approx(dense.intercept)
    assert sparse.convergence.objective == pytest.approx(dense.convergence.objective)


def test_iterations_serve_many_classes_and_alphas():
    x, y = words(1800, 2500)
    grid = [km.RidgeClassifier(alpha=alpha) for alpha in (10, 3)]
    data = [km.dataset(form, target=np.digitize(y, [0, 2])) for form in (x, x.toarray())]
    folds = [(np.arange(1700), np.arange(1700, 1800))]
    sparse, dense = (km.select(grid, it, folds=folds) for it in data)
    assert sparse.trials["mean"].equals(dense.trials["mean"])
    np.testing.assert_allclose(sparse(x)[:, 1:], dense(x)[:, 1:], atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "width"), [(km.Gaussian(gamma=0.2), 4), (km.Linear(), 300), (km.Linear(), 700)]
)
def test_leave_one_out_past_memory_keeps_its_closed_form(kernel, width, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    x, y, weights = problem(610, width)
    x[:, 1] += 1e7 * (kernel == km.Linear())
    data, folds = km.dataset(x, target=y, weights=weights), km.LeaveOneOut()
    roomy = km.cross_validate(km.Ridge(kernel=kernel), data, folds=folds)
    monkeypatch.delattr("kernml.learners.ridge.specs.fold_by_fold")
    tight = km.cross_validate(km.Ridge(kernel=kernel), data, folds=folds, memory_mb=0.1)
    np.testing.assert_allclose(*(it.predictions["prediction"] for it in (tight, roomy)), atol=1e-7)
    assert not any(tmp_path.iterdir())


def test_f32_rows_give_the_model_of_their_f64_copy():
    x, y, _ = problem(900, 33)
    x = (x + 2000 * (np.arange(33) == 5)).astype(np.float32)
    narrow, wide = (km.fit(km.Ridge(), km.dataset(it, target=y)) for it in (x, x.astype(float)))
    assert narrow == wide


@pytest.mark.parametrize("memory_mb", [1, 100])
def test_rounding_is_reported_with_or_without_the_matrix(memory_mb):
    random = np.random.default_rng(4)
    data = km.dataset(random.integers(0, 256, (515, 1)), target=random.normal(size=515))
    with pytest.warns(km.ConvergenceWarning):
        model = km.fit(km.Ridge(alpha=1e-3, kernel=km.Polynomial()), data, memory_mb=memory_mb)
    assert model.convergence.stop == "precision"
