import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, StratifiedKFold

import kernml as km
from kernml.selection.folds import make_splits
from selection.toys import Centroid, blobs


def held_out(folds, data, task="classification"):
    return [test.tolist() for _, test in make_splits(folds, data, task)]


def labelled(target, **columns):
    return km.dataset(np.arange(len(target), dtype=float)[:, None], target=target, **columns)


@given(st.lists(st.integers(0, 3), min_size=6, max_size=60), st.integers(2, 6), st.integers(0, 9))
def test_folds_partition_the_rows_and_balance_every_class(target, k, seed):
    tests = held_out(km.Folds(k, seed=seed), labelled(target))
    assert sorted(row for test in tests for row in test) == list(range(len(target)))
    counts = np.array([np.bincount(np.take(target, test), minlength=4) for test in tests])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


def test_unshuffled_folds_are_scikit_learns():
    data = blobs(47, classes=3)
    for task, theirs in (("classification", StratifiedKFold(4)), ("regression", KFold(4))):
        expected = [test.tolist() for _, test in theirs.split(data.to_numpy(), data.target)]
        assert held_out(km.Folds(4, shuffle=False), data, task) == expected


def test_a_number_means_seed_0_and_repeats_and_seeds_differ():
    data = blobs()
    repeated = held_out(km.Folds(k=3, repeats=2), data)
    assert repeated[:3] == held_out(3, data) == held_out(np.int64(3), data)
    assert repeated[3:] != repeated[:3] != held_out(km.Folds(3, seed=1), data)


def test_folds_ignore_the_names_of_classes():
    data = blobs(classes=3)
    assert held_out(5, data) == held_out(5, data.with_target(np.array(list("zam"))[data.target]))


@pytest.mark.parametrize("groups", [None, np.arange(60) // 3])
def test_rows_of_weight_0_change_no_other_rows_fold(groups):
    weights = np.arange(60) % 7 > 0
    data = blobs(weights=weights, groups=groups)
    absent = data.take(weights)
    with_zeros = [[row for row in test if weights[row]] for test in held_out(4, data)]
    assert with_zeros == [absent.ids[test].tolist() for test in held_out(4, absent)]


@pytest.mark.parametrize("count", [5, 40, 2500])
def test_groups_stay_whole_and_classes_stay_balanced(count):
    groups = np.random.default_rng(0).integers(count, size=8000)
    data = labelled(groups % 5 == 0, groups=groups.astype(str))
    tests = held_out(5, data)
    assert sum(len(set(groups[test])) for test in tests) == len(set(groups))
    assert all(1300 < len(test) < 1900 for test in tests)
    if count > 5:
        assert all(0.1 < data.target[test].mean() < 0.3 for test in tests)


def test_no_fold_is_empty_beside_one_huge_group():
    data = labelled([0, 1] * 50, groups=[0] * 97 + [1, 2, 3])
    assert sorted(map(len, held_out(4, data))) == [1, 1, 1, 97]


def test_leave_one_out_leaves_out_rows_or_whole_groups():
    assert held_out(km.LeaveOneOut(), labelled([0, 1, 0])) == [[0], [1], [2]]
    assert held_out(km.LeaveOneOut(), labelled([0, 1, 0], groups=list("bab"))) == [[0, 2], [1]]


def test_given_folds_take_lists_masks_generators_and_repeats():
    data = blobs(20)
    mask = np.arange(20) < 12
    result = km.cross_validate(Centroid(), data, folds=[(mask, ~mask), ([*range(9), 0], [19, 15])])
    assert result.folds["rows"].to_list() == [8, 2]
    drawn = km.Search([Centroid()], folds=KFold(4).split(data.to_numpy()))
    assert drawn == km.Search([Centroid()], folds=list(KFold(4).split(data.to_numpy())))
    assert isinstance(hash(drawn), int)


@pytest.mark.parametrize(
    ("folds", "error", "message"),
    [
        (1, ValueError, "folds must be a whole number of at least 2, got 1"),
        (True, TypeError, "folds must be a whole number"),
        (2.5, TypeError, "folds must be a number, Folds"),
        ("loo", TypeError, "LeaveOneOut"),
        (km.LeaveOneOut, TypeError, "LeaveOneOut()"),
        (21, ValueError, "21 folds need as many rows, got 20"),
        ([], ValueError, "empty"),
        ([0, 1, 0], TypeError, "fold 0 is not such a pair"),
        ([([0, 1], [])], ValueError, "test rows of fold 0 are empty"),
        ([([0, 1], [20])], ValueError, "fold 0 has row 20, but the rows are 0 to 19"),
        ([([0, 1], [-1])], ValueError, "row -1"),
        ([([0, 1, 2], [2])], ValueError, "row 2 on both sides"),
        ([([0.5], [2])], TypeError, "row numbers"),
        (km.Folds(disjoint_items=True), ValueError, "needs pairs, got vectors"),
    ],
)
def test_bad_folds_are_named(folds, error, message):
    with pytest.raises(error, match=message):
        km.cross_validate(Centroid(), blobs(20), folds=folds)


def test_given_folds_may_not_part_a_group():
    data, rows = blobs(20, groups=[f"p{row // 2}" for row in range(20)]), np.arange(20)
    parting = [(rows[:10], rows[10:]), (rows[:11], rows[11:])]
    for learner in (
        km.Search([Centroid()], folds=parting),
        km.Calibrated(Centroid(), folds=parting),
    ):
        with pytest.raises(ValueError, match="fold 1 has rows of group 'p5' on both sides"):
            km.fit(learner, data)
    with pytest.raises(ValueError, match="fold 1 has rows of group 'p5' on both sides"):
        km.cross_validate(Centroid(), data, folds=parting)
    assert len(km.cross_validate(Centroid(), data.with_weights(rows != 10), folds=parting)) == 2


def test_too_few_groups_and_missing_groups_are_named():
    with pytest.raises(ValueError, match="5 folds need as many groups, got 2"):
        held_out(5, blobs(20, groups=np.arange(20) % 2))
    with pytest.raises(ValueError, match="row 1 has no group"):
        held_out(2, labelled([0, 1, 0], groups=["a", None, "b"]))
    with pytest.raises(ValueError, match="repeats need shuffle"):
        km.Folds(repeats=2, shuffle=False)


@pytest.mark.parametrize(("test", "count"), [(0.25, 25), (0.333, 33), (7, 7), (0.001, 1)])
def test_split_takes_a_share_or_a_count_and_stratifies(test, count):
    data = labelled(["rare"] * 20 + ["common"] * 80, ids=np.arange(100))
    train, held = km.split(data, test=test)
    assert len(held) == count
    assert sorted([*train.ids, *held.ids]) == list(range(100))
    assert abs((held.target == "rare").sum() - count / 5) < 1
    assert (train, held) == km.split(data, test=test)


def test_split_keeps_groups_whole():
    train, test = km.split(blobs(200, groups=np.arange(200) // 5))
    assert not set(train.groups) & set(test.groups)
    assert abs(len(test) - 50) <= 5


def test_split_needs_no_classes():
    for target in (None, np.linspace(0, 1, 20)):
        data = km.dataset(np.zeros((20, 1)), target=target, ids=np.arange(20))
        assert len(km.split(data)[1]) == 5
        assert km.split(data)[1] != km.split(data, seed=1)[1]


@pytest.mark.parametrize("test", [0, 1.0, 20, -0.1, 2.5, float("nan")])
def test_split_refuses_an_impossible_size(test):
    with pytest.raises(ValueError, match="a share between 0 and 1, or a count from 1 to 19"):
        km.split(blobs(20), test=test)
