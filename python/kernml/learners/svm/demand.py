"""How many whole kernel matrices the requests on one kernel compute, if none is stored."""

import math
from collections.abc import Sequence

import numpy as np

from kernml.learners.svm.requests import KernelValues, Request, train
from kernml.run import Run
from kernml.values import Ints

_SUPPORT_SHARE = 0.6
"""A guess at the share of its kernel rows that a fit computes."""
_USED_PER_SUPPORT = 1.25
"""The rows that a fit needs on its way, for each that it keeps."""
_IN_STEP = 16
"""The most requests that share each row, as in the core."""
_LEAST_FOR_PILOT = 3000
_LARGEST_PILOT = 1500


def guessed(requests: Sequence[Request], row_count: int) -> float:
    def passes(request: Request) -> float:
        examples = request.examples
        share = _SUPPORT_SHARE * (len(examples.rows) / row_count) ** 2
        if request.leaves_out:
            return share * len(examples.rows) / 50
        # A class's own block is needed in every pair that the class is in.
        return share * (2 - 2 / max(examples.class_count, 2)) * math.sqrt(len(request.settings))

    return sum(map(passes, requests))


def measured(requests: Sequence[Request], values: KernelValues, run: Run) -> float:
    """The support vectors grow as a power of the rows, which pilot fits on two samples tell."""
    count = values.source.shape[0]
    if count < _LEAST_FOR_PILOT or len(requests) > _IN_STEP or requests[0].leaves_out:
        return guessed(requests, count)
    size = min(count // 8, _LARGEST_PILOT)
    sample = np.random.default_rng(0).choice(count, size, replace=False)
    try:
        large, small = (_passes(requests, values, it, run) for it in (sample, sample[: size // 3]))
    except ValueError:
        # A sample may have no solution where all the rows have one.
        return guessed(requests, count)
    except TimeoutError:
        return 0.0
    fall = min(large / small, 1) if small else 1
    return float(_USED_PER_SUPPORT * large * fall ** math.log(count / size, 3))


def _passes(requests: Sequence[Request], values: KernelValues, sample: Ints, run: Run) -> float:
    """The share of the sample's matrix that the rows of its support vectors make."""
    is_sampled, pilots = np.zeros(values.source.shape[0], bool), []
    is_sampled[sample] = True
    for request in requests:
        examples, own = request.examples, is_sampled[request.examples.rows]
        target = examples.target[own]
        if len(np.unique(target)) < max(examples.class_count, 1):
            raise ValueError("the sample lacks a class")
        examples = examples._replace(
            rows=examples.rows[own], target=target, weights=examples.weights[own]
        )
        pilots.append(Request(request.formulation, request.kernel, examples, request.settings[:1]))
    fits = [path[0] for path in train([(pilot, values) for pilot in pilots], run)]
    classes = requests[0].examples.class_count
    if classes > 2:
        return max(fit.coefficients.entries for fit in fits) * 2 / classes / len(sample)
    return len(np.unique(np.concatenate([fit.support for fit in fits]))) / len(sample)
