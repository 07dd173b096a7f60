"""CATLASS's seven examples against float64, and the three paths against each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py import Gemm
from catlass_py.scheduler import IdentitySwizzleScheduler
from catlass_py.testing import strategies
from tests.graphs import PATHS, REFERENCE, from_reference, on_every_path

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


@settings(max_examples=40)
@given(st.data())
def test_the_paths_agree_bit_for_bit(data):
    dtype = data.draw(st.sampled_from(["float32", "float16", "bfloat16", "int8"]))
    accumulator = "int32" if dtype == "int8" else "float32"
    visitor = data.draw(strategies.graphs(accumulator=accumulator, exact=True))
    m, n, k = shape = data.draw(strategies.shapes(min_k=0))
    options = {
        "scheduler": data.draw(strategies.schedulers()),
        "cores": data.draw(st.integers(1, 5)),
        "compute_length": data.draw(st.sampled_from([None, 32, 256])),
        "acc_in_ub": data.draw(st.booleans()),
    }
    a, b = (data.draw(strategies.tensors(s, dtype, values="whole")) for s in ((m, k), (k, n)))
    inputs = data.draw(strategies.inputs(visitor, shape))
    first, *others = (
        Gemm(visitor, **options, **path)(a, b, **inputs).astype(np.float64)
        for path in PATHS.values()
    )
    for other in others:
        np.testing.assert_array_equal(other, first)
        assert (np.signbit(other) == np.signbit(first))[~np.isnan(first)].all()
