"""polars, pandas and Arrow frames as a dataset's rows."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from kernml._core.storage import Matrix
from kernml.data.meeting import listed
from kernml.data.rows import Rows
from kernml.data.table import with_levels
from kernml.data.vectors import NULL, Columns, Features, Vectors, copy_threads
from kernml.values import Floats

Frame = pl.DataFrame | pl.LazyFrame


def as_frame(x: Any) -> Frame | None:
    """`x` as a polars frame, or None if it is no kind of frame."""
    if isinstance(x, Frame):
        return x
    if isinstance(x, pl.Series):
        return x.struct.unnest() if x.dtype == pl.Struct else x.to_frame()
    if (pandas := sys.modules.get("pandas")) and isinstance(x, pandas.DataFrame | pandas.Series):
        columns = [_from_pandas(str(name), it) for name, it in pandas.DataFrame(x).items()]
        named_features([column.name for column in columns])
        return pl.DataFrame(columns)
    if hasattr(x, "__arrow_c_stream__") or getattr(getattr(x, "dtype", None), "names", None):
        return pl.DataFrame(x)
    if isinstance(x, Mapping) and x and all(map(_is_column, x.values())):
        if len(lengths := {len(column) for column in x.values()}) > 1:
            raise ValueError(f"dataset: the columns differ in length: {listed(sorted(lengths))}")
        return pl.DataFrame([series_of(str(name), column) for name, column in x.items()])
    return None


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str)


def _from_pandas(name: str, column: Any) -> pl.Series:
    # polars' own conversion needs pyarrow, which pandas does not.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return pl.Series(name, column.to_numpy(copy=True), nan_to_null=True)
    values = column.to_numpy(object, copy=True)
    values[column.isna().to_numpy()] = None
    series = series_of(name, values.tolist())
    return series.cast(pl.String) if column.dtype.name == "category" else series


def series_of(name: str, values: Any) -> pl.Series:
    """A column from Python values. Numbers among text become text."""
    if not isinstance(values, list | tuple):
        if isinstance(values, np.ndarray) and values.dtype == object:
            return series_of(name, values.tolist())
        return _from_pandas(name, values) if hasattr(values, "isna") else pl.Series(name, values)
    values = [
        item.tolist() if isinstance(item, np.generic | np.ndarray) else item for item in values
    ]
    kinds = set(map(type, values)) - {type(None)}
    if float in kinds and all(issubclass(kind, Real) for kind in kinds):
        return pl.Series(name, [None if it is None else float(it) for it in values], pl.Float64)
    if str in kinds:
        return pl.Series(name, [None if it is None or it != it else str(it) for it in values])
    return pl.Series(name, values, strict=False)


def named_features(names: Sequence[str]) -> Features:
    if len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"dataset: more than one column is named {listed(twice)}")
    return Features(width=len(names), names=tuple(names))


def split(frame: Frame, features: Any, columns: dict[str, Any]) -> tuple[Rows, dict[str, Any]]:
    """The frame's features as rows, and `columns` with the values of those that it holds."""
    names = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
    roles: dict[str, pl.Expr] = {}
    used: dict[str, str] = {}
    for role, given in columns.items():
        if isinstance(given, str | int | np.integer):
            given = pl.col(_exact(column_name(names, given, role)))
        if isinstance(given, pl.Expr):
            roles[role] = given
            used |= dict.fromkeys(given.meta.root_names() or _selected(frame, given), role)
    views = features if isinstance(features, Mapping) else {"": features}
    chosen = {view: _chosen(frame, names, it, used) for view, it in views.items()}
    if isinstance(frame, pl.LazyFrame):
        needed = set(used).union(*chosen.values())
        frame = frame.select([_exact(name) for name in names if name in needed]).collect()
    columns = columns | {role: frame.select(expression) for role, expression in roles.items()}
    parts = tuple(columns_of([*map(frame.get_column, it)], frame.height) for it in chosen.values())
    if not isinstance(features, Mapping):
        return parts[0], columns
    from kernml.data.views import Views

    return Views(names=tuple(chosen), parts=parts), columns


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


def _selected(frame: Frame, selector: pl.Expr) -> list[str]:
    return frame.lazy().select(selector).collect_schema().names()


def _chosen(frame: Frame, names: list[str], features: Any, used: Mapping[str, str]) -> list[str]:
    known, chosen = set(names), []
    if features is None:
        chosen = [name for name in names if name not in used]
    else:
        single = isinstance(features, str | pl.Expr) or not isinstance(features, Iterable)
        for item in [features] if single else features:
            if isinstance(item, pl.Expr):
                if not item.meta.is_column_selection():
                    raise TypeError(
                        f"dataset: features takes names or selectors, got {item}; "
                        "compute new columns with the frame's with_columns() first"
                    )
                chosen += [name for name in _selected(frame, item) if name not in used]
                continue
            name = item if item in known else column_name(names, item, "a feature")
            if used.get(name) == "target":
                raise ValueError(f"dataset: the column {name!r} is both the target and a feature")
            chosen.append(name)
    if not chosen:
        raise ValueError(f"dataset: no column is left as a feature; there are {listed(names)}")
    return list(dict.fromkeys(chosen))


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))


def columns_of(columns: Sequence[pl.Series], height: int) -> Columns:
    """Vectors, or a table if a column is not numbers. An Array column `e` is `e[0]`, `e[1]`..."""
    names: list[str] = []
    blocks: list[Floats] = []
    levels: list[pl.Series | None] = []
    for series in columns:
        dtype = series.dtype
        if not dtype.is_float() and (block := _embedding(series)) is not None:
            names += [f"{series.name}[{at}]" for at in range(len(block))]
            levels += [None] * len(block)
            blocks.append(block)
            continue
        coded, meanings = (series, None) if _is_number(dtype) else _coded(series)
        names.append(series.name)
        levels.append(meanings)
        blocks.append(_numbers(coded)[None])
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks or [np.empty((0, height))])
    matrix = Matrix.dense(values.T, copy_threads(values.size))
    return with_levels(Vectors(matrix=matrix, features=named_features(names)), levels)


def _numbers(series: pl.Series) -> Floats:
    values = (series if series.dtype == pl.Float64 else series.cast(pl.Float64)).to_numpy()
    return np.where(series.is_null().to_numpy(), NULL, values) if series.has_nulls() else values


def _embedding(series: pl.Series) -> Floats | None:
    """Features by rows, if every row is the same number of numbers."""
    if isinstance(series.dtype, pl.List) and _is_number(series.dtype.inner):
        lengths = series.list.len().drop_nulls().unique()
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
        return present.T
    values = np.full((len(series), width), NULL)
    values[series.is_not_null().to_numpy()] = present
    return values.T


def _coded(series: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's position in a series of the values, and that series."""
    if series.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = series.cast(pl.String)
        levels = text.drop_nulls().unique().sort()
        return text.cast(pl.Enum(levels)).to_physical(), levels
    rows = pl.Series(np.arange(len(series)))
    levels = series.gather(rows)
    return rows.scatter(series.is_null().arg_true(), None) if series.has_nulls() else rows, levels
