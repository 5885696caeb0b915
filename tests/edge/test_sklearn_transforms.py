"""Transforms across the scikit-learn bridge: out-of-fold rows, names and text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.utils import estimator_checks

import kernml as km
from kernml.sklearn import as_estimator, from_estimator

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4))
Y = X[:, 2] > 0
SHOPS = pl.DataFrame({"shop": RANDOM.integers(80, size=120).astype(str), "size": X[:, 0]})
SALES = X[:, 0] + X[:, 1]
COLOURS = {"colour": ["red", "blue", "red", "green"], "size": [1.0, None, 3.0, 5.0]}


def encoder(**settings):
    return make_column_transformer((TargetEncoder(**settings), ["shop"]), remainder="passthrough")


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_target_encoder_in_a_chain_is_as_in_a_pipeline(output):
    first = encoder(cv=KFold(4)).set_output(transform=output)
    ours, theirs = km.chain(from_estimator(first), km.Ridge()), make_pipeline(first, Ridge())
    data = km.dataset(SHOPS, target=SALES)
    expected = theirs.fit(SHOPS, SALES).predict(SHOPS)
    np.testing.assert_allclose(km.fit(ours, data)(SHOPS)["prediction"], expected)
    folds = list(KFold(3).split(X))
    found = km.cross_validate(ours, data, folds=folds).predictions["prediction"]
    np.testing.assert_allclose(found, cross_val_predict(theirs, SHOPS, SALES, cv=folds))


@pytest.mark.parametrize("settings", [{}, {"cv": KFold(shuffle=True)}])
def test_a_target_encoder_s_folds_are_seeded(settings):
    learner = km.chain(from_estimator(encoder(**settings)), km.Ridge())
    first, second = (km.fit(learner, km.dataset(SHOPS, target=SALES)) for _ in range(2))
    assert first(SHOPS).equals(second(SHOPS))


@pytest.mark.parametrize("twins", ["weights", "groups"])
def test_a_row_s_twin_does_not_give_its_target_away(twins):
    data = km.dataset(pl.DataFrame({"shop": np.arange(120).astype(str)}), target=SALES)
    if twins == "weights":
        data = data.with_weights(np.full(120, 2))
    else:
        data = km.dataset(data.take(np.arange(240) // 2), groups=np.arange(240) // 2)
    model = km.fit(km.chain(from_estimator(TargetEncoder()), km.Ridge(alpha=100)), data)
    assert abs(model.steps[-1].weights[0]) < 0.2


def test_scores_in_a_pipeline_are_out_of_fold():
    noise, scores = RANDOM.normal(size=(120, 400)), km.Scores(km.RidgeClassifier())
    found = as_estimator(scores).fit_transform(noise, Y)
    assert ((found[:, 0] > 0) == Y).mean() < 0.7


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        (km.Filter(keep=1), ["x2"]),
        (km.RFE(keep=1), ["x2"]),
        (km.chain(km.Standardize(), km.Filter(keep=2), km.Filter(keep=1), km.Rescale()), ["x2"]),
        (km.chain(km.Filter(keep=1), km.Scores(km.SVM(), append=True)), ["x2", "score"]),
        (km.PCA(components=2), ["pc1", "pc2"]),
    ],
    ids=repr,
)
def test_an_array_s_columns_keep_their_names(spec, names):
    fitted = as_estimator(spec).fit(X, Y)
    assert fitted.get_feature_names_out().tolist() == names
    given = fitted.get_feature_names_out(list("abcd")).tolist()
    assert given == [name.replace("x2", "c") for name in names]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_dataframe_column_names_consistency",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
@pytest.mark.parametrize(
    "spec",
    [km.Filter(keep=1), km.Standardize(), km.PCA(), km.OneHot(), km.Impute(), km.Nystroem()],
    ids=repr,
)
def test_scikit_learn_s_checks_of_names_and_containers_pass(spec, check):
    getattr(estimator_checks, check)("KernmlTransformer", as_estimator(spec))


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame(COLOURS, index=[7, 5, 3, 1]),
        pl.DataFrame(COLOURS),
        pd.DataFrame(COLOURS).set_axis([0, 1], axis=1),
        np.array([*zip(*COLOURS.values(), strict=True)], object),
    ],
    ids=["pandas", "polars", "numbered", "array"],
)
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_text_passes_through_a_pipeline(x, output):
    steps = make_pipeline(as_estimator(km.Impute()), as_estimator(km.OneHot()))
    found = steps.set_output(transform=output).fit_transform(x)
    assert np.asarray(found).tolist() == [[0, 0, 1, 1], [1, 0, 0, 3], [0, 0, 1, 3], [0, 1, 0, 5]]
    colour, size = ("colour", "size") if "size" in getattr(x, "columns", ()) else ("x0", "x1")
    names = [f"{colour}={it}" for it in ("blue", "green", "red")]
    assert steps.get_feature_names_out().tolist() == [*names, size]
    if output == "pandas":
        filled = steps[0].transform(x)
        assert filled[size].dtype == float
        assert filled.index.tolist() == list(getattr(x, "index", range(4)))


def test_many_categories_fit_a_frame():
    encoded = as_estimator(km.OneHot()).set_output(transform="pandas")
    assert encoded.fit_transform(pd.DataFrame({"id": np.arange(600).astype(str)})).shape[1] == 600


def test_text_comes_back_from_an_estimator():
    filled = from_estimator(SimpleImputer(strategy="most_frequent"))
    data = km.dataset(pl.DataFrame(COLOURS | {"colour": ["red", "blue", "red", None]}))
    assert km.fit(filled, data)(data).to_polars().to_dict(as_series=False) == {
        "colour": ["red", "blue", "red", "red"],
        "size": [1.0, 1.0, 3.0, 5.0],
    }
    numbers = make_column_selector(dtype_include="number")
    kept = make_column_transformer((StandardScaler(), numbers), remainder="passthrough")
    learner = km.chain(from_estimator(kept), km.OneHot(), km.Ridge())
    assert km.cross_validate(learner, km.dataset(SHOPS, target=2 * X[:, 0])).scores.r2 > 0.9


def test_an_estimator_s_names_reach_the_next_step():
    data = km.dataset(X, features=list("abcd"), target=Y)
    steps = km.chain(from_estimator(SelectKBest(k=2)), km.Filter(keep=1))
    assert km.fit(steps, data).step(km.Filter).kept == ("c",)
    colours = km.dataset(pl.DataFrame({"colour": ["red", "blue"]}))
    encoded = km.fit(from_estimator(OneHotEncoder()), colours)(colours)
    assert list(encoded.feature_names) == ["colour_blue", "colour_red"]


@pytest.mark.parametrize("held", [km.sequences, lambda it: km.dataset(pl.DataFrame({"text": it}))])
def test_texts_reach_a_vectorizer(held):
    texts, liked = ["good film", "bad film", "good book", "bad book"] * 5, [True, False] * 10
    data = held(texts).with_target(liked)
    for learner in (
        km.chain(from_estimator(TfidfVectorizer()), km.SVM()),
        from_estimator(make_pipeline(TfidfVectorizer(), LogisticRegression())),
    ):
        assert km.cross_validate(learner, data).scores.accuracy == 1
        assert km.fit(learner, data)(["good play"])["prediction"].to_list() == [True]


def test_a_series_of_texts_is_sequences():
    fitted = as_estimator(km.Kmers(k=2)).fit(pd.Series(["AAC", "ACC"], index=[5, 6]))
    assert fitted.get_feature_names_out().tolist() == ["AA", "AC", "CC"]


def test_a_later_step_s_folds_refit_an_estimator_that_selects():
    data = km.dataset(np.random.default_rng(3).normal(size=(60, 2000)), target=np.arange(60) % 2)
    best, candidates = from_estimator(SelectKBest(k=30)), [km.SVM(C=0.1), km.SVM()]
    inner = km.fit(km.chain(best, km.Search(candidates)), data).final.trials["mean"]
    outer = km.select([km.chain(best, it) for it in candidates], data).trials["mean"]
    assert inner.to_list() == pytest.approx(outer.to_list())
    assert inner.max() < 0.75
