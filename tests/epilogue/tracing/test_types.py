"""Result types, and the routes round what a chip lacks."""

import functools
import operator

import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, TensorSpec, fn
from catlass_py._support.order import in_order
from catlass_py.device import RoundMode, cast
from catlass_py.device.formats import ELEMENT_TYPES, is_integer
from catlass_py.epilogue.graph.review import review
from catlass_py.epilogue.tracing.chip.legalise import legalise
from catlass_py.epilogue.tracing.language.capture import capture
from catlass_py.errors import ArgumentError, UnsupportedError
from tests.epilogue.tracing.running import (
    M,
    N,
    assert_same_bits,
    graph_of,
    normal,
    on_both_chips,
    on_inputs,
)
from tests.graphs import on_every_path


def is_fp8(dtype):
    return "float8" in dtype.name


@functools.cache
def hard_values(dtype):
    """Every code of a small type; otherwise ties of the narrower types, and their neighbours."""
    if dtype.itemsize == 1:
        return np.arange(256, dtype=np.uint8).view(dtype).reshape(4, -1)
    ties = [2.0**e * (1 + k * 2.0**-bits) for e in (-25, -15, -7, 0, 8, 15, 22, 25, 30, 127)
            for bits in (3, 4, 8, 11, 24) for k in (0, 1, 3, 2**bits - 1)]  # fmt: skip
    edges = [0, 0.5, 1.5, 2.5, 126.5, 127.5, 128.5, 200, 448, 464, 2049, 32767.5, 65520, 2.0**31]
    centres = cast(np.outer([1, -1], [*ties, *edges, np.inf, np.nan]).ravel(), dtype)
    codes = centres.view(f"u{dtype.itemsize}")
    return np.stack([codes - 1, codes, codes + 1]).view(dtype)


def check_casts(source, casts, options):
    x = hard_values(source)
    results = on_inputs(lambda acc, x: [fn.cast(x, *each) for each in casts], options, x=x)
    for got, each in zip(results, casts, strict=True):
        assert_same_bits(got, cast(x, *each), f"{source} to {each}")


@pytest.mark.parametrize(
    ("arch", "source"),
    [(arch, source) for arch in (AtlasA2, Ascend950) for source in ELEMENT_TYPES
     if arch is Ascend950 or not is_fp8(source)],
    ids=str,
)  # fmt: skip
def test_every_cast_rounds_once(arch, source):
    casts = [
        (target, mode, saturate)
        for target in ELEMENT_TYPES
        if arch is Ascend950 or not is_fp8(target)
        for mode in RoundMode
        for saturate in (None, not is_integer(target))
    ]
    check_casts(source, casts, {"arch": arch, "backend": "numpy"})


@on_both_chips
@on_every_path
def test_routes_run_on_every_path(arch, path):
    options = {"arch": arch, **path}
    from_floats = [
        ("int8", "round"),
        ("int8", "floor", False),
        ("float32", "ceil"),
        ("bf16", "odd"),
    ]
    check_casts(np.dtype("float32"), from_floats, options)
    check_casts(np.dtype("int32"), [("bfloat16",), ("float16",), ("int8",)], options)


@on_both_chips
def test_routes_use_only_what_the_vendor_lists(arch):
    targets = ("float32", "float16", "bfloat16", "int16", "int8")
    for acc in ("float32", "int32"):
        graph = graph_of(lambda acc: [acc.astype(each) for each in targets], acc=acc, arch=arch)
        assert "cast" not in {each.code for each in review(graph, arch, acc_in_ub=False)}


def test_fp8_needs_the_950():
    with pytest.raises(UnsupportedError, match=r"Use arch=Ascend950.*acc\.astype"):
        graph_of(lambda acc: acc.astype("float8_e4m3fn"), arch=AtlasA2)


