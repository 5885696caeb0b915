"""Defaults and tolerances that do not depend on the units of the target or of the weights, and an
intercept that does not depend on rounding."""

import numpy as np
import pytest

import kernml as km
from kernml.learners.target_spread import spreads_without, target_spread

GAUSSIAN = km.Gaussian(gamma=0.5)
SQUARED = "squared_epsilon_insensitive"
REGRESSORS = [
    km.SVR(kernel=km.Gaussian()),
    km.SVR(),
    km.NuSVR(kernel=km.Gaussian()),
    km.LinearSVR(),
    km.LinearSVR(loss=SQUARED),
    km.LinearSVR(loss=SQUARED, penalty="l1"),
]


def smooth(rows=300):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    return x, np.sin(x[:, 0]) + x[:, 1]


def last_column(model, rows):
    return model(rows)[:, -1].to_numpy()


@pytest.mark.parametrize("factor", [1e-90, 1e-6, 0.01, 1e5, -1e90])
@pytest.mark.parametrize("spec", REGRESSORS, ids=repr)
def test_rescaling_the_target_rescales_the_predictions(spec, factor):
    x, y = smooth()
    plain, scaled = (km.dataset(x, target=y * unit) for unit in (1, factor))
    found = last_column(km.fit(spec, scaled), x) / factor
    np.testing.assert_allclose(found, last_column(km.fit(spec, plain), x), atol=5e-3)
    assert km.cross_validate(spec, scaled).scores.r2 > 0.85


def test_the_defaults_are_in_spreads_and_a_given_number_is_not():
    x, y = smooth(301)
    y[:6] = 1e9
    data, unit = (
        km.dataset(x, target=y * 50),
        np.subtract(*np.quantile(y * 50, [0.75, 0.25])) / 1.35,
    )
    for left_out, given in [
        (km.SVR(kernel=GAUSSIAN), km.SVR(kernel=GAUSSIAN, C=unit, epsilon=unit / 10, tol=1e-4)),
        (km.SVR(kernel=GAUSSIAN, C=3), km.SVR(kernel=GAUSSIAN, C=3, epsilon=unit / 10, tol=1e-4)),
        (km.LinearSVR(), km.LinearSVR(C=unit, epsilon=unit / 10)),
    ]:
        ours, theirs = (last_column(km.fit(spec, data), x) for spec in (left_out, given))
        np.testing.assert_allclose(ours, theirs, atol=5e-3 * unit)
    assert abs(km.fit(km.SVR(kernel=GAUSSIAN, C=3), data).coefficients).max() == 3


def test_the_spread_counts_weights_as_rows():
    values, weights = np.array([8.0, 1, 2, 4, 100]), np.array([2.0, 1, 3, 1, 1])
    rows = np.repeat(values, weights.astype(int))
    assert target_spread(rows, np.ones(8)) == pytest.approx((8 - 2) / 1.35)
    for factor in (1, 0.1, 1e-320):
        assert target_spread(values, weights * factor) == target_spread(rows, np.ones(8))
    mostly_zero = np.array([0.0] * 9 + [10])
    assert target_spread(mostly_zero, np.ones(10)) == pytest.approx(3)
    wild = np.array([0.0] * 18 + [10, 10, 1e9])
    assert target_spread(wild, np.ones(21)) == pytest.approx(3)


@pytest.mark.parametrize("rows", [8, 9, 13, 30])
def test_spreads_without_each_row_match_the_plain_rule(rows):
    random = np.random.default_rng(rows)
    for weights in (np.ones(rows), random.choice([0.5, 1, 2], rows)):
        values = random.normal(size=rows).round(1)
        each = [target_spread(np.delete(values, at), np.delete(weights, at)) for at in range(rows)]
        assert spreads_without(values, weights, np.arange(rows)).tolist() == each


@pytest.mark.parametrize("folds", [km.LeaveOneOut(), 4])
@pytest.mark.parametrize("spec", [km.SVR(kernel=GAUSSIAN, tol=1e-8), km.LinearSVR(tol=1e-12)])
def test_the_spread_is_learned_inside_each_fold(spec, folds):
    x, y = smooth(24)
    data = km.dataset(x, target=y**3, weights=np.arange(24) % 5)
    shared = km.cross_validate(spec, data, folds=folds).predictions
    for fold in shared.partition_by("fold"):
        rows = fold["row"].to_numpy()
        alone = km.fit(spec, data.take(np.setdiff1d(np.arange(24), rows)))
        np.testing.assert_allclose(fold["prediction"], last_column(alone, x[rows]), atol=1e-5)


