"""The decorators that mark kernels, device functions and external functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.tla.scope import Scope, active_scope


class DeviceFunction:
    """A function under `@tla.jit`. On the host it is the plain function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise ArgumentError(f"tla.kernel and tla.jit decorate a function, got {function!r}.")
        functools.update_wrapper(self, function)
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._resolve(active_scope())(*args, **named)

    def _resolve(self, scope: Scope | None) -> Callable[..., Any]:
        return scope.program.function(self.function, decorated=True) if scope else self.function


class Kernel(DeviceFunction):
    """A function under `@tla.kernel`."""

    def __init__(self, function: Callable[..., Any], auto_sync: bool) -> None:
        super().__init__(function)
        self._auto_sync = auto_sync

    def _resolve(self, scope: Scope | None) -> Callable[..., Any]:
        if scope is None:
            name = self.function.__name__
            raise ArgumentError(
                f"{name} is a kernel. Compile it and launch the result: "
                f"tla.compile({name}, *args)(*args, block_num=1)."
            )
        scope.program.auto_sync |= self._auto_sync
        return super()._resolve(scope)


def kernel(function: Callable[..., Any] | None = None, *, auto_sync: str | None = None) -> Any:
    """Mark an entry point. With `auto_sync="v0"`, the pipes of a core are ordered for you."""
    if auto_sync not in (None, "v0"):
        raise ArgumentError(f'auto_sync is "v0" or None, got {auto_sync!r}.')
    mark = functools.partial(Kernel, auto_sync=auto_sync is not None)
    return mark if function is None else mark(function)


def jit(function: Callable[..., Any] | None = None) -> Any:
    """Mark a function that kernels call, and that may branch and loop on run-time values."""
    return DeviceFunction if function is None else DeviceFunction(function)


def extern(
    *, source: Any, name: str | None = None, include_dirs: Sequence[Any] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare a function written in Ascend C. A kernel that calls it cannot run on a CPU."""

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def refuse(*args: Any, **named: Any) -> None:
            raise UnsupportedError(
                f"{name or function.__name__} is written in Ascend C, which cannot run on a CPU. "
                "Give the kernel a @tla.jit function that does the same."
            )

        return refuse

    return declare
