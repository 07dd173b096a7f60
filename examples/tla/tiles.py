"""Shorthands that the kernels in this folder share."""

import numpy as np

from catlass_py import tla

arch = tla.arch
LANES = 64  # float32 lanes in a register


def tile(tensor, shape, *coord):
    """Tile number `coord` of a grid of tiles of that shape."""
    return tla.tile_view(tensor, tla.make_shape(*shape), tla.make_coord(*coord))


def ub_tensor(shape, dtype=tla.Float32):
    """A new row-major buffer in UB."""
    pointer = tla.allocate(shape, dtype, arch.UB, 256)
    return tla.make_tensor(pointer, tla.make_layout_with_tag(shape, dtype, arch.RowMajor))


def ceil_div(value, divisor):
    return (value + divisor - 1) // divisor


def random(seed, *shapes, dtype=np.float32):
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def launch(kernel, *arrays, block_num=1):
    tensors = [tla.from_dlpack(x) if isinstance(x, np.ndarray) else x for x in arrays]
    tla.compile(kernel, *tensors)(*tensors, block_num=block_num)


def report(name, actual, expected, tolerance):
    """Print the largest error, and fail if it is past the tolerance."""
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    print(f"{name}: passed, largest error {np.abs(actual - expected).max():.1e}")
