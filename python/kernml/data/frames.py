"""A frame's columns as a dataset's features, target and other parts."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernml import forks
from kernml._core.storage import Matrix
from kernml.checks import listed
from kernml.data.copies import copied_columns
from kernml.data.foreign import Frame, Imported, as_codes, decoded, nameless, require_distinct
from kernml.data.provenance import Provenance
from kernml.data.rows import Rows
from kernml.data.table import with_levels
from kernml.data.vectors import NULL, Columns, Features, Vectors
from kernml.data.views import Views
from kernml.run import checkpoint, current_run, in_threads
from kernml.values import FrozenMap

_PARALLEL_VALUES = 1 << 19
_BLOCK_ROWS, _BLOCK_VALUES = 1 << 13, 1 << 22
"""A block has at least this many of each, which repays the calls for each column."""
_VIEWED: set[type] = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8}
_VIEWED |= {pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8}
READ_IN_PLACE = {*_VIEWED, pl.Boolean}
_CONVERTED = READ_IN_PLACE - {pl.Float64} | {pl.Categorical, pl.Enum, pl.Decimal}


def named_features(names: Sequence[str]) -> Features:
    require_distinct(names)
    return Features(width=len(names), names=tuple(names))


def split(source: Imported, features: Any, columns: dict[str, Any]) -> tuple[Rows, dict[str, Any]]:
    """The frame's features as rows, and `columns` with the values of those that it holds."""
    frame = source.frame
    names = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
    roles: dict[str, str | pl.Expr] = {}
    if _are_names(targets := columns.get("target"), names, frame):
        columns = columns | {"target": pl.col([*map(_exact, targets)])}  # type: ignore[arg-type]
    used = dict.fromkeys(source.index, "index")
    for role, given in columns.items():
        if isinstance(given, str | int | np.integer):
            roles[role] = name = column_name(names, source.meant(given, role), role)
            used[name] = role
        elif isinstance(given, pl.Expr):
            roles[role] = given
            used |= dict.fromkeys(given.meta.root_names() or selected(frame, given), role)
    views = features if isinstance(features, Mapping) else {"": features}
    views = {view: _as_list(it, source) for view, it in views.items()}
    chosen = {view: _chosen(frame, names, it, used) for view, it in views.items()}
    if isinstance(frame, pl.LazyFrame):
        needed = set(used).union(*chosen.values())
        query = frame.select([_exact(name) for name in names if name in needed])
        (frame,) = in_threads(pl.LazyFrame.collect, [query])
    as_values = {role: it for role, it in columns.items() if it is not None and role not in roles}
    free = [column for column in frame if column.name not in used] if as_values else []
    if copies := copied_columns(free, as_values):
        used |= copies
        chosen = {view: _chosen(source.frame, names, it, used) for view, it in views.items()}
    columns = columns | {role: _evaluated(frame, it) for role, it in roles.items()}
    if columns.get("ids") is None and (index := [it for it in used if used[it] == "index"]):
        columns["ids"] = _as_ids([*map(frame.get_column, index)])
    parts = tuple(
        columns_of([*map(frame.get_column, it)], frame.height, source.typed)
        for it in chosen.values()
    )
    if not isinstance(features, Mapping):
        return parts[0], columns
    return Views(names=tuple(chosen), parts=parts), columns


def _are_names(target: Any, names: Sequence[str], frame: Frame) -> bool:
    """Whether a list is the names of several targets, and not a label for each row."""
    if not (
        isinstance(target, list | tuple) and target and all(type(it) is str for it in target[:1000])
    ):
        return False
    could_be_labels = isinstance(frame, pl.DataFrame) and len(target) == frame.height
    if len(set(target)) < len(target) or (could_be_labels and not set(target) <= set(names)):
        return False
    if not could_be_labels and not set(target).isdisjoint(names):
        for name in target:
            column_name(names, name, "a target")
    return set(target) <= set(names)


def _evaluated(frame: pl.DataFrame, column: str | pl.Expr) -> pl.Series | pl.DataFrame:
    if isinstance(column, str):
        return frame.get_column(column)
    forks.require_polars("dataset")
    return frame.select(column)


