"""An "npu" device for torch that is really the CPU.

A move between the two copies, as it does with a real device: a script may keep the tensor that it
sent, or one that it fetched, and expect a later launch to leave it alone.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from catlass_py.device.arch import SUB_BLOCKS, Ascend950
from catlass_py.tla.options import current_settings

_FACTORIES = (
    "arange as_tensor asarray empty empty_like empty_strided eye full full_like linspace logspace "
    "normal ones ones_like rand rand_like randint randint_like randn randn_like randperm "
    "scalar_tensor tensor tril_indices triu_indices zeros zeros_like"
)
_TENSOR_FACTORIES = "new_empty new_full new_ones new_tensor new_zeros"


class _Stream:
    """Launches finish before they return, so there is nothing to wait for."""

    npu_stream = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        self._time = time.perf_counter()

    def synchronize(self, *args: Any) -> None:
        pass

    wait = wait_stream = wait_event = synchronize


class _Event(_Stream):
    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return (end._time - self._time) * 1000


def _nothing(*args: Any, **options: Any) -> None:
    pass


def _npu_module(torch: Any) -> ModuleType:
    cores = current_settings().cores
    properties = SimpleNamespace(
        name=Ascend950.name,
        cube_core_num=cores,
        vector_core_num=cores * SUB_BLOCKS,
        total_memory=Ascend950.memory_size,
        L2_cache_size=Ascend950.l2_size,
    )
    npu = ModuleType("torch.npu")
    idle = "empty_cache init set_compile_mode set_device set_stream synchronize"
    vars(npu).update(
        dict.fromkeys(idle.split(), _nothing),
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=torch.default_generator.manual_seed,
        _is_in_bad_fork=lambda: False,  # torch.manual_seed asks.
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device=None: properties.name,
        get_device_properties=lambda device=None: properties,
        device=contextlib.nullcontext,
        stream=contextlib.nullcontext,
        current_stream=_Stream,
        default_stream=_Stream,
        Stream=_Stream,
        Event=_Event,
    )
    return npu


def _is_npu(device: Any) -> bool:
    return type(device).__name__ in ("str", "device") and str(device).partition(":")[0] == "npu"


def _tensor_type(torch: Any) -> Any:
    class NpuTensor(torch.Tensor):  # type: ignore[misc]
        """Torch gives whatever is computed from one of these the same class."""

        is_npu = True

        @property
        def device(self) -> Any:
            # Torch and this library must see where the bytes really are.
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            return torch.device("cpu" if caller in ("torch", "catlass_py") else "npu:0")

        def npu(self, *args: Any, **options: Any) -> Any:
            return self

        def cpu(self, *args: Any, **options: Any) -> Any:
            return self.as_subclass(torch.Tensor).clone()

        def __deepcopy__(self, memo: Any) -> Any:
            return self.clone()

        def __reduce_ex__(self, protocol: Any) -> Any:
            # A file or another process gets it as a CPU tensor.
            return self.cpu().__reduce_ex__(protocol)

        def __repr__(self) -> str:
            return repr(self.as_subclass(torch.Tensor))

        def __format__(self, spec: str) -> str:
            return format(self.as_subclass(torch.Tensor), spec)

    return NpuTensor


def _taking_npu(create: Callable[..., Any], on_npu: Any) -> Callable[..., Any]:
    @functools.wraps(create)
    def wrapper(*args: Any, **options: Any) -> Any:
        device = options.get("device")
        if not _is_npu(device):
            tensor = create(*args, **options)
            return tensor.cpu() if str(device) == "cpu" else tensor
        tensor = create(*args, **{**options, "device": "cpu"})
        return tensor.npu() if create.__name__.startswith("as") else tensor.as_subclass(on_npu)

    return wrapper


def _add_moves(torch: Any, on_npu: Any) -> None:
    to = torch.Tensor.to

    def move(self: Any, *args: Any, **options: Any) -> Any:
        device = options.get("device", args[0] if args else None)
        if not _is_npu(device):
            moved = to(self, *args, **options)
            return moved.cpu() if isinstance(device, str | torch.device) else moved
        if "device" in options:
            return to(self, *args, **{**options, "device": "cpu"}).npu()
        return to(self, "cpu", *args[1:], **options).npu()

    torch.Tensor.to, torch.Tensor.is_npu = move, False
    torch.Tensor.npu = lambda self, *args, **options: self.clone().as_subclass(on_npu)


def _add_generator(torch: Any) -> None:
    base = torch.Generator

    class Generator(base):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return base.__new__(cls, "cpu" if _is_npu(device) else device)

    torch.Generator = Generator


def add_npu(torch: Any) -> ModuleType:
    """Teach torch the device, once, and give its `torch.npu` module."""
    if not hasattr(torch, "npu"):
        torch.npu = sys.modules["torch.npu"] = _npu_module(torch)
        # This only lets `torch.device` read the name; no tensor is ever made on that device.
        torch._C._rename_privateuse1_backend("npu")
        on_npu = _tensor_type(torch)
        for owner, names in ((torch, _FACTORIES), (torch.Tensor, _TENSOR_FACTORIES)):
            for name in names.split():
                setattr(owner, name, _taking_npu(getattr(owner, name), on_npu))
        _add_moves(torch, on_npu)
        _add_generator(torch)
    module: ModuleType = torch.npu
    return module
