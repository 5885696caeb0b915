import bz2
import gzip
import lzma
import os
import signal
import threading

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

import kernml as km

CLEAN = b"+1 1:0.5 3:-2\n-1\n-1 2:1e3\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN[:-1],
        b"# title\n% more\n\n  1\t3:-2   1:.5 # note\n \n-1 # zeros\n-1 2:1000 3:0#x",
        gzip.compress(CLEAN[:9], mtime=0) + gzip.compress(CLEAN[9:], mtime=0),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
    ],
)
def test_files_as_people_save_them(read, content):
    data = read(content)
    assert data.to_numpy().tolist() == [[0.5, 0, -2], [0, 0, 0], [0, 1000, 0]]
    assert (data.feature_names, data.classes) == (("1", "2", "3"), (-1, 1))
    assert data.target.dtype == np.int64


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1:1 1:2", "feature '1' occurs twice"),
        ("1 a:0 a:2", "feature 'a' occurs twice"),
        ("1 1:nan", "expected a finite number after the colon, got '1:nan'"),
        ("1 1:1e999", "expected a finite number"),
        ("1 1:", "expected a finite number"),
        ("1 1:0,5", "expected a number with a decimal point"),
        ("1 1:1 7", "expected feature:value, got '7'"),
        ("1 1:0.52:3", "expected a feature number"),
        ("1 -1:3", "expected a feature number"),
        (f"1 {2**32 + 1}:1", "expected a feature number from 0 to the limit"),
        (f"1 qid:{2**63} 1:1", "expected qid: and a whole number"),
        ("1 qid:3 1:1", "expected a qid on every line or on none"),
        ("Results", "expected a number as the label"),
    ],
)
def test_a_fault_gives_file_line_and_what_was_expected(read, line, message):
    with pytest.raises(ValueError, match=f"data.txt, line 3: {message}"):
        read(f"1 1:1\r\n# note\r\n{line}\r\n2 1:1")


def test_a_title_is_no_class(read, tmp_path):
    with pytest.raises(ValueError, match="line 1: expected a row, got 'Mail' alone"):
        read("Mail\nspam a:1\nham b:1\n")
    data = km.dataset([{1: 0}, {1: 1}, {1: 2}], target=["rare", "spam", "ham"])
    km.write(data, tmp_path / "data.svm")
    assert km.read(tmp_path / "data.svm") == data


def test_other_encodings_are_named_or_given(read):
    wide = CLEAN.decode().encode("utf-16")
    for name in ("data.txt", "data.svm"):
        with pytest.raises(ValueError, match="UTF-16"):
            read(wide, name)
    assert read(wide, encoding="utf-16") == read(CLEAN)


def test_ids_words_queries_and_lists(read):
    data = read(f"d1,spam qid:{2**56 + 1} café:1 7:2\nd2, ham qid:4 new:3 café:4\n")
    assert data.to_polars().to_dicts()[1] == (
        {"café": 4, "7": 0, "new": 3, "target": "ham", "id": "d2", "group": 4}
    )
    assert data.groups[0] == 2**56 + 1
    assert read("1,2 1:1\n2 1:1\n 1:1\n").target == ((1, 2), (2,), ())
    assert read("1:1\n2:1\n").target is None
    assert read("1 1:1\n? 1:1\n").target == (1, None)


def test_an_id_or_a_label_is_asked_when_the_file_cannot_tell(read):
    with pytest.raises(ValueError, match="ids=True or multi_label=True"):
        read("1,2 1:1\n3,2 1:1\n")
    assert read("1,2 1:1\n3,2 1:1\n", ids=True).ids.tolist() == [1, 3]
    assert read("1,2 1:1\n3,2 1:1\n", multi_label=True).target == ((1, 2), (3, 2))
    assert read("".join(f"{row},1 1:1\n" for row in range(10))).classes == (1,)


