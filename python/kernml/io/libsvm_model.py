"""A model from LIBSVM's file, which predicts by LIBSVM's rules."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernml import checks
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.labels import Classes, pair_numbers
from kernml.data.rows import Rows
from kernml.data.vectors import Columns, Features, Vectors
from kernml.learners.svm.models import KernelModel
from kernml.linalg import sigmoid
from kernml.meta.wrappers.probabilities import coupling_form
from kernml.outputs import Outputs
from kernml.protocol import Task
from kernml.run import Run, checkpoint
from kernml.values import Floats, Ints, record

TASKS: dict[str, Task] = {
    "c_svc": "classification",
    "nu_svc": "classification",
    "one_class": "one_class",
    "epsilon_svr": "regression",
    "nu_svr": "regression",
}
_LEAST_PROBABILITY = 1e-7
_DENSITY_MARKS = 10
_COUPLED_VALUES = 1 << 21
_SCALED_VALUES = 1 << 22
_WHO = "LibsvmModel"


def file_pairs(labels: tuple[int, ...]) -> tuple[Ints, Floats]:
    """For each pair of `labels` in a file's order, which pair of sorted classes it is, and the
    sign that turns the file's decision into a score for the later of those."""
    count, codes = len(labels), np.argsort(np.argsort(labels))
    first, second = (codes[side] for side in np.triu_indices(count, 1))
    return pair_numbers(first, second, count), np.where(first > second, 1.0, -1.0)


@record
class LibsvmModel(KernelModel[Any]):
    """What `read_libsvm_model` gives.

    A tied vote goes to the class that the file lists first. With the file's probabilities, the
    most probable class is predicted and scores are log-odds. `support` numbers the file's vectors.
    """

    svm_type: str
    labels: tuple[int, ...] = ()
    """In the file's order, as `prob_a` and `prob_b` are."""
    prob_a: Floats | None = None
    """Of a regression, the scale of its errors' Laplace distribution."""
    prob_b: Floats | None = None
    density_marks: Floats | None = None
    ranges: Floats | None = None
    """From svm-scale: for each feature that it keeps, in order, its number, least and greatest."""
    scaled_to: tuple[float, float] = (-1.0, 1.0)
    """What the least and the greatest become."""

    def validate(self) -> None:
        checks.one_of(self, "svm_type", TASKS)
        super().validate()
        if self.ranges is not None and (self.ranges.shape[1:] != (3,) or len(self.scaled_to) != 2):
            raise ValueError("expected a number, a least and a greatest value for each feature")
        if self.task != "classification":
            if self.density_marks is not None and self.density_marks.shape != (_DENSITY_MARKS,):
                raise ValueError(f"expected {_DENSITY_MARKS} prob_density_marks")
            return
        if not 1 <= len(set(self.labels)) == len(self.labels):
            raise ValueError(f"expected different labels, got {self.labels}")
        shapes = {None if it is None else it.shape for it in (self.prob_a, self.prob_b)}
        if shapes not in ({None}, {(self._machine_count(),)}):
            raise ValueError("expected a probA and a probB for each pair of classes")

    @property
    def task(self) -> Task:
        return TASKS[self.svm_type]

    @property
    def classes(self) -> Classes:
        if self.task != "classification":
            raise AttributeError(f"a model of type {self.svm_type} has no classes")
        return Classes(labels=tuple(sorted(self.labels)))

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        if len(self.labels) == 1:
            codes = np.zeros(len(data), np.int64)
            return Outputs(prediction=codes, classes=self.classes, score=np.zeros((len(data), 1)))
        return Outputs.joined([*map(self._outputs, self._scores_of(data.rows, run))])

    def pair_scores(self, data: Dataset, run: Run) -> Floats | None:
        if len(self.labels) <= 2:
            return None
        return np.concatenate([*self._scores_of(data.rows, run)])

    def _scores_of(self, rows: Rows, run: Run) -> Iterator[Floats]:
        rows = self._numbered(rows)
        if self.ranges is None:
            yield from self.expansion.batches(rows, _WHO, run)
            return
        numbers, least, greatest = self.ranges.T
        features = Features(
            width=len(numbers),
            numbers=numbers.astype(np.int64),
            absent_is_zero=True,
            unseen_counts=True,
        )
        matrix, (low, high) = features.align(rows, _WHO), self.scaled_to
        # Scaling fills in the zeros of sparse rows, so it takes a few of them at a time.
        count = 1 + len(matrix) * matrix.width // _SCALED_VALUES
        for number, some in enumerate(np.array_split(np.arange(len(matrix)), count)):
            values = matrix.take(some).to_dense()
            with np.errstate(over="ignore"):
                values = low + (high - low) * (values - least) / (greatest - least)
            scaled = Vectors(matrix=Matrix.dense(values), features=features)
            yield from self.expansion.batches(scaled, _WHO, run.step(number, count))

    def _numbered(self, rows: Rows) -> Rows:
        """Rows as LIBSVM sees them: the file tells neither names nor the training width."""
        own = self.expansion.rows
        if not isinstance(rows, Columns):
            return rows
        new = rows.features
        if not isinstance(own, Vectors):
            # In LIBSVM's layout for a kernel matrix, feature 0 is the row's serial number.
            columns = np.arange(1, new.width)
            return rows.select(columns, Features(width=len(columns))) if new.first == 0 else rows
        known = own.features.unpacked()
        if self.ranges is not None:
            first = min(int(self.ranges[0, 0]), 1)
            known = replace(known, first=first, width=int(self.ranges[-1, 0]) + 1 - first)
        named = new.names is not None and not any(name.isdigit() for name in new.names)
        if (new.by_position and new.width >= known.width) or (named and new.width == known.width):
            return replace(rows, features=replace(known, width=new.width))
        return rows

    def _outputs(self, scores: Floats) -> Outputs:
        if self.task == "regression":
            return Outputs(prediction=scores[:, 0])
        if self.task == "one_class":
            score = scores[:, 0]
            return Outputs(prediction=score > 0, score=score, probability=self._density(score))
        places, signs = file_pairs(self.labels)
        decisions, count = scores[:, places] * signs, len(self.labels)
        in_sorted_order, probability = np.argsort(self.labels), None
        if self.prob_a is None or self.prob_b is None:
            merits = _votes(decisions, count)
            score = scores[:, 0] if count == 2 else merits[:, in_sorted_order]
        else:
            merits = _probabilities(decisions * self.prob_a + self.prob_b, count)
            probability = merits[:, in_sorted_order]
            odds = np.log(probability) - np.log1p(-probability)
            score = odds[:, 1] if count == 2 else odds
        codes = np.argsort(in_sorted_order)[merits.argmax(axis=1)]
        return Outputs(prediction=codes, classes=self.classes, score=score, probability=probability)

    def _density(self, score: Floats) -> Floats | None:
        if self.density_marks is None:
            return None
        tenths = self.density_marks.searchsorted(score, "right") / _DENSITY_MARKS
        return np.clip(tenths, 0.001, 0.999)

    def _machine_count(self) -> int:
        return len(self.labels) * (len(self.labels) - 1) // 2 if self.labels else 1

    def __repr__(self) -> str:
        classes = f"{len(self.labels)} classes, " if self.labels else ""
        vectors = f"{len(self.support):,} support vectors"
        return f"LibsvmModel({self.svm_type}, {classes}{self.kernel!r}, {vectors})"


