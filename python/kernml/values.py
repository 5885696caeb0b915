"""The frozen values that everything in kernml is made of."""

import dataclasses
import functools
import html
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeAlias, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from kernml import schema
from kernml._core import require_memory
from kernml.habits import KEYWORDS

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Label: TypeAlias = bool | int | float | str

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V", covariant=True)
A = TypeVar("A", bound=NDArray[Any])

SURELY_FITS = 1 << 24
"""Bytes that are not worth asking the system about."""


def frozen(array: A) -> A:
    """The array over immutable bytes, since a plain read-only flag can be reset."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, bytes):
        return array
    if array.nbytes > SURELY_FITS:
        require_memory(array.nbytes, f"keeping an array of shape {array.shape}")
    return cast(A, np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape))


class prepared(Generic[T]):
    """What a value makes of its fields once, on first use. Unlike `functools.cached_property` it
    holds no lock, so two threads may both make it, but neither can block the other."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    def __get__(self, value: object, kind: type | None = None) -> T:
        if value is None:
            return cast(T, self)
        return cast(T, vars(value).setdefault(self._make.__name__, self._make(value)))


class FrozenMap(Mapping[K, V], Generic[K, V]):
    """An immutable mapping, hashable if its values are."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[K, V] | None = None) -> None:
        self._items: dict[K, V] = {key: _freeze(item) for key, item in (items or {}).items()}

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(_same(self[key], other[key]) for key in self)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (self._items,)


def _freeze(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return frozen(item)
    if isinstance(item, list):
        return tuple(_freeze(part) for part in item)
    if isinstance(item, dict):
        return FrozenMap(item)
    return item.item() if isinstance(item, np.generic) else item


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and np.array_equal(a, b, a.dtype.kind == b.dtype.kind == "f")
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or (a != a and b != b))


def _rebuild(kind: type | str, fields: dict[str, Any], version: int = 1) -> Any:
    """Every pickle of a record names this function, so it stays here under this name."""
    if version > schema.VERSION:
        raise ValueError(f"the pickle has format version {version}, from a newer kernml")
    return schema.built(schema.kind_named(kind) if isinstance(kind, str) else kind, fields)


@functools.cache
def _compared(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


class Value:
    """The base of `record` and `spec` classes.

    Building one freezes its fields (arrays become immutable, lists tuples, dicts `FrozenMap`s,
    numpy scalars Python's) and then calls `validate`. What a tuple holds is taken as it is.
    """

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name, item in fields.items():
            if isinstance(item, _MUTABLE):
                fields[name] = _freeze(item)
        self.validate()

    def validate(self) -> None:
        """Raises if the fields break a rule. It runs for loaded values too."""

    def fields(self) -> dict[str, Any]:
        """The arguments that build this value again."""
        declared = dataclasses.fields(cast(Any, self))
        return {field.name: getattr(self, field.name) for field in declared if field.init}

    def __eq__(self, other: object) -> bool:
        kind: Any = type(self)
        if type(other) is not kind:
            return NotImplemented
        if not dataclasses.is_dataclass(kind):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in _compared(kind))

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        if not dataclasses.is_dataclass(self):
            return super().__reduce_ex__(protocol)
        entry = schema.entry_of(kind := type(self))
        fields = schema.saved_fields(kind, cast(Value, self).fields())
        return _rebuild, (kind if entry is None else entry.saved_name, fields, schema.VERSION)

    def __repr__(self) -> str:
        """The call that builds this value, without the defaults."""
        if not dataclasses.is_dataclass(self):
            return f"{type(self).__name__}()"
        arguments = []
        for field in dataclasses.fields(self):
            item = getattr(self, field.name)
            if field.repr and not _same(item, default_of(field)):
                shown = f"<array {item.shape}>" if isinstance(item, np.ndarray) else repr(item)
                arguments.append(f"{field.name}={shown}" if field.kw_only else shown)
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


_MUTABLE = (np.ndarray, list, dict, np.generic)


def fields_of(value: object) -> dict[str, Any]:
    """A record's fields. Anything else has none."""
    return value.fields() if isinstance(value, Value) and dataclasses.is_dataclass(value) else {}


def walk(value: object, kind: type[T]) -> Iterator[T]:
    """What is a `kind` among `value` and all that it holds, in fields, tuples and mappings at any
    depth. What a record holds directly comes before what lies deeper in it."""

    def inside(holder: object) -> Iterator[T]:
        named = holder if isinstance(holder, FrozenMap) else fields_of(holder)
        items = holder if isinstance(holder, tuple) else named.values()
        yield from (item for item in items if isinstance(item, kind))
        for item in items:
            if isinstance(item, Value | tuple | FrozenMap):
                yield from inside(item)

    return inside((value,))


def default_of(field: dataclasses.Field[Any]) -> Any:
    make = field.default_factory
    return field.default if make is dataclasses.MISSING else make()


@dataclass_transform(
    frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,)
)
def record(kind: type[T]) -> type[T]:
    """Makes a `Value` subclass a frozen, keyword-only dataclass that compares by content.

    `field(kw_only=False)` takes a field by position; `field(compare=False)` suits timings.
    """
    return dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(kind)


@dataclass_transform(
    frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,)
)
def spec(kind: type[T]) -> type[T]:
    """A `record` that is also hashable, as kernels, learners and transforms are."""

    def content_hash(self: Any) -> int:
        kind: Any = type(self)
        return hash((kind, *(getattr(self, name) for name in _compared(kind))))

    kind.__hash__ = content_hash  # type: ignore[method-assign]
    build = vars(record(kind))["__init__"]
    absent = KEYWORDS.keys() - getattr(kind, "__dataclass_fields__")  # noqa: B009
    most = len(getattr(kind, "__match_args__", ()))

    @functools.wraps(build)
    def checked(self: Any, /, *positional: Any, **named: Any) -> None:
        if len(positional) > most:
            keywords = (f"{one.name}=" for one in dataclasses.fields(self) if one.kw_only)
            raise TypeError(
                f"{kind.__name__} takes {most or 'no'} argument{'s' * (most != 1)} by position, "
                f"got {len(positional)}; its keywords are {', '.join(keywords) or 'none'}"
            )
        if named and (habits := named.keys() & absent):
            name = min(habits)
            raise TypeError(f"{kind.__name__} has no keyword {name!r}; {KEYWORDS[name]}")
        build(self, *positional, **named)

    setattr(kind, "__init__", checked)  # noqa: B010
    return kind
