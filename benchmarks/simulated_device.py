"""Random matmuls, and a device in plain NumPy that computes them with a rounding noise of its own.

It takes only the tiles from catlass_py. It sums K in float32, in pieces and in an order that vary,
and its exp and rsqrt are an ulp off. A `Kernel` has a field for each thing that may go wrong.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.device import ScaledTensor, quantize_mx
from catlass_py.scheduler.registry import SCHEDULERS

F32 = np.float32
FLOAT_OUTPUTS = "float16", "bfloat16", "float32"
PLAIN_OPERANDS = "float16", "float16", "bfloat16", "float32", "int8", "float8_e4m3fn"
OPERANDS = *PLAIN_OPERANDS, "scaled", "block-scaled", "mx"


def rounded(x, dtype, mode="rint"):
    """By a look at the two neighbours in that type."""
    if dtype == "int8":
        whole = {"rint": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}[mode]
        return np.clip(whole(x), -128, 127).astype(dtype)
    nearest = x.astype(dtype)
    if mode == "rint" or dtype == "float32":
        return nearest
    goes_up = {"floor": False, "ceil": True, "trunc": x < 0}[mode]
    wide, is_negative = nearest.astype(F32), np.signbit(x)
    step = np.where(goes_up, wide < x, wide > x) * np.where(goes_up != is_negative, 1, -1)
    return (nearest.view(np.int16) + step).astype(np.int16).view(dtype)


class Steps:
    """The device's arithmetic. The step called `skipped` hands on its first operand."""

    def __init__(self, rng, skipped):
        self._rng, self._skipped = rng, skipped

    def __call__(self, name, x, y=None):
        return x if name == self._skipped else getattr(self, name)(x, y).astype(F32)

    def _off(self, x):
        return x * (1 + self._rng.integers(-1, 2, x.shape) * 2.0**-24)

    def add(self, x, y):
        return x + y

    def mul(self, x, y):
        return x * F32(y)

    scale = mul

    def relu(self, x, _):
        return np.maximum(x, 0)

    def silu(self, x, _):
        return x / (1 + self._off(np.exp(-x.astype(float))).astype(F32))

    def normalise(self, x, _):
        squares = (x * x)[..., ::-1].cumsum(-1, F32)[..., -1:] / F32(x.shape[-1])
        return x * self._off((squares + F32(1e-5)).astype(float) ** -0.5).astype(F32)


def epilogues(s, dtype):
    """Each as a fused function and in the device's steps, with the steps that may be skipped."""

    def gated(acc, bias):
        n = acc.shape[-1] // 2
        return (fn.silu(acc[..., :n] * s + bias) * (acc[..., n:] * s)).astype(dtype)

    def on_gated(do, acc, bias):
        gate, up = np.split(acc * F32(s), 2, -1)
        return [do("mul", do("silu", do("add", gate, bias)), up)]

    def norm(acc, residual, bias):
        x = acc * s + residual
        return (x * fn.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * bias).astype(dtype)

    def on_norm(do, acc, residual, bias):
        return [do("mul", do("normalise", do("add", acc * F32(s), residual)), bias)]

    def pair(acc, bias):
        x = acc * s + bias
        return fn.relu(x).astype(dtype), x.astype(dtype)

    def on_pair(do, acc, bias):
        return [do("relu", x := do("add", do("scale", acc, s), bias)), x]

    return {
        "plain": (
            lambda acc: (acc * s).astype(dtype),
            lambda do, acc: [do("scale", acc, s)],
            ["scale"],
        ),
        "silu": (
            lambda acc, bias: fn.silu(acc * s + bias).astype(dtype),
            lambda do, acc, bias: [do("silu", do("add", do("scale", acc, s), bias))],
            ["silu", "add", "scale"],
        ),
        "residual": (
            lambda acc, residual: fn.relu(acc * s + residual).astype(dtype),
            lambda do, acc, residual: [do("relu", do("add", acc * F32(s), residual))],
            ["relu", "add"],
        ),
        "quantised": (
            lambda acc, bias, token: ((acc * s + bias) * token).astype("int8"),
            lambda do, acc, bias, token: [do("mul", do("add", acc * F32(s), bias), token)],
            ["add", "mul"],
        ),
        "gated": (gated, on_gated, ["silu", "add", "mul"]),
        "norm": (norm, on_norm, ["add", "mul"]),
        "pair": (pair, on_pair, ["add", "relu", "scale"]),
    }


