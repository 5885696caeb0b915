import numpy as np
from numpy.typing import NDArray

from kernml.values import Floats, Ints

__all__ = ["errors", "first_appearances"]

def errors(targets: Floats, predictions: Floats, weights: Floats | None, starts: Ints) -> Floats:
    """For one fold after another: the RMSE, the MAE and the targets' deviation."""

def first_appearances(keys: NDArray[np.uint8], codes: Ints) -> Ints:
    """Numbers the rows of `keys` into `codes` as they first come, and gives each number's first."""