def _votes(decisions: Floats, count: int) -> Floats:
    """Each class's votes, plus less than half a vote that favours the earlier classes."""
    first, second = np.triu_indices(count, 1)
    winners = np.where(decisions > 0, first, second) + count * np.arange(len(decisions))[:, None]
    votes = np.bincount(winners.ravel(), minlength=count * len(decisions)).reshape(-1, count)
    return votes + np.arange(count)[::-1] / (2 * count)


def _probabilities(against_first: Floats, count: int) -> Floats:
    """From the log-odds against each pair's first class."""
    wins = sigmoid(-against_first).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    if count == 2:
        return np.column_stack([wins, 1 - wins])
    pieces = np.array_split(wins, 1 + len(wins) * count**2 // _COUPLED_VALUES)
    return np.concatenate([_coupled(piece, count) for piece in pieces])


def _coupled(wins: Floats, count: int) -> Floats:
    """Wu, Lin and Weng's (2004) second method, by their coordinate iteration and with LIBSVM's
    loose stop, since the exact solution differs from LIBSVM's in the third digit."""
    form = coupling_form(wins, 1 - wins, count)
    result, rows = np.full((len(wins), count), 1 / count), np.arange(len(wins))
    for _ in range(max(100, count)):
        shares = result[rows]
        slopes = np.einsum("rij,rj->ri", form, shares)
        checkpoint()
        going = np.abs(slopes - (slopes * shares).sum(axis=1)[:, None]).max(axis=1) >= 0.005 / count
        if not going.any():
            break
        rows, form, shares, slopes = rows[going], form[going], shares[going], slopes[going]
        for at in range(count):
            step = ((slopes * shares).sum(axis=1) - slopes[:, at]) / form[:, at, at]
            shares[:, at] += step
            slopes = (slopes + step[:, None] * form[:, at]) / (1 + step[:, None])
            shares /= 1 + step[:, None]
        result[rows] = shares
    return result.clip(np.finfo(np.float64).tiny, np.nextafter(1.0, 0.0))
