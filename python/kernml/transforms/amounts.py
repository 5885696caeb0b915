"""Numbers that a frame holds as text, such as "$1,234.50", "8,85" or "12%"."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.data import Dataset
from kernml.data.categories import distinct
from kernml.data.spellings import number_in
from kernml.data.table import levels_of
from kernml.data.vectors import NULL, Features, Vectors
from kernml.protocol import FittedTransform
from kernml.run import Run, with_checkpoints
from kernml.values import record

_ORNAMENTS = re.compile(r"[\s$€£¥₹%]")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:{re.escape(group)}\d{{3}})+(?:{re.escape(mark)}\d*)?")
    for mark, group in (".,", ",.")
}
_CODE = re.compile(r"0\d")


def amount_in(text: str, mark: str) -> float | None:
    """The number in a text whose decimal mark is `mark`. A code such as 007 is none."""
    text, group = _ORNAMENTS.sub("", text), "," if mark == "." else "."
    if _CODE.match(text) or (group in text and not _GROUPED[mark].fullmatch(text)):
        return None
    return number_in(text.replace(group, "").replace(mark, "."))


def decimal_mark(counts: Mapping[str, float], least: float, place: str) -> str | None:
    """The mark with which the most rows are amounts, if at least so many are."""

    def rows(mark: str) -> float:
        found = with_checkpoints(counts.items())
        return sum(count for text, count in found if amount_in(text, mark) is not None)

    with_commas = [text for text in counts if "," in text]
    point, comma = rows("."), rows(",") if with_commas else 0
    if max(point, comma) < least:
        return None
    # Beside numbers that have no comma, such as 950, one in 1,200 parts the thousands.
    if point == comma and len(with_commas) == len(counts):
        raise ValueError(
            f"{place} has numbers such as {with_commas[0]!r}, whose comma may be a decimal mark or "
            "may part the thousands; make it a column of numbers"
        )
    return "," if comma > point else "."


def might_be_amounts(texts: Iterable[str]) -> bool:
    return any(amount_in(text, mark) is not None for text in texts for mark in _GROUPED)


@record
class Amounts(FittedTransform):
    """Reads each column with its decimal mark. Any other text is a gap."""

    features: Features
    marks: tuple[str, ...]

    def apply(self, data: Dataset, run: Run) -> Dataset:
        rows, columns = self.features.arrange(data.rows, "Prepare"), []
        for at, (mark, levels) in enumerate(zip(self.marks, levels_of(rows), strict=True)):
            values = rows.column(at)
            if levels is not None:
                texts, codes = distinct(values, levels)
                is_text = levels.dtype == pl.String
                found = (amount_in(it, mark) if is_text else None for it in with_checkpoints(texts))
                values = np.array([*(NULL if it is None else it for it in found), NULL])[codes]
            columns.append(values)
        matrix = Matrix.dense(np.column_stack(columns))
        return data.with_rows(Vectors(matrix=matrix, features=self.features))
