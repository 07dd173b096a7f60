"""The problems of `peers.py`. Each epilogue is written once, over `ops`: a library's functions."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import timing
from peer_operands import W4A16, BlockFp8

from catlass_py import Gemm, GroupedGemm, fn

F32, F16, BF16, INT8 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.int8))
HEAD, CONTEXT, EXPERTS_A_TOKEN = 128, 8192, 4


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


def swiglu_quant(ops, acc, token_scale, channel_scale):
    y = scales_swiglu(ops, acc, token_scale, channel_scale)
    scale = ops.max(abs(y), axis=-1, keepdims=True) / 127
    return y * (1 / scale), scale


def residual_rms_norm(ops, acc, residual, gamma):
    h = acc + residual
    return ops.rms_norm(h, gamma, eps=1e-6), h


def rope(ops, acc, cos, sin, positions):
    x = acc.reshape(acc.shape[0], -1, HEAD)
    turned = ops.concatenate([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], axis=-1)
    y = x * cos[positions][:, None, :] + turned * sin[positions][:, None, :]
    return y.reshape(acc.shape)


def combine(ops, acc, token_scale, channel_scale, logit, base, tokens):
    return ops.index_add(base, tokens, acc * token_scale * channel_scale * logit)


class Case(NamedTuple):
    name: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    description: str
    epilogue: Callable
    out_dtype: np.dtype | tuple[np.dtype, ...]
    """A tuple if the epilogue returns one."""
    group_count: int = 0
    scaled: type | None = None
    """A kind from `peer_operands`. A peer may then multiply in `dtype`."""

    @property
    def title(self):
        groups = f" in {self.group_count} uneven groups" if self.group_count else ""
        kind = self.scaled.name if self.scaled else self.dtype
        return f"{'×'.join(map(str, self.shape))}{groups}, {kind}: {self.description}"

    @property
    def input_names(self):
        code = self.epilogue.__code__
        return code.co_varnames[2 : code.co_argcount]

    @property
    def out_dtypes(self):
        return as_tuple(self.out_dtype)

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

        def table(function):
            angles = np.arange(CONTEXT)[:, None] * 1e4 ** (-np.arange(0, HEAD, 2) / HEAD)
            return np.tile(function(angles), 2).astype(F32)

        def tokens():
            """No expert gets a token twice."""
            chosen = [rng.choice(m // EXPERTS_A_TOKEN, rows, False) for rows in self.groups]
            return np.concatenate([np.sort(each) for each in chosen])

        if self.scaled:
            a, b = self.scaled.draw(rng, m, n, k)
        elif self.dtype == INT8:
            a, b = (rng.integers(-128, 128, shape, INT8) for shape in [(m, k), (*stack, k, n)])
        else:
            a, b = normal((m, k), self.dtype), normal((*stack, k, n), self.dtype, k**-0.5)
        makers = {
            "bias": lambda: normal(n, F32),
            "residual": lambda: normal((m, n), self.out_dtypes[0]),
            "token_scale": lambda: scale((m, 1), 0.02),
            "channel_scale": lambda: scale((*stack, 1, n), 0.02 * k**-0.5),
            "gamma": lambda: scale(n, 1.5),
            "cos": lambda: table(np.cos),
            "sin": lambda: table(np.sin),
            "positions": lambda: np.arange(m) % CONTEXT,
            "logit": lambda: scale((m, 1), 0.3),
            "base": lambda: normal((m // EXPERTS_A_TOKEN, n), F32),
            "tokens": tokens,
        }
        return [a, b, *(makers[name]() for name in self.input_names)]

    def gemm(self, **options):
        return (GroupedGemm if self.group_count else Gemm)(self._formula(OurOps), **options)

    def fused(self, **options):
        """The case in catlass_py, as a function of `arrays()`."""
        names, grouping = self.input_names, {"groups": self.groups} if self.group_count else {}
        gemm = self.gemm(**options)

        def call(a, b, *inputs):
            a, b = self.scaled.ours(a, b) if self.scaled else (a, b)
            return gemm(a, b, **grouping, **dict(zip(names, inputs, strict=True)))

        return call

    def plain(self, ops, a, b):
        """The operands as a peer multiplies them."""
        return self.scaled.dequantised(ops, a, b) if self.scaled else (a, b)

    def unfused(self, ops, matmul, compiler=lambda function: function):
        """The case in a peer, as a function of `arrays()`. `compiler` gets one group's work."""
        groups, formula = self.groups, self._formula(ops)

        @compiler
        def whole(a, b, *inputs):
            return formula(matmul(*self.plain(ops, a, b)), *inputs)

        def by_group(a, b, *inputs):
            given, parts, first = dict(zip(self.input_names, inputs, strict=True)), [], 0
            # A peer adds each group in place, to its own copy of the base.
            total = ops.copy(given["base"]) if "base" in given else None
            for group, count in enumerate(groups):
                rows = slice(first, first := first + count)
                if count:
                    own = (
                        total if name == "base" else x[group if x.ndim == 3 else rows]
                        for name, x in given.items()
                    )
                    parts.append(whole(a[rows], b[group], *own))
                    total = parts[-1]
            if "base" in given:
                return total
            if isinstance(self.out_dtype, tuple):
                return tuple(map(ops.concatenate, zip(*parts, strict=True)))
            return ops.concatenate(parts)

        return by_group if groups else whole

    def _formula(self, ops):
        """The epilogue, with its outputs cast."""
        epilogue, names = self.epilogue, [dtype.name for dtype in self.out_dtypes]
        if "base" in self.input_names:  # A scatter has the type of its base.
            return functools.partial(epilogue, ops)

        def formula(*values, **inputs):
            results = epilogue(ops, *values, **inputs)
            if isinstance(results, tuple):
                return tuple(map(ops.cast, results, names))
            return ops.cast(results, names[0])

        formula.__signature__ = inspect.signature(functools.partial(epilogue, ops))
        return formula


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


