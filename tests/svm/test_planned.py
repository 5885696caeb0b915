"""Searches that share work agree with independent fits."""

import dataclasses

import numpy as np
import pytest

import kernml as km
import kkt
from kernml.learners.sharing import shared_sources
from kernml.run import running
from kernml.selection.folds import as_folds, make_splits
from kernml.selection.planner import sweep


def drawn(classes, rows=450, width=70, **columns):
    """Wide enough that a search stores the distances."""
    random = np.random.default_rng(classes)
    x = random.normal(size=(rows, width))
    x[:, 3:] /= 8
    values = x[:, 0] + x[:, 1] * x[:, 2] + 0.3 * random.normal(size=rows)
    if classes:
        values = np.searchsorted(np.quantile(values, np.arange(1, classes) / classes), values)
    return km.dataset(x, target=values, weights=random.integers(0, 4, rows), **columns)


def numbers(outputs):
    return outputs.prediction if outputs.score is None else outputs.score


def planned(learners, data, folds, keep_models=False, **options):
    splits = make_splits(as_folds(folds, "test"), data, learners[0].task)
    with running("test", **options) as run:
        return splits, sweep(learners, data, splits, run, keep_models)


def independent(learner, data, splits):
    with running("test") as run:
        models = [(km.fit(learner, data.take(train)), data.take(test)) for train, test in splits]
        return np.concatenate([numbers(model.outputs(test, run)) for model, test in models])


KERNELS = [km.Gaussian(gamma=0.1), km.Gaussian(gamma=0.5), km.Gaussian(), km.Polynomial(gamma=0.1)]
GRIDS = {
    "two classes": (2, km.SVM, "C", (10, 0.1, 1, 1000)),
    "many classes": (4, km.SVM, "C", (0.3, 30)),
    "nu": (3, km.NuSVM, "nu", (0.3, 0.5)),
    "regression": (0, km.SVR, "C", (0.1, 1, 10)),
    "tubes": (0, km.SVR, "epsilon", (0, 0.3)),
    "nu regression": (0, km.NuSVR, "C", (0.1, 3)),
    "one class": (0, km.OneClassSVM, "nu", (0.11, 0.43)),
}


@pytest.mark.parametrize("memory_mb", [None, 0.5])
@pytest.mark.parametrize("grid", GRIDS)
def test_a_grid_agrees_with_independent_fits(grid, memory_mb):
    classes, kind, name, values = GRIDS[grid]
    data = drawn(classes)
    learners = [kind(kernel=k, tol=1e-6, **{name: value}) for k in KERNELS for value in values]
    splits, outcomes = planned(learners, data, 3, memory_mb=memory_mb)
    for learner, outcome in zip(learners, outcomes, strict=True):
        assert outcome.convergence.converged
        expected = independent(learner, data, splits)
        np.testing.assert_allclose(numbers(outcome.outputs), expected, atol=2e-4)


def test_every_fit_of_a_search_is_certified():
    data = drawn(2, rows=900, positive=0)
    learners = [km.SVM(C=C, kernel=k) for k in KERNELS for C in (0.1, 10, 1e3, 1e5)]
    splits, outcomes = planned(learners, data, 3, keep_models=True)
    for learner, outcome in zip(learners, outcomes, strict=True):
        for model, (train, _) in zip(outcome.models, splits, strict=True):
            fold = data.take(train)
            fitted = km.gram(model.kernel, fold, fold.take(model.support)) @ model.coefficients
            signs = 1.0 - 2 * fold.target
            assert (
                kkt.classifier_violation(model, fitted, signs, learner.C * fold.weights) <= 1.5e-3
            )


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("C", [0.001, 5])
def test_leave_one_out_is_exact(classes, C):
    data = drawn(classes, rows=45, width=4)
    learner = (km.SVM if classes else km.SVR)(C=C, kernel=km.Gaussian(gamma=0.5), tol=1e-8)
    splits, (outcome,) = planned([learner], data, km.LeaveOneOut())
    np.testing.assert_allclose(
        numbers(outcome.outputs), independent(learner, data, splits), atol=1e-5
    )


def test_folds_that_repeat_rows_or_lack_a_class():
    data = drawn(3, rows=90, width=4)
    random = np.random.default_rng(0)
    folds = [
        (random.integers(20, 90, 90), np.arange(20)),
        (np.flatnonzero(data.target), np.flatnonzero(data.target == 0)),
    ]
    learner = km.SVM(kernel=km.Gaussian(), class_weight="balanced", tol=1e-8)
    result = km.cross_validate(learner, data, folds=folds, keep_models=True)
    for model, (train, _) in zip(result.models, folds, strict=True):
        alone = km.fit(learner, data.take(train))
        assert model.classes == alone.classes
        assert model.convergence.objective == pytest.approx(alone.convergence.objective)


def test_held_out_rows_never_reach_a_fit():
    data = drawn(2)
    train, test = np.arange(300), np.arange(300, 450)
    x, y = data.to_numpy(), data.target.copy()
    x[301:], y[300:] = 3 * x[301:] + 1, 1 - y[300:]
    spoiled = km.dataset(x, target=y, weights=data.weights)
    grid = [
        km.SVM(C=C, kernel=k, class_weight="balanced", tol=1e-7) for k in KERNELS for C in (1, 9)
    ]
    grid += [km.chain(km.Standardize(), learner) for learner in grid[:2]]
    firsts = [
        [outcome.outputs.score[0] for outcome in planned(grid, rows, [(train, test)])[1]]
        for rows in (data, spoiled)
    ]
    np.testing.assert_allclose(*firsts, atol=1e-5)


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("memory_mb", [None, 6])
def test_thread_count_changes_no_bit(classes, memory_mb):
    data, kind = drawn(classes, rows=1500), km.SVM if classes else km.SVR
    grid = [kind(C=C, kernel=k) for k in KERNELS[:2] for C in (1, 30)]
    found = [km.select(grid, data, folds=2, threads=n, memory_mb=memory_mb) for n in (1, 2, 5)]
    assert found[0] == found[1] == found[2]


def test_gammas_share_one_stored_matrix_only_if_it_fits():
    calls = []

    def product(a, b):
        calls.append(len(a) * len(b))
        return np.asarray(a) @ np.asarray(b).T

    rows = km.objects(list(drawn(2).to_numpy())).rows
    kernels = {km.Gaussian(gamma=gamma, base=km.Custom(product)): 5.0 for gamma in (0.1, 1)}
    for memory_mb, is_stored in ((100, True), (0.5, False)):
        with running("test", memory_mb=memory_mb) as run:
            ((sources, rest),) = shared_sources(kernels, rows, lambda: np.arange(450), run)
        assert all((source.cost < 0.5) == is_stored for source in sources.values())
        assert (rest.memory_mb < memory_mb) == is_stored


def test_a_failing_candidate_spares_the_rest():
    good = km.NuSVM(nu=0.3, kernel=km.Gaussian())
    data = drawn(3, rows=90, width=4).one_against_rest(0)
    search = km.select([dataclasses.replace(good, nu=0.99), good], data)
    assert search.best == good
    assert "nu must be at most" in search.trials["error"][0]
