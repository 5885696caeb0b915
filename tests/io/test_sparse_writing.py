"""What `write` makes of sparse files and kernel matrices, here and in LIBSVM's readers."""

import shutil
import subprocess
from datetime import date
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libsvm import svmutil

import kernml as km

_RANDOM = np.random.default_rng(0)
X = _RANDOM.normal(size=(60, 8)) * (_RANDOM.random((60, 8)) < 0.3)
Y = X.sum(axis=1) > 0
TRAIN, TEST = np.split(_RANDOM.permutation(60), [40])
GRAM = km.precomputed(X @ X.T, target=Y)
SPLITS = {
    "vectors": (km.dataset(X, target=Y).take(TRAIN), km.dataset(X[TEST])),
    "split matrix": (GRAM.take(TRAIN), GRAM.take(TEST)),
    "whole matrix": (GRAM, GRAM),
    "shuffled matrix": (GRAM.take([*TRAIN, *TEST]), GRAM.take(TEST)),
    "new rows": (GRAM.take(TRAIN), km.precomputed(X[TEST] @ X[TRAIN].T, against=GRAM.take(TRAIN))),
}


def written(folder, train, test):
    model = km.fit(km.SVM(tol=1e-8), train)
    km.write(train, folder / "train")
    km.write(test, folder / "test")
    km.write_libsvm_model(model, folder / "ours")
    return model(test), f"-q -e 1e-8 -t {4 * (train.rows.kind != 'vectors')}"


@pytest.mark.parametrize("case", SPLITS)
def test_libsvm_reads_what_is_written_and_predicts_as_we_do(tmp_path, case):
    ours, options = written(tmp_path, *SPLITS[case])
    train, (_, test) = (svmutil.svm_read_problem(str(tmp_path / it)) for it in ("train", "test"))
    theirs = svmutil.svm_train(svmutil.svm_problem(*train, isKernel="-t 4" in options), options)
    for model in (theirs, svmutil.svm_load_model(str(tmp_path / "ours"))):
        labels, _, values = svmutil.svm_predict([], test, model, "-q")
        assert labels == ours["prediction"].to_list()
        assert np.abs(values)[:, 0] == pytest.approx(ours["score"].abs().to_numpy(), abs=1e-4)


@pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's programs")
@pytest.mark.parametrize("case", [*SPLITS, "comments"])
def test_libsvms_programs_agree_too(tmp_path, case):
    named = km.dataset(
        X + 1e-310 * (X == 0),
        features=[f"x: {at}" for at in range(8)],
        target=Y,
        ids=[f"chr1:{at} #" for at in range(60)],
        positive=False,
    ).with_attribute("site", np.arange(60))
    ours, options = written(tmp_path, *SPLITS.get(case, (named.take(TRAIN), named.take(TEST))))
    subprocess.run(["svm-train", *options.split(), "train", "theirs"], cwd=tmp_path, check=True)
    for model in ("ours", "theirs"):
        subprocess.run(["svm-predict", "-q", "test", model, "said"], cwd=tmp_path, check=True)
        assert np.loadtxt(tmp_path / "said").tolist() == ours["prediction"].to_list()


TEXT = st.text(max_size=3) | st.sampled_from(["1", "nan", "NA", "cost", "sid", "a=b:c", "true"])
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
WHOLE = st.integers(-(2**63), 2**63 - 1)


@given(st.data())
def test_drawn_data_comes_back_whole(tmp_path, data):
    def column(*kinds):
        return data.draw(st.lists(data.draw(st.sampled_from(kinds)), min_size=3, max_size=3))

    keys = data.draw(st.sampled_from([TEXT.filter(bool), st.integers(0, 2**32 - 4)]))
    rows = km.dataset(column(st.dictionaries(keys, NUMBERS, min_size=1, max_size=3)))
    target = column(TEXT, WHOLE, st.booleans(), st.none() | WHOLE, st.none() | TEXT)
    given = km.dataset(
        rows,
        target=target if set(target) != {None} else None,
        ids=column(TEXT, WHOLE, NUMBERS, st.none() | TEXT),
        positive=target[0] if None not in target and data.draw(st.booleans()) else None,
    ).with_attribute(data.draw(TEXT), column(TEXT, NUMBERS, st.none() | st.booleans()))
    km.write(given, tmp_path / "data")
    assert km.read(tmp_path / "data", format="sparse") == given


def test_ids_follow_their_lines_and_join_a_labels_file(tmp_path, read):
    km.write(km.dataset([[1], [2]], features=["x"], ids=["a", "b"]), tmp_path / "out")
    (tmp_path / "labels.csv").write_text("a,1\nb,2\n")
    lines = (tmp_path / "out").read_text().splitlines(keepends=True)
    data = read("".join(lines[::-1]), labels=tmp_path / "labels.csv")
    assert data.to_polars().rows() == [(2, 2, "b"), (1, 1, "a")]
    with pytest.raises(ValueError, match="joined"):
        read(lines[0] + lines[0].replace('"x"', '"y"'))
    with pytest.raises(ValueError, match="comment of row 1 is truncated"):
        read("".join(lines)[:-3])


def test_ids_before_the_labels_are_read_as_the_first_line_says(read):
    data = read("# kernml: text-ids escaped ids\n7,True a~20b:1\n8,False a~20b:2\n")
    assert data.to_polars().to_dicts()[0] == {"a b": 1, "target": True, "id": "7"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ids": [date(2020, 1, 1)] * 2}, "ids must be numbers or text"),
        ({"target": [1, "a"]}, "all numbers or all text"),
        ({"target": [[1], None]}, "null among lists"),
        ({"groups": ["a", "b"]}, "whole numbers"),
    ],
)
def test_what_would_be_lost_is_refused(tmp_path, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        km.write(km.dataset([[1], [2]], **keywords), tmp_path / "out.svm")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("target", [[True, False], [None, True], [[True, False], [True]], [1, 0]])
def test_labels_that_libsvm_reads_as_one_and_zero_keep_their_type(tmp_path, target):
    data = km.dataset([[1], [2]], features=["x"], target=target)
    km.write(data, tmp_path / "out.svm")
    assert repr(km.read(tmp_path / "out.svm").target) == repr(data.target)


@pytest.mark.parametrize("make", [km.precomputed, partial(km.dataset, features=["u", "v"])])
def test_without_comments_libsvms_python_reader_takes_names_and_ids(tmp_path, make):
    data = make([[2, 1], [1, 3]], target=[True, False], ids=["a", "b"], positive=False)
    km.write(data, tmp_path / "out", comments=False)
    labels, rows = svmutil.svm_read_problem(str(tmp_path / "out"))
    assert labels == [1, 0]
    assert [[row[1], row[2]] for row in rows] == [[2, 1], [1, 3]]
    with pytest.raises(ValueError, match="comments=False is for sparse and kernel"):
        km.write(data, tmp_path / "out.csv", comments=False)


def test_part_of_a_kernel_matrix_keeps_its_columns_of_zeros(tmp_path):
    whole = km.precomputed(np.eye(4), target=[0, 1, 0, 1])
    model = km.fit(km.SVM(), whole.take([0, 1]))
    km.write_libsvm_model(model, tmp_path / "model")
    km.write(whole.take([2, 3]), tmp_path / "test.kernel")
    found = km.read_libsvm_model(tmp_path / "model")(km.read(tmp_path / "test.kernel"))
    assert found["score"].to_list() == pytest.approx(model(whole.take([2, 3]))["score"].to_list())
