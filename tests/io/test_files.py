"""Where written bytes go, and what compression guards."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kernml as km

DATA, TEXT = km.dataset([[1, 2]], target=[1]), "1 1:1 2:2\n"
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.mark.parametrize("suffix", ["zst", "gz", "bz2", "xz"])
def test_a_changed_bit_never_reads_back_as_other_data(tmp_path, suffix):
    data, path = km.dataset(np.random.default_rng(0).random((2, 3))), tmp_path / f"d.svm.{suffix}"
    km.write(data, path)
    content, refused = path.read_bytes(), 0
    for at, byte in enumerate(content):
        path.write_bytes(content[:at] + bytes([byte ^ 1]) + content[at + 1 :])
        try:
            assert np.array_equal(km.read(path).to_numpy(), data.to_numpy())
        except ValueError:
            refused += 1
    assert refused > len(content) / 2


def test_standard_output_is_written_where_it_stands(tmp_path):
    (tmp_path / "link").symlink_to("/dev/stdout")
    script = """import kernml as km
print("before")
for path in ("/dev/stdout", "/dev/fd/1", "link"):
    km.write(km.dataset([[1, 2]], target=[1]), path)
km.save(km.SVM(), "/dev/stdout")
print("after")"""
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as file:
        subprocess.run([sys.executable, "-c", script], stdout=file, cwd=tmp_path, check=True)
    km.save(km.SVM(), tmp_path / "saved")
    saved = (tmp_path / "saved").read_bytes()
    assert log.read_bytes() == f"earlier\nbefore\n{TEXT * 3}".encode() + saved + b"after\n"


def test_a_link_and_a_pipe_stay_what_they_are(tmp_path):
    (link := tmp_path / "link").symlink_to("file")
    for _ in ("dangling", "existing"):
        km.write(DATA, link)
        assert link.is_symlink() and (tmp_path / "file").read_text() == TEXT
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        km.write(DATA, pipe)
        assert reader.read() == TEXT and pipe.is_fifo()
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="symbolic links"):
        km.write(DATA, loop)


@needs_root
@pytest.mark.parametrize(
    "put", [lambda path: km.write(DATA, path), lambda path: km.save(km.SVM(), path)]
)
def test_a_replaced_file_keeps_its_owner_and_permissions(tmp_path, put):
    (path := tmp_path / "file").write_text("old")
    os.chown(path, NOBODY, NOBODY - 1)
    path.chmod(0o640)
    put(path)
    found = path.stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (NOBODY, NOBODY - 1, 0o640)
    assert found.st_size > 3


def exit_code_in_a_fork(job):
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@needs_root
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("folder_mode", [0o777, 0o755])
def test_another_user_who_may_write_a_file_leaves_it_to_its_owner(folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        km.write(DATA.with_target([7]), path := Path(folder, "file"))
        path.chmod(0o666)
        path.parent.chmod(folder_mode)

        def job():
            os.setuid(NOBODY)
            km.write(DATA, path)

        assert exit_code_in_a_fork(job) == 0
        assert (path.stat().st_uid, path.read_text(), os.listdir(folder)) == (0, TEXT, ["file"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_and_writes_or_is_told_why_not(tmp_path):
    texts = {
        "words.svm": "a 1:1\n",
        "dna.fa": ">a\nAC\n",
        "ids.kernel": "a 1\n",
        "rows.arff": "@relation r\n@attribute a real\n@data\n1\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    pl.DataFrame({"a": range(10_000)}).lazy().sort("a").collect()

    def job():
        km.write(DATA, tmp_path / "plain.svm.gz")
        assert km.read(tmp_path / "plain.svm.gz").to_numpy().tolist() == [[1, 2]]
        for name in texts:
            with pytest.raises(RuntimeError, match="spawn"):
                km.read(tmp_path / name)
        for data in (DATA.with_target(["a"]), km.sequences(["AC"])):
            with pytest.raises(RuntimeError, match="spawn"):
                km.write(data, tmp_path / "out")

    assert exit_code_in_a_fork(job) == 0
