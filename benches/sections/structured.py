"""Tagging: OCR letters built in and as hooks, and CoNLL-2000 chunking beside python-crfsuite."""

import gzip
import tempfile
import time
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import kernml as km
from benches import public, table
from benches.timing import Task, race

LETTERS, PIXELS = 26, 128
# CRFsuite's chunking templates: offsets of words, then of parts of speech.
WORDS = [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]
PARTS = [(-2,), (-1,), (0,), (1,), (2,), (-2, -1), (-1, 0), (0, 1), (1, 2)]
PARTS += [(-2, -1, 0), (-1, 0, 1), (0, 1, 2)]


class NumpyTagging:
    """`Tagging` as a user would write it. It counts the seconds spent in its hooks."""

    dimension = LETTERS * (PIXELS + LETTERS)
    seconds = 0.0

    def features(self, x: Any, y: Any) -> Any:
        started = time.perf_counter()
        tags = np.zeros((len(y), LETTERS))
        tags[np.arange(len(y)), y] = 1
        psi = np.concatenate([(tags.T @ x).ravel(), (tags[:-1].T @ tags[1:]).ravel()])
        self.seconds += time.perf_counter() - started
        return psi

    def loss(self, truth: Any, guess: Any) -> int:
        started = time.perf_counter()
        wrong = np.count_nonzero(truth != guess)
        self.seconds += time.perf_counter() - started
        return wrong

    def decode(self, score: km.Scorer, x: Any) -> Any:
        return self.most_violated(score, x, None)

    def most_violated(self, score: km.Scorer, x: Any, truth: Any) -> Any:
        started, weights = time.perf_counter(), score.weights
        best = x @ weights[: LETTERS * PIXELS].reshape(LETTERS, PIXELS).T
        transitions = weights[LETTERS * PIXELS :].reshape(LETTERS, LETTERS)
        if truth is not None:
            best[np.arange(len(x)), truth] -= 1
        for token in range(1, len(x)):
            best[token] += (best[token - 1, :, None] + transitions).max(axis=0)
        path = np.full(len(x), best[-1].argmax())
        for token in range(len(x) - 2, -1, -1):
            path[token] = (best[token] + transitions[:, path[token + 1]]).argmax()
        self.seconds += time.perf_counter() - started
        return path


def ocr() -> list[tuple[list[Any], list[Any]]]:
    """The words of fold 1, then the rest."""
    path = public.path("ocr-letters/letter.data.gz")
    rows = np.loadtxt(path, converters={1: lambda letter: ord(letter) - ord("a")})
    parts = []
    for part in (rows[rows[:, 5] == 1], rows[rows[:, 5] != 1]):
        cuts = np.flatnonzero(np.diff(part[:, 3])) + 1
        parts.append((np.split(part[:, 6:].copy(), cuts), np.split(part[:, 1].astype(int), cuts)))
    return parts


def ocr_task(hooks: bool) -> Task:
    (xs, ys), (test_xs, test_ys) = ocr()

    def run() -> Any:
        structure, started = (
            NumpyTagging() if hooks else km.structures.Tagging(),
            time.perf_counter(),
        )
        model = km.fit(km.StructuredSVM(structure, C=0.1), km.objects(xs, target=ys))
        return model, getattr(structure, "seconds", 0) / (time.perf_counter() - started)

    def check(outcome: Any) -> dict[str, Any]:
        model, share = outcome
        guesses = np.concatenate(model(test_xs)["prediction"].to_list())
        return {
            "Letters right": np.mean(guesses == np.concatenate(test_ys)),
            "Objective": model.convergence.objective,
            "Oracle calls": f"{model.oracle_calls:,}",
            "Time inside the hooks": f"{share:.0%}" if share else "",
        }

    return Task(run, check)


def conll(part: str) -> tuple[list[list[list[str]]], list[list[str]]]:
    """Each token's feature names, and its chunk tag."""
    text = gzip.decompress(public.path(f"conll2000/{part}.txt.gz").read_bytes()).decode()
    xs, ys = [], []
    for block in text.strip().split("\n\n"):
        words, parts, tags = zip(*map(str.split, block.splitlines()), strict=True)
        tokens: list[list[str]] = [[] for _ in words]
        for name, values, templates in (("w", words, WORDS), ("p", parts, PARTS)):
            for number, offsets in enumerate(templates):
                for at in range(max(-offsets[0], 0), len(words) - max(offsets[-1], 0)):
                    window = values[at + offsets[0] : at + offsets[-1] + 1]
                    tokens[at].append(f"{name}{number}={'|'.join(window)}")
        tokens[0].append("first")
        tokens[-1].append("last")
        xs.append(tokens)
        ys.append(list(tags))
    return xs, ys


def chunks(sentences: Any) -> set[tuple[int, int, int, str]]:
    found = set()
    for number, tags in enumerate(sentences):
        edges = [at for at, tag in enumerate(tags) if not at or tag != f"I-{tags[at - 1][2:]}"]
        spans = pairwise([*edges, len(tags)])
        found |= {(number, low, high, tags[low][2:]) for low, high in spans if tags[low] != "O"}
    return found


def chunk_f1(tag: Any) -> dict[str, float]:
    xs, ys = conll("test")
    true, guessed = chunks(ys), chunks(tag(xs))
    return {"Chunk F1": 200 * len(true & guessed) / (len(true) + len(guessed))}


def conll_kernml() -> Task:
    xs, ys = conll("train")
    learner = km.StructuredSVM(km.structures.Tagging(), C=0.1)
    return Task(
        lambda: km.fit(learner, km.objects(xs, target=ys)),
        lambda model: chunk_f1(lambda xs: model(xs)["prediction"]),
    )


def conll_crfsuite() -> Task:
    import pycrfsuite

    (xs, ys), file = conll("train"), tempfile.NamedTemporaryFile()  # noqa: SIM115

    def run() -> None:
        trainer = pycrfsuite.Trainer(verbose=False)
        for x, y in zip(xs, ys, strict=True):
            trainer.append(x, y)
        trainer.train(file.name)

    def check(_: None) -> dict[str, float]:
        with file, pycrfsuite.Tagger().open(file.name) as tagger:
            return chunk_f1(lambda xs: map(tagger.tag, xs))

    return Task(run, check)


def show(title: str, contenders: dict[str, Any]) -> None:
    timings = race(contenders)
    first = next(iter(timings.values()))
    table.header(title, "Contender", "Seconds", *first.figures, "Peak MB")
    for name, timing in timings.items():
        table.row(name, timing, *timing.figures.values(), round(timing.peak_mb))


def main(only: str) -> None:
    if only in "ocr":
        contenders = {
            "`Tagging()`": partial(ocr_task, False),
            "The same as numpy hooks": partial(ocr_task, True),
        }
        show("OCR letters, trained on fold 1, C 0.1", contenders)
    if only in "conll":
        contenders = {"`Tagging()`": conll_kernml, "python-crfsuite": conll_crfsuite}
        show("CoNLL-2000 chunking", contenders)
