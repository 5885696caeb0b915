"""`permutation_test` and `compare`."""

import numpy as np
import pytest
from scipy import stats

import kernml as km
from kernml.results import student
from kernml.selection import planner
from kernml.selection.folds import make_splits


def noise(seed, groups=None, whole=False):
    random = np.random.default_rng(seed)
    x, target = random.normal(size=(36, 5)), random.permutation(36) % 2
    if groups is not None:
        x += 2 * random.normal(size=(12, 5))[groups]
        target = (random.permutation(12) % 2)[groups] if whole else target
    return km.dataset(x, target=target, groups=groups)


@pytest.mark.parametrize(
    ("groups", "whole"), [(None, False), (np.arange(36) // 3, False), (np.arange(36) // 3, True)]
)
def test_on_noise_p_values_are_uniform(groups, whole):
    tests = (
        km.permutation_test(
            km.RidgeClassifier(),
            noise(it, groups, whole),
            permutations=9,
            folds=3,
            metric="roc_auc",
            seed=it,
        )
        for it in range(120)
    )
    found = np.array([it.p_value for it in tests])
    assert 0.03 < (found <= 0.1).mean() < 0.18 and 0.47 < found.mean() < 0.65


@pytest.mark.parametrize(
    "learner", [km.SVM(), km.Logistic(), km.chain(km.Filter(keep=2), km.KNN())], ids=repr
)
def test_a_signal_beats_every_shuffle(learner):
    data = noise(0)
    data = km.dataset(data.to_numpy() + 3 * data.target[:, None], target=data.target)
    found = km.permutation_test(learner, data, permutations=19)
    assert found.score == km.cross_validate(learner, data).scores.accuracy
    assert (found.p_value, found.null.shape) == (0.05, (19,))
    assert found == km.permutation_test(learner, data, permutations=19, threads=1)


@pytest.mark.parametrize(
    "learner",
    [
        km.SVM(tol=1e-6),
        km.SVR(kernel=km.Gaussian(), tol=1e-6),
        km.chain(km.Standardize(), km.SVM(tol=1e-6, class_weight="balanced")),
    ],
    ids=repr,
)
def test_shuffles_solved_together_are_those_fitted_alone(learner):
    data = noise(1).with_target(np.arange(36) % 3)
    splits, orders = (
        make_splits(3, data, "regression"),
        [np.random.default_rng(it).permutation(36) for it in range(4)],
    )
    with km.run.running("test") as run:
        together = learner.sweep_shuffles(data, splits, orders, run)
        for order, outcome in zip(orders, together, strict=True):
            alone = planner.sweep_one(learner, data.with_target(data.target[order]), splits, run)
            for name, values in alone.outputs.numbers().items():
                assert outcome.outputs.numbers()[name] == pytest.approx(values, abs=1e-3)


def test_a_lower_error_is_better():
    x = noise(0).to_numpy()
    assert (
        km.permutation_test(km.Ridge(), km.dataset(x, target=x[:, 0]), permutations=9).p_value
        == 0.1
    )


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 49, 500])
def test_students_t(degrees):
    assert student.half_width(0.95, degrees) == pytest.approx(stats.t.ppf(0.975, degrees))
    for t in (0, 0.3, -2.5, 7):
        assert student.two_sided_p(t, degrees) == pytest.approx(
            2 * stats.t.sf(abs(t), degrees), abs=1e-12
        )


def test_compare_is_the_corrected_t():
    data, folds = km.demo_data(), km.Folds(5, repeats=2)
    a, b = (km.cross_validate(it, data, folds=folds) for it in (km.RidgeClassifier(), km.KNN()))
    differences = (a.folds["accuracy"] - b.folds["accuracy"]).to_numpy()
    error = np.sqrt((1 / 10 + 1 / 4) * differences.var(ddof=1))
    row = km.compare(a, b).filter(metric="accuracy").row(0)
    mean = differences.mean()
    expected = (
        a.scores.accuracy,
        b.scores.accuracy,
        mean,
        *stats.t.interval(0.95, 9, mean, error),
        2 * stats.t.sf(abs(mean) / error, 9),
    )
    assert row[1:] == pytest.approx(expected)
    assert set(km.compare(a, a)["p_value"]) == {1}
    with pytest.raises(ValueError, match="different folds"):
        km.compare(a, km.cross_validate(km.KNN(), data, folds=km.Folds(5, repeats=2, seed=1)))


def test_trials_give_each_folds_score():
    data, candidates = km.demo_data(), [km.KNN(k=1), km.RidgeClassifier()]
    rows = km.select(candidates, data, folds=3).trials.select("^fold_.*$").rows()
    assert rows == [
        tuple(km.cross_validate(it, data, folds=3).folds["accuracy"]) for it in candidates
    ]


def test_results_of_another_positive_class_are_not_compared():
    a, b = (km.cross_validate(km.KNN(), noise(0).with_positive(it)) for it in (0, 1))
    with pytest.raises(ValueError, match="positive classes"):
        km.compare(a, b)
