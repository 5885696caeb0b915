"""What a user writes to define an output space, and what their functions are given."""

from collections.abc import Hashable
from dataclasses import field
from typing import Any, NamedTuple, Protocol, TypeVar

from kernml import checks
from kernml.values import Floats, Value, record

X_contra = TypeVar("X_contra", contravariant=True)
Y = TypeVar("Y")

DEFAULT_FORMS = frozenset({("margin", "l1")})
ALL_FORMS = frozenset({("margin", "l1"), ("margin", "l2"), ("slack", "l1"), ("slack", "l2")})


class Term(NamedTuple):
    """One part of a joint feature vector under a kernel: `factor` times the image of `vector`.

    Two lists of terms have the product Σ factor · factor · kernel(vector, vector), over the pairs
    of equal `kernel_id`. `vector` is an array, a dict, a sparse row, a string, or for a `Custom`
    kernel any value.
    """

    vector: Any
    factor: float = 1.0
    kernel_id: Hashable = 0


class Scorer(Protocol):
    """The current model, as `decode` and `most_violated` see it. It is valid during that call."""

    @property
    def rescaling(self) -> str:
        """Of the form in force: "margin" or "slack"."""

    @property
    def slack(self) -> str:
        """Of the form in force: "l1" or "l2"."""

    @property
    def weights(self) -> Floats:
        """The weight vector of a linear model, read-only."""

    def __call__(self, psi: Any, /) -> float:
        """The model's value of a joint feature vector or a list of terms, under any kernel."""

    def violation(self, y: Any, /) -> float:
        """In `most_violated`, what it must maximise: the slack that the output `y` needs."""


class Structure(Protocol[X_contra, Y]):
    """An output space. Any object with these members will do; it need not inherit from this.

    Three more are optional. `loss(truth, guess)` is 0 for equal outputs and never negative, and by
    default 0 or 1. `prepare(data)` returns the structure sized for a fold's training data.
    `forms` lists the `(rescaling, slack)` pairs that `most_violated` is right for, by default
    only `("margin", "l1")`.
    """

    @property
    def dimension(self) -> int:
        """The length of a joint feature vector. Terms need none."""

    def features(self, x: X_contra, y: Y) -> Any:
        """Ψ(x, y): an array, a sparse row, a dict of feature numbers, or a list of `Term`s."""

    def decode(self, score: Scorer, x: X_contra) -> Y:
        """The output with the highest score."""

    def most_violated(self, score: Scorer, x: X_contra, truth: Y) -> Y | None:
        """The output with the highest `score.violation`: by default, the highest loss + score."""


@record
class Constraint(Value):
    """The special constraint w·a ≥ `at_least` − ξ, whose slack ξ costs `cost` times C.

    `a` takes any form that `features` may return. Constraints with equal `slack` names share one ξ.
    """

    a: Any = field(kw_only=False)
    at_least: float = field(kw_only=False)
    cost: float = field(default=1.0, kw_only=False)
    slack: Hashable = field(default=None, kw_only=False)

    def __post_init__(self) -> None:
        if hasattr(self.a, "tocoo"):
            self.__dict__["a"] = sparse_items(self.a)
        super().__post_init__()

    def validate(self) -> None:
        checks.finite(self, "at_least")
        checks.positive(self, "cost")
        checks.instance(self, "slack", Hashable, "a name such as a string or a number")

    def __hash__(self) -> int:
        return hash((self.at_least, self.cost, self.slack))


def sparse_items(vector: Any) -> dict[int, float]:
    """A scipy sparse vector's positions and values. A matrix is read row by row."""
    cells = vector.tocoo(copy=True)
    cells.sum_duplicates()
    places = cells.row.astype("int64") * cells.shape[-1] + cells.col
    return dict(zip(places.tolist(), cells.data.tolist(), strict=True))
