"""Ridge, KNN and the wrappers on data with next to nothing in it."""

import numpy as np
import pytest

import kernml as km

LEARNERS = [
    km.RidgeClassifier(),
    km.RidgeClassifier(kernel=km.Gaussian()),
    km.KNN(k=1),
    km.KNN(kernel=km.Polynomial(), rule="similarity"),
    km.OneVsRest(km.SVM(kernel=km.Gaussian())),
    km.OneVsOne(km.Logistic()),
    km.Calibrated(km.SVM(kernel=km.Gaussian())),
    km.Calibrated(km.RidgeClassifier()),
]
CASES = {
    "one row a class": ([[0.0], [1.0], [2.0]], [0, 1, 2]),
    "duplicates with opposite labels": ([[1.0, 2.0]] * 3 + [[3.0, 0.0]] * 3, [0, 1, 2] * 2),
    "constant features": (np.ones((6, 2)), [0, 1, 2] * 2),
    "no features": (np.ones((6, 0)), [0, 1, 2] * 2),
    "tiny values": (np.arange(6.0)[:, None] * 1e-300, [0, 1, 2] * 2),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_outputs_are_finite_and_no_rows_give_no_outputs(learner, case):
    data = km.dataset(CASES[case][0], target=CASES[case][1])
    model = km.fit(learner, data)
    found = model(data)
    assert len(found) == len(data) and np.isfinite(found.to_numpy()).all()
    assert model(data.take([])).equals(found.clear())


@pytest.mark.parametrize(
    "learner", [km.RidgeClassifier(kernel=km.Gaussian(gamma=1.0)), km.KNN(k=1)], ids=repr
)
def test_a_thousand_classes(learner):
    data = km.dataset(np.arange(1000.0)[:, None], target=np.arange(1000))
    assert km.fit(learner, data)(data)["prediction"].to_list() == list(range(1000))
