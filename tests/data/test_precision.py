"""f32 data stays f32, and every result is that of its f64 copy."""

import pickle

import numpy as np
import polars as pl
import pytest

import kernml as km

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 20)).astype(np.float32)
Y = X[:, 0] + X[:, 1] * X[:, 2] > 0


def is_f32(data):
    return data.rows.matrix.is_f32


def test_arrays_frames_and_embeddings_stay_f32():
    for given in (X, np.asfortranarray(X), pl.DataFrame(X), pl.DataFrame({"e": X})):
        data = km.dataset(given)
        assert (
            is_f32(data) and is_f32(data.take([3, 1])) and is_f32(pickle.loads(pickle.dumps(data)))
        )
        assert data.to_numpy().dtype == np.float64 and np.array_equal(data.to_numpy(), X)
    assert km.dataset(X) == km.dataset(X.astype(np.float64))


def test_a_null_or_a_wider_column_makes_f64():
    narrow = pl.Series("a", [1.5, None], pl.Float32)
    assert km.dataset(narrow.to_frame()).to_polars()["a"].to_list() == [1.5, None]
    mixed = pl.DataFrame([narrow.fill_null(0), pl.Series("b", [2**24 + 1, 0])])
    assert km.dataset(mixed).to_numpy()[0].tolist() == [1.5, 2**24 + 1]


@pytest.mark.parametrize("kind", [*"?bBhHiIlLqQefdg", ">f4", ">f8", ">i2"])
def test_every_type_and_layout_is_read(kind):
    whole = RANDOM.integers(0, 100, (140, 9)).astype(kind)
    views = (whole, whole.T, whole[::-1], whole[:, 2:5], whole[::2, ::-3], whole[:, :1])
    for view in (*views, np.broadcast_to(whole[0], (70, 9))):
        assert np.array_equal(km.dataset(view).to_numpy(), view.astype(np.float64))


@pytest.mark.parametrize("x", [X, X[:, :4], X.round(), (X > 1).astype(np.float32)])
@pytest.mark.parametrize(
    "learner",
    [
        km.SVM(kernel=km.Gaussian()),
        km.SVM(kernel=km.Laplacian()),
        km.SVM(kernel=km.Linear()),
        km.Logistic(),
        km.RidgeClassifier(),
        km.KNN(),
        km.chain(km.Standardize(), km.PCA(components=3), km.LinearSVM()),
    ],
    ids=repr,
)
def test_no_result_changes(learner, x):
    narrow, wide = (km.fit(learner, km.dataset(it, target=Y)) for it in (x, x.astype(np.float64)))
    assert narrow == wide
    assert narrow(x).equals(wide(x.astype(np.float64)))
