"""Structured learners in every verb, stopped, resumed and saved."""

import dataclasses
import os
import pickle
import signal
import threading
import time

import numpy as np
import polars as pl
import pytest

import kernml as km
from kernml.structures import Multiclass, MultiLabel, Ranking, Tagging
from structured.spaces import SOLVERS, Listed, Ordinal, OrdinalTerms, classes, fitted, sentences

X, Y = classes(30)
XS, YS = sentences(12)
GROUPS = np.arange(30) // 3
CASES = {
    "hooks": (Ordinal(), km.objects(X, target=Y), {}),
    "hooks on vectors": (Ordinal(), km.dataset(X, target=Y), {}),
    "terms": (OrdinalTerms(), km.objects(X, target=Y), {"kernel": km.Gaussian()}),
    "multiclass": (Multiclass(costs={(0, 1): 2}), km.dataset(X, target=Y), {}),
    "kernel": (Multiclass(), km.dataset(X, target=Y), {"kernel": km.Gaussian()}),
    "tagging": (Tagging(), km.objects(XS, target=YS), {}),
    "tagging groups": (Tagging(), km.dataset(X, target=Y, groups=GROUPS), {}),
    "ranking": (Ranking(), km.dataset(X, target=Y, groups=GROUPS), {}),
    "multilabel": (MultiLabel(), km.dataset(X, target=[[y, 3][: 1 + y % 2] for y in Y]), {}),
}


@pytest.fixture(params=CASES)
def case(request):
    structure, data, settings = CASES[request.param]
    return km.StructuredSVM(structure, **settings), data


def predictions(model, data):
    return [np.asarray(it).tolist() for it in km.predict(model, data)["prediction"].to_list()]


def test_cross_validate_select_save_and_load(case, tmp_path):
    learner, data = case
    grid = [dataclasses.replace(learner, C=C) for C in (0.01, 1)]
    results = [km.cross_validate(candidate, data, folds=3) for candidate in grid]
    losses = [result.scores.loss for result in results]
    best = km.select(grid, data, folds=3)
    assert best.trials["mean"].to_list() == pytest.approx(losses)
    assert best.best == grid[np.argmin(losses)]
    assert "loss" in repr(results[0])
    assert len(results[0].predictions) == len(data)
    assert results[0].log["oracle_calls"].min() > 0
    hooks = {"structure": learner.structure} if isinstance(learner.structure, Listed) else {}
    for model in (best, best.model):
        km.save(model, tmp_path / "model")
        loaded = km.load(tmp_path / "model", **hooks)
        assert loaded == model
        assert predictions(loaded, data) == predictions(model, data)
    km.save(results[0], tmp_path / "result")
    assert km.load(tmp_path / "result").scores == results[0].scores


def test_repeatable_whatever_the_threads(case):
    learner, data = case
    model = km.fit(learner, data, threads=1)
    assert model == km.fit(learner, data, threads=3) == pickle.loads(pickle.dumps(model))
    assert hash(learner) == hash(dataclasses.replace(learner))
    assert "active constraints" in repr(model)
    assert len(model.active_constraints) == len(model.multipliers) > 0


