"""What no kernel of an export can do."""

from __future__ import annotations

import attrs

from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import cannot_export
from catlass_py.device.arch import A2
from catlass_py.device.chip_casts import is_scaled
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, INT32, is_integer
from catlass_py.device.rounding import NEAREST_EVEN
from catlass_py.epilogue.meaning.forms import Convert, Form, Opaque, View, Write

_LARGEST_EXTENT = 2**31 - 1


def check_exportable(spec: KernelSpec) -> None:
    schedule = spec.schedule
    if schedule.shapes is not None and spec.depths is None:
        raise cannot_export("a list of shapes", "Export each problem with Gemm.")
    if need := attrs.evolve(spec.operands, scale_depth=None).special_need:
        raise cannot_export(need, "the CATLASS types for it have not been described to us.")
    extents = (spec.m, spec.n * spec.operands.b_panels, spec.k, *spec.batch)
    if not all(0 < each <= _LARGEST_EXTENT for each in extents):
        raise cannot_export(f"the extents {extents}", "each must be from 1 to 2**31 - 1.")
    if spec.groups == ():
        raise cannot_export("an empty group list", "Plan with as many groups as the device has.")
    if schedule.splits_k and (spec.depths or spec.c_type != spec.operands.accumulator):
        what = "groups along K" if spec.depths else f"an accumulator in {spec.c_type}"
        raise cannot_export(f"a split of K with {what}", "Choose a scheduler that keeps K whole.")
    for _, form in spec.graph.meaning.each(Form, idle=True):
        if problem := _problem(form, spec):
            raise cannot_export(spec.graph.label(form.member), problem)


def _problem(form: Form, spec: KernelSpec) -> str | None:
    match form:
        case Opaque():
            return "a node that states no meaning must be written in C++ by hand."
        case Convert() if form.saturate not in (None, is_integer(form.dtype)):
            return (
                f"the chip's Cast has no saturate={form.saturate}. Leave it out, and clamp before "
                "the cast if need be."
            )
        case Convert(keeps_bits=False) if is_scaled(form.source_type, form.dtype):
            if form.round_mode not in NEAREST_EVEN:
                return (
                    "a device scales this cast, and ignores its round mode. Cast through float32."
                )
        case Write(reduces=True) if form.dtype not in (FLOAT32, FLOAT16, BFLOAT16, INT32):
            return f"no one cast widens {form.dtype}. Reduce it as float32 or int32."
        case Write(combine=str()) if form.dtype.itemsize == 1 and not is_integer(form.dtype):
            return f"the chip has no atomics for {form.dtype}."
        case View() if form.dtype.itemsize == 1 and spec.arch.family == A2:
            return "Atlas A2 gathers no single bytes. Take the view in float16."
    return None
