"""Linear SVMs and logistic regression."""

from kernml.learners.linear.model import LinearModel, LogisticModel
from kernml.learners.linear.specs import LinearSVM, LinearSVR, Logistic

__all__ = ["LinearModel", "LinearSVM", "LinearSVR", "Logistic", "LogisticModel"]
