"""Reading and writing data and models."""

from kernml.io.expression import expr
from kernml.io.reading import read
from kernml.io.saving import load, save
from kernml.io.writing import write

__all__ = ["expr", "load", "read", "save", "write"]
