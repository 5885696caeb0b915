import itertools
import math

import numpy as np
import polars as pl
import pytest

import kernml as km

RANDOM = np.random.default_rng(0)
COUNT = 90
FRAME = pl.DataFrame(
    {
        "age": RANDOM.normal(40, 10, COUNT),
        "income": pl.Series(
            np.where(RANDOM.random(COUNT) < 0.2, np.nan, RANDOM.lognormal(8, 1, COUNT)),
            nan_to_null=True,
        ),
        "colour": [["red", "blue", "green", None][at] for at in RANDOM.integers(0, 4, COUNT)],
        "member": RANDOM.random(COUNT) < 0.5,
        "visits": RANDOM.integers(0, 9, COUNT),
    }
)
AMOUNT = FRAME.select(
    pl.col("age") / 10 * pl.col("member")
    + pl.col("colour").eq_missing("red") * 3
    - pl.col("visits") / 3
).to_series()
NUMBERS = km.dataset(FRAME, target=AMOUNT.to_numpy())
TWO = NUMBERS.with_target(NUMBERS.target > 1.5)
THREE = NUMBERS.with_target(np.digitize(NUMBERS.target, [0, 3]))
STEPS = (km.Impute(indicators=True), km.OneHot(), km.Standardize())
ROWS, BACKGROUND = FRAME[:3], FRAME[10:17]


def brute_force(model, rows, background, column):
    names, size = rows.columns, rows.width
    values = np.zeros((len(rows), size))
    for at in range(len(rows)):
        own = rows[[at] * len(background)]
        for members in itertools.product((False, True), repeat=size):
            mixed = pl.DataFrame(
                [
                    (own if has else background)[name]
                    for name, has in zip(names, members, strict=True)
                ]
            )
            worth, count = model(mixed)[column].mean(), sum(members)
            for player, has in enumerate(members):
                values[at, player] += (
                    (2 * has - 1) * worth / (size * math.comb(size - 1, count - has))
                )
    return values


def values_of(frame):
    return frame.drop("(base)", "(error)").to_numpy()


@pytest.mark.parametrize(
    ("learner", "data", "column"),
    [
        (km.SVM(kernel=km.Gaussian()), TWO, "score"),
        (km.SVR(kernel=km.Laplacian()), NUMBERS, "prediction"),
        (km.SVM(), TWO, "score"),
        (km.LinearSVM(), THREE, "score_1"),
        (km.Logistic(), TWO, "score"),
        (km.Ridge(), NUMBERS, "prediction"),
        (
            km.Ridge(kernel=2 * km.Gaussian() + km.Laplacian() + 0.3 * km.Linear()),
            NUMBERS,
            "prediction",
        ),
        (km.chain(km.PCA(components=3), km.Ridge()), NUMBERS, "prediction"),
        (km.Calibrated(km.SVM(kernel=km.Gaussian())), TWO, "score"),
        (km.Thresholded(km.SVM(kernel=km.Gaussian())), TWO, "score"),
        (
            km.Conformal(km.Average([km.SVR(kernel=km.Gaussian()), km.Ridge()])),
            NUMBERS,
            "prediction",
        ),
        (km.OneVsRest(km.SVM(kernel=km.Gaussian())), THREE, "score_2"),
        (km.OneClassSVM(), TWO, "score"),
    ],
    ids=repr,
)
def test_the_closed_form_is_brute_force(learner, data, column, monkeypatch):
    monkeypatch.delattr("kernml.inspect.explanation.sampled_values")
    model = km.fit(km.chain(*STEPS, learner), data)
    found = km.explain(model, ROWS, background=BACKGROUND, column=column)
    assert found.columns == [*FRAME.columns, "(base)", "(error)"]
    assert values_of(found) == pytest.approx(brute_force(model, ROWS, BACKGROUND, column), abs=1e-8)
    assert found.sum_horizontal().to_numpy() == pytest.approx(
        model(ROWS)[column].to_numpy(), abs=1e-8
    )


