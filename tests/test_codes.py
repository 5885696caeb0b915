import numpy as np
import polars as pl
import pytest

from kernml.codes import by_first_appearance, factorized, stable_order
from kernml.data.foreign import as_codes

DRAWN = np.random.default_rng(0).integers(-700, 700, size=30_000)
COLUMNS = {
    "integers": DRAWN * 2**40,
    "narrow": DRAWN.astype(np.int16),
    "Booleans": DRAWN > 0,
    "floats": np.choose(DRAWN % 5, [0.0, -0.0, np.nan, -np.nan, DRAWN / 7]),
    "text": DRAWN.astype(str),
    "strided": DRAWN[::-3],
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("count", [0, 1, 150, 30_000])
def test_codes_are_those_of_a_sort(name, count):
    values = COLUMNS[name][:count]
    distinct, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    for found, expected in zip(factorized(values), (distinct, codes), strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(by_first_appearance(values), firsts.argsort().argsort()[codes])
    np.testing.assert_array_equal(stable_order(codes), codes.argsort(kind="stable"))


@pytest.mark.parametrize("collides", [False, True])
@pytest.mark.parametrize("nulls", [[], [0, 77]])
def test_text_is_coded_whatever_its_hashes(collides, nulls, monkeypatch):
    text = pl.Series(DRAWN).cast(pl.String).scatter(nulls, None)
    if collides:
        monkeypatch.setattr(pl.Series, "hash", lambda it: pl.Series(np.arange(len(it)) % 2))
    codes, levels = as_codes(text)
    assert levels.gather(codes).equals(text)
    assert levels.is_unique().all() and not levels.has_nulls()