def test_a_labels_file_is_joined_on_id(read, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("id,label\nb,-1\nunused,x\na,+1\n")
    assert read("a 1:1\nb 2:1\n", labels=labels).target.tolist() == [1, -1]
    assert read("a,5\nb,6\n", labels=labels, header=False).target.tolist() == [1, -1]
    with pytest.raises(ValueError, match=r"labels\.csv: there is no label for the id 'c'"):
        read("c 1:1\n", labels=labels)


def test_a_file_without_feature_0_meets_one_that_has_it(read):
    model = km.fit(km.SVM(), read("1 0:1 2:5\n-1 1:3\n"))
    score = model(read("1 2:5\n"))["score"].item()
    assert score == pytest.approx(5 * model.weights[2] + model.intercept)


def test_limits(read):
    with pytest.raises(ValueError, match="line 2: the line is longer than the limit of 64 MB"):
        read(
            gzip.compress(b"1 1:1\n", mtime=0) + gzip.compress(b"1" * 2**20, mtime=0) * 66,
            "long.svm.gz",
        )
    with pytest.raises(ValueError, match="expands past the limit"):
        read(bz2.compress(b"#" * (2**20 - 1) + b"\n") * 200, "bomb.svm.bz2")
    with pytest.raises(ValueError, match="gzip data is truncated"):
        read(gzip.compress(CLEAN, mtime=0)[:-6])
    with pytest.raises(ValueError, match="no rows"):
        read("# nothing\n", "empty.svm")


def test_many_blocks_on_any_threads(read):
    content = "".join(f"{row % 3} w{row % 1000}:{row + 1} all:1\n" for row in range(60_000))
    data = read(content, threads=1)
    assert data == read(content, threads=5)
    assert data.to_scipy().sum(axis=1).tolist() == list(range(2, 60_002))
    with pytest.raises(ValueError, match="line 60001"):
        read(content + "1 x\n" * 60_000, threads=5)


def test_ctrl_c_stops_a_read(read):
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    slow = bz2.compress(b"1 1:0.5 2:0.25\n" * 70_000) * 120
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        read(slow, "slow.svm.bz2")
        timer.join()
    assert len(read(CLEAN)) == 3


TEXT = st.text(max_size=4) | st.sampled_from(
    ["1", "007", "NA", "qid", "a b", "%20", "~", "'=1", "-1", "true"]
)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.just(0.0)
LABELS = [st.integers(-(2**63), 2**63 - 1), NUMBERS, st.booleans(), TEXT]


@st.composite
def datasets(draw, lists):
    rows = draw(st.integers(1, 4))
    column = lambda items: st.lists(items, min_size=rows, max_size=rows)  # noqa: E731
    names = draw(
        st.lists(
            TEXT.filter(bool).map("f{}".format) | st.just("2.5"),
            min_size=1,
            max_size=3,
            unique=True,
        )
    )
    targets = [*LABELS, *([st.lists(TEXT, max_size=2), st.lists(LABELS[0], max_size=2)] * lists)]
    return km.dataset(
        pl.DataFrame({name: draw(column(NUMBERS)) for name in names}),
        target=draw(st.none() | st.sampled_from(targets).flatmap(column)),
        ids=draw(st.none() | column(TEXT) | column(LABELS[0])),
        groups=draw(st.none() | column(LABELS[0])),
    )


@pytest.mark.parametrize("suffix", [".svm.zst", ".csv", ".tsv.gz", ".parquet"])
@given(data=st.data())
def test_writing_then_reading_keeps_everything(tmp_path, suffix, data):
    written = data.draw(datasets(lists=not suffix.startswith((".csv", ".tsv"))))
    km.write(written, tmp_path / f"data{suffix}")
    back = km.read(tmp_path / f"data{suffix}")
    assert back == written
    assert back.to_numpy().tobytes() == written.to_numpy().tobytes()


PIECES = [*"01 ,:#\n\r\t-.ea\0", "qid:", " 1:1", "\n1", "9" * 12, "é", "# kernml: ids escaped\n"]


@settings(max_examples=max(200, settings().max_examples))
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_loads_or_names_its_file(read, text):
    try:
        data = read(text, "any.svm")
    except ValueError as error:
        assert "any.svm" in str(error)
    else:
        assert np.isfinite(data.to_scipy().data).all()


def test_plain_data_is_written_as_libsvm_reads_it(tmp_path):
    km.write(km.dataset([[0, 0.1, 0], [-3, 0, 0]], target=[1, -1]), tmp_path / "out")
    assert (tmp_path / "out").read_text() == "1 2:0.1 3:0\n-1 1:-3\n"
    with pytest.raises(ValueError, match="row weights"):
        km.write(km.dataset([[1]], weights=[2]), tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]
    assert len(km.read(tmp_path / "out")) == 2


@pytest.mark.parametrize(
    "name",
    [
        "pyml/heartSparse.data",
        *(f"svmguide/svmguide{end}" for end in ("1", "1.t.gz", "2", "3.gz", "3.t")),
        "ranking/rank.test.qid.gz",
        "yeast-multilabel/yeast_test.svm.gz",
        "formats/svmlight/svmlight_classification.txt",
        "formats/svmlight/svmlight_multilabel.txt",
    ],
)
def test_public_files_agree_with_scikit_learn(public_data, name):
    data, multi = km.read(public_data / name), "multilabel" in name
    x, y, groups = load_svmlight_file(public_data / name, multilabel=multi, query_id=True)
    assert np.array_equal(data.to_numpy(), x.toarray())
    assert (
        [sorted(row) for row in data.target] == [[*row] for row in y]
        if multi
        else all(data.target == y)
    )
    assert np.array_equal(() if data.groups is None else data.groups, groups)


def test_files_that_only_scikit_learn_calls_invalid(public_data):
    folder = public_data / "formats/svmlight"
    assert km.read(folder / "svmlight_invalid.txt").classes == ("2.0", "3.0", "python")
    assert km.read(folder / "svmlight_invalid_order.txt").to_numpy()[0, 1] == -5.2
