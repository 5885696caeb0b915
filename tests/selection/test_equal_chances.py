"""Over seeds, every row is as likely to be tested as any other."""

import numpy as np
import pytest
from scipy import stats

import kernml as km
from kernml.selection.folds import make_splits

SEEDS = 600
RANDOM = np.random.default_rng(0)
SIZES = np.array([30, 12, 9, 5, 5, 4, 3, 3, 2, 2, 2, 1, 1, 1])
GROUPS = np.repeat(np.arange(len(SIZES)), SIZES)
CASES = {
    "classes": {"target": ["a"] * 47 + ["b"] * 26 + ["c"] * 7},
    "whole numbers": {"target": np.rint(RANDOM.lognormal(3, 1, 80))},
    "rare values": {"target": [0] * 38 + [1] * 35 + [2, 2, 3, 3, 4, 5, 6]},
    "lists of labels": {
        "target": [np.flatnonzero(row).tolist() for row in RANDOM.random((80, 5)) < 0.4]
    },
    "groups": {"target": RANDOM.normal(size=80), "groups": GROUPS},
    "groups of one class": {"target": GROUPS % 3, "groups": GROUPS},
    "groups of whole numbers": {"target": RANDOM.integers(40, size=80), "groups": GROUPS},
}


def rows(**columns):
    count = len(columns["target"])
    return km.dataset(np.zeros((count, 1)), ids=np.arange(count), **columns)


def assert_binomial(tested, chance):
    counts = np.bincount(np.concatenate(tested), minlength=80)
    low, high = stats.binom.interval(1 - 1e-5, SEEDS, chance)
    assert low <= counts.min() and counts.max() <= high


@pytest.mark.parametrize("test", [0.25, 0.1])
@pytest.mark.parametrize("case", CASES)
def test_in_a_split(case, test):
    data = rows(**CASES[case])
    assert_binomial([km.split(data, test=test, seed=seed)[1].ids for seed in range(SEEDS)], test)


@pytest.mark.parametrize("case", CASES)
def test_in_any_one_fold(case):
    data, task = rows(**CASES[case]), "regression" if case == "groups" else "classification"
    drawn = [make_splits(km.Folds(3, seed=seed), data, task) for seed in range(SEEDS)]
    for fold in range(3):
        assert_binomial([splits.test(fold) for splits in drawn], 1 / 3)


def test_the_test_side_of_whole_prices_has_their_mean():
    data = rows(target=np.rint(np.random.default_rng(1).lognormal(5, 1, 1000)))
    means = [km.split(data, seed=seed)[1].target.mean() for seed in range(100)]
    assert np.mean(means) == pytest.approx(data.target.mean(), rel=0.025)


def test_rare_values_meet_other_rows_in_each_repeat():
    folds = km.Folds(3, repeats=4, stratified=True)
    splits = make_splits(folds, rows(target=np.arange(30)), "regression")
    assert len({tuple(test) for _, test in splits}) == 12


def test_a_split_of_groups_balances_sizes_and_rare_classes():
    groups = np.repeat(np.arange(200), np.random.default_rng(2).integers(1, 20, 200))
    first = np.diff(groups, prepend=-1) > 0
    data = rows(target=first & (groups % 25 == 0), groups=groups)
    for seed in range(20):
        test = km.split(data, seed=seed)[1]
        assert test.target.sum() == 2
        assert len(test) == pytest.approx(len(data) / 4, rel=0.08)


@pytest.mark.parametrize("test", [0.01, 0.5, 0.99])
def test_each_side_gets_a_group(test):
    data = rows(target=[0, 1] * 20, groups=[0] * 38 + [1, 2])
    assert all(min(map(len, km.split(data, test=test, seed=seed))) for seed in range(30))
