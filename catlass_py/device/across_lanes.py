"""The vendor's instructions that mix lanes, with their rules. Only a node may call them."""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py._support.validate import one_of
from catlass_py.device import reductions
from catlass_py.device.arch import A2, A950, Arch, Family
from catlass_py.device.commands import Command, Span, issue
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    Array,
    DType,
)
from catlass_py.device.instruction import VECTOR_BYTES
from catlass_py.device.issuing import VecCall
from catlass_py.device.tensors import LocalTensor
from catlass_py.errors import GraphError, HazardError, UnsupportedError

__all__ = ["brcb", "gather", "reduce_data_block", "reduce_max", "reduce_repeat", "reduce_sum"]

_MOST_REPEATS = 255
_BLOCKS = VECTOR_BYTES // BLOCK_BYTES
_GATHER_REACH_ON_950 = {1: 2**16, 2: 2**17}
_FLOATS = (FLOAT32, FLOAT16)
_MOVABLE = (*_FLOATS, INT32, INT16, BFLOAT16)
_TYPES: Mapping[str, Mapping[Family, tuple[DType, ...]]] = {
    "brcb": {A2: _MOVABLE, A950: (*_MOVABLE, INT8)},
    "gather": {A2: _MOVABLE, A950: (*_MOVABLE, INT8)},
    "reduce_repeat": {A2: _FLOATS, A950: (*_FLOATS, INT32, INT16)},
    "reduce_data_block": {A2: _FLOATS, A950: _FLOATS},
    "reduce_sum": {A2: _FLOATS, A950: (*_FLOATS, INT32)},
    "reduce_max": {A2: _FLOATS, A950: (*_FLOATS, INT32, INT16)},
}


def _lanes(ub: Array, span: Span) -> Array:
    tensor, count = span
    return np.ndarray((count,), tensor.dtype, ub, tensor.offset)


@attrs.frozen
class AcrossLanes(Command):
    function: str
    dst: Span
    src: Span

    @property
    def name(self) -> str:
        return self.function

    def reads(self) -> list[Span]:
        return [self.src]

    def writes(self) -> list[Span]:
        return [self.dst]

    def check_chip(self, arch: Arch, owner: str) -> None:
        dtype, types = self.src[0].dtype, _TYPES[self.function][arch.family]
        if dtype not in types:
            raise UnsupportedError(
                f"{owner} needs vec.{self.name} on {dtype}, which {arch} lacks: cast to "
                f"{' or '.join(map(str, types))}. The step is at {self.line}.",
                rule="chip",
                line=self.line,
            )


@attrs.frozen
class _Spread(AcrossLanes):
    def run(self, ub: Array) -> None:
        lanes = BLOCK_BYTES // self.src[0].dtype.itemsize
        _lanes(ub, self.dst)[...] = _lanes(ub, self.src).repeat(lanes)


@attrs.frozen
class _Fold(AcrossLanes):
    """Folds the first `lanes` of each of `runs`, which lie `pitch` lanes apart."""

    op: str
    runs: int
    lanes: int
    pitch: int
    with_index: bool = False
    work: Span | None = None

    @property
    def write_alignment(self) -> int:
        is_half = self.function == "reduce_data_block" and self.dst[0].dtype == FLOAT16
        return BLOCK_BYTES // 2 if is_half else BLOCK_BYTES

    def writes(self) -> list[Span]:
        return [self.dst, self.work] if self.work else [self.dst]

    def run(self, ub: Array) -> None:
        source, dst = self.src[0], _lanes(ub, self.dst)
        size = source.dtype.itemsize
        strides = self.pitch * size, size
        values = np.ndarray((self.runs, self.lanes), source.dtype, ub, source.offset, strides)
        results = reductions.reduce(self.op, values, 1).ravel()
        if self.with_index:
            dst[1::2].view(f"i{size}")[...] = (np.argmax if self.op == "max" else np.argmin)(
                values, 1
            )
        if self.work:
            _lanes(ub, self.work).view(np.uint8)[...] = 0xFF
        dst[:: 1 + self.with_index] = results


