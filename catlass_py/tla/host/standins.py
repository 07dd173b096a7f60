"""The modules that a script written for the device imports: `catlass` and `torch_npu`."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import inspect
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from catlass_py import tla
from catlass_py.tla.host import startup
from catlass_py.tla.host.npu import add_npu
from catlass_py.tla.options import VARIABLE

_LANGUAGE = (
    "catlass.tla",
    "catlass.tla.tensor",
    "catlass.core_api",
    "catlass.types",
    "catlass.base_dsl",
    "catlass.base_dsl.typing",
)
_SUBMODULES = ("params", "runtime", "utils")


def _fill_language(catlass: ModuleType) -> None:
    modules = {"catlass": catlass}
    for name in _LANGUAGE:
        modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    for module in modules.values():
        vars(module).update({public: getattr(tla, public) for public in (*tla.__all__, "__doc__")})
    for parent in ("catlass", "catlass.tla"):
        modules |= {f"{parent}.{name}": getattr(tla, name) for name in _SUBMODULES}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    sys.modules.update(modules)


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Provides `catlass` and `torch_npu`, and gives torch its "npu" device as it is imported.

    Torch loads a real `torch_npu` by itself, so scripts may count on that. It takes seconds to
    import, so a script that never does should not pay for it.
    """

    def __init__(self) -> None:
        self._torch_loader: Any = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in ("catlass", "torch_npu"):
            return ModuleSpec(name, self, is_package=True)
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is not None:
            self._torch_loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "catlass":
            _fill_language(module)
        elif module.__name__ == "torch":
            assert module.__spec__ is not None
            module.__loader__ = module.__spec__.loader = self._torch_loader
            self._torch_loader.exec_module(module)
            add_npu(module)
        else:
            npu = add_npu(importlib.import_module("torch"))
            vars(module).update(npu=npu, __version__="0")
            sys.modules["torch_npu.npu"] = npu


def _inherited(given: Mapping[Any, Any]) -> dict[str, str]:
    """An environment in which a child Python starts with the stand-ins and this run's options."""
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    folders = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*startup.__path__, *folders]))
    env.setdefault(VARIABLE, os.environ.get(VARIABLE, ""))
    return env


def _reach_children() -> None:
    os.environ.update(_inherited(os.environ))
    start = subprocess.Popen.__init__

    # Scripts often give a child a PYTHONPATH, or a whole environment, of their own.
    @functools.wraps(start)
    def start_child(*args: Any, **options: Any) -> None:
        call = inspect.signature(start).bind(*args, **options)
        env = call.arguments.get("env")
        call.arguments["env"] = _inherited(os.environ if env is None else env)
        start(*call.args, **call.kwargs)

    subprocess.Popen.__init__ = start_child  # type: ignore[method-assign]


def install() -> StandIns:
    """Provide the modules for the rest of this process, and to the Pythons that it starts."""
    finder = StandIns()
    sys.meta_path.insert(0, finder)
    _reach_children()
    return finder
