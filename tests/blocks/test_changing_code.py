"""A Gemm never runs a graph that was made from values which have changed since."""

import copy
import dataclasses
import functools
import inspect
import types
from unittest import mock

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec, fn, fuse
from catlass_py.blocks import pipeline as planner
from catlass_py.broadcast import Elementwise
from catlass_py.device import vec
from catlass_py.epilogue import ComputeFn, Scalar, ops
from catlass_py.epilogue.tracing.language.capture import named_parameters, parameters_of
from catlass_py.errors import ArgumentError, HazardError, ScheduleError, UnsupportedError
from catlass_py.scheduler import BlockCoord, BlockScheduler
from tests.graphs import acc, compute, operands, store

A, B, PRODUCT = operands(5, 8, 4)
PRODUCT = PRODUCT.astype("float32")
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


def a_slot():
    class Config:
        __slots__ = ("factor",)

    config, name = Config(), "factor"
    config.factor = 2.0
    return lambda acc: acc * getattr(config, name), lambda: setattr(config, name, 3.0)


def one_element():
    array = np.full(300_000, 2, "float32")
    return lambda acc: acc * array[123_457], lambda: array.put(123_457, 3)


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
        a_slot,
        one_element,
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


@pytest.mark.parametrize("case", [a_closure, a_slot, functools.partial(an_array, "float32")])
def test_an_elementwise_operator_sees_a_change(case):
    function, change = case()
    operator = Elementwise(function)
    np.testing.assert_array_equal(operator(PRODUCT), 2 * PRODUCT)
    change()
    np.testing.assert_array_equal(operator(PRODUCT), 3 * PRODUCT)


def test_a_global_of_a_helper_and_a_helper_defined_again(monkeypatch):
    gemm, names = Gemm(lambda acc: by_the_global(acc) + 1, backend="numpy"), globals()
    np.testing.assert_array_equal(gemm(A, B), 2 * PRODUCT + 1)
    monkeypatch.setitem(names, "SCALE", 3.0)
    np.testing.assert_array_equal(gemm(A, B), 3 * PRODUCT + 1)
    monkeypatch.setitem(names, "by_the_global", fn.relu)
    np.testing.assert_array_equal(gemm(A, B), np.maximum(PRODUCT, 0) + 1)


def test_the_function_runs_once_a_call_and_is_planned_once():
    runs = []
    gemm = Gemm(lambda acc: acc * (runs.append(0) or 2.0))
    with mock.patch("catlass_py.blocks.pipeline.graph_of", wraps=planner.graph_of) as graph_of:
        for _ in range(3):
            np.testing.assert_array_equal(gemm(A, B), 2 * PRODUCT)
    assert (len(runs), graph_of.call_count) == (3, 1)


def test_new_code_and_new_parameters_of_the_same_function():
    def epilogue(acc):
        return acc * 2

    gemm, operator = Gemm(epilogue), Elementwise(epilogue)
    np.testing.assert_array_equal(gemm(A, B), operator(PRODUCT))
    epilogue.__code__ = (lambda x, factor: x * factor).__code__
    np.testing.assert_array_equal(gemm(A, B, factor=5), 5 * PRODUCT)
    np.testing.assert_array_equal(operator(PRODUCT, 5), 5 * PRODUCT)
    epilogue.__defaults__ = (7,)
    np.testing.assert_array_equal(gemm(A, B), 7 * PRODUCT)
    np.testing.assert_array_equal(operator(PRODUCT), 7 * PRODUCT)


def test_the_sign_of_a_zero_is_a_change():
    zero = [0.0]
    gemm = Gemm(lambda acc: abs(acc) * zero[0])
    assert not np.signbit(gemm(A, B)).any()
    zero[0] = -0.0
    assert np.signbit(gemm(A, B)).all()


def test_a_torch_parameter():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(4, 8)
    gemm = Gemm(lambda acc: acc + layer.bias)
    for _ in range(2):
        np.testing.assert_array_equal(gemm(A, B), PRODUCT + layer.bias.detach().numpy())
        layer.bias.data[3] += 1


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_an_op_is_checked_again_when_only_one_branch_changes(traced, fold):
    steps = {"barrier": True, "shift": 1}

    @attrs.frozen
    class Branching(ComputeFn):
        factor: float

        def __call__(self, dst, compute_length, src):
            vec.muls(dst, src, self.factor, compute_length)
            if self.factor > 10:
                if steps["barrier"]:
                    vec.pipe_barrier()
                vec.adds(dst, dst, steps["shift"], compute_length)

    by_hand = store(compute(Branching(Scalar("x")), compute(ops.Neg(), acc())))
    gemm = Gemm((lambda acc, x: fn.call(Branching(x), -acc)) if traced else by_hand, fold=fold)
    np.testing.assert_array_equal(gemm(A, B, x=16.0), 1 - 16 * PRODUCT)
    steps["shift"] = 2
    np.testing.assert_array_equal(gemm(A, B, x=16.0), 2 - 16 * PRODUCT)
    steps["barrier"] = False
    with pytest.raises(HazardError, match="no barrier"):
        gemm(A, B, x=16.0)