@attrs.frozen
class _Pick(AcrossLanes):
    offsets: Span
    base: int

    def reads(self) -> list[Span]:
        return [self.src, self.offsets]

    def check_chip(self, arch: Arch, owner: str) -> None:
        super().check_chip(arch, owner)
        source = self.src[0]
        reach = _GATHER_REACH_ON_950.get(source.dtype.itemsize)
        if arch.family == A950 and reach and source.nbytes - self.base > reach:
            raise GraphError(
                f"{owner} gathers from {source.nbytes - self.base} bytes of {source.dtype}, but on "
                f"{arch} its offsets stay below {reach}. Pass less of the buffer, at {self.line}.",
                rule="length",
                line=self.line,
            )

    def run(self, ub: Array) -> None:
        source, offsets = _lanes(ub, self.src), _lanes(ub, self.offsets).astype(np.int64)
        places, rests = np.divmod(offsets + self.base, source.itemsize)
        if (wrong := (offsets < 0) | (rests != 0) | (places >= source.size)).any():
            raise HazardError(
                f"vec.gather at {self.line} has the offset {offsets[wrong][0]} in lane "
                f"{wrong.argmax()}. Offsets count bytes from {self.base}, and must name an element "
                f"of the source, which has {source.size} of {source.itemsize} bytes.",
                rule="N4",
                line=self.line,
            )
        _lanes(ub, self.dst)[...] = source[places]


