"""Kernel values as a table, with ids at its left, above it, or both (the GIST layout)."""

import csv
import re
from typing import NamedTuple

import numpy as np

from kernml.checks import listed
from kernml.io.files import lines_of
from kernml.run import checkpoint
from kernml.values import Floats, Ints

_SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)
_NO_ROW = re.compile(r'[\s,;|"\x1a]*$|\s*"?[#%]+(\s|$)|sep=.$|```')
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_SAMPLE_LINES = 5
_SAMPLE_CHARACTERS = 4096


class _Line(NamedTuple):
    number: int
    text: str

    def cells(self, separator: str) -> list[str]:
        """Without the empty ones at the end."""
        checkpoint()
        if '"' not in self.text:
            cells = self.text.split(None if separator == _SPACES else separator)
        else:
            text = " ".join(self.text.split()) if separator == _SPACES else self.text
            try:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise ValueError(f"line {self.number}: {error}") from None
        while cells and not cells[-1].strip():
            cells.pop()
        return [cells[0].strip(), *cells[1:]] if cells else [""]


def kernel_table(
    text: str,
    known: list[str] | None,
    known_count: int | None,
    header: bool | None,
    separator: str | None,
    decimal: str | None,
    skip_rows: int,
) -> tuple[Floats, list[str] | None]:
    """The values and the rows' ids. New rows are against `known_count` rows, with the ids `known`
    if those have any, and their columns come in that order."""
    numbered = enumerate(lines_of(text), 1)
    lines = [_Line(*it) for it in numbered if it[0] > skip_rows and not _NO_ROW.match(it[1])]
    if not lines:
        raise ValueError("there are no rows")
    separator = separator or max(_SEPARATORS, key=lambda it: _share_of_numbers(lines, it))
    shapes = [(len(cells), cells[0]) for cells in (line.cells(separator) for line in lines)]
    widths, first = [width for width, _ in shapes], [cell for _, cell in shapes]
    width = max(widths[-1], int(np.median(widths)))
    start = 0
    while widths[start] < width - 1 and _is_title(lines[start].cells(separator)):
        start += 1
    top = [cell.strip() for cell in lines[start].cells(separator)]
    if header is None:
        header = _is_header(top, first[start + 1 :], width, known)
        if not header and len(top) > 2 and top in (_counting(0, width), _counting(1, width)):
            if known_count is not None:
                raise ValueError(
                    f"line {lines[start].number} may number the columns or be a row; give "
                    "header=True or header=False"
                )
            header = len(lines) - start > width
    start += header
    lines, widths, first = lines[start:], widths[start:], first[start:]
    width = _common_width(lines, widths, top if header else None)
    has_ids = (
        width == 1 + (len(lines) if known_count is None else known_count)
        or (header and (len(top) < width or not top[0]))
        or not all(map(_is_number, first))
    )
    values = _values(lines, range(has_ids, width), separator, decimal)
    is_square = known_count is None
    wanted = (first if has_ids else None) if is_square else known
    if header and wanted is not None and (not is_square or len(wanted) == values.shape[1]):
        values = values[:, _columns(top[len(top) - values.shape[1] :], wanted)]
    ids = first if has_ids else top if header and is_square else None
    return values, ids if ids is not None and len(ids) == len(values) else None


def _counting(first: int, count: int) -> list[str]:
    return [*map(str, range(first, first + count))]


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("−", "-")


def _is_number(cell: str) -> bool:
    try:
        float(_plain(cell))
    except ValueError:
        return False
    # Python reads the id 1_2 as twelve.
    return "_" not in cell


def _share_of_numbers(lines: list[_Line], separator: str) -> float:
    """Among the last lines' cells after the first, were this the separator."""
    last = lines[len(lines) // 2 :][-_SAMPLE_LINES:]
    starts = (_Line(number, text[:_SAMPLE_CHARACTERS]) for number, text in last)
    cells = [cell for line in starts for cell in line.cells(separator)[1:][:20]]
    return sum(map(_is_number, cells)) / (len(cells) or 1)


def _is_title(cells: list[str]) -> bool:
    return 2 * sum(map(_is_number, cells)) < len(cells)


def _is_header(top: list[str], first: list[str], width: int, known: list[str] | None) -> bool:
    if not top[0] or not any(map(_is_number, top[1:] or top)) or len(top) == width - 1:
        return True
    # Numbers may be ids too, but then they are those of the rows, or stand above numbered rows.
    ids, word = sorted(first if known is None else known), not _is_number(top[0])
    if word and first and all(map(_is_number, first)):
        return True
    return len(ids) > 1 and (word or known is not None) and sorted(top[word:]) == ids


def _common_width(lines: list[_Line], widths: list[int], top: list[str] | None) -> int:
    if not lines:
        raise ValueError("there are no rows below the header")
    width = int(np.bincount(widths).argmax())
    for line, got in zip(lines, widths, strict=True):
        if got != width:
            raise ValueError(
                f"line {line.number}: expected {width} fields as on the other lines, got {got}"
            )
    if top is not None and len(top) not in (width - 1, width):
        raise ValueError(f"the header has {len(top)} fields, but the rows have {width}")
    return width


def _values(lines: list[_Line], columns: range, separator: str, decimal: str | None) -> Floats:
    values = np.empty((len(lines), len(columns)))
    marks: dict[str, str] = {}  # Each decimal mark in use, and a place that has it.
    may_be_thousands = decimal is None
    for out, line in zip(values, lines, strict=True):
        cells = line.cells(separator)[columns.start :]
        joined = "\n".join(cells)
        for mark in ".,":
            if mark in joined and mark not in marks:
                cell = next(cell for cell in cells if mark in cell)
                marks[mark] = f"line {line.number}: {cell!r:.40}"
        if may_be_thousands and "," in joined:
            may_be_thousands = all(_THOUSANDS.fullmatch(it.strip()) for it in cells if "," in it)
        try:
            out[:] = _plain(joined).replace("_", "?").split("\n") if cells else ()
        except ValueError:
            out[:] = [float(_plain(cell)) if _is_number(cell) else np.nan for cell in cells]
        if len(bad := np.flatnonzero(~np.isfinite(out))):
            raise ValueError(
                f"line {line.number}, field {columns[bad[0]] + 1}: expected a finite number, "
                f"got {cells[bad[0]]!r:.40}"
            )
    if len(wrong := set(marks) - {decimal}) > (decimal is None):
        raise ValueError(
            f"{marks[min(wrong)]} has another decimal mark than the rest; use one, and no "
            "thousands separator"
        )
    if "," in marks and may_be_thousands:
        raise ValueError(
            f"{marks[',']} has a comma that may mark decimals or thousands; give decimal=',', or "
            "remove the thousands separators"
        )
    return values


def _columns(named: list[str], wanted: list[str]) -> Ints:
    """Where each of the `wanted` ids is among the header's."""
    if named == wanted:
        return np.arange(len(named))
    if set(named).isdisjoint(wanted):
        named, wanted = ([name.casefold() for name in names] for names in (named, wanted))
    places = {name: column for column, name in enumerate(named)}
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(f"the header has no column for the id {listed(missing)}")
    if len(places) < len(named):
        raise ValueError("an id is in the header twice, so rows cannot be matched to columns")
    return np.array([places[name] for name in wanted])
