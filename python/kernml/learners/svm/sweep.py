"""All the folds and candidates of a search as one plan: rows are encoded once, kernel values are
shared, and each fold walks its settings from the previous solution."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.data.labels import Classes
from kernml.data.per_row import taken
from kernml.kernels import Kernel
from kernml.learners.svm.base import K, KernelMachine
from kernml.learners.svm.requests import Examples, Fit, Request
from kernml.learners.svm.solving import class_order, solve
from kernml.outputs import Outputs
from kernml.protocol import Outcome, S
from kernml.run import Run
from kernml.splits import Splits
from kernml.values import Ints

Machine = KernelMachine[Any, Any]

_ROWS_IN_HAND = 1 << 22
"""Folds are planned in batches of at most this many training rows in all."""
_LEAST_LEFT_OUT = 8


@dataclass
class _Candidate:
    learner: Machine
    folds: list[tuple[Fit, Classes | None]] = field(default_factory=list)
    places: list[Ints] = field(default_factory=list)
    """In leave-one-out, which of the tested rows each of `folds` scores."""
    models: list[Any] = field(default_factory=list)
    error: Exception | None = None


class SweptMachine(KernelMachine[K, S]):
    """A kernel machine whose searches run as one plan."""

    def family(self) -> Hashable:
        return self.formulation

    def strand(self) -> Hashable:
        return self.kernel, self.weighting()

    @classmethod
    def sweep(
        cls, learners: Sequence[Self], data: Dataset, splits: Splits, run: Run, keep_models: bool
    ) -> Sequence[Outcome | Exception]:
        started = time.perf_counter()
        plan = _Plan(learners, data, splits, keep_models)
        if not plan.leave_out(run):
            size = max(_ROWS_IN_HAND // (len(data) * len(plan.strands)), 1)
            firsts = range(0, len(splits), size)
            for number, first in enumerate(firsts):
                folds = range(len(splits))[first : first + size]
                plan.solve_folds(folds, run.step(number, len(firsts)))
        # Fits that share their work have no time of their own.
        seconds = ((time.perf_counter() - started) / (len(learners) * len(splits)),) * len(splits)
        return [one.error or _outcome(one, seconds) for one in plan.candidates]

    def sweep_shuffles(
        self, data: Dataset, splits: Splits, orders: Sequence[Ints], run: Run
    ) -> Sequence[Outcome] | None:
        """All the shuffles of all the folds are solved on one kernel."""
        rows, requests = data.rows.validated(type(self).__name__), []
        whole = self.examples(data)
        is_plain = whole.classes is not None and data.weights is None and self.weighting() is None
        shuffled = whole.target[np.array(orders)] if is_plain else None
        for train, test in splits:
            run.check()
            own = data.take(train)
            kernel = self.fitted_kernel(rows.take(train), own.weights, run)
            first = None
            for number, order in enumerate(orders):
                target = None if shuffled is None else shuffled[number, train]
                if first and target is not None and np.array_equal(np.sort(target), first[1]):
                    # The same classes in another order need no checks again.
                    request = first[0]._replace(examples=first[0].examples._replace(target=target))
                else:
                    examples = self.examples(own.with_target(taken(data.target, order[train])))
                    request = self.request(kernel, examples._replace(rows=train[examples.rows]))
                    request = request._replace(test=test, keeps_machines=False)
                    if target is not None and examples.classes == whole.classes:
                        first = request, np.sort(target)
                requests.append(request)
        paths = solve(requests, rows, run, lambda: np.arange(len(rows)))
        folds = [(path[0], it.examples.classes) for path, it in zip(paths, requests, strict=True)]
        seconds = (0.0,) * len(splits)
        return [
            _outcome(_Candidate(self, folds[at :: len(orders)]), seconds)
            for at in range(len(orders))
        ]


class _Plan:
    def __init__(
        self, learners: Sequence[Machine], data: Dataset, splits: Splits, keep_models: bool
    ) -> None:
        self.data, self.splits, self.keep_models = data, splits, keep_models
        self.rows = data.rows.validated(type(learners[0]).__name__)
        self.candidates = [_Candidate(learner) for learner in learners]
        strands: dict[Hashable, list[_Candidate]] = defaultdict(list)
        for candidate in sorted(self.candidates, key=_place_on_path):
            strands[candidate.learner.strand()].append(candidate)
        self.strands = list(strands.values())
        self.order = _layout(data, splits, learners[0].task == "classification")
        self.places = np.argsort(self.order)

    def leave_out(self, run: Run) -> bool:
        """Solves every fold from one full fit, if each leaves out one row and all can be."""
        splits = self.splits
        is_one_by_one = splits.trains is None and (np.diff(splits.starts) == 1).all()
        if self.keep_models or len(splits) < _LEAST_LEFT_OUT or not is_one_by_one:
            return False
        everything, tested = np.arange(len(self.data)), splits.test_rows
        requests, askers = [], []
        for strand in self.strands:
            learner = strand[0].learner
            if learner.kernel.learns:
                return False
            plain = learner.examples(self.data)
            each = [one.learner.spreads_without(plain, tested) for one in strand]
            if any(spreads is None for spreads in each):
                return False
            examples = self._laid_out(plain, everything)
            kernel = learner.fitted_kernel(self.rows, self.data.weights, run)
            # Without one row a target has one of a few spreads, and each needs its own full fit.
            paths: dict[tuple[float, bytes], list[_Candidate]] = defaultdict(list)
            for one, spreads in zip(strand, each, strict=True):
                assert spreads is not None
                for spread in np.unique(spreads) if _is_able(one, examples) else ():
                    paths[float(spread), np.flatnonzero(spreads == spread).tobytes()].append(one)
            for (spread, key), able in paths.items():
                places = np.frombuffer(key, np.int64)
                own = examples._replace(spread=spread)
                request = self._request(able, kernel, own, tested[places])
                requests.append(request._replace(leaves_out=True))
                askers.append((able, places))
        found = solve(requests, self.rows, run, lambda: self.order)
        for request, (able, places), path in zip(requests, askers, found, strict=True):
            for candidate, fit in zip(able, path, strict=True):
                candidate.folds.append((fit, request.examples.classes))
                candidate.places.append(places)
        return True

    def solve_folds(self, folds: range, run: Run) -> None:
        requests, askers = [], []
        for train, test in ((self.splits.train(at), self.splits.test(at)) for at in folds):
            run.check()
            subset, rows = self.data.take(train), self.rows.take(train)
            prepared: dict[Hashable, Examples] = {}
            for strand in self.strands:
                learner = strand[0].learner
                if learner.weighting() not in prepared:
                    prepared[learner.weighting()] = self._laid_out(learner.examples(subset), train)
                examples = prepared[learner.weighting()]
                if able := [one for one in strand if _is_able(one, examples)]:
                    kernel = learner.fitted_kernel(rows, subset.weights, run)
                    requests.append(self._request(able, kernel, examples, test))
                    askers.append((able, train))
        paths = solve(requests, self.rows, run, lambda: self.order)
        for request, (candidates, train), path in zip(requests, askers, paths, strict=True):
            for candidate, fit in zip(candidates, path, strict=True):
                candidate.folds.append((fit, request.examples.classes))
                if self.keep_models:
                    candidate.models.append(self._model(candidate, fit, request, train, run))

    def _request(
        self, able: list[_Candidate], kernel: Kernel, examples: Examples, test: Ints
    ) -> Request:
        settings = [one.learner.setting(examples.spread) for one in able]
        request = Request(able[0].learner.formulation, kernel, examples, settings)
        return request._replace(test=test, keeps_machines=self.keep_models)

    def _laid_out(self, examples: Examples, train: Ints) -> Examples:
        """A fold's examples by their numbers in the whole data, in the order of the layout."""
        rows, target, weights = train[examples.rows], examples.target, examples.weights
        order = np.argsort(self.places[rows], kind="stable")
        rows, target, weights = rows[order], target[order], weights[order]
        if self.splits.trains is not None:
            # A row that a fold takes twice is one row of twice the weight.
            firsts = np.flatnonzero(np.diff(rows, prepend=-1))
            rows, target, weights = rows[firsts], target[firsts], np.add.reduceat(weights, firsts)
        return examples._replace(rows=rows, target=target, weights=weights)

    def _model(
        self, candidate: _Candidate, fit: Fit, request: Request, train: Ints, run: Run
    ) -> Any:
        numbers = np.zeros(len(self.data), np.int64)
        numbers[train[::-1]] = np.arange(len(train))[::-1]
        order = np.argsort(numbers[fit.support])
        fit = fit._replace(support=fit.support[order], coefficients=fit.coefficients.take(order))
        return candidate.learner.model(fit, request, self.rows, numbers, run)


