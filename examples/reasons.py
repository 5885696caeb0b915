"""From raw tables to a cut, reasons and intervals.

    python examples/reasons.py churn.parquet houses.parquet [reasons.png]

Each table has a `target` column: whether a customer left, and a house's price.
"""

import sys

import polars as pl

import kernml as km


def churn(path: str, picture: str | None) -> None:
    train, test = km.split(km.read(path, target="target"))
    svm = km.chain(km.Prepare(), km.Relevance(), km.SVM(kernel=km.Gaussian()))
    model = km.fit(km.Thresholded(svm), train)
    for name, it in (("at 0", model.model), ("at the best cut", model)):
        print(f"balanced accuracy {name}: {km.evaluate(it, test).scores.balanced_accuracy:.3f}")
    print("matters most:", ", ".join(km.importance(model, test, metric="roc_auc")["feature"][:3]))

    likeliest = test.take([model(test)["score"].arg_max()])
    reasons = km.explain(model, likeliest, background=train)
    largest = reasons.drop("(base)", "(error)").unpivot().top_k(3, by=pl.col("value").abs())
    print(
        "reasons for the highest score:",
        ", ".join(f"{name} {value:+.2f}" for name, value in largest.rows()),
    )
    if picture:
        km.plot.explanation(reasons).figure.savefig(picture)


def houses(path: str) -> None:
    train, test = km.split(km.read(path, target="target"), stratified=False)
    ridge = km.chain(km.Prepare(), km.Relevance(), km.Ridge(alpha=0.1, kernel=km.Laplacian()))
    result = km.evaluate(km.fit(km.Conformal(ridge, coverage=0.9), train), test)
    print(result.predictions.select("target", "prediction", "lower", "upper").head(3))
    print(f"share inside their intervals: {result.scores.coverage:.3f}")


def main(customers: str, prices: str, picture: str | None = None) -> None:
    churn(customers, picture)
    houses(prices)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
