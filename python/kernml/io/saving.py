"""`save` and `load`: a safetensors file with one JSON entry. Loading runs no code."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from kernml._core import __version__
from kernml.io import files
from kernml.io.codec import MOST_PARTS, Decoder, Encoder, Lacking, Unsavable
from kernml.schema import VERSION
from kernml.values import Value

_KEY = "kernml"
_BLANK_DIGEST = "0" * 64
_LONGEST_HEADER = 100_000_000


def save(value: Value, path: files.PathLike) -> None:
    """Writes a model, a fitted transform, a result or a spec. An old file is replaced atomically.

    Of a user's function or class only the name is kept; `load` takes the thing itself again.
    """
    if not isinstance(value, Value):
        raise TypeError(
            "save: expected a model, a fitted transform or a result, and then a path; "
            f"got {type(value).__name__} first"
        )
    path, encoder = files.as_path(path, "save"), Encoder()
    try:
        root = encoder.node(value)
    except Unsavable as error:
        place = ".".join([type(value).__name__, *error.place])
        raise TypeError(f"save: {place} holds {error}") from None
    if len(encoder.parts) > MOST_PARTS:
        raise ValueError(f"save: the value has more than the limit of {MOST_PARTS:,} parts")
    files.write_atomically(path, [sealed({"parts": encoder.parts, "value": root}, encoder.tensors)])


def sealed(content: Mapping[str, Any], tensors: dict[str, NDArray[Any]]) -> bytes:
    """The file's bytes, with their digest in place."""
    entry = {"sha256": _BLANK_DIGEST, "version": VERSION, "written_by": __version__, **content}
    text = json.dumps(entry, separators=(",", ":"), allow_nan=False)
    if len(json.dumps(text)) + 100 * len(tensors) > _LONGEST_HEADER:
        raise ValueError("save: the description is past safetensors' limit of 100 MB")
    blank = safetensors.numpy.save(tensors, {_KEY: text})
    digest = _digest(blank, _BLANK_DIGEST)
    return blank.replace(_BLANK_DIGEST.encode(), digest.encode(), 1)


def _digest(content: bytes, stated: str) -> str:
    """The SHA-256 of the file with zeros where the stated digest stands."""
    at, view = content.find(stated.encode("ascii", "replace")), memoryview(content)
    digest = hashlib.sha256(view[:at])
    digest.update(_BLANK_DIGEST.encode())
    digest.update(view[at + len(_BLANK_DIGEST) :])
    return digest.hexdigest()


def load(
    path: files.PathLike,
    *,
    structure: object = None,
    functions: Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]] = (),
    classes: Iterable[type] | Mapping[str, type] = (),
) -> Any:
    """What `save` wrote. A truncated, altered or newer file is refused.

    `functions` and `classes` give the user's own again, matched by name (or as a mapping from the
    saved names), and `structure` gives a structured model its hooks.
    """
    path = files.as_path(path, "load")
    given = _by_name(functions) | _by_name(classes)
    with files.naming(path):
        return loaded(files.existing(path, "load").read_bytes(), given, structure)


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    items = [given] if callable(given) else given
    return {getattr(item, "__name__", ""): item for item in items}


def loaded(content: bytes, given: Mapping[str, Any], structure: object = None) -> Any:
    """The value in a file's bytes, or a `ValueError`."""
    entry = verified_entry(content)
    restored = []

    def finish(record: Any) -> Any:
        if structure is None or not hasattr(record, "with_structure"):
            return record
        restored.append(record)
        try:
            return record.with_structure(structure)
        except (TypeError, ValueError) as error:
            raise Lacking(str(error)) from None

    try:
        tensors = safetensors.numpy.load(content)
        value = Decoder(tensors, given, finish).value(entry["parts"], entry["value"])
    except Lacking as error:
        raise ValueError(str(error)) from None
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"this is no valid kernml value: {error}") from error
    if not isinstance(value, Value):
        raise ValueError(f"this is no valid kernml value, but a {type(value).__name__}")
    if structure is not None and not restored:
        raise ValueError(f"structure= was given, but this {type(value).__name__} takes none")
    return value


def verified_entry(content: bytes) -> dict[str, Any]:
    """The JSON entry of a whole, unaltered file of a known version."""
    if content.startswith(b"svm_type"):
        raise ValueError("this is a LIBSVM model; use read_libsvm_model()")
    size = int.from_bytes(content[:8], "little")
    if len(content) > 8 and (content[8:9] != b"{" or size > _LONGEST_HEADER):
        raise ValueError("this is not a file from kernml's save(), or its start is damaged")
    if len(content) <= max(8, size + 7):
        raise ValueError(f"the file is truncated: it ends after {len(content):,} bytes")
    try:
        header = json.loads(content[8 : 8 + size])
        entry: dict[str, Any] = json.loads(header.pop("__metadata__")[_KEY])
        version, stated = entry["version"] + 0, entry["sha256"] + ""
        end = 8 + size + max((it["data_offsets"][1] for it in header.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise ValueError("this is not a file from kernml's save(), or it is damaged") from None
    if version > VERSION:
        raise ValueError(
            f"the file has format version {version}, from a newer kernml "
            f"({entry.get('written_by')!s:.20}); this one ({__version__}) reads up to {VERSION}"
        )
    if _digest(content, stated) != stated:
        fault = "truncated" if len(content) < end else "damaged or was altered"
        raise ValueError(f"the file is {fault}: its content does not match its checksum")
    return entry
