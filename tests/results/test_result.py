import pickle

import numpy as np
import pytest

import kernml as km
from selection.toys import Centroid, blobs


@km.record
class Constant(km.Model):
    value: float
    task = "regression"

    def outputs(self, data, run):
        return km.Outputs(prediction=np.full(len(data), self.value))


@km.spec
class Mean(km.Learner):
    task = "regression"

    def fit(self, data, run, start=None):
        return Constant(value=data.values("Mean").mean())


def test_scores_are_means_of_the_folds_own_results():
    result = km.cross_validate(Centroid(), blobs(classes=3), folds=km.Folds(3, repeats=2))
    assert len(result) == len(list(result)) == len(result.log) == 6
    for name, value in result.scores.present().items():
        folds = [getattr(fold.scores, name) for fold in result]
        assert result.folds[name].to_list() == pytest.approx(folds)
        assert value is None or value == pytest.approx(np.mean(folds))
    assert result[-1] == result[5]
    assert result[4].predictions.equals(result.predictions.filter(fold=4))
    with pytest.raises(IndexError, match="no fold 6 among 6"):
        result[6]


def test_predictions_follow_the_rows():
    data = blobs(ids=[f"r{row}" for row in range(60)], target=["no", "yes"] * 30)
    frame = km.cross_validate(Centroid(), data).predictions
    assert frame.columns == ["row", "id", "fold", "target", "prediction", "score"]
    assert frame["row"].to_list() == list(range(60))
    assert frame["id"].to_list() == list(data.ids)
    assert frame["target"].to_list() == list(data.target)
    model = km.fit(Centroid(), data)
    assert km.evaluate(model, data).predictions["prediction", "score"].equals(model(data))


def test_results_are_values():
    result = km.cross_validate(Centroid(), blobs())
    assert result == km.cross_validate(Centroid(), blobs()) == pickle.loads(pickle.dumps(result))
    assert result != km.cross_validate(Centroid(shrink=0.1), blobs())
    frame = result.predictions
    frame[0, "score"] = 1e9
    assert result.predictions["score"][0] != 1e9
    with pytest.raises(AttributeError, match="keep_models=True"):
        _ = result.models


def test_leave_one_out_pools_all_but_the_ranking_metrics():
    data = blobs(30, weights=np.arange(30) % 3)
    result = km.cross_validate(Centroid(), data, folds=km.LeaveOneOut())
    frame = result.predictions
    pooled = km.assess(frame["target"], frame["prediction"], weights=data.weights)
    assert result.scores == pooled.scores
    assert result.scores.f1 is not None
    assert "scores do not compare" in repr(result)
    with pytest.raises(ValueError, match="scores do not compare"):
        km.roc_curve(result)


def test_leave_one_out_rmse_is_not_mae():
    y = np.array([0.0, 1.0, 2.0, 9.5])
    scores = km.cross_validate(
        Mean(), km.dataset(y[:, None], target=y), folds=km.LeaveOneOut()
    ).scores
    errors = (y - y.mean()) * 4 / 3
    assert scores.rmse == pytest.approx(np.sqrt((errors**2).mean()))
    assert scores.r2 == pytest.approx(1 - (4 / 3) ** 2)


def test_a_users_metric_is_pooled_where_folds_cannot_define_it():
    def specificity(fold):
        right, wrong = fold.confusion.row(0)[1:]
        return right / (right + wrong)

    for folds in (3, km.LeaveOneOut()):
        result = km.cross_validate(Centroid(), blobs(24), folds=folds)
        own = result.score(km.Metric("specificity", specificity))
        assert own == pytest.approx(result.scores.specificity)
    assert result.score(km.Metric("roc5", lambda fold: km.roc_n(fold, 5))) is None
    with pytest.raises(TypeError, match="must give a number"):
        result.score(km.Metric("text", repr))


def test_a_class_missing_from_a_fold_keeps_its_column_and_is_reported():
    data = blobs(40)
    result = km.cross_validate(Centroid(), data.with_target([2, *data.target[1:]]), folds=4)
    fold = result.predictions["fold"][0]
    assert result.predictions.filter(fold=fold)["score_2"].unique().to_list() == [-np.inf]
    assert all(one.confusion.columns == ["target", "0", "1", "2"] for one in result)
    assert f"Class 2 had no training rows in fold {fold}." in repr(result)
    assert "Class 2 has no test rows in folds" in repr(result)
    assert result.scores.balanced_accuracy == pytest.approx(result.report["recall"][3])


def test_evaluate_meets_new_and_missing_classes():
    data = blobs()
    model = km.fit(Centroid(), data)
    one = km.evaluate(model, data.keep_classes(0))
    assert one.confusion.shape == (2, 3)
    assert one.scores.accuracy == one.scores.specificity
    assert one.scores.recall is one.scores.roc_auc is None
    more = km.evaluate(model, data.with_target([7, *data.target[1:]]))
    assert more.confusion["7"].sum() == 0
    with pytest.raises(ValueError, match="both as text or both as numbers"):
        km.evaluate(model, data.with_target([f"c{it}" for it in data.target]))
    with pytest.raises(ValueError, match="needs a target"):
        km.evaluate(model, data.with_target(None))


def test_a_class_of_weight_0_is_absent():
    data = blobs()
    model = km.fit(Centroid(), data)
    ghost = data.with_target([7, *data.target[1:]]).with_weights([0] + [1] * 59)
    assert km.evaluate(model, ghost).scores == km.evaluate(model, data.drop([0])).scores
    assert km.evaluate(model, ghost).predictions["target"][0] == 7


def test_the_model_remembers_the_positive_class():
    data = blobs()
    names = np.array(["normal", "cancer"])[data.target]
    model = km.fit(Centroid(), data.with_target(names, positive="cancer"))
    expected = km.evaluate(km.fit(Centroid(), data), data).scores.fields()
    assert km.evaluate(model, data.with_target(names)).scores.fields() == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_areas_under_mean_curves_are_the_mean_areas(classes):
    data = blobs(90, classes)
    rounded = km.dataset(data.to_numpy().round(), target=data.target)
    result = km.cross_validate(Centroid(), rounded, folds=4)
    x, y, _ = km.roc_curve(result).to_numpy().T
    assert np.trapezoid(y, x) == pytest.approx(result.scores.roc_auc)
    assert (np.diff(y) > -1e-12).all()
    x, y, _ = km.pr_curve(result).to_numpy().T
    assert (np.diff(x) * y[1:]).sum() == pytest.approx(result.scores.average_precision)
    assert km.gains_curve(result, positive=1).row(-1)[:2] == pytest.approx((1, 1))
    assert km.roc_n(result, 50) == pytest.approx(result.scores.roc50)


def test_class_tables_are_refused_for_regression():
    result = km.assess([0.5, 1.5], [0.5, 1.0])
    with pytest.raises(ValueError, match="confusion needs classes"):
        _ = result.confusion
    with pytest.raises(ValueError, match="roc_curve needs classes"):
        km.roc_curve(result)


def test_labels_stay_text_in_html():
    result = km.assess(["<b>", "target"], ["<b>", "<b>"])
    assert "&lt;b&gt;</td>" in result._repr_html_()
    assert result.confusion.columns == ["target", "<b>", "predicted_target"]
