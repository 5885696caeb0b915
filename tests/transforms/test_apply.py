import numpy as np
import polars as pl
import pytest
from scipy import sparse

import kernml as km

FRAME = pl.DataFrame({"a": [0.0, 1, 2, 7, 0], "b": [3.0, 0, 5, 1, 0]})


def test_names_follow_the_width():
    logs = km.fit(km.Apply(np.log1p), FRAME)(FRAME.select("b", "a"))
    assert logs.feature_names == ("a", "b")
    np.testing.assert_array_equal(logs.to_numpy(), np.log1p(FRAME.to_numpy()))
    totals = km.fit(km.Apply(lambda x: x.sum(axis=1), names=["total"]), FRAME)(FRAME)
    assert totals.to_polars().equals(FRAME.select(total=pl.col.a + pl.col.b))


@pytest.mark.parametrize("function", [np.sqrt, lambda x: x + 1, lambda x: np.hstack([x, x**2])])
def test_sparse_rows_give_the_dense_result(function):
    x = FRAME.to_numpy()
    got = km.fit(km.Apply(function), sparse.csr_array(x))(sparse.csr_array(x))
    np.testing.assert_array_equal(got.to_numpy(), function(x))


def test_a_sparse_function_gets_a_sparse_matrix():
    got = km.fit(km.Apply(lambda x: x.power(2), sparse=True), FRAME)(FRAME)
    np.testing.assert_array_equal(got.to_numpy(), FRAME.to_numpy() ** 2)


def test_a_function_that_writes_to_its_input_changes_no_dataset():
    data = km.dataset(FRAME)
    km.fit(km.Apply(lambda x: np.negative(x, out=x)), data)(data)
    assert data == km.dataset(FRAME)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(axis=0), "depends on the other rows"),
        (lambda x: x / x.max(), "depends on the other rows"),
        (lambda x: x[:1], "a row for each row"),
        (lambda x: None, "a row for each row"),
    ],
)
def test_a_function_that_is_not_row_by_row_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        km.fit(km.Apply(function), FRAME)


def test_filling_in_sparse_data_keeps_to_the_budget():
    x = sparse.eye_array(600).tocsr()
    with pytest.raises(MemoryError, match="map 0 to 0"):
        km.fit(km.Apply(np.cos), x)(x, memory_mb=1)


@pytest.mark.parametrize(("last", "sparse"), [(2_000_000, False), (4_000_000_000, True)])
def test_the_function_sees_a_packed_file_s_columns_in_their_places(last, sparse):
    data = km.dataset([{1: 1.0, 9: 5.0}, {3: 2.0, last: 7.0}])
    first = km.fit(km.Apply(lambda x: x[:, :3], sparse=sparse), data)
    assert first(data).to_numpy().tolist() == [[1, 0, 0], [0, 0, 2]]
    assert km.fit(km.Apply(abs, sparse=sparse), data)(data).rows.matrix.width == 4
