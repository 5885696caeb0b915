"""Solves (A + shift) x = b for many shifts with one sequence of products, by the direct Lanczos
method (Saad, Iterative Methods for Sparse Linear Systems, 2003)."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernml.run import Run
from kernml.values import Floats

TOLERANCE = 1e-9
"""On the residual, as a share of the right-hand side."""


@dataclass(frozen=True)
class Iterated:
    values: Floats
    """Systems by rows by right-hand sides."""
    residuals: Floats
    """Each system's largest relative residual."""
    iterations: int


@contextlib.contextmanager
def until_cutoff(run: Run) -> Iterator[None]:
    """Gives up a step that the time limit cuts off, for a solver with an answer in hand."""
    try:
        yield
    except TimeoutError:
        run.raise_if_stopped()
        if not run.out_of_time:
            raise


def solve_shifted(
    apply: Callable[[Floats], Floats],
    right: Floats,
    shifts: Floats,
    limit: int,
    run: Run,
    *,
    inverted: bool = False,
) -> Iterated:
    """Solves (A + shift) x = `right` for each shift, where `apply` multiplies by the symmetric A.

    With `inverted` it multiplies by A's inverse, which takes far fewer steps for small shifts.
    """
    ones = np.ones(len(shifts))
    constant, slope = (ones, shifts) if inverted else (shifts, ones)
    sizes = _norms(right.T)
    vector, previous = _unit(right.T, sizes), np.zeros(right.T.shape)
    coupling = np.zeros(len(sizes))
    # Each system keeps the LDLᵀ factors of its tridiagonal matrix, one step at a time.
    pivots, amounts = np.ones((len(shifts), len(sizes))), np.tile(sizes, (len(shifts), 1))
    directions = np.zeros((len(shifts), *vector.shape))
    solutions = np.zeros(directions.shape)
    residuals, steps = ones * sizes.any(), 0
    while (active := np.flatnonzero(residuals > TOLERANCE)).size and steps < limit:
        image = None
        if not run.out_of_time:
            with until_cutoff(run):
                image = np.ascontiguousarray(apply(vector.T).T)
        if image is None:
            break
        following = image - coupling[:, None] * previous
        diagonal = np.einsum("ij,ij->i", vector, following)
        following -= diagonal[:, None] * vector
        next_coupling = _norms(following)
        for system in active:
            off = slope[system] * coupling
            ratio = off / pivots[system]
            pivot = constant[system] + slope[system] * diagonal - ratio * off
            pivots[system] = np.where(pivot == 0, np.finfo(float).eps, pivot)
            amounts[system] *= -ratio if steps else 1
            directions[system] *= -off[:, None]
            directions[system] += image if inverted else vector
            directions[system] /= pivots[system][:, None]
            solutions[system] += amounts[system][:, None] * directions[system]
            left = np.abs(slope[system] * next_coupling * amounts[system] / pivots[system])
            residuals[system] = (left / np.where(sizes > 0, sizes, 1)).max()
        previous, vector, coupling = vector, _unit(following, next_coupling), next_coupling
        steps += 1
        run.report(float(np.log(np.clip(residuals.max(), TOLERANCE, 1)) / np.log(TOLERANCE)))
    return Iterated(solutions.transpose(0, 2, 1), residuals, steps)


def _norms(rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _unit(rows: Floats, norms: Floats) -> Floats:
    return rows / np.where(norms > 0, norms, 1)[:, None]
