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
from catlass_py.epilogue.graph.ub_plan import UbPlan, lay_out
from catlass_py.epilogue.meaning.forms import Access, Apply, Convert, Form, Opaque, Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.passes import Blocks, Pass, Sweep, tile_size
from catlass_py.scheduler.schedule import N_OFFSET, Schedule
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
    later: tuple[float, ...] = ()
    """The cycles of each pass that follows a barrier of all cores."""
    span: int = 1
    if_cut: VectorStage | None = None
    """What it becomes under a schedule whose blocks end within a `span`."""

    def under(self, schedule: Schedule) -> VectorStage:
        is_cut = self.if_cut and (schedule.table[:, N_OFFSET] % self.span).any()
        return self.if_cut if self.if_cut and is_cut else self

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
    stage, span = _stage(plan, plan.ub), plan.ub.arrangement.passes[0].span
    if span == 1 or plan.acc_in_ub:
        return stage
    share = ceil_div(plan.m, plan.problem_shape.vector_cores)
    cutting = Blocks(np.array([1]), np.array([1]), 1, share)
    ub = lay_out(plan.graph, cutting, plan.arch, None, acc_in_ub=False, held=plan.ub.held)
    if_cut = _stage(plan, ub)
    return stage._replace(span=span, if_cut=if_cut)


def _stage(plan: Plan, ub: UbPlan) -> VectorStage:
    graph, (first, *later) = plan.graph, ub.arrangement.passes
    cycles, loaded, stored = _work(plan, ub, first.sweeps[0]) if first.sweeps else (0, 0.0, 0.0)
    return VectorStage(
        compute_length=ub.compute_length,
        pass_cycles=cycles,
        c_size=plan.c_type.itemsize * graph.b_panels,
        loaded_size=loaded,
        stored_size=stored,
        acc_in_ub=plan.acc_in_ub,
        b_panels=graph.b_panels,
        unpriced=tuple(str(graph.nodes[form.member]) for _, form in graph.meaning.each(Opaque)),
        later=tuple(_later_cycles(plan, ub, each) for each in later),
    )


def _later_cycles(plan: Plan, ub: UbPlan, later: Pass) -> float:
    """Of the vector core with the most rows, at the rate of its own path to L2."""
    rows = 1 if later.round.is_single_row else ceil_div(plan.rows, plan.problem_shape.vector_cores)
    c_size, total = (
        plan.c_type.itemsize * plan.graph.b_panels * (not later.round.is_single_row),
        0.0,
    )
    for sweep in later.sweeps:
        cycles, loaded, stored = _work(plan, ub, sweep)
        height, width = tile_size(plan.n, ub.compute_length, sweep.columns.span)
        tiles = ceil_div(rows, height if len(later.sweeps) == 1 else 1) * ceil_div(plan.n, width)
        moving = rows * plan.n * max(c_size + loaded, stored) / PATHS[plan.arch.family].ub_rate
        total += max(tiles * cycles, moving)
    return total


def _work(plan: Plan, ub: UbPlan, sweep: Sweep) -> tuple[int, float, float]:
    """The cycles for a tile, and the bytes that are loaded and stored for each element."""
    forms, frame_of = plan.graph.meaning.forms, ub.arrangement.frames.of
    cycles, loaded, stored = 0, 0.0, 0.0
    for number in (number for unit in sweep.units for number in unit.forms):
        form = forms[number]
        lanes = max(ub.rooms[frame_of[each]].lanes for each in (number, *form.operands))
        cycles += _cycles(form, lanes, plan.arch)
        if _moves_every_element(form):
            size = form.dtype.itemsize * form.width / max(plan.n, 1)
            loaded, stored = (
                (loaded + size, stored) if isinstance(form, Read) else (loaded, stored + size)
            )
    return cycles, loaded, stored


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
