"""Free text as sparse TF-IDF features."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from kernml import checks
from kernml._core import features, strings
from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.categories import distinct, is_text, row_counts
from kernml.data.placement import Placement
from kernml.data.rows import RowError, Rows, without_zero_weights
from kernml.data.sequences import Sequences, as_sequences
from kernml.data.table import coded_columns, levels_of
from kernml.data.vectors import Columns, Features, Vectors
from kernml.protocol import FittedTransform, Transform
from kernml.run import Run
from kernml.values import Floats, Ints, frozen, prepared, record, spec

_MOST_NGRAMS = 10

_Texts = tuple[Sequence[str], Ints | None]
"""Texts, and which of them each row has; None if they are the rows' own."""


@record
class WordFeatures(FittedTransform):
    """A fitted `Words`. Words that training never saw are dropped."""

    by: "Words"
    words: tuple[tuple[str, ...], ...]
    """For each column of text, in order."""
    idf: tuple[Floats, ...]
    """What each word's count is multiplied by."""
    within: Placement | None = None
    """Where the columns of text are. None for sequences."""
    column: str | None = None
    """Where in a frame to look for new sequences."""

    def validate(self) -> None:
        checks.instance(self, "by", Words, "a Words")
        count = 1 if self.within is None else len(self.within.columns)
        if len(self.words) != count or [*map(len, self.words)] != [*map(len, self.idf)]:
            raise ValueError("WordFeatures: each column must have its words and their weights")

    @prepared
    def features(self) -> Features:
        """What the text becomes."""
        if self.within is None:
            return Features(width=len(self.words[0]), names=self.words[0], absent_is_zero=True)
        columns = zip(self.within.chosen.all_names(), self.words, strict=True)
        names = tuple(f"{column}:{word}" for column, words in columns for word in words)
        return Features(width=len(names), names=names, absent_is_zero=True)

    @prepared
    def _vocabularies(self) -> list[strings.Vocabulary]:
        return [*map(strings.Vocabulary, self.words)]

    def apply(self, data: Dataset, run: Run) -> Dataset:
        within = self.within
        if within is None or (isinstance(data.rows, Sequences) and within.features.width == 1):
            rows = as_sequences(data.rows, "Words", self.column, nulls_are_empty=True)
            return data.with_rows(self._vectors([(rows.strings, None)], run))
        made = within.replaced(data.rows, "Words", lambda it: self._vectors(_texts_of(it), run))
        return data.with_rows(made)

    def _vectors(self, columns: list[_Texts], run: Run) -> Vectors:
        parts = []
        for at, (texts, rows) in enumerate(columns):
            step, idf = run.step(at, len(columns)), self.idf[at]
            counts = self.by.counter().features(_composed(texts), self._vocabularies[at], step)
            last = step.part(1, 1)
            scaled = features.scaled(counts, np.zeros(len(idf)), 1 / idf, 0, 1, last)
            matrix = features.normalized(scaled, "l2", last)
            parts.append(matrix if rows is None else matrix.take(rows))
        return Vectors(matrix=functools.reduce(Matrix.beside, parts), features=self.features)

    def __repr__(self) -> str:
        return f"{self.by!r} fitted with {sum(map(len, self.words)):,} features"


@spec
class Words(Transform[WordFeatures]):
    """Replaces `sequences`, or each of a table's columns of text, by the counts of its words, as a
    sparse row of unit length. Letter case and punctuation are ignored, and a null is an empty text.

    `ngrams` adds runs of up to so many words. A word needs `min_count` training rows, and at most
    the `max_words` commonest are kept. `idf` weighs each by 1 + ln((1 + rows) / (1 + its rows)).
    """

    ngrams: int = 1
    min_count: int = 1
    idf: bool = True
    max_words: int | None = None

    reads_target = False

    def validate(self) -> None:
        for name in ("ngrams", "min_count", *checks.given(self, "max_words")):
            checks.whole(self, name)
        checks.number(self, "ngrams", f"at most {_MOST_NGRAMS}", lambda it: it <= _MOST_NGRAMS)
        checks.one_of(self, "idf", (True, False))

    def counter(self) -> strings.Counter:
        return strings.Counter([(length + 1, 1.0) for length in range(self.ngrams)], "words")

    def fit(self, data: Dataset, run: Run, start: Any = None) -> WordFeatures:
        rows, weights, _ = without_zero_weights(data.rows, data.row_weights("Words"))
        within, column = _placement(rows), None
        if within is None:
            sequences = as_sequences(rows, "Words")
            columns, column = [(sequences.strings, None)], sequences.column
        else:
            columns = _texts_of(within.part(rows, "Words"))  # type: ignore[assignment]
        steps = (run.step(at, len(columns)) for at in range(len(columns)))
        found = (self.vocabulary(*texts, weights, next(steps)) for texts in columns)
        words, idf = zip(*found, strict=True)
        if not any(words):
            raise ValueError(f"{self!r}: no word is in {checks.counted(self.min_count, 'row')}")
        return WordFeatures(by=self, words=words, idf=idf, within=within, column=column)

    def vocabulary(
        self, texts: Sequence[str], rows: Ints | None, weights: Floats, run: Run
    ) -> tuple[tuple[str, ...], Floats]:
        """One column's words in order, and the weight of each."""
        matrix, vocabulary = self.counter().all_features(_composed(texts), run)
        starts, columns, _ = matrix.to_sparse()

        def with_each_word(values: Floats) -> Floats:
            totals = values if rows is None else np.bincount(rows, values, len(texts))
            found = np.bincount(columns, np.repeat(totals, np.diff(starts)), matrix.width)
            return np.asarray(found, np.float64)

        names, counts = vocabulary.names(run), with_each_word(row_counts(weights))
        common = np.flatnonzero(counts >= self.min_count).tolist()
        kept = np.array(sorted(common, key=names.__getitem__), np.int64)
        if self.max_words is not None:
            kept = kept[np.sort(np.argsort(-counts[kept], kind="stable")[: self.max_words])]
        idf = 1 + np.log((1 + weights.sum()) / (1 + with_each_word(weights)[kept]))
        return tuple(map(names.__getitem__, kept.tolist())), frozen(idf if self.idf else idf**0)


def _placement(rows: Rows) -> Placement | None:
    if not isinstance(rows, Columns):
        return None
    if not (texts := [at for at in coded_columns(rows) if is_text(rows, at)]):
        raise TypeError(f"Words needs a column of text, or sequences; got {rows.summary()}")
    return Placement.of(rows, texts)


def _texts_of(rows: Columns) -> list[_Texts]:
    found: list[_Texts] = []
    for at, levels in enumerate(levels_of(rows)):
        values = rows.column(at)
        if (levels is None or levels.dtype != pl.String) and not (gaps := np.isnan(values)).all():
            after = (
                f" of {rows.features.quoted(at)} is not text, as it was in training; keep the "
                "column as text, with categories= of read()"
            )
            raise RowError("Words: row", int(gaps.argmin()), after, len(rows))
        texts, codes = distinct(values, levels)
        found.append(([*texts, ""], np.where(codes < 0, len(texts), codes)))
    return found


def _composed(texts: Sequence[str]) -> list[str]:
    """An accent is the same whether it is part of its letter or follows it."""
    return [*map(functools.partial(unicodedata.normalize, "NFC"), texts)]
