"""Output spaces for `StructuredSVM`: the protocol for your own, and those that are built in."""

from kernml.structures.builtin import Multiclass, MultiLabel, Ranking, Tagging
from kernml.structures.protocol import Constraint, Scorer, Structure, Term

__all__ = [
    "Constraint",
    "MultiLabel",
    "Multiclass",
    "Ranking",
    "Scorer",
    "Structure",
    "Tagging",
    "Term",
]