@pytest.mark.parametrize("rows", [60, 400])
@pytest.mark.parametrize("spec", [km.SVR, km.NuSVR])
def test_a_regression_on_tiny_features_is_right_beside_its_own_scores(spec, rows):
    x, y = smooth(rows)
    data = km.dataset(x * 1e-3, target=y)
    found, best = (last_column(km.fit(spec(tol=tol), data), data) for tol in (None, 1e-12))
    assert np.abs(found - best).max() < 0.01 * best.std()


@pytest.mark.parametrize("factor", [1 / 300, 1e-200, 1e50])
@pytest.mark.parametrize("nu", [0.01, 0.3])
def test_rescaling_the_weights_leaves_a_region_as_it_is(nu, factor):
    x, _ = smooth()
    spec, new = km.OneClassSVM(nu=nu), np.vstack([x * 1.3, [[16, 0]]])
    data = km.dataset(x, weights=np.full(300, factor))
    plain, scaled = km.fit(spec, x)(new), km.fit(spec, data)(new)
    assert scaled["prediction"].equals(plain["prediction"]) and not scaled["prediction"][-1]
    np.testing.assert_allclose(scaled["score"] / factor, plain["score"], atol=1e-6)
    held_out = [km.cross_validate(spec, rows).predictions["prediction"] for rows in (x, data)]
    assert held_out[0].equals(held_out[1])


@pytest.mark.parametrize(
    ("kernel", "scale"),
    [(km.Gaussian(gamma=1e-8), 1), (km.Gaussian(gamma=1), 1e-4), (km.Linear(), 1e-6)],
)
def test_a_region_with_small_scores_leaves_out_its_share(kernel, scale):
    x = (smooth()[0] + 5) * scale
    inside = km.fit(km.OneClassSVM(nu=0.2, kernel=kernel), x)(x)["prediction"]
    assert 0.18 <= 1 - inside.mean() <= 0.2


def test_a_tiny_nu_still_leaves_far_rows_outside():
    model = km.fit(km.OneClassSVM(nu=1e-6), smooth()[0])
    assert model([[0, 0], [16, 0]])["prediction"].to_list() == [True, False]


@pytest.mark.parametrize("nu", [0.05, 0.5, 1])
def test_a_linear_region_round_centred_rows_is_refused(nu):
    x, _ = smooth(2000)
    with pytest.raises(ValueError, match=r"surround the origin.*Gaussian"):
        km.fit(km.chain(km.Standardize(), km.OneClassSVM(nu=nu, kernel=km.Linear())), x + 7)
    assert km.OneClassSVM().kernel == km.Gaussian()


def test_weights_at_the_end_of_the_floats():
    x, y = smooth(80)
    plain, tiny = (km.dataset(x, target=y > 0, weights=np.full(80, w)) for w in (1, 1e-320))
    nu = km.NuSVM(kernel=km.Gaussian())
    np.testing.assert_allclose(*(last_column(km.fit(nu, it), x) for it in (plain, tiny)), atol=1e-6)
    for spec in (
        km.SVM(),
        km.OneClassSVM(),
        km.LinearSVM(),
        km.Logistic(penalty=None),
        *REGRESSORS,
    ):
        with pytest.raises(ValueError, match=r"largest (row )?weight"):
            km.fit(spec, tiny.with_target(y) if spec.task == "regression" else tiny)


@pytest.mark.parametrize("kernel", [km.Gaussian(gamma=0.001), km.Linear()])
def test_an_open_intercept_lies_in_the_middle_on_every_route(kernel):
    data = km.demo_data()
    data = km.transform(km.fit(km.Standardize(), data), data)
    C = 0.01 if kernel != km.Linear() else 1e-5
    spec = km.SVM(C=C, kernel=kernel, class_weight="balanced")
    signs = np.where(data.target == data.classes[1], 1, -1)
    for seed in range(8):
        model = km.fit(spec, data.take(np.random.default_rng(seed).permutation(len(data))))
        # Every row is inside the margin, so the interval ends where the outermost ones reach it.
        scores = last_column(model, data)
        assert scores[signs > 0].max() == pytest.approx(-scores[signs < 0].min(), abs=1e-3)
    grid = [km.SVM(C=C * it, kernel=kernel, class_weight="balanced") for it in (0.1, 0.3, 1)]
    alone = [km.cross_validate(one, data).scores.balanced_accuracy for one in grid]
    assert km.select(grid, data).trials["mean"].to_list() == pytest.approx(alone, abs=3e-3)
