"""Reading and writing data and models."""

from kernml.io.expression import expr
from kernml.io.libsvm import read_libsvm_model, write_libsvm_model
from kernml.io.pickles import load_pickle
from kernml.io.reading import read
from kernml.io.saving import load, save
from kernml.io.writing import write

__all__ = [
    "expr",
    "load",
    "load_pickle",
    "read",
    "read_libsvm_model",
    "save",
    "write",
    "write_libsvm_model",
]
