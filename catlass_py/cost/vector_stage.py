"""What an epilogue asks of the vector cores, as plain numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.cost.calibration import PATHS
from catlass_py.device.arch import SUB_BLOCKS, Arch
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.errors import UnsupportedError
from catlass_py.scheduler.schedule import GROUP, N_OFFSET, Schedule

CAST_LANES = 64


class VectorStage(NamedTuple):
    """Sizes are bytes for each element of the result."""

    compute_length: int
    pass_cycles: int
    """For one pass over the graph, which works on all lanes however few are live."""
    c_size: int
    """C, as the cube hands it over."""
    loaded_size: float
    stored_size: float
    acc_in_ub: bool
    b_panels: int
    unpriced: tuple[str, ...] = ()
    """The nodes that state no meaning."""
    later: tuple[float, ...] = ()
    """The cycles of each pass that follows a barrier of all cores."""
    spans: tuple[int, ...] = ()
    """The columns that must be seen together: for each problem of a list, and otherwise once."""
    if_cut: VectorStage | None = None
    """What it becomes under a schedule whose blocks end within a span."""

    @property
    def is_idle(self) -> bool:
        """Whether the first pass leaves everything to a later one."""
        return bool(self.later) and not (self.pass_cycles or self.stored_size)

    def is_cut_by(self, schedule: Schedule) -> bool:
        table, spans = schedule.table, np.array(self.spans or [1])
        return bool((table[:, N_OFFSET] % spans[table[:, GROUP] if len(spans) > 1 else 0]).any())

    def under(self, schedule: Schedule) -> VectorStage:
        if not self.is_cut_by(schedule):
            return self
        if self.if_cut is None:
            raise UnsupportedError(
                f"{schedule.name} cuts the runs of {max(self.spans)} columns that this epilogue "
                "must see together, and acc_in_ub keeps no C for a second pass. Drop acc_in_ub, "
                "or choose base_n and the tail so that a block holds whole runs."
            )
        return self.if_cut

    @property
    def workspace_size(self) -> int:
        return 0 if self.acc_in_ub else self.c_size

    def passes(self, rows: Array, cols: Array) -> Array:
        """The tiles that `walk_block` gives the busier sub-block, for many blocks at once."""
        padded = round_up(cols, LANE_ALIGNMENT)
        band_rows = np.maximum(self.compute_length // padded, 1)
        passes: Array = ceil_div(rows, SUB_BLOCKS * band_rows) * ceil_div(cols, self.compute_length)
        return passes

    def cycles(self, rows: Array, cols: Array, arch: Arch) -> Array:
        """For each block, the slowest of loading, computing and storing, which overlap."""
        size = 0 if self.is_idle else max(self.workspace_size + self.loaded_size, self.stored_size)
        moving = ceil_div(rows, SUB_BLOCKS) * cols * size / PATHS[arch.family].ub_rate
        cycles: Array = np.maximum(self.passes(rows, cols) * self.pass_cycles, moving)
        return cycles
