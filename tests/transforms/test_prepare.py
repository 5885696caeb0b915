import datetime

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats

import kernml as km

START = datetime.datetime(2020, 1, 1)


def raw(count=600, seed=0):
    random = np.random.default_rng(seed)
    hours = random.integers(20_000, size=count).tolist()
    when = [START + datetime.timedelta(hours=it) for it in hours]
    return pl.DataFrame(
        {
            "user_id": random.permutation(count),
            "code": [f"k{seed}x{at}" for at in range(count)],
            "same": [7] * count,
            "nothing": [None] * count,
            "height": random.normal(170, 9, count),
            "income": [
                None if at % 9 == 0 else it for at, it in enumerate(random.lognormal(9, 2, count))
            ],
            "rooms": random.choice([2, 5], count),
            "owner": random.choice(["no", "yes"], count),
            "town": [f"t{it}" for it in random.zipf(1.5, count)],
            "when": when,
            "day": [str(it.date()) for it in when],
            "wait": [datetime.timedelta(minutes=it) for it in hours],
            "amount": [
                "?" if at % 20 == 0 else f"{it:.3f}"
                for at, it in enumerate(random.normal(size=count))
            ],
            "note": [" ".join(random.choice([*"abcdefghijklmnop"], 5)) for _ in range(count)],
            "vector": random.normal(size=(count, 16)) * np.arange(1, 17),
            "tags": [["a"] * (at % 3) for at in range(count)],
        }
    )


FITTED = km.fit(km.Prepare(), km.dataset(raw()))


def test_the_report_says_what_became_of_each_column():
    expected = {
        "user_id": "dropped: it looks like ids",
        "code": "dropped: it looks like ids",
        "same": "dropped: it is constant",
        "nothing": "dropped: it has no value",
        "height": "standardised",
        "income": "gaps take the median, and a 0/1 column; normal scores",
        "rooms": "0 and 1",
        "owner": "0 for 'no' and 1 for 'yes'",
        "town": "and one for those of under 10 rows",
        "when": "year, week, day",
        "day": "year, week;",
        "wait": "a number of days; standardised",
        "amount": "read as numbers",
        "note": "16 words",
        "vector": "one embedding",
        "tags": "dropped: no transform takes List(String)",
    }
    assert FITTED.report["column"].to_list() == [*expected]
    for column, _, action in FITTED.report.rows():
        assert expected[column] in action


def test_the_features_are_finite_and_well_scaled():
    found = FITTED(raw(seed=1)).to_polars()
    assert np.abs(found.to_numpy()).max() < 6
    assert found["height"].std() == pytest.approx(1, abs=0.1) == found["income"].std()
    assert {*found["rooms"]} == {*found["owner=yes"]} == {*found["income=(missing)"]} == {0, 1}
    assert found["vector[15]"].std() / found["vector[0]"].std() == pytest.approx(16, rel=0.15)


def test_a_row_is_the_same_alone_as_a_dict_and_without_the_dropped_columns(tmp_path):
    frame = raw(seed=1).drop("user_id", "code", "same", "nothing", "tags")
    expected = FITTED(frame).to_numpy()
    km.save(FITTED, tmp_path / "prepare")
    for row in (0, 1):
        for rows in (
            frame[row],
            [{k: v for k, v in frame.row(row, named=True).items() if v is not None}],
        ):
            np.testing.assert_allclose(
                km.load(tmp_path / "prepare")(rows).to_numpy()[0], expected[row]
            )


def test_whole_numbers_that_count_up_stay_unless_they_are_called_ids():
    frame = pl.DataFrame({"year": range(1950, 2020), "paid": range(70), "customerId": range(70)})
    assert km.fit(km.Prepare(), km.dataset(frame))(frame).feature_names == ("year", "paid")


def test_wide_sparse_rows_stay_sparse():
    data = km.dataset(sparse.random(300, 50_000, 0.001, rng=0) * 9)
    found = km.fit(km.Prepare(), data)(data).to_scipy()
    assert found.nnz == data.to_scipy().nnz and found.max() == 1


