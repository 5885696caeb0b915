"""What a model says about some rows, before it becomes a frame."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml import forks
from kernml.data.labels import Classes, require_table
from kernml.values import Floats, Ints, Value, record

_NUMBERS = ("score", "probability", "lower", "upper")
_PLAIN_TYPES = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}
_OF_A_TARGET = ("prediction", "lower", "upper")
_OPTIONAL = (*_NUMBERS, "sets")
_TURNED_FROM, _COLUMNS_PER_ROW = 50, 6
"""With so many columns, and so many more for each row, polars' `transpose` is the quicker."""


@record
class Outputs(Value):
    """One prediction for each row, with scores and probabilities where the model has them."""

    prediction: NDArray[Any] | tuple[Any, ...]
    """Positions in `classes`; rows by classes of Booleans for multi-label; floats for regression;
    Booleans for one-class; or a tuple of structured outputs."""
    classes: Classes | None = None
    score: Floats | None = None
    """One a row (above 0 means `classes.positive_code`, or an inlier), or rows by classes."""
    probability: Floats | None = None
    """Rows by classes."""
    lower: Floats | None = None
    upper: Floats | None = None
    """The ends of a regression's intervals."""
    sets: NDArray[np.bool_] | None = None
    """Rows by classes: those that the row may be of."""
    names: tuple[str, ...] | None = None
    """Of several numeric targets. The predictions and their intervals are then rows by those."""

    @classmethod
    def of_targets(cls, names: tuple[str, ...], parts: Sequence["Outputs"]) -> Self:
        columns = {name: [getattr(part, name) for part in parts] for name in _OF_A_TARGET}
        stacked = {name: np.column_stack(it) for name, it in columns.items() if it[0] is not None}
        return cls(names=names, **stacked)  # type: ignore[arg-type]

    def of_target(self, name: str) -> "Outputs":
        at = (self.names or ()).index(name)
        columns = {
            it: values[:, at] for it in _OF_A_TARGET if (values := getattr(self, it)) is not None
        }
        return Outputs(**columns)

    @classmethod
    def from_scores(
        cls, classes: Classes, score: Floats, probability: Floats | None = None
    ) -> Self:
        """Predicts the class with the top score."""
        if score.ndim == 2:
            codes = score.argmax(axis=1)
        else:
            codes = (score > 0 if classes.positive_code else score <= 0).astype(np.int64)
        return cls(prediction=codes, classes=classes, score=score, probability=probability)

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        """The rows of several models' outputs, in order, over the union of their classes."""
        if len(parts) == 1:
            return parts[0]
        classes = parts[0].classes
        if classes is not None and any(part.classes != classes for part in parts):
            classes = Classes.union(part.classes for part in parts if part.classes is not None)
            parts = [part.over(classes) for part in parts]

        def column(name: str) -> Any:
            pieces = [getattr(part, name) for part in parts]
            if isinstance(pieces[0], tuple):
                return tuple(item for piece in pieces for item in piece)
            if any(piece is None for piece in pieces):
                return None
            if pieces[0].ndim == 2:
                cells = (sum(map(len, pieces)), pieces[0].shape[1], 2 * pieces[0].itemsize)
                require_table(*cells, "outputs")
            return np.concatenate(pieces)

        return cls(
            classes=classes,
            names=parts[0].names,
            **{name: column(name) for name in ("prediction", *_OPTIONAL)},
        )

    def over(self, classes: Classes) -> "Outputs":
        """These outputs over more classes. One that the model never saw scores minus infinity."""
        if self.classes is None or self.classes == classes:
            return self
        codes = {label: code for code, label in enumerate(classes.labels)}
        places = np.array([codes[label] for label in self.classes.labels])

        def widened(values: NDArray[Any], absent: float) -> NDArray[Any]:
            require_table(len(values), len(classes), 2 * values.itemsize, "outputs")
            wide = np.full((len(values), len(classes)), absent, values.dtype)
            wide[:, places] = values
            return wide

        prediction, score = np.asarray(self.prediction), self.score
        if score is not None and score.ndim == 1:
            later = score if self.classes.positive_code else -score
            if len(classes) == 2:
                score = later if classes.positive_code else -later
            else:
                score = widened(np.column_stack([-later, later]), -np.inf)
        elif score is not None:
            score = widened(score, -np.inf)
        return Outputs(
            prediction=places[prediction] if prediction.ndim == 1 else widened(prediction, False),
            classes=classes,
            score=score,
            probability=None if self.probability is None else widened(self.probability, 0.0),
            sets=None if self.sets is None else widened(self.sets, False),
        )

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, rows: slice | Ints) -> "Outputs":
        prediction = self.prediction
        return Outputs(
            prediction=tuple(prediction[row] for row in np.arange(len(self))[rows])
            if isinstance(prediction, tuple)
            else prediction[rows],
            classes=self.classes,
            names=self.names,
            **{name: it[rows] for name in _OPTIONAL if (it := getattr(self, name)) is not None},
        )

    def numbers(self) -> dict[str, Floats]:
        """The columns of `predict`'s frame that are floats."""
        found: dict[str, Floats] = {}
        is_amounts = self.classes is None and getattr(self.prediction, "dtype", None) == np.float64
        for name in ("prediction", *_NUMBERS)[not is_amounts :]:
            if (values := getattr(self, name)) is not None and values.ndim == 1:
                found[name] = values
            elif values is not None and (
                labels := self.names or (self.classes and self.classes.labels)
            ):
                require_table(len(values), len(labels), 8, "predict")
                found |= zip((f"{name}_{label}" for label in labels), values.T, strict=True)
        return found

    def to_frame(self) -> pl.DataFrame:
        """The frame that `predict` returns."""
        numbers = self.numbers()
        if self.names is None:
            first = self._prediction_series()
            numbers.pop("prediction", None)
        else:
            first = pl.Series(name := next(iter(numbers)), numbers.pop(name).copy())
        columns = np.array([*numbers.values()], np.float64).reshape(len(numbers), len(self))
        frame = frame_of(first, [*numbers], columns)
        if self.sets is None or self.classes is None:
            return frame
        return frame.hstack([self.classes.series("set", self.sets)])

    def _prediction_series(self) -> pl.Series:
        if isinstance(self.prediction, tuple):
            return structured_series("prediction", self.prediction)
        if self.classes is None:
            return pl.Series("prediction", self.prediction.copy())
        return self.classes.series("prediction", self.prediction)


