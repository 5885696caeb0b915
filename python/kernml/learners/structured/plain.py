"""Users' plain values as text, which a model can save and give back with their types intact."""

import json
from typing import Any

import numpy as np

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_ARRAY_KINDS = "biufU"


def encoded(value: object) -> str | None:
    """None unless `value` is made of numbers, text, arrays and Python's own collections."""
    try:
        return json.dumps(_tagged(value), separators=(",", ":"))
    except (TypeError, RecursionError):
        return None


def decoded(text: str) -> Any:
    return _untagged(json.loads(text))


def _tagged(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *map(_tagged, value)]
    if kind is dict:
        return ["dict", *map(_tagged, value.items())]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in _ARRAY_KINDS:
        return ["array", value.dtype.str, value.tolist()]
    raise TypeError


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    tag, *parts = value
    if tag == "array":
        kind = np.dtype(parts[0]).kind
        if kind not in _ARRAY_KINDS:
            raise ValueError(f"StructuredModel: an array of {parts[0]!r} is not plain")
        return np.array(parts[1], str if kind == "U" else parts[0])[()]
    return (dict if tag == "dict" else _COLLECTIONS[tag])(map(_untagged, parts))
