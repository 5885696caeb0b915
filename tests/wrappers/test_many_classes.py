from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.svm import SVC

import kernml as km

RANDOM = np.random.default_rng(0)
Y = np.arange(120) % 4
X = RANDOM.normal(size=(120, 5)) + 1.5 * np.eye(5)[Y]
NEW = RANDOM.normal(size=(50, 5))
DATA = km.dataset(X, target=Y)
MACHINE = km.SVM(kernel=km.Gaussian(gamma=0.2), tol=1e-8)
PEER = SVC(gamma=0.2, tol=1e-8)


def scores(frame):
    return frame.select("^score.*$").to_numpy()


@pytest.mark.parametrize(
    ("wrapper", "peer"), [(km.OneVsRest, OneVsRestClassifier), (km.OneVsOne, OneVsOneClassifier)]
)
@pytest.mark.parametrize("learner", [MACHINE, km.chain(MACHINE)], ids=["shared", "one by one"])
def test_scores_match_scikit_learn(wrapper, peer, learner):
    found, expected = km.fit(wrapper(learner), DATA)(NEW), peer(PEER).fit(X, Y)
    assert found["prediction"].to_list() == expected.predict(NEW).tolist()
    np.testing.assert_allclose(scores(found), expected.decision_function(NEW), atol=1e-5)


def test_one_against_one_is_what_the_svm_does_itself():
    wrapped, own = km.fit(km.OneVsOne(MACHINE), DATA), km.fit(MACHINE, DATA)
    np.testing.assert_allclose(scores(wrapped(NEW)), scores(own(NEW)), atol=1e-6)
    assert wrapped.members[4].support.tolist() == own.members[4].support.tolist()


@pytest.mark.parametrize(
    "learner", [MACHINE, km.Logistic(tol=1e-12), km.RidgeClassifier(kernel=km.Gaussian()), km.KNN()]
)
def test_a_member_is_its_class_against_the_rest(learner):
    model = km.fit(km.OneVsRest(learner), DATA)
    alone = km.fit(learner, DATA.one_against_rest(2))(NEW)["score"]
    np.testing.assert_allclose(model.members[2](NEW)["score"], alone, atol=1e-5)
    np.testing.assert_allclose(model(NEW)["score_2"], alone, atol=1e-5)


def test_lists_of_labels_are_predicted_as_lists():
    target = [
        ["all", *(name for name, on in zip("ab", row, strict=False) if on)] for row in X > 0.5
    ]
    found = km.fit(km.OneVsRest(MACHINE), km.dataset(X, target=target))(NEW)
    peer = OneVsRestClassifier(PEER).fit(X, X[:, :2] > 0.5)
    np.testing.assert_allclose(found["score_a", "score_b"], peer.decision_function(NEW), atol=1e-5)
    expected = [sorted(["all", *np.compress(row, ["a", "b"])]) for row in peer.predict(NEW)]
    assert found["prediction"].to_list() == expected
    with pytest.raises(ValueError, match="use OneVsRest"):
        km.fit(km.OneVsOne(MACHINE), km.dataset(X, target=target))


@pytest.mark.parametrize("wrapper", [km.OneVsRest, km.OneVsOne])
def test_two_classes_are_the_learner_s_own(wrapper):
    data = km.dataset(X, target=np.where(Y < 2, "ill", "well"), positive="ill")
    assert km.fit(wrapper(MACHINE), data)(NEW).equals(km.fit(MACHINE, data)(NEW))


@pytest.mark.parametrize("wrapper", [km.OneVsRest, km.OneVsOne])
@pytest.mark.parametrize("learner", [km.SVM, km.Logistic])
def test_a_search_equals_separate_runs(wrapper, learner):
    grid = [wrapper(learner(C=C, tol=1e-9)) for C in (0.01, 1)]
    alone = [km.cross_validate(it, DATA, folds=3, keep_models=True).scores.roc_auc for it in grid]
    assert km.select(grid, DATA, folds=3, metric="roc_auc").trials[
        "mean"
    ].to_list() == pytest.approx(alone)


@pytest.mark.parametrize("wrapper", [km.OneVsRest, km.OneVsOne])
def test_an_executor_or_a_start_changes_no_score(wrapper):
    model = km.fit(wrapper(MACHINE), DATA)
    with ThreadPoolExecutor(2) as executor:
        others = [km.fit(wrapper(MACHINE), DATA, executor=executor)]
    others.append(km.fit(wrapper(MACHINE), DATA, start=model))
    for other in others:
        np.testing.assert_allclose(scores(other(NEW)), scores(model(NEW)), atol=1e-6)
    assert others[1].convergence.iterations < model.convergence.iterations


def test_class_weights_change_the_model_or_are_refused():
    plain = scores(km.fit(km.OneVsOne(km.SVM()), DATA)(NEW))
    weighted = km.SVM(class_weight={1: 9.0})
    assert np.abs(scores(km.fit(km.OneVsOne(weighted), DATA)(NEW)) - plain).max() > 0.1
    with pytest.raises(ValueError, match="OneVsRest: each member sees the classes True and False"):
        km.fit(km.OneVsRest(km.chain(km.Standardize(), weighted)), DATA)


def test_only_a_classifier_can_be_wrapped():
    with pytest.raises(TypeError, match="must be a classifier, but SVR"):
        km.OneVsRest(km.SVR())


def test_the_yeast_labels_match_scikit_learn(public_data):
    folder = public_data / "yeast-multilabel"
    train, test = (km.read(next(folder.glob(f"*{part}*"))) for part in ("train", "test"))
    model = km.fit(km.OneVsRest(km.SVM(kernel=km.Gaussian(gamma=1.0))), train)
    for label in train.classes[:2]:
        peer = SVC(gamma=1.0).fit(train.to_numpy(), train.one_against_rest(label).target)
        expected = peer.decision_function(test.to_numpy())
        np.testing.assert_allclose(model(test)[f"score_{label}"], expected, atol=5e-3)


@pytest.mark.parametrize("wrapper", [km.OneVsOne, km.OneVsRest])
def test_members_on_some_of_the_rows_resume_where_they_ended(wrapper):
    x, noise = np.random.default_rng(0).normal(size=(2, 300, 4))
    data = km.dataset(x, target=(x + noise).argmax(axis=1), weights=np.arange(300) % 7 > 0)
    spec = wrapper(km.SVM(kernel=km.Gaussian()))
    cold = km.fit(spec, data)
    assert km.fit(spec, data, start=cold).convergence.iterations < cold.convergence.iterations / 20