def brcb(dst: LocalTensor, src: LocalTensor, repeats: int) -> None:
    """Spread each of the first 8 × `repeats` lanes of src over 32 bytes of dst. For nodes only.

    Not in place. It takes at most 255 repeats.
    """
    call = VecCall("brcb")
    _check_buffers(call, dst, src)
    count = _BLOCKS * _repeats(call, repeats)
    spans = (dst, count * BLOCK_BYTES // src.dtype.itemsize), (src, count)
    _check_apart(call, *spans)
    issue(_Spread(call.name, *spans, line=call.line))


def gather(dst: LocalTensor, src: LocalTensor, offsets: LocalTensor, base: int, count: int) -> None:
    """dst[i] = the element of src that starts at its byte base + offsets[i]. For nodes only.

    Not in place. `offsets` is int32.
    """
    call = VecCall("gather")
    _check_buffers(call, dst, src)
    if call.buffer(offsets, "offsets").dtype != INT32:
        raise call.refuse(f"takes int32 offsets, got {offsets.dtype}", "type")
    count, base = call.length(count), call.length(base, "base")
    spans = (dst, count), (src, src.size), (offsets, count)
    _check_apart(call, *spans)
    issue(_Pick(call.name, *spans, base, line=call.line))


def reduce_repeat(
    dst: LocalTensor,
    src: LocalTensor,
    op: str,
    lanes: int,
    repeats: int,
    pitch: int,
    *,
    only_value: bool = False,
) -> None:
    """The `sum`, `max` or `min` of the first `lanes` of each of `repeats` rows. For nodes only.

    The rows lie `pitch` lanes apart, a multiple of 32 bytes. It takes at most 256 bytes of each,
    and at most 255 rows. Sums of int16 are int32. Unless `only_value`, each `max` or `min` is
    followed by a lane whose bits are its index. AscendC's `ReduceRepeat`, once `WholeReduceSum`.
    """
    call, op = VecCall("reduce_repeat"), one_of("reduction", op, reductions.REDUCTIONS)
    widens = op == "sum" and call.buffer(src, "src").dtype == INT16
    _check_buffers(call, dst, src, INT32 if widens else None)
    lanes, repeats = call.length(lanes, "lanes", 1), _repeats(call, repeats)
    pitch, size = call.length(pitch, "pitch"), src.dtype.itemsize
    if lanes * size > VECTOR_BYTES or pitch * size % BLOCK_BYTES:
        problem = (
            f"takes at most {VECTOR_BYTES // size} lanes of {src.dtype}, at a pitch that is a "
            f"multiple of {BLOCK_BYTES // size}; got {lanes} and {pitch}"
        )
        raise call.refuse(problem, "length")
    with_index = op != "sum" and not only_value
    spans = (dst, repeats * (1 + with_index)), (src, repeats and (repeats - 1) * pitch + lanes)
    _check_apart(call, *spans, in_place=True)
    issue(_Fold(call.name, *spans, op, repeats, lanes, pitch, with_index, line=call.line))


def reduce_data_block(dst: LocalTensor, src: LocalTensor, op: str, count: int) -> None:
    """The `sum`, `max` or `min` of each 32 bytes of src, packed. For nodes only.

    A float16 `dst` may start on 16 bytes. AscendC's `ReduceDataBlock`, formerly `BlockReduceSum`
    and kin.
    """
    call, op = VecCall("reduce_data_block"), one_of("reduction", op, reductions.REDUCTIONS)
    _check_buffers(call, dst, src)
    lanes = BLOCK_BYTES // src.dtype.itemsize
    blocks, rest = divmod(call.length(count), lanes)
    if rest:
        raise call.refuse(f"takes a multiple of {lanes} lanes of {src.dtype}, got {count}", "count")
    spans = (dst, blocks), (src, blocks * lanes)
    _check_apart(call, *spans, in_place=True)
    issue(_Fold(call.name, *spans, op, blocks, lanes, lanes, line=call.line))


def reduce_sum(dst: LocalTensor, src: LocalTensor, work: LocalTensor, count: int) -> None:
    """dst[0] = the sum of src. It spoils a lane of `work` for each 256 bytes. For nodes only."""
    _reduce_all(VecCall("reduce_sum"), "sum", dst, src, work, count)


def reduce_max(dst: LocalTensor, src: LocalTensor, work: LocalTensor, count: int) -> None:
    """dst[0] = the largest of src. `work` is as for `reduce_sum`. For nodes only."""
    _reduce_all(VecCall("reduce_max"), "max", dst, src, work, count)


def _reduce_all(
    call: VecCall, op: str, dst: LocalTensor, src: LocalTensor, work: LocalTensor, count: int
) -> None:
    _check_buffers(call, dst, src)
    if call.buffer(work, "work").dtype != src.dtype:
        raise call.refuse(f"of {src.dtype} needs a work buffer of that type", "type")
    count = call.length(count, least=1)
    spans, partials = ((dst, 1), (src, count)), ceil_div(count * src.dtype.itemsize, VECTOR_BYTES)
    _check_apart(call, *spans, in_place=True)
    issue(_Fold(call.name, *spans, op, 1, count, count, work=(work, partials), line=call.line))


def _repeats(call: VecCall, value: object) -> int:
    if (repeats := call.length(value, "repeats")) > _MOST_REPEATS:
        raise call.refuse(f"takes at most {_MOST_REPEATS} repeats, got {repeats}", "length")
    return repeats


def _check_buffers(call: VecCall, dst: object, src: object, gives: DType | None = None) -> None:
    source = call.buffer(src, "src").dtype
    needed = source if gives is None else gives
    if call.buffer(dst, "dst").dtype != needed:
        raise call.refuse(f"of {source} needs a {needed} dst", "type")


def _check_apart(call: VecCall, dst: Span, *sources: Span, in_place: bool = False) -> None:
    (start, stop), *others = (
        (tensor.offset, tensor.offset + lanes * tensor.dtype.itemsize)
        for tensor, lanes in (dst, *sources)
    )
    for first, end in others:
        if max(start, first) < min(stop, end) and not (in_place and start == first):
            problem = "overlaps a source in part" if in_place else "overlaps a source"
            raise call.refuse(f"has a dst that {problem}. Give it a buffer of its own", "overlap")
