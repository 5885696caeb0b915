"""pandas, Arrow, numpy and scipy data, with their own types and labels."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from scipy.io import arff

import kernml as km

X = np.array([[1.0, 0.0], [0.0, 2.0], [3.0, 4.0]])
ARFF = """@relation r
@attribute size numeric
@attribute colour {red,blue}
@attribute day date "yyyy-MM-dd"
@attribute class {yes,no}
@data
1,red,2020-01-02,yes
2,?,2020-01-03,no
"""


def cells(x, **keywords):
    return km.dataset(x, **keywords).to_polars().to_series().to_list()


@pytest.mark.parametrize(
    "form",
    [
        lambda it: it,
        pd.DataFrame,
        lambda it: pl.DataFrame({name: it[name].tolist() for name in it.dtype.names}),
    ],
)
def test_scipys_bytes_are_text(form):
    data = km.dataset(form(arff.loadarff(io.StringIO(ARFF))[0]), target="class")
    assert data.classes == ("no", "yes")
    assert data.to_polars()["colour"].to_list() == ["red", None]


@pytest.mark.parametrize("name", [None, "patient"])
def test_a_shuffled_frames_index_is_its_ids_in_arrow(name):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "y": [0, 0, 1, 1]}).rename_axis(name)
    table = pa.Table.from_pandas(frame.iloc[[2, 0, 3, 1]])
    for given in (table, table.to_batches()[0], *[pl.DataFrame(table)] * (name is None)):
        data = km.dataset(given, target="y")
        assert (data.feature_names, data.ids.tolist()) == (("a",), [2, 0, 3, 1])
    assert km.dataset(table, target="y", ids=list("pqrs")).feature_names == ("a",)


def test_an_index_of_several_levels_is_no_feature():
    frame = pd.DataFrame({"site": ["u", "v"], "n": [7, 8], "a": [1, 2]}).set_index(["site", "n"])
    data = km.dataset(pa.Table.from_pandas(frame))
    assert (data.feature_names, data.ids.tolist()) == (("a",), ["u/7", "v/8"])


def test_a_number_that_is_a_label_and_another_position_is_a_question():
    frame = pd.DataFrame([[10, 20, 30]], columns=[1, 2, 3])
    for keywords in ({"target": 1}, {"weights": 2}, {"features": [1, 2]}):
        with pytest.raises(ValueError, match=r"label and another's position; give '\d'"):
            km.dataset(frame, **keywords)
    assert [km.dataset(frame, target=it).target[0] for it in ("1", 0, 3, -1)] == [10, 10, 30, 30]
    assert km.dataset(pd.DataFrame(X), target=1).target.tolist() == [0, 2, 4]


def test_rows_in_another_order_are_a_question():
    frame, y = pd.DataFrame({"a": X[:, 0]}), pd.Series([5, 6, 7]).iloc[[2, 0, 1]]
    for call in (
        lambda: km.dataset(frame, target=y),
        lambda: km.dataset(frame, groups=y.to_frame()),
        lambda: km.dataset(X, target=y, weights=frame["a"]),
        lambda: km.dataset({"a": frame["a"], "b": y}),
        lambda: km.dataset(X, ids=[0, 1, 2]).with_target(y),
        lambda: km.views(one=frame, two=y.to_frame()),
    ):
        with pytest.raises(ValueError, match=r"in another order.*\.to_numpy\(\)"):
            call()
    assert km.dataset(frame, target=y.loc[frame.index]).target.tolist() == [5, 6, 7]
    assert km.dataset(frame, target=y.set_axis([7, 8, 9])).target.tolist() == [7, 5, 6]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.cut([1, 9, np.nan], [0, 5, 10]), ["(0, 5]", "(5, 10]", None]),
        (
            np.array(["2020-01-02T03:04:05", "NaT"], "M8[s]"),
            [datetime.datetime(2020, 1, 2, 3, 4, 5), None],
        ),
        (np.array([90], "m8[s]"), [datetime.timedelta(seconds=90)]),
        (np.array([1.5, pd.NA], object), [1.5, None]),
        (np.array(["u", pd.NA, pd.NaT], object), ["u", None, None]),
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.array([1.5], np.float16), [1.5]),
        (np.array([Decimal("1.5"), 2], object), [1.5, 2]),
        (np.array([2**70, 1], object), [2.0**70, 1]),
        (np.array([True, 2], object), [1, 2]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    ],
)
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_unusual_columns_are_taken(column, expected, form):
    assert cells(form({"c": column})) == expected


@pytest.mark.parametrize(
    "column",
    [
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.date_range("2020", periods=2, tz="Europe/Paris", unit="s"),
        pd.arrays.SparseArray([0, 1]),
        [1j, 2j],
        [{"a": 1}, [2]],
        [object(), None],
        [b"\xff", b"a"],
    ],
)
def test_no_unused_column_is_in_the_way(column):
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    model = km.fit(km.Ridge(), km.dataset(frame, target=[0, 1]))
    assert model(frame.assign(other=column)).equals(model(frame))


def test_pandas_null_is_null_anywhere():
    for rows in (np.array([[pd.NA, 1]], object), [[pd.NA, 1]], [{"a": pd.NA, "b": 1}]):
        assert cells(rows) == [None]
    with pytest.raises(ValueError, match="row 1 is missing"):
        km.dataset(X, target=np.array([1, pd.NA, 0], object)).labels("SVM")


def test_int128_and_dok_are_taken():
    long = pl.Series([1, 2, 2**100], dtype=pl.Int128)
    data = km.dataset(pl.DataFrame({"a": long, "i": long, "y": [1, 0, 0]}), target="y", ids="i")
    assert (data.to_numpy()[2, 0], data.ids[2], data.classes) == (2.0**100, 2**100, (0, 1))
    for kind in (sp.dok_array, sp.dok_matrix, sp.lil_array, sp.dia_array, sp.bsr_array):
        assert km.dataset(kind(X)) == km.dataset(X)
    assert km.dataset(X, target=sp.dok_array(X > 0)).target == ((0,), (1,), (0, 1))


def test_masks_are_kept():
    masked = np.ma.array(X, mask=X == 3)
    assert cells(list(masked)) == cells(masked) == [1, 0, None]
    assert cells([[np.ma.masked, 1], [2, 3]]) == [None, 2]
    assert cells(np.ma.array([["u"], ["v"]], mask=[[False], [True]])) == ["u", None]
    assert km.dataset(X, target=list(masked[:, 0])).target == (1, 0, None)


@pytest.mark.parametrize("form", [list, pl.Series, pd.Series, pa.array])
def test_long_decimals_stay_apart(form):
    long = [2**53 + step for step in range(3)]
    given = form([Decimal(it) for it in long])
    data = km.dataset(X, ids=given, groups=given, target=given)
    assert data.ids.tolist() == data.groups.tolist() == data.target.tolist() == long
    assert len({*km.dataset(X, ids=form([Decimal(f"{it}.5") for it in long])).ids}) == 3


def test_indicators_are_labels():
    frame = pl.DataFrame({"cat": [1, 0, 1], "dog": [0, 1, 1]})
    array = pl.Series(frame.to_numpy(order="c"))
    assert km.dataset(X, target=array).target == ((0,), (1,), (0, 1))
    for given in (frame, frame.to_pandas(), frame.to_arrow(), frame.cast(bool), frame.to_struct()):
        assert km.dataset(X, target=given).target == (("cat",), ("dog",), ("cat", "dog"))
    data = km.dataset(frame.with_columns(a=1.0), target=pl.col("cat", "dog"))
    assert (data.classes, data.feature_names) == (("cat", "dog"), ("a",))


def test_a_long_chunked_frame_keeps_its_late_categories_and_nulls():
    count = 40_000
    frame = pl.DataFrame({"n": np.arange(count, dtype=float), "k": ["m"] * count})
    frame = pl.concat([frame, pl.DataFrame({"n": [None, 1.0], "k": ["a", None]})], rechunk=False)
    assert km.dataset(frame).to_polars().equals(frame)


def test_a_list_of_integers_does_not_round_the_later_ones():
    for rows in ([{"e": [1, 2]}, {"e": [3.5, 4]}], {"e": [(1, 2), np.array([3.5, 4])]}):
        assert km.dataset(rows).to_numpy().tolist() == [[1, 2], [3.5, 4]]


def test_bins_are_classes():
    assert km.dataset(X, target=pd.cut([1, 9, 2], [0, 5, 10])).classes == ("(0, 5]", "(5, 10]")
