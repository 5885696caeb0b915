"""Users' structures reach the optimum of the full QP."""

import numpy as np
import pytest
from scipy import sparse

import kernml as km
from structured.spaces import (
    FORMS,
    SOLVERS,
    Chain,
    Ordinal,
    OrdinalTerms,
    assert_optimal,
    classes,
    fitted,
    images,
    optimum,
    planes,
    sentences,
)

X, Y = classes()
DATA = km.objects(X, target=Y)
every_form = pytest.mark.parametrize("form", FORMS, ids="-".join)
every_solver = pytest.mark.parametrize("solver", [None, *SOLVERS])


@every_form
@every_solver
def test_weighted_examples(form, solver):
    weights = np.linspace(0.5, 3, len(Y))
    model = fitted(Ordinal(), DATA.with_weights(weights), form, C=2, solver=solver)
    assert_optimal(model, planes(Ordinal(), X, Y, form), 2 * weights, form[1])
    assert solver in (None, model.solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_sequences(solver):
    xs, ys = sentences(tags=2)
    model = fitted(Chain(2, 3), km.objects(xs, target=ys), solver=solver)
    assert_optimal(model, planes(Chain(2, 3), xs, ys), 1)


@every_form
@every_solver
def test_special_constraints(form, solver):
    unit = np.eye(6)
    constraints = [
        km.Constraint(unit[0], 2.0, cost=3),
        km.Constraint({1: -1.0}, 1.5, slack="shared"),
        km.Constraint(sparse.csr_array(unit[[2]] - unit[[3]]), 4, slack="shared"),
        km.Constraint(unit[4].tolist(), -50),
    ]
    special = [[(unit[0], 2)], [(-unit[1], 1.5), (unit[2] - unit[3], 4)], [(unit[4], -50)]]
    model = fitted(Ordinal(), DATA, form, C=0.5, constraints=constraints, solver=solver)
    blocks, costs = planes(Ordinal(), X, Y, form) + special, [0.5] * len(Y) + [1.5, 0.5, 0.5]
    assert_optimal(model, blocks, costs, form[1])
    slacks = optimum(blocks, costs, form[1])[2][[-3, -2, -2, -1]]
    np.testing.assert_allclose(model.special_constraints["slack"], slacks, atol=5e-3)
    assert model.special_constraints["multiplier"][3] == 0


def test_constraints_from_each_folds_data():
    def constraints(data):
        return [km.Constraint({0: 1}, len(data), cost=1e3)]

    learner = km.StructuredSVM(Ordinal(), constraints=constraints, tol=1e-8)
    result = km.cross_validate(learner, DATA, folds=3, keep_models=True)
    np.testing.assert_allclose([model.weights[0] for model in result.models], 8, atol=1e-3)


@every_form
@pytest.mark.parametrize("solver", SOLVERS)
def test_terms_under_a_kernel(form, solver):
    kernel, new = km.Gaussian(gamma=0.5), classes(4, seed=1)[0]
    phi = images(km.gram(kernel, np.vstack([X, new])))
    space = Ordinal(len(phi))
    constraint = km.Constraint([km.Term(new[0], 1, 2), km.Term(new[1], -1, 0)], 2)
    special = [[(space.features(phi[12], 2) - space.features(phi[13], 0), 2)]]
    model = fitted(
        OrdinalTerms(), DATA, form, kernel=kernel, solver=solver, constraints=[constraint]
    )
    w = assert_optimal(model, planes(space, phi[:12], Y, form) + special, 1, form[1], weights=False)
    scores = [[model.score([km.Term(x, 1, y)]) for y in range(3)] for x in new]
    np.testing.assert_allclose(scores, phi[12:] @ w.reshape(3, -1).T, atol=2e-3)
    assert [model.decode(x) for x in new] == np.argmax(scores, axis=1).tolist()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_plain_vector_is_one_term(solver):
    kernel = km.Polynomial(degree=2)
    phi = images(km.gram(kernel, [Ordinal().features(x, y) for x in X for y in range(3)]))

    class Images(Ordinal):
        def features(self, x, y):
            return phi[3 * x + y]

    model = fitted(Ordinal(), DATA, kernel=kernel, solver=solver)
    assert_optimal(model, planes(Images(), range(12), Y), 1, weights=False)
    with pytest.raises(AttributeError, match="no weight vector"):
        _ = model.weights


@pytest.mark.parametrize(
    "written",
    [
        lambda x: dict(enumerate(x)),
        lambda x: {"first": x[0], "second": x[1]},
        lambda x: sparse.csr_array([x]),
        list,
    ],
)
def test_a_terms_vector_in_any_form(written):
    class Written(Ordinal):
        def features(self, x, y):
            return [km.Term(written(x), 0.25, str(y)), km.Term(written(x), 0.75, str(y))]

    model = fitted(Written(), DATA, tol=1e-9)
    w = assert_optimal(model, planes(Ordinal(), X, Y), 1, weights=False)
    assert model.score(Written().features(np.array([1.0, 2]), 1)) == pytest.approx(
        w[2] + 2 * w[3], abs=2e-3
    )


def test_terms_of_different_ids_may_differ_in_length():
    class Biased(Ordinal):
        def features(self, x, y):
            return [km.Term(x, 1, y), km.Term(np.eye(3)[y], 1, "bias")]

    blocks = planes(Ordinal(3), np.c_[X, np.ones(len(X))], Y)
    assert_optimal(fitted(Biased(), DATA), blocks, 1, weights=False)


def test_linear_terms_of_one_id_have_weights():
    class Whole(Ordinal):
        def features(self, x, y):
            return [km.Term(super().features(x, y))]

    assert_optimal(fitted(Whole(), DATA), planes(Ordinal(), X, Y), 1)


def test_terms_of_strings_and_of_objects():
    words = ["aaab", "abab", "bbba", "aaaa", "baba", "bbbb"]
    tags = [0, 1, 2] * 2
    blocks = planes(Ordinal(6), images(km.gram(km.Spectrum(k=2), km.sequences(words))), tags)
    model = fitted(OrdinalTerms(), km.objects(words, target=tags), kernel=km.Spectrum(k=2))
    assert_optimal(model, blocks, 1, weights=False)
    assert model.decode("aaaaa") == 0

    sets = [{0, 1}, {2}, {3, 4}, {0}, {2, 5}, {4}]
    overlap = km.Custom(lambda a, b: [[len(left & right) for right in b] for left in a])
    model = fitted(OrdinalTerms(), km.objects(sets, target=tags), kernel=overlap)
    blocks = planes(Ordinal(6), images(km.gram(overlap, km.objects(sets))), tags)
    assert_optimal(model, blocks, 1, weights=False)
    assert model.decode({3, 4, 9}) == 2

    shared = km.Custom(lambda a, b: [[len({*left} & {*right}) for right in b] for left in a])
    model = fitted(OrdinalTerms(), km.objects(map(sorted, sets), target=tags), kernel=shared)
    assert_optimal(model, blocks, 1, weights=False)


def test_an_automatic_gamma_counts_weights():
    weights = np.arange(12) % 3
    weighted = fitted(OrdinalTerms(), DATA.with_weights(weights), kernel=km.Gaussian())
    repeated = fitted(
        OrdinalTerms(), DATA.take(np.repeat(range(12), weights)), kernel=km.Gaussian()
    )
    assert weighted.convergence.objective == pytest.approx(repeated.convergence.objective, 1e-7)


@pytest.mark.parametrize("written", [dict, sparse.coo_array])
def test_sparse_features_in_a_vast_dimension(written):
    class Vast(Ordinal):
        def features(self, x, y):
            places = [2_000_000 * y, 2_000_000 * y + 1]
            if written is dict:
                return dict(zip(places, x, strict=True))
            return sparse.coo_array((x, ([0, 0], places)), shape=(1, self.dimension))

    model = fitted(Vast(2_000_000), DATA, solver="frank_wolfe")
    w = assert_optimal(model, planes(Ordinal(), X, Y), 1, weights=False)
    np.testing.assert_allclose(model.weights.reshape(3, -1)[:, :2].ravel(), w, atol=2e-3)


@every_form
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_model_holds_its_own_certificate(form, solver):
    model = fitted(Ordinal(), DATA, form, tol=0.05, C=3, solver=solver)
    w, power, blocks = model.weights, int(form[1][1]), planes(Ordinal(), X, Y, form)
    slacks = [max(b - a @ w for a, b in block) for block in blocks]
    np.testing.assert_allclose(model.slacks, slacks, atol=1e-9)
    primal = w @ w / 2 + 3 * np.sum(np.power(slacks, power))
    active = model.active_constraints
    a, b = map(np.array, zip(*(blocks[i][y] for i, y, *_ in active.iter_rows()), strict=True))
    np.testing.assert_allclose(model.multipliers @ a, w, atol=1e-9)
    totals = np.bincount(active["example"], model.multipliers)
    assert power == 2 or totals.max() <= 3 + 1e-9
    dual = model.multipliers @ b - w @ w / 2 - (power == 2) * totals @ totals / 12
    assert model.convergence.objective == pytest.approx(primal)
    assert model.convergence.gap == pytest.approx(1 - dual / primal, abs=1e-9)
    assert model.convergence.gap <= 0.05
    assert active["loss"].to_list() == [1.5 * abs(Y[i] - y) for i, y, *_ in active.iter_rows()]


@every_form
def test_badly_scaled_features(form):
    x, y = classes(40, 3)
    x = x * [1, 1000, 0.01] + [50, 0, 0]
    model = fitted(km.structures.Multiclass(), km.dataset(x, target=y), form, C=10, tol=1e-5)
    space = Ordinal(3)
    space.loss = lambda truth, guess: float(truth != guess)
    objective = optimum(planes(space, x, y, form), 10, form[1])[0]
    assert model.convergence.objective == pytest.approx(objective, rel=2e-5)


def assert_close_scores(model, x, w):
    assert model.convergence.converged
    scores = x @ w.reshape(-1, x.shape[1]).T
    found = x @ model.weights.reshape(-1, x.shape[1]).T
    assert np.abs(found - scores).max() <= 0.01 * scores.std()


@every_form
@every_solver
@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1, 5])
def test_the_default_tol_gives_the_scores_at_any_scale(form, solver, scale):
    model = fitted(Ordinal(), km.objects(X * scale, target=Y), form, tol=None, solver=solver)
    # Scaling the features is scaling C, and for a small C the weights are in proportion to it.
    cost = max(scale**2, 1e-5)
    w = optimum(planes(Ordinal(), X, Y, form), cost, form[1])[1] * scale / cost
    assert_close_scores(model, X, w)


