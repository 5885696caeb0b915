"""Scores of folds that are too small to have their own."""

import numpy as np
import pytest
from sklearn import metrics

import kernml as km
from selection.toys import Centroid, blobs


def line(rows, **columns):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    return km.dataset(x[:, None], target=3 * x + noise, **columns)


def columns(result, *names):
    return [result.predictions[name].to_numpy() for name in ("target", *names)]


@pytest.mark.parametrize("copies", [3, 15])
@pytest.mark.parametrize("folds", [km.LeaveOneOut(), 10])
def test_folds_of_few_groups_are_pooled(copies, folds):
    groups = np.repeat(np.arange(30), copies)
    data = km.dataset(line(30).take(groups), groups=groups)
    data = data.with_target(data.target + 1e-3 * np.sin(np.arange(len(data))))
    result = km.cross_validate(km.Ridge(), data, folds=folds)
    pooled = columns(result, "prediction")
    assert result.scores.rmse == pytest.approx(metrics.root_mean_squared_error(*pooled))
    assert result.scores.r2 == pytest.approx(metrics.r2_score(*pooled))
    assert result.scores == result.pooled


@pytest.mark.parametrize(("rows", "folds"), [(24, 10), (20, 5), (45, 5)])
def test_small_folds_are_pooled_in_results_searches_and_own_metrics(rows, folds):
    result = km.cross_validate(km.Ridge(), line(rows), folds=folds)
    expected = metrics.r2_score(*columns(result, "prediction"))
    assert result.scores.r2 == pytest.approx(expected)
    assert result.score(km.Metric("own", lambda fold: fold.scores.r2)) == pytest.approx(expected)
    chosen = km.select([km.Ridge()], line(rows), folds=folds, metric="r2")
    assert chosen.selection_score == pytest.approx(expected)
    assert "rmse, mae, r2: computed on the pooled predictions" in repr(result)


def test_rows_of_weight_0_do_not_make_a_fold_large():
    result = km.cross_validate(km.Ridge(), line(100, weights=np.arange(100) < 20))
    assert result.scores == result.pooled


