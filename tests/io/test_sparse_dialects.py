"""The sparse files of PyML, SVMlight, Extreme Classification and scikit-learn."""

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import kernml as km


@pytest.mark.parametrize("comma", [",", ", "])
def test_an_id_needs_no_label(read, comma):
    data = read(f"p1{comma}1:5 2:1\nchr1:20{comma}2:3\n")
    assert (data.ids.tolist(), data.target) == (["p1", "chr1:20"], None)
    assert (data.feature_names, data.to_numpy().tolist()) == (("1", "2"), [[5, 1], [0, 3]])
    mixed = read(f"p1,+1 a:5\np2{comma}b:3\n")
    assert (mixed.ids.tolist(), mixed.target) == (["p1", "p2"], (1, None))
    assert read(f"7{comma}1:5\n8{comma}1:2\n").ids.tolist() == [7, 8]
    assert read(f"p{comma}1:5\np{comma}1:2\n").ids.tolist() == ["p", "p"]


@pytest.mark.parametrize("line", ["p1,1:5,2:1", "1:5,2:1", "1,1:5,2:1"])
def test_commas_between_features_lose_none(read, line):
    with pytest.raises(ValueError, match="line 1: expected features with spaces"):
        read(line, "data.svm")


def test_cost_is_a_weight_and_sid_an_attribute(read):
    data = read("1 cost:9 qid:2 sid:4 1:1\n-1 qid:2 2:1\n-1 qid:3 1:2 COST:0.5 sid:5\n")
    assert (data.feature_names, data.weights.tolist()) == (("1", "2"), [9, 1, 0.5])
    assert (data.attributes["sid"], data.groups.tolist()) == ((4, None, 5), [2, 2, 3])
    many = read("1 1:1\n" * 50_000 + "1 cost:3 1:1\n", threads=2)
    assert np.flatnonzero(many.weights != 1).tolist() == [50_000]
    for fault in ("cost:-1", "cost:1 cost:2", "sid:0.5"):
        with pytest.raises(ValueError, match="line 2"):
            read(f"1 1:1\n1 {fault} 1:1\n")


def test_among_words_cost_is_a_feature(read):
    for text, names in (("1 cost:-9 size:1\n", ("cost", "size")), ("1 cost:9\n", ("cost",))):
        assert (read(text).feature_names, read(text).weights) == (names, None)


@pytest.mark.parametrize("top", ["3 4 3\n", "\ufeff3 4 3\r\n", "# yeast\n\n3 4 3\n"])
def test_a_line_of_counts_gives_the_shape(read, top):
    data = read(top + "0,2 1:0.5\n1 2:1\n 1:2\n")
    assert (data.target, data.feature_names) == (((0, 2), (1,), ()), ("0", "1", "2", "3"))
    assert data.to_numpy().tolist() == [[0, 0.5, 0, 0], [0, 0, 1, 0], [0, 2, 0, 0]]


def test_counts_are_checked(read):
    assert read("2 3\n0:1\n1:1\n").to_numpy().tolist() == [[1, 0, 0], [0, 1, 0]]
    assert read("1 2 1\n0 2:1\n").feature_names == ("1", "2")
    with pytest.raises(ValueError, match="line 1 says that there are 3 rows, but 1 follow"):
        read("3 4 3\n0 1:1\n")
    with pytest.raises(ValueError, match="there are 2 features, but the last is 5"):
        read("1 2 1\n0 5:1\n")
    with pytest.raises(ValueError, match="line 3: expected a finite number"):
        read("2 4 3\n0 1:1\n0 1:x\n")


@pytest.mark.parametrize(
    "text",
    [
        "1 1: 0.5 2:\t2\n-1\n",
        "1 1: 0.5 2: 2#note\n-1#note\n",
        "1 1:0.5 2:2\n-1#note: 2:7, see above\n",
        "1 1:0.5 2:2\n-1#one,two\n",
    ],
)
def test_a_space_may_follow_a_colon_and_a_comment_a_label(read, text):
    assert read(text) == read("1 1:0.5 2:2\n-1\n")


def test_a_hash_may_be_in_a_word_or_an_id(read):
    assert read("C# 1:1\nF# 1:2\n").classes == ("C#", "F#")
    data = read("12#3,-1 1:1\n12#4,1:2\n")
    assert (data.ids.tolist(), data.to_numpy().tolist()) == (["12#3", "12#4"], [[1], [2]])


def test_title_lines_can_be_skipped(read):
    assert read("Mail of May\n1 1:2\n", "data.svm", skip_rows=1) == read("1 1:2\n")


def test_a_file_that_may_count_from_0_is_asked_about(read, tmp_path):
    model = km.fit(km.SVM(), km.dataset(np.eye(3), target=[0, 1, 2]))
    text = "0 1:1\n0 2:1\n"
    with pytest.raises(ValueError, match="zero_based="):
        model(read(text))
    assert model(read(text, zero_based=True))["prediction"].to_list() == [1, 2]
    assert model(read(text, zero_based=False))["prediction"].to_list() == [0, 1]
    with pytest.raises(ValueError, match="feature 0 occurs"):
        read("0 0:1\n", zero_based=False)
    path = tmp_path / "dumped.svm"
    for zero_based in (True, False):
        dump_svmlight_file(np.eye(3)[[1]], [0], str(path), zero_based=zero_based, comment="rows")
        assert model(km.read(path))["prediction"].to_list() == [1]
    km.write(km.dataset(np.eye(3)[[1]]), path)
    assert model(km.read(path))["prediction"].to_list() == [1]


def test_a_pair_of_files_meets_by_number_unasked(read):
    model = km.fit(km.SVM(), read("0 1:1\n1 2:1\n2 3:1\n"))
    assert model(read("0 1:1\n0 2:1\n"))["prediction"].to_list() == [0, 1]
