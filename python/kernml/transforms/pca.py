"""Principal component analysis, linear or with a kernel."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Unpack

import numpy as np

from kernml import checks
from kernml._core.storage import Matrix
from kernml.affine import Affine
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.dataset import of_rows
from kernml.data.packing import without_unused_columns
from kernml.data.rows import RowError, Rows, without_zero_weights
from kernml.data.vectors import Features, Vectors
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.rounding import rounded_share
from kernml.kernels.standard import Linear
from kernml.kernels.underflow import refuse_if_all_vanished
from kernml.linalg import is_row_major
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run, RunOptions, running
from kernml.transforms import principal_axes
from kernml.transforms.selected import check_amount
from kernml.values import Floats, prepared, record, spec


@record
class Projection(FittedTransform):
    """A fitted `PCA`. Its features are `pc1`, `pc2` and so on."""

    basis: Features | Rows
    """What `directions` is over: the features, or with a kernel the training rows."""
    kernel: Kernel
    directions: Floats
    """A column for each component."""
    center: Floats
    """The features' means; with a kernel, the mean row's place along each component."""
    deviations: Floats
    """Of the training rows along each component."""
    explained_share: Floats
    """Each component's share of the training rows' total variance."""
    whiten: bool
    ending: Convergence

    def validate(self) -> None:
        count = len(self.deviations)
        size = self.basis.width if isinstance(self.basis, Features) else len(self.basis)
        centers = size if isinstance(self.basis, Features) else count
        shapes = (self.directions.shape, self.center.shape, self.explained_share.shape)
        if shapes != ((size, count), (centers,), (count,)):
            raise ValueError("Projection: the directions do not match what they are over")

    @property
    def convergence(self) -> Convergence:
        return self.ending

    @property
    def explained_variance(self) -> Floats:
        """The training rows' population variance along each component."""
        return self.deviations**2

    @property
    def components(self) -> Floats:
        """Of a linear PCA on vectors, a unit row over the features for each component."""
        if not isinstance(self.basis, Features):
            raise AttributeError(
                "components: only PCA with Linear() on vectors has directions among features; "
                f"this one has {self.kernel!r} on {self.basis.kind}"
            )
        return self.basis.unpack(self.directions.T)

    def facts(self) -> Mapping[str, Any]:
        return {"components": len(self.deviations)}

    def _affine(self) -> Affine | None:
        if not isinstance(self.basis, Features):
            return None
        with np.errstate(over="ignore"):
            factors = self.directions / self._units
        return Affine(self.basis, self.center, factors, np.zeros(len(self._units)), self._made)

    @prepared
    def _units(self) -> Floats:
        return np.where((self.deviations > 0) & self.whiten, self.deviations, 1.0)

    @prepared
    def _made(self) -> Features:
        names = tuple(f"pc{number + 1}" for number in range(len(self.deviations)))
        return Features(width=len(names), names=names)

    def _places(self, rows: Matrix | Floats, run: Run) -> Matrix:
        """Of rows in the features of `basis`."""
        directions, unit = self.directions, 1.0
        if self.whiten:
            # The reciprocal of a tiny deviation would overflow, so it is applied in two parts.
            unit = 1e-150 if self._units.min() < 1e-150 else 1.0
            directions = directions * (unit / self._units)
        return principal_axes.projected(rows, (self.center, 1 / unit), directions, run)

    def __call__(self, rows: object, **options: Unpack[RunOptions]) -> Dataset:
        basis = self.basis
        is_plain = isinstance(basis, Features) and basis.by_position and not basis.packed
        if is_plain and is_row_major(rows) and rows.shape[1] == len(self.center):
            # The array is read where it lies. What is not finite shows, and `apply` names it.
            with running("transform", **options) as run:
                places = self._places(rows, run)
            if not places.first_non_finite():
                return of_rows(Vectors(matrix=places, features=self._made))
        return super().__call__(rows, **options)

    def apply(self, data: Dataset, run: Run) -> Dataset:
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(self.basis, Features):
                places = self._places(self.basis.align(data.rows, "PCA"), run)
            else:
                sides = Sides(self.basis, self.basis.align(data.rows, "PCA"), run)
                sums = self.kernel.source(sides).weighted_sums(Matrix.dense(self.directions), run)
                places = Matrix.dense((sums - self.center) / self._units)
        if found := places.first_non_finite():
            after = " overflow 64-bit floats"
            raise RowError("PCA: the components of row", found[0], after, len(data))
        return data.with_rows(Vectors(matrix=places, features=self._made))

    def __repr__(self) -> str:
        count = len(self.deviations)
        kernel = "" if isinstance(self.kernel, Linear) else f" of {self.kernel!r}"
        return (
            f"PCA: {count:,} component{'s' * (count != 1)}{kernel}, with "
            f"{self.explained_share.sum():.1%} of the variance"
        )


@spec
class PCA(Transform[Projection]):
    """Places rows along the directions in which the training rows vary most.

    `components` is a count, a share of the variance to keep, or None for all that there are. With a
    `kernel` the directions lie in its space, on any kind of data that it takes. `whiten` gives each
    component a deviation of 1. The training row farthest along a component lies on its positive
    side. A component beyond the data's rank, or no larger than the data's rounding, is 0.
    """

    components: float | None = None
    kernel: Kernel = field(default_factory=Linear)
    whiten: bool = False

    def validate(self) -> None:
        if self.components is not None:
            check_amount(self, "components")
        checks.instance(self, "kernel", Kernel, "a kernel such as Gaussian()")
        checks.one_of(self, "whiten", (True, False))

    @property
    def reads_target(self) -> bool:
        return False

    def fit(self, data: Dataset, run: Run, start: Any = None) -> Projection:
        rows, weights = data.rows.validated("PCA"), data.row_weights("PCA")
        rows, weights, _ = without_zero_weights(rows, weights)
        shares, kernel = weights / weights.sum(), self.kernel.fitted(rows, weights, run.part(0, 0))
        basis: Features | Rows
        if isinstance(kernel, Linear) and isinstance(rows, Vectors):
            self._refuse_more_than(rows.features.width, "features")
            rows = without_unused_columns(rows)
            basis = rows.features
            axes = principal_axes.among_vectors(rows, shares, self.components, run)
        else:
            self._refuse_more_than(len(data), "rows")
            source, diagonal = kernel.source(Sides(rows, None, run)), kernel.diagonal(rows, run)
            refuse_if_all_vanished("PCA", rows, diagonal)
            rounded = rounded_share(rows, shares, run.part(0, 0))
            axes = principal_axes.in_kernel_space(
                source, diagonal, shares, rounded, self.components, run
            )
            basis = rows.detached(run.part(1, 1).without_cutoff())
        return Projection(
            basis=basis,
            kernel=kernel,
            directions=axes.directions,
            center=axes.center,
            deviations=axes.deviations,
            explained_share=axes.shares,
            whiten=self.whiten,
            ending=replace(axes.convergence, objective=float(axes.shares.sum())),
        )

    def _refuse_more_than(self, most: int, what: str) -> None:
        if (self.components or 1) > most:
            raise ValueError(
                f"PCA: components must be at most the number of {what} ({most:,}), "
                f"got {self.components}"
            )
