"""One decoding step through a SwiGLU projection whose weights are int4, in groups of 128."""

import numpy as np

from catlass_py import Gemm, fn
from catlass_py.device import ScaledTensor, cast, pack

TOKENS, HIDDEN, WIDTH, GROUP = 16, 1024, 2 * 1408, 128


def swiglu(acc):
    gate, up = fn.split(acc, 2)
    return (fn.silu(gate) * up).astype("float16")


rng = np.random.default_rng(0)
x = rng.standard_normal((TOKENS, HIDDEN)).astype("float16")
weight = rng.normal(0, HIDDEN**-0.5, (WIDTH, HIDDEN // GROUP, GROUP))

# Quantise once. The weight is stored as a linear layer stores it, (N, K), in the NZ layout.
scale = (np.abs(weight).max(axis=-1) / 7).astype("float16")
codes = cast(weight / scale[..., None], "int4")
packed = pack(codes.reshape(WIDTH, HIDDEN), layout="nz")
w = ScaledTensor(packed, scale, block=(1, GROUP), widen="float16")

gemm = Gemm(swiglu, arch="910B3")
y = gemm(x, w.T)
print(gemm.plan(x, w.T))

# The prologue rounds each weight to float16 before the cube sees it.
wide = (codes.astype("float16") * scale[..., None]).reshape(WIDTH, HIDDEN)
gate, up = np.split(x.astype("float64") @ wide.astype("float64").T, 2, axis=-1)
np.testing.assert_allclose(y, gate / (1 + np.exp(-gate)) * up, rtol=1e-3, atol=1e-5)
print(f"{packed.data.nbytes} bytes of weights in place of {wide.nbytes}; the result matches NumPy.")
