"""A model as a polars expression."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from kernml import forks
from kernml.checks import listed
from kernml.data.in_place import in_batches
from kernml.data.rows import RowError
from kernml.protocol import Model
from kernml.protocol.learner import inner_models, predicted
from kernml.run import Run, RunOptions, check_options, running


def expr(
    model: Model[Any],
    *,
    column: str = "prediction",
    features: Any = None,
    **options: Unpack[RunOptions],
) -> pl.Expr:
    """One of `predict`'s columns as an expression, for eager, lazy and streaming queries.

    `features` (names or a selector) limits the columns that the model is shown, by default all.
    A row with a null or NaN that the model cannot take gets a null.
    """
    if not isinstance(model, Model):
        raise TypeError(f"expr: expected a model from fit(learner, data), got {model!r:.60}")
    forks.require_polars("expr")
    options.setdefault("progress", False)
    check_options("predict", options)

    def chosen(frame: pl.DataFrame) -> pl.Series:
        if column not in frame.columns:
            raise ValueError(f"expr: the model has no {column!r}, only {listed(frame.columns, 12)}")
        return frame.get_column(column)

    def of_batch(frame: pl.DataFrame, run: Run) -> pl.Series:
        count, kept = len(frame), np.arange(len(frame))
        # polars merges filters, so the model also sees rows that an earlier one drops.
        while True:
            try:
                outputs = chosen(predicted(model, frame, run, column))
                break
            except RowError as error:
                if error.gaps is None or not len(error.gaps):
                    raise
                others = np.delete(np.arange(len(kept)), error.gaps)
                kept, frame = kept[others], frame[others]
        if outputs.dtype.is_numeric() and dtype == pl.Float64:
            outputs = outputs.cast(pl.Float64)
        if len(kept) == count:
            return outputs
        places = pl.Series([None] * count, dtype=pl.Int64)
        return outputs.gather(places.scatter(kept, np.arange(len(kept))) if len(kept) else places)

    def of_rows(rows: pl.Series) -> pl.Series:
        if not len(rows) and dtype is not None:
            return pl.Series(column, [], dtype)
        frame = rows.struct.unnest()
        with running("predict", **options) as run:
            predictor = model._predictor
            if predictor and (whole := predictor.frame(frame, run, column)) is not None:
                return chosen(whole)
            parts = in_batches(of_batch, frame, run)
        return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=False)

    # Left to find the type itself, polars would show the model made-up rows.
    dtype: pl.DataType | None = model._predictor.dtype(column) if model._predictor else None
    if dtype is None:
        blank = _of_no_rows(model, options)
        dtype = _usual_type(model, column, options) if blank is None else chosen(blank).dtype
    rows = pl.struct(pl.all() if features is None else features)
    return rows.map_batches(of_rows, dtype, is_elementwise=True).alias(column)


def _of_no_rows(model: Model[Any], options: RunOptions) -> pl.DataFrame | None:
    try:
        return model(np.empty((0, 0)), **options)
    except (MemoryError, TimeoutError):
        raise
    except Exception:
        # A user's own step, or a wrapped estimator, may need rows or its columns.
        return None


def _usual_type(model: Model[Any], column: str, options: RunOptions) -> pl.DataType | None:
    """The column's type, by the task or by a chain's last model. None if only rows can tell."""
    if column != "prediction" or model.task == "regression":
        return pl.Float64()
    if model.task == "one_class":
        return pl.Boolean()
    for inner in inner_models(model):
        if (blank := _of_no_rows(inner, options)) is not None:
            return blank.schema[column]
    return None
