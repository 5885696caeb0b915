"""What each column of a raw table is, by its type and its training values."""

import re
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from kernml.data.categories import counted_categories, row_counts
from kernml.data.spellings import number_in
from kernml.data.table import coded_columns
from kernml.data.vectors import Columns, by_columns
from kernml.linalg import blocks, dot
from kernml.run import Run, with_checkpoints
from kernml.transforms.dates import temporal_kind
from kernml.transforms.words import Words
from kernml.values import Floats

_ID_NAME = re.compile(r"(.*[_\-. ])?(id|ID|Id|uuid|index|row_?(names?|n[or]|number))|.*[a-z]I[dD]")
_NUMBERS_SHARE = 0.8
_LEAST_WORDS = 1.5
_TEXTS_TRIED = 200

Use = Literal["numbers", "numbers in text", "dates", "categories", "words", "nothing"]


class Role(NamedTuple):
    use: Use
    reason: str = ""
    """Why a column is of no use."""


_NUMBERS, _EMPTY = Role("numbers"), Role("nothing", "it has no value")
_CONSTANT, _IDS = Role("nothing", "it is constant"), Role("nothing", "it looks like ids")


def common_count(weights: Floats) -> int:
    """The rows that make a category or a gap worth a column: 10, or fewer in a small table."""
    return int(np.clip(row_counts(weights).sum() // 50, 2, 10))


def common_word_count(weights: Floats) -> int:
    return min(common_count(weights), 3)


def roles_of(rows: Columns, weights: Floats, run: Run) -> list[Role]:
    """Every weight must be positive."""
    roles, coded, width = [], coded_columns(rows), rows.features.width
    least, counts = common_count(weights), row_counts(weights)
    for span in blocks(width, len(rows), run):
        values = by_columns(rows.matrix.columns(np.arange(span.start, span.stop)))
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        for column, cells, a, b in zip(
            range(span.start, span.stop), values, low, high, strict=True
        ):
            name = rows.features.name(column)
            if np.isnan(a):
                roles.append(_EMPTY)
            elif column in coded and temporal_kind(rows, column):
                roles.append(Role("dates"))
            elif column in coded and coded[column].dtype == pl.String:
                found = counted_categories(cells, coded[column], weights)
                role = _of_text(name, found, counts.sum(), least)
                has_words = role.use != "words" or _has_common_word(found, weights, run)
                roles.append(role if has_words else _IDS)
            elif column in coded:
                roles.append(Role("nothing", f"no transform takes {coded[column].dtype}"))
            elif a == b and dot(np.isnan(cells), counts) < least:
                roles.append(_CONSTANT)
            else:
                roles.append(_IDS if _ID_NAME.fullmatch(name) and _are_serial(cells) else _NUMBERS)
    return roles if any(role.use != "nothing" for role in roles) else _kept_anyway(roles, rows)


def _are_serial(values: Floats) -> bool:
    return bool((np.floor(values) == values).all()) and len(np.unique(values)) == len(values)


def _of_text(name: str, counts: dict[str, float], rows: float, least: int) -> Role:
    if not counts:
        return _EMPTY
    known, common = sum(counts.values()), sum(it for it in counts.values() if it >= least)
    if len(counts) == 1 and rows - known < least:
        return _CONSTANT
    if 2 * common >= known:
        return Role("categories")
    if not _ID_NAME.fullmatch(name):
        texts = sorted(counts)[:: -(-len(counts) // _TEXTS_TRIED)]
        if any(number_in(text) is not None for text in texts):
            numbers = (it for text, it in with_checkpoints(counts.items()) if _is_amount(text))
            if sum(numbers) >= _NUMBERS_SHARE * known:
                return Role("numbers in text")
        if np.mean([len(text.split()) for text in texts]) >= _LEAST_WORDS:
            return Role("words")
    return Role("categories") if common else _IDS


def _has_common_word(counts: dict[str, float], weights: Floats, run: Run) -> bool:
    words = Words(min_count=common_word_count(weights), max_words=1)
    return bool(
        words.vocabulary([*counts], None, np.array([*counts.values()]), run.part(0, 0)).words
    )


def _is_amount(text: str) -> bool:
    """A number that is no code, such as 007."""
    return number_in(text) is not None and not re.match(r"\s*0\d", text)


def _kept_anyway(roles: list[Role], rows: Columns) -> list[Role]:
    """Constant numbers become zeros, so that a learner can still give its baseline."""
    coded = coded_columns(rows)
    kept = (role in (_CONSTANT, _EMPTY) and at not in coded for at, role in enumerate(roles))
    return [_NUMBERS if keeps else role for role, keeps in zip(roles, kept, strict=True)]
