import numpy as np
import polars as pl
import pytest

import kernml as km
from kernml.meta.auto import budget


def raw_table(rows, seed):
    """A ring in two columns of very different units, flipped by a category, with nulls."""
    random = np.random.default_rng(seed)
    a, b = random.uniform(-1, 1, (2, rows))
    colour = random.choice(["red", "blue"], rows)
    inside = (a**2 + b**2 < 0.6) == (colour == "red")
    return pl.DataFrame(
        {
            "size": 1.7e9 + 1e6 * a,
            "dose": 1e-6 * b,
            "colour": colour,
            "spare": [None if row % 5 == 0 else 1.0 for row in range(rows)],
            "label": np.where(inside, "yes", "no"),
        }
    ).pipe(km.dataset, target="label")


@pytest.mark.parametrize("strategy", ["coarse_to_fine", "two_stage"])
def test_a_raw_table_gives_a_tuned_model(strategy, tmp_path):
    model = km.fit(km.AutoSVM(strategy=strategy), raw_table(300, 0))
    assert km.evaluate(model, raw_table(300, 1)).scores.accuracy > 0.92
    assert model.trials.columns[-11:-5] == ["gamma", "C", "mean", "std", "converged", "error"]
    assert model.selection_score == pytest.approx(model.trials["mean"].max())
    assert len({*model.tried.candidates}) == len(model.trials)
    assert model.model == km.fit(model.best, raw_table(300, 0))
    km.save(model, tmp_path / "model")
    assert km.load(tmp_path / "model") == model


def test_two_stages_try_gamma_then_c():
    trials = km.fit(km.AutoSVM(strategy="two_stage"), raw_table(100, 0)).trials
    first, second = trials[:5], trials[5:]
    assert first["gamma", "C"].rows() == [(gamma, 10) for gamma in (0.001, 0.01, 0.1, 1, 10)]
    gamma = first["gamma"][first["mean"].arg_max()]
    assert second["gamma", "C"].rows() == [(gamma, C) for C in (0.01, 0.1, 1, 100, 1000)]


def test_the_search_walks_beyond_its_first_grid():
    x = np.random.default_rng(0).random((400, 1))
    model = km.fit(km.AutoSVM(), km.dataset(x, target=np.sin(60 * x[:, 0]) > 0))
    assert model.trials.row(model.tried.chosen, named=True)["C"] not in (0.25, 1, 2, 4, 8, 16)
    assert model.selection_score > 0.98


def test_large_data_is_searched_from_a_sample():
    model = km.fit(km.AutoSVM(), raw_table(4100, 0))
    assert "SampledFolds" in repr(model.best)
    assert km.evaluate(model, raw_table(500, 1)).scores.accuracy > 0.98


def test_the_targets_units_do_not_matter():
    x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    errors = []
    for unit in (1e-6, 1e6):
        data = km.dataset(x, target=unit * (5 + np.sin(x[:, 0])))
        model = km.fit(km.AutoSVR(), data.take(slice(150)))
        errors.append(km.evaluate(model, data.drop(slice(150))).scores.rmse / unit)
    assert errors[0] < 0.02
    assert errors[0] == pytest.approx(errors[1], abs=2e-3)


def test_rescaling_the_target_rescales_the_predictions():
    x, noise = np.random.default_rng(0).uniform(-3, 3, (2, 80, 1))
    data = km.dataset(x, target=(np.sin(x) + noise / 10).ravel())
    found = [
        km.fit(km.AutoSVR(), data.with_target(data.target * unit))(x)["prediction"] / unit
        for unit in (1, 2.0**-20)
    ]
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("strategy", ["coarse_to_fine", "two_stage"])
@pytest.mark.parametrize("wild", [1, 6])
def test_wild_targets_do_not_spoil_the_rest(wild, strategy):
    x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    data = km.dataset(x, target=np.where(np.arange(200) < wild, 1e6, np.sin(x[:, 0])))
    model = km.fit(km.AutoSVR(strategy=strategy), data.take(slice(150)))
    assert km.evaluate(model, data.drop(slice(150))).scores.rmse < 0.1


