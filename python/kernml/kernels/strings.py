"""Kernels between sequences."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from kernml import checks
from kernml._core import composed
from kernml._core import strings as core
from kernml._core.kernel import Source, between_vectors
from kernml.data.rows import Rows
from kernml.data.sequences import Sequences
from kernml.kernels import kmers
from kernml.kernels.base import Kernel, Sides, suited
from kernml.run import Run
from kernml.values import Floats, spec

_MOST_DEGREE = 255
_MOST_DENSE_KMERS = 4096
_BYTES_PER_ENTRY = 100
"""Of the budget: a count, with its index, takes about a third of this. The rest is the solver's."""
_NANOSECONDS_PER_ENTRY = 80


def _strings(kernel: Kernel, rows: Rows) -> tuple[str, ...]:
    return suited(kernel, rows, Sequences, "sequences").strings


def _unknown(kernel: Kernel, rows: Rows) -> str:
    return suited(kernel, rows, Sequences, "sequences").unknown or ""


def _joined(kernel: Kernel, sides: Sides) -> tuple[tuple[str, ...], int | None]:
    """The strings of both sides, and where the right ones start if there are any."""
    left = _strings(kernel, sides.left)
    return (
        (left, None) if sides.right is None else (left + _strings(kernel, sides.right), len(left))
    )


@dataclass(frozen=True)
class _Plan:
    """A spectrum kernel as a weighted sum of products of counts, plus comparisons of windows."""

    counts: list[tuple[float, core.Counter]]
    windows: list[tuple[int, int, str, bool]]

    def diagonal(self, strings: tuple[str, ...], run: Run) -> Floats:
        total = np.zeros(len(strings))
        for weight, counter in self.counts:
            total += weight * counter.squared_norms(strings, run)
        for settings in self.windows:
            total += core.mismatch_diagonal(strings, settings, run)
        return total


@spec
class Spectrum(Kernel):
    """The inner product of the counts of overlapping k-mers. `k` is a length or a range of them.

    With `mismatches`, a k-mer counts for every k-mer over `alphabet` that differs from it in at
    most that many places. The alphabet is by default the training letters, less unknown ones such
    as N in DNA. A letter outside it matches nothing, so it uses up a mismatch.
    """

    k: int | range
    mismatches: int = 0
    alphabet: str | None = None

    def validate(self) -> None:
        kmers.check_kmers(self)

    @property
    def learns(self) -> bool:
        # Without mismatches, no value depends on which other letters there are.
        return self.alphabet is None and self.mismatches > 0

    def fitted(self, rows: Rows, weights: Floats, run: Run) -> Kernel:
        strings = kmers.weighted(_strings(self, rows), weights)
        return replace(self, alphabet=kmers.fitted_alphabet(self, strings, _unknown(self, rows)))

    def source(self, sides: Sides) -> Source:
        (strings, split), run = _joined(self, sides), sides.run.part(0, 0)
        rows = len(strings)
        values = rows * rows / 2 if split is None else split * (rows - split)
        plan = self._plan(strings, _unknown(self, sides.left), values, run)
        parts = []
        for _, counter in plan.counts:
            left, right = counter.features(strings, None, run), None
            if split is not None:
                left, right = left.take(np.arange(split)), left.take(np.arange(split, rows))
            parts.append(between_vectors("product", left, right, run))
        if plan.windows:
            largest = self.diagonal(Sequences(strings=strings), run).max(initial=0)
            parts += [core.mismatch(strings, split, each, largest) for each in plan.windows]
        weights = [weight for weight, _ in plan.counts] + [1.0] * len(plan.windows)
        return parts[0] if weights == [1] else composed.weighted_sum(parts, weights)

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        # A lone comparison has no vector lanes to share, and lone counts take no memory.
        strings, run = _strings(self, rows), run.part(0, 0)
        unlimited = replace(run, memory_mb=math.inf)
        plan = self._plan(strings, _unknown(self, rows), 16 * len(strings), unlimited)
        return plan.diagonal(strings, run)

    def _plan(self, strings: tuple[str, ...], unknown: str, values: float, run: Run) -> _Plan:
        """The quickest way to this many values that fits in memory. All ways give equal ones."""
        lengths = kmers.lengths_of(self.k)
        if not self.mismatches:
            skip = unknown if self.alphabet is None else ""
            counter = core.Counter([(k, 1.0) for k in lengths], alphabet=self.alphabet, skip=skip)
            return _Plan([(1.0, counter)], [])
        assert self.alphabet is not None
        alphabet, mismatches, plan = self.alphabet, self.mismatches, _Plan([], [])
        letters, rows = len(set(alphabet)), max(len(strings), 1)
        mean = sum(map(len, strings)) / rows
        room = run.memory_bytes / _BYTES_PER_ENTRY / len(lengths) / rows
        has_unknown = not set(core.alphabet(strings)) <= set(alphabet)
        for k in lengths:
            blanks = range(min(k, 2 * mismatches) + 1)
            near = mean * kmers.neighbour_count(k, mismatches, letters)
            if letters**k <= _MOST_DENSE_KMERS and min(letters**k, near) <= room:
                plan.counts.append(
                    (1.0, core.Counter([(k, 1.0)], "neighbours", mismatches, alphabet))
                )
                continue
            entries = mean * sum(math.comb(k, count) for count in blanks)
            hits = sum(math.comb(k, count) * max(letters, 1) ** (count - k) for count in blanks)
            saved = values * mean**2 * (0.04 * len(blanks) - 2 * hits)
            counted = entries <= room and rows * entries * _NANOSECONDS_PER_ENTRY < saved
            if counted:
                for count, weight in enumerate(_blank_weights(k, mismatches, letters)):
                    if weight:
                        plan.counts.append(
                            (weight, core.Counter([(k, 1.0)], "blanked", count, alphabet))
                        )
            if has_unknown or not counted:
                plan.windows.append((k, mismatches, alphabet, counted))
        return plan


