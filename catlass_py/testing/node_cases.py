"""The tilings that a node is run on. Each adds one thing, so the first to fail names the fault."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from catlass_py._support.text import counted
from catlass_py.scheduler.base import BlockCoord, BlockScheduler, ConfiguredScheduler


class _Blocks(BlockScheduler):
    """Deals out blocks of `height` rows, which may be fewer than a cube tile has."""

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        height: int = 1

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        own = list(self._blocks())[self.block_idx :: self.block_num]
        self._count, self._todo = len(own), iter(own)

    def _blocks(self) -> Iterator[BlockCoord]:
        height, m = self.params.height, self.shape[0]
        for top in range(0, m, height):
            for column in range(self.n_cnt):
                rows = min(height, m - top)
                yield BlockCoord(top // self.base_m, column, m_offset=top, m_size=rows)

    def get_tile_num(self) -> int:
        return self._count

    def get_tile_idx(self) -> BlockCoord | None:
        return next(self._todo, None)


@attrs.frozen
class Case:
    """A shape and a tiling, with the rule and the advice for a node that first errs on it."""

    shape: tuple[int, int]
    block: tuple[int, int]
    compute_length: int | None
    rule: str
    advice: str
    cores: int = 1
    topological: bool = False
    acc_in_ub: bool = False

    @property
    def scheduler(self) -> ConfiguredScheduler:
        return _Blocks.configure(base_m=16, base_n=self.block[1], height=self.block[0])

    def __str__(self) -> str:
        (m, n), (rows, cols) = self.shape, self.block
        return (
            f"{m}x{n} in blocks of {min(rows, m)}x{min(cols, n)}, "
            f"compute_length {self.compute_length or 'as planned'}, {counted(self.cores, 'core')}, "
            f"in a {'topological graph' if self.topological else 'tree'}"
            f"{', acc_in_ub' if self.acc_in_ub else ''}"
        )


_ONE_TILE = "values", "It is wrong even on a single tile."
_FIRST_TILE = (
    "N3",
    "It is right on the first tile only, so its layout is tile-relative. A layout describes the "
    "whole tensor: address it at global_offset.",
)
_FIRST_ROW = (
    "N3",
    "It is right in the first row of tiles only, so its layout is tile-relative. A layout "
    "describes the whole tensor: address it at global_offset, rows included.",
)
_SUB_BLOCK = (
    "sub-block",
    "It is right until sub-block 1 gets rows, so it misses the sub-block offset. global_offset "
    "already includes it.",
)
_TALL_TILE = (
    "N3",
    "It is right only on tiles of one row. Row r of a tile is row global_offset[0] + r of the "
    "whole tensor, and a tile has tile.rows of them.",
)
_RAGGED = "tail", "It is right only on full tiles. The true extents are tile.rows and tile.cols."
_PITCH = (
    "pitch",
    "It is right only while a tile has one row or no padding. Rows lie aligned_shape[1] lanes "
    "apart in UB, and the lanes past tile.cols hold rubbish.",
)
_CORES = (
    "cores",
    "It is right only on one core with one block. Keep nothing from tile to tile, and give each "
    "tile.vector_core its own part of the workspace.",
)
_SHARED = (
    "graph",
    "It is right in a tree, but not when it lies elsewhere in UB and two nodes use its output.",
)
_UB_PATH = "acc_in_ub", "It is right only on the GM path. In UB, tile.accumulators holds buffers."
_DIGITS = "precision", "It is right only on data with few digits, so it loses the others."

# The first case of each shape has the simplest tiling, and stands in for a missing reference.
CASES = (
    Case((1, 96), (1, 96), 96, *_ONE_TILE),
    Case((1, 96), (1, 64), 32, *_FIRST_TILE),
    Case((8, 32), (1, 32), 32, *_FIRST_ROW),
    Case((8, 32), (2, 32), 32, *_SUB_BLOCK),
    Case((8, 32), (8, 32), 128, *_TALL_TILE),
    Case((1, 1), (1, 32), 32, *_RAGGED),
    Case((7, 45), (1, 64), 64, *_RAGGED),
    Case((7, 45), (8, 64), 256, *_PITCH),
    Case((7, 45), (4, 32), 32, *_CORES, cores=3),
    Case((19, 70), (1, 96), 96, *_RAGGED),
    Case((19, 70), (16, 48), 192, *_CORES, cores=2),
    Case((19, 70), (16, 96), 1024, *_SHARED, topological=True),
    Case((19, 70), (8, 48), 64, *_SHARED, cores=5, topological=True),
    Case((19, 70), (16, 64), 320, *_UB_PATH, cores=2, acc_in_ub=True),
)
FINE_CASE = Case((19, 70), (16, 96), 1024, *_DIGITS)
"""Run last, on data that uses every digit of its type."""