def test_thousands_of_categories_beside_text_stay_sparse():
    numbers = np.arange(60_000)
    frame = pl.DataFrame(
        {"c": (numbers % 5000).astype(str), "t": [f"word{at % 7} no{at}" for at in numbers]}
    )
    for spec in (km.Prepare(), km.chain(km.Words().on("t"), km.OneHot())):
        assert km.fit(spec, km.dataset(frame))(frame).to_scipy().nnz <= 3 * 60_000


def test_a_table_with_nothing_of_use_is_refused():
    with pytest.raises(ValueError, match=r"no column is of any use .'code': it looks like ids"):
        km.fit(km.Prepare(), km.dataset(raw()["code", "tags"]))


def test_quantiles_are_the_normal_scores_of_middle_ranks():
    x = np.random.default_rng(0).lognormal(size=(800, 2)).round(1)
    fitted = km.fit(km.Quantiles(), km.dataset(x))
    expected = stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))
    np.testing.assert_allclose(fitted(x).to_numpy(), expected, atol=1e-9)
    np.testing.assert_allclose(
        fitted([[-5, 1e300]]).to_numpy()[0], [expected[:, 0].min(), expected[:, 1].max()]
    )


def test_quantiles_of_a_long_column_keep_its_tails_and_its_common_value():
    x = np.maximum(np.random.default_rng(0).standard_cauchy((100_000, 1)), 0)
    fitted = km.fit(km.Quantiles(), km.dataset(x))
    expected = stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))
    assert len(fitted.knots) <= 1000
    np.testing.assert_allclose(fitted(x).to_numpy(), expected, atol=0.02)


def test_a_date_is_the_same_in_any_type_zone_or_spelling():
    days = pl.Series("d", [START + datetime.timedelta(days=at) for at in range(900)])
    fitted = km.fit(km.Dates(), km.dataset(days.cast(pl.Date).to_frame()))
    expected = fitted(days.to_frame()).to_polars()
    assert expected.columns == ["d", "d:year_sin", "d:year_cos", "d:week_sin", "d:week_cos"]
    assert expected["d"][0] == 18262 and expected["d:week_sin"][0] == pytest.approx(
        expected["d:week_sin"][7]
    )
    tokyo = days.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    for other in (
        tokyo,
        days.dt.cast_time_unit("ms"),
        days.dt.to_string("%d %b %Y"),
        tokyo.dt.to_string("%+"),
    ):
        np.testing.assert_allclose(
            fitted(other.to_frame()).to_numpy(), expected.to_numpy(), atol=1e-9
        )
    for wrong in ("03/04/2020", 18262):
        with pytest.raises(ValueError, match=r"row 0 of column 'd' is .*, not a date"):
            fitted([{"d": wrong}])


def hidden(rows, seed):
    """Two of twenty features matter, and only together."""
    x = np.random.default_rng(seed).normal(size=(rows, 20))
    return km.dataset(x, target=x[:, 3] * x[:, 7])


@pytest.mark.parametrize("classes", [0, 2, 40])
def test_relevance_finds_the_features_that_matter(classes):
    data = hidden(1200, 0)
    if classes:
        data = data.with_target(stats.rankdata(data.target).astype(int) * classes // 1201)
    fitted = km.fit(km.Relevance(), data)
    assert {*fitted.ranking["feature"][:2]} == {"3", "7"}
    assert fitted(data).to_numpy().var(axis=0).sum() == pytest.approx(
        data.to_numpy().var(axis=0).sum()
    )


def test_relevance_helps_a_kernel_machine():
    svr, train, test = km.SVR(C=30, kernel=km.Gaussian()), hidden(500, 0), hidden(500, 1)
    plain, scaled = (
        km.evaluate(km.fit(it, train), test).scores.r2
        for it in (svr, km.chain(km.Relevance(), svr))
    )
    assert plain < 0.8 and scaled > 0.95


def test_relevance_leaves_a_constant_target_alone_and_a_constant_feature_out():
    data = km.dataset([[1, 5, 0], [2, 5, 1], [4, 5, 0]], target=[2.5] * 3)
    assert km.fit(km.Relevance(task="regression"), data).scales.tolist() == [1, 0, 1]
