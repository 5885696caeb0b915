"""A model as a polars expression."""

from typing import Any, Unpack

import polars as pl

from kernml.data.meeting import listed
from kernml.protocol import Model
from kernml.run import RunOptions


def expr(
    model: Model[Any],
    *,
    column: str = "prediction",
    features: Any = None,
    **options: Unpack[RunOptions],
) -> pl.Expr:
    """One of `predict`'s columns as an expression, for eager, lazy and streaming queries.

    `features` (names or a selector) limits the columns that the model is shown, by default all.
    """
    if not isinstance(model, Model):
        raise TypeError(f"expr: expected a model from fit(learner, data), got {model!r:.60}")
    options.setdefault("progress", False)

    def predicted(rows: pl.Series) -> pl.Series:
        frame = model(rows.struct.unnest(), **options)
        if column not in frame.columns:
            raise ValueError(f"expr: the model has no {column!r}, only {listed(frame.columns, 12)}")
        return frame[column]

    def planned(rows: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        # Left to find the type itself, polars would show the model made-up rows.
        result = predicted(pl.Series(dtype=dtype)).dtype
        return rows.map_batches(predicted, result, is_elementwise=True)

    return (
        pl.struct(pl.all() if features is None else features).pipe_with_dtype(planned).alias(column)
    )
