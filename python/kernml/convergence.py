"""The record of how a fit ended, and the warning when it ended early."""

import warnings
from collections.abc import Iterable
from typing import Self

from kernml.values import Value, record

_ADVICE = {
    "time_limit": (
        "the time limit cut in, so its predictions and scores may be far off; raise time_limit, "
        "or resume a single SVM or linear fit with start=model"
    ),
    "iteration_limit": (
        "the solver reached its iteration limit; scale the features (Standardize), regularise "
        "more (lower C), raise tol, or resume with start=model"
    ),
    "separable": "the classes are wholly or partly separable, so no optimum exists; use a penalty",
    "precision": (
        "rounding in 64-bit floats is larger than the tolerance; scale the features "
        "(Standardize), regularise more (lower C, higher alpha) or raise tol"
    ),
}


class ConvergenceWarning(UserWarning):
    """A fit stopped before it met its tolerance."""


@record
class Convergence(Value):
    """How a fit ended."""

    stop: str = "converged"
    """Or "time_limit", "iteration_limit", "precision"."""
    gap: float = 0.0
    """What the learner's `tol` bounds: for a kernel SVM, the largest KKT violation."""
    iterations: int = 0
    objective: float = 0.0

    @property
    def converged(self) -> bool:
        return self.stop == "converged"

    @classmethod
    def of(cls, fields: tuple[str, float, int, float]) -> Self:
        """From the tuple that the Rust core returns."""
        stop, gap, iterations, objective = fields
        return cls(stop=stop, gap=gap, iterations=iterations, objective=objective)

    @classmethod
    def merged(cls, parts: Iterable["Convergence"]) -> Self:
        """Several fits as one: the first early stop, the largest gap, and totals."""
        parts = list(parts)
        return cls(
            stop=next((part.stop for part in parts if not part.converged), "converged"),
            gap=max((part.gap for part in parts), default=0.0),
            iterations=sum(part.iterations for part in parts),
            objective=sum((part.objective for part in parts), 0.0),
        )

    def after(self, earlier: "Convergence") -> "Convergence":
        """This record, or that of earlier fits which it rests on, if only those stopped early."""
        return earlier if self.converged and not earlier.converged else self

    def warn(self, who: object, stacklevel: int = 3) -> None:
        """Called once by each verb; learners only fill in the record."""
        if not self.converged:
            advice = _ADVICE.get(self.stop, self.stop)
            gap = f" (gap {self.gap:.3g})" if self.gap else ""
            message = f"{who} did not converge{gap}: {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    def __repr__(self) -> str:
        return (
            f"Convergence(converged={self.converged}, "
            + ("" if self.converged else f"stop={self.stop!r}, ")
            + f"gap={self.gap:.3g}, iterations={self.iterations}, objective={self.objective:.7g})"
        )
