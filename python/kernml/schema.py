"""The names of records and fields in files and pickles, which `schema.toml` pins apart from the
code's. Only what it lists can be built from a file."""

import functools
import importlib
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 2
"""Raised whenever a release writes what the one before it would misread or not know."""


class Entry(NamedTuple):
    saved_name: str
    module: str
    name: str
    fields: dict[str, str]
    """The code's name for each saved one."""


def _names(text: str) -> tuple[str, str]:
    saved, _, code = text.partition(":")
    return saved, code or saved


@functools.cache
def entries() -> dict[str, Entry]:
    import tomllib

    modules = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {
        saved: Entry(saved, f"kernml.{module}", name, dict(map(_names, fields.split())))
        for module, records in modules.items()
        for key, fields in records.items()
        for saved, name in [_names(key)]
    }


@functools.cache
def _by_place() -> dict[tuple[str, str], Entry]:
    return {(entry.module, entry.name): entry for entry in entries().values()}


def entry_of(kind: type) -> Entry | None:
    """None for a user's class."""
    return _by_place().get((kind.__module__, kind.__qualname__))


def kind_named(saved_name: str) -> Any:
    if (entry := entries().get(saved_name)) is None:
        raise ValueError(f"this version of kernml has no {saved_name!r:.60}")
    return getattr(importlib.import_module(entry.module), entry.name)


def saved_fields(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    entry = entry_of(kind)
    return fields if entry is None else {saved: fields[it] for saved, it in entry.fields.items()}


def built(kind: Any, saved: dict[str, Any]) -> Any:
    """The record with these saved fields. Those that a later version added take their defaults."""
    if (entry := entry_of(kind)) is None:
        return kind(**saved)
    if unknown := saved.keys() - entry.fields.keys():
        raise ValueError(f"in this version of kernml, {kind.__name__} has no {min(unknown)!r:.60}")
    return kind(**{entry.fields[name]: item for name, item in saved.items()})