_RESIDUAL = "bias, SiLU, residual"
_QUANT = "scales, SwiGLU, int8 by token"
CASES = (
    Case("f32-64", (4096, 4096, 64), F32, _RESIDUAL, bias_silu_residual, F32),
    Case("f32-256", (4096, 4096, 256), F32, _RESIDUAL, bias_silu_residual, F32),
    Case("gelu", (4096, 4096, 128), F16, "bias, tanh GELU", bias_gelu, F16),
    Case("bf16", (2048, 2048, 2048), BF16, "bias, residual", bias_residual, BF16),
    Case("int8", (4096, 4096, 256), INT8, "scales, bias, f16 out", scales_bias, F16),
    Case("swiglu", (512, 11008, 4096), F16, "SwiGLU", swiglu, F16),
    Case("decode", (16, 11008, 4096), F16, "bias", bias_only, F16),
    Case("groups", (4096, 1024, 512), INT8, "scales, SwiGLU, bf16 out", scales_swiglu, BF16, 64),
    Case("quant", (4096, 1536, 2048), INT8, _QUANT, swiglu_quant, (INT8, F32), 16),
    Case("norm", (4096, 4096, 512), BF16, "residual, RMSNorm", residual_rms_norm, (BF16, BF16)),
    Case("rope", (2048, 4096, 1536), BF16, "RoPE by position", rope, BF16),
    Case("combine", (8192, 2048, 768), INT8, "scales, weighted add by token", combine, F32, 32),
    Case("fp8", (512, 4096, 7168), BF16, "bias", bias_only, BF16, scaled=BlockFp8),
    Case("w4a16", (16, 14336, 4096), BF16, "bias", bias_only, BF16, scaled=W4A16),
)

OurOps = SimpleNamespace(**vars(fn), concatenate=np.concatenate)


class NumpyOps:
    concatenate, copy, max = map(staticmethod, (np.concatenate, np.copy, np.max))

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
    def rms_norm(x, weight, eps):
        return x * (np.einsum("ij,ij->i", x, x)[:, None] / x.shape[-1] + eps) ** -0.5 * weight

    @staticmethod
    def index_add(base, rows, x):
        """For rows that differ."""
        base[rows] += x
        return base

    @staticmethod
    def cast(x, dtype):
        return (np.rint(x) if dtype == "int8" else x).astype(dtype, copy=False)


def in_numpy(case, dtype=F32):
    """The expression that one would write by hand. Through float64, it is the reference."""
    cast = NumpyOps.cast
    return case.unfused(NumpyOps, lambda a, b: cast(a, dtype) @ cast(b, dtype))


def reference(case, arrays):
    """Of each output, before it is rounded to its type."""
    wide = (F32,) * len(case.out_dtype) if isinstance(case.out_dtype, tuple) else F32
    return in_numpy(case._replace(out_dtype=wide), np.float64)(*arrays)


def check(name, case, outputs, expected):
    """With room for a peer that rounds the product and each step to a 16-bit type."""
    every = as_tuple(outputs), as_tuple(expected), case.out_dtypes
    for actual, wanted, dtype in zip(*every, strict=True):
        if dtype != INT8:
            timing.check(name, actual, wanted, max(1e-5, 8 * float(ml_dtypes.finfo(dtype).eps)))
        elif not np.abs(actual - wanted).max() <= 0.501:
            raise SystemExit(f"{name} is wrong: some codes are not the nearest.")
