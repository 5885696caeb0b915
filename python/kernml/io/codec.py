"""A value as JSON and tensors, and back. docs/saving.md describes the layout."""

import dataclasses
import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml import schema
from kernml._core.storage import Matrix
from kernml.values import FrozenMap, Value, frozen

DEEPEST = 100
MOST_PARTS = 20_000_000
"""Counting a shared part each time it is used, as printing and comparing do."""
_LONGEST_SIDE = 2**32
_MOST_INLINE_TEXTS = 256
_COLLECTIONS: dict[str, Any] = {"list": list, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "map": FrozenMap}
_TIMES: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS | _TIMES).items()}
_SERIES_TYPES = ("Boolean", "Int32", "Int64", "UInt32", "UInt64", "Float64", "String", "Date")


class Unsavable(TypeError):
    """Carries the fields that lead to the value, outermost first."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.place: list[str] = []


class Encoder:
    """Records, arrays and matrices go once each into `parts`, after the parts that they hold."""

    def __init__(self, by_name: bool = True) -> None:
        self.parts: list[Any] = []
        self.tensors: dict[str, NDArray[Any]] = {}
        self._by_name = by_name
        self._named: dict[str, object] = {}
        # Holding each part keeps its id from being reused.
        self._seen: dict[int, tuple[object, int]] = {}

    def node(self, item: Any, depth: int = 0) -> Any:
        if depth > DEEPEST:
            raise Unsavable(f"values nested more than {DEEPEST} deep")
        if isinstance(item, np.generic):
            item = item.item()
        kind = type(item)
        if kind is float:
            return item if math.isfinite(item) else {"float": repr(item)}
        if item is None or kind in (bool, int, str):
            return item
        if kind is tuple and not (len(item) > _MOST_INLINE_TEXTS and {*map(type, item)} == {str}):
            return [self.node(part, depth + 1) for part in item]
        if (tag := _TAGS.get(kind)) in _COLLECTIONS:
            parts = item if kind is list else sorted(item, key=repr)
            return {tag: [self.node(part, depth + 1) for part in parts]}
        if tag in _MAPPINGS:
            return {tag: [self.node(pair, depth + 1) for pair in item.items()]}
        if tag in _TIMES:
            return {tag: item.isoformat()}
        if kind is range:
            return {"range": [item.start, item.stop, item.step]}
        if id(item) not in self._seen:
            self.parts.append(self._part(item, depth))
            self._seen[id(item)] = item, len(self.parts) - 1
        return {"part": self._seen[id(item)][1]}

    def _part(self, item: Any, depth: int) -> dict[str, Any]:
        if isinstance(item, Value) and dataclasses.is_dataclass(item):
            return self._record(item, depth)
        if type(item) is tuple:
            return {"texts": self._texts(item)}
        if type(item) is np.ndarray and item.dtype.kind in "biuf" and item.dtype.itemsize <= 8:
            return {"array": self._tensor(item)}
        if type(item) is np.ndarray and item.dtype.kind == "U" and item.ndim == 1:
            return {"text_array": self._texts(item.tolist())}
        if isinstance(item, Matrix) and item.is_sparse:
            return {"sparse": [item.width, *map(self._tensor, item.to_sparse())]}
        if isinstance(item, Matrix):
            return {"dense": self._tensor(item.to_dense())}
        if isinstance(item, pl.Series) and str(item.dtype) in _SERIES_TYPES:
            return {"series": [item.name, str(item.dtype), self.node(tuple(item), depth + 1)]}
        if isinstance(item, pl.DataFrame):
            return {"frame": self.node(tuple(item.get_columns()), depth + 1)}
        if callable(item) and getattr(item, "__name__", "<").isidentifier():
            return {"function": self._name(item)}
        if callable(item):
            raise Unsavable("a function without a name; define it with def, and give it to load")
        raise Unsavable(f"a value of type {type(item).__name__}, which only pickle can store")

    def _record(self, item: Any, depth: int) -> dict[str, Any]:
        kind, fields = type(item), {}
        for field in dataclasses.fields(item):
            if not field.init:
                continue
            part = getattr(item, field.name)
            if field.metadata.get("by_reference") and not _is_plain(part):
                part = None
            try:
                fields[field.name] = self.node(part, depth + 1)
            except Unsavable as error:
                error.place.insert(0, field.name)
                raise
        if entry := schema.entry_of(kind):
            return {"record": [entry.saved_name, schema.saved_fields(kind, fields)]}
        return {"user_record": [self._name(kind), fields]}

    def _name(self, item: Any) -> str:
        name: str = item.__name__
        if not self._by_name or self._named.setdefault(name, item) is not item:
            raise Unsavable(f"two different functions or classes named {name}")
        return name

    def _tensor(self, array: NDArray[Any]) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = np.require(array, array.dtype.newbyteorder("<"), "C")
        return name

    def _texts(self, texts: Any) -> list[str]:
        content = np.frombuffer("".join(texts).encode("utf-8", "surrogatepass"), np.uint8)
        return [self._tensor(content), self._tensor(np.array([*map(len, texts)], np.int64))]


def _is_plain(item: Any) -> bool:
    try:
        Encoder(by_name=False).node(item)
    except Unsavable:
        return False
    return True


class Lacking(ValueError):
    """The file is sound, but names something that only the user can give."""


class Decoder:
    """Builds the parts in order. A file that does not fit may raise any `Exception`."""

    def __init__(
        self,
        tensors: dict[str, NDArray[Any]],
        given: Mapping[str, Any],
        finish: Callable[[Any], Any],
    ) -> None:
        self._tensors, self._given, self._finish = tensors, given, finish
        self._parts: list[tuple[Any, int, int]] = []
        self._deepest = self._count = 0

    def value(self, parts: list[Any], root: Any) -> Any:
        for part in parts:
            self._deepest, self._count = 0, 1
            ((tag, content),) = part.items()
            self._parts.append((self._part(tag, content), self._deepest, self._count))
        self._count = 0
        return self._node(root, 0)

    def _node(self, node: Any, depth: int) -> Any:
        self._reach(depth)
        if isinstance(node, list):
            return tuple(self._node(part, depth + 1) for part in node)
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag == "part" and 0 <= content < len(self._parts):
            item, deepest, count = self._parts[content]
            self._reach(depth + deepest, count)
            return item
        if tag in _COLLECTIONS and isinstance(content, list):
            return _COLLECTIONS[tag](self._node(content, depth))
        if tag in _MAPPINGS and isinstance(content, list):
            return _MAPPINGS[tag](dict(self._node(content, depth)))
        if tag in _TIMES:
            return _TIMES[tag].fromisoformat(content)
        if tag == "range" and len(span := range(*content)) <= MOST_PARTS:
            return span
        if tag == "float":
            return float(content)
        raise ValueError(f"cannot read {node!r:.60}")

    def _reach(self, depth: int, count: int = 0) -> None:
        self._deepest, self._count = max(self._deepest, depth), self._count + count
        if depth > DEEPEST or self._count > MOST_PARTS:
            raise ValueError(f"it is past the limits of {DEEPEST} levels and {MOST_PARTS:,} parts")

    def _part(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "record", [str(name), dict(fields)]:
                return self._record(schema.kind_named(name), fields)
            case "user_record", [str(name), dict(fields)]:
                kind = self._users(name, "classes")
                if isinstance(kind, type) and issubclass(kind, Value):
                    return self._record(kind, fields)
            case "function", str(name):
                return self._users(name, "functions")
            case "array", str(name):
                return frozen(self._tensor(name))
            case "dense", str(name):
                return Matrix.dense(self._tensor(name))
            case "sparse", [int(width), *names]:
                return Matrix.sparse(width, *map(self._tensor, names))
            case "texts", list(names):
                return self._texts(*names)
            case "text_array", list(names):
                texts = self._texts(*names)
                lengths = [len(text) for text in texts] or [0]
                if max(lengths) * len(texts) <= 2**26 + 64 * (len(texts) + sum(lengths)):
                    return frozen(np.array(texts, f"U{max(*lengths, 1)}"))
            case "series", [str(name), str(dtype), values] if dtype in _SERIES_TYPES:
                return pl.Series(name, self._node(values, 1), getattr(pl, dtype))
            case "frame", list(columns):
                series = self._node(columns, 1)
                if all(isinstance(column, pl.Series) for column in series):
                    return pl.DataFrame(list(series))
        raise ValueError(f"cannot read the part {tag!r:.40}: {content!r:.60}")

    def _record(self, kind: type, fields: dict[str, Any]) -> Any:
        saved = {name: self._node(node, 1) for name, node in fields.items()}
        return self._finish(schema.built(kind, saved))

    def _users(self, name: str, keyword: str) -> Any:
        if name not in self._given:
            raise Lacking(
                f"it uses your own {name!r:.60}, and a file holds no code; "
                f"give it again, as in load(path, {keyword}=[...])"
            )
        return self._given[name]

    def _tensor(self, name: str) -> Any:
        # Each is used once, so that a small file cannot ask for many copies.
        tensor = self._tensors.pop(name)
        if max(tensor.shape, default=0) >= (_LONGEST_SIDE if tensor.size else MOST_PARTS):
            raise ValueError(f"an array of shape {tensor.shape} is past the limit")
        return tensor

    def _texts(self, content: str, lengths: str) -> tuple[str, ...]:
        text = self._tensor(content).tobytes().decode("utf-8", "surrogatepass")
        sizes = self._tensor(lengths).tolist()
        if min(sizes, default=0) < 0 or sum(sizes) != len(text):
            raise ValueError("the lengths of its texts do not add up")
        ends = np.cumsum(sizes).tolist()
        return tuple(text[end - size : end] for end, size in zip(ends, sizes, strict=True))
