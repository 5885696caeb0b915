"""A tour of the tasks in PyML's tutorial, on the Statlog heart data and Fisher's irises.

    python examples/tour.py FOLDER

FOLDER holds PyML's files heartSparse.data and iris.data.
"""

import sys
import tempfile
from pathlib import Path

import kernml as km


def report(name: str, result: km.Result) -> None:
    print(f"{name}: accuracy {result.scores.accuracy:.3f}, AUC {result.scores.roc_auc:.3f}")


def main(folder: Path) -> None:
    heart = km.read(folder / "heartSparse.data")
    print(heart)

    # Train, test, and keep the model.
    train, test = km.split(heart, test=0.3)
    model = km.fit(km.SVM(), train)
    print(km.evaluate(model, test))
    with tempfile.TemporaryDirectory() as scratch:
        km.save(model, Path(scratch, "heart.kernml"))
        print(km.predict(km.load(Path(scratch, "heart.kernml")), test).head(3))

    # Cross-validate kernels and other learners.
    learners = {
        "linear": km.SVM(),
        "balanced": km.SVM(class_weight="balanced"),
        "polynomial": km.SVM(kernel=km.Polynomial(degree=2).normalized()),
        "gaussian": km.SVM(kernel=km.Gaussian(gamma=0.05)),
        "neighbours": km.KNN(k=5),
        "ridge": km.RidgeClassifier(),
        "standardised": km.chain(km.Standardize(), km.SVM()),
        "unit rows": km.chain(km.Normalize(), km.SVM()),
        "probabilities": km.Calibrated(km.SVM()),
    }
    for name, learner in learners.items():
        report(name, km.cross_validate(learner, heart))
    report("repeated folds", km.cross_validate(km.SVM(), heart, folds=km.Folds(k=5, repeats=3)))
    one_out = km.cross_validate(km.SVM(), heart, folds=km.LeaveOneOut())
    print(f"leave-one-out: accuracy {one_out.scores.accuracy:.3f}")

    # Choose a model. Cross-validating the search itself gives an honest score.
    grid = [km.SVM(C=C, kernel=km.Gaussian(gamma=g)) for C in (0.1, 1, 10) for g in (0.01, 0.1, 1)]
    print(km.select(grid, heart, metric="roc_auc"))
    report("nested search", km.cross_validate(km.Search(grid), heart))
    report("two-stage search", km.cross_validate(km.AutoSVM(strategy="two_stage"), heart))

    # Choose features, inside each fold.
    print(km.select(km.RFE(keep=6), heart))
    report("filter", km.cross_validate(km.chain(km.Filter(keep=6), km.SVM()), heart))

    # Many classes.
    iris = km.read(folder / "iris.data", target=-1)
    svm = km.SVM(kernel=km.Gaussian())
    report("iris, one against the rest", km.cross_validate(km.OneVsRest(svm), iris))
    result = km.cross_validate(svm, iris)
    report("iris, one against one", result)
    print(result.confusion)
    pair = iris.keep_classes("Iris-versicolor", "Iris-virginica")
    report("iris, two classes", km.cross_validate(svm, pair))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
