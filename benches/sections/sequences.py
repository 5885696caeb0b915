"""String kernels, from a list of strings to a fitted SVM."""

from functools import partial
from typing import Any

import numpy as np

import kernml as km
from benches import public, table
from benches.timing import CACHE_MB, Task, race

DEGREE = 8
GENERATED, GENERATED_MB = 50_000, 1000


def _strings(name: str, word: int) -> tuple[list[str], Any]:
    data = km.read(public.path(f"sequences/{name}"), target=word)
    return data.to_polars()["sequence"].to_list(), data.target


def _scop() -> tuple[Any, Any]:
    return _strings("2.1.train.fasta.gz", 0), _strings("2.1.test.fasta", 0)


def _splice() -> tuple[Any, Any]:
    """All rows are fitted, so the score is on the training rows."""
    return (data := _strings("splice.fasta.gz", 1)), data


def _generated() -> tuple[Any, Any]:
    """Random DNA. Half of it has a motif, with a fifth of its letters changed, near the middle."""
    rng, count = np.random.default_rng(0), GENERATED + 2000
    codes, target = rng.integers(4, size=(count, 100)), rng.integers(2, size=count)
    motif = rng.integers(4, size=12)
    for row in np.flatnonzero(target):
        place = codes[row, rng.integers(42, 47) :][:12]
        np.copyto(place, motif, where=rng.random(12) < 0.8)
    strings = [row.tobytes().decode() for row in np.frombuffer(b"ACGT", np.uint8)[codes]]
    return (strings[:GENERATED], target[:GENERATED]), (strings[GENERATED:], target[GENERATED:])


def _kernml(load: Any, kernel: km.Kernel, memory_mb: float = CACHE_MB) -> Task:
    (strings, target), (new, truth) = load()

    def check(model: Any) -> dict[str, Any]:
        accuracy = km.evaluate(model, km.sequences(new, target=truth)).scores.accuracy
        return {"accuracy": accuracy, "support": model.facts()["support_vectors"]}

    learner = km.SVM(kernel=kernel)
    return Task(
        lambda: km.fit(learner, km.sequences(strings, target=target), memory_mb=memory_mb), check
    )


def _figures(model: Any, rows: Any, truth: Any) -> dict[str, Any]:
    return {"accuracy": model.score(rows, truth), "support": len(model.support_)}


def _count_vectorizer(stored: bool) -> Task:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.svm import SVC

    (strings, target), (new, truth) = _scop()

    def run() -> Any:
        counter = CountVectorizer(analyzer="char", ngram_range=(5, 5), lowercase=False, dtype=float)
        counts = counter.fit_transform(strings)
        model = SVC(kernel="precomputed" if stored else "linear", cache_size=CACHE_MB)
        return (
            counter,
            counts,
            model.fit((counts @ counts.T).toarray() if stored else counts, target),
        )

    def check(outcome: Any) -> dict[str, Any]:
        counter, counts, model = outcome
        rows = counter.transform(new)
        return _figures(model, (rows @ counts.T).toarray() if stored else rows, truth)

    return Task(run, check)


def _numpy_weighted_degree(strings: list[str]) -> Any:
    """A few rows against all later ones at a time, in bytes, so that the work stays in cache."""
    letters = np.frombuffer("".join(strings).encode(), np.uint8).reshape(len(strings), -1).T.copy()
    length, count = letters.shape
    gram = np.zeros((count, count))
    for start in range(0, count, 8):
        same = letters[:, start : start + 8, None] == letters[:, None, start:]
        run, total = same, np.zeros(same.shape[1:], np.uint16)
        for k in range(1, DEGREE + 1):
            total += np.uint16(DEGREE - k + 1) * run.view(np.uint8).sum(0, np.uint8)
            run = run[:-1] & same[k:]
        gram[start : start + 8, start:], gram[start:, start : start + 8] = total, total.T
    return gram / sum((DEGREE - k + 1) * (length - k + 1) for k in range(1, DEGREE + 1))


def _numpy_and_svc() -> Task:
    from sklearn.svm import SVC

    (strings, target), _ = _splice()

    def run() -> Any:
        gram = _numpy_weighted_degree(strings)
        return SVC(kernel="precomputed", cache_size=CACHE_MB).fit(gram, target), gram

    return Task(run, lambda outcome: _figures(*outcome, target))


def main(only: str) -> None:
    by_degree = km.WeightedDegree(degree=DEGREE).normalized()
    workloads: dict[str, dict[str, Any]] = {
        "SCOP 2.1, 5-mer spectrum": {
            "kernml": partial(_kernml, _scop, km.Spectrum(k=5)),
            "CountVectorizer, Gram matrix, SVC": partial(_count_vectorizer, True),
            "CountVectorizer, linear SVC": partial(_count_vectorizer, False),
        },
        "splice, weighted degree 8": {
            "kernml": partial(_kernml, _splice, by_degree),
            "numpy Gram matrix, SVC": _numpy_and_svc,
        },
        "SCOP 2.1, 5-mers with a mismatch": {
            "kernml": partial(_kernml, _scop, km.Spectrum(k=5, mismatches=1).normalized())
        },
        f"{GENERATED:,} generated, weighted degree 8": {
            "kernml": partial(_kernml, _generated, by_degree, GENERATED_MB)
        },
        f"{GENERATED:,} generated, 8-mer spectrum": {
            "kernml": partial(_kernml, _generated, km.Spectrum(k=8).normalized(), GENERATED_MB)
        },
    }
    columns = ("Workload", "Contender", "Seconds", "Ratio", "Accuracy", "Support", "Peak MB")
    table.header("Sequences: from strings to a fitted SVM", *columns)
    for name, contenders in workloads.items():
        if only not in name:
            continue
        timings = race(contenders, rivals=tuple(contenders)[1:])
        for contender, timing in timings.items():
            ratio = "" if contender == "kernml" else timing.over(timings["kernml"])
            figures = (timing.figures.get(figure, "") for figure in ("accuracy", "support"))
            peak = "" if timing.stopped else f"{timing.peak_mb:.0f}"
            table.row(name, contender, timing, ratio, *figures, peak)
