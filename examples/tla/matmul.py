"""C = A @ B on the cube cores, with two L1 buffers an operand and `unit_flag` on L0C."""

import numpy as np
from tiles import arch, ceil_div, launch, random, report, tile

from catlass_py import tla

TILE_M, TILE_N, TILE_K = 32, 32, 32
TOLERANCE = 1e-4
UNIT_FLAG = tla.params.CopyL0C2DstParams(unit_flag=3)


class BlockMmad:
    """The buffers and flags of a cube core's main loop, which the other examples use too."""

    def __init__(self, dtype):
        a, b = (TILE_M, TILE_K), (TILE_K, TILE_N)
        self.l1a = [tla.allocate(a, dtype, arch.L1, 512) for _ in range(2)]
        self.l1b = [tla.allocate(b, dtype, arch.L1, 512) for _ in range(2)]
        self.l0a = tla.allocate(a, dtype, arch.L0A, 512)
        self.l0b = tla.allocate(b, dtype, arch.L0B, 512)
        self.l0c = tla.allocate((TILE_M, TILE_N), tla.Float32, arch.L0C, 1024)
        self.l1_free = [tla.flag(f"l1_free{i}", arch.MTE1, arch.MTE2) for i in range(2)]
        self.l1_full = [tla.flag(f"l1_full{i}", arch.MTE2, arch.MTE1) for i in range(2)]
        self.l0_free = tla.flag("l0_free", arch.CUBE, arch.MTE1)
        self.l0_full = tla.flag("l0_full", arch.MTE1, arch.CUBE)

    def start(self):
        for flag in (*self.l1_free, self.l0_free):
            tla.set_flag(flag)

    def finish(self):
        for flag in (*self.l1_free, self.l0_free):
            tla.wait_flag(flag)  # drain

    @tla.jit
    def multiply(self, a, b, like):
        """A row of A's tiles times a column of B's. The result stays in L0C, shaped as `like`."""
        acc = tla.make_tensor_like(self.l0c, like)
        steps = ceil_div(a.origin_shape[1], TILE_K)
        for k in tla.range(steps):
            gm_a, gm_b = tile(a, (TILE_M, TILE_K), 0, k), tile(b, (TILE_K, TILE_N), k, 0)
            unit_flag = 3 if k == steps - 1 else 2
            # A flag cannot be chosen at run time, so each stage has its own branch.
            for stage in tla.range_constexpr(2):
                if k % 2 == stage:
                    self.step(stage, acc, gm_a, gm_b, k == 0, unit_flag)
        return acc

    def step(self, stage, acc, gm_a, gm_b, first, unit_flag):
        l1a = tla.make_tensor_like(self.l1a[stage], gm_a)
        l1b = tla.make_tensor_like(self.l1b[stage], gm_b)
        tla.wait_flag(self.l1_free[stage])
        tla.copy(l1a, gm_a)
        tla.copy(l1b, gm_b)
        tla.set_flag(self.l1_full[stage])

        l0a, l0b = tla.make_tensor_like(self.l0a, l1a), tla.make_tensor_like(self.l0b, l1b)
        tla.wait_flag(self.l1_full[stage])
        tla.wait_flag(self.l0_free)
        tla.copy(l0a, l1a)
        tla.copy(l0b, l1b)
        tla.set_flag(self.l1_free[stage])
        tla.set_flag(self.l0_full)

        tla.wait_flag(self.l0_full)
        tla.mmad(acc, l0a, l0b, init_c=first, unit_flag=unit_flag)
        tla.set_flag(self.l0_free)


def my_tiles(c):
    """The run-time range of this block's tiles of C, and the tiles in a row of the grid."""
    rows, cols = ceil_div(c.origin_shape[0], TILE_M), ceil_div(c.origin_shape[1], TILE_N)
    return tla.range(arch.block_idx(), rows * cols, arch.block_num()), cols


def panels(a, b, i, j):
    """The rows of A and the columns of B that tile (i, j) of C needs."""
    depth = a.origin_shape[1]
    return tile(a, (TILE_M, depth), i, 0), tile(b, (depth, TILE_N), 0, j)


@tla.kernel
def matmul(a: tla.Tensor, b: tla.Tensor, c: tla.Tensor):
    block = BlockMmad(a.ptr.dtype)
    tiles, cols = my_tiles(c)
    with tla.cube():
        block.start()
        for t in tiles:
            gm_c = tile(c, (TILE_M, TILE_N), t // cols, t % cols)
            acc = block.multiply(*panels(a, b, t // cols, t % cols), gm_c)
            tla.copy(gm_c, acc, UNIT_FLAG)
        block.finish()


def run(m=50, n=40, k=100):
    a, b = random(1, (m, k), (k, n), dtype=np.float16)
    c = np.zeros((m, n), np.float32)
    launch(matmul, a, b, c, block_num=2)
    return c, a.astype(np.float64) @ b


if __name__ == "__main__":
    report("matmul", *run(), TOLERANCE)
