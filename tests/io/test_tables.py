import datetime

import numpy as np
import polars as pl
import pytest

import kernml as km

CLEAN = "size,colour,dose,y\n1.5,red,10,no\n-2.25,bleu clair,,yes\n3,crème,30,no\n"
EXPECTED = km.dataset(
    {"size": [1.5, -2.25, 3], "colour": ["red", "bleu clair", "crème"], "dose": [10, None, 30]},
    target=["no", "yes", "no"],
)


def each_cell(change, separator=","):
    lines = (line.split(",") for line in CLEAN.splitlines())
    return "\n".join(separator.join(map(change, cells)) for cells in lines)


@pytest.mark.parametrize("target", ["y", -1])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        each_cell('"{}"'.format),
        each_cell(lambda cell: f'"{cell.replace(".", ",")}"' if "." in cell else cell),
        each_cell(' "{}" '.format),
        each_cell("  {} ".format, ";"),
        each_cell(lambda cell: f'"{cell}"' if " " in cell else cell or "NA", "   "),
        "\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        "Trial of 3 doses, 2020\n\n" + CLEAN,
        "Trial,,,\nExported,2020-01-01,,\n,,,\n" + CLEAN,
        "# a, b, c, d\n" + CLEAN + "# end\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-", "−"),
        CLEAN.replace("è", "e\u0300"),
        CLEAN.replace("y\n", "y\n-,-,-,-\n"),
        *(
            CLEAN.replace(",,", f",{null},")
            for null in ["NA", "n/a", "#N/A", "?", "NULL", "-", "None"]
        ),
    ],
)
def test_files_as_people_save_them(read, content, target):
    assert read(content, target=target) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,red\n", "line 5: expected 4 fields separated by commas, got 2"),
        (CLEAN + "1,red,2,no,5\n", "line 5: expected 4 fields"),
        (CLEAN + '1,"red,2,no\n', "line 5: expected a closing quote"),
        (CLEAN + "1,red,2O,no\n", "line 5, column 'dose': expected a plain number, got '2O'"),
        ("n,a\np,1\nq,2\nTotal,3\n", "line 4: expected a row, got the 'Total'"),
        (CLEAN + CLEAN, "line 5, column 'size': expected a plain number"),
        ("a,b\n$5,1\n$6,2\n", r"line 2, column 'a': expected a plain number, got '\$5'"),
        ("a;b\n1,234;1\n", "line 2, field 1: the comma in '1,234' may mark decimals or thousands"),
        ("a;b\n1,5;1.234\n", "both with a point and with a comma"),
        ("a,2020\n1,2\n3,4\n", "line 1: .* header=True or header=False"),
        ("x\n1,5\n2,5\n", "line 1: the header has 1 fields, but line 2 has 2"),
        ("a,a\n1,2\n", "more than one column 'a'"),
        ("a,b\n", "no rows"),
        (CLEAN.encode("cp1252"), "line 4: expected UTF-8 text"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "Excel"),
    ],
)
def test_what_cannot_be_told_is_named(read, content, message):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read(content, "data.csv")


def test_options_overrule_what_is_found(read):
    assert read(CLEAN.encode("cp1252"), target="y", encoding="cp1252") == EXPECTED
    assert read("1,2,3,4\n" + CLEAN, target="y", skip_rows=1) == EXPECTED
    assert read("a;b\n1,234;1\n", decimal=",").to_numpy().tolist() == [[1.234, 1]]
    assert read("1,2\n3,4\n", header=True).feature_names == ("1", "2")
    assert read("a,b\nNA,-9\nx,1\n", null_values=[-9]).to_polars().row(0) == ("NA", None)
    assert read("a,b\n01,$5\n", categories="a", features=["a"]).to_polars().rows() == [("01",)]
    assert read('x,y\n1,"a, b"\n2,\n', target="y", multi_label=True).target == (("a", "b"), ())
    with pytest.raises(TypeError, match="header=True does not apply to a sparse file"):
        read("1 1:1\n", header=True)


def test_types(read):
    data = read(
        'id,flag,day,note,y\n007,TRUE,2020-01-02,"two\nlines, ""quoted""",+1\n'
        '8,false,,5" disk,-1\n',
        target="y",
    )
    assert data.to_polars().rows() == [
        (1.0, datetime.date(2020, 1, 2), 'two\nlines, "quoted"', 1, "007"),
        (0.0, None, '5" disk', -1, "8"),
    ]


def test_row_names_of_r_and_pandas_are_ids(read):
    for content in ['"a" "b"\n"r1" 1 2\n"r2" 3 4\n', ",a,b\nr1,1,2\nr2,3,4\n"]:
        assert read(content) == km.dataset({"a": [1, 3], "b": [2, 4]}, ids=["r1", "r2"])


def test_first_lines_are_told_apart(read):
    assert read("# by me, today\n1,2\n3,4\n") == km.dataset([[1, 2], [3, 4]])
    assert read("% fat,y\n1,2\n", target="y").feature_names == ("% fat",)
    assert len(read("1,2,a\n")) == 1
    assert len(read("M,,,\nF,1,2,3\nM,4,5,6\n")) == 3
    assert read("Report,,,\n1,2,3,\n4,5,6,\n", target=-1).target.tolist() == [3, 6]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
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
    data = km.dataset(EXPECTED, positive="no").with_attribute("size", [1, 2, 3])
    km.write(data, tmp_path / "data.parquet")
    assert km.read(tmp_path / "data.parquet") == data
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "plain")
    assert km.read(tmp_path / "plain", target=-1) == EXPECTED
    (tmp_path / "plain").write_bytes((tmp_path / "plain").read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated or damaged"):
        km.read(tmp_path / "plain")


def test_public_tables(public_data):
    heart = km.read(public_data / "pyml/heart.data", target=0)
    sparse = km.read(public_data / "pyml/heartSparse.data")
    assert np.array_equal(heart.to_numpy()[:, :10], sparse.to_numpy()[:, :10])
    assert np.array_equal(heart.target, sparse.target)
    iris = km.read(public_data / "pyml/iris.data", target=-1)
    assert (iris.to_numpy().shape, len(iris.classes)) == ((150, 4), 3)
    yeast = km.read(public_data / "pyml/yeast.data", target=0)
    assert (yeast.to_numpy().shape, yeast.target.count((0, 1))) == ((527, 79), 3)
    pima = km.read(public_data / "pima/pima.txt", target="diabete")
    assert (len(pima), pima.feature_names[0], pima.classes) == (
        768,
        "pregnant",
        ("negative", "positive"),
    )
    abalone = km.read(public_data / "abalone/abalone.data", target=-1)
    assert km.fit(km.OneHot(), abalone)(abalone).to_numpy().shape == (4177, 10)


def test_written_text_is_no_formula(tmp_path):
    data = km.dataset({"=a": ["=1+1", "-cmd|x", "'@b", "-ve"], "x": [1, 2, 3, 4]})
    km.write(data, tmp_path / "data.csv")
    cells = pl.read_csv(tmp_path / "data.csv")["'=a"].to_list()
    assert cells == ["'=1+1", "'-cmd|x", "''@b", "-ve"]
    assert km.read(tmp_path / "data.csv") == data
