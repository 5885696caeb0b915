"""Pickles of kernml 0.1.0, which name each record by the module that then defined it."""

import pickle
from collections.abc import Callable
from typing import Any

from kernml import data, schema
from kernml.io import files


def _by_saved_name(find: Callable[..., Any]) -> Callable[..., Any]:
    def find_class(unpickler: Any, module: str, name: str) -> Any:
        if module.startswith("kernml.") and name in schema.entries():
            return schema.kind_named(name)
        if module.startswith("kernml.data.") and name in data.__all__:
            return getattr(data, name)
        return find(unpickler, module, name)

    return find_class


class _Unpickler(pickle.Unpickler):
    find_class = _by_saved_name(pickle.Unpickler.find_class)


def load_pickle(path: files.PathLike, *, joblib: bool = False) -> Any:
    """What a pickle from any release of kernml holds; with `joblib=True`, a file of `joblib.dump`.

    Like `pickle.load` it runs code from the file, so give it only files that you trust.
    """
    path = files.existing(path, "load_pickle")
    if not joblib:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    from unittest.mock import patch

    from joblib.numpy_pickle import NumpyUnpickler, load

    # joblib has no way to be given an unpickler.
    with patch.object(NumpyUnpickler, "find_class", _by_saved_name(NumpyUnpickler.find_class)):
        return load(path)
