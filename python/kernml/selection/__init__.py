"""Folds, chains, cross-validation and searches."""

from typing import TypeAlias

from kernml.protocol import Learner, Model
from kernml.results.scores import ClassScores, RegressionScores
from kernml.selection.chains import Chain, ChainModel, FittedChain, TransformChain, chain
from kernml.selection.folds import Folds, LeaveOneOut, split
from kernml.selection.search import Search, SearchModel
from kernml.selection.verbs import cross_validate, each_fold, select

Classifier: TypeAlias = Learner[Model[ClassScores], ClassScores]
"""Any learner of classes, for annotations."""
Regressor: TypeAlias = Learner[Model[RegressionScores], RegressionScores]
"""Any learner of numbers, for annotations."""

__all__ = [
    "Chain",
    "ChainModel",
    "Classifier",
    "FittedChain",
    "Folds",
    "LeaveOneOut",
    "Regressor",
    "Search",
    "SearchModel",
    "TransformChain",
    "chain",
    "cross_validate",
    "each_fold",
    "select",
    "split",
]
