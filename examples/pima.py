"""Rakotomalala's course on the Pima diabetes data (NIDDK; Smith et al.), step by step.

    python examples/pima.py pima.txt [gains.png]

The file has tabs between columns, and a header that ends in `diabete`.
"""

import sys

import numpy as np

import kernml as km


def specificity(fold: km.Result) -> float:
    """The share of healthy people who are called healthy."""
    healthy = fold.predictions.filter(target="negative")
    return (healthy["prediction"] == "negative").mean()


def main(path: str, picture: str | None = None) -> None:
    pima = km.read(path, target="diabete")
    shuffled = np.random.RandomState(0).permutation(len(pima))
    train, test = pima.take(shuffled[300:]), pima.take(shuffled[:300])

    logistic = km.Logistic(intercept="penalized")
    result = km.evaluate(km.fit(logistic, train), test)
    print("confusion:", [list(row) for row in result.confusion.drop("target").rows()])
    print(f"accuracy: {result.scores.accuracy:.3f}")
    print(f"specificity: {result.score(km.Metric('specificity', specificity)):.3f}")
    print(f"10-fold accuracy: {km.cross_validate(logistic, pima, folds=10).scores.accuracy:.3f}")

    gains = km.gains_curve(result)
    found = np.interp(0.3, gains["share_of_rows"], gains["share_of_positives"])
    print(f"positives in the best-scored 30%: {found:.3f}")
    if picture:
        km.plot.gains(result).figure.savefig(picture)

    kernels = (km.Linear(), km.Gaussian())
    grid = [
        km.chain(km.Standardize(), km.SVM(C=C, kernel=k)) for C in (0.1, 1, 10) for k in kernels
    ]
    best = km.select(grid, train)
    print(best.trials)
    print(f"accuracy of the search's choice: {km.evaluate(best, test).scores.accuracy:.3f}")

    four = km.fit(km.chain(km.RFE(by=logistic, keep=4, step=1, standardize=False), logistic), train)
    print("RFE keeps:", ", ".join(four.step(km.RFE).kept))
    print(f"accuracy on those: {km.evaluate(four, test).scores.accuracy:.3f}")

    # Without a penalty, the coefficients are those that statistics packages report.
    plain = km.fit(km.Logistic(penalty=None), pima)
    print(f"intercept: {plain.intercept:.4f}")
    for name, weight in zip(pima.feature_names, plain.weights, strict=True):
        print(f"{name}: {weight:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
