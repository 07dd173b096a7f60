"""The data of a tiling or a plan, as its `to_dict` gives it, as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catlass_py._support.text import counted, format_table, printable
from catlass_py.broadcast.profiles import Profile
from catlass_py.errors import Finding

Data = Mapping[str, Any]

FIGURES = (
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
_DESCRIPTOR = ("loop_size", "loop_src_stride", "loop_dst_stride")
_SOFTWARE_LOOP = ("outer_size", "outer_stride")


def tiling_text(tiling: Data, profile: Profile) -> str:
    return _paragraphs(_summary(tiling), *_record(tiling), _remarks(tiling, profile))


def plan_text(plan: Data, shape: tuple[int, ...], profile: Profile) -> str:
    """`shape` is that of the outputs, as the caller sees them."""
    heading = (
        f"{printable(plan['name'])} on {printable(plan['arch'])}, profile {printable(profile)}: "
        f"gives {', '.join(plan['output_types'])} of shape {shape}\n"
        f"Live buffers: P = {plan['live_buffers']}; "
        f"with nothing fused, L = {plan['unfused_buffers']}"
    )
    rows = (
        (
            at,
            " ".join(step["waits"]),
            _buffers(step["reads"]),
            _buffers(step["writes"]),
            step["text"],
        )
        for at, step in enumerate(plan["steps"])
    )
    steps = format_table(("step", "waits", "reads", "writes", "work"), rows, right={"step"})
    remarks = _remarks(plan, profile)
    return _paragraphs(f"{heading}\n{_summary(plan)}", steps, *_record(plan), remarks)


def _buffers(places: Mapping[str, int]) -> str:
    return " ".join(f"{name}@{buffer}" for name, buffer in places.items())


def _summary(tiling: Data) -> str:
    ub = (
        f"UB: {counted(tiling['live_buffers'], 'buffer')} of {tiling['per_buf_bytes']} bytes "
        f"({tiling['per_buf_elems']} elements) in {tiling['ub_size']}"
    )
    if not tiling["total_tiles"]:
        return f"{ub}\nTiles: none, since the shape {tiling['shape']} is empty; one core idles"
    used, main, tiles = tiling["used_core_num"], tiling["main_core_num"], tiling["main_tiles"]
    shares = [f"{counted(main, 'core')} of {counted(tiles, 'tile')}"]
    if used > main:
        shares.append(f"{used - main} of {tiles - 1}")
    return (
        f"{ub}\nTiles: {tiling['total_tiles']}, from {tiling['shape']} split on axis "
        f"{tiling['split_axis']} (stored as {tiling['padded_split_axis']}); "
        f"one fills {tiling['buffer_fill']:.0%} of a buffer\n"
        f"Cores: {used} of {tiling['cores']} in use; {' and '.join(shares)}"
    )


def _record(tiling: Data) -> list[str]:
    tensors = (*tiling["inputs"], *tiling["outputs"])
    tables = [
        format_table(("field", "value"), ((name, tiling[name]) for name in FIGURES)),
        format_table(
            ("tensor", "shape", "strides"),
            ((each["name"], each["shape"], each["strides"]) for each in tensors),
        ),
    ]
    loads = [
        (tensor["name"], kind, transfer)
        for tensor in tiling["inputs"]
        for kind, transfer in tensor["transfers"].items()
    ]
    if loads:
        fields = _DESCRIPTOR + (_SOFTWARE_LOOP if loads[0][2]["outer_size"] else ())
        rows = ((name, kind, *(tuple(each[x]) for x in fields)) for name, kind, each in loads)
        table = format_table(("load", "tile", *fields), rows)
        tables.append(f"{table}\nSlots run from the innermost axis. Both paddings are 0 in each.")
    return tables


def _remarks(data: Data, profile: Profile) -> str:
    lines = [printable(Finding(**each)) for each in data["findings"]]
    if unknown := data["unknown"]:
        lines.append(f"Unknown for {printable(profile)}, and assumed to be as in AscendC:")
        lines += [f"  {name} = {profile.assumed(name)}" for name in unknown]
    return "\n".join(lines)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
