"""Every kernel learner with every kernel and kind of data."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kernml as km

COUNT = 48
RNG = np.random.default_rng(0)
CLASSES = np.arange(COUNT) % 3
X = RNG.normal(size=(COUNT, 4)) + np.eye(4)[CLASSES] * 2
VALUES = X[:, 0] - X[:, 1]
DNA = [
    ["ACGT", "GGCA", "TTAC"][c] + "".join(RNG.choice([*"ACGT"], RNG.integers(8, 15)))
    for c in CLASSES
]
SETS = [frozenset(text[at : at + 2] for at in range(10)) for text in DNA]
ENDS = np.arange(COUNT), RNG.permutation(COUNT)
TRAIN, TEST = RNG.permutation(np.arange(12, COUNT)), np.arange(12)


def overlap(a, b):
    return [[len(x & y) / 8 for y in b] for x in a]


NUMBERS, TEXT = km.dataset(X), km.sequences(DNA)
CASES = {
    "polynomial": (km.Polynomial(gamma=0.2), NUMBERS),
    "algebra": (km.Laplacian(gamma=0.2) * km.Linear().normalized() + km.Gaussian(gamma=1), NUMBERS),
    "matrix": (km.Gaussian(gamma=0.2), km.precomputed(X @ X.T)),
    "spectrum": (km.Spectrum(k=range(2, 4)).normalized("tanimoto"), TEXT),
    "mismatch": (km.Spectrum(k=3, mismatches=1).normalized(), TEXT),
    "degree": (km.Gaussian(gamma=0.1, base=km.WeightedDegree(degree=3, shift=1)), TEXT),
    "pairs": (km.Pairwise(km.Gaussian(gamma=0.2)).normalized(), km.pairs(X, *ENDS)),
    "matrix pairs": (km.Pairwise(how="sum").normalized(), km.pairs(km.precomputed(X @ X.T), *ENDS)),
    "sequence pairs": (
        km.Pairwise(km.Spectrum(k=2).normalized("dice"), how="ordered"),
        km.pairs(TEXT, *ENDS),
    ),
    "views": (
        0.5 * km.Gaussian(gamma=0.2).on("x")
        + km.Spectrum(k=2).normalized().on("s") * km.Polynomial(gamma=0.1).on("k"),
        km.views(x=NUMBERS, s=TEXT, k=km.precomputed(X @ X.T)),
    ),
    "objects": (km.Custom(overlap), km.objects(SETS)),
}
LEARNERS = {
    "SVM": (lambda kernel: km.SVM(kernel=kernel, tol=1e-7), CLASSES),
    "NuSVM": (lambda kernel: km.NuSVM(nu=0.55, kernel=kernel, tol=1e-7), CLASSES == 0),
    "SVR": (lambda kernel: km.SVR(kernel=kernel, tol=1e-7), VALUES),
    "NuSVR": (lambda kernel: km.NuSVR(nu=0.45, kernel=kernel, tol=1e-7), VALUES),
    "OneClassSVM": (lambda kernel: km.OneClassSVM(nu=0.3, kernel=kernel, tol=1e-7), None),
    "Ridge": (lambda kernel: km.Ridge(kernel=kernel), VALUES),
    "RidgeClassifier": (lambda kernel: km.RidgeClassifier(kernel=kernel), CLASSES),
    "KNN": (lambda kernel: km.KNN(kernel=kernel, rule="similarity"), CLASSES),
    "PCA": (lambda kernel: km.chain(km.PCA(components=3, kernel=kernel), km.Ridge()), VALUES),
    "Nystroem": (
        lambda kernel: km.chain(km.Nystroem(kernel=kernel, components=36), km.Ridge()),
        VALUES,
    ),
}


def numbers(frame):
    return frame.select(pl.col(pl.Float64)).to_numpy()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", LEARNERS)
def test_a_model_agrees_with_the_stored_matrix_and_survives_saving(name, case, tmp_path):
    (make, target), (kernel, data) = LEARNERS[name], CASES[case]
    data = data.with_target(target)
    model = km.fit(make(kernel), data.take(TRAIN))
    predicted = model(data.take(TEST))
    stored = km.precomputed(km.gram(kernel, data), target=target)
    expected = km.fit(make(km.Linear()), stored.take(TRAIN))(stored.take(TEST))
    assert numbers(predicted).size
    assert_allclose(numbers(predicted), numbers(expected), atol=2e-4)
    km.save(model, tmp_path / "model")
    assert km.load(tmp_path / "model", functions=[overlap])(data.take(TEST)).equals(predicted)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["SVM", "SVR", "Ridge", "KNN", "PCA"])
def test_a_nested_search_agrees_with_separate_fits(name, case):
    (make, target), (kernel, data) = LEARNERS[name], CASES[case]
    data = data.with_target(target)
    search = km.Search([make(kernel), make(km.Gaussian(base=kernel))], folds=2)
    result = km.cross_validate(
        search, data, folds=[(TRAIN, TEST), (np.arange(30), np.arange(30, COUNT))]
    )
    stored = km.precomputed(km.gram(kernel, data), target=target)
    alone = km.select([make(km.Linear()), make(km.Gaussian())], stored.take(TRAIN), folds=2)
    expected = km.fit(alone.best, stored.take(TRAIN))(stored.take(TEST))
    assert_allclose(
        numbers(result[0].predictions.select(expected.columns)), numbers(expected), atol=2e-4
    )


def test_new_rows_come_against_the_training_rows_or_as_a_bare_array():
    gram = X @ X.T
    data = km.precomputed(gram, target=CLASSES)
    for learner in (km.SVM(), km.RidgeClassifier(), km.KNN()):
        model = km.fit(learner, data.take(TRAIN))
        expected = model(data.take(TEST))
        new = km.precomputed(gram[np.ix_(TEST, TRAIN)], against=data.take(TRAIN))
        assert model(new).equals(expected)
        assert model(gram[TEST]).equals(expected)


def test_held_out_rows_of_a_matrix_do_not_reach_the_model():
    changed = X.copy()
    changed[TEST] *= 50
    models = [
        km.fit(
            km.SVM(kernel=km.Gaussian(), tol=1e-7),
            km.precomputed(x @ x.T, target=CLASSES == 0).take(TRAIN),
        )
        for x in (X, changed)
    ]
    assert_allclose(models[0].coefficients, models[1].coefficients, atol=1e-6)


def test_a_model_keeps_only_its_support_rows():
    target = CLASSES == 0
    model = km.fit(km.SVM(kernel=km.WeightedDegree(degree=4)), TEXT.with_target(target))
    kept = [row for row, text in enumerate(DNA) if text.encode() in pickle.dumps(model)]
    assert kept == sorted(model.support) != [*range(COUNT)]
    gram = X @ X.T
    content = pickle.dumps(km.fit(km.SVM(), km.precomputed(gram, target=target)))
    assert not any(value.tobytes() in content for value in gram[np.triu_indices(COUNT, 1)])
    data = km.pairs(km.precomputed(gram), range(12, 47), range(13, 48), target=target[13:])
    content = pickle.dumps(km.fit(km.SVM(kernel=km.Pairwise()), data))
    assert not any(value.tobytes() in content for value in gram[:12].ravel())


def test_a_search_over_a_sums_weights_computes_each_part_once():
    x, computed = RNG.normal(size=(300, 2)), []

    def products(a, b):
        computed.append(len(a) * len(b))
        return a @ b.T

    data = km.views(a=x[:, :1], b=x[:, 1:], target=x.sum(1) > 0)
    custom, gaussian = km.Custom(products).on("a"), km.Gaussian(gamma=1).on("b")
    grid = [km.SVM(kernel=w * custom + (1 - w) * gaussian) for w in (0, 0.2, 0.4, 0.6, 0.8, 1)]
    best = km.select(grid, data)
    # Once for the search, and once for the final fit.
    assert sum(computed) <= 2.5 * 300**2
    separate = [km.cross_validate(learner, data).scores.accuracy for learner in grid]
    assert_allclose(best.trials["mean"], separate, atol=0.01)


def test_an_indefinite_kernel_still_trains():
    for kernel, data in [
        (km.Sigmoid(gamma=0.2), NUMBERS),
        (km.WeightedDegree(degree=4, mismatches=1), TEXT),
    ]:
        data = data.with_target(CLASSES)
        assert km.evaluate(km.fit(km.SVM(kernel=kernel), data), data).scores.accuracy > 0.7


def test_folds_of_pairs_can_share_no_item():
    data = km.pairs(X, *RNG.integers(COUNT, size=(2, 400)), target=np.arange(400) % 2)
    learner = km.chain(km.Standardize().on("items"), km.SVM(kernel=km.Pairwise(km.Gaussian())))
    result = km.cross_validate(learner, data, folds=km.Folds(k=2, disjoint_items=True))
    assert 0 < len(result.predictions) < 400


def test_weighted_degree_scores_as_published_on_splice(public_data):
    data = km.read(public_data / "sequences/splice.fasta.gz", target=1)
    learner = km.SVM(C=1, kernel=km.WeightedDegree(degree=8).normalized())
    assert km.cross_validate(learner, data).scores.accuracy == pytest.approx(0.968, abs=0.005)
