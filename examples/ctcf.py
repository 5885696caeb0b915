"""Which stretches of DNA does the protein CTCF bind? Data from ENCODE, via Blakely et al.

python examples/ctcf.py CTCF.train.fasta.gz CTCF.test.fasta.gz
"""

import sys

import numpy as np

import kernml as km


def main(train_path: str, test_path: str) -> None:
    # Each header is just the label.
    train, test = (km.read(path, target=int) for path in (train_path, test_path))

    kernels = [km.Spectrum(k=4), km.Spectrum(k=6), km.Spectrum(k=5, mismatches=1, alphabet="ACGT")]
    grid = [km.SVM(C=C, kernel=kernel.normalized()) for kernel in kernels for C in (1, 10)]
    model = km.select(grid, train, metric="roc_auc")
    print("chosen:", model.best)
    print(f"test AUC: {km.evaluate(model, test).scores.roc_auc:.3f}")

    # Explicit features show what a linear model looks for.
    linear = km.fit(km.chain(km.Kmers(k=6, normalize=True), km.LinearSVM()), train)
    names = linear.step(km.Kmers).features.names
    print("top 6-mers:", *(names[at] for at in np.argsort(-linear.final.weights)[:5]))


if __name__ == "__main__":
    main(*sys.argv[1:])
