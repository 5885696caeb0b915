"""The standard kernels and their compositions against numpy."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import kernml as km

ROWS = arrays(
    float,
    st.tuples(st.integers(1, 6), st.just(3)),
    elements=st.integers(-8, 8).map(lambda n: n / 4),
)


def normalised(values, how):
    own = values.diagonal()
    above, below = {
        "cosine": (values, np.sqrt(np.outer(own, own))),
        "tanimoto": (values, own[:, None] + own - values),
        "dice": (2 * values, own[:, None] + own),
    }[how]
    return np.divide(above, below, out=np.zeros_like(values), where=below != 0)


def gaussian(values, gamma):
    own = values.diagonal()
    return np.exp(-gamma * (own[:, None] + own - 2 * values))


def compositions(inner):
    """Definite kernels, each with the function that gives its matrix from the linear one's."""
    weights, forms = st.sampled_from([0, 0.3, 2]), st.sampled_from(["cosine", "tanimoto", "dice"])
    return st.one_of(
        st.builds(
            lambda a, b, w: (a[0] + w * b[0], lambda p: a[1](p) + w * b[1](p)),
            inner,
            inner,
            weights,
        ),
        st.builds(lambda a, b: (a[0] * b[0], lambda p: a[1](p) * b[1](p)), inner, inner),
        st.builds(
            lambda a, how: (a[0].normalized(how), lambda p: normalised(a[1](p), how)), inner, forms
        ),
        inner.map(lambda a: (km.Gaussian(gamma=0.2, base=a[0]), lambda p: gaussian(a[1](p), 0.2))),
        inner.map(
            lambda a: (km.Polynomial(gamma=0.1, base=a[0]), lambda p: (0.1 * a[1](p) + 1) ** 2)
        ),
    )


KERNELS = st.recursive(st.just((km.Linear(), lambda p: p)), compositions, max_leaves=4)


@given(KERNELS, ROWS, ROWS)
def test_compositions_equal_numpy_for_dense_sparse_and_precomputed_rows(case, a, b):
    kernel, formula = case
    x = np.vstack([a, b])
    expected, first, second = formula(x @ x.T), np.arange(len(a)), np.arange(len(a), len(x))
    for data in (km.dataset(x), km.dataset(scipy.sparse.csr_array(x)), km.precomputed(x @ x.T)):
        square = km.gram(kernel, data)
        assert_allclose(square, expected, 1e-8, 1e-10)
        assert_allclose(square, square.T, 1e-12, 1e-14)
        assert np.linalg.eigvalsh(square).min() >= -1e-9 * max(square.max(), 1)
        across = km.gram(kernel, data.take(first), data.take(second))
        assert_allclose(across, expected[: len(a), len(a) :], 1e-8, 1e-10)
    assert pickle.loads(pickle.dumps(kernel)) in {kernel}
    assert eval(repr(kernel), {name: getattr(km, name) for name in km.__all__}) == kernel


@given(ROWS, ROWS)
def test_laplacian_and_sigmoid(a, b):
    distances = np.abs(a[:, None] - b).sum(2)
    assert_allclose(km.gram(km.Laplacian(gamma=0.3), a, b), np.exp(-0.3 * distances))
    sigmoid = km.gram(km.Sigmoid(gamma=0.5, offset=-1), a, b)
    assert_allclose(sigmoid, np.tanh(0.5 * a @ b.T - 1), atol=1e-14)


def test_automatic_gamma_counts_weights_and_ignores_storage():
    x, weights = np.random.default_rng(0).normal(3, 2, size=(9, 4)), [0, 1, 2] * 3
    repeated = np.repeat(x, weights, axis=0)
    expected = km.gram(km.Gaussian(gamma=1 / repeated.var(0).sum()), x)
    for data in (km.dataset(x), km.precomputed(x @ x.T), km.views(a=x[:, :1], b=x[:, 1:])):
        assert_allclose(km.gram(km.Gaussian(), data.with_weights(weights)), expected)
    laplacian = km.gram(km.Laplacian(), km.dataset(x, weights=weights))
    assert_allclose(laplacian, km.gram(km.Laplacian(gamma=1 / repeated.std(0).sum()), x))


