"""Impute and OneHot."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import kernml as km

TRAIN = pl.DataFrame(
    {"x": [1.0, None, 4.0, 10.0], "c": ["red", "blue", "red", None], "z": [5, 6, 7, 8]}
)


def applied(spec, train, new):
    return km.fit(spec, train)(new).to_polars()


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["green", "blue"])])
def test_categories_match_by_text_and_unknown_ones_are_zeros(kind):
    new = pl.DataFrame({"z": 1, "x": 2.0, "c": pl.Series(["blue", "green", None], dtype=kind)})
    encoded = applied(km.OneHot(), TRAIN, new)
    assert encoded.columns == ["x", "c=blue", "c=red", "z"]
    assert encoded.rows() == [(2, 1, 0, 1), (2, 0, 0, 1), (2, 0, 0, 1)]


def test_numbers_can_be_categories():
    encoded = applied(km.OneHot(columns="k"), {"k": [3, 10, 3]}, {"k": ["10", "3", "x"]})
    assert encoded.to_dict(as_series=False) == {"k=10": [1, 0, 0], "k=3": [0, 1, 0]}
    assert applied(km.OneHot(), {"k": ["1", "x"]}, {"k": [1, None]}).rows() == [(1, 0), (0, 0)]


def test_many_categories_stay_sparse():
    data = km.dataset({"k": [f"k{row}" for row in range(20_000)], "x": np.arange(20_000)})
    assert km.fit(km.OneHot(), data)(data).rows.matrix.entries < 40_000


@pytest.mark.parametrize(("strategy", "fill"), [("mean", 5), ("median", 4), ("most_frequent", 1)])
def test_gaps_are_filled_from_the_training_rows(strategy, fill):
    new = pl.DataFrame({"x": [None, np.nan, 2], "c": [None, "green", None], "z": None})
    filled = applied(km.Impute(strategy=strategy), TRAIN, new)
    assert filled["x"].to_list() == [fill, fill, 2]
    assert filled["c"].to_list() == ["red", "green", "red"]
    assert filled["z"].null_count() == 0


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent"])
def test_weights_are_repeats_and_storage_is_invisible(strategy):
    spec, weights = km.chain(km.Impute(strategy=strategy), km.OneHot()), [0, 3, 1, 1]
    repeated = TRAIN[np.repeat(range(4), weights)]
    assert applied(spec, km.dataset(TRAIN, weights=weights), TRAIN).equals(
        applied(spec, repeated, TRAIN)
    )
    x = np.array([[0, np.nan], [np.nan, 0], [0, 3], [6, 5]])
    assert km.fit(spec, x)(x) == km.fit(spec, sp.csr_array(x))(sp.csr_array(x))


def test_either_order_gives_numbers():
    for steps in [(km.Impute(), km.OneHot()), (km.OneHot(), km.Impute())]:
        new = TRAIN.with_columns(x=pl.lit(None, pl.String), c=None)
        assert np.isfinite(km.fit(km.chain(*steps), TRAIN)(new).to_numpy()).all()


def test_infinity_is_not_averaged():
    with pytest.raises(ValueError, match="row 1 of column 0 is infinite"):
        km.fit(km.Impute(), [[1.0], [np.inf]])
