"""Reading and writing data and models."""

from kernml.io.reading import read
from kernml.io.writing import write

__all__ = ["read", "write"]