@every_solver
@pytest.mark.parametrize("slip", [1e3, 1e9])
def test_one_huge_loss_does_not_hide_the_other_examples(solver, slip):
    x, y = classes(40)
    y = np.append(2, y[1:] % 2)

    def model(loss, **settings):
        structure = km.structures.Multiclass(costs={(2, 0): loss, (2, 1): loss})
        return km.fit(km.StructuredSVM(structure, **settings), km.dataset(x, target=y))

    # No weights can make up for either loss, so both have one optimum.
    assert_close_scores(model(slip, solver=solver), x, model(100, tol=1e-12).weights)


def test_small_features_are_not_left_without_weights():
    x = np.array([[-2.0], [-1], [1], [2]]) * 1e-4
    learner = km.StructuredSVM(km.structures.Multiclass(), solver="one_slack")
    model = km.fit(learner, km.dataset(x, target=[0, 0, 1, 1]))
    np.testing.assert_allclose(model.weights, [-6e-4, 6e-4])


def test_scores_that_vanish_beside_the_loss_are_not_certified():
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        km.fit(km.StructuredSVM(km.structures.Multiclass()), km.dataset(X * 1e-10, target=Y))


@pytest.mark.parametrize("scale", [1e-5, 1e6], ids=["faint", "flat"])
def test_scores_that_the_objective_cannot_settle_are_not_certified(scale):
    # Each pair of tags is as common as the others, so only the features can give a score.
    ys = [[0, 0], [0, 1], [1, 0], [1, 1]] * 5
    random = np.random.default_rng(0)
    data = km.objects([scale * 3 * random.normal(size=(2, 2)) for _ in ys], target=ys)
    with pytest.warns(km.ConvergenceWarning, match="rounding"):
        km.fit(km.StructuredSVM(km.structures.Tagging()), data)
    assert fitted(km.structures.Tagging(), data, tol=1e-3).convergence.converged


