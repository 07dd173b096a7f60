"""An export's own plan of UB, where its graph or its blocks are not quite the planned ones."""

from __future__ import annotations

import contextlib

import attrs
import numpy as np

from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import lay_out
from catlass_py.epilogue.meaning.passes import Blocks
from catlass_py.errors import BudgetError
from catlass_py.scheduler.schedule import M_SIZE, N_OFFSET, N_SIZE


def blocks_of(spec: KernelSpec) -> Blocks:
    """Those of the schedule, and those that another group list can bring."""
    schedule, tile = spec.schedule, spec.schedule.cube_tile
    columns, rows = schedule.table[:, [N_OFFSET, N_SIZE]], schedule.table[:, M_SIZE].max(initial=1)
    if schedule.groups:
        starts = np.arange(0, spec.n, tile.n)
        grid = np.column_stack([starts, np.minimum(tile.n, spec.n - starts)])
        columns, rows = np.concatenate([columns, grid]), max(rows, min(tile.m, spec.m))
    return Blocks.of(columns, int(rows), spec.m, schedule.cores)


def with_graph(spec: KernelSpec, graph: Graph) -> KernelSpec:
    """It keeps the planned `compute_length` if that still fits."""

    def under(length: int | None) -> KernelSpec:
        ub = lay_out(graph, blocks_of(spec), spec.arch, length, spec.acc_in_ub, spec.ub.held)
        return attrs.evolve(spec, graph=graph, ub=ub)

    with contextlib.suppress(BudgetError):
        return under(spec.ub.compute_length)
    return under(None)
