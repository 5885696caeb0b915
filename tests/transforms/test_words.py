import unicodedata

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import kernml as km

TEXTS = ["The cat sat.", "the CAT, the dog", "", "A dog's day; a café", "sat the cat sat"]


@pytest.mark.parametrize("options", [{}, {"ngrams": 2}, {"min_count": 2}, {"idf": False}])
def test_the_features_are_scikit_learns(options):
    oracle = TfidfVectorizer(
        token_pattern=r"\w+",
        ngram_range=(1, options.get("ngrams", 1)),
        min_df=options.get("min_count", 1),
        use_idf=options.get("idf", True),
    ).fit(TEXTS)
    new = [*TEXTS, "an unseen cat"]
    found = km.fit(km.Words(**options), km.sequences(TEXTS))(km.sequences(new))
    assert found.feature_names == tuple(oracle.get_feature_names_out())
    np.testing.assert_allclose(found.to_numpy(), oracle.transform(new).toarray())


def test_each_column_of_text_has_its_own_words_and_a_null_is_empty():
    frame = pl.DataFrame({"a": ["x y", None, "x y"], "n": [1, 2, 3], "b": ["y", "y", None]})
    data = km.dataset(frame)
    found = km.fit(km.Words(), data)(frame).to_polars()
    assert found.columns == ["a:x", "a:y", "b:y", "n"]
    np.testing.assert_allclose(
        found.to_numpy(), [[0.5**0.5, 0.5**0.5, 1, 1], [0, 0, 1, 2], [0.5**0.5, 0.5**0.5, 0, 3]]
    )
    assert km.Words().fit_apply(data, None, km.Run(1, 100))[1].to_polars().equals(found)


def test_sequences_and_a_lone_column_serve_for_each_other():
    frame = pl.DataFrame({"text": [*TEXTS, None]})
    strings = km.sequences([*TEXTS, ""])
    expected = km.fit(km.Words(), strings)(strings).to_numpy()
    np.testing.assert_array_equal(km.fit(km.Words(), strings)(frame).to_numpy(), expected)
    np.testing.assert_array_equal(
        km.fit(km.Words(), km.dataset(frame))(strings).to_numpy(), expected
    )


def test_an_accent_is_the_same_in_either_form():
    fitted = km.fit(km.Words(), km.sequences(TEXTS))
    apart = fitted(km.sequences([unicodedata.normalize("NFD", "CAFÉ")])).to_polars()
    assert apart["café"].to_list() == [1]


def test_only_the_commonest_may_be_kept():
    assert km.fit(km.Words(max_words=2), km.sequences(TEXTS)).words == (("cat", "the"),)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no word is in 9 rows"):
        km.fit(km.Words(min_count=9), km.sequences(TEXTS))
    with pytest.raises(TypeError, match="needs a column of text"):
        km.fit(km.Words(), km.dataset(np.eye(2)))
    with pytest.raises(ValueError, match="column 't' is not text"):
        km.fit(km.Words(), km.dataset({"t": ["007", "bond"]}))([{"t": 7}])