def _as_ids(index: list[pl.Series]) -> Any:
    if len(index) == 1:
        return index[0]
    return ["/".join(map(str, parts)) for parts in zip(*index, strict=True)]


def _as_list(features: Any, source: Imported) -> list[Any] | None:
    if features is None:
        return None
    single = isinstance(features, str | pl.Expr) or not isinstance(features, Iterable)
    return [source.meant(item, "a feature") for item in ([features] if single else features)]


def _exact(name: str) -> str:
    # polars reads "*" and "^...$" as patterns.
    pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return f"^{pl.escape_regex(name)}$" if pattern else name


def column_name(names: Sequence[str], given: Any, role: str, who: str = "dataset") -> str:
    """The column that a name or a position means."""
    if isinstance(given, str) and given in names:
        return given
    if type(given) is not bool and isinstance(given, int | np.integer):
        if -len(names) <= given < len(names):
            return names[int(given)]
        raise ValueError(f"{who}: {role} is column {given}, but there are {len(names)} columns")
    import difflib

    folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(str(given).casefold(), folded, 1)
    hint = f"did you mean {folded[near[0]]!r}?" if near else f"there are {listed(names, 12)}"
    raise ValueError(f"{who}: there is no column {given!r}, given as {role}; {hint}")


def selected(frame: Frame, selector: pl.Expr, who: str = "dataset") -> list[str]:
    try:
        return frame.lazy().select(selector).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError as error:
        raise ValueError(
            f"{who}: {selector} names no column: {str(error).splitlines()[0]}"
        ) from None


def _chosen(frame: Frame, names: list[str], features: Any, used: Mapping[str, str]) -> list[str]:
    known, chosen = set(names), []
    if features is None:
        chosen = [name for name in names if name not in used]
    else:
        for item in features:
            if isinstance(item, pl.Expr):
                if not item.meta.is_column_selection():
                    raise TypeError(
                        f"dataset: features takes names or selectors, got {item}; "
                        "compute new columns with the frame's with_columns() first"
                    )
                chosen += [name for name in selected(frame, item) if name not in used]
                continue
            name = item if item in known else column_name(names, item, "a feature")
            if used.get(name) == "target":
                raise ValueError(f"dataset: the column {name!r} is both the target and a feature")
            chosen.append(name)
    if not chosen:
        raise ValueError(f"dataset: no column is left as a feature; there are {listed(names)}")
    return list(dict.fromkeys(chosen))


def _is_number(dtype: Any) -> bool:
    return type(dtype) in READ_IN_PLACE or bool(
        dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
    )


def columns_of(
    columns: Sequence[pl.Series], height: int, typed: Mapping[str, tuple[str, ...]] = FrozenMap()
) -> Columns:
    """Vectors, or a table if a column is not numbers. An Array column `e` is `e[0]`, `e[1]`...
    `typed` has, by a column's name, its categories that did not come as text."""
    names: list[str] = []
    levels: list[pl.Series | None] = []
    embeddings: dict[str, int] = {}
    is_long = height * len(columns) >= _PARALLEL_VALUES
    if is_long and not all(_is_number(series.dtype) for series in columns):
        encoded = in_threads(_encoded, columns, current_run().threads)
    else:
        encoded = [*map(_encoded, columns)]
    for series, (part, meanings) in zip(columns, encoded, strict=True):
        if isinstance(part, pl.Series):
            names.append(series.name)
        else:
            names += [f"{series.name}[{at}]" for at in range(part.shape[1])]
            embeddings[series.name] = part.shape[1]
        levels += [meanings] * (len(names) - len(levels))
    parts = [part for part, _ in encoded]
    blocks, is_f32 = blocks_of(parts, height, len(names)), all(map(_is_f32, parts))
    matrix = Matrix.from_blocks(height, len(names), blocks, is_f32)
    features = replace(named_features(names), embeddings=FrozenMap(embeddings))
    rows = Vectors(matrix=matrix, features=features)
    marks = {at: typed[name] for at, name in enumerate(names) if name in typed}
    types = {it.name: kind.__name__ for it in columns if (kind := type(it.dtype)) in _CONVERTED}
    if marks or types:
        rows = replace(rows, provenance=Provenance(typed=FrozenMap(marks), types=FrozenMap(types)))
    return with_levels(rows, levels)