def _blank_weights(k: int, mismatches: int, letters: int) -> list[float]:
    """Weights that make the mismatch kernel a sum of spectra with 0, 1, 2... places blanked out.

    Two k-mers at distance d are equal under C(k - d, i - d) of the ways to blank i places
    (Kuksa, Huang and Pavlovic 2008), so the weights follow from the largest distance down.
    """
    weights = core.shared_neighbours(k, mismatches, letters)
    for d in reversed(range(len(weights))):
        weights[d] -= sum(weights[i] * math.comb(k - d, i - d) for i in range(d + 1, len(weights)))
    return weights


@spec
class WeightedDegree(Kernel):
    """Counts the k-mers that two sequences share at the same position, for k up to `degree`.

    A match of length k has the weight 2 (degree - k + 1) / (degree (degree + 1)). With `shift`,
    matches up to that many places apart count too, at 1 / (2 (s + 1)) in each direction. With
    `mismatches`, k-mers match if they differ in at most that many places, which can make the
    kernel indefinite. Sequences of unequal length are aligned at their starts. An unknown letter,
    such as N in DNA, matches nothing.
    """

    degree: int
    shift: int = 0
    mismatches: int = 0

    def validate(self) -> None:
        checks.whole(self, "degree")
        checks.whole(self, "shift", 0)
        checks.whole(self, "mismatches", 0)
        checks.number(self, "degree", f"at most {_MOST_DEGREE}", lambda k: k <= _MOST_DEGREE)

    def source(self, sides: Sides) -> Source:
        return core.weighted_degree(*_joined(self, sides), self._settings(sides.left))

    def diagonal(self, rows: Rows, run: Run) -> Floats:
        return core.weighted_degree_diagonal(
            _strings(self, rows), self._settings(rows), run.part(0, 0)
        )

    def _settings(self, rows: Rows) -> tuple[int, int, int, str]:
        shift, mismatches = min(self.shift, sys.maxsize), min(self.mismatches, self.degree)
        return self.degree, shift, mismatches, _unknown(self, rows)
