"""What a dataset says about itself."""

import html
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.checks import listed
from kernml.data.magnitude import mean_and_deviation
from kernml.data.per_row import PerRow, as_list
from kernml.data.rows import without_zero_weights
from kernml.data.table import coded_columns
from kernml.data.targets import classes_of, is_multi_label
from kernml.data.vectors import Columns, by_columns
from kernml.run import running
from kernml.values import Floats, Label, Value, walk

_SHOWN = 6


class KnownValues:
    """Each column's values that are not null or NaN, in the rows that have weight."""

    def __init__(self, matrix: Matrix, weights: Floats) -> None:
        matrix, self._weights, _ = without_zero_weights(matrix, weights)
        self._dense = None if matrix.is_sparse else by_columns(matrix)
        if matrix.is_sparse:
            starts, columns, values = matrix.to_sparse()
            order = np.argsort(columns, kind="stable")
            self._values = values[order]
            self._rows = np.repeat(np.arange(len(matrix)), np.diff(starts))[order]
            self._starts = np.searchsorted(columns[order], np.arange(matrix.width + 1))

    def column(self, column: int) -> tuple[Floats, Floats, int]:
        """The values, their weights, and how many are missing. Absent entries are one zero."""
        if self._dense is not None:
            values, weights = self._dense[column], self._weights
        else:
            span = slice(self._starts[column], self._starts[column + 1])
            values, weights = self._values[span], self._weights[self._rows[span]]
            if len(values) < len(self._weights):
                values = np.append(values, 0.0)
                weights = np.append(weights, self._weights.sum() - weights.sum())
        known = ~np.isnan(values)
        return values[known], weights[known], int(len(known) - known.sum())


def describe(rows: Columns, weights: Floats) -> pl.DataFrame:
    with running("describe") as run:
        mean, std, low, high = rows.matrix.moments(weights, run)
    width, coded = rows.features.width, coded_columns(rows)
    missing, categories = np.zeros(width, np.int64), np.full(width, np.nan)
    types = ["number"] * width
    lost = ~np.isfinite(mean) | ~np.isfinite(std) | ((std == 0) & (low < high))
    awkward = sorted({*np.flatnonzero(lost).tolist(), *coded})
    known = KnownValues(rows.matrix.columns(np.array(awkward, np.int64)), weights)
    for at, column in enumerate(awkward):
        values, shares, missing[column] = known.column(at)
        mean[column] = std[column] = low[column] = high[column] = np.nan
        if column in coded:
            text = coded[column].dtype == pl.String
            types[column] = "category" if text else str(coded[column].dtype)
            categories[column] = len(np.unique(values)) if text else np.nan
        elif len(values):
            with np.errstate(invalid="ignore", over="ignore"):
                mean[column], std[column] = mean_and_deviation(values, shares)
            low[column], high[column] = values.min(), values.max()
    names = pl.Series(rows.features.all_names(), dtype=pl.String)
    numbers = {"mean": mean, "std": std, "min": low, "max": high}
    columns = {"feature": names, "type": types, "missing": missing, **numbers}
    counts = pl.Series(categories, nan_to_null=True).cast(pl.Int64)
    return pl.DataFrame({**columns, "categories": counts}, nan_to_null=True)


def bytes_of(value: Value) -> int:
    """About how much memory a record's contents take."""

    def own(item: Any) -> int:
        if isinstance(item, Matrix):
            return (12 if item.is_sparse else 8) * item.entries
        if isinstance(item, pl.Series):
            return int(item.estimated_size())
        return item.nbytes if isinstance(item, np.ndarray) else object.__sizeof__(item)

    return sum(len(it) if isinstance(it, str) else own(it) for it in walk(value, object))


def of_target(target: PerRow, positive: Label | None) -> str:
    if (classes := classes_of(target)) is None:
        return "Python objects"
    if is_multi_label(target):
        return f"lists of {len(classes):,} labels: {listed(classes)}"
    if len(classes) > 2 * _SHOWN and not isinstance(classes[0], str):
        return f"{len(classes):,} different numbers from {classes[0]:g} to {classes[-1]:g}"
    counts = Counter(as_list(target))
    shown = [f"{label!r:.40} ({counts[label]:,})" for label in classes[:_SHOWN]]
    shown += ["..."] * (len(classes) > _SHOWN)
    if missing := len(target) - sum(counts[label] for label in classes):
        shown.append(f"missing ({missing:,})")
    named = "" if positive is None else f"; positive {positive!r}"
    return f"{len(classes):,} class{'es' * (len(classes) != 1)}: {', '.join(shown)}{named}"


def as_text(title: str, lines: dict[str, str]) -> str:
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in lines.items())])


def as_html(title: str, lines: dict[str, str]) -> str:
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    rows = (
        f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>"
        for name, text in lines.items()
    )
    return f"<div><strong>{html.escape(title)}</strong><table>{''.join(rows)}</table></div>"
