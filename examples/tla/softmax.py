"""Softmax along each row, for rows of any width up to that of the buffer."""

import numpy as np
from tiles import LANES, arch, ceil_div, launch, random, report, tile, ub_tensor

from catlass_py import tla

WIDEST = 512
TOLERANCE = 1e-6
ADD, MAX = tla.ReductionOp.ADD, tla.ReductionOp.MAX


@tla.jit
def softmax_in_place(row, width):
    registers = tla.range(ceil_div(width, LANES))
    top = tla.full(-np.inf, tla.Float32)
    for i in registers:
        mask, _ = tla.update_mask(width - i * LANES)
        top = tla.max(
            top, tla.full(tile(row, (1, LANES), 0, i).load().reduce(MAX, mask=mask), tla.Float32)
        )
    total = tla.full(0.0, tla.Float32)
    for i in registers:
        mask, _ = tla.update_mask(width - i * LANES)
        weights = tla.exp(tile(row, (1, LANES), 0, i).load() - top, mask=mask)
        total = total + tla.full(weights.reduce(ADD, mask=mask), tla.Float32)
        tile(row, (1, LANES), 0, i).store(weights, mask=mask)
    tla.local_mem_bar(tla.params.MemType.VEC_STORE, tla.params.MemType.VEC_LOAD)
    for i in registers:
        part = tile(row, (1, LANES), 0, i)
        part.store(part.load() / total)


@tla.kernel
def softmax(x: tla.Tensor, y: tla.Tensor):
    row = ub_tensor((1, WIDEST))
    free = tla.flag("free", arch.MTE3, arch.MTE2)
    loaded = tla.flag("loaded", arch.MTE2, arch.VECTOR)
    computed = tla.flag("computed", arch.VECTOR, arch.MTE3)
    rows, width = x.origin_shape
    with tla.vector():
        tla.set_flag(free)
        for r in tla.range(arch.block_idx(), rows, arch.block_num()):
            tla.wait_flag(free)
            tla.copy(row, tile(x, (1, WIDEST), r, 0))
            tla.set_flag(loaded)

            tla.wait_flag(loaded)
            with tla.vec.func(mode="simd"):
                softmax_in_place(row, width)
            tla.set_flag(computed)

            tla.wait_flag(computed)
            tla.copy(tile(y, (1, WIDEST), r, 0), row)
            tla.set_flag(free)
        tla.wait_flag(free)  # drain


def run(rows=6, width=150):
    (x,) = random(7, (rows, width))
    y = np.zeros_like(x)
    launch(softmax, *(tla.from_dlpack(t).mark_layout_dynamic() for t in (x, y)), block_num=2)
    weights = np.exp(x.astype(np.float64))
    return y, weights / weights.sum(axis=1, keepdims=True)


if __name__ == "__main__":
    report("softmax", *run(), TOLERANCE)
