"""A small real data set that ships with the package."""

from pathlib import Path

import numpy as np

from kernml.data import Dataset, dataset


def demo_data() -> Dataset:
    """The Breast Cancer Wisconsin (Diagnostic) table: 569 tumours, 30 measurements of their cell
    nuclei, and the classes "benign" and "malignant" (the positive one).

    By W. H. Wolberg, W. N. Street and O. L. Mangasarian, from the UCI Machine Learning Repository,
    under CC BY 4.0.
    """
    # Not polars' reader, which a forked child cannot use.
    path = Path(__file__).with_name("breast_cancer.csv")
    table = np.genfromtxt(path, None, delimiter=",", names=True, encoding="utf-8", deletechars="")
    return dataset(table, target="diagnosis", positive="malignant")
