"""What the command reads and writes."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import kernml as km
from kernml.data.vectors import Columns, Features
from kernml.io.files import write_compressed
from kernml.run import RunOptions, running
from kernml.values import Value

_USUAL_TARGETS = ("target", "label", "class", "y")
_FORMULA = r"^([=@\t\r]|[+-].*[^0-9.].*$)"


def tell(message: str) -> None:
    """One line on standard error."""
    print(f"kernml: {' '.join(message.split())}", file=sys.stderr)


def run_options(options: argparse.Namespace) -> RunOptions:
    return {
        "threads": options.threads,
        "memory_mb": options.memory_mb,
        "time_limit": options.time_limit,
        "progress": options.progress,
    }


def read_training(options: argparse.Namespace, needs_target: bool) -> km.Dataset:
    data = _read(options, options.target)
    if data.target is None and needs_target and isinstance(data.rows, Columns):
        features = data.rows.features
        target = _usual_target(features) or (features.names or ["-1"])[-1]
        data = _read(options, target)
        shown = repr(target) if features.names else "the last one"
        tell(f"the target column is {shown}; --target chooses another")
    return _with_positive(data, options.positive)


def read_new(options: argparse.Namespace, model: km.Model[Any]) -> km.Dataset:
    """New rows, with a target if the file plainly has one."""
    data, known = _read(options, options.target), next(_features_in(model), None)
    if data.target is None and known is not None and isinstance(data.rows, Columns):
        found = data.rows.features
        if found.by_position and found.width == known.width + 1:
            data = _read(options, "-1")
        elif (target := _usual_target(found)) and target not in (known.names or ()):
            data = _read(options, target)
    return _with_positive(data, options.positive)


def _usual_target(features: Features) -> str | None:
    names = {name.lower(): name for name in features.names or ()}
    return next((names[name] for name in _USUAL_TARGETS if name in names), None)


def _features_in(value: object) -> Iterator[Features]:
    if isinstance(value, Features):
        yield value
    elif isinstance(value, Value) and dataclasses.is_dataclass(value):
        yield from _features_in(tuple(value.fields().values()))
    elif isinstance(value, tuple):
        for item in value:
            yield from _features_in(item)


def _read(options: argparse.Namespace, target: str | None) -> km.Dataset:
    if options.hooks is not None and (data := options.hooks.read(options.data)) is not None:
        own: km.Dataset = data
        return own
    named = {"target": target, **{it: getattr(options, it) for it in ("ids", "weights", "groups")}}
    columns: dict[str, Any] = {
        role: int(text) if text.removeprefix("-").isdecimal() else text
        for role, text in named.items()
        if text is not None
    }
    return km.read(
        options.data,
        format=options.format,
        header=options.header,
        labels=options.labels,
        separator="\t" if options.separator in ("tab", "\\t") else options.separator,
        encoding=options.encoding,
        threads=options.threads,
        progress=options.progress,
        **columns,
    )


def _with_positive(data: km.Dataset, text: str | None) -> km.Dataset:
    if text is None:
        return data
    for label in data.classes or ():
        if str(label) in (text, text.removeprefix("+")):
            return data.with_target(data.target, label)
    raise ValueError(f"--positive: there is no class {text!r} among {data.classes or 'no labels'}")


def check_output(output: str | None, options: argparse.Namespace, *more: str) -> None:
    """Refuses, before any work, a file that cannot be written or that is also read."""
    if output is None:
        return
    path = Path(output)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(
            f"cannot write {output}: {'it is a' if path.is_dir() else 'no such'} folder"
        )
    for source in filter(None, (options.data, options.labels, *more)):
        if path.exists() and Path(source).exists() and path.samefile(source):
            raise ValueError(f"{output} is also an input, and would be lost; name another file")


def check_model_output(output: str | None, options: argparse.Namespace) -> None:
    """A slip in the order of the arguments must not replace a data file by a model."""
    check_output(output, options)
    if output is not None and Path(output).is_file() and Path(output).stat().st_size:
        with open(output, "rb") as old:
            start = old.read(9)
        # A saved file starts with the length of its JSON header, in eight bytes.
        if start[6:] != b"\0\0{":
            raise ValueError(f"{output} exists and is not a model; remove it or name another file")


def plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if isinstance(value, int | str | None) else repr(value)


def print_json(**fields: Any) -> None:
    print(json.dumps(plain(fields), indent=2))


def write_predictions(frame: pl.DataFrame, options: argparse.Namespace) -> None:
    """To `--output`, or else standard output: CSV, or a line a row from a structure's writer."""
    if options.hooks is not None and options.hooks.writes_labels:
        text = "".join(f"{options.hooks.write_label(output)}\n" for output in frame["prediction"])
    else:
        cells = pl.DataFrame([_as_cells(column) for column in frame.get_columns()])
        # A spreadsheet would run text that looks like a formula.
        text = cells.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1")).write_csv()
    if options.output is None:
        sys.stdout.write(text)
        return
    with running("predict", progress=False) as run:
        write_compressed(Path(options.output), [text.encode()], run)


def _as_cells(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Object and not column.dtype.is_nested():
        return column
    return pl.Series(column.name, [json.dumps(plain(it)) for it in column.to_list()], pl.String)
