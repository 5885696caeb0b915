"""Support vector machines with any kernel."""

from kernml.learners.svm.classifiers import SVM, NuSVM
from kernml.learners.svm.models import OneClassModel, SVMModel, SVRModel
from kernml.learners.svm.one_class import OneClassSVM
from kernml.learners.svm.regressors import SVR, NuSVR

__all__ = ["SVM", "SVR", "NuSVM", "NuSVR", "OneClassModel", "OneClassSVM", "SVMModel", "SVRModel"]
