"""Metrics, curves and results."""

from kernml.results.curves import gains_curve, pr_curve, roc_curve, roc_n
from kernml.results.evaluation import assess, evaluate
from kernml.results.result import Metric, Result
from kernml.results.scores import ClassScores, RegressionScores, StructuredScores

__all__ = [
    "ClassScores",
    "Metric",
    "RegressionScores",
    "Result",
    "StructuredScores",
    "assess",
    "evaluate",
    "gains_curve",
    "pr_curve",
    "roc_curve",
    "roc_n",
]
