"""Metrics and curves from bare arrays, and from a model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearnex.metrics import roc_auc_score as intelex_roc_auc

import kernml as km
from benches.wide.case import Case, Contest, row_counts, table


def _two_classes(rows: int, via: str = "float64") -> tuple[Any, Any, Any]:
    x, value = table(rows, 2)
    columns = (value > 0).astype(np.int64), (x[:, 0] > 0).astype(np.int64), x[:, 0].copy()
    return tuple(map(pl.Series, columns)) if via == "frame" else columns


def _class_scores(target: Any, guess: Any, score: Any, roc_auc: Callable[..., float]) -> float:
    """What `scores` holds, in as few calls as scikit-learn has for it."""
    metrics.precision_recall_fscore_support(target, guess)
    metrics.matthews_corrcoef(target, guess)
    metrics.average_precision_score(target, score)
    return roc_auc(target, score)


def _all_scores(rows: int, via: str) -> Contest:
    given = _two_classes(rows, via)
    return Contest(
        lambda: km.assess(*given).scores.roc_auc,
        {
            "scikit-learn": partial(_class_scores, *given, metrics.roc_auc_score),
            "intelex": partial(_class_scores, *given, intelex_roc_auc),
        },
        float,
    )


def _roc_auc(rows: int, via: str) -> Contest:
    target, guess, score = _two_classes(rows)
    peers = {"scikit-learn": metrics.roc_auc_score, "intelex": intelex_roc_auc}
    return Contest(
        lambda: km.assess(target, guess, score).score("roc_auc"),
        {name: partial(peer, target, score) for name, peer in peers.items()},
        float,
    )


def _accuracy(rows: int, via: str) -> Contest:
    target, guess, _ = _two_classes(rows)
    peer = partial(metrics.accuracy_score, target, guess)
    return Contest(
        lambda: km.assess(target, guess).score("accuracy"), {"scikit-learn": peer}, float
    )


def _curve(ours: Callable[..., Any], theirs: Callable[..., Any], rows: int, via: str) -> Contest:
    target, guess, score = _two_classes(rows)
    peer = partial(theirs, target, score, drop_intermediate=False)
    return Contest(lambda: ours(km.assess(target, guess, score)), {"scikit-learn": peer})


def _many_classes(name: str, theirs: Callable[..., Any], rows: int, via: str) -> Contest:
    random = np.random.default_rng(0)
    target = np.arange(rows) % 10
    guess = np.where(random.random(rows) < 0.7, target, random.integers(10, size=rows))
    peer = partial(theirs, target, guess)
    return Contest(lambda: getattr(km.assess(target, guess), name), {"scikit-learn": peer})


def _regression(rows: int, via: str) -> Contest:
    x, target = table(rows, 2)
    guess = x[:, 0].copy()

    def peer() -> float:
        metrics.root_mean_squared_error(target, guess)
        metrics.mean_absolute_error(target, guess)
        return metrics.r2_score(target, guess)

    return Contest(lambda: km.assess(target, guess).scores.r2, {"scikit-learn": peer}, float)


def _evaluate(rows: int, via: str) -> Contest:
    x, value = table(rows, 30)
    y = (value > 0).astype(np.int64)
    model = km.fit(km.Logistic(), km.dataset(x[:1000], target=y[:1000]))
    fitted = LogisticRegression().fit(x[:1000], y[:1000])

    def peer() -> float:
        chance = fitted.predict_proba(x)[:, 1]
        metrics.log_loss(y, chance)
        return _class_scores(y, chance > 0.5, chance, intelex_roc_auc)

    return Contest(
        lambda: km.evaluate(model, km.dataset(x, target=y)).scores.roc_auc, {"intelex": peer}, float
    )


WORKS: dict[str, Callable[[int, str], Contest]] = {
    "assess, all scores": _all_scores,
    "assess, roc_auc alone": _roc_auc,
    "assess, accuracy alone": _accuracy,
    "assess, regression": _regression,
    "roc_curve": partial(_curve, km.roc_curve, metrics.roc_curve),
    "pr_curve": partial(_curve, km.pr_curve, metrics.precision_recall_curve),
    "confusion of 10 classes": partial(_many_classes, "confusion", metrics.confusion_matrix),
    "report of 10 classes": partial(
        _many_classes, "report", metrics.precision_recall_fscore_support
    ),
    "evaluate of Logistic": _evaluate,
}


def cases() -> Iterator[Case]:
    counts = row_counts(100_000)
    for work, prepare in WORKS.items():
        for rows in counts:
            yield Case(work, f"{rows:,} rows", "float64", partial(prepare, rows, "float64"))
    prepare = partial(_all_scores, counts[1], "frame")
    yield Case("assess, all scores", f"{counts[1]:,} rows", "frame", prepare)
