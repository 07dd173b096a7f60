"""The instructions of a vector core, with AscendC's names and argument order.

A ComputeFn calls the lane-wise ones and `pipe_barrier`. A node may also convert, broadcast, gather,
reduce and copy to and from GM. `count` is a number of lanes; a scalar is rounded to the type of
`dst`. `dst` may be a source, except where a function says "Not in place".
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from catlass_py._support.validate import one_of
from catlass_py.device import across_lanes, commands, derived_vec
from catlass_py.device.across_lanes import *  # noqa: F403
from catlass_py.device.derived_vec import *  # noqa: F403
from catlass_py.device.formats import wide_type
from catlass_py.device.instructions import COMPARISONS
from catlass_py.device.issuing import VecCall
from catlass_py.device.reductions import REDUCTIONS, as_axis
from catlass_py.device.rounding import TO_WHOLE, RoundMode, as_round_mode
from catlass_py.device.tensors import GlobalTensor, LocalTensor

if not TYPE_CHECKING:  # A checker would hide each name that it cannot read here.
    __all__ = ["broadcast", "cast", "compare", "copy_gm_to_ub", "copy_ub_to_gm", "pipe_barrier"]
    __all__ += ["reduce", "select", *across_lanes.__all__, *derived_vec.__all__]


def pipe_barrier() -> None:
    """Finish the steps so far before the next one starts: `PipeBarrier<PIPE_V>`."""
    commands.issue(commands.Barrier(line=VecCall("pipe_barrier").line))


def compare(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor | float, mode: str, count: int
) -> None:
    """dst = a mask for `select`, set where src0 is `lt`, `le`, `gt`, `ge`, `eq` or `ne` src1.

    Not in place. A mask is packed bits, which only `select` can read. The lanes must fill a
    multiple of 256 bytes. On AtlasA2, `ne` is false for NaN: use `eq`, and swap the select's sides.
    """
    VecCall("compare").step(dst, (src0, src1), count, one_of("comparison", mode, COMPARISONS))


def select(
    dst: LocalTensor, mask: LocalTensor, src0: LocalTensor, src1: LocalTensor | float, count: int
) -> None:
    """dst = src0 where `mask` is set, else src1. `dst` may be either side, but not the mask."""
    VecCall("select").step(dst, (mask, src0, src1), count)


def cast(
    dst: LocalTensor,
    src: LocalTensor,
    round_mode: RoundMode | str,
    count: int,
    *,
    saturate: bool | None = None,
) -> None:
    """dst = src, converted to the type of dst, which only a node can choose.

    From float32 to float32 it rounds to a whole number, under `rint`, `floor`, `ceil`, `round` or
    `trunc`. An op may do that.
    """
    call = VecCall("cast")
    buffers = call.buffer(dst, "dst"), call.buffer(src, "src")
    mode = as_round_mode(round_mode)
    if dst.dtype == src.dtype and mode in TO_WHOLE:
        call.step(dst, (src,), count, mode.value)
    else:
        lanes = call.length(count)
        commands.issue(commands.Conversion(*buffers, mode, saturate, lanes, line=call.line))


def broadcast(buffer: LocalTensor, aligned_shape: Sequence[int], axis: int | None) -> None:
    """Fill a tile from its own first row (axis 0), column (1) or lane (None). For nodes only."""
    call = VecCall("broadcast")
    rows, pitch = (call.length(extent, "an extent") for extent in aligned_shape)
    target = call.buffer(buffer, "buffer")
    commands.issue(commands.Broadcast(target, (rows, pitch), as_axis(axis), line=call.line))


def reduce(
    dst: LocalTensor, src: LocalTensor, op: str, shape: Sequence[int], pitch: int, axis: int | None
) -> None:
    """dst = the `sum`, `max` or `min` along `axis` of a tile's live lanes. For nodes only.

    The tile has `shape`, and its rows lie `pitch` lanes apart. `dst` is float32, or int32 for an
    integer tile, and its results are packed.
    """
    call = VecCall("reduce")
    buffers = call.buffer(dst, "dst"), call.buffer(src, "src")
    if dst.dtype != wide_type(src.dtype):
        raise call.refuse(f"of {src.dtype} needs a {wide_type(src.dtype)} dst", "type")
    rows, cols = (call.length(extent, "an extent") for extent in shape)
    op, pitch = one_of("reduction", op, REDUCTIONS), call.length(pitch, "pitch", cols)
    commands.issue(
        commands.Reduction(*buffers, op, (rows, cols), pitch, as_axis(axis), line=call.line)
    )


def copy_gm_to_ub(dst: LocalTensor, src: GlobalTensor, pitch: int) -> None:
    """Load a GM tile, putting its rows `pitch` lanes apart. For a node's LOAD stage."""
    call = VecCall("copy_gm_to_ub")
    tile = call.tile(src, "src", call.buffer(dst, "dst"))
    pitch = call.length(pitch, "pitch", tile.shape[1])
    commands.issue(commands.CopyIn(dst, tile, pitch, line=call.line))


def copy_ub_to_gm(
    dst: GlobalTensor, src: LocalTensor, pitch: int, *, atomic: str | None = None
) -> None:
    """Store a GM tile from rows that lie `pitch` lanes apart. For a node's STORE stage.

    With `atomic` (`sum`, `max` or `min`) the tile is folded into what GM holds.
    """
    call = VecCall("copy_ub_to_gm")
    tile = call.tile(dst, "dst", call.buffer(src, "src"))
    if tile.log is None:
        problem = f"writes to {tile.name}, an input; declare an output with get_output_spec"
        raise call.refuse(problem, "input")
    op = None if atomic is None else one_of("atomic operation", atomic, REDUCTIONS)
    pitch = call.length(pitch, "pitch", tile.shape[1])
    commands.issue(commands.CopyOut(tile, src, pitch, op, line=call.line))
