"""Precomputed matrices, pairs, views and objects."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernml as km

X = np.random.default_rng(0).normal(size=(9, 3))
K = X @ X.T
SUBSETS = st.lists(st.integers(0, 8), min_size=1, max_size=12)
FRAME = pl.DataFrame(
    {"a": [1.0, 2, 4], "b": [0, 1, 1], "dna": ["ACGT", "ACGA", "TTGT"], "y": [0, 1, 1]}
)
VIEWS = {"numbers": ["a", "b"], "text": "dna"}


@given(SUBSETS, SUBSETS)
def test_any_two_subsets_of_a_gram_matrix_line_up(a, b):
    data = km.precomputed(K)
    left = data.take(np.arange(9)[::-1]).take(8 - np.array(a))
    assert_allclose(km.gram(km.Linear(), left, data.take(b)), K[np.ix_(a, b)])
    assert_allclose(left.to_numpy(), K[np.ix_(a, a)])
    new = km.precomputed(K[np.ix_(b, a)], against=left, diagonal=K.diagonal()[b])
    kernel = km.Gaussian(gamma=0.3)
    assert_allclose(km.gram(kernel, left, new), km.gram(kernel, X[a], X[b]))
    assert_allclose(km.gram(kernel, new, left), km.gram(kernel, X[b], X[a]))


def test_a_matrix_is_copied_and_rounding_is_evened_out():
    given = K + np.triu(K, 1) * 1e-7
    data = km.precomputed(given)
    given[:] = 0
    assert_array_equal(data.to_numpy(), data.to_numpy().T)
    assert_allclose(data.to_numpy(), K, 1e-6)
    assert pickle.loads(pickle.dumps(data)) == data != km.precomputed(2 * K)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1, max_size=90))
def test_pairwise_kernels_equal_their_definitions(ends):
    a, b = np.array(ends).T
    k = km.gram(km.Polynomial(), X)
    ac, bd, ad, bc = (k[np.ix_(one, other)] for one, other in ((a, a), (b, b), (a, b), (b, a)))
    forms = {"tensor": ac * bd + ad * bc, "sum": ac + bd + ad + bc, "ordered": ac + bd}
    for how, expected in forms.items():
        kernel = km.Pairwise(km.Polynomial(), how=how)
        for items, memory_mb in ((X, 100), (X, 1e-6), (km.precomputed(K), 100)):
            data = km.pairs(items, a, b)
            values = km.gram(kernel, data, memory_mb=memory_mb)
            assert_allclose(values, expected)
            assert_allclose(km.gram(kernel, data.take([-1]), data), expected[-1:])
        assert np.linalg.eigvalsh(values).min() > -1e-9 * values.max()
        assert_allclose(km.gram(kernel.normalized(), data).diagonal(), 1)


def test_pairs_name_items_by_id_and_learn_only_from_their_own():
    items = km.dataset(X, ids=list("abcdefghi"))
    data = km.pairs(items, ["a", "c"], ["c", "b"])
    assert data == km.pairs(items, [0, 2], [2, 1])
    seen = X[[0, 2, 2, 1]]
    fixed = km.Pairwise(km.Gaussian(gamma=1 / seen.var(0).sum()))
    assert_allclose(km.gram(km.Pairwise(km.Gaussian()), data), km.gram(fixed, data))
    scaled = km.fit(km.Standardize().on("items"), data)(data)
    by_hand = km.pairs((X - seen.mean(0)) / seen.std(0), [0, 2], [2, 1])
    assert_allclose(km.gram(fixed, scaled), km.gram(fixed, by_hand))


def test_views_of_a_frame_equal_views_of_datasets():
    numbers, text = FRAME.select("a", "b"), km.sequences(FRAME["dna"])
    kernel = 0.7 * km.Gaussian().on("numbers") + 0.3 * km.Spectrum(k=2).on("text")
    expected = 0.7 * km.gram(km.Gaussian(), numbers) + 0.3 * km.gram(km.Spectrum(k=2), text)
    for data in (
        km.dataset(FRAME, target="y", features=VIEWS),
        km.views(numbers=numbers, text=text),
    ):
        assert_allclose(km.gram(kernel, data), expected)
        assert_allclose(km.gram(kernel, data, FRAME[:, ::-1]), expected)
        assert data.to_polars().select("a", "dna").equals(FRAME.select("a", "dna"))


def test_a_transform_changes_only_its_view_and_takes_a_plain_frame():
    data = km.dataset(FRAME, target="y", features=VIEWS)
    fitted = km.fit(km.chain(km.Rescale().on("numbers"), km.Kmers(k=4).on("text")), data)
    expected = np.hstack([[[-1, -1], [-1 / 3, 1], [1, 1]], np.eye(3)[[1, 0, 2]]])
    assert_allclose(fitted(data).to_numpy(), expected)
    assert_allclose(fitted(FRAME).to_numpy(), expected)
    assert_allclose(km.gram(km.Linear(), fitted(data)), expected @ expected.T)


def test_a_view_of_text_is_categories_or_sequences_as_the_transform_needs():
    data = km.dataset(FRAME, features={"text": "dna"})
    assert km.fit(km.OneHot().on("text"), data)(FRAME).to_numpy().sum() == 3
    pca, alone = km.PCA(components=1, kernel=km.Spectrum(k=2)), km.sequences(FRAME["dna"])
    expected = km.fit(pca, alone)(alone).to_numpy()
    assert_allclose(km.fit(pca.on("text"), data)(FRAME).to_numpy(), expected)


def test_views_are_joined_on_ids():
    first = km.dataset([[1], [2], [3]], ids=["p", "q", "r"], target=[0, 0, 1])
    second = km.dataset([[30], [10], [20]], ids=["r", "p", "q"], target=[1, 0, 0])
    data = km.views(first=first, second=second.with_attribute("site", ["R", "P", "Q"]))
    assert data.to_numpy().tolist() == [[1, 10], [2, 20], [3, 30]]
    assert (data.target.tolist(), data.attributes["site"].tolist()) == ([0, 0, 1], [*"PQR"])


def overlap(a, b):
    return [[len(x & y) for y in b] for x in a]


@pytest.mark.parametrize("memory_mb", [100, 0.01], ids=["kept", "on demand"])
def test_custom_is_called_on_blocks(memory_mb):
    sets = [frozenset(range(n % 7, n % 23)) for n in range(300)]
    sizes = []

    def counted(a, b):
        sizes.append(len(a) * len(b))
        return overlap(a, b)

    data = km.objects(sets)
    assert_array_equal(km.gram(km.Custom(counted), data, memory_mb=memory_mb), overlap(sets, sets))
    assert len(sizes) < 50
    assert sum(sizes) < 1.1 * 300**2
    across = km.gram(km.Custom(overlap), data.take([3, 20]), data, memory_mb=memory_mb)
    assert_array_equal(across, overlap([sets[3], sets[20]], sets))


def test_custom_gets_each_kind_of_rows_in_its_plain_form():
    assert_allclose(km.gram(km.Custom(lambda a, b: a @ b.T), X), K)
    lengths = km.Custom(lambda a, b: np.outer([*map(len, a)], [*map(len, b)]))
    assert km.gram(lengths, km.sequences(["A", "CC"])).tolist() == [[1, 2], [2, 4]]
    by_view = km.Custom(lambda a, b: a["x"] @ b["x"].T)
    assert_allclose(km.gram(by_view, km.views(x=X, other=-X[::-1])), K)
    seconds = km.Custom(lambda a, b: a[1] @ b[1].T)
    assert_allclose(km.gram(seconds, km.pairs(X, [0] * 9, range(9))), K)


@pytest.mark.parametrize("memory_mb", [100, 0.01], ids=["kept", "on demand"])
def test_what_a_custom_function_raises_reaches_the_caller(memory_mb):
    raised = LookupError("no such thing")

    def failing(a, b):
        if a != b:
            raise raised
        return np.eye(len(a))

    learner = km.SVM(kernel=km.Custom(failing))
    with pytest.raises(LookupError) as caught:
        km.fit(learner, km.objects(range(600), target=[0, 1] * 300), memory_mb=memory_mb)
    assert caught.value is raised


def test_objects_compare_by_identity():
    values = [np.zeros(2), {"a": 1}]
    assert km.objects(values) == km.objects(values).take([1, 0]).take([1, 0])
    assert km.objects(values) != km.objects([np.zeros(2), {"a": 1}])


def across(kernel, values, train, against=None):
    return km.gram(kernel, train, km.precomputed(values, against=against or train))


GRAM = km.precomputed(K)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: km.precomputed(X), ValueError, "square, got 9 x 3"),
        (lambda: km.precomputed([[1, 2], [3, 1]]), ValueError, r"\[0, 1\] is 2 but \[1, 0\] is 3"),
        (lambda: km.precomputed([[1, np.nan], [0, 1]]), ValueError, r"nan at \[0, 1\]"),
        (lambda: km.precomputed([["1"]]), TypeError, "real numbers"),
        (lambda: km.precomputed(K, diagonal=np.ones(9)), ValueError, "own diagonal"),
        (lambda: km.precomputed(X, against=GRAM), ValueError, "each of the 9 training rows"),
        (lambda: km.precomputed(K, against=K), TypeError, "against must be"),
        (lambda: km.gram(km.Linear(), km.precomputed(K, against=GRAM)), ValueError, "square Gram"),
        (lambda: km.gram(km.Linear(), GRAM, km.precomputed(2 * K)), ValueError, "another Gram"),
        (lambda: km.gram(km.Linear(), GRAM, X), ValueError, "9 rows, got 3"),
        (lambda: across(km.Gaussian(), K, GRAM), ValueError, "diagonal="),
        (lambda: across(km.Linear(), X, GRAM, GRAM.take([0, 1, 2])), ValueError, "against row 3"),
        (lambda: km.pairs(X, [0, 1], [2]), ValueError, "left has 2 items and right 1"),
        (lambda: km.pairs(X, [0], [9]), (ValueError, IndexError), "9"),
        (lambda: km.pairs(X, [-1], [0]), ValueError, "negative"),
        (lambda: km.pairs(km.dataset(X[:2], ids=["a", "a"]), ["a"], ["a"]), ValueError, "than one"),
        (lambda: km.gram(km.Linear(), km.pairs(X, [0], [1])), TypeError, "got pairs.*Pairwise"),
        (lambda: km.views(), ValueError, "at least one"),
        (lambda: km.views(a=X, b=X[:2]), ValueError, "'a' has 9, 'b' has 2"),
        (
            lambda: km.views(a=GRAM.with_target(range(9)), b=GRAM.with_target([0] * 9)),
            ValueError,
            "differ in their target",
        ),
        (
            lambda: km.views(a=km.dataset([[1]], ids=["p"]), b=km.dataset([[1]], ids=["q"])),
            ValueError,
            "has the id 'p', 'q'",
        ),
        (lambda: km.gram(km.Linear().on("c"), km.views(a=X)), ValueError, "no view 'c', only 'a'"),
        (
            lambda: km.gram(km.Linear(), km.views(a=X, b=X), km.views(a=X)),
            ValueError,
            "no view 'b'",
        ),
        (lambda: km.gram(km.Linear(), km.views(a=X * np.nan)), ValueError, "in view 'a'.*NaN"),
        (
            lambda: km.gram(km.Linear(), km.views(a=X[:3], b=FRAME["dna"])),
            TypeError,
            r"got sequences.*on\('b'\)",
        ),
        (lambda: km.objects("abc"), TypeError, "a value a row"),
        (lambda: km.gram(km.Custom(lambda a, b: 1.0), X), ValueError, "9 x 9 matrix .* got 1.0"),
        (lambda: km.gram(km.Custom(lambda a, b: a @ (b + 1).T), X), ValueError, "not symmetric"),
        (lambda: km.gram(km.Custom(lambda a, b: a @ b.T * np.inf), X), ValueError, "finite"),
    ],
)
def test_bad_data_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
