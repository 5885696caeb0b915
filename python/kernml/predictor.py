"""The form in which a model answers: made on first use, and no part of its equality or files."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from kernml._core.predict import Machines, Pipeline
from kernml._core.storage import Matrix
from kernml.affine import Affine
from kernml.data import Dataset
from kernml.data.in_place import Blocks, Reader
from kernml.data.labels import Classes, require_table
from kernml.data.vectors import Features
from kernml.outputs import Outputs, frame_of
from kernml.run import Run, current_run
from kernml.values import Floats, Ints, prepared


def preparing() -> Run:
    """The run for making a prepared form, which a time limit must not undo."""
    return current_run().without_cutoff()


@dataclass(frozen=True)
class Predictor:
    """Linear steps, then kernel sums, then a decision. Either of the first two may be absent.

    Its methods give None for rows that they cannot answer, which then take the general route.
    """

    features: Features
    affine: Affine | None = None
    machines: Machines | None = None
    classes: Classes | None = None
    votes: bool = False
    """Whether the sums are the decisions of pairs of classes."""
    has_probabilities: bool = False
    least_inlier: float | None = None

    @classmethod
    def linear(cls, features: Features, weights: Floats, intercepts: Floats) -> "Predictor":
        return cls(features, Affine.of_weights(features, weights, intercepts))

    def behind(self, step: Affine) -> "Predictor | None":
        """This predictor with an earlier step folded in, unless that could cost digits."""
        if step.made != self.features or step.features.packed or not step.is_moderate:
            return None
        if self.affine is not None:
            if not self.affine.is_moderate:
                return None
            with np.errstate(all="ignore"):
                step = step.then(self.affine, preparing())
        return replace(self, features=step.features, affine=step)

    @prepared
    def _reader(self) -> Reader:
        return Reader(self.features)

    @prepared
    def _pipeline(self) -> Pipeline:
        columnwise, stages = None, [] if self.machines is None else [self.machines]
        if (step := self.affine) is not None:
            numbers = (step.shift, step.factors, step.offsets)
            if step.factors.ndim == 2:
                linear = Machines.of(Matrix.dense(step.factors), step.offsets, preparing())
                assert linear is not None
                stages.insert(0, linear)
                numbers = (step.shift, np.ones(len(step.shift)), np.zeros(len(step.shift)))
            if step.factors.ndim == 1 or step.sources is not None or step.shift.any():
                columnwise = (self.features.width, step.sources, numbers)
        count, positive = (
            (len(self.classes), self.classes.positive_code) if self.classes else (0, 1)
        )
        decision = (count if self.votes else 0, positive == 0, self.has_probabilities)
        return Pipeline(columnwise, stages, decision)

    @prepared
    def _names(self) -> list[str]:
        scores, probabilities = self._pipeline.columns
        if self.classes is None:
            return [] if self.least_inlier is None else ["score"]
        names = ["score"] if scores == 1 else self.classes.names("score")
        return names + (self.classes.names("probability") if probabilities else [])

    def dtype(self, column: str) -> pl.DataType | None:
        """The type of one of `predict`'s columns, if there is such a column."""
        if column != "prediction":
            return pl.Float64() if column in self._names else None
        if self.classes is not None:
            return self.classes.dtype()
        return pl.Float64() if self.least_inlier is None else pl.Boolean()

    def _answer(self, given: Blocks | None, width: int, run: Run) -> tuple[Ints, Floats] | None:
        """Each row's class if there are classes, and the first `width` columns by rows."""
        if given is None or not self.features.width:
            return None
        (count, blocks), pipeline, done = given, self._pipeline, 0
        if self.machines is not None and count >= self.machines.most_rows:
            return None
        require_table(count, width, 8, "predict")
        codes = np.empty(0 if self.classes is None else count, np.int64)
        columns = np.empty((width, count))
        for block in blocks if count else ():
            if block is None:
                return None
            size = len(block[0]) if type(block) is list else count
            part = run if size == count else run.part(done / count, (done + size) / count)
            if not pipeline.predict(block, done, codes, columns, part):
                return None
            if (done := done + size) < count:
                run.check(done / count)
        return codes, columns

    def values(self, rows: Matrix | Floats, run: Run) -> Floats | None:
        """Rows by scores, for rows in these features."""
        block = rows if isinstance(rows, Matrix) else [rows]
        answer = self._answer((len(rows), [block]), self._pipeline.columns[0], run)
        return None if answer is None else answer[1].T

    def outputs(self, rows: Any, run: Run) -> Outputs | None:
        """For rows as users give them, or a matrix in these features."""
        given = (len(rows), [rows]) if isinstance(rows, Matrix) else self._reader.blocks(rows)
        count, probabilities = self._pipeline.columns
        if (answer := self._answer(given, count + probabilities, run)) is None:
            return None
        codes, columns = answer
        score = columns[0] if count == 1 else columns[:count].T
        if self.least_inlier is not None:
            return Outputs(prediction=score >= self.least_inlier, score=score)
        if self.classes is None:
            return Outputs(prediction=score)
        probability = columns[count:].T if probabilities else None
        return Outputs(prediction=codes, classes=self.classes, score=score, probability=probability)

    def aligned_outputs(self, data: Dataset, run: Run) -> Outputs | None:
        """`outputs` for any rows that can be put in these features, so that a row's last digits do
        not follow the form that it came in."""
        try:
            matrix = self.features.align(data.rows, "predict")
        except (TypeError, ValueError):
            # The steps themselves say what is wrong, or need fewer columns.
            return None
        return self.outputs(matrix, run)

    def frame(self, rows: Any, run: Run, column: str | None = None) -> pl.DataFrame | None:
        """What `predict` gives. Of that, only `column` need be there."""
        if (given := self._reader.blocks(rows)) is None:
            return None
        names = [] if column == "prediction" else self._names
        if (answer := self._answer(given, len(names) if self.classes else 1, run)) is None:
            return None
        codes, columns = answer
        if self.classes is not None:
            return frame_of(self.classes.series("prediction", codes), names, columns)
        least = self.least_inlier
        prediction = columns[0] if least is None else columns[0] >= least
        return frame_of(pl.Series("prediction", prediction), names, columns)
