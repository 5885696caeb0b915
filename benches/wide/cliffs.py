"""Routes that must take about as long as kernml's own other way to the same answer."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import kernml as km
from benches import public
from benches.wide.case import Case, Contest, clusters, varied


def _dense(data: km.Dataset) -> km.Dataset:
    return km.dataset(data.to_numpy(), target=data.target)


@km.record
class _Densified(km.FittedTransform):
    def apply(self, data: km.Dataset, run: km.Run) -> km.Dataset:
        return data.with_rows(_dense(data).rows)


@km.spec
class _Densify(km.Transform[_Densified]):
    reads_target = False

    def fit(self, data: km.Dataset, run: km.Run, start: Any = None) -> _Densified:
        return _Densified()


def _search_behind_one_hot(scaler: Any) -> Contest:
    table = pl.read_parquet(public.path("tables/ames.numbers.parquet"))
    table = table.with_columns(pl.col("target").log())
    grid = [
        km.SVR(C=c, epsilon=0.05, kernel=km.Gaussian(gamma=gamma))
        for c in (0.3, 3)
        for gamma in (3e-4, 1e-3)
    ]

    def search(*steps: Any) -> Any:
        chains = [km.chain(km.OneHot(), *steps, scaler, it) for it in grid]
        return km.select(chains, km.dataset(table, target="target"), folds=3)

    dense = {"dense columns": partial(search, _Densify())}
    return Contest(search, dense, lambda found: found.trials["mean"].min())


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

    return Contest(partial(scores, by_kernel), {"Kmers": partial(scores, by_counts)}, pl.Series.std)


def _leave_one_out(rows: int, width: int) -> Contest:
    x, y = clusters(rows, width, 3)

    def left_out() -> Any:
        return km.cross_validate(km.KNN(k=5), km.dataset(x, target=y), folds=km.LeaveOneOut())

    def one_pass() -> Any:
        data = km.dataset(x, target=y)
        return km.evaluate(km.fit(km.KNN(k=6), data), data)

    return Contest(left_out, {"one neighbour pass": one_pass})


def cases() -> Iterator[Case]:
    for scaler in (km.Standardize(), km.Standardize(shift=False)):
        prepare = partial(_search_behind_one_hot, scaler)
        yield Case(f"A search behind OneHot and {scaler!r}", "ames", "frame", prepare, "cliff")
    for queries in (1, varied(2000)):
        shape = f"{queries:,} sequences against {(rows := varied(1000)):,}"
        prepare = partial(_mismatch_prediction, rows, queries)
        yield Case("Spectrum(k=8, mismatches=1) predicts", shape, "list", prepare, "cliff")
    for rows, width in [(5000, 64), (50_000, 4)]:
        rows, width = varied(rows), varied(width)
        prepare = partial(_leave_one_out, rows, width)
        yield Case("Leave-one-out KNN", f"{rows:,} x {width}", "float64", prepare, "cliff")
