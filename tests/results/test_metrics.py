import itertools

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import kernml as km


def tied(seed, classes, weighted, rows=150):
    random = np.random.default_rng(seed)
    target, guess = random.integers(classes, size=(2, rows))
    guess = np.where(random.random(rows) < 0.4, target, guess)
    score = random.integers(6, size=(rows, classes)) + np.eye(classes)[target] + 0.5
    weights = random.choice([0, 0.3, 1, 2.7], rows) if weighted else None
    return target, guess, score, weights


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_class_metrics_agree_with_scikit_learn(seed, classes, weighted):
    y, guess, score, weights = tied(seed, classes, weighted)
    chance = score / score.sum(axis=1, keepdims=True)
    ranked, members = (score[:, 1], y) if classes == 2 else (score, np.eye(classes)[y])
    result = km.assess(y, guess, ranked, probability=chance, weights=weights)
    by = {"sample_weight": weights}
    averaged = {"average": "binary" if classes == 2 else "macro", **by}
    cells = metrics.multilabel_confusion_matrix(y, guess, **by)[int(classes == 2) :]
    expected = {
        "accuracy": metrics.accuracy_score(y, guess, **by),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, **by),
        "precision": metrics.precision_score(y, guess, **averaged),
        "recall": metrics.recall_score(y, guess, **averaged),
        "specificity": (cells[:, 0, 0] / cells[:, 0].sum(axis=1)).mean(),
        "npv": (cells[:, 0, 0] / cells[:, :, 0].sum(axis=1)).mean(),
        "f1": metrics.f1_score(y, guess, **averaged),
        "mcc": metrics.matthews_corrcoef(y, guess, **by),
        "roc_auc": metrics.roc_auc_score(members, ranked, **by),
        "average_precision": metrics.average_precision_score(members, ranked, **by),
        "log_loss": metrics.log_loss(y, chance, **by),
    }
    assert {name: getattr(result.scores, name) for name in expected} == pytest.approx(expected)
    assert np.allclose(result.confusion.drop("target"), metrics.confusion_matrix(y, guess, **by))
    theirs = metrics.classification_report(y, guess, output_dict=True, **by)
    for row in result.report.iter_rows(named=True):
        line = theirs.get(row["class"]) or theirs[f"{row['class']} avg"]
        ours = [row[name] for name in ("precision", "recall", "f1", "support")]
        assert ours == pytest.approx(list(line.values()))


@pytest.mark.parametrize("weighted", [False, True])
def test_regression_metrics_agree_with_scikit_learn(weighted):
    y, guess, weights = np.random.default_rng(0).random((3, 50))
    by = {"sample_weight": weights if weighted else None}
    scores = km.assess(y + 1e6, guess + 1e6, weights=by["sample_weight"]).scores
    theirs = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    assert [scores.rmse, scores.mae, scores.r2] == pytest.approx(
        [f(y, guess, **by) for f in theirs]
    )


