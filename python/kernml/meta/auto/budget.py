"""How much of a large dataset each part of an automatic search can afford, by counted work."""

import math
from typing import NamedTuple

import numpy as np

from kernml.data import Dataset
from kernml.data.sequences import Sequences
from kernml.data.vectors import Columns
from kernml.protocol import Task
from kernml.run import Run
from kernml.selection.folds import FoldsLike, SampledFolds
from kernml.splits import Splits

_SEARCH_ROWS, _MOST_SEARCH_ROWS = 2000, 8000
_CALIBRATED_SHARE = 0.7
"""Of a sample's size: the held-out rows that the sigmoids need."""
_RARE_ROWS = 100
"""That the second largest class should have in a sample."""
_LOGISTIC_ROWS = 20_000
"""It makes some forty passes over its kernel matrix, which must be stored to be quick."""
_RIDGE_ROWS = 10_000
"""A factorisation's work is the cube of these."""
_SMALL_ROWS = 1000
"""So few afford a factorisation for each gamma and alpha, and a walk by every family."""
_SVM_WORK = 1e12
"""Kernel values, times the features of each and 100 more."""
_NYSTROEM_WORK, _LANDMARKS = 4e11, (500, 2000)
"""Rows times the square of the landmarks, and the bounds on those."""
_NYSTROEM_SECONDS = 150
"""Of one core. Under a shorter time limit an SVM is fitted, as it has an answer so far."""


class Budget(NamedTuple):
    search_folds: FoldsLike
    calibration_folds: FoldsLike
    """Their fits are of full size, since the scale of the scores follows the number of rows."""
    logistic: bool
    ridge: bool
    is_small: bool
    landmarks: int | None
    """For Nystroem, if an exact fit of all the rows would take too long."""

    @classmethod
    def of(cls, data: Dataset, task: Task, folds: FoldsLike, splits: Splits, run: Run) -> "Budget":
        has_weight = data.row_weights("AutoSVM") > 0
        rows, sample = int(has_weight.sum()), _SEARCH_ROWS
        if task == "classification":
            second = np.sort(np.bincount(data.labels("AutoSVM").codes[has_weight]))[-2]
            sample = int(np.clip(_RARE_ROWS * rows // second, sample, _MOST_SEARCH_ROWS))
        tested = np.add.reduceat(has_weight[splits.test_rows], splits.starts[:-1])[::-1].cumsum()
        is_sampled = has_weight[splits.train(len(splits) - 1)].sum() > 1.1 * sample
        needed = (
            int(tested.searchsorted(_CALIBRATED_SHARE * sample)) + 1 if is_sampled else len(splits)
        )
        width, landmarks = _width(data), None
        threads, _, seconds = run.limits()
        has_time = seconds is None or seconds * threads > _NYSTROEM_SECONDS
        if has_time and width is not None and rows * rows * (width + 100) > _SVM_WORK:
            landmarks = int(np.clip(round(math.sqrt(_NYSTROEM_WORK / rows), -2), *_LANDMARKS))
        return cls(
            search_folds=SampledFolds(folds, rows=sample) if is_sampled else folds,
            calibration_folds=SampledFolds(folds, count=needed) if needed < len(splits) else folds,
            logistic=rows <= _LOGISTIC_ROWS,
            ridge=rows <= _RIDGE_ROWS and min(rows, sample) <= 2 * _SEARCH_ROWS,
            is_small=rows <= _SMALL_ROWS,
            landmarks=landmarks,
        )


def _width(data: Dataset) -> float | None:
    """About how many terms a kernel value has; None if the values are stored."""
    if isinstance(data.rows, Columns):
        return data.rows.matrix.entries / len(data)
    if isinstance(data.rows, Sequences):
        return sum(map(len, data.rows.strings)) / len(data)
    return None
