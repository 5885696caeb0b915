import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
import scipy.sparse as sp

import kernml as km

X = np.array([[1.0, 0.0], [0.0, 2.0], [3.0, 4.0]])
FRAME = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": ["no", "yes", "no"]})


@pytest.mark.parametrize(
    "given",
    [
        X,
        X.tolist(),
        map(tuple, X),
        X.astype(np.float32),
        X.astype(np.uint8),
        X.astype(">f8"),
        X.astype(object),
        np.asfortranarray(X),
        X[::-1, ::-1].copy()[::-1, ::-1],
        sp.csr_matrix(X),
        sp.coo_array(X),
        sp.csc_array(X.astype(int)),
    ],
)
def test_every_kind_of_matrix_gives_the_same_dataset(given):
    data = km.dataset(given, target=[0, 1, 0])
    assert data == km.dataset(X, target=np.array([0, 1, 0], np.int8))
    assert data.feature_names is None
    assert np.array_equal(data.to_scipy().toarray(), X)


@pytest.mark.parametrize(
    "given",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.cast({"y": pl.Categorical, "a": pl.Int8, "b": pl.Decimal(5, 2)}),
        FRAME.to_pandas(),
        FRAME.to_pandas().astype({"y": "category", "a": "Int64"}).set_axis([5, 3, 4]),
        FRAME.to_arrow(),
        FRAME.to_dict(as_series=False),
        FRAME.to_dicts(),
        [{"a": 1, "y": "no"}, {"b": 2, "y": "yes"}, {"b": 4, "a": 3, "y": "no"}],
    ],
)
def test_every_kind_of_frame_gives_the_same_dataset(given):
    data = km.dataset(given, target="y")
    assert data == km.dataset(X, features=["a", "b"], target=["no", "yes", "no"])
    assert (data.feature_names, data.classes) == (("a", "b"), ("no", "yes"))


@pytest.mark.parametrize("make", [list, np.array, pl.Series, pd.Series, pa.array, iter])
@pytest.mark.parametrize(
    "labels", [[1, -1, 1], [True, False, True], ["b", "a", "b"], [0.5, 2, 0.5]]
)
def test_labels_keep_their_type(make, labels):
    if make is pl.Series:
        labels = np.array(labels).tolist()
    data = km.dataset(X, target=make(labels))
    assert data.target.tolist() == labels
    assert type(data.classes[0]) is type(labels[0])


def test_later_changes_reach_no_dataset():
    x, target, lists = X.copy(), np.array([0, 1, 0]), [[1], [1, 2], []]
    data, multi = km.dataset(x, target=target, weights=x[:, 0]), km.dataset(x, target=lists)
    before = pickle.dumps((data, multi))
    x[:], target[:] = 9, 9
    lists[0].append(5)
    data.to_numpy()[:] = 7
    data.to_polars()["target"].scatter(0, 7)
    assert pickle.loads(before) == (data, multi)
    with pytest.raises(ValueError, match="WRITEABLE"):
        data.take([0]).target.flags.writeable = True


def test_a_scipy_matrix_may_be_unsorted_and_repeated_and_is_left_so():
    parts = np.array([1.0, 2.0, 3.0]), np.array([1, 0, 1], np.int64), np.array([0, 3], np.int64)
    matrix = sp.csr_array(tuple(part.copy() for part in parts), shape=(1, 2))
    assert km.dataset(matrix).to_numpy().tolist() == [[2.0, 4.0]]
    assert matrix.indices.tolist() == [1, 0, 1]


def test_columns_with_a_role_are_no_features():
    frame = FRAME.with_columns(w=2.0, g=pl.Series([1, 1, 2]), n=pl.Series([7, 8, 9]))
    data = frame.pipe(
        km.dataset, target="n", weights="w", groups="g", ids="y", features=cs.numeric()
    )
    assert data.feature_names == ("a", "b")
    assert km.dataset(FRAME, target=pl.col("b") > 0, features=cs.float()).feature_names == ("a",)
    assert km.dataset(FRAME, target=-1, features=["b", "a"]).feature_names == ("b", "a")
    assert km.dataset(pl.DataFrame({"^a$": [1], "*": [2]}).lazy(), target="*").target[0] == 2


