"""Lets threadpoolctl limit kernml's default threads, without importing it."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kernml._core import __version__

current: int | None = None
"""The limit that threadpoolctl has set."""


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "kernml"
        filename_prefixes = ("_core.",)
        check_symbols = ("PyInit_kernml_marker",)

        def get_num_threads(self) -> int:
            from kernml.run import available_threads

            return available_threads()

        def set_num_threads(self, num_threads: int) -> None:
            global current
            current = None
            if num_threads < self.get_num_threads():
                current = max(num_threads, 1)

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


class _OnImport:
    """Registers as soon as threadpoolctl is imported, since a limit set before that is missed."""

    _looking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "threadpoolctl" or self._looking:
            return None
        self._looking = True
        try:
            found = importlib.util.find_spec(name)
        finally:
            self._looking = False
        if found is not None and found.loader is not None:
            self._loader, found.loader = found.loader, self  # type: ignore[assignment]
        return found

    def create_module(self, found: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(found)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


if "threadpoolctl" in sys.modules:
    _register(sys.modules["threadpoolctl"])
else:
    sys.meta_path.insert(0, _OnImport())
