"""No transform makes rounding as loud as the signal, or takes a faint signal for rounding."""

import numpy as np
import pytest
from scipy import sparse

import kernml as km

WHITEN = km.PCA(whiten=True)


def low_rank(rows=40, width=12, mean=5.0, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, 3)) @ random.normal(size=(3, width)) + mean


def loud(spec, x):
    return int((km.fit(spec, x)(x).to_numpy().std(axis=0) > 0.5).sum())


@pytest.mark.parametrize("shape", [(40, 12), (10, 600), (2000, 30)])
@pytest.mark.parametrize("mean", [0, 5, 1e4])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e12])
def test_32_bit_rows_have_their_rank(shape, mean, scale):
    x = (low_rank(*shape, mean) * scale).astype(np.float32)
    assert len(km.fit(WHITEN, x).deviations) == 3
    assert loud(km.PCA(components=6, whiten=True), x) == 3


@pytest.mark.parametrize(
    "stored", [sparse.csr_array, lambda x: x.astype(str).astype(float)], ids=["sparse", "as text"]
)
def test_32_bit_rows_have_their_rank_however_stored(stored):
    assert loud(WHITEN, stored(low_rank().astype(np.float32))) == 3


@pytest.mark.parametrize("x", [low_rank().astype(np.float32), low_rank(mean=1e6)], ids=["32", "64"])
@pytest.mark.parametrize(
    "before",
    [[km.Standardize()], [km.Rescale(), km.RandomFeatures(keep=8), km.Standardize()]],
    ids=repr,
)
def test_a_scaler_does_not_hide_the_rounding(x, before, tmp_path):
    assert loud(km.chain(*before, WHITEN), x) == 3
    fitted = km.fit(km.chain(*before, WHITEN), x)
    km.save(fitted, tmp_path / "steps.kml")
    assert km.load(tmp_path / "steps.kml")(x) == fitted(x)


def test_scaling_the_rows_does_not_hide_the_rounding():
    x = low_rank(mean=0).astype(np.float32)
    assert loud(km.chain(km.Normalize(), WHITEN), x) == 3
    assert loud(km.chain(km.Normalize(), km.Standardize(), WHITEN), x) == 3


def test_a_kernel_does_not_hide_the_rounding():
    in_kernel_space = km.PCA(kernel=km.Polynomial(degree=1), whiten=True)
    x = low_rank(mean=1e3).astype(np.float32)
    assert loud(in_kernel_space, x) == loud(km.chain(km.Standardize(), in_kernel_space), x) == 3


@pytest.mark.parametrize(
    ("kind", "scale"), [(np.float32, 100), (np.float32, 1e4), (np.float64, 1e9)]
)
def test_ridge_does_not_fit_a_kernel_matrix_s_rounding(kind, scale):
    x = low_rank(80) * scale
    y = x[:40, 0] / scale + np.random.default_rng(1).normal(size=40)
    gram = (x @ x[:40].T).astype(kind)
    train = km.precomputed(gram[:40], target=y)
    found = km.fit(km.Ridge(), train)(km.precomputed(gram[40:], against=train))
    expected = km.fit(km.Ridge(), km.dataset(x[:40], target=y))(x[40:])
    np.testing.assert_allclose(found["prediction"], expected["prediction"], atol=1e-3)


@pytest.mark.parametrize("kernel", [km.Gaussian(), km.Laplacian()])
def test_rows_that_differ_by_rounding_are_alike_to_an_automatic_gamma(kernel):
    np.testing.assert_allclose(km.gram(kernel, [[0.3], [0.1 + 0.2]]), 1)


def test_faint_signals_are_kept():
    random = np.random.default_rng(1)
    faint = low_rank() + 1e-8 * random.normal(size=(40, 12))
    assert loud(WHITEN, faint) == loud(km.chain(km.Standardize(), WHITEN), faint) == 12
    small_unit = np.column_stack([low_rank(), 1e-5 * random.normal(size=40)])
    assert loud(WHITEN, small_unit.astype(np.float32)) == 4
    counts = random.integers(10**7, size=(40, 1)) + random.integers(2, size=(40, 2))
    assert loud(WHITEN, counts.astype(np.float32)) == 2


@pytest.mark.parametrize(
    "rounded", [lambda k: k.astype(np.float32), lambda k: k.round(5)], ids=["32 bits", "decimals"]
)
def test_a_rounded_kernel_matrix_has_its_rank(rounded):
    x = low_rank()
    data = km.precomputed(rounded(x @ x.T))
    assert loud(WHITEN, data) == 3
    assert np.linalg.matrix_rank(km.fit(km.Nystroem(km.Linear()), data).basis.to_dense()) == 4


def test_a_large_32_bit_kernel_matrix_has_its_rank():
    x = low_rank(600).astype(np.float32)
    assert loud(km.PCA(components=6, whiten=True), km.precomputed(x @ x.T)) == 3


@pytest.mark.parametrize("scaler", [km.Standardize(), km.Rescale()])
def test_a_column_that_is_constant_in_32_bits_stays_constant(scaler):
    parts = np.random.default_rng(0).random((200, 20), np.float32)
    totals = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    steps = np.arange(200) % 2
    x = np.column_stack([totals, totals * np.float32(1e3), 1e7 + steps, 1e6 + steps / 4])
    assert np.ptp(totals) > 0
    assert (km.fit(scaler, x).scale > 0).tolist() == [False, False, True, True]
