"""A user's structure, with its module's own reader, label writer and options."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import kernml as km


class Hooks:
    def __init__(self, name: str) -> None:
        module, _, attribute = name.rpartition(":")
        if not (module and attribute):
            raise ValueError(f"--structure must be MODULE:NAME, as in tagger:Tagger, got {name!r}")
        folder = Path.cwd()
        if module.endswith(".py"):
            folder, module = Path(module).resolve().parent, Path(module).stem
        sys.path.insert(0, str(folder))
        self._module = importlib.import_module(module)
        if not hasattr(self._module, attribute):
            raise ValueError(f"--structure: the module {module} has no {attribute}")
        self._maker = getattr(self._module, attribute)
        self._own_options: list[str] = []
        self.write_label = getattr(self._module, "write_label", None)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        if hasattr(self._module, "add_arguments"):
            known = len(parser._actions)
            self._module.add_arguments(parser)
            self._own_options = [action.dest for action in parser._actions[known:]]

    def structure(self, options: argparse.Namespace) -> Any:
        if not callable(self._maker):
            return self._maker
        return self._maker(**{name: getattr(options, name) for name in self._own_options})

    def read(self, path: str) -> km.Dataset | None:
        """The module's reading of a file, if it has a reader."""
        if not hasattr(self._module, "read"):
            return None
        found = self._module.read(path)
        if isinstance(found, km.Dataset):
            return found
        if not (isinstance(found, tuple) and len(found) == 2):
            raise TypeError("--structure: read(path) must give a dataset or (inputs, outputs)")
        return km.objects(found[0], target=found[1])
