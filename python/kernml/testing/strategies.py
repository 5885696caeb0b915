"""Hypothesis strategies. Each shrinks towards the plainest value: few rows, small whole numbers,
unit weights, default settings and no wrapper."""

import datetime
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from hypothesis import strategies as st

import kernml as km
from kernml._core.storage import Matrix
from kernml.data.dataset import of_rows
from kernml.data.vectors import Features, Vectors
from kernml.values import Floats

Target: TypeAlias = Literal["classification", "regression", "one_class", "multi_label"]
Kind: TypeAlias = Literal["vectors", "precomputed", "sequences", "pairs", "views"]

_CELLS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 1.5)
_WEIGHTS = (1.0, 2.0, 0.0, 3.0, 0.5)
_NAMES: tuple[tuple[Any, ...], ...] = (
    tuple(range(8)),
    tuple("abcdefgh"),
    (7, -1, 3, 100, 0, 12, 5, -40),
)
_MOST_FEATURES = 16
_VALUES: tuple[tuple[Any, ...], ...] = (
    (0.0, 1.5, -2.0, 0.25),
    ("red", "green", "Red", "dark, blue"),
    (True, False),
    (1, 2, 3, 10),
    ("01", "2A", "2B", "007"),
    ("1", "2", "3+", "-1"),
    ("1", "01", "1.0", "x"),
    ("1.10", "1.2", "1e3", "1.1", "1.2.1"),
    ("true", "false", "unknown"),
    ("TRUE", "0", "maybe", "1"),
    ("2020-01-31", "2021-12-01", "never"),
    ("31/12/2020", "01/02/2020", "later"),
    ("12345678901234567890123", "12345678901234567890124", "none given"),
    ("NA", "DE", "None", "?", "nan"),
    ("inf", "Infinity", "é", " padded "),
)
_DATES: tuple[tuple[Any, ...], ...] = (
    (datetime.date(2020, 1, 31), datetime.date(2020, 2, 1), datetime.date(1999, 12, 31)),
    (datetime.datetime(2020, 1, 31), datetime.datetime(2020, 1, 31, 12, 30, 5)),
)
_NULL_EVERY = 4


@st.composite
def datasets(
    draw: st.DrawFn,
    task: Target = "classification",
    *,
    kind: Kind = "vectors",
    min_rows: int = 6,
    max_rows: int = 14,
    min_features: int = 1,
    max_features: int = 4,
    max_classes: int = 3,
    weighted: bool = True,
    ties: bool = True,
) -> km.Dataset:
    """Small datasets, dense or sparse, with a target for `task` and, if `weighted`, any weights.

    The first `min_rows` rows have weight, and take the classes in turn. With `ties` the values
    come from a short list, so that equal rows and distances are common; without, each is nudged
    so that there are none. Sequences are DNA, and views are called "a" and "b".
    """
    if not (2 <= min_rows <= max_rows and 1 <= min_features <= max_features <= _MOST_FEATURES):
        raise ValueError(
            "datasets: expected 2 <= min_rows <= max_rows and "
            f"1 <= min_features <= max_features <= {_MOST_FEATURES}"
        )
    width = draw(st.integers(min_features, max_features))
    classes = draw(st.integers(2, max(min(max_classes, min_rows, len(_NAMES[0])), 2)))
    # A row is one string of bytes, which is quick to draw and shrinks towards zeros.
    row = st.binary(min_size=width + 2, max_size=width + 2)
    drawn = b"".join(draw(st.lists(row, min_size=min_rows, max_size=max_rows)))
    codes = np.frombuffer(drawn, np.uint8).reshape(-1, width + 2).astype(np.int64)
    values = np.take(_CELLS, codes[:, 1:], mode="wrap")
    if not ties:
        nudges = np.random.default_rng(0).uniform(-0.25, 0.25, values.shape)
        # Zeros stay zeros in half the places, so that sparse rows still have gaps.
        places = np.add.outer(np.arange(len(values)), np.arange(width + 1))
        values += nudges * ((values != 0) | (places % 2 == 0) | (np.arange(width + 1) < 3))
        values = values.round(5)
    columns: dict[str, Any] = {}
    if weighted and draw(st.booleans()):
        columns["weights"] = np.take(_WEIGHTS, codes[:, 0], mode="wrap")
        columns["weights"][:min_rows] = np.maximum(columns["weights"][:min_rows], 1)
    if task == "regression":
        columns["target"] = values[:, 0] + np.arange(len(values)) % 2
    elif task != "one_class":
        columns |= draw(_labels(codes[:, 1], classes, min_rows, task == "multi_label"))
    return draw(_described(kind, values[:, 1:], codes[:, 2:], columns))


