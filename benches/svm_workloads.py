"""The kernel SVM workloads, and each library's way to run them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benches import public
from benches.timing import CACHE_MB

RELEASED = "kernml 0.1.0"
_RELEASED_FOLDER = Path(sys.prefix, "released")
"""Where `make bench` builds it."""

Arrays = tuple[Any, Any, Any, Any]
"""Training rows and targets, then test rows and targets."""


def _files(train: str, test: str | None = None) -> Arrays:
    x, y, test_x, test_y = public.svmlight(train, test or train)
    return x, y, test_x, test_y


def _mnist() -> Arrays:
    x, digits = public.images(public.path("mnist"), "t10k")
    return x, digits % 2, x, digits % 2


def _cadata() -> Arrays:
    x, y = public.svmlight("cadata/cadata.gz")
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, y / 1e5, x, y / 1e5


def fashion(rows: int | None = 20_000) -> Arrays:
    return *public.images(public.FASHION, "train", rows), *public.images(public.FASHION, "t10k")


def _news20() -> Arrays:
    from sklearn.preprocessing import normalize

    x, y, test_x, test_y = public.svmlight("news20/news20.gz", "news20/news20.t.gz", dense=False)
    return normalize(x), y, normalize(test_x), test_y


@dataclass(frozen=True)
class Fit:
    """One Gaussian fit. A set with no test part is predicted on its training rows."""

    load: Callable[[], Arrays]
    C: float
    gamma: float
    is_regression: bool = False


FITS = {
    "a9a": Fit(lambda: _files("a9a/a9a.gz", "a9a/a9a.t.gz"), 1, 0.05),
    "w8a": Fit(lambda: _files("w8a/w8a.gz", "w8a/w8a.t.gz"), 8, 0.05),
    "mnist": Fit(_mnist, 10, 0.02),
    "cadata": Fit(_cadata, 10, 0.5, is_regression=True),
    "letter": Fit(lambda: _files("letter/letter.scale.gz", "letter/letter.scale.t.gz"), 16, 2),
    "fashion": Fit(fashion, 10, 0.02),
    "cod-rna": Fit(lambda: _files("cod-rna/cod-rna.scale.gz"), 1, 1),
    "news20": Fit(_news20, 10, 1),
}


def svmguide1() -> tuple[Any, Any]:
    x, y = public.svmlight("svmguide/svmguide1")
    return 2 * (x - x.min(axis=0)) / np.ptp(x, axis=0) - 1, y


def _usps(parity: bool) -> tuple[Any, Any]:
    x, y = public.svmlight("usps/usps.gz")
    return x, y % 2 if parity else y


def _cadata_sample() -> tuple[Any, Any]:
    x, y, _, _ = _cadata()
    rows = np.random.default_rng(0).permutation(len(y))[:8000]
    return x[rows], y[rows]


def _caravan() -> tuple[Any, Any]:
    import polars as pl

    frame = pl.read_parquet(public.path("tables/caravan.classes.parquet"))
    x, y = frame.drop("target").to_numpy().astype(np.float64), frame["target"].to_numpy()
    return (x - x.mean(axis=0)) / x.std(axis=0), np.unique(y, return_inverse=True)[1]


@dataclass(frozen=True)
class Grid:
    """A five-fold search over a Gaussian's C and gamma, with the best refitted."""

    load: Callable[[], tuple[Any, Any]]
    Cs: tuple[float, ...]
    gammas: tuple[float, ...]
    patience: float = 45
    """A peer is stopped at this many times kernml's time."""
    standardizes: bool = False
    is_regression: bool = False


_USPS = ((0.1, 1, 10, 100, 1000), (0.001, 0.003, 0.01, 0.03, 0.1))
GRIDS = {
    "svmguide1": Grid(
        svmguide1,
        tuple(2.0**power for power in range(-5, 16, 2)),
        tuple(2.0**power for power in range(-15, 4, 2)),
        patience=120,
    ),
    "usps, odd or even": Grid(lambda: _usps(True), *_USPS),
    "usps, 10 classes": Grid(lambda: _usps(False), (0.1, 1, 10, 100), (0.001, 0.003, 0.01, 0.03)),
    "usps, standardised": Grid(lambda: _usps(True), *_USPS, 20, standardizes=True),
    "cadata, 8,000 rows": Grid(_cadata_sample, (0.1, 1, 10), (0.1, 0.5, 2.5), is_regression=True),
    "caravan": Grid(_caravan, (0.1, 1, 10, 100), (0.001, 0.004, 0.016, 0.064)),
}


def kernml(library: str) -> Any:
    """The module, for "kernml", "kernml avx2" or `RELEASED`. Call it before any other import."""
    if library == RELEASED:
        if not (_RELEASED_FOLDER / "kernml").is_dir():
            raise SystemExit("run `make bench`, which builds the released version")
        sys.path.insert(0, str(_RELEASED_FOLDER))
    if library.endswith("avx2"):
        os.environ["KERNML_SIMD"] = "avx2"
    import kernml

    return kernml


def learner(km: Any, C: float, gamma: float, is_regression: bool = False) -> Any:
    kernel = km.Gaussian(gamma=gamma)
    # The peers' epsilon and tolerance.
    return (
        km.SVR(C=C, epsilon=0.1, tol=1e-3, kernel=kernel)
        if is_regression
        else km.SVM(C=C, kernel=kernel)
    )


def peer(library: str, is_regression: bool = False, **settings: float) -> Any:
    """The estimator of "scikit-learn", "intelex" or "intelex f32"."""
    if library.startswith("intelex"):
        from sklearnex import svm
    else:
        from sklearn import svm
    return (svm.SVR if is_regression else svm.SVC)(cache_size=CACHE_MB, **settings)
