import numpy as np
import pytest

import kernml as km

MEMORISER = km.SVM(C=100, kernel=km.Gaussian(gamma=5), tol=1e-8)


def noise(classes=2, rows=60):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    return km.dataset(x, target=np.array(list("abc"))[np.arange(rows) % classes])


def as_in_a_chain(spec, data, train=None):
    return spec.fit_apply(data, train, km.Run(threads=1, memory_mb=100))[1]


@pytest.mark.parametrize("classes", [2, 3])
def test_training_rows_are_scored_out_of_fold_and_others_by_the_whole_model(classes):
    data, train = noise(classes), np.arange(10, 60)
    got = as_in_a_chain(km.Scores(MEMORISER), data, train).to_polars().drop("target")
    held_out = km.cross_validate(MEMORISER, data.take(train)).predictions
    whole = km.predict(km.fit(MEMORISER, data.take(train)), data).drop("prediction")
    assert got.columns == whole.columns
    np.testing.assert_allclose(got[10:], held_out.select(whole.columns), atol=1e-6)
    np.testing.assert_allclose(got[:10], whole[:10])


def test_the_next_step_does_not_trust_a_learner_that_memorises():
    model = km.fit(km.chain(km.Scores(MEMORISER), km.Logistic()), noise())
    assert np.abs(km.predict(model, noise())["probability_a"] - 0.5).max() < 0.3


def test_repeated_folds_are_averaged():
    folds = km.Folds(k=3, repeats=2)
    held_out = km.cross_validate(MEMORISER, noise(), folds=folds).predictions
    expected = held_out["row", "score"].group_by("row").mean().sort("row")["score"]
    got = as_in_a_chain(km.Scores(MEMORISER, folds=folds), noise())
    np.testing.assert_allclose(got.to_numpy()[:, 0], expected, atol=1e-6)


def test_appended_scores_get_names_of_their_own():
    data = noise().with_target(np.linspace(0, 1, 60))
    both = km.chain(km.Scores(km.SVR(), append=True), km.Scores(km.Ridge(), append=True))
    got = km.fit(both, data)(data)
    assert got.feature_names == ("0", "1", "2", "3", "prediction", "prediction_2")
    assert np.array_equal(got.to_numpy()[:, :4], data.to_numpy())


def test_a_class_that_a_fold_never_saw_scores_a_finite_number():
    data = noise().with_target(["rare", *noise().target[1:]])
    scores = as_in_a_chain(km.Scores(km.SVM()), data).to_numpy()
    assert np.isfinite(scores).all()
    assert scores[0, 2] == scores[0].min()


def test_any_kind_of_data():
    data = km.sequences(["ACAC", "CACA", "GTGT", "TGTG"] * 3, target=[0, 0, 1, 1] * 3)
    stack = km.chain(km.Scores(km.SVM(kernel=km.Spectrum(k=2)), folds=3), km.Logistic())
    assert km.cross_validate(stack, data, folds=2).scores.accuracy == 1


def test_folds_must_test_every_row():
    spec = km.Scores(km.SVM(), folds=[(range(30), range(30, 60))])
    with pytest.raises(ValueError, match="no fold tests row 0"):
        as_in_a_chain(spec, noise())
