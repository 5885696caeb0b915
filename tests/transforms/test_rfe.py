import numpy as np
import pytest
from scipy import sparse
from sklearn import feature_selection, preprocessing, svm

import kernml as km
from kernml.meta.rfe import importance


def planted(rows=80, width=12, classes=2, seed=0):
    """Only features 0 to 2 tell the classes apart."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    x = random.normal(size=(rows, width))
    x[:, :3] += 2 * (y[:, None] == np.arange(3) % classes)
    return x * 10.0 ** random.integers(-3, 4, width), y


def standard(x):
    return preprocessing.StandardScaler().fit_transform(x)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("step", [1, 3])
def test_the_ranking_is_scikit_learns(classes, step):
    x, y = planted(classes=classes)
    oracle = feature_selection.RFE(svm.SVC(kernel="linear", tol=1e-8), n_features_to_select=2)
    oracle.set_params(step=step).fit(standard(x), y)
    ours = km.select(km.RFE(by=km.SVM(tol=1e-8), keep=2, step=step), km.dataset(x, target=y))
    assert np.array_equal(ours.columns, np.flatnonzero(oracle.support_))
    assert (np.diff(oracle.ranking_[ours.order]) >= 0).all()


@pytest.mark.parametrize(
    "by",
    [
        km.SVM(),
        km.NuSVM(nu=0.3),
        km.SVM(kernel=km.Gaussian()),
        km.LinearSVM(penalty="l1"),
        km.Logistic(),
        km.RidgeClassifier(),
        km.OneVsRest(km.SVM()),
        km.OneVsOne(km.LinearSVM()),
        km.Calibrated(km.SVM()),
        km.Search([km.SVM(C=0.1), km.LinearSVM()]),
        km.chain(km.Rescale(), km.SVM()),
    ],
    ids=repr,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_any_learner_finds_the_planted_features_whatever_their_units(by, classes):
    x, y = planted(rows=150, width=8, classes=classes)
    data = km.dataset(x, target=y)
    assert km.select(km.RFE(by=by, keep=3), data).kept == ("0", "1", "2")
    assert km.select(km.RFE(by=by, at_least=3), data).kept[:3] == ("0", "1", "2")


@pytest.mark.parametrize("by", [km.SVM(), km.SVR(), km.LinearSVR(), km.Ridge()], ids=repr)
def test_regression_in_a_chain(by):
    x, _ = planted()
    data = km.dataset(x, target=standard(x)[:, [4, 7]].sum(axis=1))
    assert km.fit(km.chain(km.RFE(by=by, keep=2), km.Ridge()), data).step(km.RFE).kept == ("4", "7")


@pytest.mark.parametrize(
    "kernel",
    [
        km.Gaussian(gamma=0.2),
        km.Laplacian(gamma=0.2),
        km.Polynomial(degree=3, gamma=0.3),
        km.Sigmoid(gamma=0.02, offset=-0.1),
        km.Gaussian(gamma=0.2) + km.Polynomial().normalized(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_kernels_score_is_the_change_without_the_feature(kernel, form, classes):
    x, y = planted(rows=45, width=9, classes=classes)
    x = standard(x) * (np.random.default_rng(1).random(x.shape) < 0.6)
    data, by = km.dataset(form(x), target=y), km.SVM(kernel=kernel, tol=1e-11)
    model, expected = km.fit(by, data), np.zeros(9)
    for member in model.members if classes > 2 else [model]:
        rows, beta = x[member.support], member.coefficients
        for column in range(9):
            change = km.gram(kernel, rows) - km.gram(kernel, np.delete(rows, column, axis=1))
            expected[column] += beta @ change @ beta
    got = km.select(km.RFE(by=by, keep=9, standardize=False), data).scores
    np.testing.assert_allclose(got, expected, atol=1e-9)


def test_a_kernel_finds_features_that_matter_only_together():
    x = np.random.default_rng(0).normal(size=(200, 10))
    data = km.dataset(x, target=x[:, 3] * x[:, 8] > 0)
    for kernel in (km.Gaussian(), km.Polynomial()):
        assert km.select(km.RFE(by=km.SVM(kernel=kernel), keep=2), data).kept == ("3", "8")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "by",
    [
        km.SVM(tol=1e-9),
        km.SVM(tol=1e-9, intercept=False, class_weight={1: 3}),
        km.NuSVM(nu=0.83, tol=1e-9),
        km.SVR(tol=1e-9),
        km.OneClassSVM(kernel=km.Linear(), tol=1e-9),
    ],
    ids=repr,
)
def test_wide_data_gives_the_ranking_of_independent_fits(by, standardize, form):
    x, y = planted(rows=21, width=300, classes=3)
    x = standard(x) * np.linspace(1, 3, 300) + 0.5
    data = km.dataset(form(x), target=y, weights=1 + np.arange(21) % 2)
    by = km.SVR(tol=1e-9) if standardize and by.task == "one_class" else by
    got = km.select(km.RFE(by=by, keep=4, step=0.3, standardize=standardize), data)
    scaled = km.fit(km.Standardize(), data)(data) if standardize else data
    for size in got.path["features"]:
        columns = np.sort(got.order[:size])
        model = km.fit(by, scaled.keep_features(columns))
        members = model.members if by.task == "classification" else [model]
        scores = sum(member.weights**2 for member in members)
        last = got.details["among"][columns] == size
        np.testing.assert_allclose(got.scores[columns[last]], scores[last], atol=1e-6)
        assert last.all() or scores[last].max() < scores[~last].min() + 1e-6


def test_a_huge_offset_does_not_change_the_choice():
    x, y = planted(rows=20, width=200)
    x, rfe = standard(x), km.RFE(by=km.SVM(tol=1e-6), keep=12, step=0.3, standardize=False)
    plain, moved = (km.select(rfe, km.dataset(x + offset, target=y)) for offset in (0, 1.7e9))
    assert moved.kept == plain.kept


def test_schedules():
    x, y = planted(width=40)
    data = km.dataset(x, target=y)

    def sizes(**fields):
        return km.select(km.RFE(**fields), data).path["features"].to_list()

    assert sizes(keep=25) == [40, 36, 33, 30, 27, 25]
    assert sizes(keep=0.25, step=12) == [40, 28, 16, 10]
    assert sizes(keep=99) == [40]
    assert sizes(step=0.5, at_least=3) == [40, 20, 10, 5, 3]


def test_auto_takes_the_smallest_set_with_the_fewest_support_vectors_by_weight():
    x, y = planted(rows=40, width=200)
    data = km.dataset(x, target=y, weights=np.arange(40) // 2 % 3)
    by = km.SVM(tol=1e-8)
    chosen = km.select(km.RFE(by=by, at_least=2), data)
    fewest = chosen.path.filter(support_vectors=chosen.path["support_vectors"].min())
    assert len(chosen.kept) == fewest["features"].min()
    refit = km.fit(km.chain(km.Standardize(), by), chosen(data))
    assert data.weights[refit.final.support].sum() == fewest["support_vectors"][0]


@pytest.mark.parametrize(
    "by", [km.SVM(tol=1e-8), km.Logistic(intercept="penalized", tol=1e-10)], ids=repr
)
def test_weights_and_storage_are_invisible(by):
    x, y = planted(width=20)
    x[np.random.default_rng(1).random(x.shape) < 0.5] = 0
    weights, rfe = np.arange(80) // 2 % 3, km.RFE(by=by, keep=2)
    repeated = km.dataset(np.repeat(x, weights, axis=0), target=np.repeat(y, weights))
    weighted = km.dataset(sparse.csr_array(x), target=y, weights=weights)
    assert np.array_equal(km.select(rfe, weighted).order, km.select(rfe, repeated).order)


def test_large_sparse_data_stays_sparse_or_says_why_not():
    x = sparse.random_array((200, 3000), density=0.01, rng=0).tocsr()
    data = km.dataset(x, target=np.arange(200) % 2)
    assert km.select(km.RFE(keep=500, step=0.5), data, memory_mb=1)(data).rows.matrix.is_sparse
    with pytest.raises(MemoryError, match=r"RFE\(standardize=False\)"):
        km.select(km.RFE(by=km.SVM(intercept=False)), data, memory_mb=1)


def test_the_time_limit_keeps_the_best_so_far():
    x, y = planted()
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        chosen = km.select(km.RFE(keep=3), km.dataset(x, target=y), time_limit=0)
    assert len(chosen.kept) == 3
    assert sorted(chosen.order) == list(range(12))


def test_a_step_that_is_cut_off_leaves_the_ranking_before_it(monkeypatch):
    x, y = planted()
    data, ranked = km.dataset(x, target=y), importance.importance
    whole = km.fit(km.RFE(keep=11, step=1), data)

    def cut_off_at_ten(model, width, run):
        if width == 10:
            monkeypatch.setattr(km.Run, "out_of_time", True)
            raise TimeoutError
        return ranked(model, width, run)

    monkeypatch.setattr(importance, "importance", cut_off_at_ten)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        chosen = km.fit(km.RFE(keep=3, step=1), data)
    assert chosen.order.tolist() == whole.order.tolist() and len(chosen.kept) == 3


def test_learners_that_cannot_rank_are_refused():
    x, y = planted()
    data = km.dataset(x, target=y)
    with pytest.raises(TypeError, match="neither weights nor coefficients"):
        km.select(km.RFE(by=km.KNN(), keep=2), data)
    with pytest.raises(TypeError, match="may only scale"):
        km.select(km.RFE(by=km.chain(km.PCA(), km.SVM()), keep=2), data)
    with pytest.raises(ValueError, match="give keep a number"):
        km.select(km.RFE(by=km.Ridge()), data)


@pytest.mark.parametrize("selector", [km.RFE(keep=20, step=0.3), km.Filter(keep=20)], ids=repr)
def test_selecting_from_noise_scores_about_chance(selector):
    noises = np.random.default_rng(0).normal(size=(5, 60, 2000))
    datasets = [km.dataset(x, target=np.arange(60) % 2) for x in noises]
    honest = [km.cross_validate(km.chain(selector, km.SVM()), data) for data in datasets]
    assert 0.4 < np.mean([result.scores.accuracy for result in honest]) < 0.6
    leaked = km.select(selector, datasets[0])(datasets[0])
    assert km.cross_validate(km.SVM(), leaked).scores.accuracy > 0.8
    assert honest[0].log["features"].to_list() == [20] * 5
    assert len({tuple(kept) for kept in honest[0].log["kept"].to_list()}) == 5


@pytest.mark.parametrize("by", [km.SVR(), km.NuSVR(), km.LinearSVR(), km.SVR(kernel=km.Gaussian())])
@pytest.mark.parametrize("width", [8, 60])
def test_the_target_s_unit_changes_no_ranking(by, width):
    x = np.random.default_rng(0).normal(size=(30, width))
    y = 3 * x[:, 2] - 2 * x[:, 5] + np.sin(x.sum(axis=1))
    found = [km.fit(km.RFE(by, at_least=2), km.dataset(x, target=y * it)) for it in (1, 1e-6, 1e6)]
    assert found[0].kept == found[1].kept == found[2].kept
    assert "2" in found[0].kept


def test_the_default_finds_the_exact_solver_s_features():
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(30, 3000))
        data = km.dataset(x, target=np.arange(30) % 2)
        exact = km.fit(km.RFE(km.SVM(tol=1e-11), keep=20), data)
        assert km.fit(km.RFE(keep=20), data).kept == exact.kept


def test_features_tie_where_the_best_weights_are_zero():
    random = np.random.default_rng(0)
    data = km.dataset(random.normal(size=(150, 6)), target=np.arange(150) % 8 == 0)
    fits = [km.fit(km.RFE(keep=2), data.take(random.permutation(150))) for _ in range(5)]
    assert len({tuple(fitted.order) for fitted in fits}) == 1
    assert not fits[0].scores.any()
