"""Lines of strict CSV through polars, with checks of what it would let pass."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml.io.tables.layout import Layout
from kernml.io.tables.records import QUOTED, SPACES
from kernml.io.tables.spelling import Numeric, Spelling
from kernml.values import Ints

_QUOTE, _FEED, _RETURN, _ZERO = b'"\n\r0'
_PIECE = 1 << 17
_NOWHERE = np.empty(0, np.int64)


class Parsed(NamedTuple):
    frame: pl.DataFrame
    end: int
    lines: int


def schema(width: int, types: Mapping[int, Any]) -> dict[str, Any]:
    return {str(at): types.get(at, pl.String) for at in range(width)}


def parsed(
    layout: Layout, spelling: Spelling, numeric: Mapping[int, Numeric], start: int, end: int
) -> Parsed | None:
    """The whole records in a stretch. None unless they are strict CSV, and none is blank or short.
    `numeric` columns come as text where they need a closer look."""
    # A line end comes first, or polars might take the first bytes for those of a zlib stream.
    block, separator = b"".join([b"\n", memoryview(layout.content)[start:end]]), layout.separator
    if end < len(layout.content) and block[-1] != _FEED:
        return None
    # Quotes that hide no separator or line end can stay in their cells, which is quickest.
    if spelling.quotes_text and layout.has_idle_quotes:
        frame = _frame(block, _NOWHERE, layout, spelling, numeric)
        if frame is not None and _are_cells_quoted_whole(frame):
            return Parsed(frame, end, frame.height)
    quotes = _places(block, _QUOTE)
    if len(quotes) % 2:
        feeds = _places(block, _FEED)
        cut = int(feeds[quotes.searchsorted(feeds) % 2 == 0][-1])
        block, quotes, end = block[: cut + 1], quotes[quotes < cut], start + cut
    frame = None if separator == SPACES else _frame(block, quotes, layout, spelling, numeric)
    if frame is not None:
        return Parsed(frame, end, _count(block, _FEED) - 1 if len(quotes) else frame.height)
    if len(quotes) or layout.has_blank_nulls:
        return None
    # Without quotes each line is a record, so blank lines and runs of spaces can simply go.
    lines = block.splitlines()
    tidy = (b" ".join(it.split()) if separator == SPACES else it for it in lines if it.strip())
    frame = _frame(b"\n".join([b"", *tidy]), quotes, layout, spelling, numeric)
    return None if frame is None else Parsed(frame, end, len(lines) - 1)


def _frame(
    block: bytes, quotes: Ints, layout: Layout, spelling: Spelling, numeric: Mapping[int, Numeric]
) -> pl.DataFrame | None:
    if not _is_strict(block, quotes, separator := layout.separator):
        return None
    if spelling.quotes_text and len(quotes):
        opening = quotes[::2][_bytes(block)[quotes[::2] - 1] != _QUOTE]
        block = np.insert(_bytes(block), opening + 1, ord(QUOTED)).tobytes()
    # polars would take a point for a decimal mark as well as a comma, and " -9" for a number.
    commas = spelling.decimal == ","
    if spelling.has_numeric_nulls or (commas and (separator == "," or b"." in block)):
        numeric = {}
    if any(it.whole for it in numeric.values()) and _has_leading_zero(block, separator):
        numeric = {at: it for at, it in numeric.items() if not it.whole}
    # Until the decimal mark is known, any mark must fail.
    number = pl.Float64 if spelling.decimal else pl.Int64
    for tried in (numeric, {})[not numeric :]:
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                skip_lines=1,
                separator=separator,
                quote_char='"' if len(quotes) else None,
                schema=schema(layout.width, dict.fromkeys(tried, number)),
                null_values={str(at): it.null for at, it in tried.items() if it.null} or None,
                decimal_comma=commas and bool(tried),
            )
        except pl.exceptions.PolarsError:
            continue
        short = _has_short_row(frame, block, separator, bool(len(quotes)))
        return None if short or _has_blank_row(frame) else frame
    return None


def _bytes(block: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(block, np.uint8)


def _pieces(block: bytes, overlap: int = 0) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Each with its start. numpy is many times quicker on what stays in the cache."""
    data = _bytes(block)
    return ((at, data[at : at + _PIECE + overlap]) for at in range(0, len(data), _PIECE))


def _places(block: bytes, byte: int) -> Ints:
    if byte not in block:
        return _NOWHERE
    return np.concatenate([np.flatnonzero(piece == byte) + at for at, piece in _pieces(block)])


def _count(block: bytes, byte: int) -> int:
    return sum(int(np.count_nonzero(piece == byte)) for _, piece in _pieces(block))


def _is_strict(block: bytes, quotes: Ints, separator: str) -> bool:
    """Whether quotes stand only round whole cells, and returns only before line feeds."""
    if b"\0" in block or b"\x1a" in block[-3:] or not separator.isascii():
        return False
    edges = np.zeros(256, bool)
    edges[[ord(separator), _QUOTE, _FEED, _RETURN]] = True
    beside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    neighbours = _bytes(block).take(beside, mode="clip")
    after_returns = _bytes(block).take(_places(block, _RETURN) + 1, mode="clip")
    return bool(edges[neighbours].all() and (after_returns == _FEED).all())


def _are_cells_quoted_whole(frame: pl.DataFrame) -> bool:
    texts = pl.concat([pl.Series(dtype=pl.String), *frame.select(pl.col(pl.String))])
    return texts.unique().str.contains('^(?:"[^"]*"|[^"]*)$').all()


def _has_leading_zero(block: bytes, separator: str) -> bool:
    for _, data in _pieces(block, overlap=2):
        starts = (data[:-2] == ord(separator)) | (data[:-2] <= _QUOTE)
        if (starts & (data[1:-1] == _ZERO) & (data[2:] - _ZERO < 10)).any():
            return True
    return False


def _has_blank_row(frame: pl.DataFrame) -> bool:
    blank = np.ones(frame.height, bool)
    for column in sorted(frame, key=lambda it: it.dtype == pl.String):
        if column.dtype == pl.String:
            column = column.str.extract(f'([^\\s"{QUOTED}])')
        if not (blank := blank & column.is_null().to_numpy()).any():
            return frame.is_empty()
    return True


def _has_short_row(frame: pl.DataFrame, block: bytes, separator: str, quoted: bool) -> bool:
    """polars fills one with nulls and says nothing."""
    if not frame.to_series(frame.width - 1).has_nulls():
        return False
    texts = [it for it in frame if it.dtype == pl.String] if quoted else []
    inside = sum(int(it.str.count_matches(separator, literal=True).sum()) for it in texts)
    return _count(block, ord(separator)) - inside != frame.height * (frame.width - 1)