@pytest.mark.parametrize(
    ("formula", "x", "y", "expected"),
    [
        (operator.add, "float16", "float16", "float16"),
        (operator.add, "bfloat16", "bfloat16", "bfloat16"),
        (operator.add, "float16", "bfloat16", "float32"),
        (operator.add, "e4m3", "e4m3", "float32"),
        (operator.mul, "int32", "float16", "float32"),
        (operator.mul, "int8", "int8", "int32"),
        (operator.truediv, "int32", "int32", "float32"),
        (operator.lt, "float32", "float32", "int8"),
        (lambda x, y: x * 0.5 + 1, "float16", "int8", "float16"),
        (lambda x, y: x * 2, "int16", "int8", "int32"),
        (lambda x, y: x * 2.0, "int32", "int8", "float32"),
        (lambda x, y: x * (y > 0), "float16", "float32", "float16"),
        (lambda x, y: fn.where(y, x, 0), "bfloat16", "int8", "bfloat16"),
        (lambda x, y: fn.exp(x), "int32", "int8", "float32"),
        (lambda x, y: fn.sum(x), "int8", "int8", "int32"),
        (lambda x, y: fn.max(x), "int8", "int8", "int8"),
        (lambda x, y: x, "e5m2", "int8", "float8_e5m2"),
    ],
)
def test_the_type_of_an_output(formula, x, y, expected):
    specs = {"x": TensorSpec((M, N), x), "y": TensorSpec((M, N), y)}
    graph = graph_of(lambda acc, x, y: formula(x, y), **specs)
    assert graph.types[graph.outputs[0].members[0]].name == expected


@on_both_chips
@on_every_path
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_arithmetic_rounds_each_step_once(arch, path, dtype):
    def steps(acc, x, y, s):
        return x * y + x, x / y, 0.1 - x, x * s, x / 3, fn.where(x > 0.1, y, 0.3), fn.relu(x)

    def once(value):
        return cast(value, dtype).astype(np.float64)

    x, y = cast(normal(4, 64), dtype), cast(normal(4, 64, seed=1), dtype)
    x[0, 0] = 0.1
    got = on_inputs(steps, {"arch": arch, **path}, x=x, y=y, s=0.7)
    x, y = once(x), once(y)
    tenth = once(0.1)
    exact = once(x * y) + x, x / y, tenth - x, x * once(0.7), x / 3, np.where(x > tenth, y, 0.3)
    for ours, value in zip(got, (*exact, np.maximum(x, 0)), strict=True):
        assert_same_bits(ours, cast(value, dtype))


@on_both_chips
@on_every_path
def test_integers_stay_exact(arch, path):
    def exact(acc, x, y, s):
        orders = x < y, x <= y, x > y, x >= y, x == y, x != y, x > 2**24, s >= x, x < 5
        return *orders, np.where(x > y, x, y - 1), np.where(x < 0, s, y), abs(x), s - x, x * 3 + y

    edges = np.int32([-(2**31), -(2**24) - 1, -1, 0, 5, 2**24, 2**24 + 1, 2**31 - 2, 2**31 - 1])
    x, y = np.meshgrid(edges, edges)
    got = on_inputs(exact, {"arch": arch, **path}, x=x, y=y, s=2**24)
    for ours, expected in zip(got, exact(None, x, y, np.int32(2**24)), strict=True):
        assert np.array_equal(ours, expected)


def test_a_constant_beyond_int32_is_refused_at_its_line():
    with pytest.raises(ArgumentError, match=r"whole number from.*acc \* 2\*\*40"):
        graph_of(lambda acc: acc * 2**40, acc="int32")


def test_widening_keeps_an_explicit_cast():
    outputs = capture(lambda x: (x * x).astype("f16") + x, {"x": TensorSpec(4, "f16")}).outputs
    steps = in_order(legalise(outputs, AtlasA2, widen=True))
    assert [8 * each.dtype.itemsize for each in steps] == [16, 32, 32, 16, 32, 32, 16]


def test_widening_rounds_only_at_the_end():
    outputs = capture(lambda x: fn.exp(x * x + x), {"x": TensorSpec((2, 3, 4, 5), "f16")}).outputs
    for widen, types in ((False, "16 16 16 16"), (True, "16 32 32 32 32 16")):
        steps = in_order(legalise(outputs, AtlasA2, widen=widen))
        assert " ".join(str(8 * each.dtype.itemsize) for each in steps) == types
