"""`check_laws` passes a sound learner of a user's, and finds each fault planted in it."""

import itertools

import numpy as np
import pytest
from hypothesis import find, settings

import kernml as km
from kernml.data.vectors import Features, numeric
from kernml.testing import check_laws, datasets, kernels, learners

FITS = itertools.count()


@km.record
class Slope(km.Model):
    features: Features
    slope: float
    fault: str
    task = "regression"

    def outputs(self, data, run):
        if self.fault == "by_name":
            rows = data.rows.matrix
        else:
            rows = self.features.align(data.rows, "FirstColumn")
        x = rows.to_dense()[:, 0]
        if self.fault == "row_alone" and data.rows.matrix.is_sparse:
            x = x + 1
        return km.Outputs(
            prediction=self.slope * (x - (x.mean() if self.fault == "storage" else 0))
        )

    @property
    def convergence(self):
        return km.Convergence(objective=np.nan if self.fault == "certified" else 0.0)


@km.spec
class FirstColumn(km.Learner):
    fault: str = ""
    task = "regression"

    def fit(self, data, run, start=None):
        if self.fault == "refusal":
            raise ValueError("FirstColumn needs 1,000 rows")
        if self.fault == "pure":
            vars(self)["fits"] = next(FITS)
        rows, weights = numeric(data.rows, "FirstColumn"), data.row_weights("FirstColumn")
        weights = np.ones(len(data)) if self.fault == "weights" else weights
        x, y = rows.matrix.to_dense()[:, 0], data.values("FirstColumn")
        slope = (weights * x) @ y / ((weights * x) @ x + 1)
        slope *= self.fault != "units" or abs(slope) > 1e-3
        slope += {"repeatable": 1e-9 * next(FITS), "outputs": np.nan}.get(self.fault, 0)
        return Slope(features=rows.features, slope=slope, fault=self.fault)

    @classmethod
    def sweep(cls, learners, data, splits, run, keep_models):
        if learners[0].fault == "no_leak":
            everything = [np.arange(len(data))] * len(splits)
            splits = type(splits).of(len(data), [test for _, test in splits], everything)
        return super().sweep(learners, data, splits, run, keep_models)


def test_a_sound_learner_passes():
    assert set(check_laws(km.chain(km.Standardize(), FirstColumn()), examples=5).values()) == {5}


@pytest.mark.parametrize(
    "law",
    [
        "pure",
        "repeatable",
        "certified",
        "weights",
        "storage",
        "outputs",
        "no_leak",
        "by_name",
        "row_alone",
        "units",
    ],
)
def test_a_planted_fault_is_found_and_can_be_repeated(law):
    with pytest.raises(AssertionError) as caught:
        check_laws(FirstColumn(fault=law), laws=[law])
    code = next(it for it in caught.value.__notes__ if it.startswith("To repeat: "))
    with pytest.raises(AssertionError):
        eval(code.removeprefix("To repeat: "))


def test_a_learner_that_refuses_everything_does_not_pass():
    with pytest.raises(ValueError, match=r"no law applied.*needs 1,000 rows"):
        check_laws(FirstColumn(fault="refusal"), examples=2)


def test_a_dataset_of_your_own_will_do():
    data = km.demo_data().take(slice(0, 569, 10))
    assert set(check_laws(km.chain(km.Standardize(), km.SVM()), data).values()) == {1}


def test_strategies_shrink_to_the_plainest_value():
    quick = settings(max_examples=100, database=None, derandomize=True)
    data = find(datasets(), lambda data: len(data) > 6, settings=quick)
    assert data == km.dataset(np.zeros((7, 1)), target=[0, 1, 0, 1, 0, 1, 0])
    assert find(kernels(), lambda _: True, settings=quick) == km.Linear()
    assert find(learners("regression"), lambda _: True, settings=quick) == km.Ridge()
