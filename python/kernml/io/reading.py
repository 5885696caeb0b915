"""`read`: any data file as a dataset."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernml import checks
from kernml.data.dataset import Dataset, dataset
from kernml.io import files
from kernml.io.arff import read_arff
from kernml.io.fasta import read_fasta
from kernml.io.files import PathLike
from kernml.io.kernel_matrix import read_kernel_matrix
from kernml.io.sparse import read_sparse
from kernml.io.tables import roles
from kernml.io.tables.delimited import read_delimited, read_labels
from kernml.io.tables.parquet import read_parquet
from kernml.run import Run, RunOptions, running

READERS: dict[str, Callable[..., Dataset]] = {
    "sparse": read_sparse,
    "delimited": read_delimited,
    "parquet": read_parquet,
    "arff": read_arff,
    "fasta": read_fasta,
    "kernel": read_kernel_matrix,
}
"""Each takes a path, a run and keywords of its own. A table's takes the roles as `**given`."""
ALIASES = {
    **dict.fromkeys(("svmlight", "libsvm", "pyml"), "sparse"),
    **dict.fromkeys(("kernel_matrix", "precomputed", "gist"), "kernel"),
}
SUFFIXES = {
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), "sparse"),
    ".csv": "csv",
    ".tsv": "tsv",
    ".arff": "arff",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".fasta", ".fa", ".fas", ".fna", ".faa", ".ffn"), "fasta"),
    **dict.fromkeys((".kernel", ".precomputed"), "kernel"),
}
_OF_ANY_DATASET = (*roles.NAMES, "features", "positive")
_NOT_DATA = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x93NUMPY": "a numpy file; give dataset() the array from numpy.load()",
    b"svm_type ": "a LIBSVM model; use read_libsvm_model()",
}
_arguments_of = functools.cache(inspect.getfullargspec)
_SAMPLE_BYTES = 1 << 16
_SPARSE_ENTRY = re.compile(r"[0-9]+:|[^:]+:(?:[^,;:]+|[-+.0-9]+,[0-9]+)|[^,;]+:[-+.0-9e]+")
_COMMENT = re.compile(r"\s#|(?<=[0-9])#(?![^\s,]*,[-+.0-9])")
_FASTA_RECORD = re.compile(r"^>.*\n[A-Za-z*.-]+$", re.MULTILINE)
_ARFF_HEADER = re.compile(r"@(?:relation|attribute)\s", re.IGNORECASE)
_NAME = re.compile(r"[^\d:][^:]*")
_DATE = re.compile(
    r"\d\d[-/]\d\d[-/]\d\d|\b(?:\d+[-/]\w+[-/]\d+|\d\d?\.\d\d?\.\d{4}|\d{2,4}\.\d\d\.\d\d)$"
)


