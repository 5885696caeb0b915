"""A strategy for tables as people have them. It shrinks towards one column of numbers."""

import datetime
from typing import Any

import polars as pl
from hypothesis import strategies as st

import kernml as km
from kernml.testing.strategies import Target, datasets

_VALUES: tuple[tuple[Any, ...], ...] = (
    (0.0, 1.5, -2.0, 0.25),
    ("red", "green", "Red", "dark, blue"),
    (True, False),
    (1, 2, 3, 10),
    ("01", "2A", "2B", "007"),
    ("1", "2", "3+", "-1"),
    ("1", "01", "1.0", "x"),
    ("1.10", "1.2", "1e3", "1.1", "1.2.1"),
    ("true", "false", "unknown"),
    ("TRUE", "0", "maybe", "1"),
    ("2020-01-31", "2021-12-01", "never"),
    ("31/12/2020", "01/02/2020", "later"),
    ("12345678901234567890123", "12345678901234567890124", "none given"),
    ("NA", "DE", "None", "?", "nan"),
    ("inf", "Infinity", "é", " padded "),
)
_DATES: tuple[tuple[Any, ...], ...] = (
    (datetime.date(2020, 1, 31), datetime.date(2020, 2, 1), datetime.date(1999, 12, 31)),
    (datetime.datetime(2020, 1, 31), datetime.datetime(2020, 1, 31, 12, 30, 5)),
)
_NULL_EVERY = 4


@st.composite
def tables(
    draw: st.DrawFn,
    /,
    task: Target = "classification",
    *,
    max_columns: int = 3,
    nulls: bool = True,
    dates: bool = True,
    **options: Any,
) -> km.Dataset:
    """Small datasets from frames: the numbers of `datasets(task, **options)`, named `x0`, `x1`...,
    then up to `max_columns` raw columns `c0`, `c1`...

    Those hold numbers, Booleans, dates or categories, many of which look like one of the others.
    With `nulls` any of their cells may be null.
    """
    data = draw(datasets(task, **{"max_features": options.get("min_features", 1), **options}))
    columns = [pl.Series(f"x{at}", values) for at, values in enumerate(data.to_numpy().T)]
    kinds = st.sampled_from(_VALUES + _DATES * dates)
    column = st.tuples(kinds, st.binary(min_size=len(data), max_size=len(data)), st.booleans())
    for at, (values, codes, gaps) in enumerate(draw(st.lists(column, max_size=max_columns))):
        cells = [
            None
            if nulls and gaps and code % _NULL_EVERY == 1
            else values[(row + code // _NULL_EVERY) % len(values)]
            for row, code in enumerate(codes)
        ]
        columns.append(pl.Series(f"c{at}", cells, pl.Series(values).dtype))
    return data.with_rows(km.dataset(pl.DataFrame(columns)).rows)


def behind_encoders(spec: Any, data: km.Dataset, impute_first: bool = True) -> Any:
    """`spec` in a chain that makes numbers of a raw table. Dates are categories to it."""
    dated = [name for name, kind in data.rows.to_frame().schema.items() if kind.is_temporal()]
    steps: list[Any] = [km.Impute(), km.OneHot(columns=(*dated,))]
    return km.chain(*(steps if impute_first else steps[::-1]), spec)
