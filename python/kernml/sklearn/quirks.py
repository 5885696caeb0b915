"""What some of scikit-learn's estimators do that its common interface does not tell."""

from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from kernml.values import Floats, Ints

_DELEGATES = ("best_estimator_", "final_estimator_", "estimator_")


def seed(estimator: Any) -> None:
    """Makes 0 of each `random_state` that was left at None, a shuffling splitter's included."""
    given = estimator.get_params()
    unseeded = (name for name, item in given.items() if item is None)
    estimator.set_params(**{name: 0 for name in unseeded if name.endswith("random_state")})
    for splitter in (item for item in given.values() if hasattr(item, "get_n_splits")):
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = 0


def fix_encoders_folds(estimator: Any, y: Any, owners: Ints | None) -> None:
    """From scikit-learn 1.9, `TargetEncoder` takes its seed only with a splitter, so it is given
    one. Rows with equal `owners` then stay in one fold, or each would give away the other's target.
    """
    for part in (estimator, *estimator.get_params().values()):
        unseeded = isinstance(part, TargetEncoder) and part.random_state == "deprecated"
        if not (unseeded and isinstance(part.cv, int) and part.shuffle and y is not None):
            continue
        if owners is not None and part.cv <= len(np.unique(owners)) < len(owners):
            part.cv = list(GroupKFold(part.cv, shuffle=True, random_state=0).split(y, y, owners))
        else:
            by_class = part.target_type != "continuous"
            part.cv = check_cv(part.cv, y, classifier=by_class, shuffle=True, random_state=0)


def scores_pairs(fitted: Any) -> bool:
    """Whether `decision_function` has a column for each pair of classes. With three classes its
    shape does not tell."""
    if isinstance(fitted, Pipeline):
        return scores_pairs(fitted[-1])
    # Boosting asks its members for predictions only.
    if not isinstance(fitted, AdaBoostClassifier):
        for name in _DELEGATES:
            if (inner := getattr(fitted, name, None)) is not None:
                return scores_pairs(inner)
    return getattr(fitted, "decision_function_shape", None) == "ovo"


def by_class(pairs: Floats, count: int) -> Floats:
    """`SVC`'s "ovr" scores from its "ovo" ones, which favour the earlier class of each pair: the
    votes, and the sum of the scores squeezed so that it only settles ties."""
    earlier, later = (np.eye(count)[side] for side in np.triu_indices(count, 1))
    votes, sums = (pairs >= 0) @ earlier + (pairs < 0) @ later, pairs @ (earlier - later)
    return np.asarray(votes + sums / (3 * (np.abs(sums) + 1)))


def to_pandas(frame: pl.DataFrame, index: Any = None) -> Any:
    """The frame that the tools for text columns are written for. It is made without pyarrow, and
    has NaN for a null text, since an imputer does not look for None."""
    import pandas as pd

    columns = {}
    for column in frame.get_columns():
        if column.dtype == pl.String:
            texts = [np.nan if text is None else text for text in column.to_list()]
            columns[column.name] = np.array(texts, object)
        else:
            columns[column.name] = column.to_numpy(writable=True)
    return pd.DataFrame(columns, index=index)
