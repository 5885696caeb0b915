"""String kernels and k-mer features against their definitions."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernml as km
from kernml._core.storage import Matrix
from kernml.kernels.base import Sides
from kernml.run import running


def texts(letters, longest=12):
    return st.lists(st.text(letters, max_size=longest), min_size=1, max_size=5)


def windows(text, k):
    return [text[at : at + k] for at in range(len(text) - k + 1)]


def distance(a, b):
    return sum(x != y for x, y in zip(a, b, strict=True))


def spectrum(a, b, k, mismatches, alphabet):
    def counts(text):
        found = Counter()
        for window in windows(text, k):
            near = {window}
            for _ in range(mismatches):
                near |= {
                    w[:at] + c + w[at + 1 :] for w in near for at in range(k) for c in alphabet
                }
            found.update(kmer for kmer in near if set(kmer) <= set(alphabet))
        return found

    left, right = [*map(counts, a)], [*map(counts, b)]
    return np.array([[sum(n * y[w] for w, n in x.items()) for y in right] for x in left])


def weighted_degree(x, y, degree, shift, mismatches):
    total = 0.0
    for k, s in itertools.product(range(1, degree + 1), range(shift + 1)):
        for a, b in ((x, y), (y, x)):
            aligned = zip(windows(a[s:], k), windows(b, k), strict=False)
            matches = sum(distance(*pair) <= mismatches for pair in aligned)
            total += matches * (degree - k + 1) / (degree * (degree + 1) * (s + 1))
    return total


def random_strings(count, lengths, letters, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice([*letters], rng.integers(*lengths))) for _ in range(count)]


def assert_semi_definite(values):
    assert_array_equal(values, values.T)
    assert np.linalg.eigvalsh(values).min() >= -1e-10 * max(values.max(), 1)


@given(texts("ACé字😀"), texts("ACGé字😀"), st.integers(1, 4), st.integers(1, 3))
def test_spectrum_counts_shared_kmers_of_any_text(a, b, k, more):
    def counts(text):
        return Counter(w for length in range(k, k + more) for w in windows(text, length))

    kernel = km.Spectrum(k=range(k, k + more))
    expected = [[sum(n * counts(y)[w] for w, n in counts(x).items()) for y in b] for x in a]
    assert_array_equal(km.gram(kernel, km.sequences(a), km.sequences(b)), expected)
    assert_semi_definite(km.gram(kernel, km.sequences(a + b)))


@pytest.mark.parametrize("memory_mb", [100, 1e-6], ids=["counted", "compared"])
@given(texts("ACGN"), texts("ACGTN"), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_mismatch_kernel_equals_its_definition(memory_mb, a, b, k, mismatches, fixed):
    alphabet = "ACGT" if fixed else sorted(set("".join(a)) - {"N"})
    kernel = km.Spectrum(k=k, mismatches=mismatches, alphabet="ACGT" if fixed else None)
    got = km.gram(kernel, km.sequences(a), km.sequences(b), memory_mb=memory_mb)
    assert_array_equal(got, spectrum(a, b, k, mismatches, alphabet))
    assert_semi_definite(km.gram(kernel, km.sequences(a), memory_mb=memory_mb))


@pytest.mark.parametrize(("k", "mismatches", "alphabet"), [(5, 1, "ABCDEFGHIJKL"), (7, 1, "ACGT")])
@pytest.mark.parametrize("unknown", ["", "X"])
def test_many_sequences_give_one_mismatch_kernel_by_every_route(k, mismatches, alphabet, unknown):
    strings = random_strings(400, (0, 400), alphabet * 100 + unknown)
    strings[1] = unknown + strings[0][:90] + unknown + strings[0][91:]
    kernel = km.Spectrum(k=k, mismatches=mismatches, alphabet=alphabet)
    expected = spectrum(strings[:6], strings[:6], k, mismatches, alphabet)
    assert_array_equal(km.gram(kernel, km.sequences(strings))[:6, :6], expected)
    norms = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    compared = km.gram(kernel.normalized(), km.sequences(strings[:6]), memory_mb=1e-6)
    assert_allclose(compared * norms, expected)


@given(texts("AC字"), texts("ACG字"), st.integers(1, 5), st.integers(0, 3), st.integers(0, 2))
def test_weighted_degree_equals_its_definition(a, b, degree, shift, mismatches):
    kernel = km.WeightedDegree(degree=degree, shift=shift, mismatches=mismatches)
    expected = [[weighted_degree(x, y, degree, shift, mismatches) for y in b] for x in a]
    assert_allclose(km.gram(kernel, km.sequences(a), km.sequences(b)), expected, atol=1e-12)
    square = km.gram(kernel, km.sequences(a + b))
    assert_array_equal(square, square.T)
    if not mismatches:
        assert_semi_definite(square)
    own = km.gram(kernel.normalized(), km.sequences(a + b)).diagonal()
    assert_allclose(own, [bool(text) for text in a + b])


@pytest.mark.parametrize("mismatches", [0, 1])
def test_weighted_degree_does_not_overflow_on_long_matches(mismatches):
    value = km.gram(
        km.WeightedDegree(degree=255, mismatches=mismatches), km.sequences(["A" * 70_000])
    )
    assert_allclose(value, sum((70_001 - k) * (256 - k) / (255 * 128) for k in range(1, 256)))


def test_weighted_degree_across_panels_of_ragged_sequences():
    strings = random_strings(300, (0, 40), "AC")
    values = km.gram(km.WeightedDegree(degree=4, shift=2), km.sequences(strings))
    assert_allclose(values[200], [weighted_degree(strings[200], y, 4, 2, 0) for y in strings])


@given(texts("ACGN"), texts("ACGTN"), st.integers(1, 3), st.integers(0, 2))
def test_explicit_features_give_the_matching_kernel(a, b, k, mismatches):
    train, new = km.sequences([*a, "GCAC"]), km.sequences(b)
    for transform, kernel in [
        (km.Kmers(k=k, mismatches=mismatches), km.Spectrum(k=k, mismatches=mismatches)),
        (
            km.Kmers(k=k, mismatches=1, alphabet="GCA"),
            km.Spectrum(k=k, mismatches=1, alphabet="ACG"),
        ),
        (km.Kmers(k=range(k, k + 2)), km.Spectrum(k=range(k, k + 2))),
        (km.PositionalKmers(k=k), km.WeightedDegree(degree=k)),
        (
            km.Kmers(k=range(k, k + 2), normalize=True),
            km.Spectrum(k=k).normalized() + km.Spectrum(k=k + 1).normalized(),
        ),
    ]:
        fitted = km.fit(transform, train)
        products = fitted(train).to_numpy() @ fitted(new).to_numpy().T
        assert_allclose(products, km.gram(kernel, train, new), atol=1e-12)


def features(transform, *strings):
    data = km.sequences(strings)
    return km.fit(transform, data)(data).to_polars().row(0, named=True)


def test_features_are_named_by_kmer():
    assert features(km.Kmers(k=2), "CACA", "TT") == {"AC": 1, "CA": 2, "TT": 0}
    assert features(km.Kmers(k=2, skip="N"), "ACNAC") == {"AC": 2}
    assert features(km.Kmers(k=4, wildcard=True), "ACGT") == {"A.GT": 1, "AC.T": 1, "ACGT": 1}
    assert features(km.Kmers(k=range(1, 3), wildcard=True), "AC") == {"A": 1, "AC": 1, "C": 1}
    assert list(features(km.PositionalKmers(k=range(2, 3)), "ACG")) == ["AC@0", "CG@1"]


def test_a_long_sequence_loses_no_window():
    (text,) = random_strings(1, (9000, 9001), "ACé")
    assert features(km.Kmers(k=3), text) == Counter(windows(text, 3))
    names = {f"{window}@{at}" for at, window in enumerate(windows(text, 3))}
    assert set(features(km.PositionalKmers(k=range(3, 4)), text)) == names


def test_rows_without_weight_teach_no_letters_and_no_kmers():
    data = km.sequences(["ACAC", "CCAA", "GTGT"], weights=[1, 2, 0])
    kernel, kmers = km.Spectrum(k=2, mismatches=1), km.Kmers(k=2, mismatches=1)
    assert_array_equal(km.gram(kernel, data)[:2, :2], km.gram(kernel, data.take([0, 1])))
    assert km.fit(kmers, data) == km.fit(kmers, data.take([0, 1]))


@pytest.mark.parametrize("how", ["cosine", "tanimoto", "dice"])
def test_normalised_short_strings_are_zero(how):
    values = km.gram(km.Spectrum(k=3).normalized(how), km.sequences(["", "AC", "ACGT"]))
    assert_allclose(values, np.diag([0, 0, 1]))


def test_sequences_come_from_lists_columns_mappings_and_frames():
    strings, frame = ["ACGT", "acg"], pl.DataFrame({"dna": ["ACGT", "acg"], "y": ["p", "n"]})
    expected = km.gram(km.Spectrum(k=2), km.sequences(strings))
    assert expected[0, 1] == 0
    for data in [
        km.sequences(np.array(strings)),
        km.sequences(iter(strings)),
        km.sequences(frame["dna"]),
        km.sequences(pd.Series(strings)),
        km.sequences(pa.array(strings)),
        km.sequences({"a": "ACGT", "b": "acg"}),
        km.sequences(frame, target="y"),
        km.sequences(frame.lazy(), column="dna"),
        km.sequences(frame.to_pandas(), column="dna", target="y"),
        frame["dna"],
    ]:
        assert_array_equal(km.gram(km.Spectrum(k=2), data), expected)
    assert km.sequences(frame, target="y").to_polars().rows() == frame.rows()


def test_new_rows_follow_the_training_column_and_case():
    frame = pl.DataFrame({"name": ["x", "y"], "dna": ["acgt", "ACG"]})
    train = km.sequences(frame, column="dna", upper=True)
    assert_array_equal(km.gram(km.Spectrum(k=2), train, frame), [[3, 2], [2, 2]])
    with pytest.raises(ValueError, match="needs the column 'dna'"):
        km.gram(km.Spectrum(k=2), train, frame.drop("dna"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: km.sequences("ACGT"), TypeError, "list of strings"),
        (lambda: km.sequences(["AC", None]), ValueError, "row 1 is missing"),
        (lambda: km.sequences(["AC", 3]), TypeError, "got 3 in row 1"),
        (lambda: km.sequences(pl.DataFrame({"a": ["A"], "b": ["C"]})), ValueError, "'a', 'b'"),
        (lambda: km.Spectrum(k=0), ValueError, "k must be"),
        (lambda: km.Spectrum(k=range(3)), ValueError, "lengths from 1"),
        (lambda: km.Spectrum(k=range(1, 10**18)), ValueError, "lengths from 1"),
        (lambda: km.Spectrum(k=(1, 3)), TypeError, "range"),
        (lambda: km.Spectrum(k=30, mismatches=7), ValueError, "at most 6"),
        (lambda: km.WeightedDegree(degree=256), ValueError, "at most 255"),
        (lambda: km.WeightedDegree(degree=3, shift=-1), ValueError, "shift must be"),
        (lambda: km.Kmers(k=3, wildcard=True, mismatches=1), ValueError, "combined"),
        (lambda: features(km.Kmers(k=3, wildcard=True), "A.C"), ValueError, "also a letter"),
        (lambda: features(km.Kmers(k=3), "AC"), ValueError, "no training sequence"),
        (lambda: features(km.Kmers(k=2, alphabet="AC"), "ac"), ValueError, "letter case"),
        (lambda: features(km.Kmers(k=40, mismatches=6), "ACGT" * 20), MemoryError, "Spectrum"),
        (lambda: km.fit(km.Kmers(k=2), np.eye(2)), TypeError, "needs sequences, got vectors"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "kernel",
    [
        km.Spectrum(k=range(2, 5)),
        km.Spectrum(k=8, mismatches=1),
        km.Spectrum(k=5, mismatches=1).normalized(),
        km.Spectrum(k=4, mismatches=2, alphabet="ACGT"),
    ],
    ids=repr,
)
def test_weights_of_k_mers_give_the_sums_of_kernel_values(kernel):
    random = np.random.default_rng(0)
    letters = random.choice([*"ACGTN"], (2030, 90), p=[0.24] * 4 + [0.04])
    strings = ["".join(row[:length]) for length, row in enumerate(letters)]
    rows, coefficients = km.sequences(strings[30:]).rows, random.normal(size=(2000, 3))
    with running("test") as run:
        kernel = kernel.fitted(rows, np.ones(2000), run)
        new = rows.align(km.sequences(strings[:30]).rows, "test")
        found = kernel.summed(rows, Matrix.dense(coefficients), run)(new, run)
        values = kernel.source(Sides(rows, new, run)).matrix(run)
    np.testing.assert_allclose(found, values.T @ coefficients, rtol=1e-9, atol=1e-6)
