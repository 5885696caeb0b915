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
