"""A small real data set that ships with the package."""

from pathlib import Path

import polars as pl

from kernml.data import Dataset, dataset

__all__ = ["demo_data"]


def demo_data() -> Dataset:
    """The Breast Cancer Wisconsin (Diagnostic) table: 569 tumours, 30 measurements of their cell
    nuclei, and the classes "benign" and "malignant" (the positive one).

    By W. H. Wolberg, W. N. Street and O. L. Mangasarian, from the UCI Machine Learning Repository,
    under CC BY 4.0.
    """
    table = pl.read_csv(Path(__file__).with_name("breast_cancer.csv"))
    return dataset(table, target="diagnosis", positive="malignant")
