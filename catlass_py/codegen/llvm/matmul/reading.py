"""Reading an operand of a generated matmul, however it is stored, as what the cube multiplies."""

from __future__ import annotations

from typing import NamedTuple

from catlass_py.codegen.llvm.ir import memory
from catlass_py.codegen.llvm.ir.scalars import Int
from catlass_py.codegen.llvm.ir.vectors import EXPONENT_BIAS, FLOAT, I8, I16, Code, Vec, where
from catlass_py.codegen.llvm.lanes import conversions
from catlass_py.codegen.llvm.lanes.conversions import kind_of, narrow, widen
from catlass_py.codegen.llvm.matmul.lookup import as_bfloat16
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import FLOAT16, FLOAT32, INT4, INT8, DType, Format

MODERATE_SCALES = range(EXPONENT_BIAS - 40, EXPONENT_BIAS + 112)
"""The e8m0 codes that make every finite MX element a bfloat16: zero, or at least 2**-56."""


class Source(NamedTuple):
    """A matrix with its scales, and a place in it. Its *lines* are rows of A or columns of B."""

    address: Int
    scales: Int
    offsets: Int
    stride: Int
    """Along whichever axis is not dense, like `scale_stride`, which serves the offsets too."""
    pitch: Int
    """In NZ, from one strip of 32 bytes to the next."""
    scale_stride: Int
    line: Int
    k: Int

    def moved(self, lines: Int | None = None, k: Int | None = None) -> Source:
        line = self.line if lines is None else self.line + lines
        return self._replace(line=line, k=self.k if k is None else self.k + k)


class Reader(NamedTuple):
    """How an operand is stored. Its scales have an entry for each line, and its dense axis."""

    format: Format
    runs_along_k: bool
    """Whether K is the dense axis."""
    is_paired: bool = False
    """Whether two elements share a byte."""
    is_nz: bool = False
    scale: Format | None = None
    """The type of the scales, if they apply before the cube."""
    scale_depth: int = 1
    has_offset: bool = False
    widen: Format | None = None
    is_moderate: bool = False
    """Whether it has MX scales, and all are among `MODERATE_SCALES`."""

    @property
    def bits(self) -> int:
        return 4 if self.is_paired else max(self.format.bits, 8)

    def address(self, source: Source) -> Int:
        across, along = (source.line, source.k) if self.runs_along_k else (source.k, source.line)
        start = along // 2 if self.is_paired else along * (self.bits // 8)
        if self.is_nz:
            start = start + start // BLOCK_BYTES * (source.pitch - BLOCK_BYTES)
        return source.address + across * source.stride + start

    def read(self, code: Code, source: Source, left: Int) -> tuple[Vec, DType]:
        """A vector along the dense axis, and its type. Past `left` it is zero."""
        x, dtype = self._stored(code, source, left), self.format.dtype
        if dtype == INT4:
            x, dtype = (x & 0xF ^ 8) - 8, INT8
        if self.scale is E8M0:
            is_fp4 = self.format.is_fp4
            x = conversions.widen_finite(x, self.format) if is_fp4 else widen(x, dtype)
            return x * self._shared(code, source, source.scales, left), FLOAT32
        if self.widen:
            x, dtype = self._widened(code, source, widen(x, dtype), left), self.widen.dtype
        if self.widen or self.is_paired:
            x = where(memory.live_lanes(code, left.name), x, 0)
        return x, dtype

    @property
    def is_small_float(self) -> bool:
        """Whether the cube multiplies it as a float of a byte or less."""
        return self.format.bits <= 8 and not (self.format.is_integer or self.widen)

    def look_up(self, code: Code, source: Source, left: Int) -> Vec:
        """As `read`, for a small float with moderate scales or none. It gives bfloat16."""
        scales = self._stored_scales(code, source, source.scales, left) if self.scale else None
        x = as_bfloat16(self._stored(code, source, left), self.format, scales)
        return where(memory.live_lanes(code, left.name), x, 0) if self.is_paired else x

    def _stored(self, code: Code, source: Source, left: Int) -> Vec:
        """In NZ, a vector must begin a strip or lie within one."""
        kind = I8 if self.bits <= 8 else kind_of(self.format.dtype)
        units, start = code.lanes, self.address(source)
        if self.is_paired:
            units, left = units // 2, (left > 0).choose(left.ceil_div(2), 0)
        run = min(units, BLOCK_BYTES * 8 // max(self.bits, 8)) if self.is_nz else units
        pieces = [
            memory.load(
                code.with_lanes(run),
                kind,
                (start + source.pitch * number).pointer,
                (left - number * run).name,
            )
            for number in range(units // run)
        ]
        while len(pieces) > 1:
            order = range(2 * pieces[0].code.lanes)
            pieces = [x.shuffle(order, y) for x, y in zip(pieces[::2], pieces[1::2], strict=True)]
        if not self.is_paired:
            return pieces[0]
        words = pieces[0].to("zext", I16)
        return (words | words << 4).regrouped(I8, code.lanes)

    def _widened(self, code: Code, source: Source, x: Vec, left: Int) -> Vec:
        """The prologue. A step in float32 that is rounded to float16 is that step in float16."""
        assert self.widen is not None
        x = x if x.is_float else x.to("sitofp", FLOAT)
        if self.has_offset:
            x = x + self._shared(code, source, source.offsets, left)
            if self.widen.dtype == FLOAT16:
                x = widen(narrow(x, FLOAT16), FLOAT16)
        return narrow(x * self._shared(code, source, source.scales, left), self.widen.dtype)

    def _shared(self, code: Code, source: Source, first: Int, left: Int) -> Vec:
        """The scales or the offsets of a vector, in float32."""
        assert self.scale is not None
        x = self._stored_scales(code, source, first, left)
        if self.scale is E8M0:
            return conversions.widen_scale(x, is_normal=self.is_moderate)
        return widen(x, self.scale.dtype)

    def _stored_scales(self, code: Code, source: Source, first: Int, left: Int) -> Vec:
        """Along K, a vector lies within one block."""
        assert self.scale is not None
        dtype, block = self.scale.dtype, source.k // self.scale_depth
        across, along = (source.line, block) if self.runs_along_k else (block, source.line)
        address = first + across * source.scale_stride + along * dtype.itemsize
        if self.runs_along_k:
            # The first one stands in where there is none to read.
            own = Int(code, (left > 0).choose(address, first).name)
            return own.broadcast(kind_of(dtype))
        return memory.load(code, kind_of(dtype), address.pointer, left.name)
