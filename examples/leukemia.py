"""Choosing 20 of 7,129 genes inside cross-validation, on the leukemia data of Golub et al.

    python examples/leukemia.py FOLDER

FOLDER holds leu.gz and leu.t.gz in LIBSVM's format.
"""

import sys
from pathlib import Path

import numpy as np

import kernml as km


def main(folder: Path) -> None:
    train, test = km.read(folder / "leu.gz"), km.read(folder / "leu.t.gz")
    svm = km.chain(km.Standardize(), km.SVM())
    selectors = {
        "RFE": km.RFE(keep=20),
        "Golub's score": km.Filter(score="golub", keep=20),
        "random genes": km.RandomFeatures(keep=20),
    }
    results = {}
    for name, selector in selectors.items():
        learner = km.chain(selector, svm)
        results[name] = km.cross_validate(learner, train)
        tested = km.evaluate(km.fit(learner, train), test)
        print(f"{name}, cross-validated: {results[name].scores.accuracy:.3f}")
        print(f"{name}, on the test file: {tested.scores.accuracy:.3f}")

    # Each fold chose its own genes. Those that most folds agree on are the ones to trust.
    genes = results["RFE"].log["kept"].explode().value_counts(name="folds")
    print(genes.sort("folds", "kept", descending=[True, False]).head(8))

    # With shuffled labels there is nothing to find, unless the test rows help to choose the genes.
    noise = train.with_target(np.random.default_rng(0).permutation(train.target))
    rfe = selectors["RFE"]
    leaked = km.cross_validate(svm, km.transform(km.select(rfe, noise), noise))
    honest = km.cross_validate(km.chain(rfe, svm), noise)
    print(f"shuffled labels, genes chosen before the folds: {leaked.scores.balanced_accuracy:.3f}")
    print(f"shuffled labels, genes chosen inside the folds: {honest.scores.balanced_accuracy:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
