"""From LLVM IR to machine code, through llvmlite."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import attrs
import numpy as np
from llvmlite import binding

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Held for every use of LLVM, and across a fork, so that a child never finds LLVM in mid-change.
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )

# Code that nobody holds. The next compilation frees it: a finalizer may run in any thread at any
# point, where it cannot safely wait for a lock.
_RETIRED: list[tuple[Any, Any]] = []


@attrs.frozen(cache_hash=True)
class Target:
    """A CPU to generate code for, in LLVM's terms."""

    triple: str
    cpu: str = "generic"
    features: tuple[str, ...] = ()
    """Such as `+avx2` and `-f16c`."""

    @property
    def lanes(self) -> int:
        """Elements to a vector: one register of float32, or two where they are 128 bits wide."""
        return 16 if "+avx512bw" in self.features else 8

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_half(self) -> bool:
        return "+f16c" in self.features or self.is_arm

    def machine(self) -> Any:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        return binding.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=",".join(self.features), opt=2, jit=True
        )


def compiled_once(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that looks for cached code. Threads that miss together would all compile."""

    @functools.wraps(function)
    def in_turn(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        with _LOCK:
            return function(*arguments, **named)

    return in_turn


@functools.cache
def host() -> Target:
    with _LOCK:
        triple = binding.get_process_triple()
        try:
            cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
        except RuntimeError:  # The system does not tell, so assume the least.
            cpu, features = "generic", ""
    # LLVM's list leaves out Arm's dot product. NumPy asks the system for it.
    found = np.show_config("dicts").get("SIMD Extensions", {})
    if "ASIMDDP" in (*found.get("baseline", ()), *found.get("found", ())):
        features += ",+dotprod"
    return Target(triple, cpu, tuple(filter(None, features.split(","))))


class MachineCode:
    """A compiled module. `address`, that of its function `name`, is valid while this is held."""

    def __init__(self, text: str, name: str, target: Target) -> None:
        with _LOCK:
            while _RETIRED:
                for resource in _RETIRED.pop():
                    resource.close()
            # A context of its own, since LLVM keeps constants and types until their context goes.
            context = binding.create_context()
            module = binding.parse_assembly(text, context)
            module.triple = target.triple
            engine = binding.create_mcjit_compiler(module, target.machine())
            # Not at exit, when a daemon thread may still be running the code.
            weakref.finalize(self, _RETIRED.append, (engine, context)).atexit = False
            engine.finalize_object()
            self.address: int = engine.get_function_address(name)