def test_an_optimum_of_no_weights_is_reached():
    x = np.random.default_rng(0).normal(size=(300, 3))
    model = fitted(km.structures.Multiclass(), km.dataset(x, target=np.arange(300) % 5), tol=None)
    assert model.convergence.converged and np.abs(model.weights).max() < 1e-9


@pytest.mark.parametrize("kernel", [km.Linear(), 1 * km.Linear()], ids=["weights", "kernel"])
@pytest.mark.parametrize("structure", [km.structures.Ranking(), km.structures.Multiclass()])
def test_one_large_column_among_many_does_not_stall_the_default(structure, kernel):
    random = np.random.default_rng(0)
    x = random.random((400, 1001)) * (random.random((400, 1001)) < 0.02)
    x[:, 0] = random.uniform(0, 1e4, 400)
    data = km.dataset(
        sparse.csr_array(x), target=random.integers(3, size=400), groups=np.arange(400) // 10
    )
    default, one_slack = (
        km.fit(km.StructuredSVM(structure, C=0.01, kernel=kernel, solver=solver), data).convergence
        for solver in (None, "one_slack")
    )
    assert default.converged and default.iterations < 2 * one_slack.iterations + 100
    assert default.objective == pytest.approx(one_slack.objective, rel=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_degenerate_problems(solver):
    blank = km.objects([np.zeros(2)] * 5, target=[0, 1, 2, 0, 1])
    assert fitted(Ordinal(), blank, solver=solver).convergence.objective == pytest.approx(12)
    lossless = Ordinal()
    lossless.loss = lambda truth, guess: 0
    model = fitted(lossless, DATA, solver=solver)
    assert model.convergence.objective == 0
    assert model.active_constraints.is_empty()
    one = fitted(Ordinal(), DATA.take([1]), solver=solver)
    assert_optimal(one, planes(Ordinal(), X[1:2], Y[1:2]), 1)
