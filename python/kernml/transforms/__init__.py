"""Transforms and feature selectors."""

from kernml.transforms.scalers import Normalize, Rescale, Standardize

__all__ = ["Normalize", "Rescale", "Standardize"]