@st.composite
def _labels(draw: st.DrawFn, codes: Any, classes: int, fixed: int, sets: bool) -> dict[str, Any]:
    names = draw(st.sampled_from(_NAMES))[:classes]
    if sets:
        bits = np.append(1 << np.arange(fixed) % classes, codes[fixed:])
        return {"target": [[it for at, it in enumerate(names) if row >> at & 1] for row in bits]}
    codes = np.append(np.arange(fixed), codes[fixed:]) % classes
    positive = draw(st.sampled_from([None, *names])) if classes == 2 else None
    return {"target": [names[code] for code in codes], "positive": positive}


@st.composite
def _described(
    draw: st.DrawFn, kind: Kind, values: Floats, codes: Any, columns: dict[str, Any]
) -> km.Dataset:
    if kind == "precomputed":
        return km.precomputed(values @ values.T, **columns)
    if kind == "sequences":
        # The row's number is spelt out at the end, so that no two are equal.
        digits = np.column_stack([codes, codes // 4, np.arange(len(codes))[:, None] >> [0, 2, 4]])
        return km.sequences(["".join(row) for row in np.array([*"ACGT"])[digits % 4]], **columns)
    if kind == "pairs":
        left = np.arange(len(values))
        return km.pairs(km.dataset(values), left, (left + 1) % len(values), **columns)
    if kind == "views":
        return km.views(a=km.dataset(values, **columns), b=km.dataset(np.cos(values)))
    if kind != "vectors":
        raise ValueError(f"datasets: there is no kind {kind!r}")
    rows = Vectors(matrix=Matrix.dense(values), features=Features(width=values.shape[1]))
    return of_rows(stored(rows, sparse=draw(st.booleans())), **columns)


@st.composite
def tables(
    draw: st.DrawFn,
    /,
    task: Target = "classification",
    *,
    max_columns: int = 3,
    nulls: bool = True,
    dates: bool = True,
    **options: Any,
) -> km.Dataset:
    """Small datasets from frames: the numbers of `datasets(task, **options)`, named `x0`, `x1`...,
    then up to `max_columns` raw columns `c0`, `c1`...

    Those hold numbers, Booleans, dates or categories, many of which look like one of the others.
    With `nulls` any of their cells may be null.
    """
    data = draw(datasets(task, **{"max_features": options.get("min_features", 1), **options}))
    columns = [pl.Series(f"x{at}", values) for at, values in enumerate(data.to_numpy().T)]
    kinds = st.sampled_from(_VALUES + _DATES * dates)
    column = st.tuples(kinds, st.binary(min_size=len(data), max_size=len(data)), st.booleans())
    for at, (values, codes, gaps) in enumerate(draw(st.lists(column, max_size=max_columns))):
        cells = [
            None
            if nulls and gaps and code % _NULL_EVERY == 1
            else values[(row + code // _NULL_EVERY) % len(values)]
            for row, code in enumerate(codes)
        ]
        columns.append(pl.Series(f"c{at}", cells, pl.Series(values).dtype))
    return data.with_rows(km.dataset(pl.DataFrame(columns)).rows)


def stored(rows: Vectors, sparse: bool) -> Vectors:
    """The same rows, kept sparse or dense."""
    if sparse:
        matrix = Matrix.sparse(rows.matrix.width, *rows.matrix.to_sparse())
    else:
        matrix = Matrix.dense(rows.matrix.to_dense())
    return Vectors(matrix=matrix, features=rows.features)


def _choice(*values: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(values)


def kernels(*, definite: bool = True, composed: bool = True) -> st.SearchStrategy[km.Kernel]:
    """Kernels for vectors; with `composed` also their sums, products and normalised forms, and
    without `definite` also `Sigmoid`."""
    gammas = _choice(0.25, None, 0.05, 1.0)
    plain: list[st.SearchStrategy[km.Kernel]] = [
        st.just(km.Linear()),
        st.builds(km.Gaussian, gamma=gammas),
        st.builds(
            km.Polynomial, degree=_choice(2, 3), offset=_choice(1.0, 0.0), gamma=_choice(0.5)
        ),
        st.builds(km.Laplacian, gamma=gammas),
        st.builds(km.Exponential, gamma=gammas),
    ]
    if not definite:
        plain.append(st.builds(km.Sigmoid, gamma=_choice(0.1, 1.0), offset=_choice(0.0, -1.0)))
    one = st.one_of(plain)
    if not composed:
        return one
    return st.one_of(
        *plain,
        st.builds(lambda a, b, share: share * a + b, one, one, _choice(1.0, 0.3)),
        st.builds(lambda a, b: a * b, one, one),
        st.builds(km.Kernel.normalized, one, _choice("cosine", "tanimoto", "dice")),
    )


def transforms() -> st.SearchStrategy[km.Transform[Any]]:
    """Transforms of vectors that need no target."""
    return st.one_of(
        st.just(km.Standardize()),
        st.builds(km.Rescale, low=_choice(-1.0, 0.0)),
        st.builds(km.Normalize, norm=_choice("l2", "l1", "max")),
        st.just(km.Impute()),
        st.just(km.PCA(components=1)),
    )


def _plain(task: str) -> Sequence[st.SearchStrategy[km.Learner[Any, Any]]]:
    strengths, kernel, nu = _choice(1.0, 0.1, 10.0), kernels(), _choice(0.5, 0.2)
    balance, intercept = _choice(None, "balanced"), _choice(True, False, "penalized")
    if task == "one_class":
        return [st.builds(km.OneClassSVM, nu=nu, kernel=kernel)]
    if task == "regression":
        margin = _choice(0.1, 0.0, 0.5)
        return [
            st.builds(km.Ridge, alpha=strengths, kernel=kernel),
            st.builds(km.SVR, C=strengths, epsilon=margin, kernel=kernel),
            st.builds(km.NuSVR, C=strengths, nu=nu, kernel=kernel),
            st.builds(km.LinearSVR, C=strengths, epsilon=margin, intercept=intercept),
        ]
    if task != "classification":
        raise ValueError(f"learners: there are no learners for the task {task!r}")
    linear = {"C": strengths, "intercept": intercept, "class_weight": balance}
    return [
        st.builds(km.SVM, C=strengths, kernel=kernel, class_weight=balance),
        st.builds(km.SVM, C=strengths, kernel=kernel, intercept=st.just(False)),
        st.builds(km.NuSVM, nu=nu, kernel=kernel),
        st.builds(km.LinearSVM, loss=_choice("squared_hinge", "hinge"), **linear),
        st.builds(km.LinearSVM, penalty=st.just("l1"), **linear),
        st.builds(km.Logistic, penalty=_choice("l2", "l1"), **linear),
        st.builds(km.RidgeClassifier, alpha=strengths, kernel=kernel, class_weight=balance),
        st.builds(km.KNN, k=_choice(3, 1, 2), kernel=kernel, rule=_choice("vote", "similarity")),
    ]


def learners(
    task: Literal["classification", "regression", "one_class"] | None = None, *, nested: bool = True
) -> st.SearchStrategy[km.Learner[Any, Any]]:
    """kernml's learners of vectors, for one task or any; with `nested` also inside a chain, a
    search or a wrapper."""
    if task is None:
        tasks: tuple[Any, ...] = ("classification", "regression", "one_class")
        return st.one_of([learners(one, nested=nested) for one in tasks])
    plain = st.one_of(*_plain(task))
    if not nested:
        return plain
    forms: list[st.SearchStrategy[Any]] = [plain, st.builds(km.chain, transforms(), plain)]
    if task != "one_class":
        forms.append(st.builds(lambda *two: km.Search(two, folds=2), plain, plain))
    if task == "classification":
        forms += [st.builds(wrapper, plain) for wrapper in (km.OneVsRest, km.OneVsOne)]
        forms.append(st.builds(km.Calibrated, plain, folds=st.just(2)))
    return st.one_of(forms)
