"""FASTA and kernel-matrix files."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernml as km

CLEAN = ">a pos\nACGT\nAC\n>b neg\nGGN\n>c neg\n"


def written(folder, text, name="data.fasta"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def content(data):
    return data.to_polars().select("id", "sequence", "target").rows()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n").rstrip(),
        "\ufeff" + CLEAN,
        "Exported sequences\n\n" + CLEAN,
        "; notes\n> a\tpos\nacgt\n;more\nAc\n  >b neg\n1 GG N 3\n>c neg",
    ],
)
def test_fasta_as_people_save_it_gives_the_clean_result(tmp_path, text):
    data = km.read(written(tmp_path, text, "data.txt"), target=1)
    assert content(data) == [("a", "ACGTAC", "pos"), ("b", "GGN", "neg"), ("c", "", "neg")]


def test_fasta_labels_come_from_a_function_a_file_or_the_files_names(tmp_path):
    path = written(tmp_path, CLEAN)
    assert km.read(path).target is None
    assert km.read(path, target=lambda header: "pos" in header).target.tolist() == [1, 0, 0]
    labels = written(tmp_path, "c,3\na,1\nb,2\n", "labels.csv")
    assert km.read(path, labels=labels).target.tolist() == [1, 2, 3]
    (tmp_path / "other.fa.gz").write_bytes(gzip.compress(b">d\nTT"))
    assert km.read([path, tmp_path / "other.fa.gz"]).target.tolist() == ["data"] * 3 + ["other"]


def test_a_mapping_names_each_files_class(tmp_path):
    train, test = (
        km.read(
            {
                "pos": written(tmp_path, ">a\nTATAAA\n>b\nCTATAA\n", f"pos.{part}.fa"),
                "neg": [written(tmp_path, ">c\nGCGCGG\n", f"neg{at}.{part}.fa") for at in "12"],
            }
        )
        for part in ("train", "test")
    )
    assert test.target.tolist() == ["pos", "pos", "neg", "neg"]
    model = km.fit(km.SVM(kernel=km.Spectrum(k=3)), train)
    assert km.evaluate(model, test).scores.accuracy == 1
    one, other = tmp_path / "pos.test.fa", tmp_path / "neg1.test.fa"
    assert km.read({1: one, -1: other}).target.tolist() == [1, 1, -1]
    assert km.read({"007": one}).classes == ("007",)
    with pytest.raises(ValueError, match="keys are the files' classes"):
        km.read({"pos": one}, target=1)
    with pytest.raises(ValueError, match="empty mapping"):
        km.read({})
    with pytest.raises(ValueError, match=r"^\S*bad\.fa, line 2"):
        km.read({"pos": one, "neg": written(tmp_path, ">a\n12\n", "bad.fa")})


WORDS = st.text(max_size=3) | st.sampled_from(["1", "007", "true", "a b", "x"])
VALUES = [WORDS, st.integers(), st.booleans(), st.floats(allow_nan=False)]


@given(st.data())
def test_fasta_gives_back_what_was_written_or_refuses(tmp_path, data):
    def column(items):
        return data.draw(st.lists(items, min_size=2, max_size=2))

    ids, target = (column(data.draw(st.sampled_from(VALUES))) for _ in range(2))
    given = km.sequences(column(st.text("ACGTN*-", max_size=99)), target=target, ids=ids)
    try:
        km.write(given, tmp_path / "out.fa")
    except ValueError as error:
        assert "one word" in str(error) or "another type" in str(error)
    else:
        assert content(km.read(tmp_path / "out.fa", target=1)) == content(given)


def test_fasta_keeps_descriptions_and_refuses_what_it_cannot_hold(tmp_path):
    text, out = ">a pos  a binding site\nACGT\n>b neg\nGG\n", tmp_path / "out.fa"
    data = km.read(written(tmp_path, text), target=1)
    km.write(data, out)
    assert out.read_text() == text
    km.write(data.with_target([1, 0]), out)
    assert out.read_text() == text.replace("pos", "1 pos").replace("neg", "0 neg")
    with pytest.raises(ValueError, match="cannot hold positive="):
        km.write(km.dataset(data, positive="neg"), out)
    with pytest.raises(ValueError, match="cannot hold the attribute 'tissue'"):
        km.write(data.with_attribute("tissue", ["x", "y"]), out)


def test_a_fasta_model_ignores_the_case_of_new_rows(tmp_path):
    data = km.read(written(tmp_path, CLEAN))
    assert km.gram(km.Spectrum(k=2), data, km.sequences(["acg"])).tolist() == [[3], [0], [0]]


def test_fasta_is_written_as_it_is_read(tmp_path):
    data = km.sequences(["ACGT" * 50, "", "M-K*"], target=[1, -1, 1], ids=["x", "y", "z"])
    km.write(data, tmp_path / "out.fa.gz")
    assert content(km.read(tmp_path / "out.fa.gz", target=1)) == content(data)
    with pytest.raises(ValueError, match="upper-case letters"):
        km.write(km.sequences(["two words"]), tmp_path / "out.fa")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no FASTA record"),
        ("ACGTACGT\n>a\nAC\n", "line 1: a sequence comes before"),
        ("@r1\nACGT\n+\n>III\n", "FASTQ"),
        (">a x\nAC\n\n>b x\nAC\nGT>c x\nAC\n", "line 6: .*must start its own line"),
        (">a x\n40 40 38\n", "line 2: expected a sequence's letters, got '4'"),
        (">a x\nAC\n>b\nAC\n", "the header 'b' lacks"),
    ],
)
def test_bad_fasta_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"data.fasta.*{message}"):
        km.read(written(tmp_path, text), target=1)


def test_every_public_fasta_file_loads(public_data):
    folder = public_data / "formats/fasta"
    loaded = {path.name: km.read(path) for path in folder.iterdir() if path.name != "LICENSE.rst"}
    for name, data in loaded.items():
        raw = (folder / name).read_bytes()
        lines = (gzip.decompress(raw) if name.endswith(".gz") else raw).splitlines()
        assert len(data) == sum(line.startswith(b">") for line in lines) > 0
    for name in ("aster_blast.pro", "aster_pearson.pro", "aster_no_wrap.pro"):
        assert loaded[name].rows == loaded["aster.pro"].rows
    with pytest.raises(ValueError, match="no FASTA record"):
        km.read(folder / "LICENSE.rst", format="fasta")


K = [[2, 1, 0.5], [1, 3, 0], [0.5, 0, 4]]
ROWS = "a\t2\t1\t0.5\nb\t1\t3\t0\nc\t0.5\t0\t4\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "corner\ta\tb\tc\n" + ROWS,
        "\ta\tb\tc\n" + ROWS,
        "a\tb\tc\n" + ROWS,
        "# made by hand\nKernel values\n\n" + ROWS.replace("\n", "\t\r\n"),
        ROWS.replace("\t", "  "),
        ROWS.replace("\t", ";").replace(".", ","),
        "id,c,a,b\na,0.5,2,1\nb,0,1,3\nc,4,0.5,0\n",
        '"" "a" "b" "c"\n"a" 2 1 0.5\n"b" 1 3 0\n"c" 0.5 0 4\n',
        "ID\tA\tB\tC\n" + ROWS,
        "a,b,c\n2,1,0.5\n1,3,0\n0.5,0,4\n",
    ],
)
def test_kernel_matrix_layouts(tmp_path, text):
    data = km.read(written(tmp_path, text, "k.txt"), format="kernel")
    assert data == km.precomputed(K, ids=["a", "b", "c"])


@pytest.mark.parametrize("top", ["", "id 1 2 3\n", "1 2 3\n"])
def test_kernel_matrix_with_numbers_as_ids_and_a_labels_file(tmp_path, top):
    path = written(tmp_path, top + "1 2 1 0.5\n2 1 3 0\n3 0.5 0 4\n", "k.kernel")
    data = km.read(path, labels=written(tmp_path, "3,y\n1,x\n2,x\n", "labels.csv"))
    assert data == km.precomputed(K, ids=[1, 2, 3], target=["x", "x", "y"])


@pytest.mark.parametrize(
    "text", ["n,7,8,9\n", "7,8,9\n", ",c,z,a,b\nn,9,0,7,8\n", "1 0:0 1:7 2:8 3:9"]
)
def test_new_rows_meet_the_training_rows(tmp_path, text):
    train = km.precomputed(K, ids=["a", "b", "c"])
    new = km.read(written(tmp_path, text, "new.txt"), against=train)
    assert km.gram(km.Linear(), train.take([2, 0]), new).tolist() == [[9], [7]]


def test_a_first_line_that_counts_the_columns_is_no_row(tmp_path):
    train = km.read(written(tmp_path, "0,1,2\n2,1,0.5\n1,3,0\n0.5,0,4\n", "k.kernel"))
    assert train.to_numpy().tolist() == K
    path = written(tmp_path, "0,1,2\n7,8,9\n", "new.txt")
    with pytest.raises(ValueError, match="header=True or header=False"):
        km.read(path, against=km.precomputed(K))
    assert km.read(path, against=km.precomputed(K), header=True).to_numpy().tolist() == [[7, 8, 9]]


def test_libsvm_rows_in_any_order_meet_by_serial_number(tmp_path):
    text = "-1 0:3 1:0.5 2:0 3:4\n+1 0:1 1:2 2:1 3:0.5\n"
    train = km.read(written(tmp_path, text, "k.precomputed"))
    assert (train.to_numpy().tolist(), train.target.tolist()) == ([[4, 0.5], [0.5, 2]], [-1, 1])
    path = written(tmp_path, "1 0:0 1:7 2:8 3:9\n", "new.txt")
    for new in (km.read(path, against=train), km.read(path)):
        assert km.gram(km.Linear(), train, new).tolist() == [[9], [7]]


def test_a_kernel_matrix_is_written_as_it_is_read(tmp_path):
    data = km.precomputed(K, target=["x", "y", "x"], ids=["a", "b", "c"]).take([2, 1])
    km.write(data, tmp_path / "k.kernel")
    km.write(km.precomputed([[7, 0]], against=data), tmp_path / "new.kernel")
    back = km.read(tmp_path / "k.kernel")
    assert back.to_polars().drop("serial").equals(data.to_polars())
    for train in (data, back):
        new = km.read(tmp_path / "new.kernel", against=train)
        assert_array_equal(km.gram(km.Linear(), train, new), [[7], [0]])


@given(st.data())
def test_a_drawn_kernel_matrix_and_its_new_rows_come_back(tmp_path, data):
    def column(items):
        return data.draw(st.lists(items, min_size=3, max_size=3))

    values = np.triu(column(st.lists(st.floats(-1e300, 1e300), min_size=3, max_size=3)))
    np.fill_diagonal(values, 1 + np.abs(values).max())
    target, ids = (column(data.draw(st.sampled_from([WORDS, st.booleans()]))) for _ in range(2))
    gram = km.precomputed(values + np.triu(values, 1).T, target=target, ids=ids)
    km.write(gram, tmp_path / "k.kernel")
    assert km.read(tmp_path / "k.kernel") == gram
    train = gram.take(data.draw(st.permutations(range(3)))[: data.draw(st.integers(1, 3))])
    new = km.precomputed(values[:, : len(train)], against=train, diagonal=values[0])
    km.write(new, tmp_path / "new.kernel")
    assert km.read(tmp_path / "new.kernel", against=train) == new


def test_rows_of_a_matrix_keep_their_other_columns_through_files(tmp_path):
    text = "-1 0:3 1:0.5 2:7 3:4\n1 0:1 1:2 2:0 3:0.5\n"
    km.write(km.read(written(tmp_path, text, "k.kernel")), tmp_path / "out.kernel")
    assert (tmp_path / "out.kernel").read_text() == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;1,5;2\nb;2;1.5\n", "another decimal mark"),
        ("a;1,500;2\nb;2;1\n", "decimals or thousands"),
        ("a 1 2 3\nb 2 1 3\n", "square, got 2 x 3"),
        ("a 1 2\nb 3 1\n", "not symmetric"),
        ("a 1 2 3\nb 2 1\nc 3 1 1\n", "line 2: expected 4 fields"),
        ("a 1 2\nb 2 NA\n", "line 2, field 3: expected a finite number, got 'NA'"),
        ("id a c\na 1 2\nb 2 1\n", "no column for the id 'b'"),
        ("1 0:0 1:1 2:1\n1 0:0 1:1 2:1\n", "serial number 0.*against="),
        ("\n", "no rows"),
    ],
)
def test_bad_kernel_matrices_name_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"k.kernel.*{message}"):
        km.read(written(tmp_path, text, "k.kernel"))


def test_libsvms_own_precomputed_file_holds_the_linear_kernel(public_data):
    folder = public_data / "formats/libsvm-models/data"
    stored, plain = km.read(folder / "iris.scale.precomputed.gz"), km.read(folder / "iris.scale")
    assert_allclose(stored.to_numpy(), km.gram(km.Linear(), plain), atol=1e-12)
    assert np.array_equal(stored.target, plain.target)
