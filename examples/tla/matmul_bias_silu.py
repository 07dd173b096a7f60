"""D = silu(A @ B + bias). The cube core hands half of each tile to each of its vector cores."""

import numpy as np
from matmul import TILE_M, TILE_N, BlockMmad, my_tiles, panels
from tiles import arch, launch, random, report, tile, ub_tensor

from catlass_py import Gemm, fn, fuse, tla

TOLERANCE = 1e-4
SPLIT = tla.params.CopyL0C2DstParams(unit_flag=3, l0c2ub_mode=tla.params.L0C2UBMode.SPLIT_M)


@tla.kernel
def matmul_bias_silu(a: tla.Tensor, b: tla.Tensor, bias: tla.Tensor, d: tla.Tensor):
    block = BlockMmad(a.ptr.dtype)
    ub_acc, ub_d = ub_tensor((TILE_M // 2, TILE_N)), ub_tensor((TILE_M // 2, TILE_N))
    ub_bias = ub_tensor((1, TILE_N))
    acc_full, acc_free = tla.cross_flag("acc_full"), tla.cross_flag("acc_free")
    bias_free = tla.flag("bias_free", arch.VECTOR, arch.MTE2)
    bias_full = tla.flag("bias_full", arch.MTE2, arch.VECTOR)
    d_free = tla.flag("d_free", arch.MTE3, arch.VECTOR)
    d_full = tla.flag("d_full", arch.VECTOR, arch.MTE3)
    tiles, cols = my_tiles(d)

    with tla.cube():
        block.start()
        for t in tiles:
            gm_d = tile(d, (TILE_M, TILE_N), t // cols, t % cols)
            acc = block.multiply(*panels(a, b, t // cols, t % cols), gm_d)
            # The destination of a split copy describes the whole tile.
            whole = tla.make_layout(tla.make_shape(*gm_d.origin_shape), tla.make_stride(TILE_N, 1))
            tla.cross_core_wait_flag(acc_free, arch.FIX)
            tla.copy(tla.make_tensor(ub_acc.ptr, whole), acc, SPLIT)
            tla.cross_core_set_flag(acc_full, arch.FIX)
        block.finish()
        tla.cross_core_wait_flag(acc_free, arch.FIX)  # drain

    with tla.vector():
        tla.cross_core_set_flag(acc_free, arch.VECTOR)
        tla.set_flag(bias_free)
        tla.set_flag(d_free)
        for t in tiles:
            gm_d = tile(d, (TILE_M, TILE_N), t // cols, t % cols)
            half = tile(gm_d, ((gm_d.origin_shape[0] + 1) // 2, TILE_N), arch.sub_block_idx(), 0)
            tla.wait_flag(bias_free)
            tla.copy(ub_bias, tile(bias, (1, TILE_N), 0, t % cols))
            tla.set_flag(bias_full)

            tla.cross_core_wait_flag(acc_full, arch.VECTOR)
            tla.wait_flag(bias_full)
            tla.wait_flag(d_free)
            with tla.vec.func(mode="simd"):
                offsets = ub_bias.load()
                for row in tla.range(half.origin_shape[0]):
                    x = tile(ub_acc, (1, TILE_N), row, 0).load() + offsets
                    tile(ub_d, (1, TILE_N), row, 0).store(x / (tla.exp(tla.neg(x)) + 1.0))
            tla.cross_core_set_flag(acc_free, arch.VECTOR)
            tla.set_flag(bias_free)
            tla.set_flag(d_full)

            tla.wait_flag(d_full)
            tla.copy(half, ub_d)
            tla.set_flag(d_free)
        tla.wait_flag(bias_free)  # drain
        tla.wait_flag(d_free)  # drain


@fuse
def epilogue(acc, bias):
    return fn.silu(acc + bias)


def run(m=39, n=40, k=48):
    a, b = random(2, (m, k), (k, n), dtype=np.float16)
    (bias,) = random(3, (1, n))
    d = np.zeros((m, n), np.float32)
    launch(matmul_bias_silu, a, b, bias, d)
    return d, Gemm(epilogue, backend="numpy")(a, b, bias=bias)


if __name__ == "__main__":
    report("matmul + bias + SiLU, against Gemm", *run(), TOLERANCE)
