"""A random search over a chain of scaling, PCA and a Gaussian SVM.

    python examples/random_search.py FILE

FILE is any classification data in LIBSVM's format with several features, such as heart_scale.
"""

import sys

import numpy as np

import kernml as km


def main(path: str) -> None:
    train, test = km.split(km.read(path))
    random = np.random.default_rng(0)

    def draw() -> km.Classifier:
        components = random.integers(1, len(train.feature_names), endpoint=True)
        C, gamma = 10 ** random.uniform(-1, 3), 10 ** random.uniform(-4, 0)
        svm = km.SVM(C=C, kernel=km.Gaussian(gamma=gamma))
        return km.chain(km.Standardize(), km.PCA(components=components), svm)

    best = km.select([draw() for _ in range(60)], train)
    print(best)
    print(best.model.step(km.PCA))
    print(f"selection score: {best.selection_score:.3f}")
    print(f"test accuracy: {km.evaluate(best, test).scores.accuracy:.3f}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
