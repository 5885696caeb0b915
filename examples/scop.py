"""Classifies proteins from their sequences alone. Data from SCOP, via Blakely et al.

python examples/scop.py 2.1.train.fasta.gz 2.1.test.fasta
"""

import sys

import kernml as km


def main(train_path: str, test_path: str) -> None:
    train, test = (km.read(path, target=int) for path in (train_path, test_path))
    print(train)

    # Proteins differ much in length, so their kernels are normalised.
    kernels = {
        "5-mers": km.Spectrum(k=5).normalized(),
        "1- to 3-mers": sum(km.Spectrum(k=k).normalized() for k in (1, 2, 3)) / 3,
    }
    for name, kernel in kernels.items():
        model = km.fit(km.SVM(kernel=kernel, class_weight="balanced"), train)
        scores = km.evaluate(model, test).scores
        print(f"{name}: test AUC {scores.roc_auc:.3f}, ROC50 {scores.roc50:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
