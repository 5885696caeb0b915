"""What a fit is asked, apart from its structure, and what it hands to the core."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernml._core.structured import Vector
from kernml.kernels.base import Kernel
from kernml.structures.protocol import Constraint
from kernml.values import Floats, Ints, Value, record


@record
class StructuredDual(Value):
    """A fit's slacks and multipliers. Examples of weight 0 are counted, and have neither."""

    slacks: Floats
    examples: Ints
    """The example of each active constraint, in order."""
    shares: Floats
    """Each active constraint's multiplier over its example's cost."""
    multipliers: Floats
    losses: Floats
    special_slacks: Floats
    special_shares: Floats
    special_multipliers: Floats

    def validate(self) -> None:
        active = (self.examples, self.shares, self.multipliers, self.losses)
        special = (self.special_slacks, self.special_shares, self.special_multipliers)
        if any(len({part.shape for part in parts}) > 1 for parts in (active, special)):
            raise ValueError("StructuredModel: its constraints and multipliers differ in number")

    def among(self, numbers: Ints) -> tuple[Ints, Ints]:
        """The active constraints whose examples are in `numbers`, and those examples' places."""
        active = np.flatnonzero(np.isin(self.examples, numbers))
        return active, numbers.searchsorted(self.examples[active])


@dataclass(frozen=True)
class Settings:
    form: tuple[str, str]
    """The rescaling and the slack."""
    solver: str | None
    tol: float | None
    costs: list[float]
    """Of each example's slack, then of the special constraints' slacks."""
    examples: int
    special: list[tuple[int, Vector, float, float]]
    """Each special constraint's slack, vector, bound and share of the slack's cost."""

    def dual(self, solved: Any, numbers: Ints, count: int) -> StructuredDual:
        """The solution, for examples that were the `numbers` of `count`."""
        costs, slacks = np.array(self.costs), np.zeros(count)
        slacks[numbers] = solved["slacks"][: self.examples]
        special = np.array([block for block, *_ in self.special], np.int64)
        return StructuredDual(
            slacks=slacks,
            examples=numbers[solved["examples"]],
            shares=solved["shares"],
            multipliers=solved["shares"] * costs[solved["examples"]],
            losses=solved["losses"],
            special_slacks=solved["slacks"][special],
            special_shares=solved["special_shares"],
            special_multipliers=solved["special_shares"] * costs[special],
        )


@dataclass(frozen=True)
class Problem:
    C: float
    form: tuple[str, str]
    kernel: Kernel
    constraints: Sequence[Constraint]
    solver: str | None
    tol: float | None
    earlier: StructuredDual | None
    """To start from."""

    def settings(self, weights: Floats, vector: Callable[[Any], Vector]) -> Settings:
        """For examples of these positive weights. `vector` reads a constraint's `a`."""
        costs = [self.C * weight for weight in weights.tolist()]
        shares = [0.0] * len(self.constraints)
        if self.earlier is not None and len(self.earlier.special_shares) == len(shares):
            shares = self.earlier.special_shares.tolist()
        named: dict[Hashable, int] = {}
        special = []
        for number, constraint in enumerate(self.constraints):
            block, cost = len(costs), self.C * constraint.cost
            if constraint.slack is not None:
                block = named.setdefault(constraint.slack, block)
            if block == len(costs):
                costs.append(cost)
            elif costs[block] != cost:
                raise ValueError(
                    f"StructuredSVM: the constraints that share the slack {constraint.slack!r} "
                    f"need one cost, got {costs[block] / self.C:g} and {constraint.cost:g}"
                )
            try:
                special.append((block, vector(constraint.a), constraint.at_least, shares[number]))
            except (TypeError, ValueError) as error:
                raise type(error)(f"StructuredSVM: in constraint {number}, {error}") from None
        return Settings(self.form, self.solver, self.tol, costs, len(weights), special)
