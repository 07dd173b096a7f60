"""Each part of the language, on the device and as a reference, against plain NumPy."""

import functools
import inspect
import math
import pickle

import attrs
import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec, fn, fuse
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn, ops
from catlass_py.epilogue.tracing import FusedFunction
from tests.epilogue.tracing.running import (
    M,
    N,
    agrees,
    assert_matches,
    assert_same_bits,
    graph_of,
    nodes_of,
    normal,
    on_both_chips,
    on_inputs,
)
from tests.graphs import on_every_path, operands

erf = np.vectorize(math.erf)

# In the language, and where that is not plain NumPy already, in NumPy.
FORMULAS = [
    (lambda x, y: (x + y) * (x - y) / (y * y + 1), None),
    (lambda x, y: (2 + x) * (3 - y) - 4 * (x - 1) + (+x) - (-y), None),
    (lambda x, y: x / 3 + 1 / (y * y + 1) + 5 / (x * x + 2), None),
    (lambda x, y: x**3 + (y * y + 1) ** -2 + x**0 + y**1 + x**2.0, None),
    (lambda x, y: abs(x) ** 0.5 + (y * y + 1) ** -0.5, None),
    (
        lambda x, y: np.float32(2) * x + np.int64(3) / (1 + y * y) - ml_dtypes.bfloat16(0.5) * y,
        None,
    ),
    (lambda x, y: np.exp(x) + np.log(y * y + 1) + np.tanh(x) + np.sqrt(np.square(y)), None),
    (lambda x, y: np.maximum(x, y) + np.minimum(0.5, x) + np.clip(y, -1, x) + y.clip(max=0), None),
    (lambda x, y: np.where(x > y, x, y * 2) + np.where(x <= 0, 1, y) + np.where(y < 0, x, 7), None),
    (lambda x, y: np.where((x > 0) & ~(y >= 1) | (x == y), 2, -3) + x * ((x < 0) ^ (y != 0)), None),
    (lambda x, y: np.where(np.isfinite(x) & ~np.isnan(y), np.ones_like(x), np.zeros_like(y)), None),
    (lambda x, y: np.floor(x) + 2 * np.ceil(y) + 4 * np.round(x) + 8 * np.trunc(y), None),
    (lambda x, y: fn.relu(x) + fn.sigmoid(x), lambda x, y: x * (x > 0) + 1 / (1 + np.exp(-x))),
    (lambda x, y: fn.silu(x) * fn.erf(y), lambda x, y: x / (1 + np.exp(-x)) * erf(y)),
    (lambda x, y: fn.gelu(x), lambda x, y: x * (1 + erf(x / 2**0.5)) / 2),
    (
        lambda x, y: fn.gelu(x, approximate="tanh"),
        lambda x, y: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    (
        lambda x, y: fn.leaky_relu(x) + fn.leaky_relu(x, y),
        lambda x, y: np.where(x < 0, (0.01 + y) * x, 2 * x),
    ),
    (
        lambda x, y: fn.rsqrt(fn.maximum(x, y, 0.25)),
        lambda x, y: np.maximum(np.maximum(x, y), 0.25) ** -0.5,
    ),
]


@on_both_chips
@on_every_path
def test_the_device_gives_what_numpy_does(arch, path):
    x, y = normal(5, 40), normal(5, 40, seed=1)
    options = {"arch": arch, **path}
    got = on_inputs(lambda acc, x, y: [f(x, y) for f, _ in FORMULAS], options, x=x, y=y)
    wide = x.astype(np.float64), y.astype(np.float64)
    assert_matches(got, tuple((plain or f)(*wide) for f, plain in FORMULAS), 1e-5)


@pytest.mark.parametrize(("formula", "plain"), FORMULAS)
def test_the_reference_is_float64(formula, plain):
    x, y = normal(5, 40), normal(5, 40, seed=1)
    expected = (plain or formula)(x.astype(np.float64), y.astype(np.float64))
    got = fuse(formula)(x, y)
    assert type(got) is np.ndarray
    assert got.dtype == np.float64
    assert_matches(got, expected, 1e-13)


def test_fn_works_on_plain_arrays_and_numbers():
    assert fn.relu(np.float16([-1, 2])).tolist() == [0, 2]
    assert fn.exp(np.float16([1])).tolist() == [math.e]
    assert fn.cast([0.5, 1.5, 300], "int8").tolist() == [0, 2, 127]
    assert fn.max([[1, 5], [7, 2]], axis=1).tolist() == [5, 7]
    assert [each.tolist() for each in fn.split(np.arange(4), 2)] == [[0, 1], [2, 3]]
    assert fn.sigmoid(0) == 0.5


def test_only_casts_round_in_the_reference():
    x = np.float64([1 + 2**-12, 2.5, -2.7, 1e9])
    assert fuse(lambda x: x.astype("int8"))(x).tolist() == [1, 2, -3, 127]
    assert fuse(lambda x: x.astype("int8") * 100)(x).tolist() == [100, 200, -300, 12700]
    assert fuse(lambda x: x.astype("float16"))(x).dtype == np.float16
    assert fuse(lambda x: x.astype("float16") + 2**-30)(x)[0] == 1 + 2**-30
    assert fuse(lambda x, y: x * y)(np.float16([60000]), np.float16([2])).tolist() == [120000]


def test_the_reference_leaves_its_inputs_alone():
    def in_place(x):
        before = x
        x += 1
        return before, x

    x = np.zeros(3)
    same, more = fuse(in_place)(x)
    assert (x.tolist(), more.tolist()) == ([0] * 3, [1] * 3)
    assert not np.shares_memory(same, x)


@on_both_chips
@on_every_path
def test_what_upstream_gets_wrong(arch, path):
    options = {"arch": arch, **path}
    agrees(lambda acc: (acc * acc, acc - acc, -0.5 * acc), options)
    agrees(lambda acc: fn.relu(acc) + fn.sigmoid(acc), options, tolerance=1e-6)
    agrees(lambda acc: (acc, fn.relu(acc)), options)


def test_equal_subexpressions_merge_and_dead_ones_vanish():
    def repeats(acc, unused):
        fn.exp(acc + unused)
        return fn.relu(acc + 1) * fn.relu(acc + 1)

    nodes = nodes_of(repeats, unused=(N,), fold=False)
    assert nodes == ["AccLoad", "Adds(1)", "Relu", "Mul", "AuxStore 'output'"]


def test_arithmetic_is_never_rewritten():
    nodes = nodes_of(lambda acc: (acc * 2 * 3 + 0) / 4 * 1, fold=False)
    assert nodes[1:-1] == ["Muls(2)", "Muls(3)", "Adds(0)", "Divs(4)", "Muls(1)"]


@on_every_path
def test_zeros_keep_their_signs(path):
    def zeros(acc, x, s):
        return x * 0.0, x * -0.0, x - 0, 0 - x, -x, x * (s * 0.0), x * (s * -0.0), x - (s - 1)

    x = np.float32([[0.0, -0.0, 1, -1]])
    for got, expected in zip(on_inputs(zeros, path, x=x, s=1), zeros(None, x, 1), strict=True):
        assert_same_bits(got, expected)


@on_both_chips
@on_every_path
def test_numbers_come_with_each_call(arch, path):
    def blend(acc, alpha, step):
        mixed = (1 - alpha) * acc / (1 - alpha**step) - np.sqrt(alpha)
        return mixed, fn.where(alpha > 0.3, acc, step), fn.where(acc < step, alpha, -alpha)

    a, b, product = operands(9, 40, 8)
    gemm = Gemm(fuse(blend), arch=arch, **path)
    for alpha, step in ((0.5, 1), (np.float32(0.25), np.int64(3)), (np.array(0.125), 2)):
        assert_matches(gemm(a, b, alpha=alpha, step=step), blend(product, alpha, step), 1e-6)
    assert len(gemm._planner._interfaces._entries) == 1


def test_numbers_take_no_buffer_and_use_the_ops_of_catlass():
    graph = graph_of(lambda acc, a, c: a * acc + (1 - a) * c, a=float, c=(M, N), fold=False)
    assert [str(node) for node in graph.nodes if hasattr(node, "op")] == [
        "Muls(a)",
        "Muls(1 - a)",
        "Add",
    ]
    assert {type(node.op) for node in graph.nodes if hasattr(node, "op")} <= ops.IN_CATLASS


@attrs.frozen
class ScaledFloor(ComputeFn):
    scale: float
    floor: float

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.scale, compute_length)
        vec.pipe_barrier()
        vec.maxs(dst, dst, self.floor, compute_length)