def test_embeddings_booleans_categories_nulls_and_dates_come_back():
    frame = pl.DataFrame(
        {
            "e": pl.Series([[1, 2], None, [3, 4]], dtype=pl.Array(pl.Float32, 2)),
            "flag": [True, None, False],
            "size": pl.Series(["s", "l", None], dtype=pl.Enum(["s", "l"])),
            "x": [None, float("nan"), 1.0],
            "day": [datetime.date(2020, 1, 1), None, datetime.date(2021, 1, 1)],
        }
    )
    data = km.dataset(frame)
    assert data.feature_names == ("e[0]", "e[1]", "flag", "size", "x", "day")
    assert data.to_polars().row(1)[:4] == (None, None, None, "l")
    assert data.to_polars().select("x", "day").equals(frame.select("x", "day"))
    assert (
        data.take([0, 2]) == km.dataset(frame[[0, 2]]) == pickle.loads(pickle.dumps(data)).drop(1)
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, None], r"row 1 of column 'x' is null.*Impute"),
        ([1.0, np.nan], r"row 1 of column 'x' is NaN.*Impute"),
        ([1.0, -np.inf], r"row 1 of column 'x' is infinite"),
        ([None, "red"], r"column 'x' holds text \(row 1 is 'red'\).*OneHot"),
        ([datetime.date(2020, 1, 2)] * 2, r"column 'x' holds dates or times \(row 0 is 2020-01-02"),
    ],
)
def test_what_a_learner_cannot_use_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        km.dataset({"fine": [1, 2], "x": values}).rows.validated("SVM")


@pytest.mark.parametrize(
    ("x", "keywords", "error", "message"),
    [
        (X, {"target": [1, 2]}, ValueError, "target has 2 values for 3 rows"),
        (X, {"target": "y"}, TypeError, "only a frame's columns"),
        (X, {"weights": [1, -1, 1]}, ValueError, "got -1.0 in row 1"),
        (X, {"weights": [1, None, 1]}, ValueError, "got None in row 1"),
        (X, {"target": [1, 2, 1], "positive": 3}, ValueError, "positive must be one of 1, 2"),
        (X, {"features": ["a", "a"]}, ValueError, "more than one column is named 'a'"),
        (X[0], {}, ValueError, "2-dimensional"),
        (X * 1j, {}, TypeError, "real numbers"),
        ([[1, 2], [3]], {}, ValueError, "row 1 has 1 values, but row 0 has 2"),
        ([], {}, ValueError, "no rows"),
        ("heart.svm", {}, TypeError, "use read"),
        (["ACGT"], {}, TypeError, "sequences"),
        (FRAME, {"target": "Y"}, ValueError, "did you mean 'y'"),
        (FRAME, {"target": "y", "features": ["a", "y"]}, ValueError, "both the target and"),
    ],
)
def test_bad_input_is_named(x, keywords, error, message):
    with pytest.raises(error, match=message):
        km.dataset(x, **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "needs a target"),
        ({"target": [1, 1, 1]}, "only one class"),
        ({"target": [1, 2, 1], "weights": [1, 0, 1]}, "only one class.*positive weight"),
        ({"target": ["a", None, "b"]}, "row 1 is missing"),
        ({"target": pd.Series([1, None, 2], dtype="Int64")}, "row 1 is missing"),
        ({"target": [1.0, 2.0, np.nan]}, "row 2 is missing"),
        ({"target": [[1], [1, 2], []]}, "OneVsRest"),
    ],
)
def test_a_target_that_is_not_classes_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        km.dataset(X, **keywords).labels("SVM")


