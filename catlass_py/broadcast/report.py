"""Tilings and plans as text, and as data for JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from catlass_py._support.text import counted, format_table, printable
from catlass_py.errors import Finding

if TYPE_CHECKING:
    from catlass_py.broadcast.plan import ElementwisePlan
    from catlass_py.broadcast.profiles import Profile
    from catlass_py.broadcast.steps import Work
    from catlass_py.broadcast.tiling import Tiling

_FIGURES = (
    "tiling_key",
    "block_dim",
    "workspace_size",
    "schedule_mode",
    "padded_shape",
    "padded_split_axis",
    "per_buf_bytes",
    "per_buf_elems",
    "ub_factor",
    "ub_outer",
    "ub_tail",
    "total_tiles",
    "used_core_num",
    "main_tiles",
    "main_core_num",
)
_CONTEXT = ("shape", "split_axis", "ub_size", "cores", "live_buffers", "core_use", "buffer_fill")
_DESCRIPTOR = ("loop_size", "loop_src_stride", "loop_dst_stride")
_SOFTWARE_LOOP = ("outer_size", "outer_stride")


def tiling_data(tiling: Tiling) -> dict[str, Any]:
    return {
        **{name: getattr(tiling, name) for name in (*_CONTEXT, *_FIGURES)},
        "inputs": [
            {**tensor._asdict(), "transfers": _transfers(tiling, at)}
            for at, tensor in enumerate(tiling.inputs)
        ],
        "outputs": [tensor._asdict() for tensor in tiling.outputs],
        "profile": tiling.profile.name,
        **_remarks_data(tiling.findings, tiling.unknown),
    }


def plan_data(plan: ElementwisePlan, work: Sequence[Work]) -> dict[str, Any]:
    return {
        "name": plan.name,
        "arch": plan.arch.name,
        **tiling_data(plan.tiling),
        "output_types": [spec.format.name for spec in plan.outputs],
        "unfused_buffers": plan.unfused_buffers,
        "steps": [
            {**attrs.asdict(step), "form": each.form, "text": each.text}
            for step, each in zip(plan.steps, work, strict=True)
        ],
        **_remarks_data(plan.findings, plan.unknown),
    }


def _remarks_data(findings: Iterable[Finding], unknown: Sequence[str]) -> dict[str, Any]:
    return {"findings": [attrs.asdict(each) for each in findings], "unknown": list(unknown)}


def _transfers(tiling: Tiling, position: int) -> dict[str, dict[str, Any]]:
    """The load of an input for the first tile, and for the first tail if that is shorter."""
    tiles = {"main": 0} if tiling.total_tiles else {}
    if tiling.ub_tail != tiling.ub_factor:
        tiles["tail"] = tiling.ub_outer - 1
    tensor = tiling.inputs[position]
    return {
        kind: attrs.asdict(tiling.transfer(tensor, tiling.tile(number)))
        for kind, number in tiles.items()
    }


def tiling_text(tiling: Tiling) -> str:
    remarks = _remarks(tiling.findings, tiling.unknown, tiling.profile)
    return _paragraphs(_summary(tiling), *_record(tiling), remarks)


def plan_text(plan: ElementwisePlan, work: Sequence[Work]) -> str:
    tiling = plan.tiling
    types = ", ".join(spec.format.name for spec in plan.outputs)
    heading = (
        f"{printable(plan.name)} on {printable(plan.arch)}, profile {printable(tiling.profile)}: "
        f"gives {types} of shape {plan.outputs[0].shape}\n"
        f"Live buffers: P = {plan.live_buffers}; with nothing fused, L = {plan.unfused_buffers}"
    )
    rows = (
        (number, " ".join(step.waits), _buffers(step.reads), _buffers(step.writes), each.text)
        for number, (step, each) in enumerate(zip(plan.steps, work, strict=True))
    )
    steps = format_table(("step", "waits", "reads", "writes", "work"), rows, right={"step"})
    remarks = _remarks(plan.findings, plan.unknown, tiling.profile)
    return _paragraphs(f"{heading}\n{_summary(tiling)}", steps, *_record(tiling), remarks)


def _buffers(places: Mapping[str, int]) -> str:
    return " ".join(f"{name}@{buffer}" for name, buffer in places.items())


def _summary(tiling: Tiling) -> str:
    ub = (
        f"UB: {counted(tiling.live_buffers, 'buffer')} of {tiling.per_buf_bytes} bytes "
        f"({tiling.per_buf_elems} elements) in {tiling.ub_size}"
    )
    if not tiling.total_tiles:
        return f"{ub}\nTiles: none, since the shape {tiling.shape} is empty; one core idles"
    shares = [f"{counted(tiling.main_core_num, 'core')} of {counted(tiling.main_tiles, 'tile')}"]
    if rest := tiling.used_core_num - tiling.main_core_num:
        shares.append(f"{rest} of {tiling.main_tiles - 1}")
    return (
        f"{ub}\nTiles: {tiling.total_tiles}, from {tiling.shape} split on axis {tiling.split_axis} "
        f"(stored as {tiling.padded_split_axis}); one fills {tiling.buffer_fill:.0%} of a buffer\n"
        f"Cores: {tiling.used_core_num} of {tiling.cores} in use; {' and '.join(shares)}"
    )


def _record(tiling: Tiling) -> list[str]:
    tables = [
        format_table(("field", "value"), ((name, getattr(tiling, name)) for name in _FIGURES)),
        format_table(("tensor", "shape", "strides"), (*tiling.inputs, *tiling.outputs)),
    ]
    loads = [
        (tensor.name, kind, transfer)
        for at, tensor in enumerate(tiling.inputs)
        for kind, transfer in _transfers(tiling, at).items()
    ]
    if loads:
        fields = _DESCRIPTOR + (_SOFTWARE_LOOP if loads[0][2]["outer_size"] else ())
        rows = ((name, kind, *(tuple(each[x]) for x in fields)) for name, kind, each in loads)
        table = format_table(("load", "tile", *fields), rows)
        tables.append(f"{table}\nSlots run from the innermost axis. Both paddings are 0 in each.")
    return tables


def _remarks(findings: Iterable[Finding], unknown: Sequence[str], profile: Profile) -> str:
    lines = [printable(finding) for finding in findings]
    if unknown:
        lines.append(f"Unknown for {printable(profile)}, and assumed to be as in AscendC:")
        lines += [f"  {name} = {profile.assumed(name)}" for name in unknown]
    return "\n".join(lines)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
