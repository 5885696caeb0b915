"""Regression without leaving polars, on the abalone data of Nash et al.

python examples/abalone.py abalone.data
"""

import sys

import polars as pl

import kernml as km

COLUMNS = ["sex", "length", "diameter", "height", "whole", "shucked", "viscera", "shell", "rings"]


def main(path: str) -> None:
    shells = (
        pl.scan_csv(path, has_header=False, new_columns=COLUMNS)
        # A height of zero was not measured.
        .with_columns(height=pl.when(pl.col("height") > 0).then("height"))
        .with_columns(meat_share=pl.col("shucked") / pl.col("whole"))
    )
    # The customary split trains on the first 3,133 rows.
    train, new = shells.head(3133).pipe(km.dataset, target="rings"), shells.slice(3133)

    svr = km.SVR(C=10, epsilon=0.5, kernel=km.Gaussian())
    learner = km.chain(km.Impute(), km.OneHot(), km.Standardize(), svr)
    result = km.cross_validate(learner, train)
    print(result.folds)
    print(f"cross-validated RMSE: {result.scores.rmse:.3f}")

    # A model is an expression, so predicting is one more step of a lazy query.
    errors = new.with_columns(error=km.expr(km.fit(learner, train)) - pl.col("rings"))
    rmse = pl.col("error").pow(2).mean().sqrt().alias("rmse")
    print(errors.group_by("sex").agg(pl.len(), rmse).sort("sex").collect())
    print(f"test RMSE: {errors.select(rmse).collect().item():.3f}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