def test_the_parallel_oracle_gives_the_same_bits():
    xs, ys = sentences(600, tags=9, width=20)
    learner = km.StructuredSVM(Tagging(), C=0.1, solver="n_slack", tol=0.05)
    data = km.objects(xs, target=ys)
    assert km.fit(learner, data, threads=1) == km.fit(learner, data, threads=4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_warm_start_saves_calls_and_changes_no_answer(case, solver):
    learner, data = case
    learner = dataclasses.replace(learner, solver=solver, tol=1e-5)
    model = km.fit(learner, data)
    assert km.fit(learner, data, start=model).oracle_calls <= 2 * len(model.slacks)
    other, part = dataclasses.replace(learner, C=3), data.take(np.arange(len(data))[:2:-1])
    for rows in (data, part):
        warm = km.fit(other, rows, start=model).convergence.objective
        assert warm == pytest.approx(km.fit(other, rows).convergence.objective, rel=2e-5)


class Slow(Ordinal):
    def most_violated(self, score, x, truth):
        time.sleep(0.02)
        return super().most_violated(score, x, truth)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_time_limit_cuts_into_a_pass(solver):
    data = km.objects(X, target=Y)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.fit(km.StructuredSVM(Slow(), solver=solver), data, time_limit=0.05)
    assert model.oracle_calls < 30
    assert model.convergence.gap == 1
    resumed = km.fit(km.StructuredSVM(Ordinal(), solver=solver), data, start=model)
    assert resumed.convergence.converged


def hard_problem():
    x, y = classes(4000, 100, 12)
    data = km.dataset(x + 30, target=np.random.default_rng(0).permutation(y))
    return km.StructuredSVM(Multiclass(), C=1e4, tol=1e-9), data


def test_progress_rises_and_a_stopped_fit_has_a_true_gap():
    seen = []
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.fit(*hard_problem(), time_limit=0.3, progress=seen.append)
    fractions = [progress.fraction for progress in seen]
    assert len(fractions) > 1
    assert fractions == sorted(fractions)
    objective = model.weights @ model.weights / 2 + 1e4 * model.slacks.sum()
    assert model.convergence.objective == pytest.approx(objective)


def test_ctrl_c():
    learner, data = hard_problem()
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        km.fit(learner, data, time_limit=30)
    assert fitted(Multiclass(), km.dataset(X, target=Y)).convergence.converged


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.filterwarnings("ignore::kernml.ConvergenceWarning")
def test_an_unreachable_tolerance_ends(solver):
    model = fitted(Multiclass(), km.dataset(X, target=Y), tol=1e-300, solver=solver)
    assert model.convergence.stop in ("precision", "converged")
    assert model.convergence.gap < 1e-10


class Words(Listed):
    """Tags a word, with a vocabulary that `prepare` learns in place."""

    def prepare(self, data):
        self.known = {word: place for place, word in enumerate(sorted(set(data.rows.items)))}
        self.dimension = 2 * len(self.known)
        return self

    def outputs(self, x):
        return [("noun",), ("verb",)]

    def features(self, x, y):
        return {2 * self.known[x] + (y == ("verb",)): 1} if x in self.known else {}


WORDS = km.objects(["dog", "runs", "cat", "sits"], target=[("noun",), ("verb",)] * 2)


def test_prepare_sees_only_the_training_rows_of_positive_weight():
    structure = Words()
    data, folds = WORDS.with_weights([1, 1, 1, 0]), [([0, 1, 3], [2]), ([1, 2], [0])]
    result = km.cross_validate(km.StructuredSVM(structure), data, folds=folds, keep_models=True)
    assert [list(it.structure.known) for it in result.models] == [["dog", "runs"], ["cat", "runs"]]
    assert not vars(structure)


def test_load_restores_what_prepare_learned(tmp_path):
    model = fitted(Words(), WORDS)
    km.save(model, tmp_path / "model")
    loaded = km.load(tmp_path / "model", structure=Words())
    assert loaded(["sits", "cat"])["prediction"].to_list() == [["verb"], ["noun"]]
    assert loaded.active_constraints["output"].to_list() == [("verb",), ("noun",)] * 2
    assert km.fit(km.StructuredSVM(Words()), WORDS, start=loaded).oracle_calls == 4
    with pytest.raises(ValueError, match=r"structure=Words\(\.\.\.\)"):
        km.load(tmp_path / "model").decode("dog")


@pytest.mark.parametrize(
    "written", [str, lambda y: [y, y], lambda y: {"y": y}, lambda y: np.full(2, y), lambda y: {y}]
)
def test_outputs_of_any_kind_come_back_as_they_are(written, tmp_path):
    kinds = [repr(written(y)) for y in range(3)]

    class Written(Listed):
        dimension = 6

        def outputs(self, x):
            return map(written, range(3))

        def features(self, x, y):
            return Ordinal().features(x, kinds.index(repr(y)))

    data = km.objects(X, target=[written(y) for y in Y.tolist()])
    km.save(fitted(Written(), data, tol=0.01), tmp_path / "model")
    model = km.load(tmp_path / "model", structure=Written())
    assert set(map(repr, model(data)["prediction"].to_list())) == set(kinds)
    assert set(map(repr, model.active_constraints["output"])) == set(kinds)
    result = km.evaluate(model, data)
    assert 0 < result.scores.loss == pytest.approx(1 - result.scores.accuracy)
    assert len(result.predictions) == 30


def test_no_rows_give_no_predictions(case):
    learner, data = case
    assert km.predict(km.fit(learner, data), data.take([])).height == 0


def test_load_refuses_another_dimension(tmp_path):
    km.save(fitted(Ordinal(), km.objects(X, target=Y)), tmp_path / "model")
    with pytest.raises(ValueError, match="dimension 6, but the structure 9"):
        km.load(tmp_path / "model", structure=Ordinal(3))


@pytest.mark.parametrize("structure", [Ordinal(), Multiclass()])
def test_features_meet_by_name_in_a_chain(structure):
    frame = pl.DataFrame({"a": X[:, 0], "b": 100 * X[:, 1], "y": Y})
    data, learner = km.dataset(frame, target="y"), km.StructuredSVM(structure, tol=0.1)
    for spec in (learner, km.chain(km.Standardize(), learner)):
        model = km.fit(spec, data)
        guesses = predictions(model, frame.select("y", "b", "a"))
        assert guesses == predictions(model, data)
        loss = np.mean(list(map(structure.loss, Y, guesses)))
        assert km.evaluate(model, data).scores.loss == pytest.approx(loss)
