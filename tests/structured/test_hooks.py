"""Faulty hooks are named, in a fit and by `check_structure`."""

import numpy as np
import pytest

import kernml as km
from kernml.testing import check_structure
from structured.spaces import SOLVERS, Chain, Ordinal, OrdinalTerms, classes, fitted, sentences

X, Y = classes()
DATA = km.objects(X, target=Y, ids=[f"case{row}" for row in range(12)])


def broken(base=Ordinal, **hooks):
    return type("Broken", (base,), hooks)()


def at_case_7(hook, fault):
    """A structure whose hook returns `fault()` for one example."""

    def faulty(self, *arguments):
        hit = any(isinstance(it, np.ndarray) and it[0] == X[7, 0] for it in arguments)
        return fault() if hit else getattr(Ordinal, hook)(self, *arguments)

    return broken(**{hook: faulty})


@pytest.mark.parametrize("hook", ["features", "most_violated", "decode"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_an_exception_comes_through_with_the_id(hook, solver):
    with pytest.raises(ZeroDivisionError, match=rf"Broken.{hook}, on example 'case7' \(row 7\)"):
        km.predict(fitted(at_case_7(hook, lambda: 1 / 0), DATA, solver=solver), DATA)


@pytest.mark.parametrize(
    ("psi", "message"),
    [
        ({6: 1.0}, "feature 6 is outside the dimension 6"),
        ({-1: 1.0}, "feature -1 is outside"),
        ({"a": 1.0}, "whole feature numbers"),
        (np.ones(7), "7 features, but the dimension is 6"),
        ([0, 0, np.nan, 0, 0, 0], "feature 2 is NaN"),
        ({3: np.inf}, "feature 3 is infinite"),
        (None, "expected an array"),
        ([km.Term([1.0])], "use one kind throughout"),
    ],
)
def test_bad_features(psi, message):
    with pytest.raises((TypeError, ValueError), match=f"case7.*{message}"):
        fitted(at_case_7("features", lambda: psi), DATA)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([km.Term([np.nan, 1])], "vector has NaN"),
        ([km.Term([1, 1], np.nan)], "factor is NaN"),
        ([km.Term([1, 1]), 3], "only Term"),
        ([km.Term([1, 1]), km.Term([1, 1, 1])], "have 2 features, but one has 3"),
    ],
)
def test_bad_terms(terms, message):
    with pytest.raises((TypeError, ValueError), match=f"case0.*{message}"):
        fitted(broken(features=lambda self, x, y: terms), DATA, kernel=km.Gaussian(gamma=1))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda self, truth, guess: -abs(truth - guess), "is negative"),
        (lambda self, truth, guess: np.nan if truth != guess else 0, "is NaN"),
        (lambda self, truth, guess: np.inf if truth != guess else 0, "is infinite"),
        (lambda self, truth, guess: None, "not a number"),
        (lambda self, truth, guess: 1, "loss of equal outputs must be 0"),
    ],
)
def test_bad_losses(loss, message):
    with pytest.raises((TypeError, ValueError), match=f"Broken.loss, on example 'case.*{message}"):
        fitted(broken(loss=loss), DATA)


def test_a_fault_in_a_fold_names_the_row_of_the_whole():
    structure = at_case_7("features", lambda: np.zeros(1))
    structure.decode = lambda score, x: 0
    with pytest.raises(ValueError, match=r"Broken.features, on example 'case7' \(row 7\)"):
        km.cross_validate(km.StructuredSVM(structure), DATA, folds=3)


def forgets_the_loss(self, score, x, truth):
    return self.decode(score, x)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_oracle_that_misses_draws_one_warning(solver):
    with pytest.warns(km.OracleWarning, match="missed a more violated output") as caught:
        fitted(broken(most_violated=forgets_the_loss), DATA, solver=solver, tol=1e-3)
    assert len(caught) == 1
    assert caught[0].filename.endswith("spaces.py")


