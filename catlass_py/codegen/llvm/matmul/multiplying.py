"""The heart of a generated matmul: multiplying a strip of A by a tile of B."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from catlass_py.codegen.llvm.ir.scalars import Int, call, counting, define, when
from catlass_py.codegen.llvm.ir.vectors import FLOAT, I32, Vec
from catlass_py.codegen.llvm.matmul.dots import (
    CELL_BYTES,
    FloatDot,
    QuadDot,
    UnpackedPairDot,
)
from catlass_py.codegen.llvm.matmul.prefetching import Turns
from catlass_py.codegen.llvm.matmul.tiles import PITCH, TILE_ROWS, Tiling


class Scales(enum.Enum):
    """Which scales apply after the cube. They are float32, as (M, runs) and (runs, N)."""

    NONE = enum.auto()
    WHOLE = enum.auto()
    """One for all of K, which applies to the finished sum."""
    BLOCKS = enum.auto()
    """One for each run of K, which applies to that run's product."""


class Step(NamedTuple):
    """`result`, with rows `stride` apart, becomes the dense tile `earlier` plus a product."""

    rows: Int
    cols: Int
    """Only so many count, so a low or narrow matrix pays for a part of a tile."""
    cells: Int
    strip: Int
    starts: Int
    tile: Int
    has_tiny: Int
    earlier: Int
    """Zero if there is none."""
    result: Int
    stride: Int
    a_scales: Int
    a_scale_stride: Int
    b_scales: Int

    def scaled(self, x: Vec, row: int, offset: int) -> Vec:
        of_row = (self.a_scales + self.a_scale_stride * row).broadcast(FLOAT)
        x = x if x.is_float else x.to("sitofp", FLOAT)
        return x * (of_row * (self.b_scales + offset).load(FLOAT))


class Multiplier:
    """Writes the functions that multiply tiles."""

    def __init__(self, tiling: Tiling, fears_tiny: bool) -> None:
        self._tiling, self._fears_tiny = tiling, fears_tiny

    def multiply(self, scales: Scales, turns: Turns, step: Step) -> None:
        def write(*words: Int) -> None:
            self._choose(scales, Turns(*words[: len(turns)]), Step(*words[len(turns) :]))

        name = f"multiply.{scales.name}"
        call(define(step.strip.code, name, len(turns) + len(step), write), *turns, *step)

    def _choose(self, scales: Scales, turns: Turns, step: Step) -> None:
        """Write each shape of tile, under the condition that it is the smallest that will do."""
        dot, every = self._tiling.dot, self._tiling.offsets
        multiply = functools.partial(self._multiply, scales, turns, step)
        if self._fears_tiny:
            with when(step.has_tiny):
                multiply(UnpackedPairDot(), TILE_ROWS, every)
        with when(step.has_tiny.equals(0)):
            vectors = step.cols.ceil_div(self._tiling.lanes)
            pairs = step.rows.at_most(TILE_ROWS).ceil_div(2)
            for height in range(TILE_ROWS, 0, -2):
                with when((vectors > len(every) // 2) & pairs.equals(height // 2)):
                    multiply(dot, height, every)
            for count in range(len(every) // 2, 0, -1):
                with when(vectors.equals(count)):
                    multiply(dot, TILE_ROWS, every[:count])

    def _multiply(
        self, scales: Scales, turns: Turns, step: Step, dot: FloatDot, height: int, offsets: range
    ) -> None:
        code = step.strip.code
        places = [(row, offset) for row in range(height) for offset in offsets]
        sums = [
            (step.starts + row * PITCH).broadcast(dot.sum_kind)
            if isinstance(dot, QuadDot)
            else code.constant(dot.sum_kind, 0)
            for row, _ in places
        ]
        if scales is not Scales.NONE:
            for offset in offsets:
                (step.b_scales + offset).prefetch()
        at_once, width = self._tiling.step_cells, self._tiling.row_bytes
        with counting(code, step.cells.ceil_div(at_once), carried=sums) as turn:
            of_a = step.strip + turn * (at_once * CELL_BYTES)
            of_b = step.tile + turn * (at_once * width)
            for cell in range(at_once):
                b = {offset: (of_b + (cell * width + offset)).load(I32) for offset in offsets}
                for place, (row, offset) in enumerate(places):
                    if not offset:
                        a = (of_a + (cell * CELL_BYTES + row * PITCH)).broadcast(I32)
                    sums[place] = dot.add(sums[place], a, b[offset])
            turns.after(turn).fetch()
        for is_first in (True, False):
            with when(step.earlier.equals(0) if is_first else step.earlier):
                for total, (row, offset) in zip(sums, places, strict=True):
                    self._put(scales, step, total, row, offset, is_first)

    def _put(
        self, scales: Scales, step: Step, x: Vec, row: int, offset: int, is_first: bool
    ) -> None:
        """The cube's sums start at zero, and adding that leaves none at -0."""
        if scales is Scales.BLOCKS:
            x = step.scaled(x, row, offset)
        if not is_first:
            x = (step.earlier + (row * self._tiling.row_bytes + offset)).load(x.kind) + x
        elif x.is_float:
            x = x + 0.0
        if scales is Scales.WHOLE:
            x = step.scaled(x, row, offset) + 0.0
        (step.result + step.stride * row + offset).store(x)
