"""Python imports this as a child process starts. It loads the stand-ins once one is asked for."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_FOLDER = os.path.dirname(__file__)


def _import_from_here(name: str) -> Any:
    """From the copy of the library that the parent runs, whether or not this Python finds it."""
    root = os.path.abspath(os.path.join(_FOLDER, *[os.pardir] * 4))
    sys.path.insert(0, root)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(root)


class _OnFirstUse:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in ("catlass", "torch", "torch_npu"):
            return None
        sys.meta_path.remove(self)
        try:
            standins = _import_from_here("catlass_py.tla.host.standins")
        except ImportError:
            if name == "torch":  # An unrelated program, on a Python that lacks our dependencies.
                return None
            raise
        return standins.install().find_spec(name, path)


def _run_the_hidden_namesake() -> None:
    others = [folder for folder in sys.path if folder != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _OnFirstUse())
    _run_the_hidden_namesake()