def test_an_oracle_may_return_none_or_skip_the_truth():
    def none_if_satisfied(self, score, x, truth):
        guess = Ordinal.most_violated(self, score, x, truth)
        return None if guess == truth else guess

    def never_the_truth(self, score, x, truth):
        return max((y for y in range(3) if y != truth), key=score.violation)

    for oracle in (none_if_satisfied, never_the_truth):
        model = fitted(broken(most_violated=oracle), DATA)
        np.testing.assert_allclose(model.weights, fitted(Ordinal(), DATA).weights, atol=1e-3)
        check_structure(broken(most_violated=oracle), DATA, range(3))


def test_the_default_loss_is_0_or_1_for_arrays_too():
    xs, ys = sentences(tags=2)

    class Exact:
        dimension, tags = 10, 2
        outputs, features = Chain.outputs, Chain.features
        decode, most_violated = Chain.decode, Chain.most_violated

    data = km.objects(xs, target=ys)
    model = fitted(Exact(), data, C=0.01, tol=1e-3)
    assert set(model.active_constraints["loss"]) == {1}
    scores = km.evaluate(model, data).scores
    assert 0 < scores.loss == pytest.approx(1 - scores.accuracy)
    with pytest.raises(ValueError, match="not among the forms of Exact"):
        km.StructuredSVM(Exact(), rescaling="slack")


def test_a_hook_cannot_change_the_weights():
    def meddles(self, score, x, truth):
        score.weights[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        fitted(broken(most_violated=meddles), DATA)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.StructuredSVM(object()), "lacks features, decode, most_violated"),
        (lambda: km.StructuredSVM(km.structures.Tagging), "call it"),
        (lambda: km.StructuredSVM(Ordinal(), C=0), "C must be positive"),
        (lambda: km.StructuredSVM(Ordinal(), solver="sgd"), "one of None, 'frank_wolfe'"),
        (lambda: km.StructuredSVM(Ordinal(), constraints=[1]), "list of Constraint"),
        (lambda: km.StructuredSVM(broken(forms=("margin", "l1"))), "forms must hold"),
        (lambda: km.StructuredSVM(km.structures.Ranking(), slack="l2"), "not among the forms"),
        (lambda: km.Constraint({0: 1}, np.nan), "at_least must be finite"),
        (lambda: fitted(Ordinal(0), DATA), "dimension must be a whole number"),
        (lambda: fitted(broken(prepare=lambda self, data: None), DATA), "must return a structure"),
        (lambda: fitted(Ordinal(), km.objects(X)), "needs a target"),
        (
            lambda: fitted(Ordinal(), DATA, constraints=[km.Constraint({9: 1}, 0)]),
            "constraint 0, feature 9 is outside",
        ),
        (
            lambda: fitted(
                Ordinal(), DATA, constraints=[km.Constraint({}, 0, c, "s") for c in (1, 2)]
            ),
            "need one cost",
        ),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_check_structure_passes_right_hooks():
    xs, ys = sentences(3)
    check_structure(Chain(3, 3), km.objects(xs, target=ys), Chain(3, 3).outputs, trials=2)
    check_structure(OrdinalTerms(), DATA, range(3), kernel=km.Gaussian())


def margin_only(self, score, x, truth):
    return max(range(3), key=lambda y: self.loss(truth, y) + score(self.features(x, y)))


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        (broken(most_violated=forgets_the_loss), "most_violated.*with the violation"),
        (broken(OrdinalTerms, most_violated=forgets_the_loss), "most_violated"),
        (broken(most_violated=lambda self, score, x, truth: None), "most_violated"),
        (broken(most_violated=margin_only), r"in the form \('(slack|margin', 'l2)"),
        (broken(decode=lambda self, score, x: 0), "decode.*with the score"),
        (broken(decode=lambda self, score, x: -1), "not among the listed outputs"),
        (broken(features=lambda self, x, y: np.random.default_rng().random(6)), "calls differ"),
    ],
)
def test_check_structure_finds_faults(structure, message):
    with pytest.raises(AssertionError, match=message):
        check_structure(structure, DATA, range(3))
