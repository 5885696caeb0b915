"""The kernel matrix as an array."""

from typing import Unpack

import numpy as np

from kernml._core import require_memory
from kernml.data import as_dataset
from kernml.data.sequences import open_to_text
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.custom import Custom
from kernml.run import RunOptions, running
from kernml.values import Floats


def gram(kernel: Kernel, a: object, b: object = None, **options: Unpack[RunOptions]) -> Floats:
    """The kernel's values, with a row for each row of `a` and a column for each of `b` (or `a`).

    What the kernel learns, such as an automatic gamma, it learns from `a`.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"gram: expected a kernel such as Gaussian(), got {kernel!r}")
    with running("gram", **options) as run:
        first, second = as_dataset(a), None if b is None else as_dataset(b)
        left = open_to_text(first.rows).validated("gram")
        right = None if second is None else left.align(second.rows, "gram")
        shape = len(left), len(left if right is None else right)
        if 0 in shape:
            return np.zeros(shape)
        # Before the kernel's own set-up, which may be long.
        require_memory(8 * shape[0] * shape[1], f"gram: a matrix of {shape[0]:,} x {shape[1]:,}")
        weights = first.row_weights("gram") if kernel.learns else np.ones(len(left))
        source = kernel.fitted(left, weights, run).source(Sides(left, right, run))
        return source.matrix(run, symmetric=right is None and not _is_custom(kernel))


def _is_custom(kernel: Kernel) -> bool:
    """A user's function is shown as it is, symmetric or not."""
    return isinstance(kernel, Custom) or any(map(_is_custom, kernel.operands()))
