"""A delimited file's columns, read a block of lines at a time."""

import mmap
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl

from kernml.io.tables import blocks
from kernml.io.tables.layout import Layout
from kernml.io.tables.spelling import Numeric, Spelling, is_rounded
from kernml.run import Run

BLOCK_BYTES = 1 << 22
_MOST_AHEAD = 8


def read(
    layout: Layout, spelling: Spelling, numeric: Mapping[int, Numeric], run: Run
) -> list[pl.Series]:
    """Those of the `numeric` columns that are plain numbers to the end, and the rest as text."""
    misfits: set[int] = set()
    frames = []
    for frame in _frames(layout, spelling, numeric, run):
        types, height = frame.dtypes, frame.height
        # All at once, as tables can be wide.
        if left := [at for at in numeric if types[at] == pl.String]:
            columns = frame.get_columns()
            values, odd = spelling.plain_numbers(pl.concat([columns[at] for at in left]))
            misfits.update(np.array(left)[odd.reshape(-1, height).any(axis=1)].tolist())
            for place, at in enumerate(left):
                columns[at] = values.slice(place * height, height).alias(str(at))
            frame = pl.DataFrame(columns)
        frames.append(frame)
    columns = pl.concat(frames, how="vertical_relaxed", rechunk=False).get_columns()
    misfits.update(at for at, it in numeric.items() if it.whole and is_rounded(columns[at]))
    if misfits:
        del frames, columns
        return read(layout, spelling, {at: numeric[at] for at in numeric.keys() - misfits}, run)
    return columns


def _frames(
    layout: Layout, spelling: Spelling, numeric: Mapping[int, Numeric], run: Run
) -> Iterator[pl.DataFrame]:
    content, (line, start, _) = layout.content, layout.sample[0]
    parse = partial(blocks.parsed, layout, spelling, numeric)
    # A wide table needs as many rows in a block as repay the work for each column.
    size, threads = BLOCK_BYTES * (1 + layout.width // 1000), min(run.threads, _MOST_AHEAD)
    ahead: dict[int, Future[blocks.Parsed | None]] = {}
    with ThreadPoolExecutor(threads) as pool:
        while start < len(content):
            run.report(start / len(content))
            if run.out_of_time:
                raise TimeoutError("read: the time limit passed before the end of the file")
            # Each block ends on a fixed grid, so the next is most likely the one begun ahead.
            ahead, at = {at: it for at, it in ahead.items() if at >= start}, start
            for _ in range(threads + 1):
                grid = (at // size + 1) * size
                end = content.find(b"\n", grid, grid + size) + 1 or min(grid + size, len(content))
                if at < end and at not in ahead:
                    ahead[at] = pool.submit(parse, at, end)
                at = end
            if (block := ahead[start].result()) is not None:
                start, line = block.end, line + block.lines
                # Mapped pages that were read would otherwise count as this process's memory.
                if isinstance(content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                    content.madvise(mmap.MADV_DONTNEED, 0, start)
                yield block.frame
                continue
            rows, stop = [], (start // size + 1) * size
            following, start = layout.rows(start, line), len(content)
            for row in following:
                if row.start > stop:
                    line, start, _ = row
                    break
                rows.append(row.cells if spelling.quotes_text else row.texts)
            if rows:
                yield pl.DataFrame(rows, blocks.schema(layout.width, {}), orient="row")
