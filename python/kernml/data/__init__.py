"""Immutable datasets."""

from kernml.data.dataset import Dataset, dataset
from kernml.data.dataset import as_dataset as as_dataset

__all__ = ["Dataset", "dataset"]
