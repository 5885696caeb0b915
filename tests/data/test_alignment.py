"""Features are aligned by name."""

import numpy as np
import polars as pl
import pytest

import kernml as km


def met(train, new):
    return km.dataset(train).rows.align(km.dataset(new).rows, "SVM").matrix.to_dense().tolist()


FRAME = pl.DataFrame({"a": [1.0], "b": [2.0]})


@pytest.mark.parametrize(
    ("train", "new", "expected"),
    [
        (FRAME, {"b": [4], "note": ["x"], "a": [3], "gap": [None]}, [3, 4]),
        (FRAME, [[3, 4]], [3, 4]),
        (FRAME, [{"b": 4, "a": 3, "other": 9}], [3, 4]),
        ([[1, 2]], {"p": [3], "q": [4]}, [3, 4]),
        ([[1, 2]], [{0: 3}], [3, 0]),
        ([[1, 2]], [{2: 3}], [0, 3]),
        ([[1, 2]], [{}], [0, 0]),
        ([{0: 1, 2: 5}], [{2: 5}], [0, 0, 5]),
        ([{1: 1, 2: 5}], [{0: 7, 2: 5}], [0, 5, 7]),
        ([{1: 1}], [{3: 5}], [0, 0, 5]),
        ([{"u": 1, "v": 1}], [{"w": 7, "v": 2}], [0, 2, 7]),
        ([{1: 1, 10**9: 1}], [{10**9: 2, 5 * 10**8: 7}], [0, 2, 7]),
        ([{1: 1, 10**9: 1}], [{1: 3}], [3, 0]),
    ],
)
def test_new_rows_line_up(train, new, expected):
    assert met(train, new) == [expected]


@pytest.mark.parametrize(
    ("train", "new", "message"),
    [
        (FRAME, {"a": [1], "B": [2]}, "lack the training feature 'b'; they have 'B'"),
        (FRAME, [{"a": 1, "B": 2}], "lack the training feature 'b'"),
        (FRAME, [{"b": 4}], "row 0 of column 'a' is null"),
        ([[1, 2]], [{1: 3}], "may start at 0 or at 1"),
        ([[1, 2]], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], "keys in different orders"),
        (FRAME, [[1, 2, 3]], "fitted on 2 features, got 3"),
        ([[1, 2]], [[1]], "fitted on 2 features, got 1"),
        ([[1, 2]], [{3: 1}], "fitted on 2 features, got 3"),
        ([{"u": 1}], [{1: 1}], "lack the training feature 'u'"),
        (FRAME, {"a": [1], "b": [None]}, "row 0 of column 'b' is null"),
    ],
)
def test_rows_that_cannot_line_up_are_refused(train, new, message):
    with pytest.raises(ValueError, match=message):
        met(train, new)


def test_dropped_features_of_a_sparse_file_count_no_more():
    train = km.dataset([{1: 1, 2: 1, 3: 1}])
    assert met(train.drop_features("2"), [{2: 9, 3: 4, 4: 9}]) == [[0, 4]]
    assert met(train.keep_features("3", "7"), [{7: 2}]) == [[0, 2]]


def test_unused_features_are_shown_but_not_stored():
    data = km.dataset([{2: 1.0}, {4_000_000_000: 2.0}])
    assert data.rows.matrix.width == 3
    assert len(data.feature_names) == data.to_scipy().shape[1] == 4_000_000_000
    assert data.feature_names[-1] == "4000000000"
    assert data.to_scipy().indices.tolist() == [1, 3_999_999_999]
    assert np.array_equal(data.keep_features("4000000000").to_numpy(), [[0], [2]])


def test_a_narrower_file_that_became_dense_is_padded():
    new = km.dataset([{1: 1}, {1: 3}])
    assert met([{2: 1}], km.fit(km.Standardize(), new)(new)) == [[-1, 0], [1, 0]]