def test_pooled_scores_are_means_over_repeats():
    result = km.cross_validate(km.Ridge(), line(60), folds=km.Folds(3, repeats=2))
    frame = result.predictions
    repeats = [frame.filter(frame["fold"] // 3 == at)["target", "prediction"] for at in range(2)]
    expected = np.mean([metrics.root_mean_squared_error(*repeat) for repeat in repeats])
    assert result.pooled.rmse == pytest.approx(expected, rel=1e-12)
    assert result.score("pooled_rmse") == result.pooled.rmse
    own = km.Metric("own", lambda repeat: repeat.scores.rmse, "min", pooled=True)
    assert result.score(own) == pytest.approx(expected, rel=1e-12)
    assert result.scores.rmse == pytest.approx(result.folds["rmse"].mean(), rel=1e-12)
    assert result[0].pooled == result[0].scores


def test_folds_that_form_no_repeats_are_pooled_as_one():
    folds = [(np.arange(20), np.arange(20, 40)), (np.arange(30), np.arange(30, 60))]
    result = km.cross_validate(km.Ridge(), line(60), folds=folds)
    assert result.pooled.r2 == pytest.approx(metrics.r2_score(*columns(result, "prediction")))


@pytest.fixture
def one_mixed_group():
    groups = np.repeat(np.arange(40), 3)
    target = groups % 2
    target[0] = 1
    x = np.random.default_rng(0).normal(size=(120, 2)) + target[:, None]
    return km.dataset(x, target=target, groups=groups)


def test_a_few_folds_do_not_rank_for_all(one_mixed_group):
    result = km.cross_validate(Centroid(), one_mixed_group, folds=km.LeaveOneOut())
    assert result.scores.roc_auc is result.scores.average_precision is result.scores.roc50 is None
    assert result.report["roc_auc"].is_null().all()
    assert result.folds["roc_auc"].count() == 1
    expected = metrics.roc_auc_score(*columns(result, "score"))
    assert result.pooled.roc_auc == pytest.approx(expected)
    assert km.roc_n(result, np.inf, pooled=True) == pytest.approx(expected)
    assert f"{expected:.3f}" in km.plot.roc(result, pooled=True).lines[0].get_label()
    for curve in (km.roc_curve, km.pr_curve, km.gains_curve):
        with pytest.raises(ValueError, match=r"most rows are in folds of one class.*pooled=True"):
            curve(result)


def test_folds_that_hold_half_the_rows_do():
    data = blobs(40, target=[0, 1] * 10 + [0] * 10 + [1] * 10, groups=np.arange(40) // 10)
    result = km.cross_validate(Centroid(), data, folds=km.LeaveOneOut())
    assert result.scores.roc_auc == pytest.approx(result.folds["roc_auc"].mean())


@pytest.mark.parametrize(
    "metric", ["pooled_roc_auc", km.Metric("own", lambda result: result.pooled.roc_auc)]
)
def test_a_search_chooses_by_a_pooled_score(one_mixed_group, metric):
    grid, folds = [Centroid(shrink=0.9), km.RidgeClassifier()], km.LeaveOneOut()
    chosen = km.select(grid, one_mixed_group, folds=folds, metric=metric)
    alone = [km.cross_validate(one, one_mixed_group, folds=folds).pooled.roc_auc for one in grid]
    assert chosen.trials["mean"].to_list() == pytest.approx(alone)
    with pytest.raises(ValueError, match=r"roc_auc is undefined.*pooled_roc_auc"):
        km.select(grid, one_mixed_group, folds=folds, metric="roc_auc")


@pytest.mark.parametrize(
    ("auto", "data", "name"), [(km.AutoSVM, blobs(), "roc_auc"), (km.AutoSVR, line(60), "r2")]
)
def test_automatic_searches_do_too(auto, data, name):
    model = km.fit(auto(metric=f"pooled_{name}"), data)
    expected = getattr(km.cross_validate(model.best, data).pooled, name)
    # A trial pools scores that one sigmoid serves, and the winner has one for each fold.
    assert model.metric == f"pooled_{name}"
    assert model.selection_score == pytest.approx(expected, abs=0.04 if name == "roc_auc" else 2e-3)


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_whose_weight_lies_on_a_few_rows_are_pooled(grouped):
    weights = np.exp(3 * np.random.default_rng(1).normal(size=400))
    data = line(400, weights=weights, groups=np.arange(400) // 2 if grouped else None)
    result = km.cross_validate(km.Ridge(), data, folds=10)
    expected = metrics.r2_score(*columns(result, "prediction"), sample_weight=weights)
    assert result.scores.r2 == pytest.approx(expected)
    mild = km.cross_validate(km.Ridge(), data.with_weights(np.arange(400) % 3 + 1), folds=10)
    assert mild.scores.r2 == pytest.approx(mild.folds["r2"].mean())


def test_short_folds_do_not_inflate_average_precision():
    x = np.random.default_rng(0).normal(size=(200, 5))
    data = km.dataset(x, target=np.arange(200) % 2)
    result = km.cross_validate(Centroid(), data, folds=100)
    assert result.folds["average_precision"].mean() > 0.7
    expected = metrics.average_precision_score(*columns(result, "score"))
    assert result.scores.average_precision == pytest.approx(expected)
    assert expected < 0.6
    curve = km.pr_curve(result)
    area = np.diff(curve["recall"], prepend=0) @ curve["precision"].to_numpy()
    assert area == pytest.approx(expected)
    assert result.scores.roc_auc == pytest.approx(result.folds["roc_auc"].mean())


def test_a_pooled_trial_has_no_deviation_that_one_fold_gave():
    target = np.arange(60) // 3 % 2
    target[0] = 1
    data = km.dataset(line(60), target=target, groups=np.arange(60) // 3)
    own = km.Metric("auc", lambda result: result.scores.roc_auc, pooled=True)
    for metric in ("pooled_roc_auc", own):
        best = km.select([Centroid()], data, folds=km.LeaveOneOut(), metric=metric)
        assert best.trials["std"].to_list() == [None]
