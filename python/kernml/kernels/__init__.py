"""Similarities between rows."""

from kernml.kernels import algebra as algebra
from kernml.kernels.base import Kernel
from kernml.kernels.gram import gram
from kernml.kernels.standard import Gaussian, Laplacian, Linear, Polynomial, Sigmoid

__all__ = ["Gaussian", "Kernel", "Laplacian", "Linear", "Polynomial", "Sigmoid", "gram"]
