"""The sum of each row. Threads add strided parts of it, then halve their partial sums in UB."""

import numpy as np
from tiles import arch, launch, random, report, ub_tensor

from catlass_py import tla

THREADS = 32
TOLERANCE = 1e-5


@tla.kernel
def row_sums(x: tla.Tensor, sums: tla.Tensor):
    partial = ub_tensor([THREADS])
    with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=THREADS):
        me, row = arch.thread_idx()[0], arch.block_idx()
        total = tla.Float32(0.0)
        for column in tla.range(me, x.origin_shape[1], THREADS):
            total = total + x[row, column]
        partial[me] = total
        arch.sync_threads()

        reach = tla.Int32(THREADS // 2)
        while reach > 0:
            if me < reach:
                partial[me] = partial[me] + partial[me + reach]
            arch.sync_threads()
            reach = reach // 2
        if me == 0:
            sums[row] = partial[0]


def run(rows=2, width=100):
    (x,) = random(8, (rows, width))
    sums = np.zeros(rows, np.float32)
    launch(row_sums, x, sums, block_num=rows)
    return sums, x.sum(axis=1, dtype=np.float64)


if __name__ == "__main__":
    report("SIMT row sums", *run(), TOLERANCE)
