import numpy as np
import pytest

import kernml as km

X = np.random.default_rng(0).normal(size=(60, 3))


@pytest.mark.parametrize(
    ("learners", "target", "positive", "column"),
    [
        ([km.SVR(), km.Ridge()], X[:, 0] ** 2, None, "prediction"),
        ([km.SVM(), km.RidgeClassifier()], X[:, 0] > 0, False, "score"),
        ([km.Logistic(), km.RidgeClassifier()], np.arange(60) % 3, None, "score_2"),
    ],
)
def test_it_is_the_weighted_mean_of_its_members(learners, target, positive, column):
    data, average = (
        km.dataset(X, target=target, positive=positive),
        km.Average(learners, weights=[1, 3]),
    )
    first, second = (km.fit(learner, data)(X)[column] for learner in learners)
    np.testing.assert_allclose(km.fit(average, data)(X)[column], first / 4 + 3 * second / 4)
    first, second = (km.cross_validate(it, data).predictions[column] for it in learners)
    found = km.cross_validate(average, data).predictions[column]
    np.testing.assert_allclose(found, first / 4 + 3 * second / 4, atol=1e-9)


def test_wrong_members_and_weights_are_refused():
    with pytest.raises(ValueError, match="all classifiers or all regressors"):
        km.Average([km.SVM(), km.SVR()])
    with pytest.raises(ValueError, match="1 positive numbers"):
        km.Average([km.SVM()], weights=[0])
    with pytest.raises(TypeError, match="a list of learners"):
        km.Average(km.SVM())
