import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernml as km
from kernml.testing import tables

SUFFIXES = [".csv", ".tsv", ".parquet"]


def written(data, path):
    km.write(data, path)
    return km.read(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tables_survive_writing(tmp_path, suffix):
    frame = pl.DataFrame(
        {
            "target": [None, np.nan, np.inf],
            "code": ["1", "NA", None],
            "line\rend": ["\r\n", "a\r", "\n"],
            "day": [datetime.date(2020, 1, 1), None, None],
        }
    )
    tables = km.dataset(frame, target=[1, None, 2], weights=[1, 0.5, 0], groups=["a", "a", "b"])
    for data in (tables, km.dataset(np.eye(3)), km.dataset([[None], [1]])):
        km.write(data, tmp_path / f"data{suffix}")
        assert km.read(tmp_path / f"data{suffix}") == data


def test_parquet_keeps_attributes_and_takes_any_frame(tmp_path):
    frame = pl.DataFrame({"a": [1.5, 2, 3], "y": ["no", "yes", "no"]})
    data = km.dataset(frame, target="y", positive="no").with_attribute("size", [1, 2, 3])
    km.write(data, tmp_path / "data.parquet")
    assert km.read(tmp_path / "data.parquet") == data
    frame.write_parquet(tmp_path / "plain")
    assert km.read(tmp_path / "plain", target=-1) == km.dataset(frame, target="y")
    (tmp_path / "plain").write_bytes((tmp_path / "plain").read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated or damaged"):
        km.read(tmp_path / "plain")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "name", ["id", "ID", "id__", "row_weight", "row_group", "target", "target_", "Unnamed: 0"]
)
def test_a_feature_keeps_a_name_that_a_role_has(tmp_path, suffix, name):
    path, frame = tmp_path / f"data{suffix}", {name: [1, 2], "x": [3, 4]}
    parts = {"target": [0, 1], "ids": ["p", "q"], "weights": [1, 2], "groups": [5, 5]}
    for data in (km.dataset({name: [1, 2]}), km.dataset(frame, **parts), km.dataset(frame)):
        assert written(data, path) == data
    assert km.read(path, target=name) == km.dataset(frame, target=name)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "column",
    [
        pl.Series([None, None], dtype=pl.String),
        pl.Series([None, None], dtype=pl.Date),
        pl.Series([None] * 2000 + ["1"]),
        pl.Series(["1,5", "2,5"]),
        pl.Series([" a ", ""]),
        pl.Series(["e\u0300", "\xe8"]),
        pl.Series(["01/02/2020", "2020-01-01"]),
        pl.Series([datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 1, 1, 2, 3, 4)]),
        pl.Series([datetime.datetime(2020, 1, 1, 5)], dtype=pl.Datetime("ms")),
        pl.Series([1_600_000_000_000_000_001, 10**18], dtype=pl.Datetime("ns")),
        pl.Series([10**18], dtype=pl.Datetime("ns")),
        pl.Series([10**15], dtype=pl.Datetime("us", "UTC")),
    ],
)
def test_a_column_keeps_its_type(tmp_path, suffix, column):
    data = km.dataset({"a": column, "x": np.arange(len(column))})
    assert written(data, tmp_path / f"data{suffix}") == data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (km.dataset({"a": ["1", "2"]}), "'a' would be read back"),
        (km.dataset({"a": ["NA", "b"], "b": ["c", "d"]}), "read back"),
        (km.dataset({"a": [datetime.time(1)], "x": [1]}), "'a' would be read back"),
        (km.dataset({"a": [datetime.timedelta(1)], "x": [1]}), "'a'"),
        (km.dataset({"a": ["\0"], "x": [1]}), "NUL"),
        (km.dataset({"x": [1, 2]}, target=[[1], [1, 2]]), "lists"),
        (km.dataset({"x": [1, 2]}, target=[0, 1], positive=0), "positive"),
        (km.dataset({"x": [1, 2]}).with_attribute("a", [1, 2]), "the attribute 'a'"),
    ],
)
def test_what_delimited_text_would_lose_is_refused(tmp_path, data, message):
    with pytest.raises(ValueError, match=f"{message}.*write Parquet"):
        km.write(data, tmp_path / "data.csv")
    assert not list(tmp_path.iterdir())
    assert written(data, tmp_path / "data.parquet") == data


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_views_and_kernel_matrices_are_no_tables(tmp_path, suffix):
    for data in (
        km.dataset({"a": [1], "b": [2]}, features={"p": "a", "q": "b"}),
        km.precomputed(np.eye(2)),
    ):
        with pytest.raises(ValueError, match="a table cannot hold"):
            km.write(data, tmp_path / f"data{suffix}")


def test_written_text_is_no_formula(tmp_path):
    formulas = ["=1+1", "+1+1", "-A1*2", "\t=1+1", "\r@a", " =1", "-cmd|x", "'@b", "-\n1"]
    plain = ["-", "-1.5", "a=b", "'tis"]
    data = km.dataset({"=a": formulas + plain, "x": range(13)})
    assert written(data, tmp_path / "data.csv") == data
    cells = pl.read_csv(tmp_path / "data.csv")["'=a"].to_list()
    assert cells == [f"'{text}" for text in formulas] + plain


AWKWARD = ["", "id", "ID", "target", "row_weight", "NA", "<NA>", "1", "01", "1,5", "true", "#", "-"]
TEXTS = st.sampled_from(AWKWARD) | st.text(" \t\r\n\"',;|#%=+-.01a\xe8\u0300\ufeff", max_size=4)


@st.composite
def awkward_tables(draw):
    """Raw tables with any names, any text and any of the roles."""
    data = draw(tables(draw(st.sampled_from(["classification", "regression"]))))

    def each_row(values):
        distinct = draw(st.lists(values, min_size=1, max_size=4))
        return [distinct[row % len(distinct)] for row in range(len(data))]

    columns = [
        *data.rows.to_frame(),
        pl.Series(each_row(TEXTS | st.none()), dtype=pl.String),
        pl.Series(each_row(st.floats() | st.none()), dtype=pl.Float64),
    ]
    names = TEXTS.filter(lambda name: name not in ("", "0"))
    names = draw(st.lists(names, min_size=len(columns), max_size=len(columns), unique=True))
    kinds = st.sampled_from(
        [TEXTS, st.integers(-(2**63), 2**63 - 1), st.booleans(), st.floats(0, 9)]
    )
    parts = {role: each_row(draw(kinds)) for role in ("ids", "groups") if draw(st.booleans())}
    rows = km.dataset(dict(zip(names, draw(st.permutations(columns)), strict=True))).rows
    target = draw(st.sampled_from([None, data.target, each_row(draw(kinds))]))
    return km.dataset(data.with_positive(None).with_rows(rows).with_target(target), **parts)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(data=awkward_tables())
def test_drawn_tables_are_read_back(tmp_path_factory, suffix, data):
    assert written(data, tmp_path_factory.getbasetemp() / f"drawn{suffix}") == data
