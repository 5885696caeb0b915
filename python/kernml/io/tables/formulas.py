"""Text that a spreadsheet would run as a formula, unless an apostrophe stands before it."""

import polars as pl

# A sign alone, or before a plain number, runs nothing.
_FORMULA = r"('*(?:[\t\r]|\s*(?:[=@]|[-+][0-9.]*[^0-9.])))"


def escaped(texts: pl.Series) -> pl.Series:
    return texts.str.replace(f"^{_FORMULA}", "'$1")


def unescaped(texts: pl.Series) -> pl.Series:
    return texts.str.replace(f"^'{_FORMULA}", "$1")