def test_multi_label_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    y, guess = random.integers(2, size=(2, 80, 3))
    score = random.integers(4, size=(80, 3)) + y
    result = km.assess(y, guess, score)
    assert result.scores.accuracy == pytest.approx(metrics.accuracy_score(y, guess))
    assert result.scores.f1 == pytest.approx(metrics.f1_score(y, guess, average="macro"))
    assert result.scores.roc_auc == pytest.approx(metrics.roc_auc_score(y, score))
    cells = result.confusion["true_negative", "false_positive", "false_negative", "true_positive"]
    assert np.array_equal(cells, metrics.multilabel_confusion_matrix(y, guess).reshape(3, 4))
    assert result.predictions["target"][0].to_list() == np.flatnonzero(y[0]).tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_weight_2_is_the_row_twice_and_weight_0_the_row_absent(classes):
    y, guess, score, _ = tied(0, classes, False)
    weights = np.arange(len(y)) % 3
    y[0] = guess[0] = 1
    rows = np.repeat(np.arange(len(y)), weights)
    weighted = km.assess(y, guess, score, weights=weights).scores
    assert weighted.fields() == pytest.approx(
        km.assess(y[rows], guess[rows], score[rows]).scores.fields()
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_curves_agree_with_scikit_learn(weighted):
    y, guess, score, weights = tied(1, 2, weighted)
    result = km.assess(y, guess, score[:, 1], weights=weights)
    by = {"sample_weight": weights, "drop_intermediate": False}
    assert np.allclose(km.roc_curve(result).to_numpy().T, metrics.roc_curve(y, score[:, 1], **by))
    precision, recall, _ = metrics.precision_recall_curve(y, score[:, 1], **by)
    assert np.allclose(km.pr_curve(result)["recall", "precision"], np.c_[recall, precision][::-1])


def test_tied_scores_earn_half_in_every_row_order():
    for order in map(list, itertools.permutations(range(3))):
        y, score = np.array([0, 1, 1])[order], np.array([0.5, 0.9, 0.5])[order]
        assert km.assess(y, y, score).scores.roc_auc == 0.75
    constant = km.assess([0, 1] * 80, [1] * 160, [3.0] * 160).scores
    assert constant.roc_auc == constant.roc50 == 0.5


def test_roc_n_and_gains_on_a_worked_example():
    y = [1, 0, 1, 1, 0, 0, 1, 0]
    result = km.assess(y, y, np.arange(8, 0, -1))
    assert result.scores.roc_auc == result.scores.roc50 == km.roc_n(result, 99) == 0.6875
    assert km.roc_n(result, 2) == 0.5
    gains = km.gains_curve(result)
    assert gains["share_of_rows"].to_list() == [row / 8 for row in range(9)]
    assert (4 * gains["share_of_positives"]).to_list() == [0, 1, 1, 2, 3, 3, 3, 4, 4]
    with pytest.raises(ValueError, match="n must be positive"):
        km.roc_n(result, 0)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), (-1, 1), (False, True), ("no", "yes"), ("no", "Yes"), ("Negative", "Positive")],
)
def test_plain_labels_say_which_class_is_positive(negative, positive):
    y, guess = [positive, positive, negative], [positive, negative, negative]
    scores = km.assess(y, guess, [3, 2, 1]).scores
    assert (scores.precision, scores.recall, scores.roc_auc) == (1, 0.5, 1)


def test_the_positive_class_is_never_guessed():
    y, guess = ["cancer", "cancer", "normal"], ["cancer", "normal", "normal"]
    unnamed = km.assess(y, guess, [1, 2, 3])
    assert unnamed.scores.recall is unnamed.scores.f1 is unnamed.scores.roc50 is None
    assert (unnamed.scores.balanced_accuracy, unnamed.scores.roc_auc) == (0.75, 1)
    assert "name it with positive=" in repr(unnamed)
    with pytest.raises(ValueError, match="name it with positive="):
        km.gains_curve(unnamed)
    named = km.assess(y, guess, [3, 2, 1], probability=[0.5, 0.5, 0.0], positive="cancer").scores
    assert (named.recall, named.roc_auc) == (0.5, 1)
    assert named.log_loss == pytest.approx(2 * np.log(2) / 3)


def test_undefined_metrics_are_none_with_the_reason_printed():
    never = km.assess([0, 1, 1], [0, 0, 0])
    assert never.scores.precision is never.scores.mcc is never.scores.roc_auc is None
    assert (never.scores.recall, never.scores.f1) == (0, 0)
    assert "precision: a class is never predicted" in repr(never)
    one_class = km.assess([1, 1], [1, 1], [0.3, 0.2])
    assert (one_class.scores.recall, one_class.scores.specificity) == (1, None)
    constant = km.assess([0.1] * 3, [0.1, 0.2, 0.3])
    assert constant.scores.r2 is None
    assert "r2: the target is constant" in repr(constant)


def test_assess_takes_series_and_a_task():
    assert km.assess(pl.Series(["a", "b"]), pl.Series(["a", "a"])).scores.accuracy == 0.5
    assert km.assess([1.0, 2.0], [1, 4]).scores.accuracy == 0.5
    assert km.assess([1, 2], [1, 4], task="regression").scores.mae == 1


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (([0, 1], [0]), {}, "2 targets but 1 predictions"),
        (([], []), {}, "target has no rows"),
        (([0, 1], ["0", "1"]), {}, "both be text or both be numbers"),
        (([0, 1], [0, 1], [0.1]), {}, r"score must have the shape \(2, 2\) or \(2,\)"),
        (([0, 1], [0, 1], [0.1, np.nan]), {}, "row 1 of score is NaN"),
        (([0.5, 1], [0.5, np.nan]), {}, "row 1"),
        (([0, 1], [0, 1]), {"probability": [0.5, 2]}, "from 0 to 1"),
        (([0, 1], [0, 1]), {"positive": 2}, "positive must be one of"),
        (([0, 1], [0, 1]), {"weights": [0, 0]}, "no row of positive weight"),
        (([0, 1], [0, 1]), {"weights": [1, -1]}, "not negative"),
    ],
)
def test_assess_names_bad_input(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        km.assess(*arguments, **keywords)
