"""The records that a result's `scores` and `pooled` come in."""

from typing import TypeAlias

from kernml.protocol import Learner, Model
from kernml.values import Value, record

_OF_CONFORMAL = ("coverage", "set_size", "width")


class _Scores(Value):
    def present(self) -> dict[str, float | None]:
        """The fields, without those of intervals or sets if there were none."""
        fields = self.fields().items()
        return {name: it for name, it in fields if it is not None or name not in _OF_CONFORMAL}

    def __repr__(self) -> str:
        shown = (
            f"{name}={'None' if value is None else format(value, '.4g')}"
            for name, value in self.present().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


@record
class ClassScores(_Scores):
    """A classifier's scores. With many classes, per-class metrics are macro averages.

    A metric that the rows do not define is None, and the result's summary says why.
    """

    accuracy: float
    """The share of rows predicted rightly; for multi-label rows, with every label right."""
    balanced_accuracy: float | None
    """The mean of the classes' recalls."""
    precision: float | None
    recall: float | None
    specificity: float | None
    npv: float | None
    """Negative predictive value: the share of predicted negatives that are negative."""
    f1: float | None
    mcc: float | None
    """Matthews' correlation coefficient."""
    roc_auc: float | None
    roc50: float | None
    """The area under the ROC curve up to the 50th negative, scaled to at most 1."""
    average_precision: float | None
    log_loss: float | None
    coverage: float | None = None
    """Of `Conformal`: the share of rows whose set has their class."""
    set_size: float | None = None


@record
class RegressionScores(_Scores):
    """A regressor's scores."""

    rmse: float
    mae: float
    r2: float | None
    coverage: float | None = None
    """Of `Conformal`: the share of rows whose interval holds their target."""
    width: float | None = None


@record
class StructuredScores(_Scores):
    """A structured learner's scores."""

    loss: float
    """The mean of the structure's own loss."""
    accuracy: float | None
    """The share of rows whose output is exactly the target."""


Classifier: TypeAlias = Learner[Model[ClassScores], ClassScores]
"""Any learner of classes, for annotations."""
Regressor: TypeAlias = Learner[Model[RegressionScores], RegressionScores]
"""Any learner of numbers, for annotations."""
