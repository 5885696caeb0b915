"""Where a delimited file's table is: below which title, and with or without a header."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np
import polars as pl

from kernml.io.cells import SPACES, Records
from kernml.io.fields import NULL_NUMBERS

_NUMBER = re.compile(r"[-+−]?(?:[.,]?[0-9][0-9.,]*(?:e[-+]?[0-9]+)?|inf(?:inity)?)", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?(?:total|sum)s?:?", re.IGNORECASE)
_MOST_TITLE_LINES = 20
_SAMPLE_CELLS = 100_000
_SAMPLE_RECORDS = 200
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", SPACES: "spaces"}


def table_of(
    records: Records, header: bool | None, names: Collection[str]
) -> tuple[list[str] | None, bool, Records]:
    """The header's cells, whether they are all quoted, and the records below it, all of one
    width. `names` are some that the header is known to have, or may well have."""
    records = _without_comments(records, names)
    if not len(records):
        raise ValueError("there are no rows")
    width = _usual_width(records)
    records = records.without_first(_title_length(records, width, header, names))
    cells, quoted, top = records.record(0), bool(records.quoted[: records.starts[1]].all()), None
    # R leaves out the name of its column of row names.
    unnamed = len(cells) == width - 1 and quoted and header is not False
    if unnamed or (_is_header(records, 0, width, names) if header is None else header):
        cells = cells if quoted else [unicodedata.normalize("NFC", cell) for cell in cells]
        top, line = [""] * unnamed + cells, records.lines[0]
        records = records.without_first(1)
        if not len(records):
            raise ValueError("there are no rows below the header")
        # A separator may end the header and not the rows, or the rows and not the header.
        while len(top) > width and not top[-1]:
            top.pop()
        if len(top) == width - 1 and records.is_empty(width - 1):
            top.append("")
        if len(top) != width:
            raise ValueError(
                f"line {line}: the header has {len(top)} fields, but line {records.lines[0]} "
                f"has {records.widths[0]}"
            )
        # A rule under the header, or a line of units in which no column has one.
        if len(records) > 1 and not "".join(records.record(0)).strip("-=") and not quoted:
            records = records.without_first(1)
    if len(odd := np.flatnonzero(records.widths != width)):
        between = _SEPARATOR_NAMES.get(records.separator, repr(records.separator))
        raise ValueError(
            f"line {records.lines[odd[0]]}: expected {width} fields separated by {between}, got "
            f"{records.widths[odd[0]]} in {records.separator.join(records.record(odd[0]))!r:.80}"
            + ("; skip a title with skip_rows=" if odd[0] == 0 and top is None else "")
        )
    _refuse_totals(records)
    return top, quoted and top is not None, records


def _refuse_totals(records: Records) -> None:
    label, *last = records.record(len(records) - 1)
    if len(records) < 3 or not _TOTAL.fullmatch(label):
        return
    texts = records.cells.str.replace(",", ".", literal=True)
    values = texts.cast(pl.Float64, strict=False).to_numpy().reshape(-1, len(last) + 1)
    if (
        np.isclose(np.nansum(values[:-1], axis=0), values[-1], rtol=1e-3) & (values[-1] != 0)
    ).any():
        raise ValueError(
            f"line {records.lines[-1]}: expected a row, got the {label!r} of the rest; remove it"
        )


def _without_comments(records: Records, names: Collection[str]) -> Records:
    first = records.cells.gather(records.starts[:-1])
    marked = first.str.contains("^[#%]").to_numpy() & ~records.quoted[records.starts[:-1]]
    if not marked.any() or marked.all():
        return records
    # "#N/A,1,2" is a row, and "% fat,y" a header if y was asked for, if they have a row's width.
    comment = marked & (records.widths != _usual_width(records.keep(~marked)))
    spaced = marked & first.str.contains(r"^[#%]+(\s|$)").to_numpy()
    if (above := int(marked.argmin()) - 1) >= 0:
        spaced[above] &= set(records.record(above)).isdisjoint(names)
    return records.keep(~(comment | spaced))


def _usual_width(records: Records) -> int:
    """The commonest width; of equally common ones, the first that is not a lone title's."""
    counts = Counter(records.widths[: 10 * _SAMPLE_RECORDS].tolist())
    wide = {width: count for width, count in counts.items() if width > 1}
    return max(wide, key=lambda it: wide[it]) if 2 * sum(wide.values()) >= counts.total() else 1


def _title_length(records: Records, width: int, header: bool | None, names: Collection[str]) -> int:
    """How many leading records are a title: wordy, and too short or too empty to be rows."""
    sample = [records.record(at) for at in range(min(len(records), _MOST_TITLE_LINES + 1))]
    fullest = max(sum(map(bool, cells)) for cells in sample)

    def is_title(cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        short = len(cells) != width or (fullest > 1 and 2 * len(filled) <= fullest)
        return short and not _NUMBER.fullmatch(filled[0]) and set(cells).isdisjoint(names)

    count = next((at for at, cells in enumerate(sample) if not is_title(cells)), 0)
    if count and header is not False and _is_header(records, count, width, names, ask=False):
        return count
    # A lone word above "1,5" may as well be the header of one column with decimal commas.
    if records.separator == "," and width == 2 and sample[count][-1].isdigit():
        return 0
    # Above rows, only a lone cell or one that is unlike its column is surely no row.
    for at, cells in enumerate(sample[:count]):
        lone = cells[0] and not any(cells[1:])
        if len(cells) > 1 and not (lone and _NUMBER.fullmatch(sample[count][0])):
            return at
    return count


def _is_header(
    records: Records, at: int, width: int, names: Collection[str], ask: bool = True
) -> bool:
    top = records.record(at)
    end = min(len(records), at + 1 + min(_SAMPLE_RECORDS, max(5, _SAMPLE_CELLS // width)))
    below = [row for row in range(at + 1, end) if records.widths[row] == width]
    columns = list(zip(*map(records.record, below), strict=True)) or [()] * width
    words: list[str] = []
    numbers: list[str] = []
    recurring, unlike = 0, []
    for cell, column in zip(top, columns, strict=False):
        known = [it for it in column if it.lower() not in NULL_NUMBERS]
        if cell in names and cell not in known:
            return True
        if cell.lower() in NULL_NUMBERS:
            continue
        if 2 * sum(bool(_NUMBER.fullmatch(it)) for it in known) > len(known) or not column:
            (numbers if _NUMBER.fullmatch(cell) else words).append(cell)
        elif cell in known:
            recurring += 1
        elif len(known) >= 10 and 5 * len(set(known)) <= len(known):
            unlike.append(cell)
    quoted = records.quoted[records.starts[at] : records.starts[at + 1]].all()
    if (
        numbers
        and quoted
        and below
        and not records.quoted[records.starts[below[0]] :][:width].all()
    ):
        return True
    if not numbers:
        return bool(words) or not recurring
    doubtful = words or ([] if recurring else unlike)
    if doubtful and ask and len(records) > 1:
        raise ValueError(
            f"line {records.lines[at]}: this may be a header, for {doubtful[0]!r:.40} is unlike "
            f"the values below it, or a row, for {numbers[0]!r} is a number; "
            "give header=True or header=False"
        )
    return False
