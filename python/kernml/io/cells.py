"""Delimited text as records of cells, each record with its line number."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kernml.values import Ints

SPACES = " "
"""As a separator: any run of spaces and tabs."""
_SEPARATORS = ("\t", ";", "|", ",")
_QUOTED = r'"(?:[^"]|"")*"'
_FORMULA = r"('*(?:[=@]|[-+\s].*[(|!]))"
"""What a spreadsheet would run, unless an apostrophe stands before it."""
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Records:
    """The records that are not blank."""

    cells: pl.Series
    """Of all records in turn, without quotes or the spaces round them."""
    quoted: np.typing.NDArray[np.bool_]
    starts: Ints
    """Record `i` is `cells[starts[i] : starts[i + 1]]`."""
    lines: Ints
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    def record(self, index: int) -> list[str]:
        return self.cells[int(self.starts[index]) : int(self.starts[index + 1])].to_list()

    def is_empty(self, column: int) -> bool:
        """Of records of one width, whether none has anything in a column."""
        return bool((self.cells.gather_every(int(self.widths[0]), column) == "").all())

    def keep(self, wanted: np.typing.NDArray[np.bool_]) -> "Records":
        if wanted.all():
            return self
        kept, starts = np.repeat(wanted, self.widths), np.append(0, self.widths[wanted].cumsum())
        cells = self.cells.filter(pl.Series(kept))
        return Records(cells, self.quoted[kept], starts, self.lines[wanted], self.separator)

    def without_first(self, count: int) -> "Records":
        at = int(self.starts[count])
        starts, lines = self.starts[count:] - at, self.lines[count:]
        return Records(self.cells[at:], self.quoted[at:], starts, lines, self.separator)


def find_separator(text: str) -> str:
    """The separator that most lines have, and have equally often."""
    sample = re.sub(r'"[^"]*"', "x", text[:_SAMPLE_CHARACTERS]).split("\n")
    lines = [line for line in sample if line.strip() and not line.startswith(("# ", "% "))]
    lines = lines[:_SAMPLE_LINES]

    def steadiness(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line.strip(" "))
        return max(counts.values()) if 2 * counts.total() >= len(lines) > 0 else 0

    best = max(_SEPARATORS, key=steadiness)
    if steadiness(best):
        return best
    return SPACES if 2 * sum(len(line.split()) > 1 for line in lines) > len(lines) else ","


def split(text: str, separator: str | None = None, skip_lines: int = 0) -> Records:
    if "\r" in text:
        text = _with_line_feeds(text)
    text = "".join(text.removesuffix("\x1a").split("\n", skip_lines)[skip_lines:])
    # Excel may name the separator on a line of its own.
    if named := re.match(r"sep=(.)\n", text):
        text, separator = text[named.end() - 1 :], separator or named[1]
    separator = separator or find_separator(text)
    if '"' in text:
        cells, quoted, widths, lines = _quoted_cells(text, separator, skip_lines)
    else:
        rows = pl.Series([text]).str.split("\n").explode()
        lists = (
            rows.str.replace_all(r"[ \t]+", " ").str.strip_chars(" ")
            if separator == SPACES
            else rows
        ).str.split(separator)
        cells, widths = lists.explode().str.strip_chars(), lists.list.len().to_numpy()
        quoted, lines = np.zeros(len(cells), bool), np.arange(len(rows)) + skip_lines + 1
    starts = np.append(0, np.cumsum(widths, dtype=np.int64))
    filled = np.logical_or.reduceat((cells != "").to_numpy(), starts[:-1])
    return Records(cells, quoted, starts, lines, separator).keep(filled)


def quoted_text(texts: pl.Expr) -> pl.Expr:
    """Cells that `split` reads back as `texts`, and that a spreadsheet takes for text."""
    inert = texts.str.replace(f"^{_FORMULA}", "'$1")
    return '"' + inert.str.replace_all('"', '""', literal=True) + '"'


def _with_line_feeds(text: str) -> str:
    """Line ends as line feeds. If a quoted header ends in one, the returns in quotes are data."""
    if re.match(r'(?:"[^"]*+"[^"\r\n]?)++\n', text):
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _quoted_cells(
    text: str, separator: str, skipped: int
) -> tuple[pl.Series, np.typing.NDArray[np.bool_], Ints, Ints]:
    if separator == SPACES:
        pattern = rf"[ \t]*(?:{_QUOTED}|[^ \t\n]*)(?:[ \t]*\n|[ \t])"
    else:
        ends = f"{pl.escape_regex(separator)}\\n"
        pad = " *" if separator == "\t" else r"[ \t]*"
        pattern = rf"{pad}{_QUOTED}{pad}[{ends}]|[^{ends}]*[{ends}]"
    raw = pl.Series([text + "\n"]).str.extract_all(pattern).explode()
    last = np.flatnonzero(raw.str.ends_with("\n").to_numpy())
    feeds = raw.str.count_matches("\n", literal=True).to_numpy().cumsum(dtype=np.int64)
    lines = np.append(0, feeds[last[:-1]]) + skipped + 1
    cells = raw.str.head(-1).str.strip_chars()
    quoted = cells.str.starts_with('"')
    if (broken := quoted & ~cells.str.contains(f"^{_QUOTED}$")).any():
        at = broken.arg_max() or 0
        raise ValueError(
            f"line {lines[last.searchsorted(at)]}: expected a closing quote at the end of "
            f"{cells[at]!r:.60}"
        )
    inside = cells.str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
    inside = inside.str.replace(f"^'{_FORMULA}", "$1")
    return inside.zip_with(quoted, cells), quoted.to_numpy(), np.diff(last, prepend=-1), lines
