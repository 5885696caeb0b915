"""Free text as sparse TF-IDF features."""

import functools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kernml import checks
from kernml._core import features, strings
from kernml._core.storage import Matrix
from kernml.codes import factorized
from kernml.data import Dataset
from kernml.data.categories import is_text, level_items, row_counts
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


class _Found(NamedTuple):
    """One column's words in order, the weight of each, and their counts in the training rows."""

    words: tuple[str, ...]
    idf: Floats
    counts: Callable[[], Matrix]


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
        names = tuple(name for it, words in columns for name in map(f"{it}:".__add__, words))
        return Features(width=len(names), names=names, absent_is_zero=True)

    @prepared
    def _vocabularies(self) -> list[strings.Vocabulary]:
        return [*map(strings.Vocabulary, self.words)]

    def apply(self, data: Dataset, run: Run) -> Dataset:
        def counts(columns: list[_Texts]) -> list[Matrix]:
            counter, found = self.by.counter(), []
            for at, (texts, rows) in enumerate(columns):
                step = run.step(at, len(columns))
                matrix = counter.features(_composed(texts), self._vocabularies[at], step)
                found.append(matrix if rows is None else matrix.take(rows))
            return found

        within = self.within
        if within is None or (isinstance(data.rows, Sequences) and within.features.width == 1):
            rows = as_sequences(data.rows, "Words", self.column, nulls_are_empty=True)
            return data.with_rows(self.weighted(counts([(rows.strings, None)]), run))
        return data.with_rows(
            within.replaced(
                data.rows, "Words", lambda it: self.weighted(counts(_texts_of(it)), run)
            )
        )

    def weighted(self, counts: Sequence[Matrix], run: Run) -> Vectors:
        """The features, from each column's counts of its words."""
        parts, last = [], run.part(1, 1)
        for matrix, idf in zip(counts, self.idf, strict=True):
            scaled = features.scaled(matrix, np.zeros(len(idf)), 1 / idf, 0, 1, last)
            parts.append(features.normalized(scaled, "l2", last))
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
        return self._fitted(data, run)[0]

    def fit_apply(
        self, data: Dataset, train: Ints | None, run: Run
    ) -> tuple[WordFeatures, Dataset]:
        if train is not None or data.weights is not None:
            return super().fit_apply(data, train, run)
        fitted, found = self._fitted(data, run)
        made: Rows = fitted.weighted([it.counts() for it in found], run)
        if fitted.within is not None:
            made = fitted.within.replaced(data.rows, "Words", lambda _: made)
        return fitted, data.with_rows(made)

    def _fitted(self, data: Dataset, run: Run) -> tuple[WordFeatures, list[_Found]]:
        rows, weights, _ = without_zero_weights(data.rows, data.row_weights("Words"))
        within, column = _placement(rows), None
        if within is None:
            sequences = as_sequences(rows, "Words")
            columns: list[_Texts] = [(sequences.strings, None)]
            column = sequences.column
        else:
            columns = _texts_of(within.part(rows, "Words"))
        steps = (run.step(at, len(columns)) for at in range(len(columns)))
        found = [self.vocabulary(*texts, weights, next(steps)) for texts in columns]
        words, idf = tuple(it.words for it in found), tuple(it.idf for it in found)
        if not any(words):
            raise ValueError(f"{self!r}: no word is in {checks.counted(self.min_count, 'row')}")
        return WordFeatures(by=self, words=words, idf=idf, within=within, column=column), found

    def vocabulary(
        self, texts: Sequence[str], rows: Ints | None, weights: Floats, run: Run
    ) -> _Found:
        matrix, vocabulary = self.counter().all_features(_composed(texts), run)
        starts, columns, _ = matrix.to_sparse()

        def with_each_word(values: Floats) -> Floats:
            totals = values if rows is None else np.bincount(rows, values, len(texts))
            found = np.bincount(columns, np.repeat(totals, np.diff(starts)), matrix.width)
            return np.asarray(found, np.float64)

        names, order = vocabulary.sorted(run)
        counts = with_each_word(row_counts(weights))[order]
        kept = np.flatnonzero(counts >= self.min_count)
        if self.max_words is not None:
            kept = kept[np.sort(np.argsort(-counts[kept], kind="stable")[: self.max_words])]
        words = tuple(names if len(kept) == len(names) else map(names.__getitem__, kept.tolist()))
        idf = 1 + np.log((1 + weights.sum()) / (1 + with_each_word(weights)[order[kept]]))
        matrix = matrix if rows is None else matrix.take(rows)
        return _Found(
            words, frozen(idf if self.idf else idf**0), lambda: matrix.columns(order[kept])
        )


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
        used, codes = factorized(np.nan_to_num(values, nan=-1).astype(np.int64))
        known = used[used >= 0]
        texts = [] if levels is None else level_items(levels, known)
        found.append(([""] * (len(used) - len(known)) + texts, codes))
    return found


def _composed(texts: Sequence[str]) -> Sequence[str]:
    """An accent is the same whether it is part of its letter or follows it."""
    if all(map(str.isascii, texts)):
        return texts
    return [*map(functools.partial(unicodedata.normalize, "NFC"), texts)]