def test_a_long_tail_that_can_be_predicted_is():
    x = np.random.default_rng(0).uniform(-3, 3, (300, 1))
    data = km.dataset(x, target=1e6 * np.maximum(x[:, 0] - 2, 0) + np.sin(x[:, 0]))
    model = km.fit(km.AutoSVR(), data.take(slice(200)))
    assert km.evaluate(model, data.drop(slice(200))).scores.r2 > 0.98


def test_a_constant_target_is_predicted():
    data = km.dataset(np.arange(20.0)[:, None], target=[4.5] * 20)
    assert km.evaluate(km.fit(km.AutoSVR(), data), data).scores.rmse < 1e-9


def test_options_reach_the_search():
    data = raw_table(80, 0)
    balanced = km.fit(km.AutoSVM(class_weight="balanced", folds=3), data)
    assert (balanced.metric, balanced.best.final.class_weight) == ("roc_auc", "balanced")
    nested = km.cross_validate(km.AutoSVM(strategy="two_stage", metric="roc_auc"), data, folds=2)
    assert nested.log["chosen"].str.contains("Gaussian").all()
    with pytest.raises(ValueError, match="strategy must be one of"):
        km.AutoSVM(strategy="grid")
    with pytest.raises(ValueError, match="AutoSVR: for regression, metric"):
        km.AutoSVR(metric="accuracy")
    with pytest.raises(ValueError, match="AutoSVM needs at least 2 classes"):
        km.fit(km.AutoSVM(), data.keep_classes("yes"))


def test_raw_svmguide1(public_data):
    train, test = (km.read(public_data / "svmguide" / f"svmguide1{end}") for end in ("", ".t.gz"))
    assert km.evaluate(km.fit(km.AutoSVM(), train), test).scores.accuracy >= 0.965


def noise(rows, seed, classes=2):
    random = np.random.default_rng(seed)
    return km.dataset(random.normal(size=(rows, 40)), target=random.integers(classes, size=rows))


def test_shuffled_targets_score_at_chance():
    ranked = [km.fit(km.AutoSVM(), noise(200, seed)).selection_score for seed in range(6)]
    assert np.mean(ranked) == pytest.approx(0.5, abs=0.04)
    assert km.fit(km.AutoSVM(), noise(300, 0, classes=3)).selection_score < 0.41
    amounts = noise(200, 0).with_target(np.random.default_rng(1).normal(size=200))
    assert km.fit(km.AutoSVR(metric="r2"), amounts).selection_score < 0.03


def test_the_winners_trial_is_its_own_cross_validation():
    data = raw_table(200, 0)
    model = km.fit(km.AutoSVM(), data)
    assert model.selection_score == pytest.approx(
        km.cross_validate(model.best, data).scores.roc_auc, abs=1e-3
    )


def rare(rows, seed, classes=2):
    random = np.random.default_rng(seed)
    target = random.choice(classes, rows, p=[0.9, 0.1] if classes == 2 else [0.8, 0.12, 0.08])
    return km.dataset(random.normal(size=(rows, 3)) + 1.3 * np.eye(3)[target], target=target)


@pytest.mark.parametrize("classes", [2, 3])
def test_balancing_moves_the_cut_and_keeps_the_probabilities_honest(classes):
    train, test = rare(600, 0, classes), rare(4000, 1, classes)
    plain, balanced = (km.fit(km.AutoSVM(class_weight=it), train) for it in (None, "balanced"))
    scores = [km.evaluate(model, test).scores for model in (plain, balanced)]
    assert scores[0].accuracy > scores[1].accuracy
    assert scores[1].balanced_accuracy > scores[0].balanced_accuracy + 0.05
    for model in (plain, balanced):
        assert model(test)["probability_0"].mean() == pytest.approx(
            (train.target == 0).mean(), abs=0.03
        )