@on_both_chips
@on_every_path
def test_a_users_op_takes_numbers_as_fields(arch, path):
    def own(acc, low, bias):
        return fn.call(ScaledFloor(0.5, low - 1), fn.call(ops.Add, acc, bias, 2))

    bias = np.arange(N, dtype=np.float16)
    got = agrees(own, {"arch": arch, **path}, low=3.5, bias=bias)
    assert np.array_equal(got, np.maximum((operands(M, N, 8)[2] + bias + 2) / 2, 2.5))


def test_a_users_op_keeps_integers_only_if_it_suits_them():
    def both(acc):
        return fn.call(ScaledFloor(2, 0), acc), fn.call(ScaledFloor(0.5, 0), acc)

    assert [each.dtype for each in agrees(both, dtype="int8")] == [np.int32, np.float32]


@on_every_path
def test_closures_defaults_helpers_and_loops(path):
    weights, shift = np.linspace(0, 1, N), np.arange(M, dtype=np.float32)[:, None]
    keep = np.arange(N) % 2 == 0

    @fuse
    def horner(x, coefficients=(3, 2, 1)):
        return functools.reduce(lambda total, each: total * x + each, coefficients)

    def epilogue(acc, captured0, output=shift, form="tanh", residual=None, *, power=2):
        y = weights * horner(acc / 64) ** power + output + captured0
        return fn.where(keep, fn.gelu(y, form), 0) if residual is None else y + residual

    agrees(epilogue, path, tolerance=1e-5, captured0=normal(N))
    inputs = {"captured0": normal(N), "output": normal(M, 1), "residual": normal(M, N)}
    agrees(epilogue, path, tolerance=1e-5, **inputs)


