"""Delimited text and Parquet."""

import io
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernml import checks
from kernml.data.dataset import Dataset, dataset
from kernml.data.frames import column_name
from kernml.data.meeting import listed
from kernml.data.per_row import as_series
from kernml.data.vectors import Columns, Features, Vectors
from kernml.io import cells, files, layout
from kernml.io.column_types import Cells
from kernml.run import Run

_ROLE_NAMES = {"target": "target", "ids": "id", "weights": "row_weight", "groups": "row_group"}
"""The columns that `write` gives these, and where `read` looks for them unless told otherwise."""
_METADATA_KEY = "kernml"
_ALWAYS_ALLOWED_CELLS = 1 << 26
_MOST_CELLS_PER_BYTE = 1000
_CELLS_PER_PIECE = 1 << 20


def _is_column(given: Any) -> bool:
    return isinstance(given, str | int | np.integer) and not isinstance(given, bool)


def _many(given: Any) -> list[Any]:
    if given is None:
        return []
    return [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _roles(names: Sequence[str], given: dict[str, Any], usual: dict[str, str]) -> dict[str, Any]:
    """Each role's column by name, its values, or None. `usual` ones serve if none is given."""
    roles = {
        role: column_name(names, it, role, "read") if _is_column(it) else it
        for role, it in given.items()
    }
    taken = {it for it in roles.values() if isinstance(it, str)}
    for role, it in roles.items():
        if (it is None or it is True) and role in usual and usual[role] not in taken:
            roles[role] = usual[role]
        elif it is True and role == "ids":
            roles[role] = names[0]
        elif it is False:
            roles[role] = None
    return roles


def _usual_roles(names: Sequence[str], features: Any) -> dict[str, str]:
    """Of "id" and "id_", the longer is the role's, as `write` names them."""
    free = set(names).difference(it for it in _many(features) if isinstance(it, str))
    found = {
        role: max((it for it in free if it.rstrip("_") == name), key=len, default=None)
        for role, name in _ROLE_NAMES.items()
    }
    found["ids"] = found["ids"] or next((it for it in ("ID", "Id") if it in free), None)
    return {role: name for role, name in found.items() if name is not None}


def _without_names(data: Dataset) -> Dataset:
    rows = data.rows
    if not isinstance(rows, Columns):
        return data
    return data.with_rows(replace(rows, features=Features(width=rows.features.width)))


def read_delimited(
    path: Path,
    run: Run,
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    features: Any = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    null_values: str | Collection[str] | None = None,
    categories: Any = None,
    skip_rows: int = 0,
    multi_label: bool | None = None,
    encoding: str | None = None,
) -> Dataset:
    _check_options(header=header, separator=separator, decimal=decimal, skip_rows=skip_rows)
    given = {"target": target, "ids": ids, "weights": weights, "groups": groups}
    records = cells.split(files.read_text(path, run, encoding), separator, skip_rows)
    run.report(0.4)
    known = {it for it in [*given.values(), *_many(features)] if isinstance(it, str)}
    top, quoted, records = layout.table_of(records, header, known | {"target", "id"})
    width = int(records.widths[0])
    names = _column_names(top, width)
    # Separators at the ends of lines make no columns, so they do not move position -1.
    while len(names) > 1 and not (top and top[len(names) - 1]) and records.is_empty(len(names) - 1):
        names.pop()
    usual = _usual_roles(top or (), features)
    if top and not top[0] and "ids" not in usual and not records.is_empty(0):
        usual["ids"] = names[0]
    roles = _roles(names, given, usual)
    role_of = {name: role for role, name in roles.items() if isinstance(name, str)}
    as_text = {column_name(names, it, "a category", "read") for it in _many(categories)}
    wanted = set(names)
    if features is not None and all(map(_is_column, _many(features))):
        features = [column_name(names, it, "a feature", "read") for it in _many(features)]
        wanted = {*features, *role_of}
    plain = wanted - as_text - {it for it, role in role_of.items() if role in ("ids", "groups")}
    if multi_label:
        plain.discard(roles["target"] if isinstance(roles["target"], str) else "")
    nulls = None if null_values is None else [str(it) for it in _many(null_values)]
    table = Cells(
        records, nulls, decimal, quoted, [at for at, it in enumerate(names) if it in plain]
    )
    run.report(0.8)
    columns = {}
    for at, name in enumerate(names):
        if name not in wanted or (top and not top[at] and records.is_empty(at)):
            continue
        shown = repr(name) if top else name
        is_target = role_of.get(name) == "target" and name not in as_text
        if is_target and (table.has_label_lists(at) if multi_label is None else multi_label):
            roles["target"] = table.label_lists(at)
        elif name in as_text:
            columns[name] = table.text(at)
        elif name not in plain:
            columns[name] = table.ids(at)
        else:
            columns[name] = (table.labels if name in role_of else table.feature)(at, shown)
    data = dataset(pl.DataFrame(columns), features=features, **roles)
    counted = tuple(data.feature_names or ()) == tuple(
        map(str, range(len(data.feature_names or ())))
    )
    return _without_names(data) if top is None or counted else data


def _check_options(**options: Any) -> None:
    call = checks.Arguments("read", **options)
    checks.one_of(call, "header", (None, True, False))
    checks.one_of(call, "decimal", (None, ".", ","))
    checks.whole(call, "skip_rows", 0)
    separator = options["separator"]
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise ValueError(f"read: separator must be one character, got {separator!r}")


def _column_names(top: list[str] | None, width: int) -> list[str]:
    names = [name or str(at) for at, name in enumerate(top or [""] * width)]
    if len(set(names)) < width:
        twice = pl.Series(names).filter(pl.Series(names).is_duplicated()).unique().to_list()
        raise ValueError(f"the header names more than one column {listed(twice)}")
    return names


def read_labels(path: Path, ids: Any, run: Run) -> pl.Series:
    """The labels of `ids`, from a file with a line `id, label` for each, in any order."""
    with files.naming(path):
        records = cells.split(files.read_text(path, run))
        _, _, records = layout.table_of(records, False, ())
        if records.widths[0] != 2:
            raise ValueError(
                f"line {records.lines[0]}: expected an id and a label, "
                f"got {records.widths[0]} fields"
            )
        texts = records.cells.str.normalize("NFC")
        names, labels = (texts.gather_every(2, at).to_list() for at in (0, 1))
        places: dict[str, int] = {}
        for at, name in enumerate(names):
            if labels[places.setdefault(name, at)] != labels[at]:
                raise ValueError(
                    f"line {records.lines[at]}: the id {name!r} has another label on line "
                    f"{records.lines[places[name]]}"
                )
        wanted = pl.Series([*map(str, ids)]).str.normalize("NFC").to_list()
        if lacking := [name for name in wanted if name not in places]:
            raise ValueError(f"there is no label for the id {listed(lacking)}")
        # A header is one more id that no row has, so only the rows' own labels are typed.
        rows = np.array([places[name] for name in wanted])
        used = np.isin(np.arange(len(records)), rows)
        typed = Cells(records.keep(used), None, None, False, [1]).labels(1, "1")
        return typed.gather(used.cumsum()[rows] - 1)


def read_parquet(
    path: Path,
    run: Run,
    *,
    target: Any = None,
    ids: Any = None,
    weights: Any = None,
    groups: Any = None,
    features: Any = None,
) -> Dataset:
    content = files.read_bytes(path, run)
    given = {"target": target, "ids": ids, "weights": weights, "groups": groups}
    try:
        frame = pl.scan_parquet(io.BytesIO(content))
        names = frame.collect_schema().names()
        count = frame.select(pl.len()).collect().item() * len(names)
        if count > max(_ALWAYS_ALLOWED_CELLS, _MOST_CELLS_PER_BYTE * len(content)):
            raise ValueError(
                f"{count:,} cells are past the limit of {_MOST_CELLS_PER_BYTE} for each byte; "
                "if that is meant, give dataset() the frame from polars.scan_parquet()"
            )
        stored = pl.read_parquet_metadata(io.BytesIO(content)).get(_METADATA_KEY)
        notes = json.loads(stored or "{}")
        roles = _roles(names, given, notes.get("roles", _usual_roles(names, features)))
        attributes = notes.get("attributes", {})
        if features is None and attributes:
            features = pl.selectors.all() - pl.selectors.by_name(*attributes.values())
        data = dataset(frame, features=features, **roles)
        for name, column in attributes.items():
            data = data.with_attribute(name, frame.select(pl.selectors.by_name(column)).collect())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, json.JSONDecodeError) as error:
        raise ValueError(f"the Parquet data is truncated or damaged ({error})") from None
    if target is None and notes.get("positive") is not None:
        data = dataset(data, positive=notes["positive"])
    return _without_names(data) if notes.get("by_position") else data


