"""Tables as pandas frames, which scikit-learn's tools for text columns are written for."""

import importlib.util
from typing import Any

import numpy as np
import polars as pl


def has_pandas() -> bool:
    return importlib.util.find_spec("pandas") is not None


def to_pandas(frame: pl.DataFrame, index: Any = None) -> Any:
    """Without pyarrow, and with NaN for a null text, since an imputer does not look for None."""
    import pandas as pd

    columns = {}
    for column in frame.get_columns():
        if column.dtype == pl.String:
            texts = [np.nan if text is None else text for text in column.to_list()]
            columns[column.name] = np.array(texts, object)
        else:
            columns[column.name] = column.to_numpy(writable=True)
    return pd.DataFrame(columns, index=index)
