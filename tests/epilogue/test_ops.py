import math

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2
from catlass_py.device import vec
from catlass_py.device.formats import FLOAT16, FLOAT32
from catlass_py.epilogue import ComputeFn, Scalar, VisitorCompute, ops
from catlass_py.epilogue.compute.program import record
from catlass_py.errors import ArgumentError, GraphError, HazardError, UnsupportedError

erf = np.vectorize(math.erf)


def gelu_tanh(a):
    return a * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))) / 2


# op, inputs, meaning, and for CATLASS's own ops the steps, with | for a barrier
TABLE = [
    (ops.Exp(), 1, np.exp, "exp"),
    (ops.Relu(), 1, lambda a: np.maximum(a, 0), "relu"),
    (ops.Sqrt(), 1, np.sqrt, "sqrt"),
    (ops.Silu(), 1, lambda a: a / (1 + np.exp(-a)), "silu"),
    (ops.RsqrtFast(), 1, lambda a: a**-0.5, "rsqrt"),
    (ops.LeakyRelu(0.25), 1, lambda a: np.where(a >= 0, a, a / 4), "leaky_relu"),
    (ops.Muls(3), 1, lambda a: a * 3, "muls"),
    (ops.Adds(3), 1, lambda a: a + 3, "adds"),
    (ops.Maxs(1), 1, lambda a: np.maximum(a, 1), "maxs"),
    (ops.Mins(1), 1, lambda a: np.minimum(a, 1), "mins"),
    (ops.Add(), 3, lambda a, b, c: a + b + c, "add | add"),
    (ops.Sub(), 3, lambda a, b, c: a - b - c, "sub | sub"),
    (ops.Mul(), 2, np.multiply, "mul"),
    (ops.Div(), 3, lambda a, b, c: a / b / c, "div | div"),
    (ops.Max(), 3, lambda *x: np.max(x, axis=0), "max | max"),
    (ops.Min(), 4, lambda *x: np.min(x, axis=0), "min | min | min"),
    (ops.AddRelu(), 2, lambda a, b: np.maximum(a + b, 0), "add | relu"),
    (ops.Prelu(), 2, lambda a, b: np.where(a >= 0, a, a * b), "prelu"),
    (ops.Reciprocal(), 1, lambda a: 1 / a, "divs"),
    (ops.Rsqrt(), 1, lambda a: a**-0.5, "sqrt | divs"),
    (ops.Sigmoid(), 1, lambda a: 1 / (1 + np.exp(-a)), "muls | exp | adds | divs"),
    (ops.Abs(), 1, np.abs, None),
    (ops.Ln(), 1, np.log, None),
    (ops.Neg(), 1, np.negative, None),
    (ops.Clamp(-1, 2), 1, lambda a: np.clip(a, -1, 2), None),
    (ops.Tanh(), 1, np.tanh, None),
    (ops.Gelu(), 1, lambda a: a * (1 + erf(a / math.sqrt(2))) / 2, None),
    (ops.Gelu(approximate="tanh"), 1, gelu_tanh, None),
]


@pytest.mark.parametrize(("op", "count", "meaning", "steps"), TABLE, ids=[str(r[0]) for r in TABLE])
def test_each_op_has_its_meaning_and_its_steps(op, count, meaning, steps):
    inputs = np.random.default_rng(0).uniform(-5, 5, (count, 500)).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = meaning(*inputs.astype(np.float64))
    np.testing.assert_allclose(op.apply(*inputs), expected, rtol=1e-6, atol=1e-6)
    assert (type(op) in ops.IN_CATLASS) == (steps is not None)
    if steps:
        names = (command.name for command in record(op, FLOAT32, count).commands)
        assert " ".join(names).replace("pipe_barrier", "|") == steps


def test_only_four_ops_need_the_950():
    refused = set()
    for op, count, _, _ in TABLE:
        program = record(op, FLOAT16, count)
        program.check_chip(Ascend950)
        try:
            program.check_chip(AtlasA2)
        except UnsupportedError:
            refused.add(str(op))
    assert refused == {"Prelu", "Reciprocal", "Rsqrt", "Sigmoid"}


def test_every_step_rounds_to_the_type():
    big, one = np.float16([2048]), np.float16([1])
    assert ops.Add().apply(big, one, one) == 2048
    assert ops.Add().apply(one, one, big) == 2050


def test_apply_takes_scalars_by_name_and_broadcasts():
    x = np.float32([[1, -2]])
    assert ops.Maxs(Scalar("lo")).apply(x, lo=0.5).tolist() == [[1, 0.5]]
    assert ops.Add().apply(x, x.T).tolist() == [[2, -1], [-1, -4]]
    with pytest.raises(ArgumentError, match="lo"):
        ops.Maxs(Scalar("lo")).apply(x)
    with pytest.raises(ArgumentError, match="float32, float16"):
        ops.Add().apply(x, x.astype(np.float16))


def op_that(body):
    @attrs.frozen
    class Broken(ComputeFn):
        def __call__(self, dst, compute_length, src):
            body(dst, src, compute_length)

    return Broken()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda d, s, n: None, "never writes dst"),
        (lambda d, s, n: vec.add(d, d, s, n), "reads dst before writing"),
        (lambda d, s, n: vec.exp(s, s, n), "writes to an input"),
        (lambda d, s, n: vec.exp(d, s, n - 32), "passes a length"),
        (lambda d, s, n: vec.exp(d, s[8:], n), "must not mix lanes"),
        (lambda d, s, n: vec.add(d, s, 1.0, n), "see vec.adds"),
        (lambda d, s, n: vec.adds(d, s, None, n), "real number"),
        (lambda d, s, n: vec.cast(d, s, "none", n), "rule F2"),
        (lambda d, s, n: vec.broadcast(d, (2, 32), 0), "rule F1"),
        (lambda d, s, n: np.exp(s), "holds no data"),
        (lambda d, s, n: s > 0, "holds no data"),
        (lambda d, s, n: [vec.pipe_barrier() for _ in iter(int, 1)], "limit of 20000 steps"),
    ],
)
def test_a_broken_op_is_refused(body, message):
    with pytest.raises(GraphError, match=message):
        op_that(body).apply(np.float32([1]))


def test_a_missing_barrier_names_both_lines():
    def two_steps(dst, src, n):
        vec.exp(dst, src, n)
        vec.adds(dst, dst, 1, n)

    with pytest.raises(HazardError, match=r"vec.exp\(dst, src, n\).* and adds at .*vec.adds"):
        op_that(two_steps).apply(np.float32([1]))


def test_h7_an_op_cannot_lack_its_scalar():
    with pytest.raises(GraphError, match="Muls needs its scalars"):
        VisitorCompute(ops.Muls, "float32")


def test_a_fraction_is_no_scalar_for_integers():
    with pytest.raises(ArgumentError, match=r"0\.5"):
        ops.Muls(0.5).apply(np.int32([4]))


def test_vec_outside_an_op_points_to_apply():
    with pytest.raises(GraphError, match=r"op\.apply"):
        vec.pipe_barrier()


@pytest.mark.parametrize("op", [ops.Exp(), ops.Reciprocal(), ops.Silu()], ids=str)
def test_a_float_instruction_is_not_applied_to_integers(op):
    with pytest.raises(UnsupportedError, match="no chip has for int32"):
        op.apply(np.int32([4]))