def readable(array: NDArray[Any]) -> NDArray[Any]:
    """Numbers in a type that the core reads: the array itself, unless its type is a rare one."""
    kind = array.dtype
    if kind.kind == "b":
        return array.view(np.uint8)
    if kind.isnative and kind.char not in "eg":
        return array
    return array.astype(np.float32 if kind.char in "ef" else np.float64)


def _is_f32(part: pl.Series | NDArray[Any]) -> bool:
    if isinstance(part, pl.Series):
        return type(part.dtype) is pl.Float32 and not part.has_nulls()
    return bool(part.dtype == np.float32)


def blocks_of(
    parts: Sequence[pl.Series | NDArray[Any]], height: int, width: int
) -> Iterator[list[NDArray[Any]]]:
    """The rows, some at a time, as arrays side by side. Most columns need no copy for that."""
    size = max(_BLOCK_VALUES // max(width, 1), _BLOCK_ROWS)
    lengths = (height > size and _chunk_lengths(parts)) or [size] * -(-height // size)
    for start, length in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False):
        checkpoint()
        pieces = parts if length >= height else [part[start : start + length] for part in parts]
        yield [_numbers(it)[:, None] if isinstance(it, pl.Series) else it for it in pieces]


def _chunk_lengths(parts: Sequence[pl.Series | NDArray[Any]]) -> list[int] | None:
    """Those that all columns share, if the chunks are long and can be read where they lie."""
    series = [part for part in parts if isinstance(part, pl.Series)]
    if not series or any(it.has_nulls() or type(it.dtype) not in _VIEWED for it in series):
        return None
    first, *others = (it.chunk_lengths() for it in series)
    are_long = len(first) * _BLOCK_ROWS <= 4 * sum(first)
    return first if are_long and all(it == first for it in others) else None


def _numbers(series: pl.Series) -> NDArray[Any]:
    if series.has_nulls():
        return np.where(series.is_null().to_numpy(), NULL, series.cast(pl.Float64).to_numpy())
    if type(series.dtype) in _VIEWED:
        return series.to_numpy()
    return readable((series if series.dtype == pl.Boolean else series.cast(pl.Float64)).to_numpy())


def _embedding(series: pl.Series) -> NDArray[Any] | None:
    """Rows by features, if every row is the same number of numbers."""
    if isinstance(series.dtype, pl.List) and _is_number(series.dtype.inner):
        lengths = np.unique(series.list.len().drop_nulls().to_numpy()).tolist()
        if len(lengths) == 1 and lengths[0]:
            series = series.list.to_array(lengths[0])
    if not isinstance(series.dtype, pl.Array):
        return None
    width, flat = int(np.prod(series.dtype.shape)), series.drop_nulls()
    while isinstance(flat.dtype, pl.Array):
        flat = flat.arr.explode()
    if not _is_number(flat.dtype):
        return None
    count = len(series) - series.null_count()
    present = _numbers(flat)[: count * width].reshape(count, width)
    if not series.has_nulls():
        return present
    values = np.full((len(series), width), NULL)
    values[series.is_not_null().to_numpy()] = present
    return values


def _encoded(series: pl.Series) -> tuple[pl.Series | NDArray[Any], pl.Series | None]:
    """A column as numbers, or an embedding's features; and what the numbers stand for, if codes."""
    if type(dtype := series.dtype) in _VIEWED and not series.has_nulls():
        return series, None
    series = nameless(series)
    if _is_number(dtype):
        return series, None
    if dtype.is_nested() and (block := _embedding(series)) is not None:
        return block, None
    if (series := decoded(series)).dtype in (pl.String, pl.Categorical, pl.Enum):
        return as_codes(series)
    rows = pl.Series(np.arange(len(series)))
    levels = series.gather(rows)
    return rows.scatter(series.is_null().arg_true(), None) if series.has_nulls() else rows, levels
