"""A delimited file's cells as typed columns."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from kernml.io import fields
from kernml.io.cells import Records
from kernml.values import Floats

_WITH_COMMA = r"^[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?$"
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"
_DRESSED_NUMBER = r"^[-+(]?[$€£¥]?\s*[-+]?[0-9][0-9.,'’\s]*[%$€£)]?$"
_DOTTED_CODE = r"^[0-9]+(?:\.[0-9]+){2,}$"
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}.*)?$"
_FEW_WORDS = 3


class Cells:
    """Records of one width. Numbers are parsed for all columns at once, as tables can be wide."""

    def __init__(
        self,
        records: Records,
        nulls: Collection[str] | None,
        decimal: str | None,
        header_is_quoted: bool,
        wanted: Sequence[int],
    ) -> None:
        """`wanted` are the columns that may be numbers."""
        self._lines, self._width = records.lines, int(records.widths[0])
        self._given_nulls = None if nulls is None else ["", *nulls]
        self._texts = self._spelled = records.cells
        self._quoted = np.zeros(len(records.cells), bool)
        numbers = self._texts.cast(pl.Float64, strict=False)
        # R, pandas and `write` can quote all text and no numbers. Then "NA" and "1" are text.
        if header_is_quoted and (numbers.is_not_null().to_numpy() & ~records.quoted).any():
            self._quoted = records.quoted & ~self._texts.str.contains(_WITH_COMMA).to_numpy()
        if numbers.has_nulls() or decimal == ",":
            self._spelled = self._with_points(decimal, wanted)
            numbers = self._spelled.cast(pl.Float64, strict=False)
        is_null = np.zeros(len(numbers), bool)
        if nulls is not None:
            is_null = self._texts.is_in(["", *nulls]).to_numpy() & ~self._quoted
        elif numbers.has_nulls():
            unparsed = numbers.is_null().arg_true()
            spelled = self._texts.gather(unparsed).str.to_lowercase()
            is_null[unparsed.to_numpy()] = spelled.is_in(fields.NULL_NUMBERS).to_numpy()
            is_null &= ~self._quoted
        is_word = (numbers.is_null().to_numpy() | self._quoted) & ~is_null
        self._is_null, self._is_word = (it.reshape(-1, self._width) for it in (is_null, is_word))
        self._has_words = np.asarray(self._is_word.any(axis=0))
        self._has_nulls = np.asarray(self._is_null.any(axis=0))
        self._numbers = numbers.to_numpy().reshape(-1, self._width)

    def _with_points(self, decimal: str | None, wanted: Sequence[int]) -> pl.Series:
        texts = self._texts.str.replace("−", "-", literal=True)
        if decimal == ".":
            return texts
        counted = np.tile(np.isin(np.arange(self._width), wanted), len(self._lines))
        commas = np.flatnonzero(texts.str.contains(_WITH_COMMA).to_numpy() & counted)
        if decimal is None and not len(commas):
            return texts
        points = texts.str.contains(r"^[-+]?[0-9]*\.[0-9]+$").to_numpy() & counted
        if points.any():
            at = int(commas[0] if decimal is None else points.argmax())
            raise ValueError(
                f"{self._place(at)}: got {texts[at]!r}, but the file has numbers both with a "
                "point and with a comma; use one decimal mark and no thousands separator"
            )
        if decimal is None and texts.gather(commas).str.contains(_THOUSANDS).all():
            raise ValueError(
                f"{self._place(commas[0])}: the comma in {texts[int(commas[0])]!r} may mark "
                "decimals or thousands; give decimal=',', or remove the thousands separators"
            )
        return texts.str.replace(",", ".", literal=True)

    def _place(self, at: int) -> str:
        return f"line {self._lines[at // self._width]}, field {at % self._width + 1}"

    def numbers(self, column: int) -> Floats:
        """NaN where a cell is not a number."""
        return np.asarray(self._numbers[:, column])

    def text(self, column: int, nulls: Collection[str] = fields.NULLS) -> pl.Series:
        texts = self._texts.gather_every(self._width, column)
        if not self._quoted[column :: self._width].any():
            texts = texts.str.normalize("NFC")
        if self._given_nulls is None:
            missing = texts.str.to_lowercase().is_in(list(nulls))
        else:
            missing = texts.is_in(self._given_nulls)
        rows = np.flatnonzero(missing.to_numpy() & ~self._quoted[column :: self._width])
        return texts.scatter(rows, None) if len(rows) else texts

    def ids(self, column: int) -> pl.Series:
        texts = self.text(column, nulls=("",))
        return texts if self._quoted[column :: self._width].any() else fields.id_series(texts)

    def has_label_lists(self, column: int) -> bool:
        """Whether the column is numbers, some joined by semicolons as PyML joins labels."""
        words = self.text(column).filter(pl.Series(self._is_word[:, column]))
        return len(words) > 0 and words.str.contains(r"^[-+]?[0-9]+(?:;[-+]?[0-9]+)+$").all()

    def label_lists(self, column: int) -> list[list[Any]]:
        lists = self.text(column).fill_null("").str.extract_all(r"[^;,|\s](?:[^;,|]*[^;,|\s])?")
        return fields.regrouped(lists, fields.typed_series)

    def labels(self, column: int, name: str) -> pl.Series:
        """Like `feature`, but whole numbers stay integers."""
        if self._has_words[column]:
            return self.feature(column, name)
        spelled = self._spelled.gather_every(self._width, column)
        missing = self._is_null[:, column] | np.isnan(self._numbers[:, column])
        if missing.all() or (~missing).sum() < self.text(column).count() > 2 * (~missing).sum():
            return self.text(column)
        return fields.typed_series(spelled.scatter(np.flatnonzero(missing), None))

    def feature(self, column: int, name: str) -> pl.Series:
        if not self._has_words[column]:
            numbers = pl.Series(self._numbers[:, column])
            if self._has_nulls[column]:
                numbers.scatter(np.flatnonzero(self._is_null[:, column]), None)
            return numbers
        texts = self.text(column)
        if self._quoted[column :: self._width].any():
            return texts
        if (flags := fields.typed_series(texts)).dtype == pl.Boolean:
            return flags
        rows = np.flatnonzero(self._is_word[:, column])
        words, numbers = texts.gather(rows), np.isfinite(self._numbers[:, column]).sum()
        if not numbers and words.str.contains(_ISO_DATE).all():
            return _dates(texts)
        dressed = words.str.contains(_DRESSED_NUMBER) & ~words.str.contains(_DOTTED_CODE)
        few = numbers >= len(rows) and (words.n_unique() <= _FEW_WORDS or numbers > 19 * len(rows))
        if few or dressed.all():
            raise ValueError(
                f"line {self._lines[rows[0]]}, column {name}: expected a plain number, got "
                f"{words[0]!r:.60}; correct it, or give null_values=[...] if it means missing, "
                f"or categories=[{name}] if the column is text"
            )
        return texts


def _dates(texts: pl.Series) -> pl.Series:
    try:
        dates = (
            texts.str.to_date() if texts.str.len_chars().max() == 10 else texts.str.to_datetime()
        )
    except pl.exceptions.PolarsError:
        return texts
    return dates
