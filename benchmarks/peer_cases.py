"""The problems of `peers.py`. Each epilogue is written once, over `ops`: a library's functions."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from catlass_py import Gemm, GroupedGemm, fn

F32, F16, BF16, INT8 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.int8))


def bias_silu_residual(ops, acc, bias, residual):
    return ops.silu(acc + bias) + residual


def bias_gelu(ops, acc, bias):
    return ops.gelu(acc + bias, approximate="tanh")


def bias_residual(ops, acc, bias, residual):
    return acc + bias + residual


def scales_bias(ops, acc, token_scale, channel_scale, bias):
    return acc * token_scale * channel_scale + bias


def swiglu(ops, acc):
    gate, up = ops.split(acc, 2)
    return ops.silu(gate) * up


def bias_only(ops, acc, bias):
    return acc + bias


def scales_swiglu(ops, acc, token_scale, channel_scale):
    return swiglu(ops, acc * token_scale * channel_scale)


class Case(NamedTuple):
    name: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    description: str
    epilogue: Callable
    out_dtype: np.dtype
    group_count: int = 0

    @property
    def title(self):
        groups = f" in {self.group_count} uneven groups" if self.group_count else ""
        return f"{'×'.join(map(str, self.shape))}{groups}, {self.dtype}: {self.description}"

    @property
    def input_names(self):
        code = self.epilogue.__code__
        return code.co_varnames[2 : code.co_argcount]

    @property
    def groups(self):
        """The rows of each group, or None."""
        if not self.group_count:
            return None
        rng = np.random.default_rng(1)
        return rng.multinomial(self.shape[0], rng.dirichlet([2] * self.group_count)).tolist()

    def with_shape(self, *shape):
        return self._replace(shape=shape)

    def arrays(self):
        """A, B and the epilogue's inputs, in their stored types."""
        (m, n, k), rng = self.shape, np.random.default_rng(0)
        stack = (self.group_count,) if self.group_count else ()

        def normal(shape, dtype, scale=1.0):
            return (rng.standard_normal(shape, F32) * scale).astype(dtype, copy=False)

        def scale(shape, size):
            return rng.uniform(size / 2, size, shape).astype(F32)

        if self.dtype == INT8:
            a, b = (rng.integers(-128, 128, shape, INT8) for shape in [(m, k), (*stack, k, n)])
        else:
            a, b = normal((m, k), self.dtype), normal((*stack, k, n), self.dtype, k**-0.5)
        makers = {
            "bias": lambda: normal(n, F32),
            "residual": lambda: normal((m, n), self.out_dtype),
            "token_scale": lambda: scale((m, 1), 0.02),
            "channel_scale": lambda: scale((*stack, 1, n), 0.02 * k**-0.5),
        }
        return [a, b, *(makers[name]() for name in self.input_names)]

    def fused(self, **options):
        """The case in catlass_py, as a function of `arrays()`."""
        formula, out_name = self.epilogue, self.out_dtype.name

        def epilogue(acc, bias=None, residual=None, token_scale=None, channel_scale=None):
            given = token_scale, channel_scale, bias, residual
            inputs = (each for each in given if each is not None)
            return formula(fn, acc, *inputs).astype(out_name)

        gemm = (GroupedGemm if self.group_count else Gemm)(epilogue, **options)
        names, grouping = self.input_names, {"groups": self.groups} if self.group_count else {}
        return lambda a, b, *inputs: gemm(a, b, **grouping, **dict(zip(names, inputs, strict=True)))

    def unfused(self, ops, matmul, compiler=lambda function: function):
        """The case in a peer, as a function of `arrays()`. `compiler` gets one group's work."""
        groups = self.groups

        @compiler
        def whole(a, b, *inputs):
            return ops.cast(self.epilogue(ops, matmul(a, b), *inputs), self.out_dtype)

        def by_group(a, b, token_scale, channel_scale):
            parts, first = [], 0
            for group, count in enumerate(groups):
                rows = slice(first, first := first + count)
                if count:
                    parts.append(whole(a[rows], b[group], token_scale[rows], channel_scale[group]))
            return ops.concatenate(parts)

        return by_group if groups else whole


_RESIDUAL = "bias, SiLU, residual"
CASES = (
    Case("f32-64", (4096, 4096, 64), F32, _RESIDUAL, bias_silu_residual, F32),
    Case("f32-256", (4096, 4096, 256), F32, _RESIDUAL, bias_silu_residual, F32),
    Case("gelu", (4096, 4096, 128), F16, "bias, tanh GELU", bias_gelu, F16),
    Case("bf16", (2048, 2048, 2048), BF16, "bias, residual", bias_residual, BF16),
    Case("int8", (4096, 4096, 256), INT8, "scales, bias, f16 out", scales_bias, F16),
    Case("swiglu", (512, 11008, 4096), F16, "SwiGLU", swiglu, F16),
    Case("decode", (16, 11008, 4096), F16, "bias", bias_only, F16),
    Case("groups", (4096, 1024, 512), INT8, "scales, SwiGLU, bf16 out", scales_swiglu, BF16, 64),
)


class NumpyOps:
    concatenate = staticmethod(np.concatenate)

    @staticmethod
    def silu(x):
        return x / (1 + np.exp(-x))

    @staticmethod
    def gelu(x, approximate):
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))

    @staticmethod
    def split(x, parts):
        return np.split(x, parts, axis=-1)

    @staticmethod
    def cast(x, dtype):
        return x.astype(dtype, copy=False)


def in_numpy(case, dtype=F32):
    """The expression that one would write by hand. Through float64, it is the reference."""
    cast = NumpyOps.cast
    return case.unfused(NumpyOps, lambda a, b: cast(a, dtype) @ cast(b, dtype))


def reference(case, arrays):
    return in_numpy(case._replace(out_dtype=F32), np.float64)(*arrays)


def tolerance(case):
    """Room for a peer that rounds the product and each step to a 16-bit type."""
    return max(1e-5, 8 * float(ml_dtypes.finfo(case.out_dtype).eps))
