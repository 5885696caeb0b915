"""pandas, Arrow, numpy and Python columns as polars' own."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from kernml import forks
from kernml.checks import listed
from kernml.codes import by_bits
from kernml.data.spellings import spelled

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
Typed: TypeAlias = dict[str, tuple[str, ...]]
"""For a column of text, by its name, the categories that came as something else."""

_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__")
_FEW_ROWS = 500
_NULL_TYPES = ("NAType", "NaTType", "MaskedConstant")
_ARFF_NULL = b"?"
"""scipy's `loadarff` gives text as bytes, and leaves its missing values so."""


@dataclass(frozen=True)
class Imported:
    """A frame, and what its source knew that polars does not hold."""

    frame: Frame
    typed: Typed = field(default_factory=dict)
    index: tuple[str, ...] = ()
    """The columns that were pandas' row labels."""
    numbers: dict[int, int] = field(default_factory=dict)
    """The position of each column that a whole number labelled."""

    def meant(self, given: Any, role: str) -> Any:
        """A column as the user gave it, where a number may be a label as well as a position."""
        if not isinstance(given, int | np.integer) or int(given) not in self.numbers:
            return given
        names, number = self.frame.collect_schema().names(), int(given)
        if -len(names) <= number < len(names) and names[number] != str(number):
            raise ValueError(
                f"dataset: {role} is {number}, which is one column's label and another's position; "
                f"give {str(number)!r} for the label, or {names[number]!r} for the position"
            )
        return str(number)


def imported(x: Any) -> Imported | None:
    """`x` as a polars frame, or None if it is no kind of frame."""
    if isinstance(x, pl.LazyFrame):
        forks.require_polars("dataset")
    if isinstance(x, pl.DataFrame | pl.LazyFrame):
        return _with_index(x)
    if isinstance(x, pl.Series):
        return Imported(x.struct.unnest() if x.dtype == pl.Struct else x.to_frame())
    if is_pandas(x):
        return _with_numbers(sys.modules["pandas"].DataFrame(x))
    if fields := getattr(getattr(x, "dtype", None), "names", None):
        return of_columns((name, np.atleast_1d(x[name])) for name in fields)
    if hasattr(x, "__arrow_c_stream__"):
        forks.require_polars("dataset")
        notes = getattr(getattr(x, "schema", None), "pandas_metadata", None) or {}
        return _with_index(pl.DataFrame(x), notes.get("index_columns", ()))
    if isinstance(x, Mapping) and x and all(map(_is_column, x.values())):
        if len(lengths := {len(column) for column in x.values()}) > 1:
            raise ValueError(f"dataset: the columns differ in length: {listed(sorted(lengths))}")
        require_one_order({f"the column {name!r}": it for name, it in x.items()}, "dataset")
        return _with_numbers(x)
    return None


def is_pandas(x: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(x, (pandas.DataFrame, pandas.Series))


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes)


def _with_index(frame: Frame, named: Iterable[Any] = ()) -> Imported:
    names = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
    index = tuple(name for name in names if name in named or _UNNAMED_INDEX.fullmatch(name))
    return Imported(frame, index=index)


def _with_numbers(columns: Any) -> Imported:
    whole = {int(it): at for at, it in enumerate(columns) if isinstance(it, int | np.integer)}
    return replace(of_columns(columns.items()), numbers=whole)


def of_columns(columns: Iterable[tuple[Any, Any]]) -> Imported:
    typed: Typed = {}
    series = [series_of(str(name), values, typed) for name, values in columns]
    require_distinct([column.name for column in series])
    return replace(_with_index(pl.DataFrame(series)), typed=typed)


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"dataset: more than one column is named {listed(twice)}")


def series_of(name: str, values: Any, typed: Typed) -> pl.Series:
    """A column from any sequence. Numbers among text become text, and are noted in `typed`."""
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values, typed)
    if hasattr(values, "isna"):
        return _from_pandas(name, values, typed)
    if isinstance(values, list | tuple):
        return _from_objects(name, values, typed)
    return pl.Series(name, values)


def _from_numpy(name: str, values: Any, typed: Typed, nan_to_null: bool = False) -> pl.Series:
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray) or kind not in "biufmM":
        return _from_objects(name, values.tolist(), typed)
    if kind in "mM" and np.datetime_data(values.dtype) not in (("ms", 1), ("us", 1), ("ns", 1)):
        is_date = kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D")
        values = values.astype(f"{kind}8[{'D' if is_date else 'ms'}]")
    own_type = np.float64 if kind == "f" else values.dtype.newbyteorder("=")
    return pl.Series(name, np.require(values, own_type, ["C", "A"]), nan_to_null=nan_to_null)


def _from_pandas(name: str, column: Any, typed: Typed) -> pl.Series:
    # polars' own conversion needs pyarrow, which pandas does not.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM":
        return _from_numpy(name, np.asarray(column), typed, nan_to_null=True)
    if column.dtype.name == "category":
        coded = getattr(column, "cat", column)
        texts = _as_text(name, [*map(plain, coded.categories.tolist()), None], typed)
        return nameless(texts).gather(np.asarray(coded.codes, np.int64) % len(texts)).alias(name)
    values = column.to_numpy(object, copy=True)
    values[np.asarray(column.isna())] = None
    return _from_objects(name, values.tolist(), typed)


def is_null_type(kind: type) -> bool:
    """Whether this is the type of pandas' or numpy's own mark for a missing value."""
    return kind.__name__ in _NULL_TYPES


