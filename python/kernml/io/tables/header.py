"""Whether a table's first line names its columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from kernml.io.fields import NULL_NUMBERS, NUMBER
from kernml.io.tables.records import QUOTED, Record

_ROWS = 50
_CELLS = 50_000
_A_ROW = ""
_is_number = re.compile(NUMBER).fullmatch


def few(rows: list[Record]) -> list[Record]:
    """Fewer the wider they are."""
    return rows[: max(5, _CELLS // len(rows[0].cells))] if rows else rows


def is_header(top: Record, rows: list[Record], names: Collection[str]) -> bool:
    if reason := doubt(top, rows, names):
        raise ValueError(
            f"line {top.line}: this may be a header or a row, for {reason}; give header=True or "
            f"header=False, or skip_rows={top.line} if it is a title"
        )
    return reason is None


def doubt(
    top: Record, rows: list[Record], names: Collection[str], sure: bool = False
) -> str | None:
    """None for a header, nothing for a row, or else why it could be either. Words above words are
    a header, unless it has to be `sure`."""
    texts, signs, rows = top.texts, defaultdict(list), few(rows)[:_ROWS]
    # Files that were joined repeat their header.
    if any(_is_number(it) for row in rows for it in row.texts) and not any(map(_is_number, texts)):
        rows = [row for row in rows if row.texts != texts]
    columns = [*zip(*(row.texts for row in rows), strict=True)] or [()] * len(texts)
    for text, cells in zip(texts, columns, strict=True):
        column = [it for it in cells if it.strip("-=").lower() not in NULL_NUMBERS]
        if text in names and text not in column:
            return None
        sign = _sign(text, column) if rows else "number" if _is_number(text) else "word"
        signs[sign].append((text, column))
    bare = (it for row in rows for it in row.cells if not it.startswith(QUOTED))
    if top.is_quoted and any(it.lower() not in NULL_NUMBERS for it in bare):
        return None
    words, numbers = signs["word"] + signs["rare"] * (not signs["recurs"]), signs["number"]
    # pandas numbers the columns that have no names.
    counted = [text for text, _ in numbers] == [*map(str, range(len(numbers)))]
    odd = numbers and rows and not signs["recurs"] and _are_labels(numbers, counted)
    if numbers and counted and rows and (not texts[0] or (odd and words and len(numbers) > 1)):
        return None
    if numbers and words and rows:
        return f"{words[0][0]!r:.40} is unlike the values below it and {numbers[0][0]!r} a number"
    if numbers:
        return "its numbers are unlike those below them" if odd else _A_ROW
    gaps = [text for text, _ in signs["null"]][not texts[0] :]
    if signs["word"]:
        empty = len(gaps) >= max(2, len(texts) - len(gaps))
        return "most of its cells are empty" if empty else None
    if 2 * (len(signs["recurs"]) + len(gaps)) >= len(texts) - len(signs["void"]):
        return _A_ROW
    if alike := signs["recurs"] or (not signs["rare"] and signs["alike"] + signs["null"]):
        return f"{alike[0][0]!r:.40} is like the values below it"
    return _A_ROW if sure and not signs["rare"] else None


def _sign(text: str, column: list[str]) -> str:
    """How a cell stands to the values below it."""
    if text.lower() in NULL_NUMBERS and not (column and text.isalpha() and len(text) > 2):
        return "null" if column else "void"
    words = [it for it in column if not _is_number(it)]
    if _is_number(text):
        return "number" if len(words) < len(column) or not column else "alike"
    if text in words:
        return "recurs"
    shapes = set(map(_shape, set(words)))
    coded = [shape for shape in shapes if "9" in shape]
    if _shape(text) in (shapes if len(words) < len(column) else coded):
        return "alike"
    if len(words) < len(column) or 0 < len(coded) == len(shapes):
        return "word"
    return "rare" if len(column) >= 10 and 5 * len(set(column)) <= len(column) else "text"


def _shape(text: str) -> str:
    if not re.search(r"\d", text):
        return "a"
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def _are_labels(numbers: Sequence[tuple[str, list[str]]], counted: bool) -> bool:
    """Whether a line of numbers looks like wavelengths, years or a count of the columns."""
    pairs = [(_values([text])[0], _values(column)) for text, column in numbers]
    tops, steps = [top for top, _ in pairs], np.diff([top for top, _ in pairs])
    if counted and (len(tops) > 2 or any(top not in below for top, below in pairs)):
        return True
    if 3 * len(set(tops)) <= 2 * len(tops):
        return False
    if len(steps) > 1 and np.allclose(steps, steps[0]) and (len(tops) > 4 or min(tops) >= 100):
        second = [below[0] for _, below in pairs if below]
        return len(second) < len(tops) or not np.allclose(np.diff(second), steps)
    return 3 * sum(_is_far(top, below) for top, below in pairs if below) > 2 * len(pairs)


def _is_far(top: float, below: list[float]) -> bool:
    low, high = min(below), max(below)
    if top and top.is_integer() and len(below) > 1 and not any(it.is_integer() for it in below):
        return not low <= top <= high
    if len(below) < 5:
        return abs(top) > 100 * max(-low, high) > 0
    return max(top - high, low - top) > 3 * (high - low) > 0


def _values(texts: list[str]) -> list[float]:
    """Roughly: of several marks, the last is taken for the decimal one."""
    plain = (re.sub(r"[.,](?=.*[.,])", "", it) for it in texts if _is_number(it))
    return [float(it.replace(",", ".").replace("−", "-")) for it in plain]
