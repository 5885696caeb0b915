import numpy as np
import pytest
from scipy import sparse
from sklearn import preprocessing

import kernml as km

SCALERS = [km.Standardize(), km.Rescale(), km.Rescale(low=0, high=3), km.Standardize(shift=False)]


def applied(spec, data, rows=None, **options):
    fitted = km.fit(spec, data, **options)
    return km.transform(fitted, data if rows is None else rows, **options).rows.matrix


def patchy(rows=40, width=6, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(3, 2, (rows, width)) * (random.random((rows, width)) < 0.4)
    x[:, 0] += 50
    return x


@pytest.mark.parametrize(
    ("spec", "oracle"),
    [
        (km.Standardize(), preprocessing.StandardScaler()),
        (km.Standardize(shift=False), preprocessing.StandardScaler(with_mean=False)),
        (km.Rescale(low=-2, high=5), preprocessing.MinMaxScaler((-2, 5))),
        *[(km.Normalize(norm=n), preprocessing.Normalizer(n)) for n in ("l1", "l2", "max")],
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_agrees_with_scikit_learn(spec, oracle, form):
    train, new = patchy(), patchy(3000, seed=1)
    new[5] = 0
    got = applied(spec, form(train), form(new)).to_dense()
    np.testing.assert_allclose(got, oracle.fit(train).transform(new), atol=1e-12)


@pytest.mark.parametrize("spec", SCALERS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weights_repeat_and_remove_rows(spec, form):
    x, weights = patchy(), np.arange(40) % 3
    x[0] = 1e9
    weighted = applied(spec, km.dataset(form(x), weights=weights), x[1:])
    repeated = applied(spec, np.repeat(x, weights, axis=0), x[1:])
    np.testing.assert_allclose(weighted.to_dense(), repeated.to_dense(), atol=1e-12)


@pytest.mark.parametrize("spec", [*SCALERS, km.Normalize(), km.Normalize(norm="l1")])
@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_any_magnitude(spec, size):
    x = patchy()
    expected = applied(spec, x).to_dense()
    np.testing.assert_allclose(applied(spec, x * size).to_dense(), expected, atol=1e-12)


@pytest.mark.parametrize("spec", SCALERS)
def test_a_column_constant_up_to_rounding_becomes_zero(spec):
    x = np.array([[0.3, 7, 0], [0.1 + 0.2, 7, 0], [0.3, 7, 0]])
    assert not applied(spec, x, np.vstack([x, [[1, 2, 3]]])).to_dense().any()


def test_a_large_offset_costs_no_precision():
    x = np.arange(4.0)[:, None]
    for spec in (km.Standardize(), km.Rescale()):
        assert applied(spec, x + 1.7e12) == applied(spec, x)


def test_rescale_reaches_its_ends_exactly():
    got = applied(km.Rescale(), patchy()).to_dense()
    assert set(got.min(axis=0)) == {-1}
    assert set(got.max(axis=0)) == {1}


@pytest.mark.parametrize("kind", [km.Standardize, km.Rescale])
def test_sparse_data_past_the_budget_is_refused_with_a_way_out(kind):
    x = sparse.random_array((600, 600), density=0.01, rng=0).tocsr()
    with pytest.raises(MemoryError, match=rf"{kind.__name__}\(shift=False\)"):
        applied(kind(), x, memory_mb=1)
    unshifted = applied(kind(shift=False), x, memory_mb=1)
    assert unshifted.is_sparse
    moved = applied(kind(), x).to_dense() - unshifted.to_dense()
    assert np.ptp(moved, axis=0).max() < 1e-12


def test_rescaling_counts_from_zero_stays_sparse():
    x = sparse.random_array((600, 600), density=0.01, rng=0).tocsr()
    assert applied(km.Rescale(low=0), x, memory_mb=1).is_sparse


def test_bits_do_not_depend_on_threads():
    x = patchy(20_000, 20)
    assert applied(km.Standardize(), x, threads=1) == applied(km.Standardize(), x, threads=3)


def test_overflow_is_named():
    with pytest.raises(ValueError, match="range of column 0 overflows"):
        km.fit(km.Rescale(), np.array([[-1.7e308], [1.7e308]]))
    with pytest.raises(ValueError, match="row 0 of column 0 is so far"):
        applied(km.Standardize(), np.array([[0], [1e-300]]), np.array([[1e300]]))


def test_bad_fields_are_refused():
    with pytest.raises(ValueError, match="high must be above low"):
        km.Rescale(low=1, high=1)
    with pytest.raises(ValueError, match="norm must be one of"):
        km.Normalize(norm="l3")


@pytest.mark.parametrize(
    "spec", [km.Standardize(), km.Rescale(), km.Normalize(), km.PCA(), km.Nystroem()], ids=repr
)
def test_a_transform_that_says_it_ignores_the_target_does(spec):
    data = km.demo_data().take(slice(40))
    assert not spec.reads_target
    assert km.fit(spec, data) == km.fit(spec, data.with_target(None))