def needs_plain(kind: type) -> bool:
    """Whether labels of this type are of no use until `plain` has converted them."""
    return kind is bytes or is_null_type(kind) or _is_interval(kind)


def _is_interval(kind: type) -> bool:
    return kind is getattr(sys.modules.get("pandas"), "Interval", None)


def plain(item: Any) -> Any:
    """A cell as Python's own type: None if it is missing, and text for UTF-8 bytes or a bin."""
    if is_null_type(type(item)):
        return None
    if _is_interval(type(item)):
        return str(item)
    if isinstance(item, np.datetime64 | np.timedelta64):
        item = item.astype(f"{item.dtype.kind}8[us]") if "ns" in item.dtype.name else item
    if isinstance(item, np.generic | np.ndarray):
        item = item.tolist()
    if isinstance(item, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return None if item == _ARFF_NULL else item.decode()
    return item


def decoded(series: pl.Series) -> pl.Series:
    """A column of bytes as text, if it is UTF-8."""
    if series.dtype != pl.Binary:
        return series
    items = [*map(plain, series.to_list())]
    return series if bytes in map(type, items) else pl.Series(series.name, items, pl.String)


def nameless(series: pl.Series) -> pl.Series:
    """Most of a Series' methods take a name such as "^a$" for a pattern, and fail."""
    return series.alias("")


def as_codes(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A number for each row, and the different texts that those stand for."""
    if isinstance(text.dtype, pl.Enum) and len(levels := text.dtype.categories) < len(text):
        known = text.to_physical()
        if np.bincount(known.drop_nulls().to_numpy(), minlength=len(levels)).all():
            return known, levels.alias(text.name)
    if len(text) <= _FEW_ROWS:
        # Each of polars' calls below would take longer.
        items = text.to_list()
        numbers = {
            item: at for at, item in enumerate(dict.fromkeys(it for it in items if it is not None))
        }
        found = pl.Series(text.name, [*map(numbers.get, items)], pl.Int64)
        return found, pl.Series(text.name, [*numbers], pl.String)
    text = text.cast(pl.String)
    if forks.polars_has_threads():
        # Numbering the hashes and checking the outcome is several times quicker than a cast.
        firsts, codes = by_bits(text.hash().to_numpy())
        levels, rows = text.gather(firsts), pl.Series(text.name, codes)
        if levels.gather(rows).equals(text):
            if not levels.has_nulls():
                return rows, levels
            is_known = levels.is_not_null()
            places = (is_known.cum_sum() - 1).scatter((~is_known).arg_true(), None)
            return places.gather(rows), levels.drop_nulls()
    levels = text.unique(maintain_order=True).drop_nulls()
    if len(levels) == len(text):
        return pl.Series(np.arange(len(text))), levels
    return text.cast(pl.Enum(levels), strict=False).to_physical(), levels


def _from_objects(name: str, values: Any, typed: Typed) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {str, int, float, bool}:
        values = [*map(plain, values)]
        kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return pl.Series(name, values, pl.String)
    if str in kinds:
        return _as_text(name, values, typed)
    numbers = all(issubclass(kind, Real | Decimal) for kind in kinds)
    if numbers and (len(kinds) > 1 or not kinds <= {int, bool, Decimal}) and kinds != {int, bool}:
        return pl.Series(name, [None if it is None else float(it) for it in values], pl.Float64)
    if float in kinds:
        values = [None if isinstance(it, float) and it != it else it for it in values]
        kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= {list, tuple} and (lists := _as_lists(name, values)) is not None:
        return lists
    # Unless it is strict, polars makes a null of whatever does not suit its guess.
    for strict in (True, False):
        with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            series = pl.Series(name, values, strict=strict)
            if series.null_count() == sum(item is None for item in values):
                return series
    if numbers:
        return _as_text(name, values, typed)
    return pl.Series(name, values, pl.Object)


def _as_lists(name: str, values: list[Any]) -> pl.Series | None:
    """Lists that mix integers and floats, which polars would round if an integer came first."""
    kinds = set().union(*(map(type, row or ()) for row in values)) - {type(None)}
    if len(kinds) < 2 or not all(issubclass(kind, Real) for kind in kinds):
        return None
    if all(issubclass(kind, Integral) for kind in kinds):
        return None
    rows = [row and [None if it is None else float(it) for it in row] for row in values]
    return pl.Series(name, rows, pl.List(pl.Float64))


def _as_text(name: str, values: list[Any], typed: Typed) -> pl.Series:
    texts = [None if it is None or it != it else spelled(it) for it in values]
    if others := {*texts} - {it for it in values if isinstance(it, str)} - {None}:
        typed[name] = tuple(sorted(map(str, others)))
    return pl.Series(name, texts, pl.String)


def require_one_order(parts: Mapping[str, Any], who: str, ids: Any = None) -> None:
    """Refuses pandas objects whose rows have the same labels as another's, or as `ids`, in
    another order. pandas would join them by label, and anything else by position."""
    if "pandas" not in sys.modules:
        return
    indexes = [(name, part.index) for name, part in parts.items() if is_pandas(part)]
    if indexes and ids is not None:
        indexes.insert(0, ("the dataset's ids", sys.modules["pandas"].Index(ids)))
    for at, (name, index) in enumerate(indexes):
        for other, labels in indexes[:at]:
            if len(index) == len(labels) and not index.equals(labels) and {*index} == {*labels}:
                raise ValueError(
                    f"{who}: {name} has the same row labels as {other}, in another order; line "
                    "them up with .loc[frame.index] to join by label, or give .to_numpy() to join "
                    "by position"
                )
