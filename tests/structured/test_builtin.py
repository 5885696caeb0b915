"""The built-in structures solve the problems that define them, from data in any form."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

import kernml as km
from kernml.structures import Multiclass, MultiLabel, Ranking, Tagging
from structured.spaces import (
    FORMS,
    SOLVERS,
    Chain,
    Ordinal,
    assert_optimal,
    classes,
    fitted,
    images,
    optimum,
    planes,
    sentences,
)

every_form = pytest.mark.parametrize("form", FORMS, ids="-".join)
every_solver = pytest.mark.parametrize("solver", SOLVERS)
XS, YS = sentences()


def flat(xs, ys, **columns):
    groups = np.repeat(np.arange(len(xs)), [len(x) for x in xs])
    return km.dataset(np.vstack(xs), target=np.concatenate(ys), groups=groups, **columns)


@every_form
@every_solver
def test_multiclass_with_costs(form, solver):
    x, y = classes(15)
    costs = {(a, b): 1.5 * abs(a - b) for a in range(3) for b in range(3)}
    model = fitted(Multiclass(costs=costs), km.dataset(x, target=y), form, solver=solver)
    assert_optimal(model, planes(Ordinal(), x, y, form), 1, form[1])
    guesses = model(x)["prediction"].to_numpy()
    loss = km.evaluate(model, km.dataset(x, target=y)).scores.loss
    assert loss == pytest.approx(1.5 * np.abs(guesses - y).mean())


@pytest.mark.parametrize("kinds", [2, 3, 5, 9])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_multiclass_is_crammer_and_singer(kinds, storage):
    x, y = classes(60, 11, kinds)
    peer = LinearSVC(multi_class="crammer_singer", C=0.3, tol=1e-6, max_iter=10**6, random_state=0)
    peer.fit(x, y)
    model = fitted(Multiclass(intercept=True), km.dataset(storage(x), target=y), C=0.3, tol=1e-10)
    scores = model(storage(x)).select(pl.selectors.starts_with("score")).to_numpy().squeeze()
    np.testing.assert_allclose(scores, peer.decision_function(x), atol=2e-3)
    assert model.decode(x[0]) == peer.predict(x[:1])[0]


@every_form
@every_solver
def test_tagging(form, solver):
    model = fitted(Tagging(), km.objects(XS, target=YS), form, C=0.7, solver=solver)
    w = assert_optimal(model, planes(Chain(3, 3), XS, YS, form), 0.7, form[1])
    np.testing.assert_allclose(model.transitions.ravel(), w[9:], atol=2e-3)


@pytest.mark.parametrize("tags", [2, 5, 8, 11])
def test_viterbi_finds_the_best_path(tags):
    xs, ys = sentences(22, tags)
    model, space = fitted(Tagging(), km.objects(xs, target=ys), tol=1e-2), Chain(tags, 3)
    weights = model.weights
    for x in sentences(3, tags, seed=1)[0]:
        best = max(space.outputs(x), key=lambda y, x=x: weights @ space.features(x, y))
        assert tuple(model.decode(x)) == best


@pytest.mark.parametrize(
    "written",
    [
        sparse.csr_array,
        sparse.coo_matrix,
        np.ndarray.tolist,
        lambda x: [dict(zip("abc", row, strict=True)) for row in x],
        lambda x: pl.DataFrame(x, schema=list("abc"), orient="row"),
    ],
)
def test_tokens_in_any_form(written):
    names = [[f"tag{tag}" for tag in y] for y in YS]
    model = fitted(Tagging(), km.objects([*map(written, XS), []], target=[*names, []]))
    plain = fitted(Tagging(), km.objects(XS, target=names))
    np.testing.assert_allclose(model.weights, plain.weights, atol=2e-3)
    assert model([written(x) for x in XS])["prediction"].to_list() == list(map(plain.decode, XS))
    assert model.decode([]) == []


@pytest.mark.parametrize("token", [lambda word: [f"w={word}"], lambda word: {"w": word}])
def test_tokens_as_named_features(token):
    texts = ["the dog runs", "a cat sleeps", "the cat runs"]
    xs = [list(map(token, text.split())) for text in texts]
    model = fitted(Tagging(), km.objects(xs, target=[["D", "N", "V"]] * 3))
    assert model.decode(list(map(token, ["a", "zebra", "runs"]))) == ["D", "N", "V"]


def test_groups_are_sentences_wherever_their_rows_lie():
    nested = fitted(Tagging(), km.objects(XS, target=YS))
    order = np.argsort(np.concatenate([np.arange(len(y)) for y in YS]), kind="stable")
    data = flat(XS, YS).take(order)
    model = fitted(Tagging(), data)
    np.testing.assert_array_equal(model.weights, nested.weights)
    guesses = np.concatenate([nested.decode(x) for x in XS])
    np.testing.assert_array_equal(model(data)["prediction"], guesses[order])
    xs, ys = sentences(seed=1)
    scores, wrong = km.evaluate(model, flat(xs, ys)).scores, 0
    for x, y in zip(xs, ys, strict=True):
        wrong += np.sum(model.decode(x) != y)
    assert wrong > 0
    assert scores.loss == pytest.approx(wrong / 7)
    assert scores.loss == pytest.approx(km.evaluate(nested, km.objects(xs, target=ys)).scores.loss)
    assert scores.accuracy == pytest.approx(1 - wrong / len(data))


class Sets:
    def __init__(self, pairs):
        self.pairs = pairs

    def outputs(self, x):
        return map(np.array, itertools.product((0, 1), repeat=4))

    def features(self, x, y):
        together = np.outer(y, y)[np.tril_indices(4, -1)] if self.pairs else []
        return np.concatenate([np.outer(y, x).ravel(), together, y])

    def loss(self, truth, guess):
        return np.sum(truth != guess)


@every_form
@pytest.mark.parametrize("pairs", [False, True])
def test_multilabel(form, pairs):
    random, space = np.random.default_rng(0), Sets(pairs)
    x = random.normal(size=(14, 3))
    y = (x @ random.normal(size=(3, 4)) + random.normal(size=(14, 4)) > 0).astype(int)
    data = km.dataset(x, target=[np.flatnonzero(row).tolist() for row in y])
    model = fitted(MultiLabel(pairs=pairs), data, form)
    assert_optimal(model, planes(space, x, y, form), 1, form[1])
    new, w = random.normal(size=(9, 3)), model.weights
    best = [max(space.outputs(x), key=lambda y, x=x: w @ space.features(x, y)) for x in new]
    assert model(new)["prediction"].to_list() == [np.flatnonzero(y).tolist() for y in best]
    assert model.decode(new[0]) == np.flatnonzero(best[0]).tolist()
    assert model.pair_weights[1, 2] == (w[14] if pairs else 0)
    loss = km.evaluate(model, km.dataset(new, target=[[0, 7]] * 9)).scores.loss
    assert loss == pytest.approx(1 + np.mean([np.sum(y != [1, 0, 0, 0]) for y in best]))


def queries(seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(30, 3))
    return x, np.round(x @ [1, -1, 0.5] + random.normal(size=30)) / 2, np.arange(30) % 5


def ordered_pairs(y, groups):
    return np.argwhere((y[:, None] > y) & (groups[:, None] == groups))


@every_solver
@pytest.mark.parametrize("one_query", [False, True])
def test_ranking_is_the_pairwise_hinge(solver, one_query):
    x, y, groups = queries()
    weights = np.arange(30) % 4 / 2
    data = km.dataset(x, target=y, groups=None if one_query else groups, weights=weights)
    pairs = ordered_pairs(y, groups * (not one_query))
    model = fitted(Ranking(), data, C=0.5, solver=solver)
    costs = 0.5 * weights[pairs].prod(axis=1)
    objective, w, _ = optimum([[(x[i] - x[j], 1)] for i, j in pairs[costs > 0]], costs[costs > 0])
    assert model.convergence.objective == pytest.approx(objective, rel=1e-7)
    np.testing.assert_allclose(model(x)["prediction"], x @ w, atol=5e-3)


def test_ranking_loss_counts_swapped_pairs_and_half_of_ties():
    x, y, groups = queries()
    model = fitted(Ranking(), km.dataset(x, target=y, groups=groups))
    x[5:10] = x[:5]
    leads = np.subtract(*model(x)["prediction"].to_numpy()[ordered_pairs(y, groups)].T)
    assert (leads == 0).any()
    expected = ((leads < 0).sum() + (leads == 0).sum() / 2) / 5
    nested = km.objects([x[at::5] for at in range(5)], target=[y[at::5] for at in range(5)])
    for data in (km.dataset(x, target=y, groups=groups), nested):
        assert km.evaluate(model, data).scores.loss == pytest.approx(expected)
    np.testing.assert_allclose(model.decode(x[:4]), x[:4] @ model.weights)


def test_ranking_lists_no_pairs():
    x = np.random.default_rng(0).normal(size=(50_000, 3))
    model = fitted(Ranking(), km.dataset(x, target=x @ [3, 2, 1]), C=1e-8, tol=1e-2)
    np.testing.assert_allclose(model.weights / model.weights[2], [3, 2, 1], rtol=0.1)


@every_solver
def test_kernels(solver):
    kernel = km.Gaussian(gamma=0.3)
    gram = km.gram(kernel, np.vstack(XS))
    phi = np.split(images(gram), np.cumsum([len(x) for x in XS])[:-1])
    model = fitted(Tagging(), flat(XS, YS), kernel=kernel, solver=solver)
    assert_optimal(model, planes(Chain(3, len(gram)), phi, YS), 1, weights=False)
    explicit = fitted(Tagging(), flat(phi, YS))
    assert list(map(model.decode, XS)) == list(map(explicit.decode, phi))


def test_a_stored_kernel_and_a_tiny_cache_change_nothing():
    x, y = classes(40)
    kernel, data = km.Gaussian(gamma=0.5), km.dataset(x, target=y)
    learner = km.StructuredSVM(Multiclass(), kernel=kernel, tol=1e-9)
    scores = km.fit(learner, data)(x).drop("prediction")
    cramped = km.fit(learner, data, memory_mb=0.002)
    np.testing.assert_allclose(cramped(x).drop("prediction"), scores, atol=1e-3)
    stored = km.precomputed(km.gram(kernel, x), target=y)
    model = fitted(Multiclass(), stored, tol=1e-9)
    np.testing.assert_allclose(model(stored).drop("prediction"), scores, atol=1e-3)


def test_constraints_count_weights_as_the_model_shows_them():
    unit = np.eye(18)
    constraints = [km.Constraint({5: 1}, 2), km.Constraint({10: -1}, 3, cost=2)]
    blocks = [*planes(Chain(3, 3), XS, YS), [(unit[5], 2)], [(-unit[10], 3)]]
    for storage in (np.array, sparse.csr_array):
        model = fitted(Tagging(), km.objects(map(storage, XS), target=YS), constraints=constraints)
        assert_optimal(model, blocks, [1] * 8 + [2])


def test_weights_repeat_or_remove_a_sentence():
    weights = np.array([2, 0, 1, 3, 1, 0, 1])
    repeated = fitted(Tagging(), km.objects(XS, target=YS).take(np.repeat(range(7), weights)))
    by_row = np.repeat(weights, [len(y) for y in YS])
    for data in (km.objects(XS, target=YS, weights=weights), flat(XS, YS, weights=by_row)):
        model = fitted(Tagging(), data)
        np.testing.assert_allclose(model.weights, repeated.weights, atol=2e-3)
        assert len(model.slacks) == 7
        assert set(model.active_constraints["example"]).isdisjoint({1, 5})


@pytest.mark.parametrize("structure", [Tagging(), Ranking()])
def test_files_of_svm_hmm_and_svm_rank(structure, tmp_path):
    lines = [
        f"{tag + 1} qid:{query + 1} " + " ".join(f"{at + 1}:{it}" for at, it in enumerate(row))
        for query, (x, y) in enumerate(zip(XS, YS, strict=True))
        for row, tag in zip(x, y, strict=True)
    ]
    (tmp_path / "train.dat").write_text(" # a comment\n".join(lines))
    model = fitted(structure, km.read(tmp_path / "train.dat"))
    np.testing.assert_allclose(model.weights, fitted(structure, flat(XS, YS)).weights, atol=2e-3)


@pytest.mark.parametrize(
    ("structure", "data", "message"),
    [
        (Tagging(), km.dataset(XS[3], target=YS[3]), "needs to know the sentences"),
        (Tagging(), km.objects(XS[:2], target=[[0], [1]], ids=["a", "b"]), "'b'.* has 2 rows"),
        (Tagging(), km.objects([np.eye(2), np.eye(3)], target=[[0, 1], [0] * 3]), "same number"),
        (Tagging(), km.objects(["text"], target=[[0]]), "must be a matrix"),
        (Tagging(), km.objects([[], []], target=[[], []]), "every example is empty"),
        (Tagging(), km.objects([[[1], [2]], [[np.nan]]], target=[[0, 1], [1]]), "example 1.*NaN"),
        (Tagging(), flat(XS, YS, weights=np.arange(1, 17)), "need one weight"),
        (Ranking(), km.dataset(np.eye(3), target=[1, 2, 3], groups=[1, 2, 3]), "no order to learn"),
        (Multiclass(), km.dataset(np.eye(3), target=[1, 1, 1]), "at least 2 classes"),
        (Multiclass(costs={("1", "2"): 3}), km.dataset(np.eye(2), target=[1, 2]), "names no pair"),
        (Multiclass(), km.dataset(1e200 * np.eye(5), target=[1, 2, 1, 2, 1]), "overflowed"),
        (MultiLabel(), km.dataset(np.eye(2), target=[1, 2]), "a list of labels"),
        (MultiLabel(pairs=True), km.dataset(np.eye(2), target=[[0], [*range(21)]]), "at most 20"),
    ],
)
def test_bad_data_is_named(structure, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(structure, data)


@pytest.mark.parametrize("bad", [0, 4, 7])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("x", "y"), [(np.eye(2), [0]), (np.full((2, 2), np.nan), [0, 1])])
def test_a_bad_example_in_a_fold_keeps_its_number(x, y, named, bad):
    xs, ys = [np.eye(2)] * 8, [[0, 1]] * 8
    xs[bad], ys[bad] = x, y
    data = km.objects(xs, target=ys, ids=list("abcdefgh") if named else None)
    name = rf"'{'abcdefgh'[bad]}' \(row {bad}\)" if named else bad
    with pytest.raises(ValueError, match=f"example {name}[, ]"):
        km.cross_validate(km.StructuredSVM(Tagging()), data, folds=2)


def test_a_subclass_is_refused_rather_than_ignored():
    with pytest.raises(TypeError, match="would have no effect"):
        type("Mine", (Multiclass,), {})


def test_ocr_letters(public_data):
    table = pl.read_csv(
        public_data / "ocr-letters/letter.data.gz", separator="\t", has_header=False
    )
    pixels, first = table[:, 6:134].to_numpy(), (table[:, 5] == 1).to_numpy()
    data = km.dataset(pixels, target=table[:, 1], groups=table[:, 3])
    train = data.take(np.flatnonzero(first))
    model, exact = (fitted(Tagging(), train, C=0.1, tol=tol) for tol in (None, 1e-6))
    assert km.evaluate(model, data.take(np.flatnonzero(~first))).scores.accuracy >= 0.78
    found, scores = (pixels[first] @ each.feature_weights.T for each in (model, exact))
    assert np.abs(found - scores).max() <= 0.01 * scores.std()


def test_predicted_tags_can_be_written(tmp_path):
    tags = [("noun", "verb"), ("verb", "noun", "noun")]
    data = km.objects([[[tag] for tag in it] for it in tags], target=tags)
    found = km.fit(km.StructuredSVM(Tagging(), C=100), data)(data)
    found.write_parquet(tmp_path / "tags.parquet")
    found.write_json(tmp_path / "tags.json")
    for frame in (pl.read_parquet(tmp_path / "tags.parquet"), pl.read_json(tmp_path / "tags.json")):
        assert frame["prediction"].to_list() == [*map(list, tags)]
