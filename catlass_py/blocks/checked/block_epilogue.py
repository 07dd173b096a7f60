"""BlockEpilogue: hands each block of C from one cube core to its two vector cores."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.blocks.checked.repeats import Repeats
from catlass_py.blocks.checked.sub_block import Memory, Place, SubBlock, Watcher
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import WalkTile, sub_block_rows, walk_rows
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.casts import cast, cast_into
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.device.ordering import Flag, Operation, Pipe
from catlass_py.device.regions import Region
from catlass_py.device.rounding import RoundMode
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS
from catlass_py.epilogue.meaning.passes import Sweep
from catlass_py.epilogue.visiting import Window
from catlass_py.errors import Finding


class Block(NamedTuple):
    """A rectangle of the M×N result."""

    row: int
    col: int
    rows: int
    cols: int
    group: int


class BlockEpilogue:
    """The epilogue of one cube core. `c` is the M×N area in GM, or None on the UB path."""

    def __init__(
        self,
        plan: Plan,
        memory: Memory,
        core: int,
        c: GlobalTensor | None,
        barrier: Pipe,
        watch: Watcher | None = None,
        repeats: Repeats | None = None,
    ) -> None:
        """Its work starts after `barrier`, which stands for all that earlier passes did."""
        self._plan = plan
        self._c = c
        self._repeats = repeats
        self._waiting: list[tuple[Block, Sequence[Array]]] = []
        self._shapes: list[tuple[int, int]] = []
        self._fixpipe = Pipe("FIX", f"cube core {core}")
        self._sub_blocks = [
            SubBlock(plan, memory, core * SUB_BLOCKS + index, watch) for index in range(SUB_BLOCKS)
        ]
        self.pipes = [
            self._fixpipe,
            *(x for each in self._sub_blocks for x in each.core.pipes.values()),
        ]
        for pipe in self.pipes:
            pipe.acquire(barrier.release())
        self._written = [Flag("C written") for _ in self._sub_blocks]
        self._released = [Flag("C released") for _ in self._sub_blocks]
        for sub_block, released in zip(self._sub_blocks, self._released, strict=True):
            released.set(sub_block.core.pipes["V"])

    def run(self, block: Block, accumulators: Sequence[Array]) -> None:
        """Take a block's accumulator: an array for each panel of B. It may wait for `finish`."""
        if self._repeats is None or self._repeats.may_go_ahead(
            self._shapes, (block.rows, block.cols)
        ):
            self._run(block, accumulators, self._repeats)
        else:
            self._waiting.append((block, accumulators))
            self._shapes.append((block.rows, block.cols))

    def _run(self, block: Block, accumulators: Sequence[Array], repeats: Repeats | None) -> None:
        """Write out the accumulator and visit its tiles, with `repeats` if they are proved."""
        if self._c is None:
            for released in self._released:
                released.wait(self._fixpipe)
        write_out = self._fixpipe.begin("the cube's write-out")
        in_gm = self._in_gm(block)
        if self._c is not None:
            # A repeated block reaches its tiles directly, so only a later pass would read it.
            is_read = not repeats or self._plan.passes > 1
            self._write_to_gm(write_out, in_gm, accumulators if is_read else ())
        elif not repeats:
            self._write_to_ub(write_out, block, accumulators)
        ub = self._plan.ub
        sweeps, length = ub.arrangement.passes[0].sweeps, (repeats or ub).compute_length
        for index, own in enumerate(sub_block_rows(block.rows)):
            sub_block = self._sub_blocks[index]
            self._written[index].set(self._fixpipe)
            self._written[index].wait(sub_block.core.pipes["V" if self._c is None else "MTE2"])
            if repeats and own:
                for area in in_gm:
                    assert area.log is not None
                    area.log.read(sub_block.core.pipes["MTE2"].begin("the load of C"), area.region)
            for sweep in sweeps:
                for piece in walk_rows(own, block.cols, length, sweep.columns.span):
                    row, col = block.row + piece.row, block.col + piece.col
                    place = Place(row, piece.rows, col, piece.cols, block.group, piece.buffer_index)
                    if repeats:
                        views = functools.partial(self._as_given, accumulators, piece)
                    elif self._c is not None:
                        views = functools.partial(self._in_workspace, place)
                    else:
                        views = functools.partial(self._resident, block, piece.row - own.start)
                    stretched = repeats.buffers(piece.rows, piece.cols) if repeats else None
                    sub_block.run_tile(sweep, place, views, stretched)
            if self._c is None:
                self._released[index].set(sub_block.core.pipes["V"])

    def run_rows(self, sweeps: Sequence[Sweep], index: int, rows: range, group: int) -> None:
        """Have one of the vector cores finish whole rows, whose C lies in the workspace."""
        plan, length = self._plan, self._plan.ub.compute_length
        # Every sweep over a long row ends before the next row starts.
        parts = [rows] if len(sweeps) == 1 else [range(row, row + 1) for row in rows]
        for number, part in enumerate(parts):
            for sweep in sweeps:
                for piece in walk_rows(part, plan.n, length, sweep.columns.span):
                    buffers = (number + piece.buffer_index) % BUFFER_SETS
                    place = Place(piece.row, piece.rows, piece.col, piece.cols, group, buffers)
                    views = functools.partial(self._in_workspace, place, with_c=bool(plan.m))
                    self._sub_blocks[index].run_tile(sweep, place, views)

    def finish(self) -> list[Finding]:
        """Run the blocks that wait, drain the events, and give the hazards that were met."""
        if repeats := self._repeats:
            shapes = tuple(self._shapes)
            for block, accumulators in self._waiting:
                self._run(block, accumulators, repeats if shapes in repeats.proved else None)
            repeats.proved.add(shapes)
        for sub_block in self._sub_blocks:
            sub_block.drain()
        return [hazard for each in self._sub_blocks for hazard in each.hazards.values()]

    def _in_gm(self, block: Block) -> list[GlobalTensor]:
        """The block's place in each panel of the workspace. The UB path has none."""
        place = Place(block.row, block.rows, block.col, block.cols, block.group, 0)
        return self._in_workspace(place, Window(block.col, block.cols, 0))

    def _write_to_gm(
        self, write_out: Operation, targets: Sequence[GlobalTensor], accumulators: Sequence[Array]
    ) -> None:
        for target in targets:
            assert target.log is not None
            target.log.write(write_out, target.region)
        for target, accumulator in zip(targets, accumulators, strict=False):
            cast_into(target.data, accumulator, RoundMode.NONE, None)

    def _write_to_ub(
        self, write_out: Operation, block: Block, accumulators: Sequence[Array]
    ) -> None:
        dtype, pitch = self._plan.c_type, round_up(block.cols, LANE_ALIGNMENT)
        for sub_block, rows in zip(self._sub_blocks, sub_block_rows(block.rows), strict=True):
            for half, accumulator in enumerate(accumulators):
                start = self._resident_offset(block, half, 0, 0)
                area = np.ndarray((len(rows), pitch), dtype, sub_block.core.ub, start)
                sub_block.core.log.write(write_out, Region(start, area.nbytes))
                own = accumulator[rows.start : rows.stop]
                cast_into(area[:, : block.cols], own, RoundMode.NONE, None)

    def _in_workspace(self, place: Place, window: Window, *, with_c: bool = True) -> list[Any]:
        plan, c = self._plan, self._c
        starts = (window.first + half * plan.n for half in range(plan.operands.b_panels))
        return [c.tile((place.row, at), (place.rows, window.cols)) for at in starts if c and with_c]

    def _as_given(self, accumulators: Sequence[Array], piece: WalkTile, _: Window) -> list[Any]:
        """A repeated tile loads its part of the block from where the cube left it."""
        rows, cols = (
            slice(piece.row, piece.row + piece.rows),
            slice(piece.col, piece.col + piece.cols),
        )
        dtype, parts = self._plan.c_type, (each[rows, cols] for each in accumulators)
        return [GlobalTensor("C", x if x.dtype == dtype else cast(x, dtype)) for x in parts]

    def _resident(self, block: Block, row: int, window: Window) -> list[Any]:
        plan, col = self._plan, window.first - block.col
        offsets = (self._resident_offset(block, x, row, col) for x in range(plan.operands.b_panels))
        return [LocalTensor(plan.c_type, offset, plan.ub.compute_length) for offset in offsets]

    def _resident_offset(self, block: Block, half: int, row: int, col: int) -> int:
        height, pitch = len(sub_block_rows(block.rows)[0]), round_up(block.cols, LANE_ALIGNMENT)
        return ((half * height + row) * pitch + col) * self._plan.c_type.itemsize
