"""Routes that must take about as long as kernml's own other way to the same answer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import kernml as km
from benches import public
from benches.wide.case import Case, Contest, clusters, varied


def _search_behind_one_hot(scaler: Any) -> Contest:
    """The shift makes the columns dense, and changes no distance."""
    table = pl.read_parquet(public.path("tables/ames.numbers.parquet"))
    table = table.with_columns(pl.col("target").log())
    unit = 1e-3 if isinstance(scaler, km.Standardize) else 1e-2
    kernels = [km.Gaussian(gamma=unit * it) for it in (0.3, 1)]
    grid = [km.SVR(C=c, epsilon=0.05, kernel=it) for c in (0.3, 3) for it in kernels]

    def search(scaler: Any) -> Any:
        chains = [km.chain(km.OneHot(), scaler, it) for it in grid]
        return km.select(chains, km.dataset(table, target="target"), folds=3)

    sparse, dense = partial(search, replace(scaler, shift=False)), partial(search, scaler)
    return Contest(sparse, {"dense columns": dense}, lambda found: found.trials["mean"].min())


def _dna(rows: int, length: int, seed: int) -> tuple[list[str], np.ndarray]:
    """Half of them hold a motif."""
    letters = np.random.default_rng(seed).choice([*"ACGT"], (rows, length))
    labels = np.arange(rows) % 2
    letters[labels == 1, 10:20] = [*"GATTACAGAT"]
    return ["".join(it) for it in letters], labels


def _mismatch_prediction(rows: int, queries: int) -> Contest:
    strings, labels = _dna(rows, 100, 0)
    data, new = km.sequences(strings, target=labels), _dna(queries, 100, 1)[0]
    by_kernel = km.fit(km.SVM(kernel=km.Spectrum(k=8, mismatches=1)), data)
    by_counts = km.fit(km.chain(km.Kmers(k=8, mismatches=1), km.SVM()), data)

    def scores(model: Any) -> Any:
        return model(km.sequences(new))["score"]

    return Contest(partial(scores, by_kernel), {"Kmers": partial(scores, by_counts)}, pl.Series.max)


def _leave_one_out(rows: int, width: int) -> Contest:
    x, y = clusters(rows, width, 3)

    def left_out() -> Any:
        return km.cross_validate(km.KNN(k=5), km.dataset(x, target=y), folds=km.LeaveOneOut())

    def one_pass() -> Any:
        data = km.dataset(x, target=y)
        return km.evaluate(km.fit(km.KNN(k=6), data), data)

    return Contest(left_out, {"one neighbour pass": one_pass})


def cases() -> Iterator[Case]:
    for scaler in (km.Standardize(), km.Rescale(low=0)):
        prepare = partial(_search_behind_one_hot, scaler)
        yield Case(
            f"A search behind sparse OneHot and {type(scaler).__name__}",
            "ames",
            "frame",
            prepare,
            "cliff",
        )
    for queries in (1, varied(2000)):
        shape = f"{queries:,} sequences against {(rows := varied(1000)):,}"
        prepare = partial(_mismatch_prediction, rows, queries)
        yield Case("Spectrum(k=8, mismatches=1) predicts", shape, "list", prepare, "cliff")
    for rows, width in [(5000, 64), (50_000, 4)]:
        rows, width = varied(rows), varied(width)
        prepare = partial(_leave_one_out, rows, width)
        yield Case("Leave-one-out KNN", f"{rows:,} x {width}", "float64", prepare, "cliff")
