import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn import decomposition

import kernml as km
from kernml.run import current_run
from kernml.transforms.eigen import Symmetric, leading


def cloud(rows=60, width=6, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, width)) * 0.8 ** np.arange(width) + random.normal(size=width)


def placed(spec, data, rows=None, **options):
    return km.fit(spec, data, **options)(data if rows is None else rows, **options).to_numpy()


def assert_same_up_to_sign(got, expected, atol=1e-7):
    np.testing.assert_allclose(got * np.sign((got * expected).sum(axis=0)), expected, atol=atol)


@pytest.mark.parametrize("shape", [(60, 6), (12, 40), (620, 560), (560, 620), (2400, 520)])
def test_agrees_with_scikit_learn(shape):
    x, new = cloud(*shape), cloud(7, shape[1], seed=1)
    oracle = decomposition.PCA(4, svd_solver="full").fit(x)
    fitted = km.fit(km.PCA(components=4), x)
    assert_same_up_to_sign(fitted(new).to_numpy(), oracle.transform(new))
    assert_same_up_to_sign(fitted.components.T, oracle.components_.T)
    np.testing.assert_allclose(fitted.explained_share, oracle.explained_variance_ratio_)
    np.testing.assert_allclose(fitted.explained_variance, fitted(x).to_numpy().var(axis=0))
    assert fitted(new).feature_names == ("pc1", "pc2", "pc3", "pc4")
    assert fitted.convergence.converged


@pytest.mark.parametrize("shape", [(1500, 800), (800, 1500), (9000, 130)])
def test_large_sparse_data_agrees_with_its_dense_form(shape):
    x = sparse.random_array(shape, density=0.01, rng=0).tocsr()
    data = km.dataset(x, weights=np.arange(shape[0]) % 3)
    dense = km.dataset(x.toarray(), weights=data.weights)
    spec = km.PCA(components=3)
    np.testing.assert_allclose(placed(spec, data, memory_mb=4), placed(spec, dense), atol=1e-6)


@pytest.mark.parametrize(("rows", "memory_mb"), [(80, None), (700, None), (700, 3)])
def test_kernel_pca_agrees_with_scikit_learn(rows, memory_mb):
    x, new = cloud(rows), cloud(9, seed=1)
    oracle = decomposition.KernelPCA(3, kernel="rbf", gamma=0.2, eigen_solver="dense").fit(x)
    spec = km.PCA(components=3, kernel=km.Gaussian(gamma=0.2))
    assert_same_up_to_sign(placed(spec, x, new, memory_mb=memory_mb), oracle.transform(new))


def test_signs_are_the_same_in_every_form_and_row_order():
    x, spec = cloud(), km.PCA(components=5)
    expected = placed(spec, x)
    np.testing.assert_allclose(placed(spec, km.precomputed(x @ x.T)), expected, atol=1e-9)
    np.testing.assert_allclose(placed(spec, sparse.csr_array(x[::-1]), x), expected, atol=1e-9)
    assert (expected.max(axis=0) > -expected.min(axis=0)).all()


@pytest.mark.parametrize("kernel", [km.Linear(), km.Gaussian(), km.Polynomial()])
def test_weights_repeat_and_remove_rows(kernel):
    x, weights, spec = cloud(), np.arange(60) % 3, km.PCA(components=4, kernel=kernel)
    repeated = placed(spec, np.repeat(x, weights, axis=0), x)
    np.testing.assert_allclose(placed(spec, km.dataset(x, weights=weights)), repeated, atol=1e-8)


def test_sequences_through_their_kernel():
    words = ["ACGTAC", "ACGTAA", "TTTTGG", "TTTGGG", "CCCCAC"]
    data, kernel = km.sequences(words), km.Spectrum(k=2)
    places, gram = placed(km.PCA(kernel=kernel), data), km.gram(kernel, data)
    distances = ((places[:, None] - places) ** 2).sum(axis=2)
    np.testing.assert_allclose(
        distances, np.add.outer(*[gram.diagonal()] * 2) - 2 * gram, atol=1e-9
    )


@pytest.mark.parametrize("shape", [(60, 6), (900, 700)])
def test_a_share_keeps_the_fewest_components_that_reach_it(shape):
    x = np.random.default_rng(0).normal(size=shape) * 0.99 ** np.arange(shape[1])
    shares = km.fit(km.PCA(components=0.6), x).explained_share
    assert shares[:-1].sum() < 0.6 <= shares.sum()


