"""A many-class model made of two-class members."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Generic, get_args

import numpy as np

from kernml import checks
from kernml._core import svm
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes, require_table
from kernml.data.rows import Rows, numbered_as
from kernml.learners.expansion import Expansion
from kernml.learners.knn import against_rest, untied
from kernml.learners.linear.model import AGAINST_REST, probabilities
from kernml.learners.svm.models import SVMModel
from kernml.meta.wrappers.base import Form, class_scores
from kernml.meta.wrappers.probabilities import of_labels, of_pairs
from kernml.outputs import Outputs
from kernml.predictor import Predictor
from kernml.protocol import M, Model
from kernml.run import Run
from kernml.scores import ClassScores
from kernml.values import Floats, prepared, record

_BATCH_VALUES = 1 << 22


def part_count(owner: Any) -> int:
    """How many parts the `form` and `classes` of a model call for."""
    checks.one_of(owner, "form", get_args(Form))
    count = len(owner.classes)
    return {"two": 1, "pairs": count * (count - 1) // 2}.get(owner.form, count)


@record
class AlwaysTrue(Model[ClassScores]):
    """The member for a label that every training row has."""

    task = "classification"

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        sure = np.tile([0.0, 1.0], (len(data), 1))
        return Outputs.from_scores(Classes(labels=(False, True)), sure[:, 1], sure)


@record
class MembersModel(Model[ClassScores], Generic[M]):
    """What `OneVsRest` and `OneVsOne` learn."""

    members: tuple[M, ...]
    """One for each class, or for each pair in the order (0, 1), (0, 2) … (1, 2) …; with only two
    classes, one."""
    classes: Classes
    form: Form
    shared: Expansion | None = field(default=None, repr=False)
    """Kernel members' scores as one sum, in which each support vector is evaluated once."""

    def validate(self) -> None:
        count = part_count(self)
        sizes = {len(self.members), count if self.shared is None else len(self.shared.intercepts)}
        if sizes != {count} or not all(isinstance(member, Model) for member in self.members):
            raise ValueError(f"MembersModel: expected {count} models as members")

    task = "classification"

    @property
    def convergence(self) -> Convergence:
        return Convergence.merged(member.convergence for member in self.members)

    def facts(self) -> Mapping[str, Any]:
        if self.form == "two":
            return self.members[0].facts()
        return {} if self.shared is None else {"support_vectors": len(self.shared.rows)}

    @prepared
    def _stacked(self) -> tuple[Predictor, bool] | None:
        """Linear members' scores as one product, and whether those are log-odds."""
        if self.shared is not None or (first := self.members[0]._predictor) is None:
            return None
        steps = []
        for one in (member._predictor for member in self.members):
            if one is None or one.affine is None or one.machines or one.features != first.features:
                return None
            is_plain = one.affine.sources is None and not one.affine.shift.any()
            is_plain &= one.classes is not None and one.classes.positive_code == 1
            if not is_plain or one.has_probabilities != first.has_probabilities:
                return None
            steps.append(one.affine)
        weights = np.hstack([step.factors for step in steps])
        intercepts = np.concatenate([step.offsets for step in steps])
        return Predictor.linear(first.features, weights, intercepts), first.has_probabilities

    @prepared
    def _predictor(self) -> Predictor | None:
        if self.form == "two":
            return self.members[0]._predictor
        sums, are_odds = self._stacked or (self.shared and self.shared.predictor, False)
        if not sums or are_odds or self.form == "labels":
            return None
        return replace(sums, classes=self.classes, votes=self.form == "pairs")

    def outputs(self, data: Dataset, run: Run) -> Outputs:
        if self.form == "two":
            return self.members[0].outputs(data, run)
        if self._predictor and (outputs := self._predictor.outputs(data, run)) is not None:
            return outputs
        if self.form == "classes" and (vote := against_rest(self.members, self.classes)):
            # The members' scores cannot tell which of two tied classes is nearer.
            outputs = vote.outputs(data, run)
            return replace(outputs, score=2 * np.asarray(outputs.score) - 1)
        count = min(-(-len(data) * len(self.members) // _BATCH_VALUES), len(data))
        if count < 2:
            return self._combined(data, run)
        require_table(len(data), len(self.classes), 24, "predict")
        parts = []
        for number, rows in enumerate(np.array_split(np.arange(len(data)), count)):
            with numbered_as(rows, len(data)):
                parts.append(self._combined(data.take(rows), run.step(number, count)))
        return Outputs.joined(parts)

    def _combined(self, data: Dataset, run: Run) -> Outputs:
        outputs = combined(self.classes, self.form, *self._decision_values(data, run))
        if self.form != "pairs":
            return outputs
        return untied(outputs, self.members, data, run.part(1, 1))

    def pair_scores(self, data: Dataset, run: Run) -> Floats | None:
        return self._decision_values(data, run)[0] if self.form == "pairs" else None

    def _decision_values(self, data: Dataset, run: Run) -> tuple[Floats, Floats | None]:
        if self.shared is not None:
            return self.shared.values(data.rows, "SVM", run), None
        require_table(len(data), len(self.members), 24, "predict")
        if self._stacked and (found := self._stacked[0].aligned_outputs(data, run)) is not None:
            scores = np.asarray(found.prediction).reshape(len(data), len(self.members))
            if not self._stacked[1]:
                return scores, None
            return scores, probabilities(scores.ravel(), AGAINST_REST)[:, 1].reshape(scores.shape)
        steps = (run.step(number, len(self.members)) for number in range(len(self.members)))
        return decision_values([member.outputs(data, next(steps)) for member in self.members])

    def __repr__(self) -> str:
        if self.form == "two":
            return f"<model of two classes, with one member: {self.members[0]!r}>"
        each = {"pairs": "pair of classes", "classes": "class", "labels": "label"}[self.form]
        return f"<{len(self.members):,} members, one for each {each}, such as {self.members[0]!r}>"


def decision_values(outputs: Sequence[Outputs]) -> tuple[Floats, Floats | None]:
    """Rows by members: the score of each one's later class, and its probability if all have one."""
    scores = np.hstack([class_scores(part) for part in outputs])
    found = [part.probability[:, 1] for part in outputs if part.probability is not None]
    return scores, np.column_stack(found) if len(found) == len(outputs) else None


def combined(classes: Classes, form: Form, scores: Floats, later: Floats | None) -> Outputs:
    """The outputs for the members' `decision_values`."""
    if form == "labels":
        return of_labels(classes, scores, later)
    if form == "pairs" and later is not None:
        return of_pairs(classes, later)
    if form == "pairs":
        votes = svm.class_scores(scores.astype(np.float64, copy=False), len(classes))
        return Outputs.from_scores(classes, votes)
    if later is not None:
        later = np.where(later.any(axis=1, keepdims=True), later, 1.0)
        later = later / later.sum(axis=1, keepdims=True)
    return Outputs.from_scores(classes, scores, later)


def merged_expansion(members: Sequence[Model[Any]], rows: Rows, run: Run) -> Expansion | None:
    """One expansion for SVMs with one kernel, whose `support` are numbers of `rows`."""
    machines = [member for member in members if isinstance(member, SVMModel)]
    if len(machines) < len(members) or len({machine.kernel for machine in machines}) > 1:
        return None
    numbers = np.concatenate([machine.support for machine in machines])
    support, counts = np.unique(numbers, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    owners = np.repeat(np.arange(len(machines)), [len(machine.support) for machine in machines])
    values = np.concatenate([machine.coefficients for machine in machines])
    starts = np.append(0, np.cumsum(counts))
    return Expansion(
        kernel=machines[0].kernel,
        rows=rows.validated("SVM").take(support).detached(run),
        coefficients=Matrix.sparse(len(machines), starts, owners[order], values[order]),
        intercepts=np.array([machine.intercept for machine in machines]),
        error=machines[0].expansion.error,
    )
