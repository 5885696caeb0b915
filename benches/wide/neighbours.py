"""KNN on few and on many features."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearnex.neighbors import KNeighborsClassifier as IntelexKNeighbors

import kernml as km
from benches.timing import CORES
from benches.wide.case import Case, Contest, clusters, frame, row_counts, varied

K = 5
CLASSES = 3
PEER_ROWS = 20_000
"""The peers predict at most so many rows, and their time is scaled up."""


def _given(x: np.ndarray, via: str) -> Any:
    return frame(x) if via == "frame" else x.astype(via)


def _peers(width: int) -> dict[str, tuple[Callable[[], Any], str | None]]:
    """Each with the type that it is given, if not kernml's."""
    peers = {"scikit-learn": (partial(KNeighborsClassifier, K), None)}
    if width < 16:
        peers["scikit-learn, threads"] = (partial(KNeighborsClassifier, K, n_jobs=CORES), None)
    intelex = partial(IntelexKNeighbors, K)
    return peers | {"intelex": (intelex, None), "intelex f32": (intelex, "float32")}


def _accuracy(found: Any) -> float:
    """The peers give a tied vote to the first class, and kernml to the nearest."""
    found = np.asarray(found)[:PEER_ROWS]
    return float(np.mean(found == np.arange(len(found)) % CLASSES))


@cache
def _fitted(rows: int, width: int, via: str) -> tuple[Any, dict[str, tuple[Any, str]]]:
    x, y = clusters(rows, width, CLASSES)
    peers = {
        name: (make().fit(_given(x, own or via), y), own or via)
        for name, (make, own) in _peers(width).items()
    }
    return km.fit(km.KNN(k=K), km.dataset(_given(x, via), target=y)), peers


def _prediction(rows: int, width: int, queries: int, via: str) -> Contest:
    model, peers = _fitted(rows, width, via)
    new = clusters(queries, width, CLASSES, seed=1)[0]
    given, part = _given(new, via), new[:PEER_ROWS]
    calls = {name: partial(it.predict, _given(part, own)) for name, (it, own) in peers.items()}
    if width < 16 and queries > 1000:
        del calls["scikit-learn"]
    for call in (partial(model, given[:1]), *(calls.values() if queries < 100 else ())):
        call()
    return Contest(lambda: model(given)["prediction"], calls, _accuracy, queries / len(part))


def _fit_and_predict(rows: int, width: int, queries: int, via: str) -> Contest:
    (x, y), new = clusters(rows, width, CLASSES), clusters(queries, width, CLASSES, seed=1)[0]

    def peer(make: Callable[[], Any], x: Any, new: Any) -> Any:
        return make().fit(x, y).predict(new)

    peers = {
        name: partial(peer, make, _given(x, own or via), _given(new, own or via))
        for name, (make, own) in _peers(width).items()
        # scikit-learn's tree is several times slower than intelex's, and would take seconds.
        if name.startswith("intelex") or rows * queries < 1e9
    }
    x, new = _given(x, via), _given(new, via)
    return Contest(
        lambda: km.fit(km.KNN(k=K), km.dataset(x, target=y))(new)["prediction"],
        peers,
        _accuracy,
    )


def cases() -> Iterator[Case]:
    shapes = [(100_000, 4, "float64"), (100_000, 4, "frame"), (20_000, 12, "float64")]
    for rows, width, via in [*shapes, (5000, 64, "float64"), (5000, 384, "float32")]:
        rows, width = varied(rows), varied(width)
        for queries in (1, 32, varied(100_000)):
            shape = f"{queries:,} rows against {rows:,} x {width}"
            prepare = partial(_prediction, rows, width, queries, via)
            yield Case("KNN predicts", shape, via, prepare, "prediction")
    for usual, width, via in [(100_000, 4, "float64"), (2000, 128, "float32")]:
        for rows in row_counts(usual):
            shape = f"{rows:,} x {varied(width)}, {rows // 5:,} queries"
            prepare = partial(_fit_and_predict, rows, varied(width), rows // 5, via)
            yield Case("KNN fits and predicts", shape, via, prepare)