@pytest.mark.parametrize("metric", ["log_loss", "f1", "accuracy"])
def test_a_metric_judges_the_calibrated_model(metric):
    data = rare(400, 0)
    model = km.fit(km.AutoSVM(metric=metric, strategy="two_stage"), data)
    expected = getattr(km.cross_validate(model.best, data).scores, metric)
    assert model.selection_score == pytest.approx(expected, abs=0.08 if metric == "f1" else 0.02)


def test_folds_that_cannot_rank_are_judged_by_accuracy():
    assert (
        km.fit(km.AutoSVM(folds=km.LeaveOneOut(), strategy="two_stage"), raw_table(16, 0)).metric
        == "accuracy"
    )


def test_other_kinds_of_rows_are_tuned_too():
    from scipy import sparse

    random = np.random.default_rng(0)
    target, x = np.arange(160) % 2, random.normal(size=(160, 3))
    x[:, 0] += 4 * target
    dna = ["".join(random.choice([*"ACGT"], 30)) + "GATTACA" * it for it in target]
    counts = sparse.hstack(
        [sparse.random(160, 5000, 0.002, rng=0), sparse.csr_array(3.0 * np.eye(2)[target])]
    )
    for data in (
        km.sequences(dna, target=target),
        km.sequences(
            [f"row {at} is {'good' if it else 'bad'}" for at, it in enumerate(target)],
            target=target,
        ),
        km.precomputed(x @ x.T, target=target),
        km.dataset(counts, target=target),
        km.views(a=x * 1e6, b=x[:, 1:], target=target),
    ):
        model = km.fit(km.AutoSVM(), data.take(slice(100)))
        assert km.evaluate(model, data.drop(slice(100))).scores.accuracy > 0.9, data


@pytest.mark.parametrize("auto", [km.AutoSVM, km.AutoSVR])
def test_past_an_exact_fit_it_goes_through_nystroem(auto, monkeypatch):
    monkeypatch.setattr(budget, "_SVM_WORK", 1e6)
    monkeypatch.setattr(budget, "_LANDMARKS", (150, 150))
    x = np.random.default_rng(0).uniform(-2, 2, (1200, 2))
    data = km.dataset(x, target=np.hypot(*x.T) > 1.5 if auto is km.AutoSVM else np.hypot(*x.T))
    model = km.fit(auto(), data.take(slice(800)))
    assert "Nystroem" in repr(model.best)
    scores = km.evaluate(model, data.drop(slice(800))).scores
    assert (scores.accuracy if auto is km.AutoSVM else scores.r2) > 0.95
    # Nystroem has no answer so far to hand in.
    assert "Nystroem" not in repr(km.fit(auto(), data, time_limit=100, threads=1).best)


def test_a_sample_keeps_groups_apart_and_every_class():
    from kernml.selection.folds import SampledFolds

    data = km.dataset(
        np.zeros((1000, 1)), target=np.arange(1000) % 200 == 0, groups=np.arange(1000) // 10
    )
    for train, test in SampledFolds(5, rows=30).splits(data, "classification"):
        assert len(train) <= 31 and data.target[train].any()
        assert not {*data.groups[train]} & {*data.groups[test]}


def test_a_fine_pattern_is_not_taken_for_noise():
    x = np.random.default_rng(0).random((1500, 2))
    data = km.dataset(x, target=(x * 8).astype(int).sum(axis=1) % 2)
    model = km.fit(km.AutoSVM(), data.take(slice(700)))
    assert km.evaluate(model, data.drop(slice(700))).scores.accuracy > 0.8


def test_many_small_categories_are_learned():
    random = np.random.default_rng(0)
    shops = random.integers(100, size=900)
    frame = pl.DataFrame({"shop": [f"s{it}" for it in shops], "z": random.normal(size=900)})
    data = km.dataset(frame, target=random.normal(size=100)[shops])
    assert (
        km.evaluate(km.fit(km.AutoSVR(), data.take(slice(600))), data.drop(slice(600))).scores.r2
        > 0.9
    )


def test_there_are_no_more_folds_than_groups():
    data = km.dataset(raw_table(90, 0), groups=np.arange(90) % 3)
    assert km.fit(km.AutoSVM(strategy="two_stage"), data).best.final.folds == 3
