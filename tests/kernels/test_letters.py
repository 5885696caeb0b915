"""Unknown letters, and the letter case of new rows."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kernml as km

GAPPED = ["ACGT" + "N" * 12 + "ACGA", "TTGG" + "N" * 12 + "CCTT"]
PROTEINS = ["MKVLEFWYHQ" + "N" * 12, "DPRSTIGCAL" + "N" * 12]
KERNELS = [
    km.Spectrum(k=4),
    km.Spectrum(k=4, mismatches=1),
    km.WeightedDegree(degree=3),
    km.WeightedDegree(degree=3, shift=2),
    km.WeightedDegree(degree=3, mismatches=1),
]
TRANSFORMS = [
    km.Kmers(k=4),
    km.Kmers(k=range(1, 3), normalize=True),
    km.Kmers(k=3, wildcard=True),
    km.Kmers(k=3, mismatches=1),
    km.PositionalKmers(k=3),
]
BOXES = km.sequences(
    ["TATAAAGC", "GCTATAAA", "CTATAAAT", "GCGCGGCC", "CCGGCGCA", "ACGCGGCG"],
    target=[1] * 3 + [0] * 3,
)


def test_gaps_in_dna_do_not_match_each_other(tmp_path):
    (tmp_path / "gaps.fa").write_text(">a\n{}\n>b\n{}\n".format(*GAPPED))
    values = km.gram(km.Spectrum(k=4).normalized(), km.read(tmp_path / "gaps.fa"))
    assert_allclose(values, np.eye(2))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("unknown", "NRX-")
@pytest.mark.parametrize("fold", [str.upper, str.lower])
def test_an_unknown_base_is_as_a_letter_that_no_other_row_has(kernel, unknown, fold):
    strings = [fold(text.replace("N", unknown)) for text in GAPPED]
    apart = [fold(text.replace("N", own)) for text, own in zip(GAPPED, "12", strict=True)]
    plain = replace(kernel, alphabet=fold("ACGT")) if isinstance(kernel, km.Spectrum) else kernel
    expected = km.gram(plain, km.sequences(apart, unknown=""))[0, 1]
    assert km.gram(kernel, km.sequences(strings))[0, 1] == pytest.approx(expected)
    assert km.gram(kernel, pl.Series(strings))[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_no_feature_holds_an_unknown_base_and_a_proteins_n_is_a_letter(transform):
    for strings, has_n in ((GAPPED, False), (PROTEINS, True)):
        data = km.sequences(strings)
        names = km.fit(transform, data)(data).feature_names
        assert any("N" in name for name in names) == has_n


def test_the_training_rows_decide_what_a_letter_means():
    kernel, new = km.Spectrum(k=4), km.sequences(["ACGTNNNN"])
    assert km.gram(kernel, km.sequences(PROTEINS), new).tolist() == [[9], [9]]
    assert km.gram(kernel, km.sequences(GAPPED), ["MKVLENNNN"]).tolist() == [[0], [0]]
    masked = [text.replace("N", "X") for text in PROTEINS]
    assert km.gram(kernel, km.sequences(masked))[0, 1] == 0
    assert km.gram(kernel, km.sequences(["XXXX TAXI", "XXXX RANK"]))[0, 1] == 2


def test_unknown_or_an_alphabet_overrules_what_the_letters_suggest():
    assert km.gram(km.Spectrum(k=4), km.sequences(GAPPED, unknown=""))[0, 1] == 81
    assert km.gram(km.Spectrum(k=4, alphabet="ACGTN"), km.sequences(GAPPED))[0, 1] == 81
    assert km.gram(km.Spectrum(k=4), km.sequences(PROTEINS, unknown="N"))[0, 1] == 0
    with pytest.raises(TypeError, match="unknown must be"):
        km.sequences(GAPPED, unknown=True)


def test_unknown_bases_match_nothing_in_views_and_pairs():
    data, kernel = km.sequences(GAPPED), km.Spectrum(k=4)
    assert km.gram(kernel.on("dna"), km.views(dna=data))[0, 1] == 0
    assert km.gram(km.Pairwise(kernel), km.pairs(data, [0, 1], [0, 1]))[0, 1] == 0


@pytest.mark.parametrize(
    "learner",
    [
        km.SVM(kernel=km.Spectrum(k=3).normalized()),
        km.SVM(kernel=km.Spectrum(k=3, mismatches=1)),
        km.SVM(kernel=km.WeightedDegree(degree=3)),
        km.KNN(k=1, kernel=km.Spectrum(k=3).normalized()),
        km.chain(km.Kmers(k=3), km.LinearSVM()),
        km.chain(km.PositionalKmers(k=2), km.LinearSVM()),
    ],
)
def test_new_rows_are_put_in_the_one_case_that_training_had(learner):
    model = km.fit(learner, BOXES)
    expected = model(["GGTATAAC"] * 3)
    assert model(["ggtataac", "GGtataAC", "GGTATAAC"]).equals(expected)
    lower = km.sequences([text.lower() for text in BOXES.rows.strings], target=BOXES.target)
    assert km.fit(learner, lower)(["ggtataac", "GGtataAC", "GGTATAAC"]).equals(expected)


def test_training_rows_of_both_cases_keep_the_difference():
    data = km.sequences(["ACGT", "acgt"])
    assert km.gram(km.Spectrum(k=2), data, ["acg"]).tolist() == [[0], [2]]


def test_a_model_with_no_record_of_its_letters_keeps_its_kernel():
    data = km.sequences(GAPPED, target=[0, 1], unknown="")
    model = km.fit(km.SVM(kernel=km.Spectrum(k=4).normalized()), data)
    rows = replace(model.expansion.rows, unknown=None, case=None)
    bare = replace(model, expansion=replace(model.expansion, rows=rows))
    assert bare(["acgtnnnnnn"]).equals(model(["ACGTNNNNNN"]))
    fitted = km.fit(km.Kmers(k=4, normalize=True), data)
    bare = replace(fitted, like=replace(fitted.like, unknown=None, case=None))
    assert_allclose(bare(["acgtnnnnnn"]).to_numpy(), fitted(["ACGTNNNNNN"]).to_numpy())
