import dataclasses
import datetime

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import kernml as km

FRAME = pl.DataFrame(
    {
        "count": [1, 2, 3, 6],
        "town": pl.Series(["Ayr", "Ely", None, "Ayr"], dtype=pl.Categorical),
        "size": [1.0, 3.0, 1.0, 3.0],
        "flag": [True, False, True, True],
        "day": [datetime.date(2020, 1, at) for at in range(1, 5)],
    }
)


def made(transform, frame=FRAME):
    return km.fit(transform, km.dataset(frame))(frame).to_polars()


@pytest.mark.parametrize(
    ("columns", "changed"),
    [
        ("size", ["size"]),
        (["size", "count"], ["count", "size"]),
        ([0], ["count"]),
        (cs.float(), ["size"]),
        (cs.integer() | cs.boolean(), ["count", "flag"]),
        (cs.numeric() - cs.by_name("size"), ["count"]),
        (pl.col("^s.*$"), ["size"]),
        (cs.duration(), []),
    ],
    ids=str,
)
def test_only_the_chosen_columns_change(columns, changed, tmp_path):
    spec, before = km.Rescale(low=5, high=6).on(columns), km.dataset(FRAME).to_polars()
    after = made(spec)
    assert [it.name for it in after if not it.equals(before[it.name])] == changed
    assert after.columns == FRAME.columns
    km.save(spec, tmp_path / "spec")
    assert km.load(tmp_path / "spec") == spec and made(km.load(tmp_path / "spec")).equals(after)


def test_selectors_see_the_given_types_after_other_steps():
    steps = (
        km.Standardize().on(cs.float()),
        km.OneHot().on(cs.categorical()),
        km.Apply(np.negative).on(cs.integer()),
    )
    found = made(km.chain(*steps))
    assert found.columns == ["count", "town=Ayr", "town=Ely", "size", "flag", "day"]
    assert found["count"].to_list() == [-1, -2, -3, -6]


def test_new_columns_stand_where_the_first_stood_under_names_of_their_own():
    steps = (km.PCA(components=1).on(it) for it in (["size", "flag"], "count"))
    assert made(km.chain(*steps)).columns == ["pc1_", "town", "pc1", "day"]


def test_an_embedding_is_one_column():
    frame = pl.DataFrame({"e": [[3.0, 4.0], [0.0, 2.0]], "x": [7, 8]})
    assert made(km.Normalize().on("e"), frame).rows() == [(0.6, 0.8, 7), (0, 1, 8)]


@pytest.mark.parametrize(
    "scaler",
    [km.Standardize(), km.Rescale(), km.Normalize(), km.Quantiles(), km.Apply(np.sqrt)],
    ids=repr,
)
def test_scalers_pass_text_and_dates_through(scaler):
    found, numbers = made(scaler), ["count", "size", "flag"]
    assert found[numbers].equals(made(scaler, FRAME[numbers]))
    assert found["town", "day"].rows() == FRAME["town", "day"].rows()


def test_a_step_on_columns_is_refitted_in_a_searchs_folds():
    random = np.random.default_rng(0)
    data = km.dataset(random.normal(size=(60, 2000)), target=np.arange(60) % 2)
    learner = km.chain(km.Filter(keep=20).on([*range(1, 2000)]), km.Search([km.SVM()]))
    assert km.fit(learner, data).final.selection_score < 0.7


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no feature 'sise'"):
        made(km.Standardize().on("sise"))
    with pytest.raises(ValueError, match="sise"):
        made(km.Standardize().on(cs.by_name("sise")))
    with pytest.raises(TypeError, match="computes something"):
        km.Standardize().on(pl.col("size") + 1)
    with pytest.raises(TypeError, match="name one view"):
        km.fit(km.Standardize().on(["a"]), km.views(a=np.eye(2)))


def test_a_saved_selector_cannot_hold_a_function():
    spec = km.Standardize().on(cs.all())
    tree = (pl.col("size") + 1).meta.serialize(format="json")
    with pytest.raises(ValueError, match="cannot read the saved selector"):
        made(dataclasses.replace(spec, columns=dataclasses.replace(spec.columns, tree=tree)))


def test_rare_categories_are_pooled_and_the_first_may_be_the_reference():
    train, new = pl.DataFrame({"c": [*"aaabbbcd"]}), pl.DataFrame({"c": ["a", "b", "c", "z", None]})
    found = km.fit(km.OneHot(min_count=3, drop_first=True), km.dataset(train))(new).to_polars()
    assert found.to_dict(as_series=False) == {"c=b": [0, 1, 0, 0, 0], "c=(other)": [0, 0, 1, 1, 0]}
    assert km.fit(km.OneHot(min_count=2), km.dataset(train[:6]))(new).feature_names == (
        "c=a",
        "c=b",
    )


def test_indicators_mark_the_gaps_of_columns_that_had_some():
    train = pl.DataFrame({"a": [1.0, None, 3.0], "b": [1, 2, 3], "c": ["x", " ", "x"]})
    new = pl.DataFrame({"a": [np.nan, 5.0], "b": [None, 1], "c": ["y", ""]})
    found = km.fit(km.Impute(indicators=True), km.dataset(train))(new).to_polars()
    assert found.columns == ["a", "b", "c", "a=(missing)", "c=(missing)"]
    assert found.rows() == [(2, 2, "y", 1, 0), (5, 1, "x", 0, 1)]


def test_a_transform_takes_the_columns_chosen_for_it_or_says_why_not():
    assert made(km.OneHot().on("size")).columns == [
        "count",
        "town",
        "size=1",
        "size=3",
        "flag",
        "day",
    ]
    with pytest.raises(TypeError, match="column 'size' holds numbers, not dates"):
        made(km.Dates().on("size"))
    with pytest.raises(TypeError, match="column 'town' holds text"):
        made(km.Quantiles().on("town"), FRAME.drop_nulls())
