"""Runs the sections in `benches/sections`, each a module with a `main(only)`."""

import argparse
import importlib
import pkgutil

from benches import sections

if __name__ == "__main__":
    names = [module.name for module in pkgutil.iter_modules(sections.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--only", default="", help="run only workloads whose name holds this text")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(names):
        parser.error(f"there is no section {unknown.pop()}")
    for name in arguments.sections or names:
        importlib.import_module(f"benches.sections.{name}").main(arguments.only)
