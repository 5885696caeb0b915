import itertools

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn import feature_selection, metrics

import kernml as km


def log_odds(x):
    return np.log(((x != 0).sum() + 0.5) / ((x == 0).sum() + 0.5))


def joined(a, b):
    return np.r_[np.zeros(len(a)), np.ones(len(b))], np.r_[a, b]


TWO_CLASSES = {
    "golub": lambda a, b: abs(a.mean() - b.mean()) / np.sqrt(a.var() + b.var()),
    "roc": lambda a, b: 0.5 + abs(metrics.roc_auc_score(*joined(a, b)) - 0.5),
    "correlation": lambda a, b: abs(np.corrcoef(*joined(a, b))[0, 1]),
    "log_odds": lambda a, b: abs(log_odds(a) - log_odds(b)),
    "predictivity": lambda a, b: abs((a != 0).mean() - (b != 0).mean()),
}
SCORES = [*TWO_CLASSES, "f"]


def counts(rows=60, width=7, classes=3, seed=0):
    """Small whole numbers of both signs, with many ties and zeros."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    x = random.integers(-2, 3, (rows, width)) + y[:, None] * (np.arange(width) % 3 == 0)
    return x.astype(float), np.array(list("abcdefg"))[y]


def scores(x, y, weights=None, **fields):
    return km.fit(km.Filter(**fields), km.dataset(x, target=y, weights=weights)).scores


@pytest.mark.parametrize("score", TWO_CLASSES)
@pytest.mark.parametrize("multiclass", ["pairs", "rest"])
@pytest.mark.parametrize("classes", [2, 4])
def test_scores_follow_their_definitions(score, multiclass, classes):
    x, y = counts(classes=classes)
    masks = [y == label for label in np.unique(y)]
    sides = itertools.combinations(masks, 2) if multiclass == "pairs" else [(m, ~m) for m in masks]
    expected = np.max([[TWO_CLASSES[score](c[a], c[b]) for c in x.T] for a, b in sides], axis=0)
    got = scores(x, y, score=score, multiclass=multiclass)
    np.testing.assert_allclose(got, expected, atol=1e-12)


def test_f_and_correlation_agree_with_scikit_learn():
    x, y = counts()
    np.testing.assert_allclose(scores(x, y, score="f"), feature_selection.f_classif(x, y)[0])
    value = x[:, 0] + np.random.default_rng(1).normal(size=60)
    expected = feature_selection.f_regression(x, value)[0]
    np.testing.assert_allclose(scores(x, value, score="f"), expected)
    expected = abs(feature_selection.r_regression(x, value))
    np.testing.assert_allclose(scores(x + 1e9, value + 1e9, score="correlation"), expected, 1e-5)


@pytest.mark.parametrize("score", SCORES)
def test_storage_weights_and_magnitude_are_invisible(score):
    x, y = counts(width=300)
    weights = np.arange(60) // 3 % 3
    expected = scores(np.repeat(x, weights, axis=0), np.repeat(y, weights), score=score)
    weighted = scores(x, y, weights, score=score)
    np.testing.assert_allclose(weighted, expected, atol=1e-12)
    assert np.array_equal(scores(sparse.csr_array(x), y, weights, score=score), weighted)
    for size in (1e-300, 1e300):
        np.testing.assert_allclose(scores(x * size, y, weights, score=score), expected, atol=1e-12)


@pytest.mark.parametrize("score", ["golub", "roc", "f", "correlation"])
def test_constant_columns_rank_last_and_perfect_ones_first(score):
    x, y = counts(classes=2)
    x[:, 0], x[:, 1], x[:, 5] = 0.1, 0, np.where(y == "a", 0.1, 0.7)
    ranking = km.fit(km.Filter(score=score), km.dataset(x, target=y)).ranking
    assert ranking["feature"][0] == "5"
    assert set(ranking["score"].filter(ranking["feature"].is_in(["0", "1"]))) == {
        0.5 if score == "roc" else 0
    }


def named(x, y):
    frame = pl.DataFrame(x, schema=[f"g{column}" for column in range(x.shape[1])])
    return km.dataset(frame, target=y)


def test_the_three_modes():
    data = named(*counts(rows=200, width=9, classes=2))
    for fields in ({"keep": 3}, {"keep": 0.34}, {"threshold": 0.3}, {"sigma": 4}):
        assert km.fit(km.Filter(**fields), data).kept == ("g0", "g3", "g6"), fields
    assert len(km.fit(km.Filter(), data).kept) == 9
    assert len(km.fit(km.Filter(threshold=99), data).kept) == 1
    with pytest.raises(ValueError, match="give one of keep, threshold and sigma"):
        km.Filter(keep=3, sigma=2)


def test_a_function_scores_like_the_name_in_every_mode():
    def gap(data):
        x, first = data.to_numpy(), data.target == "a"
        return [TWO_CLASSES["golub"](column[first], column[~first]) for column in x.T]

    data = named(*counts(classes=2))
    theirs, ours = (
        km.fit(km.Filter(score=s, sigma=1, permutations=9), data) for s in (gap, "golub")
    )
    assert theirs.kept == ours.kept
    np.testing.assert_allclose(theirs.ranking["cutoff"], ours.ranking["cutoff"])
    with pytest.raises(ValueError, match="a number for each of 7 features"):
        km.fit(km.Filter(score=lambda data: [1, 2]), data)


def test_multi_label_targets_take_the_best_label():
    x, y = counts()
    sets = [[label, "odd"] if row % 2 else [label] for row, label in enumerate(y)]
    expected = np.maximum(scores(x, y, multiclass="rest"), scores(x, np.arange(60) % 2))
    np.testing.assert_allclose(scores(x, sets), expected)


def test_a_class_score_refuses_measurements():
    x, _ = counts()
    with pytest.raises(ValueError, match="for regression use score='correlation'"):
        scores(x, np.linspace(0, 1, 60))


def test_new_rows_need_only_the_kept_features():
    data = named(*counts(rows=200, classes=2))
    selection = km.fit(km.Filter(keep=2), data)
    frame = data.to_polars()
    shuffled = frame.select(*reversed(selection.kept), pl.lit(None).alias("g1"), "target")
    assert np.array_equal(selection(shuffled).to_numpy(), frame.select(selection.kept).to_numpy())
    assert selection(data.to_numpy()) == selection(shuffled)
    assert selection(data).feature_names == selection.kept
    with pytest.raises(ValueError, match=selection.kept[0]):
        selection(frame.drop(selection.kept[0]))


def test_the_ranking_lists_every_feature_best_first():
    selection = km.fit(km.Filter(keep=3), named(*counts()))
    ranking = selection.ranking
    assert ranking.columns == ["feature", "rank", "kept", "score"]
    assert ranking["score"].is_sorted(descending=True)
    assert ranking["rank"].to_list() == [1, 2, 3, 4, 5, 6, 7]
    assert sorted(ranking.filter("kept")["feature"]) == list(selection.kept)
    assert selection.facts() == {"features": 3, "kept": selection.kept}


def test_random_features_follow_their_seed():
    x, _ = counts(width=40)
    first, again, other = (km.fit(km.RandomFeatures(keep=0.25, seed=s), x) for s in (0, 0, 1))
    assert first == again
    assert first.kept != other.kept
    assert np.array_equal(first(x).to_numpy(), x[:, first.columns])
    assert len(first.columns) == 10


def test_in_a_chain_the_learner_decides_what_whole_numbers_are():
    y = np.arange(60) % 3
    noise = np.random.default_rng(0).normal(size=(60, 2))
    data = km.dataset(np.column_stack([y == 1, y]) + noise * [0.01, 0.5], target=y)
    for learner, expected in ((km.SVM(), "0"), (km.SVR(), "1")):
        for score in ("correlation", "f"):
            chain = km.chain(km.Filter(score=score, keep=1), learner)
            assert km.fit(chain, data).step(km.Filter).kept == (expected,)


def test_billions_of_empty_columns_are_refused_or_cost_nothing():
    x = sparse.csr_array(([1.0, 4.0], [0, 2**31 - 5], [0, 1, 2]), shape=(2, 2**31 - 1))
    data = km.dataset(x, target=[0, 1])
    with pytest.raises(MemoryError, match="columns"):
        km.fit(km.Apply(np.sqrt), data, memory_mb=1000)
    for spec, expected in ((km.Normalize(), [1, 1]), (km.Apply(np.sqrt, sparse=True), [1, 2])):
        assert km.fit(spec, data)(data).to_scipy().data.tolist() == expected
    assert np.abs(km.fit(km.PCA(), data)(data).to_numpy()[:, 0]) == pytest.approx(17**0.5 / 2)


def test_whole_prices_are_not_taken_for_classes():
    x = np.random.default_rng(0).normal(size=(200, 6))
    data = km.dataset(x, target=np.rint(300 * np.exp(x[:, 4] / 2)).astype(int))
    found, expected = (km.fit(km.Filter(score="f", task=it), data) for it in (None, "regression"))
    assert found == expected
    with pytest.raises(ValueError, match="give task='classification'"):
        km.fit(km.Filter(), data)
    assert km.fit(km.chain(km.Filter(keep=1), km.KNN()), data).step(km.Filter).count == 1


@pytest.mark.parametrize("score", ["golub", "f", "correlation", "log_odds", "predictivity"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_dense_columns_taken_together_have_the_bits_of_sparse_ones(score, kind):
    random = np.random.default_rng(0)
    x = (random.normal(size=(90, 37)) * (random.random((90, 37)) < np.arange(37) / 30)).astype(kind)
    targets = [np.arange(90) % 3] + [random.normal(size=90)] * (score in ("f", "correlation"))
    for target in targets:
        dense = km.dataset(x, target=target, weights=np.arange(90) % 4)
        sparse = km.dataset(dense.to_scipy(), target=target, weights=dense.weights)
        found = [km.fit(km.Filter(score=score, sigma=1), it) for it in (dense, sparse)]
        np.testing.assert_array_equal(found[0].scores, found[1].scores)
        np.testing.assert_allclose(found[0].details["cutoff"], found[1].details["cutoff"])
