"""On data with next to nothing in it, or at the ends of the floats, every learner and transform
gives a right result or an error that names the cause. Warnings are errors here."""

import dataclasses
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import kernml as km

GAUSSIAN = km.Gaussian()
CLASSIFIERS = [
    km.SVM(),
    km.SVM(kernel=GAUSSIAN, class_weight="balanced"),
    km.SVM(kernel=km.Laplacian(), intercept=False),
    km.SVM(kernel=km.Polynomial()),
    km.NuSVM(),
    km.LinearSVM(),
    km.LinearSVM(loss="hinge"),
    km.LinearSVM(penalty="l1"),
    km.Logistic(),
    km.RidgeClassifier(),
    km.RidgeClassifier(kernel=GAUSSIAN),
    km.KNN(k=1),
    km.KNN(kernel=km.Polynomial(), rule="similarity"),
    km.OneVsRest(km.SVM(kernel=GAUSSIAN)),
    km.OneVsOne(km.Logistic()),
    km.Calibrated(km.SVM(kernel=GAUSSIAN)),
    km.Calibrated(km.RidgeClassifier()),
    km.Search([km.SVM(), km.KNN(k=1)], folds=2),
    km.AutoSVM(strategy="two_stage", folds=2),
    km.StructuredSVM(km.structures.Multiclass()),
]
OTHER_LEARNERS = [
    km.SVR(kernel=GAUSSIAN),
    km.NuSVR(),
    km.LinearSVR(),
    km.Ridge(),
    km.AutoSVR(strategy="two_stage", folds=2),
    km.OneClassSVM(kernel=GAUSSIAN),
]
TRANSFORMS = [
    km.Standardize(),
    km.Rescale(),
    km.Normalize(),
    km.Impute(),
    km.OneHot(),
    km.PCA(components=1),
    km.PCA(components=1, kernel=GAUSSIAN),
    km.Nystroem(GAUSSIAN, 2),
    km.Scores(km.SVM()),
    km.Apply(np.tanh),
    km.RFE(keep=1),
    km.Filter(keep=1),
    km.RandomFeatures(keep=1),
]

Y = np.arange(12) % 2
X = 0.3 * np.random.default_rng(0).normal(size=(12, 2)) + np.outer(2 * Y - 1, [1, 0.5])
THREE = np.arange(12) % 3
PLAIN = km.dataset(X, target=Y)
NO_MARGIN = "the best margin is zero"
NO_GAMMA = "gives no gamma; scale the data"

# Each dataset, with the causes for which it may be refused.
CASES = {
    "one row": (PLAIN.take([0]), "at least 2 classes|folds need"),
    "one row a class": (km.dataset(X[:3], target=[0, 1, 2]), "fold"),
    "opposite duplicates": (km.dataset(np.repeat(X[:4], 3, axis=0), target=THREE), NO_MARGIN),
    "constant features": (km.dataset(np.full((12, 2), 0.1), target=Y), NO_MARGIN),
    "no entries": (km.dataset(sparse.csr_array((12, 2)), target=THREE), NO_MARGIN),
    "no features": (km.dataset(X[:, :0], target=THREE), f"{NO_MARGIN}|no features|of features"),
    "tiny values": (km.dataset(X * 1e-300, target=Y), f"{NO_MARGIN}|{NO_GAMMA}"),
    "huge values": (km.dataset(X * 1e300, target=Y), f"overflow|{NO_GAMMA}"),
    "tiny weights": (PLAIN.with_weights([1e-300] * 12), "row weight must lie|counted by weight"),
    "a few tiny weights": (PLAIN.with_weights([1, 1, 1e-300] * 4), "^$"),
}


def numbers(output):
    if isinstance(output, km.Dataset):
        return output.to_numpy()
    return output.drop("prediction").to_numpy() if output.width > 1 else output.to_numpy()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("spec", CLASSIFIERS + OTHER_LEARNERS + TRANSFORMS, ids=repr)
def test_outputs_are_finite_or_the_cause_is_named(spec, case):
    data, causes = CASES[case]
    try:
        fitted = km.fit(spec, data)
        found = numbers(fitted(data))
    except ValueError as error:
        assert re.search(causes, str(error)), error
        return
    assert len(found) == len(data) and np.isfinite(found).all()
    assert numbers(fitted(data.take([]))).shape == (0, found.shape[1])


@pytest.mark.parametrize("learner", CLASSIFIERS + OTHER_LEARNERS, ids=repr)
def test_no_rows_and_no_weight_are_refused(learner):
    with pytest.raises(ValueError, match="no rows"):
        km.fit(learner, PLAIN.take([]))
    with pytest.raises(ValueError, match="every row has weight 0"):
        km.fit(learner, PLAIN.with_weights(np.zeros(12)))


@pytest.mark.parametrize("spec", CLASSIFIERS + OTHER_LEARNERS + TRANSFORMS, ids=repr)
def test_a_huge_new_row_has_finite_outputs_or_an_overflow_is_named(spec):
    fitted = km.fit(spec, km.dataset(X / 10, target=Y))
    try:
        assert np.isfinite(numbers(fitted([[1.7e308, 1.7e308]]))).all()
    except ValueError as error:
        assert "overflow" in str(error)


