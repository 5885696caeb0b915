"""Reads DATA, and finds its target column where none was named and only one will do."""

import argparse
import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

import kernml as km
from kernml.data.labels import Classes
from kernml.data.vectors import Columns, Features
from kernml.values import Value

T = TypeVar("T")

_USUAL_TARGETS = ("target", "label", "class", "y")
_ENDS = {"first": "0", "last": "-1"}
_ASK = "name the target with --target, as in --target 0 or --target -1"


def read_training(options: argparse.Namespace, task: str) -> km.Dataset:
    data = _read(options, options.target)
    if data.target is None and task != "one_class":
        if isinstance(data.rows, Columns):
            data = _with_likely_target(options, data.rows.features, task)
        elif data.rows.kind == "sequences":
            data = _read(options, "-1")
            if task == "classification" and not _class_count(data):
                raise ValueError(
                    f"{options.data}: the headers do not end in a class; give a word's position "
                    "with --target, or a file with --labels"
                )
            options.notes.append("the target is each header's last word; --target chooses another")
    return _with_positive(data, options.positive)


def _with_likely_target(options: argparse.Namespace, features: Features, task: str) -> km.Dataset:
    if named := _usual_target(features):
        return _read(options, named)
    end, data = "last", _read(options, _ENDS["last"])
    if task == "classification" and options.ids is None and features.width > 1:
        first = _read(options, _ENDS["first"])
        firsts, lasts = _class_count(first), _class_count(data)
        if firsts and not lasts:
            end, data = "first", first
        elif firsts and not _is_text(data) and (lasts > 2 or _is_text(first)):
            raise ValueError(
                f"{options.data}: the first or the last column may be the class; {_ASK}"
            )
    name = f", {features.names[int(_ENDS[end])]!r}" if features.names else ""
    options.notes.append(f"the target is the {end} column{name}; --target chooses another")
    return data


def _is_text(data: km.Dataset) -> bool:
    return isinstance(data.target, np.ndarray) and data.target.dtype.kind in "Ub"


def _class_count(data: km.Dataset) -> int:
    """How many classes the target has, or 0 if it is more like a measurement or a name."""
    count = len(data.classes or ())
    most = len(data) // 2 if _is_text(data) or data.is_multi_label else min(len(data) // 2, 30)
    fractions = any(isinstance(label, float) and label % 1 for label in data.classes or ())
    return count if 2 <= count <= max(most, 2) and not fractions else 0


def read_new(options: argparse.Namespace, model: km.Model[Any]) -> km.Dataset:
    """New rows, with a target if the file plainly has one."""
    data, known = _read(options, options.target), next(_inside(model, Features), None)
    if data.target is not None or known is None or not isinstance(data.rows, Columns):
        return _with_positive(data, options.positive)
    found, classes = data.rows.features, next(_inside(model, Classes), None)
    spare = found.by_position and found.width == known.width + 1
    if (named := _usual_target(found)) and named not in (known.names or ()):
        data = _read(options, named)
    elif classes is not None and (spare or (found.names and known.names)):
        ends = [
            at
            for at in _ENDS.values()
            if spare or (found.names or ())[int(at)] not in (known.names or ())
        ]
        tried = (_read(options, at) for at in ends)
        fitting = [it for it in tried if it.classes and {*it.classes} <= {*classes.labels}]
        data = fitting[0] if len(fitting) == 1 else data
    if spare and data.target is None:
        raise ValueError(f"{options.data} has one column more than the model has features; {_ASK}")
    return _with_positive(data, options.positive)


def _usual_target(features: Features) -> str | None:
    names = {name.lower(): name for name in features.names or ()}
    if "x" in names:
        # Then y is a coordinate.
        names.pop("y", None)
    return next((names[name] for name in _USUAL_TARGETS if name in names), None)


def _inside(value: object, kind: type[T]) -> Iterator[T]:
    """The records of one kind in a model, outermost first."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Value) and dataclasses.is_dataclass(value):
        items = sorted(value.fields().values(), key=lambda item: not isinstance(item, kind))
        yield from _inside(tuple(items), kind)
    elif isinstance(value, tuple):
        for item in value:
            yield from _inside(item, kind)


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