def _frame(data: Dataset, with_attributes: bool) -> tuple[pl.DataFrame, dict[str, Any]]:
    """All that is written, and which of its columns are not features."""
    rows = data.rows
    if isinstance(rows, Vectors) and rows.features.packed:
        raise ValueError(f"write: {rows.summary()} are too many for a table; write a sparse file")
    columns = rows.to_frame().get_columns()
    names = {column.name for column in columns}
    parts = [("roles", role, name, getattr(data, role)) for role, name in _ROLE_NAMES.items()]
    if with_attributes:
        parts += [("attributes", name, name, values) for name, values in data.attributes.items()]
    notes: dict[str, Any] = {"roles": {}, "attributes": {}}
    for kind, key, name, values in parts:
        if values is not None:
            while name in names:
                name += "_"
            names.add(name)
            notes[kind][key] = name
            columns.append(as_series(name, values))
    if opaque := [column.name for column in columns if column.dtype == pl.Object]:
        raise TypeError(f"write: {listed(opaque)} holds Python objects, which no file can")
    return pl.DataFrame(columns), notes


def write_delimited(data: Dataset, run: Run, separator: str = ",") -> Iterator[bytes]:
    frame, _ = _frame(data, with_attributes=False)
    if nested := [name for name, dtype in frame.schema.items() if dtype.is_nested()]:
        raise ValueError(f"write: {listed(nested)} holds lists; write Parquet or a sparse file")
    # Text is quoted and nothing else is, which tells a reader that "1" and "NA" are text.
    quoted = cells.quoted_text(pl.col(pl.String))
    names = pl.DataFrame([frame.columns]).select(quoted).to_series()
    yield f"{separator.join(names)}\n".encode()
    step = max(1, _CELLS_PER_PIECE // frame.width)
    for start in range(0, frame.height, step):
        run.report(start / frame.height)
        piece = frame.slice(start, step).with_columns(quoted.name.keep())
        yield piece.write_csv(
            include_header=False, separator=separator, quote_style="never", null_value="NA"
        ).encode()


def write_parquet(data: Dataset, run: Run) -> Iterator[bytes]:
    frame, notes = _frame(data, with_attributes=True)
    notes["positive"] = data.positive
    notes["by_position"] = isinstance(data.rows, Columns) and data.rows.features.by_position
    content = io.BytesIO()
    frame.write_parquet(content, metadata={_METADATA_KEY: json.dumps(notes)})
    yield content.getvalue()
