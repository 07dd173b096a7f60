"""Run-time and compile-time loop ranges, and compile-time conditions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from catlass_py._support.source import warn_user
from catlass_py.tla.errors import DSLOptimizationWarning, TlaCoreAPIError
from catlass_py.tla.scope import is_tracing
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import Int32, Numeric, constant, make

_LONG_UNROLL = 64


def _bounds(start: Any, end: Any, step: Any) -> tuple[Any, Any, Any]:
    start, end = (0, start) if end is None else (start, end)
    return start, end, 1 if step is None else step


class Range:
    """The values of a run-time loop, as Int32. The trace goes through its body once."""

    __slots__ = ("_bounds",)

    def __init__(self, start: Any, end: Any = None, step: Any = None) -> None:
        self._bounds = [as_index(bound) for bound in _bounds(start, end, step)]

    def __iter__(self) -> Iterator[Numeric]:
        start, end, step = self._bounds
        if is_tracing():
            return iter([make(Int32, int(start))])
        if step == 0:
            raise TlaCoreAPIError("The step of a range is 0, so the loop would never end.")
        return (make(Int32, index) for index in range(start, end, step))


def runtime_range(start: Any, end: Any = None, step: Any = None) -> Range:
    """A run-time loop range, with the arguments of Python's `range`."""
    return Range(start, end, step)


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
