"""Inputs, and goldens in float64 NumPy that share no code with the library."""

import ml_dtypes
import numpy as np

from catlass_py.collective import all_gather_matmul, all_to_all_matmul, matmul_reduce_scatter
from catlass_py.device import MxTensor

BF16 = ml_dtypes.bfloat16
KINDS = ("all_gather", "remote_only", "atomic_add", "deferred_sync", "reduce_scatter")
_VALUES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


def run(kind, a, b, **options):
    if kind == "all_gather":
        return all_gather_matmul(a, b, **options)
    if kind == "reduce_scatter":
        return matmul_reduce_scatter(a, b, **options)
    return all_to_all_matmul(a, b, kind, **options)


def operator_of(kind):
    """The keywords of `check_design` for a kind."""
    if kind in ("all_gather", "reduce_scatter"):
        return {"operator": kind}
    return {"operator": "all_to_all", "accumulate": kind}


def shapes(kind, ranks, rows, n, depth):
    if kind == "all_gather":
        return (rows, depth), (depth, n)
    return (ranks * rows, depth), (depth * (1 if kind == "reduce_scatter" else ranks), n)


def integers(kind, ranks, rows, n=6, depth=10, dtype=np.float32, batch=()):
    """Whole numbers whose sums are exact in float32, but not in bfloat16."""
    random = np.random.default_rng(ranks * rows)
    a_shape, b_shape = shapes(kind, ranks, rows, n, depth)
    a = [random.integers(-15, 16, batch + a_shape).astype(dtype) for _ in range(ranks)]
    b = [random.integers(-15, 16, b_shape).astype(dtype) for _ in range(ranks)]
    return a, b if kind == "all_gather" else b[0]


def mx_operands(kind, ranks, rows, types, n=6, depth=128):
    random = np.random.default_rng(ranks)

    def draw(shape, name, axis):
        codes = random.integers(-3, 4, shape).astype(np.float32).astype(_VALUES[name])
        blocks = list(shape)
        blocks[axis] = -(-shape[axis] // 32)
        scales = random.integers(126, 130, blocks, np.uint8)
        return MxTensor(codes.view(np.uint8), scales, name, axis)

    a_shape, b_shape = shapes(kind, ranks, rows, n, depth)
    return [draw(a_shape, types[0], -1) for _ in range(ranks)], draw(b_shape, types[1], -2)


def exact(x):
    if not isinstance(x, MxTensor):
        return x.astype(np.float64)
    scales = np.repeat(2.0 ** (x.scales.astype(int) - 127), 32, x.axis)
    return x.codes.view(x.format.dtype).astype(np.float64) * scales


def sums(kind, a, b, out=BF16):
    """Each rank's finished sum. The data must be such that float32 adds it exactly."""
    ranks, a = len(a), [exact(each) for each in a]

    def rounded(x):
        return x.astype(np.float32).astype(out).astype(np.float64)

    if kind == "all_gather":
        own = b if isinstance(b, list) else [b] * ranks
        return [np.concatenate(a, -2) @ exact(each) for each in own]
    if kind == "reduce_scatter":
        return np.split(sum(rounded(each @ exact(b)) for each in a), ranks, -2)
    whole = np.split(np.concatenate(a, -1) @ exact(b), ranks, -2)
    if kind != "atomic_add":
        return whole
    depths = np.split(exact(b), ranks, -2)
    local = [np.split(a[rank], ranks, -2)[rank] @ depths[rank] for rank in range(ranks)]
    return [rounded(rounded(p) + rounded(s - p)) for p, s in zip(local, whole, strict=True)]


def golden(kind, a, b, out=BF16):
    return [each.astype(np.float32).astype(out) for each in sums(kind, a, b, out)]


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))
