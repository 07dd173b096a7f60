"""A Gemm never runs a graph that was made from values which have changed since."""

import copy
import dataclasses
import functools
import types

import numpy as np
import pytest

from catlass_py import Gemm, fn, fuse
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn
from tests.graphs import acc, compute, operands, store

A, B, PRODUCT = operands(5, 8, 4)
SCALE = 2.0


@dataclasses.dataclass
class Times(ComputeFn):
    factor: float

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.factor, compute_length)


class Layer:
    factor = 2.0

    def scaled(self, x):
        return x * self.factor

    def __call__(self, acc):
        return self.scaled(acc)


@fuse
def by_the_global(x):
    return x * SCALE


def a_closure():
    factor = 2.0

    def change():
        nonlocal factor
        factor = 3.0

    return lambda acc: acc * factor, change


def an_array(dtype, size=8):
    array = np.full(size, 2, dtype)
    return lambda acc: acc * (array[:8] + 0), lambda: array.fill(3)


def a_setting():
    config = types.SimpleNamespace(layers=[{"factor": 2.0}])
    return lambda acc: acc * config.layers[0]["factor"], lambda: config.layers[0].update(factor=3.0)


def an_object(as_epilogue):
    layer = Layer()
    return as_epilogue(layer), lambda: setattr(layer, "factor", 3.0)


def an_op(as_epilogue):
    op = Times(2.0)
    return as_epilogue(op), lambda: setattr(op, "factor", 3.0)


@pytest.mark.parametrize(
    "case",
    [
        a_closure,
        a_setting,
        functools.partial(an_array, "float64"),
        functools.partial(an_array, "float32"),
        functools.partial(an_array, "float32", 300_000),
        functools.partial(an_object, lambda layer: layer),
        functools.partial(an_object, lambda layer: layer.scaled),
        functools.partial(an_object, lambda layer: functools.partial(Layer.scaled, layer)),
        functools.partial(an_op, lambda op: lambda acc: fn.call(op, acc) + 0),
        functools.partial(an_op, lambda op: store(compute(op, acc()))),
    ],
)
def test_a_change_between_calls_is_seen(case):
    epilogue, change = case()
    gemm = Gemm(epilogue, backend="numpy")
    np.testing.assert_array_equal(gemm(A, B), 2 * PRODUCT)
    change()
    np.testing.assert_array_equal(gemm(A, B), 3 * PRODUCT)
    np.testing.assert_array_equal(copy.deepcopy(gemm)(A, B), 3 * PRODUCT)


def test_a_global_of_a_helper_and_a_helper_defined_again(monkeypatch):
    gemm, names = Gemm(lambda acc: by_the_global(acc) + 1, backend="numpy"), globals()
    np.testing.assert_array_equal(gemm(A, B), 2 * PRODUCT + 1)
    monkeypatch.setitem(names, "SCALE", 3.0)
    np.testing.assert_array_equal(gemm(A, B), 3 * PRODUCT + 1)
    monkeypatch.setitem(names, "by_the_global", fn.relu)
    np.testing.assert_array_equal(gemm(A, B), np.maximum(PRODUCT, 0) + 1)


def test_what_the_function_changes_itself_or_never_reads_causes_no_trace():
    state, runs = types.SimpleNamespace(log=[], runs=0, unread=0, factor=2.0), 0

    @fuse
    def epilogue(acc):
        nonlocal runs
        runs += 1
        state.runs += 1
        state.log.append(acc.shape)
        return acc * state.factor

    gemm = Gemm(epilogue, backend="numpy")
    for rows in (5, 3, 5, 3):
        np.testing.assert_array_equal(gemm(A[:rows], B), epilogue(PRODUCT[:rows]))
        state.unread += 1
    assert runs == 2 + 4
    state.factor = 3.0
    np.testing.assert_array_equal(gemm(A, B), 3 * PRODUCT)
