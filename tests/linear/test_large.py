"""Vast sparse rows, very many classes, and a time limit that passes after the fit."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import kernml as km
from kernml.learners.linear import specs

WIDTH, ROWS = 3_000_000, 60
USED = np.arange(1, 13) * 200_003
X = np.random.default_rng(0).normal(size=(ROWS, len(USED)))
X[:, -1] *= np.arange(ROWS) < 5
Y = np.arange(ROWS) % 3


def vast(values, columns=USED, width=WIDTH):
    narrow = sparse.csr_array(values)
    return sparse.csr_array(
        (narrow.data, columns[narrow.indices], narrow.indptr), (len(values), width)
    )


def as_dicts(values, first=0):
    return [dict(zip((USED + first).tolist(), row, strict=True)) for row in values.tolist()]


@pytest.mark.parametrize("form", [vast, as_dicts])
@pytest.mark.parametrize(
    "spec",
    [
        km.LinearSVM(tol=1e-12),
        km.LinearSVR(loss="squared_epsilon_insensitive", tol=1e-12),
        km.Logistic(tol=1e-12),
        km.Ridge(),
        km.RidgeClassifier(),
        km.OneVsRest(km.RidgeClassifier()),
        km.OneVsRest(km.Logistic(tol=1e-12)),
        km.OneVsOne(km.LinearSVM(tol=1e-12)),
        km.Calibrated(km.LinearSVM(tol=1e-12)),
        km.chain(km.PCA(components=3), km.Logistic(tol=1e-12)),
    ],
    ids=repr,
)
def test_unused_columns_cost_nothing(spec, form, tmp_path):
    km.save(km.fit(spec, km.dataset(form(X), target=Y)), path := tmp_path / "model.kernml")
    assert path.stat().st_size < 20_000
    expected = km.fit(spec, km.dataset(X, target=Y))(X).to_numpy()
    np.testing.assert_allclose(km.load(path)(form(X)).to_numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("spec", [km.LinearSVR(), km.Ridge()], ids=repr)
def test_weights_and_new_rows_keep_their_positions(spec):
    model = km.fit(spec, km.dataset(vast(X), target=Y))
    assert model.weights.shape == (WIDTH,)
    assert np.array_equal(np.flatnonzero(model.weights), USED)
    new = vast(X, USED + np.arange(len(USED)) % 2)
    np.testing.assert_allclose(model(new).to_numpy()[:, 0], new @ model.weights + model.intercept)
    many = sparse.vstack([new] * 600, "csr")
    np.testing.assert_allclose(model(many).to_numpy()[:ROWS], model(new).to_numpy())
    # A file whose numbers start at 1 has its first feature at position 0.
    from_one = [row | {WIDTH: 1.0} for row in as_dicts(X, first=1)]
    np.testing.assert_allclose(model(from_one).to_numpy(), model(vast(X)).to_numpy())
    with pytest.raises(ValueError, match=f"fitted on {WIDTH} features, got {WIDTH + 1}"):
        model(vast(X, width=WIDTH + 1))


def test_a_start_with_other_used_columns_is_taken():
    data, spec = km.dataset(vast(X), target=Y), km.Logistic()
    full, later = km.fit(spec, data), data.take(np.arange(5, ROWS))
    with pytest.warns(km.ConvergenceWarning):
        resumed = km.fit(spec, later, start=full, time_limit=0)
    np.testing.assert_allclose(resumed.weights[:, USED[:-1]], full.weights[:, USED[:-1]])


@pytest.mark.parametrize("spec", [km.LinearSVM(), km.RidgeClassifier()], ids=repr)
def test_rfe_finds_the_used_columns(spec):
    fitted = km.fit(km.RFE(spec, keep=len(USED)), km.dataset(vast(X), target=Y > 0))
    np.testing.assert_array_equal(fitted(vast(X)).to_numpy(), X)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize(("learner", "rows"), [("Logistic", 20_000), ("LinearSVM", 60_000)])
def test_prices_taken_for_classes_are_named_as_the_cause(learner, rows):
    script = f"""
import resource, numpy as np, kernml as km
resource.setrlimit(resource.RLIMIT_AS, (5 << 30, 5 << 30))
km.fit(km.{learner}(), km.dataset(np.ones(({rows}, 2)), target=np.arange({rows})), threads=1)
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"MemoryError: {learner}: " in error
    assert "prices use LinearSVR()" in error


def test_a_time_limit_during_inference_leaves_the_model(monkeypatch):
    def too_late(*_):
        raise TimeoutError

    data, spec = km.dataset(X[:, :2], target=Y), km.Logistic(penalty=None)
    expected = km.fit(spec, data).weights
    monkeypatch.setattr(specs, "inferred", too_late)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.fit(spec, data)
    np.testing.assert_array_equal(model.weights, expected)
    with pytest.raises(ValueError, match="no summary"):
        _ = model.summary


@pytest.mark.parametrize("spec", [km.LinearSVM(), km.Ridge(), km.PCA(components=1)], ids=repr)
def test_new_rows_may_stop_short_of_a_vast_width_but_hold_no_nan(spec):
    def rows(values, columns):
        return sparse.csr_array((values, (range(len(values)), columns)), (len(values), 2**21))

    fitted = km.fit(spec, km.dataset(rows(np.ones(4), [0, 5, 0, 7]), target=[0, 1, 0, 1]))
    short, whole = fitted([{0: 1.0}, {5: 1.0}]), fitted(rows([1.0, 1.0], [0, 5]))
    np.testing.assert_array_equal(short.to_numpy(), whole.to_numpy())
    with pytest.raises(ValueError, match="row 0 of column 17 is NaN"):
        fitted(rows([np.nan], [17]))
