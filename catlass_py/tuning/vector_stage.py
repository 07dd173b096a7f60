"""What an epilogue asks of the vector cores, as plain numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arch import A950, SUB_BLOCKS, Arch
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import FLOAT32, INT32, Array
from catlass_py.device.instructions import VECTOR_BYTES
from catlass_py.epilogue.nodes import (
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
)
from catlass_py.tuning.calibration import PATHS

_CAST_LANES = 64
_SLOW_CAST_LANES = 32


class VectorStage(NamedTuple):
    """Sizes are bytes for each element of the result."""

    compute_length: int
    pass_cycles: int
    """For one pass over the graph, which works on all lanes however few are live."""
    c_size: int
    """C, as the cube hands it over."""
    loaded_size: int
    stored_size: int
    acc_in_ub: bool
    b_panels: int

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
        size = max(self.workspace_size + self.loaded_size, self.stored_size)
        moving = ceil_div(rows, SUB_BLOCKS) * cols * size / PATHS[arch.family].ub_rate
        cycles: Array = np.maximum(self.passes(rows, cols) * self.pass_cycles, moving)
        return cycles


def vector_stage_of(plan: Plan) -> VectorStage:
    graph, length = plan.graph, plan.ub.compute_length
    cycles = sum(program.cycles(length, plan.arch) for _, program in graph.programs())
    loaded = stored = 0
    for member in graph.order:
        node, size = graph.nodes[member], graph.types[member].itemsize
        if isinstance(node, VisitorAuxLoad):
            loaded += size
        elif isinstance(node, VisitorAuxStore):
            stored += size
        elif isinstance(node, VisitorCast):
            cycles += ceil_div(length, _cast_lanes(node, plan.arch))
        elif not isinstance(node, VisitorAccLoad | VisitorCompute):
            # A broadcast, a reduction or a user's node counts as one full-rate instruction.
            cycles += ceil_div(length * size, VECTOR_BYTES)
    c_size = plan.c_type.itemsize * graph.b_panels
    return VectorStage(length, cycles, c_size, loaded, stored, plan.acc_in_ub, graph.b_panels)


def _cast_lanes(node: VisitorCast, arch: Arch) -> int:
    is_slow = node.from_ == FLOAT32 and (node.to == INT32 or node.to.itemsize == 1)
    return _SLOW_CAST_LANES if is_slow and arch.family == A950 else _CAST_LANES
