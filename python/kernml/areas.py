"""The parts of kernml that load on first use, so that a program pays only for what it uses."""

import importlib
import importlib.util
import threading
from collections.abc import Iterator
from types import ModuleType

_AREAS = (
    "results",
    "selection",
    "learners.svm",
    "demo",
    "learners.linear",
    "transforms",
    "learners.wrappers",
    "io",
    "learners.direct",
    "learners.auto",
    "learners.structured",
)
"""Each lends its `__all__` to the package. An area comes after those that it imports."""
SUBPACKAGES = ("structures", "plot", "sklearn", "testing")
"""Used by their own names. All but the first need an optional package."""

# Threads that entered a cycle of imports from different sides would see half-made modules.
_IMPORTING = threading.RLock()


def imported(name: str) -> ModuleType:
    with _IMPORTING:
        return importlib.import_module(f"kernml.{name}")


def is_module(name: str) -> bool:
    return name.isidentifier() and importlib.util.find_spec(f"kernml.{name}") is not None


def in_turn() -> Iterator[ModuleType]:
    return map(imported, _AREAS)
