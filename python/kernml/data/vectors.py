"""Rows of numbers."""

from typing import Self

from kernml._core import kernel
from kernml._core.storage import Matrix
from kernml.data.rows import Rows
from kernml.run import Run
from kernml.values import Floats, Ints, Value, record


@record
class Features(Value):
    """Which feature each column of a matrix is. Models keep one, to meet new rows by name."""

    width: int
    names: tuple[str, ...] | None = None

    def name(self, column: int) -> str:
        """A column's name, or its position if it has none."""
        return str(column) if self.names is None else self.names[column]

    def take(self, columns: Ints) -> "Features":
        """The features of the given columns."""
        names = None if self.names is None else tuple(self.names[column] for column in columns)
        return Features(width=len(columns), names=names)

    def align(self, rows: Rows, who: str, keep_unseen: bool = False) -> Matrix:
        """New rows as finite numbers in these columns. With `keep_unseen`, features of a sparse
        file that these lack follow as further columns, since they count in a distance."""
        vectors = numeric(rows, who)
        if vectors.features != self:
            raise ValueError(f"{who}: expected {self.width} features")
        return vectors.matrix


@record
class Vectors(Rows):
    """Dense or sparse rows of numbers."""

    matrix: Matrix
    features: Features

    @property
    def kind(self) -> str:
        return "vectors"

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Ints) -> Self:
        return type(self)(matrix=self.matrix.take(rows), features=self.features)

    def usable(self, who: str) -> Self:
        if found := self.matrix.first_non_finite():
            row, column, value = found
            raise ValueError(f"{who}: row {row} of column {self.features.name(column)} is {value}")
        return self

    def detached(self, run: Run) -> Self:
        return type(self)(matrix=self.matrix.detached(run), features=self.features)

    def products(self, right: Rows | None, run: Run) -> kernel.Source:
        other = None if right is None else numeric(right, "Linear").matrix
        return kernel.between_vectors("product", self.matrix, other, run)

    def squared_norms(self, run: Run) -> Floats:
        return kernel.squared_norms(self.matrix)

    def meet(self, rows: Rows, who: str) -> "Vectors":
        matrix = self.features.align(rows, who, keep_unseen=True)
        return Vectors(matrix=matrix, features=Features(width=matrix.width))


def numeric(rows: Rows, who: str) -> Vectors:
    """`rows` as finite numbers, or an error that names `who` and what is in the way."""
    usable = rows.usable(who)
    if not isinstance(usable, Vectors):
        raise TypeError(f"{who} needs vectors, got {rows.kind}")
    return usable
