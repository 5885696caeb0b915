from typing import Any, Self, TypeAlias, final, type_check_only

from typing_extensions import TypedDict

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.learners.structured.native import TrainingSet
from kernml.learners.structured.problem import Settings
from kernml.run import Run
from kernml.values import Floats, Ints

__all__ = [
    "Native",
    "Tables",
    "Vector",
    "fit_explicit",
    "fit_terms",
    "swapped_pairs",
    "violation",
]

_Answer: TypeAlias = tuple[Any, float, Vector, Vector]

@type_check_only
class Solved(TypedDict):
    """A fit's report. The last three keys are there only for the fits that have such weights."""

    convergence: tuple[str, float, int, float]
    solver: str
    slacks: Floats
    examples: Ints
    shares: Floats
    losses: Floats
    outputs: Any
    special_shares: Floats
    oracle_calls: int
    misses: tuple[int, int, float]
    direct: Floats
    feature_weights: Floats
    terms: tuple[Ints, Ints, Floats]

@final
class Vector:
    """Joint features, checked and without their zeros."""

    @staticmethod
    def dense(values: Floats) -> Vector: ...
    @staticmethod
    def sparse(values: dict[Any, Any], dimension: int) -> Vector: ...
    @staticmethod
    def of_terms(terms: list[tuple[int, int, float]]) -> Vector:
        """From rows, ids and factors."""
    def dot(self, weights: Floats) -> float: ...
    def digest(self) -> int: ...

@final
class Tables:
    """A kernel expansion while it is being fitted."""

    def __new__(cls) -> Self: ...
    def score(self, row: int, id: int) -> float | None:
        """None if the solver has not met this row or id."""
    def coefficients(self, id: int) -> Floats: ...

@final
class Native:
    """A built-in structure of a known size."""

    @staticmethod
    def multiclass(classes: int, losses: Floats | None) -> Native: ...
    @staticmethod
    def tagging(tags: int) -> Native: ...
    @staticmethod
    def multilabel(labels: int, pairs: bool) -> Native: ...
    @staticmethod
    def ranking() -> Native: ...
    @property
    def direct_count(self) -> int:
        """How many weights belong to no feature, intercepts aside."""
    def fit_linear(
        self, settings: Settings, training: TrainingSet, rows: Matrix, run: Run
    ) -> Solved: ...
    def fit_kernel(
        self, settings: Settings, training: TrainingSet, source: Source, run: Run
    ) -> Solved: ...
    def predict(self, scores: Floats, starts: Ints, direct: Floats, run: Run) -> Floats: ...

def fit_explicit(
    settings: Settings,
    oracle: object,
    known: list[tuple[int, _Answer, float]],
    weights: Floats,
    run: Run,
) -> Solved:
    """Calls `oracle.ask(example)` with `weights`, zero at first, kept up to date."""

def fit_terms(
    settings: Settings,
    oracle: object,
    known: list[tuple[int, _Answer, float]],
    tables: Tables,
    rows: int,
    run: Run,
) -> Solved:
    """Calls `oracle.ask(example)` and `oracle.kernel_row(row)`."""

def violation(rescaling: str, slack: str, loss: float, lead: float) -> float: ...
def swapped_pairs(truths: Floats, scores: Floats, starts: Ints) -> Floats:
    """For each query, from each row's relevance and weight in turn."""
