"""Small output spaces that can be listed, and the optimum of their full QP by clarabel."""

import itertools

import clarabel
import numpy as np
from scipy import sparse

import kernml as km

FORMS = [("margin", "l1"), ("margin", "l2"), ("slack", "l1"), ("slack", "l2")]
SOLVERS = ["frank_wolfe", "n_slack", "one_slack"]


class Listed:
    """Hooks by brute force over `outputs(x)`."""

    forms = FORMS

    def decode(self, score, x):
        return max(self.outputs(x), key=lambda y: score(self.features(x, y)))

    def most_violated(self, score, x, truth):
        return max(self.outputs(x), key=score.violation)


class Ordinal(Listed):
    """Three classes in a row, so that a far miss costs more."""

    def __init__(self, width=2):
        self.dimension = 3 * width

    def outputs(self, x):
        return range(3)

    def features(self, x, y):
        psi = np.zeros((3, len(x)))
        psi[y] = x
        return psi.ravel()

    def loss(self, truth, guess):
        return 1.5 * abs(truth - guess)


class OrdinalTerms(Ordinal):
    def features(self, x, y):
        return [km.Term(x, 1.0, y)]


class Chain(Listed):
    """What `Tagging` is defined to be."""

    def __init__(self, tags, width):
        self.tags, self.dimension = tags, tags * width + tags * tags

    def outputs(self, x):
        return itertools.product(range(self.tags), repeat=len(x))

    def features(self, x, y):
        y, transitions = np.asarray(y), np.zeros((self.tags, self.tags))
        np.add.at(transitions, (y[:-1], y[1:]), 1)
        return np.concatenate([(np.eye(self.tags)[y].T @ x).ravel(), transitions.ravel()])

    def loss(self, truth, guess):
        return float(np.sum(np.asarray(truth) != np.asarray(guess)))


def classes(count=12, width=2, kinds=3, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(count) % kinds
    return random.normal(size=(kinds, width))[y] + random.normal(size=(count, width)), y


def sentences(count=7, tags=3, width=3, seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(tags, width))
    ys = [(number + np.arange(1 + number % 4)) % tags for number in range(count)]
    return [centres[y] + random.normal(size=(len(y), width)) for y in ys], ys


def planes(space, xs, ys, form=FORMS[0]):
    """For each example, its constraints (a, b)."""
    blocks = []
    for x, truth in zip(xs, ys, strict=True):
        blocks.append([])
        for y in space.outputs(x):
            loss = space.loss(truth, y) ** (0.5 if form[1] == "l2" else 1)
            delta = space.features(x, truth) - space.features(x, y)
            blocks[-1].append((delta * (loss if form[0] == "slack" else 1), loss))
    return blocks


def optimum(blocks, costs, slack="l1"):
    """The objective, weights and slacks."""
    a = np.array([a for block in blocks for a, _ in block])
    b = np.array([b for block in blocks for _, b in block], float)
    count, width = len(blocks), a.shape[1]
    costs = np.broadcast_to(np.asarray(costs, float), count)
    owners = np.eye(count)[np.repeat(np.arange(count), [len(block) for block in blocks])]
    rows = np.block([[a, owners], [np.zeros((count, width)), np.eye(count)]])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    solution = clarabel.DefaultSolver(
        sparse.diags(np.r_[np.ones(width), 2 * costs * (slack == "l2")]).tocsc(),
        np.r_[np.zeros(width), costs * (slack == "l1")],
        sparse.csc_matrix(-rows),
        -np.r_[b, np.zeros(count)],
        [clarabel.NonnegativeConeT(len(rows))],
        settings,
    ).solve()
    return solution.obj_val, np.array(solution.x[:width]), np.array(solution.x[width:])


def images(gram):
    """Explicit vectors whose inner products are `gram`."""
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(values.clip(0))


def fitted(structure, data, form=FORMS[0], tol=1e-8, **settings):
    learner = km.StructuredSVM(structure, rescaling=form[0], slack=form[1], tol=tol, **settings)
    return km.fit(learner, data)


def assert_optimal(model, blocks, costs, slack="l1", weights=True):
    objective, w, slacks = optimum(blocks, costs, slack)
    assert model.convergence.converged
    np.testing.assert_allclose(model.convergence.objective, objective, rtol=1e-7)
    np.testing.assert_allclose(model.slacks, slacks[: len(model.slacks)], atol=5e-3)
    if weights:
        np.testing.assert_allclose(model.weights, w, atol=2e-3)
    return w
