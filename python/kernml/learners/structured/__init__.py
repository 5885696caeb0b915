"""The structural SVM."""

from kernml.learners.structured.hooks import OracleWarning
from kernml.learners.structured.learner import StructuredSVM
from kernml.learners.structured.model import StructuredModel
from kernml.structures.protocol import Constraint, Scorer, Structure, Term

__all__ = [
    "Constraint",
    "OracleWarning",
    "Scorer",
    "Structure",
    "StructuredModel",
    "StructuredSVM",
    "Term",
]
