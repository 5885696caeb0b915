"""Rows and weights at the ends of the range of floats get the right answer or a clear refusal."""

import numpy as np
import pytest
from scipy import sparse

import kernml as km

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 4)) * (RANDOM.random((30, 4)) < 0.8)
Y = X[:, 2] + 0.3 * RANDOM.normal(size=30)
WEIGHTS = 1.0 + np.arange(30) % 3
every_scale = pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e200])


@every_scale
@pytest.mark.parametrize("how", ["cosine", "tanimoto", "dice"])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_a_normalised_product_does_not_depend_on_the_unit(scale, how, stored):
    kernel, x = km.Linear().normalized(how), np.vstack([X, np.zeros(4)])
    expected, scaled = km.gram(kernel, x), stored(x * scale)
    np.testing.assert_allclose(km.gram(kernel, scaled), expected, atol=1e-14)
    np.testing.assert_allclose(km.gram(kernel, scaled, scaled[:2]), expected[:, :2], atol=1e-14)
    on_view = km.Linear().on("a").normalized(how)
    np.testing.assert_allclose(km.gram(on_view, km.views(a=scaled)), expected, atol=1e-14)


def test_a_cosine_takes_rows_of_all_sizes_together():
    kernel, x = km.Linear().normalized(), X * np.logspace(-300, 300, 30)[:, None]
    np.testing.assert_allclose(km.gram(kernel, x), km.gram(kernel, X), atol=1e-14)


def test_a_search_on_tiny_rows_is_as_on_ordinary_ones():
    candidates = [
        km.SVM(C=C, kernel=kernel)
        for kernel in (km.Linear().normalized(), km.Linear().normalized("dice"))
        for C in (1, 10)
    ]
    tiny, plain = (km.select(candidates, km.dataset(X * it, target=Y > 0)) for it in (1e-300, 1))
    assert tiny.trials["mean"].to_list() == pytest.approx(plain.trials["mean"].to_list())


@pytest.mark.parametrize(
    ("spec", "held"),
    [
        (km.SVM(kernel=km.Polynomial(offset=0).normalized()), km.dataset),
        (km.SVM(kernel=km.Linear().normalized()), lambda x: km.views(a=x, b=x)),
        (km.KNN(), lambda x: km.views(a=x, b=x)),
        (km.PCA(kernel=2 * km.Linear()), km.dataset),
        (km.Nystroem(km.Linear()), km.dataset),
    ],
)
def test_products_that_vanish_are_refused(spec, held):
    with pytest.raises(ValueError, match="kernel underflow"):
        km.fit(spec, held(X * 1e-300).with_target(Y > 0))


@every_scale
@pytest.mark.parametrize(
    "spec", [km.Standardize(), km.Rescale(), km.Normalize(), km.PCA(whiten=True)], ids=repr
)
def test_scalers_do_not_depend_on_the_unit(spec, scale):
    found, expected = (km.fit(spec, x)(x).to_numpy() for x in (X * scale, X))
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_the_most_similar_class_wins_among_tiny_rows():
    learner = km.KNN(rule="similarity")
    tiny, plain = (km.fit(learner, km.dataset(x, target=Y > 0))(x) for x in (X * 1e-300, X))
    assert tiny["prediction"].equals(plain["prediction"])


@pytest.mark.parametrize("rows", [30, 3])
def test_ridge_gives_tiny_rows_their_tiny_weights(rows):
    x, y = X[:rows], Y[:rows]
    model = km.fit(km.Ridge(), km.dataset(x * 1e-300, target=y))
    np.testing.assert_allclose(model.weights * 1e300, x.T @ (y - y.mean()), atol=1e-12)


@pytest.mark.parametrize("kernel", [km.Linear(), km.Gaussian()])
@pytest.mark.parametrize("scale", [1e-300, 1e-6, 1e6, 1e300])
def test_ridge_s_predictions_follow_the_target_s_unit(kernel, scale):
    learner = km.Ridge(kernel=kernel)
    for predictions in (
        lambda data: km.fit(learner, data)(X),
        lambda data: km.cross_validate(learner, data, folds=km.LeaveOneOut()).predictions,
    ):
        found, plain = (predictions(km.dataset(X, target=y))["prediction"] for y in (Y * scale, Y))
        np.testing.assert_allclose(found.to_numpy() / scale, plain, atol=1e-10)


@pytest.mark.parametrize("factor", [2.0**-1070, 1e-200, 1e-20, 1e99])
@pytest.mark.parametrize(
    "spec",
    [
        km.Standardize(),
        km.PCA(),
        km.PCA(components=2, kernel=km.Gaussian()),
        km.PCA(components=2, kernel=km.Gaussian(base=km.Polynomial())),
        km.Nystroem(km.Laplacian(), 5),
    ],
    ids=repr,
)
def test_only_the_weights_ratios_matter_to_a_transform(spec, factor):
    found, expected = (
        km.fit(spec, km.dataset(X, weights=weights))(X).to_numpy()
        for weights in (WEIGHTS * factor, WEIGHTS)
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("score", ["golub", "roc", "f", "correlation", "log_odds", "predictivity"])
@pytest.mark.parametrize("factor", [2.0**-1060, 1e-200, 1e-20])
def test_tiny_weights_rank_features_as_small_ones_do(score, factor):
    found, expected = (
        km.fit(km.Filter(score=score), km.dataset(X, target=Y > 0, weights=WEIGHTS * it)).scores
        for it in (factor, 1e-9)
    )
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=1e-4)


@pytest.mark.parametrize("kernel", [km.Linear(), km.Gaussian()])
@pytest.mark.parametrize("rows", [30, 3])
@pytest.mark.parametrize("factor", [2.0**-1070, 1e-200, 1e99])
def test_ridge_sees_only_the_weights_over_alpha(kernel, rows, factor):
    data = km.dataset(X, target=Y).take(slice(rows))
    found, expected = (
        km.fit(km.Ridge(alpha=it, kernel=kernel), data.with_weights(WEIGHTS[:rows] * it))(X)
        for it in (factor, 1)
    )
    np.testing.assert_allclose(found["prediction"], expected["prediction"], atol=1e-9)


@pytest.mark.parametrize("kernel", [km.Linear(), km.Gaussian()])
def test_ridge_with_weights_of_almost_nothing_predicts_their_mean(kernel):
    data = km.dataset(X, target=Y, weights=WEIGHTS * 2.0**-1070)
    found = km.fit(km.Ridge(kernel=kernel), data)(X)["prediction"]
    np.testing.assert_allclose(found, np.average(Y, weights=WEIGHTS))


@pytest.mark.parametrize("kernel", [km.Gaussian(gamma=0.1), km.Laplacian(gamma=0.1)], ids=repr)
def test_a_far_column_among_sparse_ones_changes_no_distance(kernel):
    random = np.random.default_rng(0)
    near = random.normal(size=(60, 2000)) * (random.random((60, 2000)) < 0.003)
    near[:, 7] = random.integers(5, size=60)
    far = near + 1e9 * (np.arange(2000) == 7)
    for others in (slice(None), slice(40, None)):
        found, expected = (km.gram(kernel, it[:50], it[others]) for it in (far, near))
        np.testing.assert_allclose(found, expected, rtol=1e-12)
