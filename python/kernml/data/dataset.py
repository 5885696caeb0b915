"""The immutable dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernml._core.storage import Matrix
from kernml.data.labels import Classes, Labels
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors
from kernml.values import Floats, Label, Value, record


@record
class Dataset(Value):
    """Rows, and what is known about each."""

    rows: Rows
    target: Any = None
    ids: Any = None
    weights: Floats | None = None
    groups: Any = None
    positive: Label | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> "Dataset":
        rows = np.asarray(rows, np.int64)
        columns = {
            name: column[rows]
            for name in ("target", "ids", "weights", "groups")
            if (column := getattr(self, name)) is not None
        }
        return replace(self, rows=self.rows.take(rows), **columns)

    def with_rows(self, rows: Rows) -> "Dataset":
        """The same rows, described anew."""
        return replace(self, rows=rows)

    def with_target(self, target: Any, positive: Label | None = None) -> "Dataset":
        return replace(self, target=np.asarray(target), positive=positive)

    def with_weights(self, weights: Any) -> "Dataset":
        return replace(self, weights=np.asarray(weights, np.float64))

    def row_weights(self, who: str) -> Floats:
        """A weight for each row, or an error if no row has any."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def labels(self, who: str, at_least: int = 2) -> Labels:
        """The target as classes, or an error if there is none or it has too few."""
        weighted = self.target if self.weights is None else self.target[self.weights > 0]
        labels = np.unique(weighted)
        if len(labels) < at_least:
            raise ValueError(f"{who} needs at least {at_least} classes, got {len(labels)}")
        codes = np.minimum(np.searchsorted(labels, self.target), len(labels) - 1)
        classes = Classes(labels=tuple(labels.tolist()), positive=self.positive)
        return Labels(classes=classes, codes=np.where(labels[codes] == self.target, codes, -1))

    def values(self, who: str) -> Floats:
        """The target as finite numbers, or an error."""
        return np.asarray(self.target, np.float64)


def of_rows(
    rows: Rows,
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Label | None = None,
) -> Dataset:
    """A dataset over any kind of rows, from per-row values as users give them."""
    columns = {"target": target, "ids": ids, "groups": groups}
    given = {name: np.asarray(column) for name, column in columns.items() if column is not None}
    weights = None if weights is None else np.asarray(weights, np.float64)
    return Dataset(rows=rows, weights=weights, positive=positive, **given)


def dataset(x: Any, **columns: Any) -> Dataset:
    """A dataset from an array or a scipy sparse matrix."""
    if hasattr(x, "tocsr"):
        x = x.tocsr().sorted_indices()
        starts, at = x.indptr.astype(np.int64), x.indices.astype(np.int64)
        matrix = Matrix.sparse(x.shape[1], starts, at, x.data.astype(np.float64))
    else:
        matrix = Matrix.dense(np.asarray(x, np.float64))
    return of_rows(Vectors(matrix=matrix, features=Features(width=matrix.width)), **columns)


def as_dataset(rows: object) -> Dataset:
    return rows if isinstance(rows, Dataset) else dataset(rows)
