"""A user's script. `mypy --strict` must find exactly these types."""

from typing import assert_type

import numpy as np

import kernml as km


def rbf(C: float, gamma: float) -> km.Classifier:
    return km.chain(km.Standardize(), km.SVM(C=C, kernel=km.Gaussian(gamma=gamma)))


def tube(epsilon: float) -> km.Regressor:
    return km.Search(km.SVR(C=C, epsilon=epsilon) for C in (1, 10))


def use(data: km.Dataset) -> None:
    learner = km.chain(km.Standardize(), km.chain(km.PCA(components=2), km.SVM()))
    model: km.ChainModel[km.SVMModel] = km.fit(learner, data)
    assert_type(model.final, km.SVMModel)
    assert_type(km.fit(learner, data).step(km.SVM), km.SVMModel)
    assert_type(km.evaluate(km.fit(learner, data), data).scores, km.ClassScores)
    assert_type(km.cross_validate(rbf(1, 1), data)[0].scores.roc_auc, float | None)
    assert_type(km.cross_validate(tube(0.1), data, folds=km.Folds(3)).scores.rmse, float)
    assert_type(km.fit(km.chain(km.Standardize(), km.Normalize()), data), km.FittedChain)

    best = km.select([km.chain(km.Rescale(), km.SVR(C=C)) for C in (1, 10)], data, threads=1)
    assert_type(best.model.final, km.SVRModel)
    assert_type(km.evaluate(best, data).scores, km.RegressionScores)
    recall = km.Metric("recall", lambda fold: fold.scores.recall)
    nested = km.Search([rbf(1, 1)], metric=recall, folds=[(np.arange(9), [9])])
    assert_type(km.cross_validate(nested, data).scores, km.ClassScores)
    assert_type(km.fit(km.AutoSVM(), data).model.final, km.Model[km.ClassScores])
    assert_type(km.cross_validate(km.AutoSVR(), data).scores, km.RegressionScores)
    assert_type(km.assess([0, 1], [0, 1], task="classification").scores, km.ClassScores)
    print(km.select(km.Filter(keep=2), data).kept)
