"""Transforms, each fitted and then applied to the same rows; and the drawing of folds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn import feature_selection, model_selection, preprocessing
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearnex.model_selection import train_test_split as intelex_split

import kernml as km
from benches.wide.case import Case, Contest, frame, row_counts, table, varied

WIDTH = varied(30)


def _given(x: np.ndarray, via: str) -> Any:
    return frame(x) if via == "frame" else x.astype(via, copy=False)


def _contest(spec: Any, peer: Any, x: Any, y: Any = None, make: Any = km.dataset) -> Contest:
    def ours() -> Any:
        return km.fit(spec, data := make(x, target=y))(data)

    return Contest(ours, {"scikit-learn": partial(peer.fit_transform, x, y)})


def _of_numbers(spec: Any, peer: Any, rows: int, via: str) -> Contest:
    return _contest(spec, peer, _given(table(rows, WIDTH)[0], via))


def _applied(rows: int, via: str) -> Contest:
    x = _given(table(rows, WIDTH)[0], via)
    ours, theirs = km.fit(km.Standardize(), x[:100]), preprocessing.StandardScaler().fit(x[:100])
    return Contest(partial(ours, x), {"scikit-learn": partial(theirs.transform, x)})


def _impute(strategy: Any, rows: int, via: str) -> Contest:
    x = table(rows, WIDTH)[0]
    x[np.random.default_rng(1).random(x.shape) < 0.05] = np.nan
    return _contest(km.Impute(strategy=strategy), SimpleImputer(strategy=strategy), _given(x, via))


def _one_hot(categories: int, rows: int, via: str) -> Contest:
    codes = np.random.default_rng(0).integers(categories, size=(rows, 8))
    if via != "frame":
        return _contest(km.OneHot(columns=tuple(range(8))), preprocessing.OneHotEncoder(), codes)
    texts = frame(codes).select(pl.all().cast(pl.String).str.pad_start(5, "c"))
    return _contest(km.OneHot(), preprocessing.OneHotEncoder(), texts)


def _filter(task: str, rows: int, via: str) -> Contest:
    x, value = table(rows, 10 * WIDTH)
    score, y = feature_selection.f_regression, value
    if task == "classification":
        score, y = feature_selection.f_classif, np.argsort(value).argsort() * 3 // rows
    peer = feature_selection.SelectKBest(score, k=20)
    return _contest(km.Filter(score="f", keep=20), peer, _given(x, via), y)


def _kmers(rows: int, via: str) -> Contest:
    strings = ["".join(it) for it in np.random.default_rng(0).choice([*"ACGT"], (rows, 100))]
    peer = CountVectorizer(analyzer="char", ngram_range=(5, 5), lowercase=False)
    return _contest(km.Kmers(k=5), peer, strings, make=km.sequences)


def _split(rows: int, via: str) -> Contest:
    x, value = table(rows, WIDTH)
    x, y = _given(x, via), (value > 0).astype(np.int64)
    peers = {"scikit-learn": model_selection.train_test_split, "intelex": intelex_split}
    return Contest(
        lambda: km.split(km.dataset(x, target=y)),
        {name: partial(it, x, y, stratify=y, random_state=0) for name, it in peers.items()},
    )


def _folds(rows: int, via: str) -> Contest:
    x, value = table(rows, 2)
    y, peer = (value > 0).astype(np.int64), model_selection.StratifiedKFold(shuffle=True)
    return Contest(
        lambda: [*km.Folds().splits(km.dataset(x, target=y), "classification")],
        {"scikit-learn": lambda: [*peer.split(x, y)]},
    )


Prepare = Callable[[int, str], Contest]
ARRAYS_AND_FRAMES = ("float64", "float32", "frame")
WORKS: dict[str, tuple[Prepare, int, tuple[str, ...]]] = {
    "Standardize": (
        partial(_of_numbers, km.Standardize(), preprocessing.StandardScaler()),
        50_000,
        ARRAYS_AND_FRAMES,
    ),
    "Standardize, already fitted": (_applied, 50_000, ARRAYS_AND_FRAMES),
    "Rescale": (
        partial(_of_numbers, km.Rescale(), preprocessing.MinMaxScaler((-1, 1))),
        50_000,
        ARRAYS_AND_FRAMES,
    ),
    "Normalize": (
        partial(_of_numbers, km.Normalize(), preprocessing.Normalizer()),
        50_000,
        ARRAYS_AND_FRAMES,
    ),
    "Apply(np.tanh)": (
        partial(
            _of_numbers,
            km.Apply(np.tanh),
            preprocessing.FunctionTransformer(np.tanh, None, validate=True),
        ),
        50_000,
        ("float64",),
    ),
    "Impute": (partial(_impute, "mean"), 50_000, ("float64", "frame")),
    "Impute by medians": (partial(_impute, "median"), 10_000, ("float64",)),
    "OneHot of 8 x 10 categories": (partial(_one_hot, 10), 20_000, ("frame", "int64")),
    "OneHot of 8 x 200 categories": (partial(_one_hot, 200), 20_000, ("frame",)),
    "Filter for classes": (partial(_filter, "classification"), 5000, ("float64", "float32")),
    "Filter for numbers": (partial(_filter, "regression"), 5000, ("float64",)),
    "Kmers(k=5)": (_kmers, 1000, ("list",)),
    "split": (_split, 50_000, ("float64", "frame")),
    "Folds": (_folds, 100_000, ("float64",)),
}
"""Each with its usual number of rows. The first interface is timed at every size."""


def cases() -> Iterator[Case]:
    for work, (prepare, usual, vias) in WORKS.items():
        counts = row_counts(usual)
        for rows, via in [*((it, vias[0]) for it in counts), *((counts[1], it) for it in vias[1:])]:
            yield Case(work, f"{rows:,} rows", via, partial(prepare, rows, via))
