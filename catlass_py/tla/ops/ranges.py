"""Run-time and compile-time loop ranges, and compile-time conditions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from catlass_py._support.source import warn_user
from catlass_py.tla.errors import DSLOptimizationWarning, TlaCoreAPIError
from catlass_py.tla.scope import active_scope, is_tracing
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import Int32, PerThread, constant, make

_LONG_UNROLL = 64


def _bounds(start: Any, end: Any, step: Any) -> tuple[Any, Any, Any]:
    start, end = (0, start) if end is None else (start, end)
    return start, end, 1 if step is None else step


def _bound(value: Any) -> Any:
    if isinstance(value, Int32) and type(value.value) is PerThread:
        return value.value
    return as_index(value)


class Range:
    """A run-time loop over Int32, with the arguments of Python's `range`. It is traced once."""

    __slots__ = ("_bounds",)

    def __init__(self, start: Any, end: Any = None, step: Any = None) -> None:
        self._bounds = [_bound(bound) for bound in _bounds(start, end, step)]

    def _is_per_thread(self) -> bool:
        return PerThread in map(type, self._bounds)

    def __iter__(self) -> Iterator[Any]:
        start, end, step = self._bounds
        scope = active_scope()
        if scope is None:  # On the host, a @tla.jit function is an ordinary one.
            yield from range(start, end, step)
            return
        core = scope.core
        if core is None:
            yield make(Int32, int(start))
            return
        if step == 0:
            raise TlaCoreAPIError("The step of a range is 0, so the loop would never end.")
        for index in range(start, end, step):
            core.strand.stop_if_cancelled()
            yield make(Int32, index)


def range_constexpr(start: Any, end: Any = None, step: Any = None) -> range:
    """A loop range that is unrolled when the kernel compiles, so its values are Python ints."""
    values = range(*(constant(bound, "range_constexpr") for bound in _bounds(start, end, step)))
    if len(values) >= _LONG_UNROLL and is_tracing():
        message = f"range_constexpr unrolls {len(values)} turns; tla.range would compile faster."
        warn_user(DSLOptimizationWarning(message))
    return values


def const_expr(value: Any) -> bool:
    """The truth of a value that is known when the kernel compiles."""
    return bool(constant(value, "const_expr"))
