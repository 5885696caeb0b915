"""Hypothesis strategies, and a check of kernml's laws for your own learners and pipelines.

It needs hypothesis: `pip install "kernml[testing]"`.
"""

try:
    import hypothesis as hypothesis
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'kernml.testing needs hypothesis: pip install "kernml[testing]"', name="hypothesis"
    ) from error

from kernml.testing.check import LAWS, check_laws
from kernml.testing.strategies import datasets, kernels, learners, tables, transforms
from kernml.testing.structure import check_structure

__all__ = [
    "LAWS",
    "check_laws",
    "check_structure",
    "datasets",
    "kernels",
    "learners",
    "tables",
    "transforms",
]
