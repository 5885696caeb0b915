import numpy as np
import pytest

import kernml as km

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2300, 3))
RARE = km.dataset(
    X, target=np.where(X[:, 0] + RANDOM.normal(size=2300) > 1.8, "gone", "stays"), positive="gone"
)
TRAIN, TEST = RARE.take(slice(300)), RARE.drop(slice(300))


def cost(result):
    wrong = result.predictions.filter(
        result.predictions["target"] != result.predictions["prediction"]
    )
    return len(wrong) + 4 * (wrong["target"] == "gone").sum()


@pytest.mark.parametrize("positive", ["gone", "stays"])
@pytest.mark.parametrize(
    "metric", ["balanced_accuracy", "f1", "mcc", km.Metric("cost", cost, best="min")]
)
def test_no_cut_of_the_held_out_scores_is_better(metric, positive):
    data, other = TRAIN.with_positive(positive), "stays" if positive == "gone" else "gone"
    held_out = km.cross_validate(km.Logistic(), data).predictions
    scores = held_out["score"].to_numpy()

    def merit(cut):
        result = km.assess(
            held_out["target"], np.where(scores > cut, positive, other), positive=positive
        )
        return (result.score(metric) or 0) * (1 if isinstance(metric, str) else -1)

    model = km.fit(km.Thresholded(km.Logistic(), metric=metric), data)
    assert merit(model.threshold) == pytest.approx(max(map(merit, [*scores, -np.inf])))


def test_the_prediction_follows_the_score_and_probabilities_stay():
    plain, model = (km.fit(it, TRAIN) for it in (km.Logistic(), km.Thresholded(km.Logistic())))
    before, after = plain(TEST), model(TEST)
    assert after["probability_gone"].to_numpy() == pytest.approx(
        before["probability_gone"].to_numpy()
    )
    assert after["score"].to_numpy() == pytest.approx(before["score"].to_numpy() - model.threshold)
    assert ((after["score"] > 0) == (after["prediction"] == "gone")).all()
    old, new = (km.evaluate(it, TEST).scores.balanced_accuracy for it in (plain, model))
    assert new > old + 0.08


def test_what_has_no_cut_is_refused():
    with pytest.raises(ValueError, match="no cut changes roc_auc"):
        km.Thresholded(km.SVM(), metric="roc_auc")
    with pytest.raises(ValueError, match=r"two classes, got 3; put it inside OneVsRest"):
        km.fit(km.Thresholded(km.SVM()), TRAIN.with_target(np.arange(300) % 3))
