"""Transforms and feature selectors."""

from kernml.transforms import on_view as on_view
from kernml.transforms.apply import Apply
from kernml.transforms.filter import Filter
from kernml.transforms.impute import Impute
from kernml.transforms.kmers import Kmers, PositionalKmers
from kernml.transforms.nystroem import Nystroem
from kernml.transforms.one_hot import OneHot
from kernml.transforms.pca import PCA
from kernml.transforms.rfe import RFE
from kernml.transforms.scalers import Normalize, Rescale, Standardize
from kernml.transforms.scores import Scores
from kernml.transforms.selected import RandomFeatures

__all__ = [
    "PCA",
    "RFE",
    "Apply",
    "Filter",
    "Impute",
    "Kmers",
    "Normalize",
    "Nystroem",
    "OneHot",
    "PositionalKmers",
    "RandomFeatures",
    "Rescale",
    "Scores",
    "Standardize",
]
