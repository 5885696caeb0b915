"""Immutable datasets."""

from kernml.data.constructors import sequences, views
from kernml.data.dataset import Dataset, dataset
from kernml.data.dataset import as_dataset as as_dataset
from kernml.data.objects import objects
from kernml.data.pairs import pairs
from kernml.data.precomputed import precomputed

__all__ = ["Dataset", "dataset", "objects", "pairs", "precomputed", "sequences", "views"]
