"""Scaled operands for `peers.py`: how each kind is drawn, given to catlass_py, and dequantised.

Each operand is a tuple of arrays, and B is stored as (N, K), as a checkpoint has it.
"""

import ml_dtypes

from catlass_py.device import PackedTensor, ScaledTensor

BLOCK = 128


class BlockFp8:
    """DeepSeek's: a scale for each 1×128 of A and each 128×128 of B."""

    name = "e4m3 in blocks of 128"

    @staticmethod
    def draw(rng, m, n, k):
        def operand(rows, height, size):
            values = rng.standard_normal((rows, k), "float32").astype(ml_dtypes.float8_e4m3fn)
            return values, rng.uniform(size / 2, size, (rows // height, k // BLOCK)).astype("f4")

        return operand(m, 1, 1), operand(n, BLOCK, k**-0.5)

    @staticmethod
    def ours(a, b):
        return ScaledTensor(*a, block=(1, BLOCK)), ScaledTensor(*b, block=(BLOCK, BLOCK)).T

    @staticmethod
    def dequantised(ops, a, b):
        def wide(values, scale):
            blocks = ops.cast(values, "float32").reshape(len(scale), -1, scale.shape[1], BLOCK)
            return (blocks * scale[:, None, :, None]).reshape(values.shape)

        return wide(*a), wide(*b).T


class W4A16:
    """Two int4 in each byte of B, with a bfloat16 scale for each 128 along K."""

    name = "bfloat16 by int4"

    @staticmethod
    def draw(rng, m, n, k):
        a = rng.standard_normal((m, k), "float32").astype(ml_dtypes.bfloat16)
        scale = (rng.uniform(0.1, 0.2, (n, k // BLOCK)) * k**-0.5).astype(ml_dtypes.bfloat16)
        return (a,), (rng.integers(-128, 128, (n, k // 2), "int8"), scale)

    @staticmethod
    def ours(a, b):
        data, scale = b
        values = PackedTensor(data, "int4", (len(data), 2 * data.shape[1]))
        return a[0], ScaledTensor(values, scale, block=(1, BLOCK), widen="bfloat16").T

    @staticmethod
    def dequantised(ops, a, b):
        """The low halves come first, then the high ones: reordering A is cheaper than B."""
        (x,), (data, scale) = a, b
        halves = ops.concatenate([data << 4 >> 4, data >> 4], axis=-1)
        blocks = ops.cast(halves, "float32").reshape(len(data), 2, -1, BLOCK // 2)
        wide = ops.cast(blocks * ops.cast(scale, "float32")[:, None, :, None], "bfloat16")
        return ops.concatenate([x[:, ::2], x[:, 1::2]], axis=-1), wide.reshape(len(data), -1).T
