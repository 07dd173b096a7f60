"""The modules that a script written for the device imports: `catlass` and `torch_npu`."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from catlass_py import tla
from catlass_py.tla.host.npu import add_npu

_LANGUAGE = (
    "catlass",
    "catlass.core_api",
    "catlass.types",
    "catlass.base_dsl",
    "catlass.base_dsl.typing",
)
_SUBMODULES = ("params", "runtime", "utils")


def _language_module(name: str) -> ModuleType:
    module = ModuleType(name, tla.__doc__)
    module.__path__ = []
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update({public: getattr(tla, public) for public in tla.__all__})
    return module


class _NpuOnImport(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives torch its "npu" device when a script first imports `torch` or `torch_npu`.

    Torch loads a real `torch_npu` by itself, so scripts may count on that. It takes seconds to
    import, so a script that never does should not pay for it.
    """

    def __init__(self) -> None:
        self._torch_loader: Any = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name == "torch_npu":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is not None:
            self._torch_loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch":
            assert module.__spec__ is not None
            module.__loader__ = module.__spec__.loader = self._torch_loader
            self._torch_loader.exec_module(module)
            add_npu(module)
        else:
            npu = add_npu(importlib.import_module("torch"))
            vars(module).update(npu=npu, __version__="0")
            sys.modules["torch_npu.npu"] = npu


def install() -> None:
    """Provide the modules for the rest of this process."""
    modules = {
        name: _language_module(name) for name in (*_LANGUAGE, "catlass.tla", "catlass.tla.tensor")
    }
    for parent in ("catlass", "catlass.tla"):
        modules |= {f"{parent}.{name}": getattr(tla, name) for name in _SUBMODULES}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    sys.modules.update(modules)
    sys.meta_path.insert(0, _NpuOnImport())
