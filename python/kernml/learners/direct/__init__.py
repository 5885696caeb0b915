"""Learners that need no iterative solver: ridge regression and nearest neighbours."""

from kernml.learners.direct.knn import KNN, KNNModel
from kernml.learners.direct.ridge import Ridge, RidgeClassifier
from kernml.learners.direct.ridge_model import RidgeModel

__all__ = ["KNN", "KNNModel", "Ridge", "RidgeClassifier", "RidgeModel"]
