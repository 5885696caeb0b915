from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Ints

__all__ = ["compress", "read_bytes", "read_sparse", "write_sparse"]

def read_bytes(path: Path, run: Run, most: int = ...) -> bytes:
    """The file's content, decompressed if need be."""

def compress(content: bytes, format: str, run: Run) -> bytes: ...
def read_sparse(
    content: Path | bytes,
    run: Run,
    text_heads: bool = False,
    first_line: int = 1,
    first_byte: int = 0,
) -> tuple[
    Matrix,
    int | list[str],
    NDArray[Any] | tuple[str, NDArray[Any]],
    Ints | None,
    tuple[list[tuple[int, float]], list[tuple[int, int]], list[tuple[int, str]]],
]:
    """The rows; the first feature's number, or the features' names; the labels if they are
    numbers, or else each row's head on a line and its line number; the qids; and the
    costs, the sids and the `#kernml` comments, each with its row."""

def write_sparse(
    matrix: Matrix,
    heads: Sequence[str],
    tails: Sequence[str],
    names: Ints | Sequence[str],
    announced: Ints,
    in_every_row: bool,
    run: Run,
) -> bytes:
    """The rows' lines. The first, or every one, spells out the zeros of the `announced` columns."""
