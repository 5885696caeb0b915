import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import BayesianRidge

import kernml as km

X = np.random.default_rng(0).normal(size=(70, 3))
NAMES = ["fat", "water"]
FRAME = pl.DataFrame(X, ["a", "b", "c"]).with_columns(
    fat=pl.col("a") * pl.col("b"), water=50 * pl.col("c") + pl.col("a").abs()
)
BOTH = km.dataset(FRAME, target=NAMES)
EACH = {name: BOTH.with_target(FRAME[name].to_numpy()) for name in NAMES}
RBF = km.Gaussian()


@pytest.mark.parametrize(
    "learner",
    [
        km.Ridge(),
        km.Ridge(kernel=RBF),
        km.SVR(kernel=RBF),
        km.NuSVR(),
        km.LinearSVR(),
        km.chain(km.Standardize(), km.Ridge(kernel=RBF)),
        km.chain(km.Filter(score="f", keep=2), km.Ridge()),
        km.Average([km.Ridge(), km.SVR()]),
        km.Conformal(km.Ridge()),
        km.AutoSVR(strategy="two_stage", folds=2),
        km.sklearn.from_estimator(BayesianRidge()),
    ],
    ids=repr,
)
def test_several_targets_give_the_answers_of_separate_fits(learner):
    found, result = km.fit(learner, BOTH)(FRAME), km.cross_validate(learner, BOTH, folds=3)
    results = [km.cross_validate(learner, it, folds=3) for it in EACH.values()]
    for name, data in EACH.items():
        for column in km.fit(learner, data)(FRAME):
            assert found[f"{column.name}_{name}"].to_numpy() == pytest.approx(
                column.to_numpy(), abs=1e-2
            )
    assert result.report["target"].to_list() == NAMES
    assert result.report["rmse"].to_list() == pytest.approx(
        [it.scores.rmse for it in results], rel=1e-3
    )
    assert result.scores.r2 == pytest.approx(np.mean([it.scores.r2 for it in results]), rel=1e-3)


def test_a_search_chooses_by_the_mean():
    candidates = [km.Ridge(alpha=100), km.SVR(), km.Ridge(alpha=0.01, kernel=RBF)]
    best = km.select(candidates, BOTH, metric="r2")
    assert best.trials["mean"].to_list() == pytest.approx(
        [km.cross_validate(it, BOTH).scores.r2 for it in candidates]
    )
    assert best(FRAME).equals(km.fit(best.best, BOTH)(FRAME))


def test_they_come_as_names_a_frame_a_matrix_or_a_file(tmp_path):
    assert (
        km.dataset(FRAME, target=FRAME.select(NAMES))
        == km.dataset(FRAME.lazy(), target=NAMES)
        == BOTH
    )
    assert km.dataset(X, target=FRAME.select(NAMES).to_numpy()).target_names == ("0", "1")
    FRAME.write_csv(tmp_path / "t.csv")
    km.write(BOTH, tmp_path / "t.parquet")
    assert km.read(tmp_path / "t.csv", target=NAMES, features=[*"abc"]).to_polars().equals(FRAME)
    assert km.read(tmp_path / "t.parquet") == BOTH
    with pytest.raises(ValueError, match="write Parquet"):
        km.write(BOTH, tmp_path / "t.csv")
    with pytest.raises(ValueError, match="one target a row"):
        km.write(BOTH, tmp_path / "t.svm")
    with pytest.raises(ValueError, match="fatt"):
        km.dataset(FRAME, target=["fatt", "water"])
    with pytest.raises(ValueError, match="several are for regressors"):
        km.fit(km.SVM(), BOTH)


@pytest.mark.parametrize("learner", [km.Ridge(), km.SVR()], ids=repr)
def test_the_rest_of_the_library_takes_them(learner):
    model = km.fit(learner, BOTH)
    assert FRAME.select(km.expr(model, column="prediction_fat")).equals(
        model(FRAME).select("prediction_fat")
    )
    assert km.weights(model).columns == ["feature", "weight_fat", "weight_water"]
    found = km.explain(model, FRAME[:2], background=FRAME, column="prediction_water")
    assert found.sum_horizontal().to_numpy() == pytest.approx(
        model(FRAME[:2])["prediction_water"].to_numpy()
    )
    assert km.importance(model, BOTH)["feature"][0] == "c"
    assert km.permutation_test(learner, BOTH, permutations=4).p_value == 0.2
    turned = km.dataset(FRAME, target=NAMES[::-1])
    assert km.evaluate(model, turned).scores.rmse == pytest.approx(
        km.evaluate(model, BOTH).scores.rmse
    )


def test_rows_whose_targets_are_all_0_or_1_can_be_scored():
    model, few = (
        km.fit(km.Ridge(), BOTH),
        FRAME[:4].with_columns(fat=0.0, water=pl.Series([0.0, 1, 1, 0])),
    )
    errors = np.abs(model(few).to_numpy() - few.select(NAMES).to_numpy())
    assert km.evaluate(model, km.dataset(few, target=NAMES)).scores.mae == pytest.approx(
        errors.mean()
    )


def test_an_estimator_takes_a_matrix():
    found = km.sklearn.as_estimator(km.SVR()).fit(X, BOTH.target).predict(X)
    assert found == pytest.approx(km.fit(km.SVR(), BOTH)(FRAME).to_numpy())