@pytest.mark.parametrize("size", [1e-300, 1e300])
@pytest.mark.parametrize(
    "learner",
    [km.KNN(), km.AutoSVM(), km.chain(km.Standardize(), km.SVM(kernel=GAUSSIAN))],
    ids=repr,
)
def test_learners_that_scale_ignore_the_features_units(learner, size):
    data = km.dataset(X * size, target=Y)
    expected = km.fit(learner, PLAIN)(PLAIN)["score"]
    assert_allclose(km.fit(learner, data)(data)["score"], expected, atol=5e-3)


@pytest.mark.parametrize(("size", "word"), [(1e-300, "small"), (1e300, "large")])
@pytest.mark.parametrize("kernel", [GAUSSIAN, km.Laplacian()], ids=repr)
def test_a_variance_past_the_floats_is_not_taken_for_a_gamma(kernel, size, word):
    with pytest.raises(ValueError, match=f"so {word} a spread"):
        km.fit(km.SVM(kernel=kernel), km.dataset(X * size, target=Y))


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_describe_holds_at_any_size(size):
    assert_allclose(km.dataset(X * size).describe()["std"], X.std(axis=0) * size)


@pytest.mark.parametrize("C", [1e-300, 1e15, 1e300])
@pytest.mark.parametrize("learner", [km.SVM(), km.LinearSVM(), km.Logistic()], ids=repr)
def test_any_c_separates_separable_rows_or_is_quoted_in_a_refusal(learner, C):
    try:
        assert km.evaluate(km.fit(dataclasses.replace(learner, C=C), PLAIN), PLAIN).scores.f1 == 1
    except ValueError as error:
        assert float(str(error).rpartition("1e100, got ")[2]) == C


def test_a_c_that_rounding_defeats_is_not_called_converged():
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        model = km.fit(km.SVR(C=1e300), PLAIN)
    assert np.isfinite(km.evaluate(model, PLAIN).scores.rmse)


def test_weights_whose_sums_would_overflow_are_refused():
    with pytest.raises(ValueError, match=r"weights must be at most 1e\+100, got 1e\+308 in row 3"):
        PLAIN.with_weights([1, 1, 1, 1e308] * 3)


@pytest.mark.parametrize("kind", [km.SVM, km.NuSVM, km.Logistic, km.RidgeClassifier])
@pytest.mark.parametrize("class_weight", [{1: 1e308}, "balanced"], ids=str)
def test_class_weights_that_would_overflow_are_refused(kind, class_weight):
    with pytest.raises(ValueError, match=r"class_weight must .* for class 1"):
        km.fit(kind(class_weight=class_weight), PLAIN.with_weights([3, 1e-320] * 6))


@pytest.mark.parametrize("weight", [1e-300, 1e100])
def test_metrics_ignore_the_weights_unit(weight):
    noisy = PLAIN.with_target(THREE == 0)
    model = km.fit(km.Logistic(), PLAIN.with_target(Y == 0))
    found = km.evaluate(model, noisy.with_weights([weight] * 12)).scores.fields()
    expected = km.evaluate(model, noisy).scores.fields()
    # It counts 50 negatives by their weight.
    del found["roc50"], expected["roc50"]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_regression_metrics_follow_the_targets_unit(size):
    target = X[:, 0] ** 2
    plain, scaled = (
        km.cross_validate(km.Ridge(), PLAIN.with_target(target * unit), folds=3)
        for unit in (1, size)
    )
    found, expected = scaled.scores, plain.scores
    assert_allclose(
        [found.rmse / size, found.mae / size, found.r2], [expected.rmse, expected.mae, expected.r2]
    )
    assert "inf" not in repr(scaled)


def test_auto_svr_follows_the_targets_unit_or_says_that_it_cannot():
    learner, target = km.AutoSVR(strategy="two_stage"), X[:, 0]
    for size in (1e-100, 1e100):
        model = km.fit(learner, PLAIN.with_target(target * size))
        assert_allclose(model(X)["prediction"] / size, target, atol=0.3)
    for size in (1e-300, 1e300):
        with pytest.raises(ValueError, match="the target's deviation must lie between"):
            km.fit(learner, PLAIN.with_target(target * size))


@pytest.mark.parametrize("light", [1e-40, 1e-320])
def test_kernel_pca_places_a_light_row_as_it_would_a_new_one(light):
    data = PLAIN.with_weights([1e10, 1e10, light] * 4)
    fitted, placed = km.PCA(components=2, kernel=GAUSSIAN).fit_apply(data, None, km.Run(1, 100))
    assert_allclose(placed.to_numpy(), fitted(data).to_numpy(), atol=1e-9)


@pytest.mark.parametrize(
    "learner",
    [
        km.RidgeClassifier(kernel=km.Gaussian(gamma=1.0)),
        km.KNN(k=1),
    ],
    ids=repr,
)
def test_a_thousand_classes(learner):
    data = km.dataset(np.arange(1000.0)[:, None], target=np.arange(1000))
    model = km.fit(learner, data)
    assert model(data.take(slice(0, 1000, 50)))["prediction"].to_list() == list(range(0, 1000, 50))
    assert len(repr(model)) < 200


def test_a_calibrated_model_of_many_classes_prints_briefly():
    data = km.dataset(np.arange(200.0)[:, None], target=np.arange(200) // 2)
    assert len(repr(km.fit(km.Calibrated(km.RidgeClassifier(), folds=2), data))) < 200
