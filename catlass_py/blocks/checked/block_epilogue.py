"""BlockEpilogue: hands each block of C from one cube core to its two vector cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.blocks.checked.sub_block import SubBlock, Watcher
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import WalkTile, sub_block_rows, walk_block
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.casts import cast_into
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.device.ordering import Flag, Operation, Pipe
from catlass_py.device.regions import Region
from catlass_py.device.rounding import RoundMode
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.epilogue.contract import TileView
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
        params: Sequence[Any],
        core: int,
        c: GlobalTensor | None,
        watch: Watcher | None = None,
    ) -> None:
        self._plan = plan
        self._c = c
        self._fixpipe = Pipe("FIX", f"cube core {core}")
        self._sub_blocks = [
            SubBlock(plan, params, core * SUB_BLOCKS + index, watch) for index in range(SUB_BLOCKS)
        ]
        self._written = [Flag("C written") for _ in self._sub_blocks]
        self._released = [Flag("C released") for _ in self._sub_blocks]
        for sub_block, released in zip(self._sub_blocks, self._released, strict=True):
            released.set(sub_block.core.pipes["V"])

    def run(self, block: Block, accumulators: Sequence[Array]) -> None:
        """Write out a block's accumulator (one array for each panel of B) and visit its tiles."""
        if self._c is None:
            for released in self._released:
                released.wait(self._fixpipe)
        write_out = self._fixpipe.begin("the cube's write-out")
        if self._c is None:
            self._write_to_ub(write_out, block, accumulators)
        else:
            self._write_to_gm(write_out, block, accumulators, self._c)
        walks = walk_block(block.rows, block.cols, self._plan.ub.compute_length)
        for index, sub_block in enumerate(self._sub_blocks):
            self._written[index].set(self._fixpipe)
            self._written[index].wait(sub_block.core.pipes["V" if self._c is None else "MTE2"])
            for piece in walks[index]:
                views = [self._view(block, piece, index, half) for half in range(len(accumulators))]
                tile = TileView(piece.rows, piece.cols, block.group, sub_block.number, views)
                corner = block.row + piece.row, block.col + piece.col
                sub_block.run_tile(tile, piece.aligned_cols, corner, piece.buffer_index)
            if self._c is None:
                self._released[index].set(sub_block.core.pipes["V"])

    def finish(self) -> list[Finding]:
        """Drain the events, and give the hazards that were met."""
        for sub_block in self._sub_blocks:
            sub_block.drain()
        return [hazard for each in self._sub_blocks for hazard in each.hazards.values()]

    def _write_to_gm(
        self, write_out: Operation, block: Block, accumulators: Sequence[Array], c: GlobalTensor
    ) -> None:
        assert c.log is not None
        for half, accumulator in enumerate(accumulators):
            target = c.tile((block.row, block.col + half * self._plan.n), accumulator.shape)
            c.log.write(write_out, target.region)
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

    def _view(
        self, block: Block, piece: WalkTile, sub_block: int, half: int
    ) -> GlobalTensor | LocalTensor:
        plan = self._plan
        if self._c is not None:
            corner = block.row + piece.row, block.col + piece.col + half * plan.n
            return self._c.tile(corner, (piece.rows, piece.cols))
        row = piece.row - sub_block_rows(block.rows)[sub_block].start
        offset = self._resident_offset(block, half, row, piece.col)
        return LocalTensor(plan.c_type, offset, plan.ub.compute_length)

    def _resident_offset(self, block: Block, half: int, row: int, col: int) -> int:
        height, pitch = len(sub_block_rows(block.rows)[0]), round_up(block.cols, LANE_ALIGNMENT)
        return ((half * height + row) * pitch + col) * self._plan.c_type.itemsize
