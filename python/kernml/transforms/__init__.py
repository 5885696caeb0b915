"""Transforms and feature selectors."""

from kernml.transforms.apply import Apply
from kernml.transforms.filter import Filter
from kernml.transforms.pca import PCA
from kernml.transforms.scalers import Normalize, Rescale, Standardize
from kernml.transforms.selected import RandomFeatures

__all__ = [
    "PCA",
    "Apply",
    "Filter",
    "Normalize",
    "RandomFeatures",
    "Rescale",
    "Standardize",
]