def test_rows_follow_their_subset():
    data = km.dataset(
        X, target=[1, None, 3], ids=["p", "q", "r"], weights=[1, 2, 3], groups=[7, 7, 8]
    )
    data = data.with_attribute("site", ["x", "y", "z"])
    part = data.take([2, 0])
    assert part.to_polars().rows() == [(3, 4, 3, "r", 3, 8, "z"), (1, 0, 1, "p", 1, 7, "x")]
    assert part == data.take(["r", "p"]) == data.take([-1, 0]) == data.take(slice(None, None, -2))
    assert data.drop("q") == data.take(np.array([True, False, True]))
    assert part.target.dtype == np.int64
    with pytest.raises(IndexError, match="no row 3 in 3 rows"):
        data.take(np.array([3]))
    with pytest.raises(TypeError, match="row numbers"):
        data.take([0.5])


def test_classes_can_be_kept_merged_and_replaced():
    data = km.dataset(X, target=["a", "b", "c"], ids=[5, 6, 7])
    assert data.keep_classes("c", "a") == data.keep_classes(["a", "c"]) == data.take([0, 2])
    assert data.one_against_rest("b").target.tolist() == [False, True, False]
    assert data.with_target({7: 1, 6: 0, 5: 1}, positive=0).target.tolist() == [1, 0, 1]
    multi = data.with_target(np.array([[1, 0], [1, 1], [0, 0]]))
    assert multi.target == ((0,), (0, 1), ())
    assert multi.one_against_rest(1).target.tolist() == [False, True, False]
    assert multi.label_sets("x").members.tolist() == [[True, False], [True, True], [False, False]]
    with pytest.raises(ValueError, match="no class 'd'"):
        data.keep_classes("d")


@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_features_can_be_kept_dropped_and_added(store):
    data = km.dataset(store(X), features=["a", "b"])
    assert data.keep_features("b") == data.drop_features(["a"]) == data.keep_features([-1])
    assert np.array_equal(data.keep_features(["b", "a"]).to_numpy(), X[:, ::-1])
    more = data.with_features(c=["u", "v", "u"], a=[5, 6, 7])
    assert more.drop_features(cs.string()).feature_names == ("b", "a")
    assert more.to_polars().row(1, named=True) == {"b": 2, "c": "v", "a": 6}
    assert np.array_equal(km.dataset(store(X)).with_features(X).to_numpy(), np.hstack([X, X]))
    with pytest.raises(ValueError, match="no feature 'z'"):
        data.drop_features("z")


def test_describe_counts_weights_and_skips_nulls():
    frame = pl.DataFrame({"x": [1.0, 4.0, None, 99.0], "c": ["a", "b", "a", "z"]})
    numbers, text = km.dataset(frame, weights=[2, 1, 1, 0]).describe().rows()
    assert numbers == ("x", "number", 1, 2.0, pytest.approx(2**0.5), 1.0, 4.0, None)
    assert text == ("c", "category", 0, None, None, None, None, 2)


def test_printing_is_short_and_escaped():
    data = km.dataset({"<b>": [1, 2], "y": ["<script>", "x"]}, target="y")
    assert repr(data).splitlines()[0] == "Dataset: 2 rows, 1 feature"
    assert "&lt;script&gt;" in data._repr_html_()
    assert "<b>" not in data._repr_html_()
    assert len(repr(km.dataset(np.eye(500), target=np.arange(500) / 7))) < 200


def test_a_misspelt_class_weight_is_refused_but_a_fold_may_lack_a_class():
    data = km.dataset(X, target=[1, 2, 3])
    assert data.take([0, 1]).labels("SVM").class_factors({3: 5}, np.ones(2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match="class_weight has '3', which is not among the classes 1,"):
        km.fit(km.SVM(class_weight={"3": 5}), data)


def test_a_verb_takes_bare_strings_as_sequences():
    data = km.sequences(["AAC", "GGT"], target=[0, 1])
    assert km.fit(km.SVM(kernel=km.Spectrum(k=1)), data)(["GT", "CA"])["prediction"].to_list() == [
        1,
        0,
    ]
