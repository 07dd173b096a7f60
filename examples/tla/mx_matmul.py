"""C = A @ B for fp8 operands with one scale to each 32 elements of K, in a single tile."""

import ml_dtypes
import numpy as np
from tiles import arch, ceil_div, launch, random, report

from catlass_py import tla

TOLERANCE = 1e-4


def on_chip(space, shape, dtype, tag):
    # Room for the padding of either axis.
    pointer = tla.allocate([ceil_div(extent, 32) * 32 for extent in shape], dtype, space, 512)
    return tla.make_tensor(pointer, tla.make_layout_with_tag(shape, dtype, tag))


@tla.kernel
def mx_matmul(
    a: tla.Tensor, b: tla.Tensor, scale_a: tla.Tensor, scale_b: tla.Tensor, c: tla.Tensor
):
    (m, k), n, dtype = a.origin_shape, b.origin_shape[1], a.ptr.dtype
    depth = ceil_div(k, 64) * 64
    l1a, l0a = (on_chip(space, (m, depth), dtype, arch.zN) for space in (arch.L1, arch.L0A))
    l1b, l0b = (on_chip(space, (depth, n), dtype, arch.nZ) for space in (arch.L1, arch.L0B))
    l1_scale_a = on_chip(arch.L1, (m, depth // 32), tla.Float8E8M0, arch.zZMxScale)
    l1_scale_b = on_chip(arch.L1, (depth // 32, n), tla.Float8E8M0, arch.nNMxScale)
    acc = on_chip(arch.L0C, (m, n), tla.Float32, arch.L0Clayout)
    in_l1 = tla.flag("in_l1", arch.MTE2, arch.MTE1)
    in_l0 = tla.flag("in_l0", arch.MTE1, arch.CUBE)
    multiplied = tla.flag("multiplied", arch.CUBE, arch.FIX)
    with tla.cube():
        for l1, gm in ((l1a, a), (l1b, b), (l1_scale_a, scale_a), (l1_scale_b, scale_b)):
            tla.copy(l1, gm)
        # The cube takes K in steps of 64, so the rest of the last step must be zero.
        tla.get_tile(l1a, tla.make_coord(0, k), tla.make_shape(m, depth - k)).fill(0)
        tla.get_tile(l1b, tla.make_coord(k, 0), tla.make_shape(depth - k, n)).fill(0)
        tla.set_flag(in_l1)

        tla.wait_flag(in_l1)
        tla.copy(l0a, l1a, scale=l1_scale_a)
        tla.copy(l0b, l1b, scale=l1_scale_b)
        tla.set_flag(in_l0)

        tla.wait_flag(in_l0)
        tla.mmad_mx(acc, l0a, l0b, init_c=True)
        tla.set_flag(multiplied)

        tla.wait_flag(multiplied)
        tla.copy(c, acc)


def run(m=24, n=40, k=90):
    # B and its scales are held transposed, so that K is the contiguous axis of both operands.
    a, b = random(4, (m, k), (n, k), dtype=ml_dtypes.float8_e4m3fn)
    groups = ceil_div(k, 64) * 2
    codes = np.random.default_rng(5).integers(125, 130, (m + n, groups), dtype=np.uint8)
    scales = [
        tla.from_dlpack(part, layout_tag=tag, origin_shape=shape, element_type=tla.Float8E8M0)
        for part, tag, shape in (
            (codes[:m], arch.RowMajorMxScaleA, (m, groups)),
            (codes[m:], arch.ColMajorMxScaleB, (groups, n)),
        )
    ]
    c = np.zeros((m, n), np.float32)
    launch(mx_matmul, a, tla.from_dlpack(b, layout_tag=arch.ColumnMajor), *scales, c)
    factors = np.repeat(2.0 ** (codes - 127.0), 32, axis=1)[:, :k]
    return c, (a.astype(np.float64) * factors[:m]) @ (b.astype(np.float64) * factors[m:]).T


if __name__ == "__main__":
    report("MX matmul", *run(), TOLERANCE)
