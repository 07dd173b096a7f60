"""What an epilogue asks of the vector cores, as plain numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arch import A950, SUB_BLOCKS, Arch
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import FLOAT32, INT32, Array
from catlass_py.device.instruction import VECTOR_BYTES
from catlass_py.epilogue.meaning.forms import Access, Apply, Convert, Form, Opaque, Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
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
    loaded_size: float
    stored_size: float
    acc_in_ub: bool
    b_panels: int
    unpriced: tuple[str, ...] = ()
    """The nodes that state no meaning."""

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
    graph, ub, arch = plan.graph, plan.ub, plan.arch
    forms, frame_of = graph.meaning.forms, ub.arrangement.frames.of
    first = ub.arrangement.passes[0]
    cycles, loaded, stored = 0, 0.0, 0.0
    for number in (n for sweep in first.sweeps for unit in sweep.units for n in unit.forms):
        form = forms[number]
        lanes = max(ub.rooms[frame_of[each]].lanes for each in (number, *form.operands))
        cycles += _cycles(form, lanes, arch)
        if _moves_every_element(form):
            size = form.dtype.itemsize * form.width / max(plan.n, 1)
            loaded, stored = (
                (loaded + size, stored) if isinstance(form, Read) else (loaded, stored + size)
            )
    unpriced = tuple(str(graph.nodes[form.member]) for _, form in graph.meaning.each(Opaque))
    c_size = plan.c_type.itemsize * graph.b_panels
    return VectorStage(
        ub.compute_length, cycles, c_size, loaded, stored, plan.acc_in_ub, graph.b_panels, unpriced
    )


def _moves_every_element(form: Form) -> bool:
    """Whether it goes to GM for each element, apart from the accumulator."""
    if not isinstance(form, Access) or form.source == ACCUMULATOR:
        return False
    return form.map.has_rows and bool(form.map.stride or form.width == 1)


def _cycles(form: Form, lanes: int, arch: Arch) -> int:
    if isinstance(form, Apply):
        return form.program.cycles(lanes, arch)
    if isinstance(form, Convert):
        is_slow = form.source_type == FLOAT32 and (form.dtype == INT32 or form.dtype.itemsize == 1)
        rate = _SLOW_CAST_LANES if is_slow and arch.family == A950 else _CAST_LANES
        return 0 if form.keeps_bits else ceil_div(lanes, rate)
    if _moves_every_element(form) or (isinstance(form, Read) and form.source == ACCUMULATOR):
        return 0
    # A broadcast, a view, a reduction or an opaque node counts as one full-rate instruction.
    return ceil_div(lanes * form.dtype.itemsize, VECTOR_BYTES)
