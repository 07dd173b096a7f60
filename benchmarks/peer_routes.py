"""The ways in which torch and JAX can compute a case. `peers.py` races the fastest of each."""

import os
from types import SimpleNamespace

import numpy as np
from peer_cases import F32, INT8

# NumPy asks for huge pages by itself. Without them, torch would lose its time to page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _onednn_matmul(torch):
    """The kernel that torch.compile keeps for frozen weights. On AMD's CPUs it far outruns `@`.

    As an operator of our own it takes any B, and the compiler may still reuse its result's memory.
    """

    @torch.library.custom_op(
        "peers::matmul", mutates_args=(), schema="(Tensor a, Tensor b) -> Tensor"
    )
    def matmul(a, b):
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    matmul.register_fake(lambda a, b: a.new_empty(a.shape[0], b.shape[1]))
    return matmul


class Torch:
    def __init__(self, *, onednn=True):
        import torch

        self._torch = torch
        has_onednn = torch.backends.mkldnn.is_available() and onednn
        self._onednn = _onednn_matmul(torch) if has_onednn else None

    def matmuls(self, dtype):
        torch = self._torch
        routes = {"f32": lambda a, b: a.float() @ b.float()}
        if self._onednn:
            routes["oneDNN"] = lambda a, b: self._onednn(a.float(), b.float())
        if dtype != F32:
            own = getattr(torch, dtype.name)
            matmul = torch._int_mm if dtype == INT8 else torch.mm
            routes["native"] = lambda a, b: matmul(a.to(own), b.to(own))
        return routes

    def product(self, matmul):
        return matmul

    def function(self, case, matmul, **options):
        torch = self._torch

        def cast(x, dtype):
            return (x.round() if dtype == "int8" else x).to(getattr(torch, dtype))

        def rms_norm(x, weight, eps):
            return torch.nn.functional.rms_norm(x, weight.shape, weight.to(x.dtype), eps)

        ops = SimpleNamespace(
            silu=torch.nn.functional.silu,
            gelu=torch.nn.functional.gelu,
            split=lambda x, parts: x.chunk(parts, dim=-1),
            cast=cast,
            concatenate=torch.cat,
            copy=torch.clone,
            max=torch.amax,
            rms_norm=rms_norm,
            index_add=lambda base, rows, x: base.index_add_(0, rows, x),
        )
        return case.unfused(ops, matmul, **options)

    def compiled(self, case, matmul):
        # Groups share one function of any height, since unrolling them compiles for minutes.
        dynamic = None if case.groups else False
        # The cases share their code, and so its limit of compiled variants.
        compiler = self._torch.compile(dynamic=dynamic, fullgraph=True, recompile_limit=64)
        return self.function(case, matmul, compiler=compiler)

    def take(self, array):
        if isinstance(array, tuple):
            return tuple(map(self.take, array))
        bits = self._torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(self._torch, array.dtype.name))

    def give(self, tensor):
        return tensor.float().numpy()


class Jax:
    def __init__(self):
        import jax

        self._jax = jax

    def matmuls(self, dtype):
        matmul = self._jax.numpy.matmul
        routes = {"f32": lambda a, b: matmul(a.astype(F32), b.astype(F32))}
        if dtype != F32:
            accumulator = np.int32 if dtype == INT8 else F32
            routes["native"] = lambda a, b: matmul(
                a.astype(dtype), b.astype(dtype), preferred_element_type=accumulator
            )
        return routes

    def function(self, case, matmul):
        jax = self._jax

        def rms_norm(x, weight, eps):
            return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * weight

        ops = SimpleNamespace(
            silu=jax.nn.silu,
            gelu=lambda x, approximate: jax.nn.gelu(x, approximate=True),
            split=lambda x, parts: jax.numpy.split(x, parts, axis=-1),
            cast=lambda x, dtype: (x.round() if dtype == "int8" else x).astype(dtype),
            concatenate=jax.numpy.concatenate,
            copy=lambda x: x,
            max=jax.numpy.max,
            rms_norm=rms_norm,
            index_add=lambda base, rows, x: base.at[rows].add(x, unique_indices=True),
        )
        return self.product(case.unfused(ops, matmul))

    def product(self, function):
        jitted = self._jax.jit(function)
        return lambda *arrays: self._jax.block_until_ready(jitted(*arrays))

    def take(self, array):
        return self._jax.device_put(array)

    def give(self, array):
        return np.asarray(array)
