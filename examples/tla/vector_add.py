"""z = x + y on the vector cores, ordered by barriers, by flags, by mutexes, and by auto_sync."""

import numpy as np
from tiles import LANES, arch, ceil_div, launch, random, report, tile, ub_tensor

from catlass_py import tla

CHUNK = 256
TOLERANCE = 1e-6


@tla.jit
def add_chunk(ub_z, ub_x, ub_y, count):
    with tla.vec.func(mode="simd"):
        left = count
        for i in tla.range(ceil_div(count, LANES)):
            mask, left = tla.update_mask(left, tla.Float32)
            total = tile(ub_x, [LANES], i).load() + tile(ub_y, [LANES], i).load()
            tile(ub_z, [LANES], i).store(total, mask=mask)


def my_chunks(x):
    return tla.range(arch.block_idx(), ceil_div(x.origin_shape[0], CHUNK), arch.block_num())


@tla.kernel
def add_with_barriers(x: tla.Tensor, y: tla.Tensor, z: tla.Tensor):
    ub_x, ub_y, ub_z = (ub_tensor([CHUNK]) for _ in range(3))
    with tla.vector():
        for i in my_chunks(x):
            gm_z = tile(z, [CHUNK], i)
            tla.copy(ub_x, tile(x, [CHUNK], i))
            tla.copy(ub_y, tile(y, [CHUNK], i))
            tla.pipe_barrier(tla.pipes.ALL)
            add_chunk(ub_z, ub_x, ub_y, gm_z.origin_shape[0])
            tla.pipe_barrier(tla.pipes.ALL)
            tla.copy(gm_z, ub_z)


@tla.kernel
def add_with_flags(x: tla.Tensor, y: tla.Tensor, z: tla.Tensor):
    ub_x, ub_y, ub_z = (ub_tensor([CHUNK]) for _ in range(3))
    inputs_free = tla.flag("inputs_free", arch.VECTOR, arch.MTE2)
    loaded = tla.flag("loaded", arch.MTE2, arch.VECTOR)
    output_free = tla.flag("output_free", arch.MTE3, arch.VECTOR)
    added = tla.flag("added", arch.VECTOR, arch.MTE3)
    with tla.vector():
        tla.set_flag(inputs_free)
        tla.set_flag(output_free)
        for i in my_chunks(x):
            gm_z = tile(z, [CHUNK], i)
            tla.wait_flag(inputs_free)
            tla.copy(ub_x, tile(x, [CHUNK], i))
            tla.copy(ub_y, tile(y, [CHUNK], i))
            tla.set_flag(loaded)

            tla.wait_flag(loaded)
            tla.wait_flag(output_free)
            add_chunk(ub_z, ub_x, ub_y, gm_z.origin_shape[0])
            tla.set_flag(inputs_free)
            tla.set_flag(added)

            tla.wait_flag(added)
            tla.copy(gm_z, ub_z)
            tla.set_flag(output_free)
        tla.wait_flag(inputs_free)  # drain
        tla.wait_flag(output_free)  # drain


@tla.kernel
def add_with_mutexes(x: tla.Tensor, y: tla.Tensor, z: tla.Tensor):
    ub_x, ub_y, ub_z = (ub_tensor([CHUNK]) for _ in range(3))
    inputs, output = tla.mutex("inputs", id=0), tla.mutex("output", id=1)
    with tla.vector():
        for i in my_chunks(x):
            gm_z = tile(z, [CHUNK], i)
            with tla.mutex_guard(inputs):
                tla.copy(ub_x, tile(x, [CHUNK], i))
                tla.copy(ub_y, tile(y, [CHUNK], i))
            with tla.mutex_guard(inputs, output):
                add_chunk(ub_z, ub_x, ub_y, gm_z.origin_shape[0])
            with tla.mutex_guard(output):
                tla.copy(gm_z, ub_z)


@tla.kernel(auto_sync="v0")
def add_with_auto_sync(x: tla.Tensor, y: tla.Tensor, z: tla.Tensor):
    ub_x, ub_y, ub_z = (ub_tensor([CHUNK]) for _ in range(3))
    with tla.vector():
        for i in my_chunks(x):
            gm_z = tile(z, [CHUNK], i)
            tla.copy(ub_x, tile(x, [CHUNK], i))
            tla.copy(ub_y, tile(y, [CHUNK], i))
            add_chunk(ub_z, ub_x, ub_y, gm_z.origin_shape[0])
            tla.copy(gm_z, ub_z)


KERNELS = add_with_barriers, add_with_flags, add_with_mutexes, add_with_auto_sync


def run(count=1500, kernels=KERNELS):
    x, y = random(0, count, count)
    z = np.zeros((len(kernels), count), np.float32)
    for row, kernel in zip(z, kernels, strict=True):
        launch(kernel, x, y, row, block_num=2)
    return z, np.tile(x + y, (len(kernels), 1))


if __name__ == "__main__":
    report("vector add", *run(), TOLERANCE)