def test_rows_without_spread_get_gamma_one():
    same = np.full((3, 1), 0.1)
    assert_allclose(km.gram(km.Gaussian(), same, [[1.1]]), np.exp(-1))
    assert_allclose(km.gram(km.Gaussian(base=km.Polynomial(degree=1)), same, [[1.1]]), np.exp(-1))


def test_distances_over_views_survive_a_large_offset():
    x = np.arange(8.0).reshape(4, 2) ** 2
    data, expected = km.views(a=x[:, :1] + 1.7e9, b=x[:, 1:]), km.gram(km.Gaussian(), x)
    for base in (km.Linear(), 2 * km.Linear().on("a") + 2 * km.Linear().on("b")):
        assert_allclose(km.gram(km.Gaussian(base=base), data), expected)


def test_parts_with_different_tiles_line_up():
    rng = np.random.default_rng(0)
    x, text = rng.normal(size=(700, 3)), ["".join(row) for row in rng.choice([*"ACGT"], (700, 20))]
    parts = km.Gaussian().on("x"), km.Spectrum(k=6).on("s"), km.WeightedDegree(degree=2).on("s")
    data = km.views(x=x, s=km.sequences(text))
    a, b, c = (km.gram(part, data) for part in parts)
    assert_allclose(km.gram(parts[0] * parts[1] + 2 * parts[2], data), a * b + 2 * c)


def test_operators_build_one_flat_kernel():
    a, b, c = km.Linear(), km.Gaussian(), km.Polynomial()
    assert sum([a, b, c]) == a + (b + c)
    assert (a * b) * c == a * (b * c)
    assert np.float64(0.5) * (a + b) == a * 0.5 + b / 2
    assert repr(0.7 * b.on("x") + (a * c).normalized("dice")) == (
        "0.7 * Gaussian().on('x') + (Linear() * Polynomial()).normalized('dice')"
    )
    assert replace(c, degree=3) == km.Polynomial(degree=3)


def test_gram_of_no_rows_is_empty():
    assert_array_equal(km.gram(km.Gaussian(), np.eye(2), np.empty((0, 2))), np.empty((2, 0)))


def nested(step):
    kernel = km.Linear()
    for _ in range(100):
        kernel = step(kernel)
    return kernel


WORDS = km.sequences(["ACGT"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: -1 * km.Linear(), ValueError, "not negative, got -1"),
        (lambda: km.Linear() + 1, TypeError, "unsupported operand"),
        (lambda: km.Linear().normalized("l2"), ValueError, "'cosine', 'tanimoto', 'dice'"),
        (lambda: km.Gaussian(gamma=0), ValueError, "gamma must be positive"),
        (lambda: km.Gaussian(base="linear"), TypeError, "expected a kernel"),
        (lambda: km.Polynomial(degree=1.5), TypeError, "whole number"),
        (lambda: nested(km.Kernel.normalized), ValueError, "nested at most 64"),
        (lambda: nested(lambda k: (k * k).normalized()), ValueError, "at most 20,000"),
        (lambda: km.gram(km.Linear, np.eye(2)), TypeError, "expected a kernel"),
        (lambda: km.gram(km.Polynomial(degree=40), [[1e10], [2e10]]), ValueError, "overflow"),
        (lambda: km.gram(km.Linear() * km.Linear(), [[1e100]]), ValueError, "overflow"),
        (lambda: km.gram(km.Sigmoid(offset=-9).normalized(), np.eye(2)), ValueError, "negative"),
        (lambda: km.gram(km.Linear(), WORDS), TypeError, "Linear needs .* got sequences.*Spectrum"),
        (lambda: km.gram(km.Gaussian(), WORDS), TypeError, "Gaussian needs .* got sequences"),
        (lambda: km.gram(km.Laplacian(), km.precomputed([[1]])), TypeError, "Laplacian.*matrix"),
        (lambda: km.gram(km.Spectrum(k=2), np.eye(2)), TypeError, "Spectrum needs .* got vectors"),
        (lambda: km.gram(km.Pairwise(), WORDS), TypeError, "Pairwise needs pairs, got sequences"),
        (lambda: km.gram(km.Linear().on("a"), np.eye(2)), TypeError, "with views, got vectors"),
    ],
)
def test_bad_kernels_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