def _is_able(candidate: _Candidate, examples: Examples) -> bool:
    try:
        candidate.learner.check(examples)
    except ValueError as error:
        candidate.error = candidate.error or error
    return candidate.error is None


def _place_on_path(candidate: _Candidate) -> tuple[float, ...]:
    """From the most regularised setting, whose solution is the quickest, to the least."""
    setting = candidate.learner.setting(1.0)
    return -setting.epsilon, -setting.nu, setting.C, -setting.tol


def _layout(data: Dataset, splits: Splits, has_classes: bool) -> Ints:
    """The rows by class and then by fold, so that a fit's rows lie in a few long runs."""
    folds = np.full(len(data), len(splits))
    folds[splits.test_rows] = np.repeat(np.arange(len(splits)), np.diff(splits.starts))
    if not has_classes or not isinstance(data.target, np.ndarray):
        return np.argsort(folds, kind="stable")
    return np.lexsort((folds, class_order(data.target)))


def _outcome(candidate: _Candidate, seconds: tuple[float, ...]) -> Outcome:
    learner, folds = candidate.learner, candidate.folds
    classes = folds[0][1]
    if all(other == classes for _, other in folds):
        scores = np.concatenate([one.scores for one, _ in folds])
        tols = np.repeat([one.tol for one, _ in folds], [len(one.scores) for one, _ in folds])
        if len(candidate.places) > 1:
            scores = scores[np.argsort(np.concatenate(candidate.places))]
        outputs = learner.outputs_of(scores, classes, tols)
    else:
        outputs = Outputs.joined(
            [learner.outputs_of(one.scores, own, np.array(one.tol)) for one, own in folds]
        )
    counts = tuple(fit.support_count for fit, _ in folds)
    return Outcome(
        outputs=outputs,
        convergence=Convergence.merged(Convergence.of(one.convergence) for one, _ in folds),
        seconds=seconds,
        facts={"support_vectors": counts} if not candidate.places else {},
        models=tuple(candidate.models) or None,
    )
