"""All that the verbs know about learners and transforms. Users subclass these too."""

from kernml.protocol.learner import Learner, M, Model, Outcome, S, Subproblem, fold_by_fold
from kernml.protocol.step import Fitted, Step, Task
from kernml.protocol.transform import F, FittedTransform, Transform

__all__ = [
    "F",
    "Fitted",
    "FittedTransform",
    "Learner",
    "M",
    "Model",
    "Outcome",
    "S",
    "Step",
    "Subproblem",
    "Task",
    "Transform",
    "fold_by_fold",
]
