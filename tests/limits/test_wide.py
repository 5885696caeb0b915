"""Unused sparse columns cost nothing, and change no answer."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import kernml as km
from kernml.transforms import one_hot
from limits.test_large_outputs import five_gigabytes

WIDTH, USED = 2_000_000_000, 40
PLACES = np.linspace(0, WIDTH - 1, USED).astype(np.int64)
UNSEEN = slice(10, 20)


def narrow_and_wide(x, **columns):
    x = sparse.csr_array(x)
    wide = sparse.csr_array((x.data, PLACES[x.indices], x.indptr), shape=(x.shape[0], WIDTH))
    return km.dataset(x, **columns), km.dataset(wide, **columns)


@pytest.fixture(scope="module")
def pairs():
    """Training and new rows. The new ones use columns that training did not."""
    random = np.random.default_rng(0)
    x, new = random.random((2, 120, USED)) * (random.random((2, 120, USED)) < 0.4)
    x[:, UNSEEN] = 0
    return narrow_and_wide(x, target=x[:, 3] + x[:, 25] > x[:, 30]), narrow_and_wide(new)


@pytest.fixture(autouse=True)
def _little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < WIDTH / 10


RIDGE = km.RidgeClassifier(kernel=km.Gaussian())
SELECTORS = [km.Filter(keep=4), km.RFE(keep=4, step=1), km.RFE(km.Logistic(), keep=4, step=1)]
STEPS = [km.OneHot(), km.Standardize(shift=False), km.Standardize(), km.Rescale(), *SELECTORS]


@pytest.mark.parametrize(
    "learner",
    [
        RIDGE,
        km.SVM(kernel=km.Gaussian()),
        km.SVM(kernel=km.Laplacian()),
        km.KNN(),
        km.Logistic(),
        km.chain(km.Standardize(), km.Filter(keep=4), km.Logistic()),
        *(km.chain(step, RIDGE) for step in STEPS),
    ],
    ids=repr,
)
def test_a_saved_model_scores_as_without_the_unused_columns(learner, pairs, tmp_path):
    (narrow, wide), (new_narrow, new_wide) = pairs
    km.save(km.fit(learner, wide), tmp_path / "wide.kernml")
    found = km.predict(km.load(tmp_path / "wide.kernml"), new_wide)["score"].to_numpy()
    expected = km.predict(km.fit(learner, narrow), new_narrow)["score"].to_numpy()
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("selector", [*SELECTORS, km.RandomFeatures(keep=4)], ids=repr)
def test_a_selector_tells_the_users_own_positions(selector, pairs):
    (_, wide), (new_narrow, new_wide) = pairs
    chosen = km.fit(selector, wide)
    assert chosen.kept == tuple(map(str, chosen.columns))
    assert set(chosen.columns) < set(np.delete(PLACES, UNSEEN))
    expected = new_narrow.to_numpy()[:, PLACES.searchsorted(chosen.columns)]
    assert chosen(new_wide).to_numpy().tolist() == expected.tolist()
    assert chosen(new_wide).feature_names == km.dataset(expected).feature_names


def test_a_scaler_keeps_the_width(pairs):
    (narrow, wide), (new_narrow, new_wide) = pairs
    scaler = km.Standardize(shift=False)
    found = km.fit(scaler, wide)(new_wide).to_scipy()
    expected = km.fit(scaler, narrow)(new_narrow).to_scipy()
    assert found.shape[1] == WIDTH
    assert found.data[found.data != 0].tolist() == expected.data[expected.data != 0].tolist()
    assert found.nonzero()[1].tolist() == PLACES[expected.nonzero()[1]].tolist()


def test_one_hot_refuses_to_name_billions_of_columns(pairs, monkeypatch):
    monkeypatch.setattr(one_hot, "require_memory", five_gigabytes)
    with pytest.raises(MemoryError, match="OneHot: the names of 2,000,000,000 columns"):
        km.fit(km.OneHot(columns=0), pairs[0][1])
