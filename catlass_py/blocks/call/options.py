"""The options that Gemm and GroupedGemm share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from catlass_py._support.validate import flag, optional_flag
from catlass_py.device.arch import Arch, Ascend950, core_count, get_arch
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.ub_plan import as_compute_length
from catlass_py.epilogue.graph.visitors import Composite, Visitor
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.errors import ArgumentError
from catlass_py.host.options import as_backend, as_mode, as_progress, as_threads
from catlass_py.host.workers import Progress
from catlass_py.scheduler.registry import as_scheduler

Epilogue: TypeAlias = Visitor | Callable[..., Any]


def _as_epilogue(epilogue: Epilogue | None) -> Visitor | FusedFunction | None:
    if epilogue is None or isinstance(epilogue, (VisitorImpl, Composite, FusedFunction)):
        return epilogue
    if isinstance(epilogue, type) or not callable(epilogue) or hasattr(epilogue, "with_scalars"):
        raise ArgumentError(
            f"epilogue must be a visitor or a function of the accumulator, got {epilogue!r}. "
            "To run one op, pass lambda acc: fn.call(op, acc)."
        )
    return FusedFunction(epilogue)


@attrs.frozen(eq=False)
class Options:
    """Checked when set. Whatever is None is chosen to fit the shape, the types and the chip."""

    epilogue: Visitor | FusedFunction | None = attrs.field(default=None, converter=_as_epilogue)
    arch: Arch = attrs.field(default=Ascend950, kw_only=True, converter=get_arch)
    cores: int | None = attrs.field(default=None, kw_only=True)
    scheduler: Any = attrs.field(
        default=None, kw_only=True, converter=attrs.converters.optional(as_scheduler)
    )
    compute_length: int | None = attrs.field(
        default=None, kw_only=True, converter=attrs.converters.optional(as_compute_length)
    )
    acc_in_ub: bool = attrs.field(default=False, kw_only=True)
    mode: str = attrs.field(default="fast", kw_only=True, converter=as_mode)
    backend: str = attrs.field(default="auto", kw_only=True, converter=as_backend)
    threads: int | None = attrs.field(default=None, kw_only=True, converter=as_threads)
    fold: bool | None = attrs.field(default=None, kw_only=True)
    hf32: bool = attrs.field(default=False, kw_only=True)
    progress: Progress | None = attrs.field(default=None, kw_only=True, converter=as_progress)

    def __attrs_post_init__(self) -> None:
        core_count(self.cores, self.arch)
        flag("acc_in_ub", self.acc_in_ub)
        flag("hf32", self.hf32)
        optional_flag("fold", self.fold)
