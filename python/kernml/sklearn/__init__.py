"""kernml's specs as scikit-learn estimators, and scikit-learn's estimators as specs."""

try:
    import sklearn as sklearn
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kernml.sklearn needs scikit-learn: pip install scikit-learn", name="sklearn"
    ) from error

from kernml.sklearn.estimators import (
    KernmlClassifier,
    KernmlOutlierDetector,
    KernmlRegressor,
    KernmlTransformer,
    as_estimator,
)
from kernml.sklearn.specs import EstimatorLearner, EstimatorTransform, from_estimator

__all__ = [
    "EstimatorLearner",
    "EstimatorTransform",
    "KernmlClassifier",
    "KernmlOutlierDetector",
    "KernmlRegressor",
    "KernmlTransformer",
    "as_estimator",
    "from_estimator",
]
