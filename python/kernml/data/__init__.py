"""Immutable datasets."""

from kernml.data.dataset import Dataset, dataset
from kernml.data.dataset import as_dataset as as_dataset
from kernml.data.objects import objects
from kernml.data.precomputed import precomputed

__all__ = ["Dataset", "dataset", "objects", "precomputed"]