@dataclass
class Kernel:
    """What goes wrong where `area` is true, which has the shape (items, M, N)."""

    area: np.ndarray
    sums: np.ndarray | None = None
    inputs: dict = field(default_factory=dict)
    skipped: str | None = None
    mode: str = "rint"


class Problem:
    """A random call. `left` is (items, M, K), and `right` (items or groups, K, N)."""

    def __init__(self, rng, largest):
        self.rng, self.seed = rng, rng.integers(2**32)
        m, n, k = (int(rng.integers(24, largest)) for _ in range(3))
        m, n, k = (-(-x // 16) * 16 if rng.random() < 0.5 else x for x in (m, n, 2 * k))
        self.kind = str(rng.choice(OPERANDS))
        self.form = str(rng.choice(["plain", "plain", "plain", "batch", "groups"]))
        self.name = str(rng.choice(list(epilogues(1, "float32"))))
        self.dtype = "int8" if self.name == "quantised" else str(rng.choice(FLOAT_OUTPUTS))
        self.m, self.n = m, n
        self.k = k = -(-k // 64) * 64 if self.kind in ("mx", "block-scaled") else k
        self.items = 2 if self.form == "batch" else 1
        self.groups = (
            np.diff([0, *np.sort(rng.integers(0, m, 2)), m]) if self.form == "groups" else None
        )
        matrices = {"plain": (), "batch": (2,), "groups": (3,)}[self.form]
        width = 2 * n if self.name == "gated" else n
        a, b = (
            rng.normal(size=(*(2,) * (self.items - 1), m, k)),
            rng.normal(size=(*matrices, k, width)),
        )
        self.a, self.b, left, right, self.scales = self._operands(a, b)
        self.left, self.right = left.reshape(-1, m, k), right.reshape(-1, k, width)
        factor = float(1 / (np.sqrt(k) * left.std() * right.std()))
        function, self._model, self.steps = epilogues(factor, self.dtype)[self.name]
        drawn = {
            "bias": rng.normal(size=n).astype(F32),
            "residual": rng.normal(size=(m, n)).astype(np.float16),
            "token": rng.uniform(10, 30, (m, 1)).astype(F32),
        }
        names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        self.inputs = {name: drawn[name] for name in names}
        self.arguments = self.inputs | ({} if self.groups is None else {"groups": self.groups})
        self.gemm = (Gemm if self.groups is None else GroupedGemm)(function, **self._options())
        self.plan = self.gemm.plan(self.a, self.b, **self.arguments)

    def _operands(self, a, b):
        """As the call takes them, as float32, and the factors of their elements."""
        if self.kind == "mx":
            a, b = quantize_mx(a, "e4m3"), quantize_mx(b, "e4m3", axis=-2)
            pairs = zip((a, b), (-1, -2), strict=True)
            scales = [
                np.repeat(2.0 ** (x.scales.view("u1") - 127.0), 32, axis) for x, axis in pairs
            ]
            return a, b, a.dequantize().astype(F32), b.dequantize().astype(F32), scales
        if self.kind == "block-scaled":
            a, codes = (x.astype(ml_dtypes.float8_e4m3fn) for x in (a, b))
            scale = self.rng.uniform(0.5, 2, (*b.shape[:-2], self.k // 64, b.shape[-1])).astype(F32)
            b, spread = ScaledTensor(codes, scale, block=(64, 1)), np.repeat(scale, 64, -2)
            return a, b, a.astype(F32), codes.astype(F32) * spread, [1, spread]
        if self.kind == "scaled":
            scale = 2.0 ** self.rng.integers(-6, -3, (*b.shape[:-2], 1, b.shape[-1]))
            a, codes = a.astype(np.float16), rounded(30 * b, "int8")
            b = ScaledTensor(codes, scale.astype(np.float16), widen="float16")
            return a, b, a.astype(F32), (codes * scale).astype(F32), [1, scale]
        dtype = getattr(ml_dtypes, self.kind, self.kind)
        a, b = (rounded(30 * x, dtype) if dtype == "int8" else x.astype(dtype) for x in (a, b))
        return a, b, a.astype(F32), b.astype(F32), [1, 1]

    def _options(self):
        rng = self.rng
        grouped = ["group_split_m", "grouped_slice_m"]
        others = [name for name in SCHEDULERS if name not in grouped]
        name = rng.choice([*(others if self.groups is None else grouped), "default"])
        options = {"cores": int(rng.choice([2, 3, 8, 20])), "backend": "numpy"}
        if rng.random() < 0.5:
            options["compute_length"] = int(rng.choice([1024, 2048]))
        if name != "default":
            sides = {side: int(rng.choice([32, 64, 128])) for side in ("base_m", "base_n")}
            options["scheduler"] = SCHEDULERS[name].configure(
                **sides, l1_k=int(rng.choice([64, 128]))
            )
        return options

    def tiles(self):
        """The rows, the columns and the core of each, in the order in which cores make them."""
        schedule, tops = self.plan.schedule, np.cumsum([0, *(self.plan.schedule.groups or ())])
        return [
            (slice(top, top + x.m_size), slice(x.n_offset, x.n_offset + x.n_size), core)
            for core in range(schedule.cores)
            for x in schedule.tiles(core)
            for top in [int(tops[x.group]) + x.m_offset]
            if x.k_offset == 0
        ]

    def sums(self, left=None, right=None):
        left, right = (
            x if x is not None else own for x, own in ((left, self.left), (right, self.right))
        )
        rng = np.random.default_rng(self.seed)
        step = int(rng.choice([8, 16, 64]))
        starts = np.arange(0, self.k, step)
        total = np.zeros((self.items, self.m, right.shape[-1]), F32)
        tops = np.cumsum([0, *([self.m] if self.groups is None else self.groups)])
        for start in rng.permutation(starts) if rng.random() < 0.5 else starts:
            ks = slice(start, start + step)
            for group, rows in enumerate(map(slice, tops, tops[1:])):
                total[:, rows] += (
                    left[:, rows, ks] @ (right if self.groups is None else right[group])[..., ks, :]
                )
        return total

    def spread(self, array):
        return np.broadcast_to(array.astype(F32), (self.items, self.m, self.n))

    def run(self, kernel=None):
        """Each output as (items, M, N)."""
        sums, inputs = self.sums(), {name: self.spread(x) for name, x in self.inputs.items()}
        kernel = kernel or Kernel(np.zeros((self.items, self.m, self.n), bool))
        if kernel.sums is not None:
            area = np.tile(kernel.area, sums.shape[-1] // self.n)
            sums = np.where(area, kernel.sums, sums)
        for name, array in kernel.inputs.items():
            inputs[name] = np.where(kernel.area, self.spread(array), inputs[name])

        def outputs(skipped, mode):
            with np.errstate(all="ignore"):
                values = self._model(
                    Steps(np.random.default_rng(self.seed), skipped), sums, **inputs
                )
                return [rounded(x, self.dtype, mode) for x in values]

        pairs = zip(outputs(kernel.skipped, kernel.mode), outputs(None, "rint"), strict=True)
        return [np.where(kernel.area, *pair) for pair in pairs]

    def __str__(self):
        shape = f"{self.m}x{self.n}x{self.k}"
        return f"{self.form} {self.kind} {shape}, {self.name} to {self.dtype}, {self.plan.schedule}"