def read(
    path: PathLike | Sequence[PathLike] | Mapping[Any, PathLike | Sequence[PathLike]],
    *,
    format: str | None = None,
    target: Any = None,
    ids: Any = None,
    header: bool | None = None,
    features: Any = None,
    weights: Any = None,
    groups: Any = None,
    positive: Any = None,
    labels: PathLike | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    null_values: str | Collection[str] | None = None,
    categories: Any = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    multi_label: bool | None = None,
    zero_based: bool | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Dataset:
    """A dataset from a sparse (svmlight, LIBSVM, PyML), delimited, Parquet, ARFF, FASTA or
    kernel-matrix file, which may be compressed. The suffix or the content tells the format, unless
    `format` does.

    For tables, `target`, `ids`, `weights`, `groups`, `features` and `categories` (numbers to be
    read as text) are columns' names or positions. `header`, `separator`, `decimal`, `null_values`,
    `date_format` and `skip_rows` overrule what is found from the file.

    For sparse files, `ids=True` and `multi_label=True` say what a comma in a label means, and
    `zero_based` whether features count from 0. For FASTA, `target` and `ids` are a function of the
    header or a word's position in it, and `{"pos": path, "neg": path}` reads files that are one
    class each. A kernel matrix has `format="kernel"`, or for new rows `against` and `diagonal` as
    in `precomputed`. `labels` is a file of `id, label` lines.
    """
    if isinstance(target, os.PathLike) and labels is None:
        target, labels = None, target
    if target is not None and labels is not None:
        raise ValueError("read: give target or labels, not both")
    given = {
        "target": target, "ids": ids, "header": header, "features": features, "weights": weights,
        "groups": groups, "positive": positive, "separator": separator, "decimal": decimal,
        "null_values": null_values, "categories": categories, "skip_rows": skip_rows,
        "multi_label": multi_label, "zero_based": zero_based, "date_format": date_format,
        "encoding": encoding,
    }  # fmt: skip
    _check_options(given)
    given |= {name: it for name, it in options.items() if name not in RunOptions.__annotations__}
    options = {name: it for name, it in options.items() if name not in given}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(path, Mapping) and (target is not None or labels is not None):
        raise ValueError("read: the keys are the files' classes, so give no target or labels")
    several = isinstance(path, list | tuple | Mapping)
    paths, classes = _paths(path)
    with running("read", **options) as run:
        format = _format(paths[0], format, run, given)
        if several and format != "fasta":
            raise ValueError(f"read: only FASTA is read from several files, not {format}")
        if labels is not None and format in ("sparse", "delimited", "parquet", "arff"):
            given.setdefault("ids", True)
        own = _own_keywords(format, given)
        if several:
            data = read_fasta(paths, run, classes, **own)
        else:
            with files.naming(paths[0]):
                data = READERS[format](paths[0], run, **own)
        rest = {name: value for name, value in given.items() if name not in own}
        if labels is not None:
            if data.ids is None:
                raise ValueError("read: a labels file is joined on ids, and these rows have none")
            rest["target"] = read_labels(files.existing(labels, "read"), data.ids, run.part(1, 1))
    if isinstance(rest.get("features"), roles.AllBut):
        data = data.drop_features([*map(str, rest.pop("features").columns)])
    return dataset(data, **rest) if rest else data


def _check_options(given: dict[str, Any]) -> None:
    call = checks.Arguments("read", **given)
    for name in ("header", "multi_label", "zero_based"):
        checks.one_of(call, name, (None, True, False))
    checks.one_of(call, "decimal", (None, ".", ","))
    if given["skip_rows"] is not None:
        checks.whole(call, "skip_rows", 0)
    separator, format = given["separator"], given["date_format"]
    is_character = isinstance(separator, str) and re.fullmatch('[^"\r\n\0]', separator)
    if separator is not None and not is_character:
        raise ValueError(f"read: separator must be one character, got {separator!r}")
    if format is not None and not (isinstance(format, str) and "%" in format):
        raise ValueError(f"read: date_format must be a format such as '%d/%m/%Y', got {format!r}")


def _paths(given: Any) -> tuple[list[Path], list[Any] | None]:
    """The files, and each one's class if a mapping names it."""
    groups = given.items() if isinstance(given, Mapping) else [(None, given)]
    paths, classes = [], []
    for label, group in groups:
        some = group if isinstance(group, list | tuple) and group else [group]
        paths += [files.existing(it, "read") for it in some]
        classes += [label] * len(some)
    if not paths:
        raise ValueError("read: expected a file for each class, got an empty mapping")
    return paths, classes if isinstance(given, Mapping) else None


def _own_keywords(format: str, given: dict[str, Any]) -> dict[str, Any]:
    reader = _arguments_of(READERS[format])
    accepted = [*(roles.NAMES if reader.varkw else ()), *reader.kwonlyargs]
    for name, value in given.items():
        names_a_column = name in roles.NAMES and isinstance(value, str | int)
        if name not in accepted and (name not in _OF_ANY_DATASET or names_a_column):
            raise TypeError(
                f"read: {name}={value!r:.40} does not apply to a {format} file, which takes "
                f"{', '.join(dict.fromkeys([*accepted, 'labels', 'positive']))}"
            )
    return {name: value for name, value in given.items() if name in accepted}


def named_format(path: Path, format: str | None, known: Collection[str], who: str) -> str | None:
    """The format that the user or the suffix names."""
    if format is None:
        return SUFFIXES.get(files.format_suffix(path))
    name = ALIASES.get(str(format).lower(), str(format).lower())
    if name not in known:
        choices = ", ".join(map(repr, dict.fromkeys([*known, *ALIASES])))
        raise ValueError(f"{who}: format must be one of {choices}, got {format!r}")
    return name


def _format(path: Path, format: str | None, run: Run, given: dict[str, Any]) -> str:
    if format is None and "against" in given:
        format = "kernel"
    name = named_format(path, format, [*READERS, "csv", "tsv"], "read")
    start = files.read_bytes(path, run.part(0, 0), _SAMPLE_BYTES)
    for magic, what in _NOT_DATA.items():
        if start.startswith(magic):
            raise ValueError(f"{path}: this is {what}")
    name = name or _format_of_content(start, given.get("encoding"))
    return "delimited" if name in ("csv", "tsv") else name


def _format_of_content(start: bytes, encoding: str | None) -> str:
    if start.startswith(b"PAR1"):
        return "parquet"
    lines = start.decode(encoding or "utf-8", "replace").splitlines()
    lines = [line for line in map(str.strip, lines) if line and line[0] not in "#%;"]
    if any(_ARFF_HEADER.match(line) for line in lines[:3]):
        return "arff"
    # A FASTA file may have a title too.
    if (top := "\n".join(lines[:9])).startswith(">") or _FASTA_RECORD.search(top):
        return "fasta"
    # A label alone, with or without an id, is a line of either format.
    rows = [_COMMENT.split(line, 1)[0].split(maxsplit=6)[:6] for line in lines[:200]]
    # Values such as 15:04 look like entries, but no sparse file has a name above each.
    if len({*map(len, rows)}) == 1 < len(rows[0]) and all(map(_NAME.fullmatch, rows[0])):
        return "delimited"
    sparse = sum(map(_is_sparse_line, rows))
    return "sparse" if sparse and 2 * sparse >= sum(len(row) > 1 for row in rows) else "delimited"


def _is_sparse_line(tokens: list[str]) -> bool:
    entries = [bool(_SPARSE_ENTRY.fullmatch(token)) for token in tokens]
    return any(entries[:3]) and 2 * sum(entries) >= len(tokens) - 1 and not _DATE.search(tokens[0])
