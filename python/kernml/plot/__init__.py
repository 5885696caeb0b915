"""Pictures of results, kernels and models, on matplotlib (the `plot` extra).

Each function draws on `ax=`, or on a new figure, and returns the axes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("kernml.plot needs matplotlib: pip install 'kernml[plot]'") from error

from kernml.plot.curves import gains, precision_recall, roc
from kernml.plot.diagnostics import calibration, explanation, importance, residuals
from kernml.plot.matrices import confusion, gram
from kernml.plot.sketchpad import Sketchpad, sketch
from kernml.plot.surface import decision_surface
from kernml.plot.trials import search

__all__ = [
    "Sketchpad",
    "calibration",
    "confusion",
    "decision_surface",
    "explanation",
    "gains",
    "gram",
    "importance",
    "precision_recall",
    "residuals",
    "roc",
    "search",
    "sketch",
]
