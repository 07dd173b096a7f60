"""Write an element-wise op, prove it against float64, and run it after a matmul."""

import attrs
import numpy as np

from catlass_py import Gemm, fn, fuse
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn
from catlass_py.testing import assert_close, check_compute_fn


@attrs.frozen
class QuickGelu(ComputeFn):
    """x * sigmoid(alpha * x), written as x / (1 + exp(-alpha * x))."""

    alpha: float = 1.702

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, -self.alpha, compute_length)
        vec.pipe_barrier()
        vec.exp(dst, dst, compute_length)
        vec.pipe_barrier()
        vec.adds(dst, dst, 1, compute_length)
        vec.pipe_barrier()
        vec.div(dst, src, dst, compute_length)


def quick_gelu(x):
    return x / (1 + np.exp(-1.702 * x))


@fuse
def epilogue(acc, bias):
    return fn.call(QuickGelu(), acc + bias)


if __name__ == "__main__":
    print(check_compute_fn(QuickGelu(), quick_gelu, dtypes=["float32", "float16"]))

    rng = np.random.default_rng(0)
    a, b, bias = (rng.normal(size=s).astype(np.float32) for s in ((100, 64), (64, 200), 200))
    d = Gemm(epilogue)(a, b, bias=bias)
    assert_close(d, quick_gelu(a.astype(np.float64) @ b + bias), k=64)
    print("The fused matmul matches float64.")
