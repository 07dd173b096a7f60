"""Counting what a plan's epilogue asks of the vector cores, for the cost model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.blocks.plan.planned import Planned
from catlass_py.cost.calibration import PATHS
from catlass_py.cost.vector_stage import CAST_LANES, VectorStage
from catlass_py.device.arch import A950, SUB_BLOCKS, Arch
from catlass_py.device.formats import FLOAT32, INT32
from catlass_py.device.instruction import VECTOR_BYTES
from catlass_py.epilogue.graph.ub_plan import UbPlan, lay_out
from catlass_py.epilogue.meaning.forms import Access, Apply, Convert, Form, Opaque, Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.passes import Blocks, Pass, Sweep, span_of, tile_size

_SLOW_CAST_LANES = 32


def vector_stage_of(plan: Planned, *, for_any_schedule: bool = False) -> VectorStage:
    """As it is laid out for the plan's schedule, or ready to be put `under` another."""
    parts = [part for part in plan.problems if part.m * part.n] or [(plan.problems or (plan,))[0]]
    span = max(span_of(part.graph.meaning) for part in parts)
    if not for_any_schedule or span == 1:
        return _joined([(part, part.ub) for part in parts])
    kept = _joined([(part, _with_whole_spans(part)) for part in parts])
    if_cut = None if plan.acc_in_ub else _joined([(part, _laid_out(part, 1)) for part in parts])
    spans = [span_of(part.graph.meaning) for part in plan.problems or (plan,)]
    return kept._replace(spans=tuple(spans), if_cut=if_cut)


def _with_whole_spans(plan: Planned) -> UbPlan:
    follows_cube = plan.ub.arrangement.passes[0].sweeps
    return plan.ub if follows_cube else _laid_out(plan, plan.n)


def _laid_out(plan: Planned, width: int) -> UbPlan:
    """For blocks of that width, with the `compute_length` that was asked for."""
    rows = ceil_div(plan.schedule.cube_tile.m, SUB_BLOCKS)
    share = ceil_div(plan.m, plan.problem_shape.vector_cores)
    blocks = Blocks(np.array([0]), np.array([width]), rows, share)
    return lay_out(plan.graph, blocks, plan.arch, plan.asked_length, False, plan.ub.held)


def _joined(parts: Sequence[tuple[Planned, UbPlan]]) -> VectorStage:
    """The problems of a list share the barriers. Their first passes are averaged by area."""
    plan, stages = parts[0][0], [_first_pass(*part) for part in parts]
    areas = [max(each.m * each.n, 1) for each, _ in parts]
    stage = stages[areas.index(max(areas))]
    if len(stages) > 1:
        cycles, loaded, stored = np.average(
            [(x.pass_cycles / x.compute_length, x.loaded_size, x.stored_size) for x in stages],
            axis=0,
            weights=areas,
        ).tolist()
        cycles = round(cycles * stage.compute_length)
        stage = stage._replace(pass_cycles=cycles, loaded_size=loaded, stored_size=stored)
    works = (
        [_later_work(each, ub, later) for later in ub.arrangement.passes[1:]] for each, ub in parts
    )
    totals = np.array(
        [np.sum(each, axis=0) for each in zip_longest(*works, fillvalue=_Work(0, 0, 0, 0))]
    )
    return stage._replace(
        later=tuple(_Work(*x).cycles_on(plan.arch, plan.schedule.cores) for x in totals.tolist())
    )


def _first_pass(plan: Planned, ub: UbPlan) -> VectorStage:
    graph, (first, *later) = plan.graph, ub.arrangement.passes
    cycles, loaded, stored = _work(plan, ub, first.sweeps[0]) if first.sweeps else (0, 0.0, 0.0)
    sums_in_ub = bool(plan.operands.scale_depth) and plan.arch.family == A950 and not later
    return VectorStage(
        compute_length=ub.compute_length,
        pass_cycles=cycles,
        c_size=plan.c_type.itemsize * graph.b_panels,
        loaded_size=loaded,
        stored_size=stored,
        acc_in_ub=plan.acc_in_ub or sums_in_ub,
        b_panels=graph.b_panels,
        unpriced=tuple(str(graph.nodes[form.member]) for _, form in graph.meaning.each(Opaque)),
    )


class _Work(NamedTuple):
    """Of a later pass: the busiest vector core's cycles, and the bytes of all."""

    cycles: float
    c_bytes: float
    loaded: float
    stored: float

    def cycles_on(self, arch: Arch, cores: int) -> float:
        """What L2 could not keep of C comes from GM, and what the pass stores displaces more."""
        missed = max(self.c_bytes - arch.l2_size, 0)
        displaced = max(self.c_bytes + self.stored - arch.l2_size, 0) - missed
        rate = arch.gm_rate * PATHS[arch.family].gm_cores
        in_l2 = (self.c_bytes + self.loaded) / arch.l2_read_rate, self.stored / arch.l2_write_rate
        return max(self.cycles, max(in_l2) / cores, (missed + self.loaded + displaced) / rate)


def _later_work(plan: Planned, ub: UbPlan, later: Pass) -> _Work:
    """The rows of all groups are dealt evenly. Sweeps after the first find their row in L2."""
    is_single = later.round.is_single_row
    rows = (1 if is_single else plan.rows) * (1 if plan.depths is None else len(plan.depths))
    own = ceil_div(rows, plan.problem_shape.vector_cores)
    c_size = 0 if is_single else plan.c_type.itemsize * plan.graph.b_panels
    total = most_loaded = all_stored = 0.0
    for sweep in later.sweeps:
        cycles, loaded, stored = _work(plan, ub, sweep)
        height, width = tile_size(plan.n, ub.compute_length, sweep.columns.span)
        tiles = ceil_div(own, height if len(later.sweeps) == 1 else 1) * ceil_div(plan.n, width)
        moving = own * plan.n * max(c_size + loaded, stored) / PATHS[plan.arch.family].ub_rate
        total += max(tiles * cycles, moving)
        most_loaded, all_stored = max(most_loaded, loaded), all_stored + stored
    return _Work(total, *(rows * plan.n * size for size in (c_size, most_loaded, all_stored)))


def _work(plan: Planned, ub: UbPlan, sweep: Sweep) -> tuple[int, float, float]:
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
        rate = _SLOW_CAST_LANES if is_slow and arch.family == A950 else CAST_LANES
        return 0 if form.keeps_bits else ceil_div(lanes, rate)
    if _moves_every_element(form) or (isinstance(form, Read) and form.source == ACCUMULATOR):
        return 0
    # A broadcast, a view, a reduction or an opaque node counts as one full-rate instruction.
    return ceil_div(lanes * form.dtype.itemsize, VECTOR_BYTES)
