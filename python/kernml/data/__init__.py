"""Immutable datasets."""

from kernml.data.dataset import Dataset, dataset
from kernml.data.dataset import as_dataset as as_dataset
from kernml.data.objects import objects
from kernml.data.pairs import pairs
from kernml.data.precomputed import precomputed
from kernml.data.sequences import sequences
from kernml.data.views import views

__all__ = ["Dataset", "dataset", "objects", "pairs", "precomputed", "sequences", "views"]
