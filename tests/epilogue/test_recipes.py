"""The manual's recipes on every path and chip, against plain NumPy."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Gemm
from tests.epilogue.tracing.running import as_tuple, normal, on_both_chips
from tests.graphs import on_every_path, operands, whole_numbers

M, N, K = 34, 130, 16
PAGE = Path(__file__).parents[2] / "docs/recipes.md"


@functools.cache
def recipes():
    """What the page defines."""
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, namespace)
    return namespace


BIAS, C = normal(N, dtype="float16"), normal(M, N)
TOKEN, CHANNEL = abs(normal(M, 1)), abs(normal(N)) / 8
SCALES = {"token_scale": TOKEN, "channel_scale": CHANNEL}
ZA, ZB = whole_numbers(M, 1, dtype="int32"), whole_numbers(N, dtype="int32")
QA, QB, _ = operands(M, N, K, "int8")
SUMS = {"a_sums": QA.sum(1, "int32", keepdims=True), "b_sums": QB.sum(0, "int32")}


def gelu(z):
    return z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2


def swiglu(x):
    gate, up = x[:, : N // 2], x[:, N // 2 :]
    return gate / (1 + np.exp(-gate)) * up


# The recipe, the operands' type, the inputs, and the outputs with their types.
CASES = [
    ("axpby", "float16", {"c": C, "alpha": 0.3, "beta": -2}, lambda x: 0.3 * x - 2 * C, "float32"),
    (
        "bias_gelu",
        "bfloat16",
        {"bias": BIAS},
        lambda x: (gelu(x + BIAS), x + BIAS),
        "float16 float16",
    ),
    (
        "dequantise",
        "int8",
        {"bias": BIAS, **SCALES},
        lambda x: x * TOKEN * CHANNEL + BIAS,
        "float16",
    ),
    (
        "dequantise_affine",
        "int8",
        {"za": ZA, "zb": ZB, "k": K, **SUMS, **SCALES},
        lambda x: (QA - ZA) @ (QB - ZB) * TOKEN * CHANNEL,
        "float16",
    ),
    (
        "requantise",
        "int8",
        {"scale": np.full(N, 2.5, np.float32), "zero_point": 3},
        lambda x: np.clip(np.rint(2.5 * x + 3), -128, 127),
        "int8",
    ),
    (
        "with_amax",
        "float16",
        {"bias": BIAS},
        lambda x: (x + BIAS, abs(x + BIAS).max()),
        "bfloat16 float32",
    ),
    (
        "drelu",
        "float16",
        {"z": C},
        lambda x: (x * (C > 0), (x * (C > 0)).sum(0)),
        "float16 float32",
    ),
    ("swiglu", "float16", {}, swiglu, "float16"),
    ("swiglu", "int8", SCALES, lambda x: swiglu(x * TOKEN * CHANNEL), "float16"),
]
HALF_A_STEP = {"float32": 2**-21, "float16": 2**-11, "bfloat16": 2**-8, "int8": 0}


@on_both_chips
@on_every_path
@pytest.mark.parametrize("case", CASES, ids=[f"{name}-{dtype}" for name, dtype, *_ in CASES])
def test_recipe(case, arch, path):
    name, dtype, inputs, plain, types = case
    a, b, product = operands(M, N, K, dtype)
    got = as_tuple(Gemm(recipes()[name], arch=arch, **path)(a, b, **inputs))
    assert [each.dtype.name for each in got] == types.split()
    for ours, golden in zip(got, as_tuple(plain(product)), strict=True):
        assert ours.shape == golden.shape
        rounding = HALF_A_STEP[ours.dtype.name]
        np.testing.assert_allclose(ours.astype(np.float64), golden, 1.01 * rounding, 1e-5)
