import numpy as np
import pytest
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC, LinearSVC

import kernml as km
from kernml.data.labels import Classes
from kernml.meta.wrappers.probabilities import fit_sigmoids, of_pairs
from kernml.run import current_run

RANDOM = np.random.default_rng(0)
FOLDS = [(np.flatnonzero(np.arange(240) % 5 != at), np.arange(at, 240, 5)) for at in range(5)]


def blobs(classes, rows=240, apart=1.5, seed=None):
    labels = np.arange(rows) % classes
    random = RANDOM if seed is None else np.random.default_rng(seed)
    return random.normal(size=(rows, 5)) + apart * np.eye(5)[labels], labels


def probabilities(frame):
    return frame.select("^probability_.*$").to_numpy()


@pytest.mark.parametrize(
    ("classes", "learner", "peer"),
    [
        (2, km.SVM(kernel=km.Gaussian(gamma=0.1), tol=1e-8), SVC(gamma=0.1, tol=1e-8)),
        (3, km.LinearSVM(intercept="penalized", tol=1e-12), LinearSVC(tol=1e-10)),
    ],
)
def test_sigmoids_match_scikit_learn(classes, learner, peer):
    x, y = blobs(classes)
    found = km.fit(km.Calibrated(learner, folds=FOLDS), km.dataset(x, target=y))(x)
    expected = CalibratedClassifierCV(peer, cv=FOLDS, ensemble=False).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(probabilities(found), expected, atol=1e-4)
    log_odds = logit(probabilities(found))[:, classes == 2 :]
    np.testing.assert_allclose(found.select("^score.*$"), log_odds, atol=1e-6)


@pytest.mark.parametrize(
    "learner", [km.SVM(), km.chain(km.Standardize(), km.OneVsOne(km.LinearSVM()))]
)
def test_coupled_probabilities_are_near_the_true_ones(learner):
    (x, y), (new, _) = blobs(4, 800), blobs(4)
    model = km.fit(km.Calibrated(learner), km.dataset(x, target=y))
    truth = np.exp(1.5 * new[:, :4])
    assert model.form == "pairs"
    assert np.abs(probabilities(model(new)) - truth / truth.sum(axis=1)[:, None]).mean() < 0.03


def test_coupling_recovers_probabilities_that_agree():
    shares = RANDOM.dirichlet(np.ones(5), 20)
    first, second = np.triu_indices(5, 1)
    later = shares[:, second] / (shares[:, first] + shares[:, second])
    np.testing.assert_allclose(of_pairs(Classes(labels=tuple(range(5))), later).probability, shares)


@pytest.mark.parametrize(("classes", "rows"), [(3, 30), (3, 6), (2, 4), (3, 3), (2, 2), (3, 4)])
@pytest.mark.parametrize("learner", [km.SVM(kernel=km.Gaussian()), km.LinearSVM(), km.KNN(k=1)])
def test_the_prediction_is_the_most_probable_class_on_noise(learner, classes, rows):
    x, y = blobs(classes, rows, apart=0)
    found = km.fit(km.Calibrated(learner), km.dataset(x, target=y))(blobs(2)[0])
    shares = probabilities(found)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares[np.arange(240), found["prediction"]] == shares.max(axis=1)).all()


def test_a_slope_is_never_reversed():
    scores, positive = np.array([-2.0, -1, 1, 2]), np.array([1.0, 1, 0, 0])
    slope, intercept = fit_sigmoids(
        np.zeros(4, int), scores, positive, np.ones(4), 1, current_run()
    )
    assert 0 < slope[0] < 1e-5 and intercept[0] == pytest.approx(0, abs=1e-9)


def test_the_scores_units_do_not_matter():
    scores = RANDOM.normal(size=200)
    positive = 1.0 * (scores + RANDOM.normal(size=200) > 0)
    fits = [
        fit_sigmoids(np.zeros(200, int), scores * it, positive, np.ones(200), 1, current_run())
        for it in (1, 1e200, 1e-200)
    ]
    np.testing.assert_allclose([fits[1][0] * 1e200, fits[2][0] * 1e-200], [fits[0][0]] * 2)


def test_the_positive_class_turns_the_score_and_nothing_else():
    x, y = blobs(2)
    plain, turned = (
        km.fit(km.Calibrated(km.RidgeClassifier()), km.dataset(x, target=y, positive=it))(x)
        for it in (1, 0)
    )
    np.testing.assert_allclose(turned["score"], -plain["score"])
    np.testing.assert_allclose(probabilities(turned), probabilities(plain))


def test_a_weight_is_that_many_rows_given_the_same_folds():
    (x, y), learner = blobs(3), km.RidgeClassifier()
    rows = np.append(np.arange(240), np.arange(100))
    folds = [(np.flatnonzero(rows % 5 != at), np.flatnonzero(rows % 5 == at)) for at in range(5)]
    data = km.dataset(x, target=y)
    weighted = km.fit(km.Calibrated(learner, folds=FOLDS), data.with_weights(np.bincount(rows)))
    repeated = km.fit(km.Calibrated(learner, folds=folds), data.take(rows))
    np.testing.assert_allclose(probabilities(weighted(x)), probabilities(repeated(x)), atol=1e-8)


def test_each_label_of_a_list_has_its_own_probability():
    x, _ = blobs(2)
    target = [np.flatnonzero(row).tolist() for row in x[:, :3] > 0.5]
    found = km.fit(km.Calibrated(km.OneVsRest(km.SVM())), km.dataset(x, target=target))(x)
    likely = [np.flatnonzero(row).tolist() for row in probabilities(found) > 0.5]
    assert found["prediction"].to_list() == likely
    assert np.mean([a == b for a, b in zip(likely, target, strict=True)]) > 0.85


MEMORISER = km.SVM(C=100, kernel=km.Gaussian(gamma=5))


@pytest.mark.parametrize(("classes", "rare"), [(1, 12), (2, 12), (2, 1)])
def test_a_class_that_no_fold_can_hold_out_gets_no_confidence_on_noise(classes, rare):
    x, y = blobs(classes, 120, apart=0, seed=0)
    y[:rare], groups = classes, np.maximum(np.arange(120), rare - 1)
    model = km.fit(km.Calibrated(MEMORISER), km.dataset(x, target=y, groups=groups))
    assert probabilities(model(x[:rare]))[:, classes].max() < 0.3


def test_such_a_class_is_still_found_where_the_others_show_that_scores_can_be_trusted():
    (x, y), (new, expected) = blobs(3, 120, apart=5, seed=0), blobs(3, apart=5, seed=1)
    data = km.dataset(x, target=y, groups=np.where(y == 2, -1, np.arange(120)))
    assert (
        np.mean(km.fit(km.Calibrated(km.SVM()), data)(new)["prediction"].to_numpy() == expected)
        > 0.95
    )


def test_a_label_of_one_row_gets_no_confidence_on_noise():
    x, y = blobs(2, 120, apart=0, seed=0)
    data = km.dataset(x, target=[[0, 2], *([label] for label in y[1:])])
    assert km.fit(km.Calibrated(km.OneVsRest(MEMORISER)), data)(x[:1])["probability_2"][0] < 0.3
