"""Chooses the kernel of an export: CATLASS's own wherever that will do, and else ours."""

from __future__ import annotations

import re
from pathlib import Path

from catlass_py._support.order import in_order
from catlass_py.codegen.cpp import visitor_kernel
from catlass_py.codegen.cpp.boundaries import on_boundaries
from catlass_py.codegen.cpp.own.kernel import write_own_kernel
from catlass_py.codegen.cpp.refusals import check_exportable
from catlass_py.codegen.cpp.spec import Buffer, Export, KernelSpec
from catlass_py.scheduler.schedule import Schedule

__all__ = ["INCLUDE", "Buffer", "Export", "export_of", "schedule_of"]

INCLUDE = Path(__file__).with_name("include")
_OUR_INCLUDE = re.compile(r'^#include "(catlass_py/\w+\.hpp)"$', re.MULTILINE)


def schedule_of(spec: KernelSpec) -> Schedule:
    """The tiles that the export runs, which without a scheduler may not be the plan's."""
    check_exportable(spec)
    spec = on_boundaries(spec)
    is_replaced = spec.scheduler_is_default and visitor_kernel.suffices(spec)
    return visitor_kernel.default_schedule(spec) if is_replaced else spec.schedule


def export_of(spec: KernelSpec) -> Export:
    """Raises `UnsupportedError`, naming what cannot be exported."""
    check_exportable(spec)
    spec = on_boundaries(spec)
    write = visitor_kernel.write if visitor_kernel.suffices(spec) else write_own_kernel
    text, buffers = write(spec)
    names = in_order(
        _OUR_INCLUDE.findall(text),
        lambda name: _OUR_INCLUDE.findall((INCLUDE / name).read_text(encoding="utf-8")),
    )
    shape = spec.m, spec.n * spec.operands.b_panels, spec.k
    headers = {name: INCLUDE / name for name in sorted(names)}
    return Export(text, tuple(buffers), spec.schedule.cores, shape, headers)
