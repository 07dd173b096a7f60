"""One tile of C = A @ B, with K split over the blocks and a barrier before the parts are summed."""

import numpy as np
from matmul import TILE_K, TILE_M, TILE_N, UNIT_FLAG, BlockMmad
from tiles import arch, launch, random, report, tile, ub_tensor

from catlass_py import tla

PARTS = 4
ROWS = TILE_M // (2 * PARTS)  # of C, for each vector core
TOLERANCE = 2e-3
PACKED = tla.params.NormalStoreParams(store_dist=tla.params.StoreDist.DIST_PACK_B32)


@tla.kernel
def split_k(a: tla.Tensor, b: tla.Tensor, workspace: tla.Tensor, c: tla.Tensor):
    block = BlockMmad(a.ptr.dtype)
    ub_parts, ub_c = ub_tensor((PARTS * ROWS, TILE_N)), ub_tensor((ROWS, TILE_N), tla.Float16)
    written = tla.cross_flag("written", mode=2)
    all_written = tla.cross_flag("all_written", mode=0)
    loaded = tla.flag("loaded", arch.MTE2, arch.VECTOR)
    summed = tla.flag("summed", arch.VECTOR, arch.MTE3)
    me, depth = arch.block_idx(), a.origin_shape[1] // PARTS

    with tla.cube():
        block.start()
        part = tile(workspace, (TILE_M, TILE_N), me, 0)
        acc = block.multiply(tile(a, (TILE_M, depth), 0, me), tile(b, (depth, TILE_N), me, 0), part)
        tla.copy(part, acc, UNIT_FLAG)
        tla.cross_core_set_flag(written, arch.FIX)
        block.finish()

    with tla.vector():
        band = me * 2 + arch.sub_block_idx()
        tla.cross_core_wait_flag(written, arch.MTE2)
        tla.cross_core_set_flag(all_written, arch.MTE2)
        tla.cross_core_wait_flag(all_written, arch.MTE2)
        for i in tla.range(PARTS):
            rows = tile(workspace, (ROWS, TILE_N), i * 2 * PARTS + band, 0)
            tla.copy(tile(ub_parts, (ROWS, TILE_N), i, 0), rows)
        tla.set_flag(loaded)

        tla.wait_flag(loaded)
        with tla.vec.func(mode="simd"):
            columns, _ = tla.update_mask(TILE_N, tla.Float32)
            for row in tla.range(ROWS):
                total = tla.full(0.0, tla.Float32)
                for i in tla.range(PARTS):
                    total = total + tile(ub_parts, (1, TILE_N), i * ROWS + row, 0).load()
                narrow = total.to(tla.Float16, tla.params.CastParams(), columns)
                tile(ub_c, (1, TILE_N), row, 0).store(narrow, PACKED, mask=columns)
        tla.set_flag(summed)

        tla.wait_flag(summed)
        tla.copy(tile(c, (ROWS, TILE_N), band, 0), ub_c)


def run(k=PARTS * TILE_K):
    a, b = random(6, (TILE_M, k), (k, TILE_N), dtype=np.float16)
    workspace = np.zeros((PARTS * TILE_M, TILE_N), np.float32)
    c = np.zeros((TILE_M, TILE_N), np.float16)
    launch(split_k, a, b, workspace, c, block_num=PARTS)
    return c, a.astype(np.float64) @ b


if __name__ == "__main__":
    report("split-K", *run(), TOLERANCE)
