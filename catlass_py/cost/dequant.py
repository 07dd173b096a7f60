"""What it costs the vector cores to widen the cube's operands, and to scale its products.

No timing covers any of this, so every figure is a rate of the hardware.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.cost.calibration import PATHS, UB_WRITE_RATE
from catlass_py.cost.vector_stage import CAST_LANES
from catlass_py.device.arch import A2, SUB_BLOCKS, Arch
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, Array, Format
from catlass_py.device.instruction import VECTOR_BYTES
from catlass_py.scheduler.problem import Problem


class Dequant(NamedTuple):
    """For each tile. It keeps pace with the cube, a step of K at a time."""

    cycles: Array
    workspace: Array
    """Bytes that are written and read back. They reuse two slots a core, and so stay in L2."""


def dequant_of(problem: Problem, rows: Array, cols: Array, depth: Array) -> Dequant:
    """The slowest of the pipes that take part, which overlap."""
    operands, arch, cols = problem.operands, problem.arch, cols * problem.operands.b_panels
    computing, loading, storing, draining, handed = np.zeros((5, len(rows)))
    for narrow, wide, side in (
        (operands.narrow_a, operands.a, rows),
        (operands.narrow_b, operands.b, cols),
    ):
        if narrow:
            computing += side * depth * _widening_cycles(wide)
            loading += side * depth * (narrow.bits / 8)
            storing += side * depth * (wide.bits / 8)
    if operands.scale_depth:
        products = rows * cols * ceil_div(depth, operands.scale_depth)
        # The two scales are multiplied, then the product by them, and that is added to the sum.
        each = 3 * FLOAT32.itemsize / VECTOR_BYTES + operands.a.is_integer / CAST_LANES
        computing += products * each
        handed += products * operands.product_type.itemsize
        draining += handed / _drain_rate(arch)
    through_workspace = arch.family == A2
    moving = np.maximum(loading + handed * through_workspace, storing) / PATHS[arch.family].ub_rate
    cycles = np.maximum(np.maximum(computing, moving) / SUB_BLOCKS, draining)
    return Dequant(cycles, (storing + handed) * through_workspace)


def _widening_cycles(wide: Format) -> float:
    """For one element."""
    if wide.dtype == FLOAT16:
        return 1 / CAST_LANES + FLOAT16.itemsize / VECTOR_BYTES  # A cast, and the scale.
    if wide.dtype == BFLOAT16:
        return 2 / CAST_LANES + FLOAT32.itemsize / VECTOR_BYTES  # The scale applies in float32.
    # int4 goes through float16. The bits of e2m1 are only moved.
    return (2 if wide.is_integer else 1) / CAST_LANES


def _drain_rate(arch: Arch) -> float:
    return arch.l2_write_rate if arch.family == A2 else UB_WRITE_RATE