@pytest.mark.parametrize(
    ("learner", "data", "column"),
    [
        (km.AutoSVM(folds=2), TWO, "score"),
        (km.AutoSVR(folds=2), NUMBERS, "prediction"),
        (km.chain(km.Prepare(), km.Logistic()), THREE, "probability_0"),
        (km.chain(*STEPS, km.SVM(kernel=km.Gaussian())), THREE, "score_1"),
        (
            km.chain(*STEPS, km.PCA(components=2), km.SVR(kernel=km.Gaussian())),
            NUMBERS,
            "prediction",
        ),
        (km.chain(*STEPS, km.Normalize(), km.KNN(k=7)), TWO, "score"),
    ],
    ids=repr,
)
def test_few_columns_of_any_model_are_exact(learner, data, column):
    model = km.fit(learner, data)
    found = km.explain(
        model, ROWS[:2].select(FRAME.columns[::-1]), background=BACKGROUND, column=column
    )
    expected = brute_force(model, ROWS[:2], BACKGROUND, column)
    assert found.select(FRAME.columns).to_numpy() == pytest.approx(expected, abs=1e-6)
    assert found["(error)"].to_list() == [0, 0]


def test_sampled_values_lie_within_their_errors():
    x = RANDOM.normal(size=(150, 16))
    data, kernel = km.dataset(x, target=x[:, 0] * x[:, 1] + x[:, 2]), km.Gaussian(gamma=0.1)
    exact = km.explain(km.fit(km.Ridge(kernel=kernel), data), x[:20], background=x[100:])
    hidden = km.fit(km.chain(km.Apply(np.positive), km.Ridge(kernel=kernel)), data)
    sampled = km.explain(hidden, x[:20], background=x[100:])
    errors = np.abs(values_of(sampled) - values_of(exact)) / sampled.select("(error)").to_numpy()
    assert 0.5 < errors.max() < 4 and (errors < 2).mean() > 0.95
    assert values_of(sampled).sum(axis=1) == pytest.approx(values_of(exact).sum(axis=1))
    assert km.explain(hidden, x[3:4], background=x[100:]).row(0) == pytest.approx(sampled.row(3))


def test_an_embedding_is_one_column_and_sparse_rows_do():
    x = RANDOM.normal(size=(60, 4))
    frame = pl.DataFrame({"text": x[:, :3], "size": x[:, 3]})
    model = km.fit(km.SVM(kernel=km.Gaussian()), km.dataset(frame, target=x[:, 0] > 0))
    found = km.explain(model, frame[:2], background=frame[50:])
    assert values_of(found) == pytest.approx(brute_force(model, frame[:2], frame[50:], "score"))
    sparse = pytest.importorskip("scipy.sparse").csr_array(np.maximum(x, 0))
    model = km.fit(km.SVM(kernel=km.Gaussian()), km.dataset(sparse, target=x[:, 0] > 0))
    expected = km.explain(model, sparse[:5].toarray(), background=sparse.toarray()).to_numpy()
    assert km.explain(model, sparse[:5], background=sparse).to_numpy() == pytest.approx(expected)


def test_what_cannot_be_explained_is_named():
    model = km.fit(km.chain(*STEPS, km.Logistic()), THREE)
    with pytest.raises(ValueError, match=r"no one score; give one of 'score_0'"):
        km.explain(model, ROWS, background=FRAME)
    with pytest.raises(ValueError, match="age"):
        km.explain(model, ROWS.drop("age"), background=FRAME, column="score_0")
    words = km.sequences(["ACGT", "GGGT"], target=[0, 1])
    with pytest.raises(TypeError, match=r"for k-mers see weights\(\)"):
        km.explain(km.fit(km.SVM(kernel=km.Spectrum(k=2)), words), words, background=words)