def test_an_array_that_the_function_changes_is_read_as_it_was():
    def doubling(acc):
        scale = np.ones(N, np.float32)
        for _ in range(3):
            acc = acc + scale
            scale *= 2
        return acc

    assert np.array_equal(agrees(doubling), operands(M, N, 8)[2] + 7)


@on_both_chips
def test_an_int8_input_serves_as_a_mask(arch):
    def masked(acc, mask):
        return fn.where(mask, acc, -1), acc * mask, fn.where(mask & (acc > 0), acc, 0), acc > 0

    *_, positive = agrees(masked, {"arch": arch}, mask=(normal(M, N) > 0).view(np.int8))
    assert positive.dtype == np.int8


@on_both_chips
@on_every_path
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "bool"])
def test_bitwise_operators_are_numpys(arch, path, dtype):
    def bits(acc, x, y):
        return x & y, x | y, x ^ y, ~x, x & 1, ~x & (acc > 0)

    a, b, product = operands(9, 40, 8)
    x, y = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 9, 40))
    x, y = (x > 0, y > 0) if dtype == "bool" else (x.astype(dtype), y.astype(dtype))
    ours = Gemm(bits, arch=arch, **path)(a, b, x=x, y=y)
    for got, reference, want in zip(
        ours, fuse(bits)(product, x, y), bits(product, x, y), strict=True
    ):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(reference, want)


def test_astype_takes_another_values_type():
    residual = TensorSpec((M, N), "bfloat16")
    graph = graph_of(lambda acc, r: (acc + r).astype(r.dtype), r=residual)
    assert graph.types[-1] == ml_dtypes.bfloat16


@fuse
def scaled(acc, alpha=2.0):
    """Scales."""
    return acc * alpha


def test_a_fused_function_keeps_its_name_doc_and_signature():
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Scales.")
    assert str(inspect.signature(scaled)) == "(acc, alpha=2.0)"
    assert repr(scaled) == "<fused scaled(acc, alpha=2.0)>"
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert pickle.loads(pickle.dumps(FusedFunction(fn.relu)))([-1, 1]).tolist() == [0, 1]


def test_any_callable_will_do():
    class Layer:
        slope = 0.5

        @fuse
        def epilogue(self, acc):
            return fn.leaky_relu(acc, self.slope)

    for function in (Layer().epilogue, functools.partial(scaled, alpha=3), np.abs, fn.relu):
        agrees(function)
    agrees(lambda acc, /, bias, **more: acc + bias + more["c"], bias=1, c=np.ones(N, np.float32))
