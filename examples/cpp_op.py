"""Prove an op that is written in C++, as it is, and run it after a matmul."""

from pathlib import Path

import numpy as np

from catlass_py import Gemm, fn, fuse
from catlass_py.cpp import load_compute_fn
from catlass_py.testing import assert_close, check_compute_fn

QuickGelu = load_compute_fn(Path(__file__).with_name("quick_gelu.hpp"), "QuickGelu")


def quick_gelu(x):
    return x / (1 + np.exp(-1.702 * x))


@fuse
def epilogue(acc, alpha):
    return fn.call(QuickGelu(alpha), acc)


if __name__ == "__main__":
    print(check_compute_fn(QuickGelu(1.702), quick_gelu, dtypes=["float32", "float16"]))

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=s).astype(np.float32) for s in ((100, 64), (64, 200)))
    assert_close(Gemm(epilogue)(a, b, alpha=1.702), quick_gelu(a.astype(np.float64) @ b), k=64)
    print("The fused matmul matches float64.")
