"""The frame of a sweep in which a family's learners share each fold's work."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from kernml.data import Dataset
from kernml.outputs import Outputs
from kernml.protocol import Model, Outcome
from kernml.run import Run
from kernml.splits import Splits


def fold_by_fold(
    fit_all: Callable[[Dataset, Dataset, Run], Iterable[tuple[Model[Any], Outputs]]],
    data: Dataset,
    splits: Splits,
    run: Run,
    keep_models: bool,
) -> list[Outcome]:
    """A sweep from `fit_all(train, test, run)`, which gives each learner's model and outputs."""
    folds = []
    for number, (train, test) in enumerate(splits):
        started = time.perf_counter()
        fits = list(fit_all(data.take(train), data.take(test), run.step(number, len(splits))))
        seconds = (time.perf_counter() - started) / len(fits)
        folds.append([Outcome.of_model(*fit, seconds, keep_models) for fit in fits])
    return [Outcome.joined(parts) for parts in zip(*folds, strict=True)]
