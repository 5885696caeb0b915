"""An error about a row names it by its number in the user's dataset."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import kernml as km
from kernml.meta.wrappers import members

ROWS = 60
X = np.random.default_rng(0).normal(size=(ROWS, 3))
SCALED = km.chain(km.Standardize(), km.KNN())
LEARNERS = [
    km.SVM(),
    km.KNN(),
    km.LinearSVM(),
    SCALED,
    km.chain(km.Impute(strategy="median"), km.SVM()),
    km.chain(km.Scores(km.KNN(), folds=2), km.SVM()),
    km.Search([km.KNN(k=1), SCALED], folds=2),
    km.Search([km.KNN(k=1), km.KNN(k=3)], folds=km.LeaveOneOut()),
    km.OneVsOne(SCALED),
    km.Calibrated(km.OneVsRest(km.KNN())),
]
GIVEN = [(np.arange(10, 35), np.arange(35, 60)), (np.arange(30, 59), np.arange(20))]


def spoiled(row):
    x = X.copy()
    x[row, 1] = np.inf
    return km.dataset(x, target=np.arange(ROWS) % 3)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
@pytest.mark.parametrize("folds", [2, 5, GIVEN], ids=["halves", "fifths", "given"])
def test_through_folds_chains_and_inner_folds(learner, folds):
    for row in (17, 31, 41, 58):
        with pytest.raises(ValueError, match=f"row {row} of column 1 is infinite"):
            km.cross_validate(learner, spoiled(row), folds=folds)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_in_a_fit_and_on_an_executor(learner):
    with pytest.raises(ValueError, match="row 41 of"):
        km.fit(learner, spoiled(41))
    with ThreadPoolExecutor(2) as pool, pytest.raises(ValueError, match="row 41 of"):
        km.cross_validate(learner, spoiled(41), executor=pool)


def test_text_among_numbers_is_named_and_the_error_pickles():
    frame = pl.DataFrame({"a": [*map(str, range(41)), "oops", *map(str, range(18))]})
    with pytest.raises(ValueError, match="row 41 is 'oops'") as caught:
        km.select([SCALED], km.dataset(frame, target=np.arange(ROWS) % 2))
    again = pickle.loads(pickle.dumps(caught.value))
    assert (str(again), again.row) == (str(caught.value), 41)


def test_an_item_of_pairs_keeps_its_own_number():
    # Each fold trains on as many pairs as there are items.
    left = np.arange(75) % ROWS
    data = km.pairs(spoiled(41), left, left[::-1], target=np.arange(75) % 2)
    learner = km.KNN(kernel=km.Pairwise(km.Linear()))
    for steps in ([], [km.Standardize().on("items")]):
        with pytest.raises(ValueError, match="row 41 of"):
            km.cross_validate(km.chain(*steps, learner), data)


def test_in_a_batch_of_predictions(monkeypatch):
    monkeypatch.setattr(members, "_BATCH_VALUES", 30)
    model = km.fit(km.OneVsOne(km.LinearSVM()), km.dataset(X, target=np.arange(ROWS) % 3))
    with pytest.raises(ValueError, match="row 41 of"):
        model(spoiled(41))


def test_a_fault_that_only_a_folds_fit_shows():
    x = X * 1e-10
    x[41, 1] = 1e300
    data = km.dataset(x, target=np.arange(ROWS) % 3)
    with pytest.raises(ValueError, match="row 41 of column 1 is so far"):
        km.cross_validate(km.OneVsRest(SCALED), data, folds=[(np.arange(20), np.arange(30, 50))])