def structured_series(name: str, outputs: Sequence[Any]) -> pl.Series:
    """Lists, if every output is a tuple or list of plain values of one type, so that the column can
    be written; otherwise Python objects."""
    if outputs and all(type(output) in (tuple, list) for output in outputs):
        kinds = {type(item) for output in outputs for item in output}
        if len(kinds) == 1 and (kind := _PLAIN_TYPES.get(kinds.pop())):
            with contextlib.suppress(OverflowError, TypeError):
                return pl.Series(name, [*map(list, outputs)], pl.List(kind))
    return pl.Series(name, outputs, dtype=pl.Object)


def frame_of(prediction: pl.Series, names: Sequence[str], columns: Floats) -> pl.DataFrame:
    """A frame that takes `columns` over, which are one for each name. A Series costs microseconds
    to make, and that is most of a small prediction."""
    frame, count = prediction.to_frame(), columns.shape[1]
    if not names:
        return frame
    if 0 < count <= (len(names) - _TURNED_FROM) // _COLUMNS_PER_ROW and forks.polars_has_threads():
        rows = frame_of(pl.Series("", columns[:, 0]), [*map(str, range(1, count))], columns.T[1:])
        return rows.transpose(column_names=names).insert_column(0, prediction)
    whole = pl.Series(columns.ravel())
    others = [whole.slice(at * count, count).alias(name) for at, name in enumerate(names)]
    return frame.hstack(others, in_place=True)


def same_output(a: Any, b: Any) -> bool:
    """Equality that looks into arrays, and takes a list for the tuple of the same items."""
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_output, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same_output(a[key], b[key]) for key in a)
    return bool(a == b)