def test_importance_is_the_loss_from_a_shuffled_input_column():
    model = km.fit(km.chain(*STEPS, km.Ridge(alpha=0.01, kernel=km.Gaussian())), NUMBERS)
    found = km.importance(model, NUMBERS, repeats=1, seed=3)
    order, before = (
        np.random.default_rng(3).permutation(COUNT),
        km.evaluate(model, NUMBERS).scores.rmse,
    )
    for name, mean, _ in found.rows():
        mixed = km.dataset(FRAME.with_columns(FRAME[name][order]), target=NUMBERS.target)
        assert mean == pytest.approx(km.evaluate(model, mixed).scores.rmse - before)
    assert (found["feature"][0], found["feature"][-1]) == ("member", "income")


def test_weights_are_in_the_input_units():
    x = RANDOM.normal(size=(80, 3)) * [1, 100, 0.01]
    data = km.dataset(x, features=["a", "b", "c"], target=x @ [1, 0.01, 50])
    for final, target in [
        (km.SVR(), data.target),
        (km.Logistic(), np.digitize(data.target, [-1, 1])),
    ]:
        model = km.fit(
            km.chain(km.Standardize(), km.PCA(components=2), final), data.with_target(target)
        )
        scores = (
            model(np.vstack([np.zeros(3), np.eye(3)]))
            .select("^score_.*$" if target is not data.target else "prediction")
            .to_numpy()
        )
        found = km.weights(model)
        assert found["feature"].to_list() == ["a", "b", "c"]
        assert found.drop("feature").to_numpy() == pytest.approx(scores[1:] - scores[0], abs=1e-9)
    with pytest.raises(TypeError, match=r"has no weights; see explain\(\)"):
        km.weights(km.fit(km.SVR(kernel=km.Gaussian()), data))


@pytest.mark.parametrize(
    ("kernel", "explicit"),
    [
        (km.Spectrum(k=range(2, 4)), km.Kmers(k=range(2, 4))),
        (km.Spectrum(k=3, mismatches=1), km.Kmers(k=3, mismatches=1)),
        (km.WeightedDegree(degree=2), km.PositionalKmers(k=2)),
    ],
    ids=repr,
)
def test_the_weights_of_kmers_give_the_score(kernel, explicit):
    strings = ["".join(row) for row in RANDOM.choice([*"ACGT"], (40, 12))]
    data = km.sequences(strings, target=["GA" in it for it in strings])
    model, counts = km.fit(km.SVM(kernel=kernel), data), km.fit(explicit, data)(data)
    named = dict(km.weights(model).rows())
    sums = counts.to_numpy() @ [named.get(it, 0) for it in counts.feature_names]
    assert sums + model.intercept == pytest.approx(model(data)["score"].to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    "final",
    [km.Ridge(), km.Ridge(kernel=km.Gaussian()), km.Ridge(kernel=km.Polynomial())],
    ids=repr,
)
def test_a_background_row_of_weight_three_is_three_rows(final):
    model = km.fit(km.chain(*STEPS, final), NUMBERS)
    weighted = km.explain(model, ROWS, background=km.dataset(FRAME[5:8], weights=[1, 3, 0]))
    assert weighted.to_numpy() == pytest.approx(
        km.explain(model, ROWS, background=FRAME[[5, 6, 6, 6]]).to_numpy()
    )


def test_weights_pass_encoders_and_say_where_they_cannot_reach_the_input():
    model = km.fit(
        km.chain(km.Standardize(), km.Impute(), km.OneHot(), km.Ridge(kernel=3 * km.Linear())),
        NUMBERS.drop_features("income"),
    )
    step = model(ROWS.with_columns(pl.col("age") + 1))["prediction"] - model(ROWS)["prediction"]
    assert dict(km.weights(model).rows())["age"] == pytest.approx(step[0])
    for steps in ([km.Prepare()], [*STEPS, km.Apply(np.tanh)]):
        names = km.weights(km.fit(km.chain(*steps, km.Ridge()), NUMBERS))["feature"]
        assert "age (transformed)" in names and "age" not in names
