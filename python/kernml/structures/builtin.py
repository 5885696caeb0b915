"""The structures that run wholly in Rust, and learn their size from the data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from kernml import checks
from kernml._core import require_memory
from kernml._core.structured import Native, swapped_pairs
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.objects import Objects
from kernml.data.targets import as_label_sets
from kernml.outputs import Outputs
from kernml.structures import examples as layouts
from kernml.structures.examples import Examples
from kernml.structures.protocol import ALL_FORMS, DEFAULT_FORMS
from kernml.values import Floats, Ints, Label, Value, spec


class BuiltIn(Value, ABC):
    """What `StructuredSVM` needs to hand a structure to the core, and to read its answers."""

    forms: ClassVar[frozenset[tuple[str, str]]] = ALL_FORMS
    intercept: bool

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError(
                f"{cls.__name__}: built-in structures run in Rust, where a subclass's methods "
                "would have no effect; write a Structure of your own instead"
            )

    def validate(self) -> None:
        checks.one_of(self, "intercept", (False, True))

    @property
    def name(self) -> str:
        return type(self).__name__

    def examples(self, data: Dataset, with_target: bool, keep_objects: bool) -> Examples:
        return layouts.single(data, keep_objects)

    def truths(self, examples: Examples) -> tuple[Classes | None, Floats]:
        """The classes, and the target as the core takes it."""
        labels = examples.data.labels(self.name)
        return labels.classes, labels.codes.astype(np.float64)

    def example_weights(self, examples: Examples) -> Floats:
        return examples.example_weights(self.name)

    @abstractmethod
    def native(self, classes: Classes | None) -> Native: ...

    @abstractmethod
    def outputs(self, found: Floats, scores: Floats, classes: Classes | None) -> Outputs:
        """One for each row, from the core's predictions and the rows' scores."""

    def shown(self, numbers: Floats, classes: Classes | None) -> Any:
        # An example's output as users write it.
        return _labels(numbers, classes)

    def split(self, numbers: Floats, starts: Ints, classes: Classes | None) -> list[Any]:
        # The outputs whose numbers are the runs between `starts`.
        return [self.shown(numbers[low:high], classes) for low, high in pairwise(starts.tolist())]

    @abstractmethod
    def loss(self, truth: Any, guess: Any) -> float: ...

    def loss_of_each(self, data: Dataset, guesses: Sequence[Any]) -> Floats:
        # Where each row of `data` is a whole example.
        return np.array(list(map(self.loss, data.target_objects(self.name), guesses)))

    @abstractmethod
    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        """A loss for each row, whose weighted mean is the mean loss of an example."""


def _known(classes: Classes | None) -> Classes:
    if classes is None:
        raise ValueError("StructuredModel: the structure needs classes, and there are none")
    return classes


def _labels(numbers: Any, classes: Classes | None) -> list[Label]:
    return list(map(_known(classes).labels.__getitem__, np.asarray(numbers, np.int64).tolist()))


def _mistakes(truths: Any, guesses: Any) -> Floats:
    return np.array([truth != guess for truth, guess in zip(truths, guesses, strict=True)], float)


@spec
class Multiclass(BuiltIn):
    """One class for each row, by Crammer and Singer's joint problem.

    `costs` maps `(truth, guess)` to that mistake's loss; any other costs 1. With `intercept`, each
    class has a constant, penalised like its other weights.
    """

    costs: Mapping[tuple[Label, Label], float] | None = None
    intercept: bool = False

    def validate(self) -> None:
        super().validate()
        if self.costs is not None:
            checks.instance(self, "costs", Mapping, "a mapping of (truth, guess) to a loss")
        for pair, cost in (self.costs or {}).items():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(f"Multiclass: a key of costs must be (truth, guess), got {pair!r}")
            checks.non_negative(checks.Arguments("Multiclass", cost=cost), "cost")
            if pair[0] == pair[1] and cost:
                raise ValueError(f"Multiclass: a right guess must cost 0, got {cost} for {pair!r}")

    def loss(self, truth: Label, guess: Label) -> float:
        return float((self.costs or {}).get((truth, guess), truth != guess))

    def native(self, classes: Classes | None) -> Native:
        labels = _known(classes).labels
        if not self.costs:
            return Native.multiclass(len(labels), None)
        # A fold may lack a class, but costs that meet no class at all are misspelt.
        if not any(truth in labels and guess in labels for truth, guess in self.costs):
            raise ValueError(
                f"Multiclass: costs names no pair of the classes {labels!r:.80}, "
                f"only such as {next(iter(self.costs))!r}"
            )
        require_memory(16 * len(labels) ** 2, f"Multiclass: the costs of {len(labels):,} classes")
        losses, codes = 1 - np.eye(len(labels)), {label: code for code, label in enumerate(labels)}
        for (truth, guess), cost in self.costs.items():
            if truth in codes and guess in codes:
                losses[codes[truth], codes[guess]] = cost
        return Native.multiclass(len(labels), losses.ravel())

    def outputs(self, found: Floats, scores: Floats, classes: Classes | None) -> Outputs:
        if len(classes := _known(classes)) == 2:
            scores = scores[:, classes.positive_code] - scores[:, 1 - classes.positive_code]
        return Outputs.from_scores(classes, scores)

    def shown(self, numbers: Floats, classes: Classes | None) -> Any:
        return _labels(numbers, classes)[0]

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        return self.loss_of_each(data, _labels(outputs.prediction, outputs.classes))


@spec
class MultiLabel(BuiltIn):
    """A set of labels for each row, with the number of wrong labels as loss.

    With `pairs`, each two labels have a weight for occurring together, and every set is tried, so
    there may be at most 20 labels. With `intercept`, each label has a penalised constant.
    """

    pairs: bool = False
    intercept: bool = True

    def validate(self) -> None:
        super().validate()
        checks.one_of(self, "pairs", (False, True))

    def loss(self, truth: Any, guess: Any) -> float:
        return float(len(set(truth) ^ set(guess)))

    def truths(self, examples: Examples) -> tuple[Classes | None, Floats]:
        # The table, its floats, and the core's copy of those.
        sets = as_label_sets(examples.data.target, examples.data.weights, self.name, 1 + 8 + 8)
        return sets.classes, sets.members.astype(np.float64).ravel()

    def native(self, classes: Classes | None) -> Native:
        return Native.multilabel(len(_known(classes)), self.pairs)

    def outputs(self, found: Floats, scores: Floats, classes: Classes | None) -> Outputs:
        # With pairs, a label's own score does not decide it.
        members = found.reshape(scores.shape) > 0
        return Outputs(prediction=members, classes=classes, score=None if self.pairs else scores)

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        guesses = _known(outputs.classes).series("", np.asarray(outputs.prediction)).to_list()
        return self.loss_of_each(data, guesses)


@spec
class Tagging(BuiltIn):
    """A tag for each token of a sentence, by Viterbi, with the number of wrong tags as loss.

    Each tag has a weight for each feature of its token, and for each tag that may follow it. Data
    is `objects` of tokens × features matrices, or a dataset whose groups are the sentences. With
    `intercept`, each tag has a penalised constant.
    """

    intercept: bool = False

    def loss(self, truth: Any, guess: Any) -> float:
        return float(_mistakes(truth, guess).sum())

    def examples(self, data: Dataset, with_target: bool, keep_objects: bool) -> Examples:
        if isinstance(data.rows, Objects):
            return layouts.nested(data, self.name, with_target)
        if data.groups is None:
            raise ValueError(
                "Tagging needs to know the sentences: give groups= to dataset() (qid in a file), "
                "or objects() with a matrix for each; model.decode(x) tags a single one"
            )
        return layouts.grouped(data, self.name)

    def native(self, classes: Classes | None) -> Native:
        return Native.tagging(len(_known(classes)))

    def outputs(self, found: Floats, scores: Floats, classes: Classes | None) -> Outputs:
        return Outputs(prediction=found.astype(np.int64), classes=classes)

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        truths = data.target_objects(self.name)
        wrong = _mistakes(truths, _labels(outputs.prediction, outputs.classes))
        if data.weights is not None and not data.weights.any():
            return wrong
        sentences = layouts.grouped(data, self.name).example_weights(self.name).sum()
        return wrong * float(data.row_weights(self.name).sum() / sentences)


@spec
class Ranking(BuiltIn):
    """The order of each query's documents, with the number of swapped pairs as loss.

    The target is a relevance, higher first, and a prediction is a score. Data is a dataset whose
    groups are the queries (without groups, all rows are one query), where a pair weighs the product
    of its rows' weights; or `objects` of documents × features matrices.
    """

    forms = DEFAULT_FORMS
    intercept = False

    def loss(self, truth: Any, guess: Any) -> float:
        truths = np.column_stack([np.asarray(truth, float), np.ones(len(truth))]).ravel()
        return float(swapped_pairs(truths, np.asarray(guess, float), np.array([0, len(truth)]))[0])

    def examples(self, data: Dataset, with_target: bool, keep_objects: bool) -> Examples:
        if isinstance(data.rows, Objects):
            return layouts.nested(data, self.name, with_target)
        return layouts.grouped(data, self.name)

    def _graded(self, examples: Examples) -> Floats:
        data = examples.data
        weighted = data.weights is not None and not examples.nested
        weights = np.asarray(data.weights) if weighted else np.ones(len(data))
        return np.column_stack([data.values(self.name), weights])

    def truths(self, examples: Examples) -> tuple[Classes | None, Floats]:
        graded = self._graded(examples)
        if (graded[:, 0] == graded[examples.starts[examples.owners()], 0]).all():
            raise ValueError(
                "Ranking: no query has two documents of different relevance, so there is no "
                "order to learn; a query is the rows of one group"
            )
        return None, graded.ravel()

    def example_weights(self, examples: Examples) -> Floats:
        return super().example_weights(examples) if examples.nested else np.ones(len(examples))

    def native(self, classes: Classes | None) -> Native:
        return Native.ranking()

    def outputs(self, found: Floats, scores: Floats, classes: Classes | None) -> Outputs:
        return Outputs(prediction=found)

    def shown(self, numbers: Floats, classes: Classes | None) -> Any:
        return numbers.copy()

    def losses(self, data: Dataset, outputs: Outputs) -> Floats:
        queries = layouts.grouped(data, self.name)
        graded, owners = self._graded(queries), queries.owners()
        scores = np.asarray(outputs.prediction)
        scores = scores if queries.order is None else scores[queries.order]
        swapped = swapped_pairs(graded.ravel(), scores, queries.starts)
        weights = np.bincount(owners, graded[:, 1])
        present = weights > 0
        swapped[present] *= weights.sum() / (weights[present] * present.sum())
        return queries.restored(swapped[owners])
