"""What scikit-learn's users write gets the kernml form in its error."""

import numpy as np
import pytest

import kernml as km

X, Y = np.eye(4), [0, 1, 0, 1]
MODEL = km.fit(km.SVM(), km.dataset(X, target=Y))


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda: km.SVM().fit(X, Y), r"km.fit\(spec, km.dataset\(X, target=y\)\)"),
        (lambda: km.Standardize().fit(X), r"km.fit\(spec"),
        (lambda: km.SVM(kernel="rbf"), r"kernel=Gaussian\(\)"),
        (lambda: km.SVM(gamma=1), r"kernel=Gaussian\(gamma"),
        (lambda: km.SVM(probability=True), "Calibrated"),
        (lambda: MODEL.predict_proba(X), "probability_<class>"),
        (lambda: MODEL.predict(X), r"km.predict\(model, rows\)"),
    ],
)
def test_a_habit_is_answered(habit, advice):
    with pytest.raises((TypeError, AttributeError), match=advice):
        habit()


def test_those_names_are_still_absent():
    assert not hasattr(MODEL, "predict_proba")