def test_a_scheduler_is_proved_again():
    class Rows(BlockScheduler):
        dropped = issued = 0

        def get_tile_num(self):
            return 0 if self.block_idx else self.m_cnt - self.dropped

        def get_tile_idx(self):
            self.issued += 1
            return BlockCoord(self.issued - 1, 0) if self.issued <= self.get_tile_num() else None

    gemm = Gemm(scheduler=Rows)
    frozen = gemm.freeze(A, B)
    np.testing.assert_array_equal(gemm(A, B), PRODUCT)
    Rows.dropped = 1
    for call in (gemm, gemm.plan):
        with pytest.raises(ScheduleError):
            call(A, B)
    np.testing.assert_array_equal(frozen(A, B), PRODUCT)


def test_a_frozen_call_keeps_the_function_as_it_was_and_takes_new_data():
    factor, row = [2.0], np.arange(8, dtype="float32")

    def function(x, bias, alpha):
        return x * factor[0] * alpha + bias + row

    want, spec = PRODUCT * 6 + 2 * row, TensorSpec(8, "float32")
    frozen = Gemm(function).freeze(A, B, bias=spec, alpha=1.0)
    grouped = GroupedGemm(function).freeze(A, B[None], groups=[5], bias=spec, alpha=1.0)
    operator = Elementwise(function).freeze(PRODUCT, spec, 1.0)
    bias, factor[0] = row.copy(), 100.0
    row.fill(-1)
    np.testing.assert_array_equal(frozen(A, B, bias=bias, alpha=3.0), want)
    np.testing.assert_array_equal(grouped(A, B[None], bias=bias, alpha=3.0), want)
    fewer = grouped(A, B[None], groups=[3], bias=bias, alpha=3.0)
    np.testing.assert_array_equal(fewer, want * (np.arange(5) < 3)[:, None])
    np.testing.assert_array_equal(operator(PRODUCT, bias, 3.0), want)
    for call in (
        lambda: frozen(A[:4], B, bias=bias, alpha=3.0),
        lambda: frozen(A, B, bias=bias.astype("float16"), alpha=3.0),
        lambda: frozen(A, B, bias=bias, alpha=3.0, beta=1.0),
        lambda: operator(PRODUCT, bias[:1], 3.0),
    ):
        with pytest.raises(ArgumentError, match="Freeze it again"):
            call()


@dataclasses.dataclass
class ByTable(ComputeFn):
    table: list
    factor: float = 1.0

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.table[0] * self.factor * SCALE, compute_length)


def test_an_op_whose_table_changes_between_two_uses():
    def function(x):
        op = ByTable([1.0])
        first = fn.call(op, x)
        op.table[0] = 4.0
        return first + fn.call(op, x)

    np.testing.assert_array_equal(Gemm(function)(A, B), 10 * PRODUCT)


def frozen_calls(function, mode):
    gemm = Gemm(function, mode=mode, fold=False).freeze(A, B, k=1.0)
    grouped = GroupedGemm(function, mode=mode, fold=False).freeze(A, B[None], groups=[1], k=1.0)
    return [
        functools.partial(gemm, A, B),
        functools.partial(grouped, A, B[None], groups=[5]),
        functools.partial(Elementwise(function, mode=mode).freeze(PRODUCT, k=1.0), PRODUCT),
    ]


@pytest.mark.parametrize("mode", ["fast", "checked"])
def test_a_frozen_call_never_runs_a_changed_op(mode, monkeypatch):
    apart = frozen_calls(lambda x, k: fn.call(ByTable([1.0]), x) * k, mode)
    taking = frozen_calls(lambda x, k: fn.call(ByTable([1.0], k), x), mode)
    for call in taking:
        np.testing.assert_array_equal(call(k=3.0), 6 * PRODUCT)
    monkeypatch.setitem(globals(), "SCALE", 100.0)
    for call in apart:
        np.testing.assert_array_equal(call(k=4.0), 8 * PRODUCT)
    for call in taking:
        with pytest.raises(ArgumentError, match="has changed since"):
            call(k=4.0)


def test_a_bound_of_clip_given_twice_is_refused():
    with pytest.raises(UnsupportedError, match="twice"):
        Gemm(lambda x: x.clip(0, 1, max=5))(A, B)


class Methods:
    def plain(self, acc, scale=2, /, shift=3, *rest, bias, gain=4, **more): ...

    def all_default(self=None, acc=1, scale=2): ...

    def variadic(*values, gain=4): ...

    @classmethod
    def of_class(cls, acc, scale=2): ...


@pytest.mark.parametrize("name", ["plain", "all_default", "variadic", "of_class"])
@pytest.mark.parametrize("owner", [Methods, Methods()])
def test_parameters_are_those_of_the_signature(owner, name):
    function = getattr(owner, name)
    named = named_parameters(inspect.signature(function))
    parameters = parameters_of(function)
    assert parameters.names == tuple(each.name for each in named)
    defaults = [(each.name, each.default) for each in named if each.default is not each.empty]
    assert list(parameters.defaults.items()) == defaults
