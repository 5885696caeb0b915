"""The public data sets as plain f64 arrays, which every contender is given alike."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np

FASHION = Path(os.environ.get("KERNML_FASHION", "/usr/share/datasets/fashion-mnist"))


def path(name: str) -> Path:
    if not os.environ.get("KERNML_DATA"):
        raise SystemExit("set KERNML_DATA to the folder of public data sets")
    return Path(os.environ["KERNML_DATA"], name)


def svmlight(*names: str, dense: bool = True) -> list[Any]:
    """x and y of each file in turn, at one width."""
    from sklearn.datasets import load_svmlight_files

    loaded = load_svmlight_files([str(path(name)) for name in names])
    for matrix in loaded[::2]:
        matrix.indices = matrix.indices.astype(np.int32)
        matrix.indptr = matrix.indptr.astype(np.int32)
    return [part.toarray() if dense and part.ndim == 2 else part for part in loaded]


def images(folder: Path, part: str, rows: int | None = None) -> tuple[Any, Any]:
    """Pixels over 255 and labels, from the idx files of `part` ("train" or "t10k")."""
    pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)[:rows] / 255
    return x, np.frombuffer(labels, np.uint8, offset=8)[:rows].astype(np.int64)
