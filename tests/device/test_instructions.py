import itertools
import math
import pickle
from decimal import Decimal

import numpy as np
import pytest

from catlass_py.device import reductions
from catlass_py.device.arch import Ascend950, AtlasA2
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32
from catlass_py.device.instructions import INSTRUCTIONS
from tests.device import oracle
from tests.device.oracle import assert_same

EDGES = [0.0, -0.0, 1.5, -1.5, 2.0**-20, np.inf, -np.inf, np.nan]
REFERENCES = {
    "exp": np.exp,
    "ln": np.log,
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


def run(name, *operands, into=None):
    """The result in a fresh array, or in a copy of the operand numbered `into`."""
    operands = [operand.copy() for operand in operands]
    out = np.empty_like(max(operands, key=np.ndim)) if into is None else operands[into]
    with np.errstate(all="ignore"):
        INSTRUCTIONS[name].execute(out, operands)
    return out


@pytest.mark.parametrize("name", REFERENCES)
def test_within_4_ulp_over_all_of_float32(name):
    spread = np.arange(0, 0x7F80_0000, 40_009, dtype=np.uint32).view(np.float32)
    dense = [np.linspace(0, end, 20_000, dtype=np.float32) for end in (0.07, 5, 112)]
    x = np.concatenate([spread, *dense, np.array(EDGES, np.float32)])
    x = np.concatenate([x, -x])
    result = run(name, x, into=0)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        ulps = np.abs(result - exact) / np.spacing(np.abs(rounded))
    ordinary = np.isfinite(rounded) & (exact != 0)
    assert ulps[ordinary].max() <= 4
    assert_same(result[~ordinary], rounded[~ordinary])
    mild = np.abs(x) < 50
    assert_same(run(name, x[mild]), result[mild], "a lane must not depend on the others")


def test_the_float64_forms_serve_as_references():
    x = np.array([-700.0, -100, -3.3, -1e-9, 0.7, 30, 800])
    sigmoid = np.array([float(1 / (1 + Decimal(-value).exp())) for value in x])
    np.testing.assert_allclose(run("sigmoid", x), sigmoid, rtol=1e-15)
    np.testing.assert_allclose(run("silu", x, into=0), x * sigmoid, rtol=1e-15)
    assert run("erf", x[:6].reshape(2, 3).T)[2, 0] == math.erf(-3.3)


def ranked(pick):
    def extreme(x, y):
        if math.isnan(x) or math.isnan(y):
            return math.nan
        return pick(x, y, key=lambda value: (value, math.copysign(1, value)))

    return extreme


def leaky(x, slope):
    return x * slope if math.copysign(1, x) < 0 else x


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, np.float64])
@pytest.mark.parametrize(
    ("on_tensors", "on_scalar", "rule"),
    [("max", "maxs", ranked(max)), ("min", "mins", ranked(min)), ("prelu", "leaky_relu", leaky)],
)
def test_signed_zeros_and_nan(on_tensors, on_scalar, rule, dtype):
    x = np.array(EDGES, dtype)
    for y in EDGES:
        expected = np.array([rule(value, y) for value in EDGES]).astype(dtype)
        for into in (None, 0, 1):
            assert_same(run(on_tensors, x, np.full_like(x, y), into=into), expected)
        assert_same(run(on_scalar, x, x.dtype.type(y), into=0), expected)


def test_relu_gives_plus_zero_and_keeps_nan():
    assert_same(run("relu", np.float32(EDGES)), [0, 0, 1.5, 0, 2.0**-20, np.inf, 0, np.nan])
    assert run("relu", np.int32([-3, 4])).tolist() == [0, 4]


def test_compare_and_select():
    x, y = np.float32([1, 2, np.nan, -0.0]), np.float32([2, 1, 1, 0])
    assert run("compare_ne", x, y).tolist() == [1, 1, 1, 0]
    mask = run("compare_le", x, y)
    for into in (None, 0, 1, 2):
        assert_same(run("select", mask, x, y, into=into), [1, 1, 1, -0.0])
    assert_same(run("select", mask, x, np.float32(7)), [1, 7, 7, -0.0])


def test_integers_wrap_and_divide_toward_zero():
    assert run("add", np.int8([127]), np.int8([1])).tolist() == [-128]
    x, y = np.int32([7, -7, 7, 5, -(2**31)]), np.int32([2, 2, -2, 0, 2])
    assert run("div", x, y, into=0).tolist() == [3, -3, -3, 0, -(2**30)]


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_16_bit_arithmetic_rounds_once(dtype):
    x, y = (np.random.default_rng(0).standard_normal((2, 5000)) * 40).astype(dtype)
    for name, exact in (("add", np.add), ("mul", np.multiply), ("div", np.divide)):
        wide = exact(x.astype(np.float64), y.astype(np.float64))
        assert_same(run(name, x, y), oracle.to_narrow_float(wide, dtype.name, "rint", None))


def test_every_instruction_takes_each_form_and_no_lanes():
    for instruction, count in itertools.product(INSTRUCTIONS.values(), (0, 3)):
        assert pickle.loads(pickle.dumps(instruction)) is instruction
        for form, dtype in itertools.product(instruction.forms, instruction.types["Ascend950"]):
            operands = [np.ones(count, dtype) if kind == "t" else dtype.type(1) for kind in form]
            out = np.full(count, 96, dtype)
            instruction.execute(out, operands)
            assert (out.astype(float) < 3).all()


def test_types_and_cycles_by_chip():
    add, exp = INSTRUCTIONS["add"], INSTRUCTIONS["exp"]
    assert add.supports(BFLOAT16, Ascend950)
    assert not add.supports(BFLOAT16, AtlasA2)
    assert not exp.supports(BFLOAT16, Ascend950)
    assert [add.cycles(129, dtype, AtlasA2) for dtype in (FLOAT32, FLOAT16)] == [3, 2]
    assert exp.cycles(64, FLOAT32, AtlasA2) > add.cycles(64, FLOAT32, AtlasA2)


def test_reductions_widen_and_propagate_nan():
    total = reductions.reduce("sum", np.full((2, 300), 127, INT8), 1)
    assert (total.dtype, total.tolist()) == (INT32, [[38100], [38100]])
    assert reductions.reduce("sum", np.ones(1000, BFLOAT16), None) == 1000
    assert reductions.reduce("max", np.empty(0, FLOAT16), 0) == -np.inf
    running = np.float32([1, np.nan, 0.0])
    reductions.accumulate("min", running, np.float32([2, 0, -0.0]))
    assert_same(running, [1, np.nan, -0.0])


def test_reductions_rank_the_zeros():
    x = np.float32([[0.0, -0.0], [-0.0, 0.0], [-0.0, -1], [0.0, 1]])
    assert_same(reductions.reduce("max", x, 1)[:, 0], [0.0, 0.0, -0.0, 1])
    assert_same(reductions.reduce("min", x, 1)[:, 0], [-0.0, -0.0, -1, 0.0])
