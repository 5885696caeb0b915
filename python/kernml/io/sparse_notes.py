"""How a sparse file holds what its format has no place for."""

import json
import re
from typing import Any
from urllib.parse import unquote

import numpy as np

from kernml.data.dataset import Dataset
from kernml.data.per_row import PerRow
from kernml.run import with_checkpoints

TOP_NOTE = "# kernml:"
"""Starts a first line that says how to read labels and features that are not plain."""
BOOLEANS = ("0e0", "1e0")
"""False and True: numbers to LIBSVM, in a spelling that no program prints for a number."""
_UNSAFE = re.compile(r"[\s,:#%~\x00-\x1f\x7f-\x9f\ufeff]")
_ENCODER = json.JSONEncoder(separators=(",", "\0"))
_MARKS = str.maketrans({":": "\\u003a", "=": "\\u003d", "\0": "="})


def escaped(text: str) -> str:
    """`text` as one token: escaped as in a URL but with ~, since % starts a comment."""
    return _UNSAFE.sub(lambda found: "~" + found[0].encode().hex("~"), text) or "~"


def unescaped(token: str) -> str:
    return "" if token == "~" else unquote(token.replace("~", "%"))


def row_notes(data: Dataset, names: tuple[str, ...] | None, start: int, end: int) -> list[str]:
    """The comments that end some rows' lines: JSON with = for the colon, as svm-train and
    svm-predict pass over a line's end only if it has none."""
    notes: list[dict[str, Any]] = [{} for _ in range(start, end)]
    if data.ids is not None:
        for note, value in zip(notes, _plain(data.ids[start:end], "ids"), strict=True):
            note["id"] = value
    for name, column in data.attributes.items():
        values = _plain(column[start:end], f"attribute {name!r}")
        for note, value in zip(notes, values, strict=True):
            note.setdefault("attributes", {})[name] = value
    if start == 0:
        whole = {"positive": data.positive, "features": names}
        notes[0] |= {key: value for key, value in whole.items() if value is not None}
    return [f" #kernml {_ENCODER.encode(it).translate(_MARKS)}" if it else "" for it in notes]


def _plain(column: PerRow, what: str) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column.tolist())
    for item in column:
        if not isinstance(item, str | int | float | None):
            raise TypeError(
                f"write: a sparse file's {what} must be numbers or text, got {item!r:.60}; "
                "write Parquet"
            )
    return list(column)


class RowNotes:
    """What the `row_notes` of a file's rows say."""

    def __init__(self, notes: list[tuple[int, str]], rows: int) -> None:
        self.ids: list[Any] | None = None
        self.attributes: dict[str, list[Any]] = {}
        self.positive: Any = None
        self.features: list[str] | None = None
        for row, text in with_checkpoints(notes):
            if text.startswith("{"):
                try:
                    self._add(json.loads(text.replace("=", ":")), row, rows)
                except (json.JSONDecodeError, TypeError, AttributeError, RecursionError):
                    raise ValueError(
                        f"the #kernml comment of row {row} is truncated or damaged: {text!r:.60}"
                    ) from None

    def _add(self, note: dict[str, Any], row: int, rows: int) -> None:
        if "id" in note:
            self.ids = self.ids or [None] * rows
            self.ids[row] = note["id"]
        for name, value in note.get("attributes", {}).items():
            if name not in self.attributes:
                self.attributes[name] = [None] * rows
            self.attributes[name][row] = value
        if "features" in note:
            note["features"] = [name + "" for name in note["features"]]
        for key in note.keys() & {"positive", "features"}:
            if getattr(self, key) not in (None, note[key]):
                raise ValueError(
                    f"row {row} has other {key}= in its #kernml comment than an earlier row; "
                    "read the files that were joined one by one"
                )
            setattr(self, key, note[key])
