"""Transforms and feature selectors."""

from kernml.transforms import on_view as on_view
from kernml.transforms.scalers import Normalize, Rescale, Standardize

__all__ = ["Normalize", "Rescale", "Standardize"]
