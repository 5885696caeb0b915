"""What a delimited file's first lines tell: its separator, title, header and quoting."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from kernml.io.fields import NULL_NUMBERS, NUMBER, WITH_COMMA
from kernml.io.tables.header import doubt, is_header
from kernml.io.tables.records import QUOTED, SPACES, Content, Record, lines, records

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SAMPLE_LINES = 200
_SAMPLE_CELLS = 20_000
_MOST_TITLE_LINES = 20


@dataclass(frozen=True)
class Layout:
    content: Content
    separator: str
    width: int
    header: Record | None
    sample: list[Record]
    """The first rows."""

    @property
    def quotes_text(self) -> bool:
        """Whether text is quoted and numbers are not, so that "1" and "NA" are text."""
        cells = (cell for row in self.sample for cell in row.cells if not cell.startswith(QUOTED))
        bare = (it in ("NA", "NaN") or it.lower() not in NULL_NUMBERS for it in cells)
        return self.header is not None and self.header.is_quoted and any(bare)

    @cached_property
    def has_idle_quotes(self) -> bool:
        """Whether the first rows would be split alike if quotes meant nothing."""
        text = "".join(cell for row in self.sample for cell in row.cells)
        return self.separator != SPACES and {self.separator, '"', "\n"}.isdisjoint(text)

    @cached_property
    def has_returns(self) -> bool:
        """Whether lines end in returns, which in quotes are then line ends too."""
        start = self.sample[0].start
        return start == 0 or b"\r" in self.content[max(start - 2, 0) : start]

    @cached_property
    def has_blank_nulls(self) -> bool:
        """Whether a blank line is a row: in one column it is, unless the rows are spaced out."""
        return self.width == 1 and any(b.line == a.line + 1 for a, b in pairwise(self.sample))

    def rows(self, start: int, line: int) -> Iterator[Record]:
        for row in records(self.content, start, line, self.separator, self.has_blank_nulls):
            if len(row.cells) == self.width:
                yield row
            elif not row.may_be_comment:
                raise _ragged(row, self.width, self.separator)

    def is_empty(self, column: int) -> bool:
        rows = self.rows(self.sample[0].start, self.sample[0].line)
        return not any(row.cells[column].strip(QUOTED) for row in rows)

    def row(self, number: int) -> Record:
        """Found by reading up to it, which only a message needs."""
        return next(islice(self.rows(self.sample[0].start, self.sample[0].line), number, None))


def _ragged(row: Record, width: int, separator: str, hint: str = "") -> ValueError:
    between = {**_SEPARATORS, SPACES: "spaces"}.get(separator, repr(separator))
    return ValueError(
        f"line {row.line}: expected {width} fields separated by {between}, got "
        f"{len(row.cells)} in {separator.join(row.texts)!r:.80}{hint}"
    )


def find(
    content: Content,
    separator: str | None,
    skip: int,
    header: bool | None,
    names: Collection[str] = (),
    nulls: Collection[str] = (),
) -> Layout:
    """`names` are some that the header is known to have, or may well have."""
    start = 3 * (content[:3] == codecs.BOM_UTF8)
    first = list(islice(lines(content, start), skip, skip + _SAMPLE_LINES))
    # Excel may name the separator on a line of its own.
    if first and (named := re.fullmatch(r"sep=(.)\r?\n?", first[0][1])):
        separator, skip, first = separator or named[1], skip + 1, first[1:]
    separator = separator or _separator("".join(text for _, text in first))
    sample: list[Record] = []
    cells = 0
    for record in records(content, first[0][0], skip + 1, separator) if first else ():
        sample.append(record)
        cells += 0 if record.may_be_comment else max(len(record.cells), 100)
        if cells > _SAMPLE_CELLS and len(sample) > _MOST_TITLE_LINES + 5:
            break
    if not sample:
        raise ValueError("there are no rows")
    width = _usual_width([row for row in sample if not row.may_be_comment] or sample)
    sample = [row for row in sample if len(row.cells) == width or not row.may_be_comment]
    top, rows = _header_and_rows(sample, width, header, names)
    if top is not None and len(rows) > 1 and _is_rule(rows, nulls):
        rows = rows[1:]
    if not rows:
        raise ValueError("there are no rows below the header")
    if odd := next((row for row in rows if len(row.cells) != width), None):
        hint = "; skip a title with skip_rows=" if odd is sample[0] else ""
        raise _ragged(odd, width, separator, hint)
    return Layout(content, separator, width, top, rows)


def _separator(text: str) -> str:
    """The one that most lines have, and have equally often."""
    sample = [it for it in re.split("[\r\n]", re.sub('"[^"]*"', "x", text)) if it.strip()]
    sample = [line for line in sample if not line.startswith(("#", "%"))] or sample

    def steadiness(separator: str) -> int:
        counts = Counter(line.count(separator) for line in sample if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(sample) > 0 else 0

    best = max(_SEPARATORS, key=steadiness)
    if not steadiness(best):
        return SPACES if _is_spaced([line.split() for line in sample]) else ","
    # A tab may be one gap among runs of spaces. A single space may mark thousands.
    run = re.compile(rf"(?:^|\t) *{NUMBER} (?![0-9]{{3}}\b) *{NUMBER}\s", re.MULTILINE)
    mixed = best == "\t" and run.search("\n".join(sample))
    return SPACES if mixed and len({len(line.split()) for line in sample}) == 1 else best


def _is_spaced(lines: list[list[str]]) -> bool:
    """Whether spaces part columns, and not the words of a single one below its name."""
    if 2 * sum(len(words) > 1 for words in lines) <= len(lines):
        return False
    numbers = sum(bool(re.fullmatch(NUMBER, word)) for word in lines[-1])
    return len(lines[0]) > 1 or 2 * numbers >= len(lines[-1])


def _usual_width(sample: list[Record]) -> int:
    """The commonest; of equally common ones, the first that is not a lone title's."""
    counts = Counter(len(row.cells) for row in sample)
    wide = {width: count for width, count in counts.items() if width > 1}
    width = max(wide, key=lambda it: wide[it]) if 2 * sum(wide.values()) >= len(sample) else 1
    # R's header above a single row.
    return width + 1 if counts == {width: 1, width + 1: 1} and sample[0].is_quoted else width


