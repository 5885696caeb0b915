import numpy as np
import polars as pl
import pytest

import kernml as km

FRAME = pl.DataFrame(
    {"a": np.sin(np.arange(40.0)), "kind": ["u", "v", None, "u"] * 10, "y": ["no", "yes"] * 20}
)
MODEL = km.fit(km.chain(km.OneHot(), km.SVM()), FRAME.pipe(km.dataset, target="y"))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_an_expression_gives_the_columns_of_predict(engine):
    columns = km.expr(MODEL), km.expr(MODEL, column="score")
    query = pl.concat([FRAME.lazy()] * 3).with_columns(*columns).select("prediction", "score")
    assert query.collect_schema() == FRAME.pipe(MODEL).schema
    assert query.collect(engine=engine).equals(pl.concat([FRAME.pipe(MODEL)] * 3))


def test_eager_empty_and_filtered():
    assert FRAME.with_columns(km.expr(MODEL))["prediction"].equals(MODEL(FRAME)["prediction"])
    assert FRAME.clear().select(km.expr(MODEL)).schema == {"prediction": pl.String}
    assert FRAME.filter(km.expr(MODEL) == "yes").equals(FRAME.filter(MODEL(FRAME)["score"] > 0))


def test_features_picks_an_arrays_columns():
    model = km.fit(km.SVR(), km.dataset(FRAME[["a"]].to_numpy(), target=FRAME["a"]))
    assert FRAME.select(km.expr(model, features="a")).equals(model(FRAME[["a"]]))


def test_faults_are_named():
    with pytest.raises(Exception, match="no 'scores', only 'prediction', 'score'"):
        FRAME.select(km.expr(MODEL, column="scores"))
    with pytest.raises(Exception, match="lack the training feature 'a'"):
        FRAME.drop("a").select(km.expr(MODEL))


GAPS = FRAME.with_columns(a=pl.when(pl.int_range(40) % 3 > 0).then("a"))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_null_that_the_model_cannot_take_gives_a_null(engine):
    query = GAPS.lazy().drop_nulls().filter(km.expr(MODEL) == "yes")
    whole = GAPS.drop_nulls()
    assert query.collect(engine=engine).equals(whole.filter(MODEL(whole)["prediction"] == "yes"))
    scores = GAPS.lazy().select(km.expr(MODEL, column="score")).collect(engine=engine)["score"]
    assert scores.is_null().equals(GAPS["a"].is_null())
    assert np.allclose(scores.drop_nulls(), MODEL(GAPS.drop_nulls("a"))["score"])
    assert (
        GAPS[:1]
        .select(km.expr(MODEL))
        .equals(pl.DataFrame({"prediction": pl.Series([None], dtype=pl.String)}))
    )


def test_a_null_that_it_can_take_is_predicted():
    model = km.fit(
        km.chain(km.Impute(), km.OneHot(), km.SVR()), km.dataset(GAPS, target=np.arange(40))
    )
    assert GAPS.select(km.expr(model)).equals(model(GAPS))


@pytest.mark.parametrize("kind", [pl.List(pl.Float64), pl.Array(pl.Float32, 2)])
def test_embeddings_work_in_a_query(kind):
    frame = pl.DataFrame({"e": pl.Series([[0, 1], [1, 0], [2, 2], None]).cast(kind)})
    model = km.fit(km.SVM(), km.dataset(frame[:3], target=["a", "b", "b"]))
    expected = [*model(frame[:3])["prediction"], None]
    for rows in (slice(None), slice(3, 4), slice(0, 0)):
        found = frame[rows].lazy().select(km.expr(model)).collect()
        assert found["prediction"].to_list() == expected[rows]


def test_a_model_that_needs_its_columns_even_for_no_rows_works():
    @km.record
    class Doubling(km.Model):
        task = "regression"

        def outputs(self, data, run):
            return km.Outputs(prediction=2 * data.to_polars()["a"].to_numpy())

    assert FRAME.select(km.expr(Doubling()))["prediction"].equals(2 * FRAME["a"])


@pytest.mark.parametrize("column", ["prediction", "score"])
def test_a_model_that_refuses_no_rows_is_shown_only_the_real_ones(column):
    shown = []

    def picky(x):
        shown.append(len(x))
        return x + x.max(axis=0) * 0

    data = km.dataset(FRAME.select("a"), target=["no", "yes"] * 20)
    model = km.fit(km.chain(km.Apply(picky), km.SVM()), data)
    query = FRAME.lazy().select(km.expr(model, column=column))
    shown.clear()
    assert query.collect_schema()[column] == model(FRAME).schema[column]
    assert shown == [40]
    assert query.collect().equals(model(FRAME).select(column))


def test_lists_of_labels_keep_their_type_behind_a_step_that_refuses_no_rows():
    steps = km.chain(km.Apply(lambda x: x - 0 * x.max()), km.OneVsRest(km.SVM()))
    model = km.fit(steps, km.dataset(FRAME.select("a"), target=[["u"], ["u", "v"], []] * 13 + [[]]))
    assert FRAME.lazy().select(km.expr(model)).collect().equals(model(FRAME).select("prediction"))
