"""CATLASS's seven examples against float64, and the three paths against each other."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py import Gemm
from catlass_py.epilogue import (
    TopologicalVisitor,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorColBroadcast,
    VisitorCompute,
    VisitorRowBroadcast,
    ops,
)
from catlass_py.scheduler import IdentitySwizzleScheduler, SwatScheduler
from tests.graphs import PATHS, REFERENCE, acc, from_reference, on_every_path, operands

EXAMPLES = {case["name"][8:]: case for case in REFERENCE if "example_" in case.get("name", "")}
MEANINGS = {
    "add": lambda c, x: c + x,
    "add_ub": lambda c, x: c + x,
    "bias": lambda c, x: c + x,
    "leaky_relu": lambda c: np.where(c < 0, 0.1 * c, c),
    "sigmoid": lambda c: 1 / (1 + np.exp(-c)),
    "silu": lambda c: c / (1 + np.exp(-c)),
    "tanh": np.tanh,
}
SHAPES = [(1, 1, 1), (1, 300, 7), (300, 1, 17), (7, 17, 5), (33, 130, 40), (263, 521, 131)]


@on_every_path
@pytest.mark.parametrize("name", MEANINGS)
def test_an_example_matches_float64(name, path):
    case, rng = EXAMPLES[name], np.random.default_rng(0)
    swizzle = IdentitySwizzleScheduler.configure(
        base_m=256, base_n=256, l1_k=128, l0_k=32, swizzle_offset=3, swizzle_direction=1
    )
    for scheduler in (swizzle, None):
        visitor = from_reference(case["graph"])
        gemm = Gemm(visitor, acc_in_ub=case["acc_in_ub"], scheduler=scheduler, **path)
        for m, n, k in SHAPES:
            a, b, x = (rng.uniform(-1, 1, s).astype(np.float32) for s in ((m, k), (k, n), (m, n)))
            inputs = {"add": {"x": x}, "add_ub": {"x": x}, "bias": {"x": x[0]}}.get(name, {})
            expected = MEANINGS[name](a.astype(np.float64) @ b, *inputs.values())
            np.testing.assert_allclose(gemm(a, b, **inputs), expected, rtol=1e-5, atol=2e-5)


EXACT_OPS = [
    (ops.Add(), 2),
    (ops.Sub(), 3),
    (ops.Mul(), 2),
    (ops.Div(), 2),
    (ops.Max(), 2),
    (ops.Min(), 2),
    (ops.AddRelu(), 2),
    (ops.Prelu(), 2),
    (ops.Muls(0.3), 1),
    (ops.Adds(-1.7), 1),
    (ops.LeakyRelu(0.1), 1),
    (ops.Clamp(-3, 0.0), 1),
    (ops.Sqrt(), 1),
    (ops.Rsqrt(), 1),
    (ops.Abs(), 1),
]
ROUND_MODES = ["rint", "floor", "ceil", "round", "trunc"]


@st.composite
def exact_graphs(draw, accumulator):
    """A list of exact ops and casts in float32 and float16 that ends in a store of any type."""
    members, edges = [], []

    def add(node, *inputs):
        members.append(node)
        edges.append(inputs)
        return len(members) - 1

    def typed(index, dtype, mode="none"):
        held = members[index].element_output
        return index if held == dtype else add(VisitorCast(dtype, held, mode), index)

    values = [typed(add(acc(accumulator)), "float32")]
    for kind in draw(st.sets(st.sampled_from(["aux", "row", "col"])).map(sorted)):
        load = {"aux": VisitorAuxLoad, "row": VisitorRowBroadcast, "col": VisitorColBroadcast}[kind]
        values.append(add(load("float16", name=kind)))
    for op, count in draw(st.lists(st.sampled_from(EXACT_OPS), min_size=1, max_size=5)):
        dtype = draw(st.sampled_from(["float32", "float16"]))
        chosen = [values[-1]] + [draw(st.sampled_from(values)) for _ in range(count - 1)]
        values.append(add(VisitorCompute(op, dtype), *(typed(each, dtype) for each in chosen)))
    dtype = draw(st.sampled_from(["float32", "bfloat16", "int32", "int16"]))
    mode = "none" if dtype == "float32" else draw(st.sampled_from(ROUND_MODES))
    add(VisitorAuxStore(dtype), typed(values[-1], dtype, mode))
    return TopologicalVisitor(edges, *members), {node.name for node in members} - {None}


@settings(max_examples=40)
@given(st.data())
def test_the_paths_agree_bit_for_bit(data):
    dtype = data.draw(st.sampled_from(["float32", "float16", ml_dtypes.bfloat16, "int8"]))
    visitor, names = data.draw(exact_graphs("int32" if dtype == "int8" else "float32"))
    m, n, k = data.draw(st.tuples(st.integers(1, 70), st.integers(1, 150), st.integers(0, 300)))
    schedulers = ["swat", "identity_swizzle", "split_k", "stream_k", "column_major"]
    tiled = SwatScheduler.configure(base_m=32, base_n=64, m_tail_tile=2)
    options = {
        "scheduler": data.draw(st.sampled_from([tiled, *schedulers])),
        "cores": data.draw(st.integers(1, 5)),
        "compute_length": data.draw(st.sampled_from([None, 32, 256])),
        "acc_in_ub": data.draw(st.booleans()),
    }
    a, b, _ = operands(m, n, k, dtype)
    shapes, rng = {"aux": (m, n), "row": (n,), "col": (m, 1)}, np.random.default_rng(0)
    inputs = {name: rng.normal(size=shapes[name]).astype(np.float16) for name in sorted(names)}
    first, *others = (
        Gemm(visitor, **options, **path)(a, b, **inputs).astype(np.float64)
        for path in PATHS.values()
    )
    for other in others:
        np.testing.assert_array_equal(other, first)
        assert (np.signbit(other) == np.signbit(first))[~np.isnan(first)].all()
