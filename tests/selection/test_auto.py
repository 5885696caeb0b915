import numpy as np
import polars as pl
import pytest

import kernml as km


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
    assert model.trials.columns == ["candidate", "gamma", "C", "mean", "std", "converged", "error"]
    assert model.selection_score == pytest.approx(model.trials["mean"].max())
    assert not model.trials["gamma", "C"].is_duplicated().any()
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
    assert model.best.final.kernel.gamma > model.trials["gamma"][:20].max()
    assert model.selection_score > 0.93


def test_large_data_is_searched_from_a_sample():
    model = km.fit(km.AutoSVM(), raw_table(4100, 0))
    assert model.trials["gamma"][:9].n_unique() == 3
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
    assert (balanced.metric, balanced.best.final.class_weight) == ("balanced_accuracy", "balanced")
    nested = km.cross_validate(km.AutoSVM(strategy="two_stage", metric="roc_auc"), data, folds=2)
    assert nested.log["chosen"].str.contains("SVM").all()
    with pytest.raises(ValueError, match="strategy must be one of"):
        km.AutoSVM(strategy="grid")
    with pytest.raises(ValueError, match="AutoSVR: for regression, metric"):
        km.AutoSVR(metric="accuracy")
    with pytest.raises(ValueError, match="AutoSVM needs at least 2 classes"):
        km.fit(km.AutoSVM(), data.keep_classes("yes"))


def test_raw_svmguide1(public_data):
    train, test = (km.read(public_data / "svmguide" / f"svmguide1{end}") for end in ("", ".t.gz"))
    assert km.evaluate(km.fit(km.AutoSVM(), train), test).scores.accuracy >= 0.965
