"""Values that only a pickle holds whole. The pickles in io/saved name this module's members."""

import numpy as np

import kernml as km
from kernml.data.vectors import Features, numeric
from kernml.sklearn import as_estimator

X = np.round(np.sin(np.outer(np.arange(1, 13), [1, 2])) + (np.arange(12) % 2)[:, None], 2)
DATA = km.dataset(X, target=np.arange(12) % 2)


def products(left, right):
    return (left @ right.T + 1) ** 2


class Sides:
    dimension = 2

    def features(self, x, y):
        return np.asarray(x) * (y - 0.5)

    def loss(self, truth, guess):
        return float(truth != guess)

    def decode(self, score, x):
        return max((0, 1), key=lambda y: score(self.features(x, y)))

    def most_violated(self, score, x, truth):
        return max((0, 1), key=score.violation)


@km.record
class Shifted(km.FittedTransform):
    features: Features
    means: np.ndarray

    def apply(self, data, run):
        x = self.features.align(data.rows, "Shift").to_dense() - self.means
        return data.with_rows(km.dataset(x).rows)


@km.spec
class Shift(km.Transform):
    def fit(self, data, run, start=None):
        rows = numeric(data.rows, "Shift")
        return Shifted(features=rows.features, means=rows.matrix.to_dense().mean(axis=0))


def answer(value):
    if isinstance(value, km.Model):
        return value(DATA)[:, -1].to_list()
    return value.decision_function(X).tolist() if hasattr(value, "spec") else repr(value)


def with_answers():
    values = {
        "kernel": km.fit(km.Ridge(kernel=km.Custom(products)), DATA),
        "hooks": km.fit(km.StructuredSVM(Sides()), DATA),
        "transform": km.fit(km.chain(Shift(), km.Calibrated(km.KNN(k=3), folds=2)), DATA),
        "estimator": as_estimator(km.chain(km.RFE(keep=1), km.SVM())).fit(X, DATA.target),
        "search": km.Search([km.OneVsRest(km.RidgeClassifier())], folds=km.Folds(k=2)),
        "data": DATA,
    }
    return {name: (value, answer(value)) for name, value in values.items()}
