"""Kernels, k-mers, KNN, Filter and copies under a run's limits, by checkpoints and not seconds."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import kernml as km
from kernml import _core, machine, progress
from kernml._core.storage import Matrix
from kernml.kernels.base import Sides
from kernml.run import Run, entered, running

LATE = Run(threads=1, memory_mb=100, cutoff=0.0)
NUMBERS = km.dataset(np.random.default_rng(0).random((40, 3)), target=np.arange(40) % 2)


def dna(rows, length):
    letters = np.random.default_rng(0).choice(list("ACGT"), (rows, length))
    return km.sequences(["".join(row) for row in letters], target=np.arange(rows) % 2)


class StoppedError(Exception):
    pass


def stop_at(count):
    calls = iter(range(count, -1, -1))

    def watch(_):
        if not next(calls):
            raise StoppedError

    return watch


@pytest.fixture
def every_checkpoint(monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL_SECONDS", 0)


@pytest.fixture
def little_memory():
    """About 200 MB beside the headroom, whatever the process holds by now."""
    if sys.platform != "linux":
        pytest.skip("reads the memory in use")
    whole, ceiling = machine.memory_bytes(), 0
    while True:
        _core.set_memory_ceiling(ceiling := ceiling + 2**24)
        try:
            _core.require_memory(200 * 2**20, "a test")
            break
        except MemoryError:
            continue
    yield
    _core.set_memory_ceiling(whole)


@pytest.mark.parametrize(
    "kernel", [km.Spectrum(k=20, mismatches=4), km.WeightedDegree(degree=5, shift=5000)], ids=repr
)
def test_one_long_value_can_be_stopped(kernel, every_checkpoint):
    with pytest.raises(StoppedError):
        km.gram(kernel, dna(1, 10_000), progress=stop_at(100))


@pytest.mark.parametrize(
    "kernel", [km.Linear() + km.Gaussian(gamma=1), km.Custom(lambda a, b: a @ b.T)], ids=repr
)
def test_many_short_parts_are_cut_off(kernel):
    rows = NUMBERS.take(np.arange(300) % 40).rows
    with pytest.raises(TimeoutError):
        kernel.source(Sides(rows, None, LATE))
    with pytest.raises(TimeoutError):
        kernel.diagonal(rows, LATE)


@pytest.mark.parametrize("score", ["golub", lambda data: np.zeros(3)])
def test_a_late_filter_does_not_settle_for_fewer_permutations(score):
    with pytest.raises(TimeoutError):
        km.Filter(score=score, sigma=2, permutations=1000).fit(NUMBERS, LATE)


def copies():
    values = np.ones((1024, 1024))
    dense = Matrix.dense(values)
    parts = dense.to_sparse()
    sparse = Matrix.sparse(1024, *parts)
    return [
        lambda: Matrix.dense(values),
        lambda: Matrix.sparse(1024, *parts),
        lambda: dense.columns(np.arange(1024)),
        lambda: sparse.columns(np.arange(1024)),
        lambda: dense.beside(dense),
        lambda: dense.beside(sparse),
        dense.to_dense,
        dense.to_sparse,
    ]


def test_large_copies_can_be_stopped(every_checkpoint):
    for copy in copies():
        with pytest.raises(StoppedError), running("copy", threads=1, progress=stop_at(2)):
            copy()


def test_copies_are_not_cut_off_since_they_may_hand_in_a_model(every_checkpoint):
    with entered(LATE):
        assert len([copy() for copy in copies()]) == 8


@pytest.mark.parametrize("threads", [1, 2])
def test_the_sparse_parser_hands_on_what_stopped_it(threads, every_checkpoint, tmp_path):
    path = tmp_path / "words.svm"
    path.write_text("".join(f"1 a{row}:1 b{row}:2\n" for row in range(60_000)))
    for count in (1, 4, 6):
        with pytest.raises(StoppedError):
            km.read(path, threads=threads, progress=stop_at(count))


def test_what_would_outgrow_memory_is_refused(little_memory):
    tall = NUMBERS.take(np.arange(20_000) % 40)
    with pytest.raises(MemoryError, match="20,000 x 20,000"):
        km.gram(km.Linear(), tall)
    many = tall.with_target([f"class {row // 2}" for row in range(20_000)])
    with pytest.raises(MemoryError, match="20000 x 10000"):
        km.predict(km.fit(km.KNN(), many), many)
    wide = Matrix.sparse(10**7, np.arange(101), np.arange(100), np.ones(100))
    with pytest.raises(MemoryError, match="100 x 10000000"):
        wide.to_dense()
    with pytest.raises(MemoryError, match=r"too many k-mers.*smaller k"):
        km.fit(km.Kmers(k=200, wildcard=True), dna(1, 50_000))


@pytest.mark.parametrize("width", [10, 2**31])
def test_choosing_sparse_columns_costs_nothing_for_the_others(width, little_memory):
    matrix = Matrix.sparse(width, np.array([0, 3]), np.array([0, 4, width - 1]), np.arange(1.0, 4))
    assert matrix.columns(np.array([width - 1, -1, 5, 0])).to_dense().tolist() == [[3, 0, 0, 1]]
    with pytest.raises(ValueError, match="column 4 is chosen twice"):
        matrix.columns(np.array([4, 0, 4]))


def test_knn_with_a_huge_k_takes_few_rows_at_a_time(little_memory):
    labels = np.arange(200_000) % 4 == 0
    data = km.dataset(np.arange(200_000.0)[:, None], target=labels)
    model = km.fit(km.KNN(k=200_000), data)
    outputs = model.outputs(data.take(np.arange(64)), replace(LATE, memory_mb=50, cutoff=None))
    np.testing.assert_allclose(outputs.score, -0.5)
