"""Kernels, and the kinds of data that only a kernel can compare."""

from kernml.kernels.base import Kernel
from kernml.kernels.standard import Gaussian, Linear

__all__ = ["Gaussian", "Kernel", "Linear"]
