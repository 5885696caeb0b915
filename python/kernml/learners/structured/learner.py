"""The structural SVM's recipe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from typing import Any, Literal, Self

from kernml import checks
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.kernels.base import Kernel
from kernml.kernels.standard import Linear
from kernml.learners.structured import hooked, native
from kernml.learners.structured.hooks import HOOKS, lacking_hooks
from kernml.learners.structured.model import StructuredModel
from kernml.learners.structured.problem import Problem
from kernml.protocol import Learner
from kernml.run import Run
from kernml.scores import StructuredScores
from kernml.structures.builtin import BuiltIn
from kernml.structures.protocol import ALL_FORMS, DEFAULT_FORMS, Constraint, Structure
from kernml.values import record

_BY_REFERENCE = {"by_reference": True}
_SECONDS_PER_ROW = 2e-6
"""To hand in and free the working sets."""
_LEAST_GRACE = 0.2


def check_hooks(structure: Any, who: str) -> None:
    if isinstance(structure, type):
        raise TypeError(f"{who}: got the class {structure.__name__}; call it to make a structure")
    if lacking := lacking_hooks(structure):
        raise TypeError(
            f"{who}: structure must be one of km.structures or have the methods "
            f"{', '.join(HOOKS)}, but {structure!r:.60} lacks {', '.join(lacking)}"
        )


def forms_of(structure: Any) -> list[tuple[str, str]]:
    given = getattr(structure, "forms", DEFAULT_FORMS)
    forms: list[Any] = [tuple(form) for form in given]
    if not forms or not ALL_FORMS.issuperset(forms):
        raise ValueError(
            f"{type(structure).__name__}: forms must hold some of {sorted(ALL_FORMS)}, "
            f"got {given!r:.80}"
        )
    return sorted(forms)


@record
class StructuredSVM(Learner[StructuredModel, StructuredScores]):
    """A large-margin learner for any output space: it minimises ½‖w‖² + C·Σξ (or C·Σξ²).

    `structure` is one of `km.structures` or your own `Structure`. `rescaling` and `slack` choose
    the form, which must be among the structure's `forms`. `constraints` is a list of `Constraint`,
    or a function that makes one from the training data. `solver=None` chooses one. A given `tol`
    bounds the duality gap, relative to the objective; by default the fit goes on until the gap is
    also small beside the scores.
    """

    structure: Structure[Any, Any] | BuiltIn = field(kw_only=False, metadata=_BY_REFERENCE)
    C: float = 1.0
    rescaling: Literal["margin", "slack"] = "margin"
    slack: Literal["l1", "l2"] = "l1"
    kernel: Kernel = field(default_factory=Linear)
    constraints: Sequence[Constraint] | Callable[[Dataset], Iterable[Constraint]] = field(
        default=(), metadata=_BY_REFERENCE
    )
    solver: Literal["frank_wolfe", "n_slack", "one_slack"] | None = None
    tol: float | None = None

    task = "structured"

    def validate(self) -> None:
        checks.positive(self, "C")
        if self.tol is not None:
            checks.number(self, "tol", "above 0 and below 1", lambda tol: 0 < tol < 1)
        checks.one_of(self, "rescaling", ("margin", "slack"))
        checks.one_of(self, "slack", ("l1", "l2"))
        checks.one_of(self, "solver", (None, "frank_wolfe", "n_slack", "one_slack"))
        checks.instance(self, "kernel", Kernel, "a kernel such as Gaussian()")
        # A file holds None in place of a user's functions.
        if self.constraints is not None and not callable(self.constraints):
            self.__dict__["constraints"] = _listed(self.constraints)
        if self.structure is None:
            return
        if not isinstance(self.structure, BuiltIn):
            check_hooks(self.structure, "StructuredSVM")
        if (self.rescaling, self.slack) not in (forms := forms_of(self.structure)):
            raise ValueError(
                f"StructuredSVM: rescaling={self.rescaling!r} with slack={self.slack!r} is not "
                f"among the forms of {type(self.structure).__name__}, {forms}; a structure lists "
                "in `forms` those that its most_violated maximises"
            )

    def __hash__(self) -> int:
        # A user's structure need not be hashable.
        return hash((type(self.structure), self.C, self.rescaling, self.slack, self.kernel))

    def with_structure(self, structure: Any) -> Self:
        """For `load`, which gives a saved learner its hooks again."""
        return replace(self, structure=structure) if self.structure is None else self

    def fit(self, data: Dataset, run: Run, start: Any = None) -> StructuredModel:
        if self.structure is None or self.constraints is None:
            lacking = "structure" if self.structure is None else "constraints"
            raise ValueError(f"StructuredSVM: {lacking} is None; a file holds no user's functions")
        if start is not None and not isinstance(start, StructuredModel):
            raise TypeError(
                f"StructuredSVM: start must be a structured model, got {type(start).__name__}"
            )
        constraints = self.constraints(data) if callable(self.constraints) else self.constraints
        dual, earlier = (None, None) if start is None else (start.dual, start.decoder)
        form, listed = (self.rescaling, self.slack), _listed(constraints)
        problem = Problem(self.C, form, self.kernel, listed, self.solver, self.tol, dual)
        # The core measures a stopped fit's gap for up to a tenth of the time that it has run.
        gap_seconds = max((run.limits()[2] or 0.0) / 11 - _LEAST_GRACE, 0.0)
        run = run.keeping_back(gap_seconds + _SECONDS_PER_ROW * len(data))
        route: Any = native if isinstance(self.structure, BuiltIn) else hooked
        decoder, dual, solved = route.fit(self.structure, problem, data, earlier, run)
        return StructuredModel(
            decoder=decoder,
            dual=dual,
            ending=Convergence.of(solved["convergence"]),
            solver=solved["solver"],
            oracle_calls=solved["oracle_calls"],
        )


def _listed(constraints: object) -> tuple[Constraint, ...]:
    listed = tuple(constraints) if isinstance(constraints, Iterable) else None
    if listed is None or not all(isinstance(item, Constraint) for item in listed):
        raise TypeError(
            "StructuredSVM: constraints must be a list of Constraint, or a function of the "
            f"training data that returns one, got {constraints!r:.60}"
        )
    return listed
