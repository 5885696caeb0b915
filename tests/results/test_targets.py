"""Targets that would be scored as something that they are not."""

import numpy as np
import pytest

import kernml as km
from selection.toys import Centroid, blobs


def named(names):
    return blobs().with_target(np.array(names)[blobs().target])


@pytest.mark.parametrize(
    ("classes", "labels", "message"),
    [
        (["lo", "hi"], ["lo.", "hi."], r"no label is a class: the target has 'hi\.'"),
        ([0, 1], [2, 4], "no label is a class"),
        (["lo", "hi"], ["Lo ", "hi"], "the label 'Lo ' is no class, but the model has 'lo'"),
        ([-1, 1], [0, 1], "the label 0 is no class, but the model has -1"),
        ([0, 1], [-1, 1], "the label -1 is no class, but the model has 0"),
    ],
)
def test_labels_that_are_no_class_are_refused(classes, labels, message):
    model = km.fit(Centroid(), named(classes))
    with pytest.raises(ValueError, match=message):
        km.evaluate(model, named(labels))
    with pytest.raises(ValueError, match=r"is (a|no) class"):
        km.assess(named(labels).target, model(blobs())["prediction"])


def test_lists_of_labels_that_are_no_class_are_refused():
    model = km.fit(km.RidgeClassifier(), blobs(target=[["a"], ["a", "b"]] * 30))
    with pytest.raises(ValueError, match="no label is a class"):
        km.evaluate(model, blobs(target=[["x"], ["x", "y"]] * 30))


def test_a_new_class_beside_a_known_one_is_an_error_of_the_model():
    model = km.fit(Centroid(), named(["lo", "hi"]))
    assert km.evaluate(model, named(["lo", "mid"])).confusion["mid"].sum() == 0
    assert km.assess(["a", "a"], ["b", "b"]).scores.accuracy == 0


def test_assess_asks_about_many_whole_numbers():
    prices = np.arange(100) * 7
    with pytest.raises(ValueError, match='task="regression"'):
        km.assess(prices, prices + 2)
    assert km.assess(prices, prices + 2, task="regression").scores.rmse == 2


@pytest.mark.parametrize("weights", [None, np.arange(60) % 3])
def test_summaries_say_when_rows_are_weighted(weights):
    data = blobs(weights=weights)
    for shown in (km.cross_validate(Centroid(), data), km.select([Centroid()], data)):
        assert ("weighted" in repr(shown)) == (weights is not None)
        assert ("weighted" in shown._repr_html_()) == (weights is not None)


FRAUD = np.arange(200) % 20 == 0
ROWS = np.random.default_rng(0).normal(size=(200, 2)) * (1 + 5 * FRAUD[:, None])
DETECTORS = [km.OneClassSVM(nu=nu, kernel=km.Gaussian(gamma=0.1)) for nu in (0.1, 0.5)]


@pytest.mark.parametrize("names", [(False, True), (0, 1), (-1, 1), ("no", "yes")])
def test_rare_supposed_inliers_are_asked_about(names):
    target = np.array(names)[FRAUD * 1]
    model = km.fit(DETECTORS[0], km.dataset(ROWS, target=target))
    for call in (
        lambda data: km.evaluate(model, data),
        lambda data: km.cross_validate(DETECTORS[0], data),
        lambda data: km.select(DETECTORS, data, metric="roc_auc"),
    ):
        with pytest.raises(ValueError, match=f"only 5% of the rows.*positive={names[0]!r}"):
            call(km.dataset(ROWS, target=target))
    right, wrong = (
        km.evaluate(model, km.dataset(ROWS, target=target, positive=it)) for it in names
    )
    assert right.scores.roc_auc == pytest.approx(1 - wrong.scores.roc_auc)
    assert right.scores.roc_auc > 0.85


@pytest.mark.parametrize("target", [None, [True] * 200])
def test_a_search_of_one_class_models_needs_outliers_or_a_metric(target):
    data = km.dataset(ROWS, target=target)
    for verb in (km.fit, km.cross_validate):
        with pytest.raises(ValueError, match="needs both inliers and outliers"):
            verb(km.Search(DETECTORS), data)
    half = km.Metric("half", lambda fold: abs(fold.scores.accuracy - 0.5), "min")
    assert km.select(DETECTORS, data, metric=half).best.nu == 0.5


def test_a_search_with_rare_outliers_does_not_pick_whatever_accepts_most():
    grid = [km.OneClassSVM(nu=nu, kernel=km.Gaussian(gamma=0.001)) for nu in (0.001, 0.15)]
    chosen = km.select(grid, km.dataset(ROWS, target=~FRAUD))
    assert (chosen.metric, chosen.best.nu) == ("balanced_accuracy", 0.15)


@pytest.mark.parametrize(("classes", "labels"), [([0, 1], [1, 2]), ([1, 2], [0, 1])])
def test_classes_counted_from_another_start_are_refused(classes, labels):
    with pytest.raises(ValueError, match=f"counts its classes from {labels[0]}"):
        km.evaluate(km.fit(Centroid(), named(classes)), named(labels))


def test_a_fold_may_test_only_a_class_that_it_never_trained_on():
    data = blobs().with_target([2, *blobs().target[1:]])
    train, test = data.drop([0]), data.take([0])
    assert km.evaluate(km.fit(Centroid(), train), test).scores.accuracy == 0
    with pytest.raises(ValueError, match="no label is a class"):
        km.evaluate(km.fit(Centroid(), train), named([5, 6]).take([0]))
