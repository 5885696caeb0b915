import numpy as np
import pytest

import kernml as km
from kernml.selection.folds import make_splits
from selection.toys import blobs

GRID = [
    km.chain(km.Standardize(), km.SVM(C=C, kernel=km.Gaussian(gamma=gamma), tol=1e-8))
    for C in (0.1, 10)
    for gamma in (0.1, 1)
]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_nested_search_agrees_with_independent_fits(classes):
    data = blobs(90, classes)
    result = km.cross_validate(km.Search(GRID, folds=3), data, folds=3)
    for fold, (train, test) in enumerate(make_splits(3, data, "classification")):
        rows, means = data.take(train), []
        for candidate in GRID:
            models = (
                km.evaluate(km.fit(candidate, rows.take(a)), rows.take(b))
                for a, b in make_splits(3, rows, "classification")
            )
            means.append(np.mean([one.scores.accuracy for one in models]).round(9))
        assert result.log["candidate"][fold] == np.argmax(means)
        expected = km.fit(GRID[np.argmax(means)], rows)(data.take(test))
        assert np.allclose(result[fold].predictions[expected.columns], expected, atol=1e-5)


def test_selecting_features_of_noise_scores_about_chance():
    random = np.random.default_rng(0)
    data = km.dataset(random.normal(size=(60, 2000)), target=np.arange(60) % 2)
    honest = km.cross_validate(
        km.chain(km.Filter(keep=20), km.SVM()), data, folds=km.Folds(repeats=3)
    )
    leaked = km.cross_validate(km.SVM(), km.select(km.Filter(keep=20), data)(data))
    assert 0.3 < honest.scores.accuracy < 0.7 < 0.8 < leaked.scores.accuracy
    assert honest.log["kept"].n_unique() == 15


def test_results_and_searches_save(tmp_path):
    data = blobs(ids=[f"r{row}" for row in range(60)], target=["no", "yes"] * 30)
    search = km.Search([*GRID, km.NuSVM(nu=1.0)], folds=[(np.arange(21), np.arange(21, 30))])
    values = [
        km.fit(search, data),
        km.cross_validate(search, data, folds=2, keep_models=True),
        km.cross_validate(km.SVR(), blobs(weights=np.arange(60) % 3)),
        km.assess(["a", "b"], ["a", "a"]),
        km.fit(km.chain(km.Standardize(), km.Normalize()), data),
    ]
    for value in values:
        km.save(value, tmp_path / "value")
        loaded = km.load(tmp_path / "value")
        assert (loaded, repr(loaded)) == (value, repr(value))


def test_one_class_models_are_scored_on_inliers():
    data = blobs()
    far = km.dataset(np.vstack([data.to_numpy(), data.to_numpy()[:9] + 50]))
    model = km.fit(km.OneClassSVM(nu=0.2, kernel=km.Gaussian()), data)
    inliers = model(data)["prediction"].mean()
    assert km.evaluate(model, data.with_target(None)).scores.accuracy == inliers
    scores = km.evaluate(model, far.with_target([1] * 60 + [-1] * 9)).scores
    assert (scores.recall, scores.specificity, scores.roc_auc) == (inliers, 1, 1)
    with pytest.raises(ValueError, match="which class holds the inliers"):
        km.evaluate(model, far.with_target(["a"] * 60 + ["b"] * 9))


@pytest.mark.parametrize("row", [0, 17, 59])
@pytest.mark.parametrize("learner", [GRID[0], km.KNN(), km.Logistic(), km.Search(GRID)])
def test_a_bad_value_is_named_by_its_row_in_the_dataset(learner, row):
    x = blobs().to_numpy()
    x[row, 1] = np.nan
    with pytest.raises(ValueError, match=f"row {row} "):
        km.cross_validate(learner, km.dataset(x, target=blobs().target))


@pytest.mark.parametrize("folds", [5, km.LeaveOneOut(), [(np.arange(1, 9), [0])]])
def test_a_class_too_rare_for_folds_is_named(folds):
    data = blobs(target=["rare"] + ["common"] * 59)
    with pytest.raises(ValueError, match=r"none of the 1 row\(s\) of class 'rare'"):
        km.cross_validate(km.SVM(), data, folds=folds)


def test_class_weights_make_the_default_metric_balanced():
    grid = [km.SVM(), km.chain(km.Standardize(), km.SVM(class_weight="balanced"))]
    assert km.select(grid, blobs()).metric == "balanced_accuracy"
    assert km.select([km.SVR()], blobs()).metric == "rmse"
    with pytest.raises(ValueError, match="must share a task"):
        km.Search([km.SVM(), km.SVR()])


def test_chains_and_searches_resume_from_their_models():
    for learner in (GRID[2], km.Search(GRID)):
        model = km.fit(learner, blobs())
        assert km.fit(learner, blobs(), start=model).convergence.iterations == 0


@pytest.mark.parametrize("linked", [True, False])
def test_disjoint_folds_share_no_item(linked):
    random = np.random.default_rng(0)
    left, right = random.integers(60, size=(2, 300)) if linked else np.arange(60).reshape(2, 30)
    data = km.pairs(blobs(), left, right, target=np.arange(len(left)) % 2)
    splits = make_splits(km.Folds(3, disjoint_items=True), data, "classification")
    for train, test in splits:
        assert not {*left[train], *right[train]} & {*left[test], *right[test]}
    assert linked or sorted(splits.test_rows) == list(range(30))
    learner = km.SVM(kernel=km.Pairwise(km.Gaussian()))
    assert len(km.cross_validate(learner, data, folds=km.Folds(3, disjoint_items=True))) == 3
