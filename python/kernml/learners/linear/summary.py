"""Standard errors of an unpenalised logistic model, and what stands in their way."""

import itertools
import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.checks import listed
from kernml.data.labels import Classes
from kernml.data.vectors import Features, Vectors
from kernml.linalg import blocks, eigenpairs, gram, product
from kernml.run import Run
from kernml.values import Floats, Ints, Value, record

MOST_TERMS = 2000
_INTERCEPT = "intercept"
_CERTAIN = 1e-9
"""The solver drives separated rows' other probabilities well below this."""
_DEPENDENT = 1e-11
"""An eigenvalue of a correlation matrix below this is rounding."""
_SEPARABLE = (
    "the classes are separable, wholly or in part, so some coefficients grow without bound; "
    "use a penalty, or drop the features that give the class away"
)


@record
class Inference(Value):
    """The standard errors of a logistic model's coefficients, or why there are none."""

    errors: Floats | None = None
    """A row for each class but the first: the features', then any intercept's."""
    obstacle: str | None = None

    @property
    def is_separable(self) -> bool:
        return self.obstacle == _SEPARABLE

    def frame(self, parameters: Floats, features: Features, classes: Classes) -> pl.DataFrame:
        if self.errors is None:
            raise ValueError(f"Logistic: there is no summary, since {self.obstacle}")
        contrasts = parameters if len(parameters) == 1 else parameters[1:] - parameters[0]
        order = np.roll(np.arange(self.errors.shape[1]), self.errors.shape[1] - features.width)
        names = (*features.all_names(), _INTERCEPT)
        values, errors = contrasts[:, order].ravel(), self.errors[:, order].ravel()
        reach = NormalDist().inv_cdf(0.975) * errors
        frame = pl.DataFrame(
            {
                "term": [names[term] for term in order] * len(contrasts),
                "coefficient": values,
                "standard_error": errors,
                "z": values / errors,
                "p": [math.erfc(abs(z) / math.sqrt(2)) for z in values / errors],
                "lower": values - reach,
                "upper": values + reach,
            }
        )
        if len(classes) == 2:
            return frame
        codes = np.repeat(np.arange(1, len(classes)), len(order))
        return frame.insert_column(0, classes.series("class", codes))


def inferred(
    rows: object, weights: Floats, codes: Ints, fitted: Floats, intercept: bool, run: Run
) -> Inference:
    """From the training rows, their classes and their fitted probabilities (rows by classes)."""
    classes = fitted.shape[1]
    if (fitted[np.arange(len(codes)), codes] > 0.5 + _CERTAIN).all():
        return Inference(obstacle=_SEPARABLE)
    if not isinstance(rows, Vectors):
        return Inference(obstacle="the features did not fit in memory_mb")
    if (rows.features.width + intercept) * (classes - 1) > MOST_TERMS:
        return Inference(obstacle=f"the model has more than {MOST_TERMS:,} coefficients")
    terms = _Terms(rows.matrix, intercept, run)
    dependent = _null_space(terms.products(weights, terms.centre(weights)), run)
    if (fitted < _CERTAIN).any():
        # The classes are separated if the doubtful rows leave open more than all rows do.
        doubtful = fitted >= _CERTAIN
        information, _ = terms.information(weights, doubtful / doubtful.sum(axis=1, keepdims=True))
        if _null_space(information, run).shape[1] > (classes - 1) * dependent.shape[1]:
            return Inference(obstacle=_SEPARABLE)
    if dependent.size:
        involved = np.flatnonzero(np.abs(dependent[: rows.features.width]).max(axis=1) > 1e-5)
        names = listed([rows.features.name(column) for column in involved.tolist()])
        return Inference(
            obstacle=f"features are collinear or constant ({names}), so their coefficients are "
            "not determined; drop one from each dependent set, or use a penalty"
        )
    information, centre = terms.information(weights, fitted)
    scale = information.diagonal()[:, None] ** -0.5
    values, vectors = eigenpairs(information * scale * scale.T, run)
    # Classes by terms by eigenvalues: the covariance is this times its own transpose.
    factor = (vectors * scale / np.sqrt(np.abs(values))).reshape(
        classes - 1, terms.count, len(values)
    )
    for own in factor if intercept else ():
        # From the intercept at the centre back to the one at zero.
        own[-1] -= product(centre, own[:-1], run)
    return Inference(errors=np.sqrt((factor**2).sum(axis=2)))


@dataclass(frozen=True)
class _Terms:
    """The features, centred if there is an intercept, and then the intercept's ones."""

    matrix: Matrix
    intercept: bool
    run: Run

    @property
    def count(self) -> int:
        return self.matrix.width + self.intercept

    def span(self, number: int) -> slice:
        return slice(number * self.count, (number + 1) * self.count)

    def centre(self, weights: Floats) -> Floats:
        if self.intercept and weights.any():
            return self.matrix.moments(weights, self.run)[0]
        return np.zeros(self.matrix.width)

    def products(self, weights: Floats, centre: Floats) -> Floats:
        total = np.zeros((self.count, self.count))
        for span in blocks(len(weights), self.count, self.run):
            rows = np.arange(span.start, span.stop)
            block = np.ones((len(rows), self.count))
            np.subtract(self.matrix.take(rows).to_dense(), centre, block[:, : self.matrix.width])
            total += gram(block, self.run, weights[span])
        return total

    def information(self, weights: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """Fisher's matrix for each class against the first, and the centre that it is about."""
        classes = fitted.shape[1]
        centre = self.centre(weights * (1 - fitted.max(axis=1)))
        total = np.zeros((classes * self.count, classes * self.count))
        for a, b in itertools.combinations(range(classes), 2):
            pair = self.products(weights * fitted[:, a] * fitted[:, b], centre)
            for first, second in ((self.span(a), self.span(b)), (self.span(b), self.span(a))):
                total[first, first] += pair
                total[first, second] -= pair
        return total[self.count :, self.count :], centre


def _null_space(products: Floats, run: Run) -> Floats:
    """A column for each linear dependence among the terms, whatever their units."""
    lengths = np.sqrt(np.diag(products))
    lengths[lengths == 0] = 1
    return eigenpairs(products / np.outer(lengths, lengths), run, lambda x: x < _DEPENDENT)[1]