@pytest.mark.parametrize("kernel", [km.Linear(), km.Polynomial(degree=1)])
def test_components_beyond_the_rank_are_zero(kernel):
    x = cloud(20, 2) @ np.array([[1, 2, 0, 3], [1, 0, 0, -1]]) + 7
    new = placed(km.PCA(components=4, kernel=kernel, whiten=True), x, cloud(5, 4))
    assert new[:, :2].all()
    assert not new[:, 2:].any()
    assert placed(km.PCA(kernel=kernel), x).shape == (20, 2)
    assert not placed(km.PCA(kernel=kernel), np.ones((3, 2))).any()


def test_features_in_very_different_units_keep_their_directions():
    x = cloud(50, 3) * [1e9, 1, 0.1]
    whitened = placed(km.PCA(components=3, whiten=True), x)
    np.testing.assert_allclose(whitened.T @ whitened / 50, np.eye(3), atol=1e-4)


@pytest.mark.parametrize(("size", "offset"), [(1e-300, 0), (1e300, 0), (1, 1.7e9)])
def test_any_magnitude_or_offset(size, offset):
    x, spec = cloud(), km.PCA(components=3)
    np.testing.assert_allclose(placed(spec, x * size + offset) / size, placed(spec, x), atol=1e-5)


def test_features_meet_by_name():
    frame = pl.DataFrame(cloud(20, 3), schema=["a", "b", "c"])
    fitted = km.fit(km.PCA(components=2), frame)
    assert fitted(frame.select("c", pl.lit("x"), "a", "b")) == fitted(frame)


def test_the_time_limit_stops_the_iteration():
    x = np.random.default_rng(0).normal(size=(600, 600))
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        assert not km.fit(km.PCA(components=2), x, time_limit=0).convergence.converged


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match=r"at most the number of features \(6\), got 7"):
        km.fit(km.PCA(components=7), cloud())
    with pytest.raises(ValueError, match="components must be a whole number"):
        km.PCA(components=2.5)
    with pytest.raises(MemoryError, match="fewer components"):
        km.fit(km.PCA(kernel=km.Gaussian()), cloud(600), memory_mb=1)
    with pytest.raises(AttributeError, match="only PCA with Linear"):
        _ = km.fit(km.PCA(components=2, kernel=km.Gaussian()), cloud()).components


@pytest.mark.parametrize("shape", [(90, 30), (30, 90)])
def test_a_graded_spectrum_is_as_accurate_as_a_singular_value_decomposition(shape):
    random, rank = np.random.default_rng(0), 24
    left, right = (random.normal(size=(size, rank)) for size in shape)
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(right)[0]
    lengths = np.logspace(0, -11.5, rank)
    x = left * lengths @ right.T
    fitted = km.fit(km.PCA(whiten=True), x)
    np.testing.assert_allclose(fitted.deviations * len(x) ** 0.5, lengths, rtol=1e-8, atol=1e-16)
    np.testing.assert_allclose(fitted.components @ fitted.components.T, np.eye(rank), atol=1e-8)
    assert_same_up_to_sign(fitted(x).to_numpy() / len(x) ** 0.5, left, atol=1e-4)


def test_an_estimate_in_hand_outlives_the_cutoff():
    matrix, products = np.diag(np.linspace(1, 2, 600)), []

    def times(columns):
        products.append(None)
        if len(products) == 3:
            raise TimeoutError
        return matrix @ columns

    pairs = leading(Symmetric(600, times, matrix.copy, 900, 0), 2, current_run())
    assert (pairs.convergence.stop, pairs.convergence.iterations) == ("time_limit", 2)
    assert pairs.vectors.shape == (600, 2)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("excess", [1e-2, 1e-6, 0, -1e-6])
def test_the_farthest_of_many_rows_sets_the_sign_however_close_the_next(kind, excess):
    half = cloud(1500, 6) * 1e-3 ** (np.arange(6) == 5)
    x = np.vstack([half, -half * (1 + excess)]).astype(kind)
    places = placed(km.PCA(), x)
    distances = np.abs(places)
    farthest = (distances >= distances.max(axis=0) * (1 - 1e-7)).argmax(axis=0)
    assert (places[farthest, np.arange(6)] > 0).all()
    assert np.array_equal(places, placed(km.PCA(), x.astype(float), threads=1))


def test_iteration_finds_every_copy_of_a_repeated_variance():
    x = sparse.diags_array(np.append(np.full(6, 3.0), np.linspace(2, 1, 1500))).tocsr()
    fitted = km.fit(km.PCA(components=5), x)
    assert fitted.convergence.iterations > 1
    np.testing.assert_allclose(fitted.explained_variance, 9 / 1506)
