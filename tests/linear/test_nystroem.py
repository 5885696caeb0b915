import numpy as np
import pytest

import kernml as km

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 3))
BALL = km.dataset(X, target=(X * X).sum(axis=1) > 2.4)
GAUSSIAN = km.Gaussian(gamma=0.3)
TINY_MB = 0.001
WORDS = km.sequences(["".join(row) for row in RANDOM.choice(list("ACGT"), (30, 12))])
FEW = km.dataset(X[:30])
KINDS = {
    "vectors": (GAUSSIAN, FEW),
    "low_rank": (km.Linear(), FEW),
    "sparse": (km.Laplacian(gamma=0.1), km.dataset([{row: 1.0, 99: row % 3} for row in range(30)])),
    "sequences": (km.Spectrum(k=2, mismatches=1).normalized(), WORDS),
    "precomputed": (km.Linear(), km.precomputed(km.gram(GAUSSIAN, FEW))),
    "pairs": (km.Pairwise(GAUSSIAN), km.pairs(FEW, np.arange(30), np.arange(30) * 7 % 30)),
    "views": (GAUSSIAN.on("a") + km.WeightedDegree(degree=2).on("b"), km.views(a=FEW, b=WORDS)),
    "objects": (km.Custom(lambda a, b: np.minimum.outer(a, b)), km.objects(list(range(1, 31)))),
}


@pytest.mark.parametrize("memory_mb", [100, TINY_MB])
@pytest.mark.parametrize("kind", KINDS)
def test_products_with_landmarks_are_the_kernel(kind, memory_mb):
    kernel, data = KINDS[kind]
    fitted = km.fit(km.Nystroem(kernel, 12), data.take(np.arange(20)))
    features = fitted(data, memory_mb=memory_mb).to_numpy()
    assert features.shape == (30, 12)
    expected = km.gram(kernel, data)[:, fitted.support]
    np.testing.assert_allclose(features @ features[fitted.support].T, expected, atol=1e-6)


def test_with_every_row_a_linear_learner_is_the_kernel_machine():
    data = BALL.take(np.arange(80))
    steps = km.Nystroem(GAUSSIAN, components=500), km.LinearSVM(loss="hinge", tol=1e-10)
    exact = km.fit(km.SVM(kernel=GAUSSIAN, tol=1e-8), data)
    np.testing.assert_allclose(
        km.fit(km.chain(*steps), data)(X)["score"], exact(X)["score"], atol=1e-3
    )


def test_landmarks_follow_the_seed_and_the_weights():
    def drawn(data, seed=0):
        return km.fit(km.Nystroem(GAUSSIAN, 40, seed=seed), data).support

    assert (drawn(BALL) == drawn(BALL)).all() and (drawn(BALL) != drawn(BALL, 1)).any()
    thirds = drawn(BALL.with_weights(np.tile([0, 1, 20], 400))) % 3
    assert not (thirds == 0).any() and (thirds == 2).sum() > 30


@pytest.mark.parametrize(
    ("learner", "target"),
    [
        (km.LinearSVM(tol=1e-9), BALL.target),
        (km.LinearSVM(loss="hinge", tol=1e-10), BALL.target),
        (km.LinearSVR(tol=1e-10), np.sin(X[:, 0])),
        (km.Logistic(tol=1e-10), X.argmax(axis=1)),
        (km.OneVsRest(km.Logistic(tol=1e-10)), X.argmax(axis=1)),
        (km.Ridge(), np.sin(X[:, 0])),
    ],
)
def test_features_that_are_not_held_give_the_same_model(learner, target):
    data = BALL.with_target(target).with_weights(np.arange(len(X)) % 3)
    spec = km.chain(km.Nystroem(GAUSSIAN, 70), learner)
    held = km.fit(spec, data)(X)
    streamed = km.fit(spec, data, memory_mb=TINY_MB)(X, memory_mb=TINY_MB)
    np.testing.assert_allclose(streamed[:, -1], held[:, -1], atol=1e-3)


def test_streamed_features_take_no_room_and_say_so():
    rows = km.dataset(np.tile(X, (100, 1)))
    fitted = km.fit(km.Nystroem(GAUSSIAN, 200), BALL)
    assert "computed when needed" in repr(fitted(rows, memory_mb=50))
    assert "computed when needed" not in repr(fitted(BALL, memory_mb=50))
    with pytest.raises(ValueError, match="L1 penalty needs the features in memory"):
        km.fit(km.LinearSVM(penalty="l1"), fitted(BALL, memory_mb=TINY_MB))


@pytest.mark.parametrize("memory_mb", [100, TINY_MB])
def test_a_search_over_c_fits_the_landmarks_once_a_fold(memory_mb, monkeypatch):
    fits, fit = [], km.Nystroem.fit
    monkeypatch.setattr(km.Nystroem, "fit", lambda *given: fits.append(1) or fit(*given))
    grid = [km.chain(km.Nystroem(GAUSSIAN, 40), km.LinearSVM(C=C)) for C in (0.001, 1, 10)]
    search = km.select(grid, BALL, folds=3, memory_mb=memory_mb)
    assert len(fits) == 3 + 1
    assert search.best != grid[0] and search.selection_score > 0.95


@pytest.mark.parametrize("options", [{"components": 0}, {"seed": -1}, {"kernel": "rbf"}])
def test_bad_fields_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"Nystroem: {next(iter(options))} must be"):
        km.Nystroem(**options)


def test_an_error_in_a_fold_names_the_row_of_the_dataset():
    x = np.random.default_rng(0).normal(size=(60, 4))
    x[47, 0] = np.nan
    learner = km.chain(km.Nystroem(components=10), km.Logistic())
    with pytest.raises(ValueError, match="row 47 of column 0"):
        km.cross_validate(learner, km.dataset(x, target=np.arange(60) % 2))
