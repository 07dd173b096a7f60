"""The options of an Elementwise."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from catlass_py._support.limits import MAX_CORES
from catlass_py._support.validate import flag, whole_number
from catlass_py.broadcast.profiles import ASCENDC, Profile, as_profile
from catlass_py.broadcast.steps import Step
from catlass_py.device.arch import Arch, Ascend950, get_arch
from catlass_py.errors import ArgumentError
from catlass_py.host.options import as_backend, as_mode, as_progress, as_threads
from catlass_py.host.workers import Progress


def _as_function(function: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(function, np.ufunc):
        try:
            inspect.signature(function)
        except (TypeError, ValueError):
            raise ArgumentError(f"Elementwise takes a Python function, got {function!r}.") from None
    return function


def _as_cores(cores: int | None) -> int | None:
    return None if cores is None else whole_number("cores", cores, least=1, most=MAX_CORES)


def _as_merge_axes(merge_axes: bool) -> bool:
    return flag("merge_axes", merge_axes)


def _as_buffer_limit(most: int | None) -> int | None:
    return None if most is None else whole_number("max_live_buffers", most, least=1)


def _as_steps(steps: Iterable[Step] | None) -> tuple[Step, ...] | None:
    if steps is None:
        return None
    given = tuple(steps) if isinstance(steps, Iterable) else (steps,)
    for step in given:
        if not isinstance(step, Step):
            raise ArgumentError(f"steps must be a list of Step, like plan.steps; got {step!r}.")
    return given


@attrs.frozen(eq=False)
class Options:
    """Checked when set."""

    function: Callable[..., Any] = attrs.field(converter=_as_function)
    arch: Arch = attrs.field(default=Ascend950, kw_only=True, converter=get_arch)
    cores: int | None = attrs.field(default=None, kw_only=True, converter=_as_cores)
    profile: Profile = attrs.field(default=ASCENDC, kw_only=True, converter=as_profile)
    mode: str = attrs.field(default="fast", kw_only=True, converter=as_mode)
    backend: str = attrs.field(default="auto", kw_only=True, converter=as_backend)
    threads: int | None = attrs.field(default=None, kw_only=True, converter=as_threads)
    merge_axes: bool = attrs.field(default=False, kw_only=True, converter=_as_merge_axes)
    max_live_buffers: int | None = attrs.field(
        default=None, kw_only=True, converter=_as_buffer_limit
    )
    steps: tuple[Step, ...] | None = attrs.field(
        default=None, kw_only=True, converter=_as_steps, repr=False
    )
    progress: Progress | None = attrs.field(default=None, kw_only=True, converter=as_progress)
