"""Formulas, shapes and comparisons that the tests of this package share."""

import attrs
import numpy as np
from hypothesis import strategies as st

from catlass_py import Ascend950, TensorSpec
from catlass_py._support.extras import is_installed

ENGINES = [{"mode": "checked"}, {"backend": "numpy"}]
if is_installed("llvmlite"):
    ENGINES.append({"backend": "llvm"})


def adam(g, v, m, w, lr, c0, c1, c2, c3, eps):
    v = v * c2 + (g * g) * c3
    m = m * c0 + g * c1
    return v, m, w - m / (np.sqrt(v) + eps) * lr


def chip(ub_size):
    return attrs.evolve(Ascend950, ub_size=ub_size)


def specs(count, shape=(64, 64), dtype="float32"):
    return [TensorSpec(shape, dtype)] * count


def randoms(*shapes, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    return [np.asarray(random.random(shape) + 0.5).astype(dtype) for shape in shapes]


def assert_same_bits(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bits(*pair)
        return
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


@st.composite
def broadcast_shapes(draw, count):
    """`count` shapes of rank 0 to 8 that broadcast, in any pattern."""
    rank = draw(st.integers(0, 8))
    full = [draw(st.integers(1, (40, 40, 12, 6, 4, 3, 3, 3, 2)[rank] + 1)) for _ in range(rank)]
    shapes = []
    for _ in range(count):
        own = [1 if draw(st.integers(0, 2)) == 2 else extent for extent in full]
        shapes.append(tuple(own[draw(st.sampled_from([0, 0, *range(rank + 1)])) :]))
    return shapes