def _header_and_rows(
    sample: list[Record], width: int, header: bool | None, names: Collection[str]
) -> tuple[Record | None, list[Record]]:
    sample = sample[_title_length(sample, width, header, names) :]
    top, rows = sample[0], [row for row in sample[1:] if len(row.cells) == width]
    cells = [*top.cells]
    # A separator may end the header and not the rows, or the rows and not the header.
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if header is False or (not header and re.fullmatch(NUMBER, cells[0]) and len(cells) != width):
        return None, sample
    if len(cells) == width - 1 and not any(row.texts[-1] for row in rows):
        cells.append(QUOTED * top.is_quoted)
    elif len(cells) == width - 1 and _has_row_names(top, rows, header, names):
        cells, header = [QUOTED * top.is_quoted, *cells], True
    if len(cells) != width:
        raise ValueError(
            f"line {top.line}: the header has {len(cells)} fields, but line {rows[0].line} has "
            f"{width}; give skip_rows={top.line} if it is a title, or header=True if R wrote it"
        )
    top = top._replace(cells=cells)
    return (top, sample[1:]) if header or is_header(top, rows, names) else (None, sample)


def _is_rule(rows: list[Record], nulls: Collection[str]) -> bool:
    """Whether the first of these underlines the header, or says that no column has a unit."""
    marks = {*rows[0].cells} - {"", *nulls}
    if not marks or "".join(marks).strip("-="):
        return False
    cells = {cell for row in rows[1:] for cell in row.texts}
    words = (it for it in cells if it.lower() not in NULL_NUMBERS and not re.fullmatch(NUMBER, it))
    if marks <= {*NULL_NUMBERS} and (marks & cells or not any(words)):
        raise ValueError(
            f"line {rows[0].line}: its dashes may be a rule or a row of nulls; remove the line, "
            f"or give null_values={min(marks)!r} if it is a row"
        )
    return not marks & cells


def _has_row_names(
    top: Record, rows: list[Record], header: bool | None, names: Collection[str]
) -> bool:
    """Whether a header is one short because R does not name its column of row names."""
    if header or top.is_quoted:
        return True
    first = [row.texts[0] for row in rows]
    if len(set(first)) < len(first) or any(re.fullmatch(r"-?\d*[.,]\d+", it) for it in first):
        return False
    if any(re.fullmatch(NUMBER, it) for it in top.cells):
        return False
    # A lone word may be a title, or head one column with decimal commas.
    commas = any(re.fullmatch(WITH_COMMA, ",".join(row.cells)) for row in rows)
    if not set(top.cells).isdisjoint(names):
        return not commas
    # Above nothing but words, the next line may be the header.
    return len(top.cells) > 1 and any(re.fullmatch(NUMBER, it) for it in rows[0].texts)


def _title_length(
    sample: list[Record], width: int, header: bool | None, names: Collection[str]
) -> int:
    """How many leading records are wordy, too short or too empty to be rows, and above a header."""
    fullest = max(sum(map(bool, row.texts)) for row in sample[: _MOST_TITLE_LINES + 1])

    def is_title(row: Record) -> bool:
        filled = [text for text in row.texts if text] or ["0"]
        short = len(row.cells) != width or (fullest > 1 and 2 * len(filled) <= fullest)
        wordy = not re.fullmatch(NUMBER, filled[0]) and set(filled).isdisjoint(names)
        return wordy and (short or row.may_be_comment)

    most = next((at for at, it in enumerate(sample[:_MOST_TITLE_LINES]) if not is_title(it)), 0)
    for at in range(0 if header is False else most, 0, -1):
        # What could be a row or a header itself is a title only above a sure header.
        sure = len(sample[at - 1].cells) == width or len(sample[at - 1].cells) == width - 1 > 1
        rows = [row for row in sample[at + 1 :] if len(row.cells) == width]
        if len(sample[at].cells) == width and doubt(sample[at], rows, names, sure) is None:
            return at
    lone = next((at for at, row in enumerate(sample[:most]) if len(row.cells) > 1), most)
    return lone if width > 2 or header is False or "." in sample[lone].cells[0] else 0
