"""Drawn expression DAGs match their own function on float64 arrays."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py import Gemm, fn, fuse
from tests.epilogue.tracing.running import CHIPS, assert_matches, assert_same_bits, normal
from tests.graphs import PATHS, operands, whole_numbers

ROWS, COLS = 6, 36


def bounded(x):
    return fn.clip(x, -64, 64)


# On small whole numbers these are exact in float32, so comparisons cannot tip the other way.
EXACT = {
    "add": lambda x, y: bounded(x + y),
    "sub": lambda x, y: bounded(x - y),
    "mul": lambda x, y: bounded(x * y),
    "max": fn.maximum,
    "min": fn.minimum,
    "neg": lambda x, y: -x,
    "abs": lambda x, y: abs(x),
    "relu": lambda x, y: fn.relu(x),
    "from 3": lambda x, y: 3 - x,
    "square": lambda x, y: bounded(x**2),
    "where": lambda x, y: fn.where(x > y, x - 1, y),
    "truths": lambda x, y: x * ((x != 0) & ~(y >= 2)),
    "halve": lambda x, y: fn.cast(x / 2, "int8", round_mode="floor"),
    "float16": lambda x, y: fn.cast(x, "float16"),
    "bfloat16": lambda x, y: fn.cast(x, "bfloat16"),
}
# None of these magnifies an error by much.
SMOOTH = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": lambda x, y: fn.tanh(x) * fn.sigmoid(y),
    "div": lambda x, y: x / (1 + x * x + y * y),
    "silu": lambda x, y: fn.silu(x),
    "gelu": lambda x, y: fn.gelu(x) - fn.gelu(y, "tanh"),
    "exp": lambda x, y: np.exp(-abs(x)),
    "log": lambda x, y: fn.log(1 + x * x),
    "roots": lambda x, y: fn.sqrt(1 + abs(x)) + fn.rsqrt(1 + abs(y)),
    "leaky": lambda x, y: fn.leaky_relu(x, 0.2) / 3,
}


def dags(table):
    back = st.integers(0, 5)
    return st.tuples(
        st.lists(st.tuples(st.sampled_from(sorted(table)), back, back), min_size=2, max_size=10),
        st.lists(
            st.tuples(back, st.sampled_from(["store", "store", 0, 1])), min_size=1, max_size=4
        ),
        st.booleans(),
    )


def function_of(table, steps, outputs, is_gated):
    @fuse
    def drawn(acc, aux, row, col, number):
        values = [number, col, row, aux, acc, acc + row]
        for name, left, right in steps:
            values.append(table[name](values[-1 - left], values[-1 - right]))
        results = []
        for back, use in outputs:
            value = values[-1 - back]
            value = value if np.shape(value) == acc.shape else value + acc
            value = operator.sub(*fn.split(value, 2)) if is_gated else value
            results.append(value if use == "store" else fn.max(value, axis=use))
        return tuple(results)

    return drawn


@settings(max_examples=30)
@given(dags(EXACT), st.sampled_from(CHIPS), st.sampled_from(["float32", "int8"]))
def test_exact_dags_match_on_every_path(dag, arch, dtype):
    function = function_of(EXACT, *dag)
    a, b, acc = operands(ROWS, COLS, 2, dtype)
    inputs = {
        "aux": whole_numbers(ROWS, COLS, dtype="float16"),
        "row": whole_numbers(COLS),
        "col": whole_numbers(ROWS, 1, dtype="int8"),
        "number": 2,
    }
    for path in PATHS.values():
        assert_matches(Gemm(function, arch=arch, **path)(a, b, **inputs), function(acc, **inputs))


@settings(max_examples=15)
@given(dags(SMOOTH), st.sampled_from(CHIPS))
def test_smooth_dags_match_and_fold_bit_for_bit(dag, arch):
    function = function_of(SMOOTH, *dag)
    a, b, acc = operands(ROWS, COLS, 2)
    a, acc = a / 8, acc / 8
    inputs = {"aux": normal(ROWS, COLS), "row": normal(COLS), "col": normal(ROWS, 1), "number": 0.3}
    for path in PATHS.values():
        got = Gemm(function, arch=arch, **path)(a, b, **inputs)
        assert_matches(got, function(acc, **inputs), 1e-5)
        unfolded = Gemm(function, arch=arch, fold=False, **path)(a, b, **inputs)
        for ours, expected in zip(got, unfolded, strict=True):
            assert_same_bits(ours, expected)
