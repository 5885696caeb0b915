"""Labels and ids from the text that a file holds."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from kernml.data.per_row import PerRow, per_row

NULLS = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "?", "\\N")
"""What stands for a missing value in any column. "Na" and "Null" are names."""
NULL_NUMBERS = (*map(str.lower, NULLS), "none", "nil", "missing", "n.a.", ".", "-", "--", "–", "—")
"""The same in lower case among numbers, where these cannot be categories."""
NUMBER = r"(?i:[-+−]?(?:[.,]?[0-9][0-9.,]*(?:e[-+]?[0-9]+)?|inf(?:inity)?))"
"""With any decimal and thousands marks."""
WITH_COMMA = r"^[-+−]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?$"
PADDED = r"^[-+]?0[0-9]"


def are_codes(texts: pl.Series) -> bool:
    """Whether only leading zeros tell some of these apart, as they do "01" and "1"."""
    if not texts.str.contains(PADDED).any():
        return False
    distinct = texts.unique()
    return distinct.str.replace(r"^([-+]?)0+([0-9]+)$", "$1$2").n_unique() < len(distinct)


def typed_series(texts: pl.Series) -> pl.Series:
    """Integers, floats or Booleans if all that are not null are; otherwise the text."""
    nulls = texts.null_count()
    if nulls == len(texts) or are_codes(texts):
        return texts
    if texts.str.contains(r"^[-+]?[0-9]+$").all():
        whole = (texts.cast(kind, strict=False) for kind in (pl.Int64, pl.UInt64))
        return next((series for series in whole if series.null_count() == nulls), texts)
    if (numbers := texts.cast(pl.Float64, strict=False)).null_count() == nulls:
        return numbers
    lower = texts.str.to_lowercase()
    return lower == "true" if lower.is_in(["true", "false"]).all() else texts


def id_series(texts: pl.Series) -> pl.Series:
    """Integers if that loses nothing, as it would of "007"; otherwise the text."""
    whole = texts.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).eq_missing(texts).all() else texts


def regrouped(lists: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> list[list[Any]]:
    """Lists of text, converted all together so that their labels get one type."""
    flat = convert(lists.explode().drop_nulls()).to_list()
    ends = lists.list.len().cum_sum().to_list()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def typed(texts: Sequence[str | None] | pl.Series) -> PerRow:
    """Labels as numbers, Booleans or text."""
    return per_row(typed_series(pl.Series(texts, dtype=pl.String)), "labels", len(texts))


def typed_ids(texts: Sequence[str | None] | pl.Series) -> PerRow:
    return per_row(id_series(pl.Series(texts, dtype=pl.String)), "ids", len(texts))
