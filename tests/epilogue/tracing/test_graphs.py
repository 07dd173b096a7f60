"""Broadcasting, halves, reductions and several outputs as nodes of one legal graph."""

import numpy as np
import pytest

from catlass_py import Ascend950, Gemm, GroupedGemm, fn, fuse
from catlass_py.epilogue import plan_ub
from catlass_py.epilogue.graph.review import review
from tests.epilogue.tracing.running import (
    M,
    N,
    agrees,
    assert_matches,
    graph_of,
    nodes_of,
    on_both_chips,
)
from tests.graphs import on_every_path, operands, whole_numbers


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ((M, N), "AuxLoad"),
        ((N,), "RowBroadcast"),
        ((1, N), "RowBroadcast"),
        ((M, 1), "ColBroadcast"),
        ((1, 1), "ScalarBroadcast"),
        ((1,), "ScalarBroadcast"),
        ((3, 1, N), "RowBroadcast"),
    ],
)
def test_an_inputs_node_follows_its_shape(shape, node):
    assert nodes_of(lambda acc, x: acc + x, x=shape)[1] == f"{node} 'x'"


@on_every_path
@pytest.mark.parametrize(("m", "n"), [(48, 48), (1, 40), (40, 1), (1, 1), (0, 8)])
def test_rows_and_columns_are_told_apart(path, m, n):
    inputs = {"row": whole_numbers(n), "col": whole_numbers(m, 1), "one": np.float32([3])}
    agrees(lambda acc, row, col, one: acc * col + row * one, path, shape=(m, n, 8), **inputs)


@on_both_chips
@on_every_path
def test_reductions_ignore_padding(arch, path):
    def reductions(acc):
        y = -1 - acc * acc
        return (
            fn.max(y, axis=1),
            (-y).min(axis=0),
            np.sum(acc, axis=-1, keepdims=True),
            fn.max(y).astype("float32"),
            fn.sum(acc > 0, axis=(0, 1), keepdims=True),
        )

    row_max, *_ = agrees(reductions, {"arch": arch, **path})
    assert np.array_equal(row_max, (-1 - operands(34, 130, 8)[2] ** 2).max(axis=1))


@on_every_path
def test_batch_axes_broadcast_and_reduce_as_in_numpy(path):
    @fuse
    def batched(acc, row, col):
        y = acc * col + row
        return y, fn.sum(y, axis=2), fn.max(y, axis=-1, keepdims=True), fn.min(y)

    a, b = whole_numbers(3, 5, 8), whole_numbers(8, 40)
    inputs = {"row": whole_numbers(2, 1, 1, 40), "col": whole_numbers(3, 5, 1)}
    assert_matches(Gemm(batched, **path)(a, b, **inputs), batched(a @ b, **inputs))


@on_both_chips
@on_every_path
def test_halves_are_pushed_down_to_the_leaves(arch, path):
    def gated(acc, col, row, aux, narrow, alpha):
        x = acc * col + row * alpha + aux
        gate, up = fn.split(x, 2)
        y = fn.relu(gate) * up + narrow + np.split(row, 2)[1]
        return y, x, acc, fn.sum(y, axis=0), fn.max(x, axis=1), fn.sum(acc)

    shapes = {"col": (M, 1), "row": (N,), "aux": (M, N), "narrow": (N // 2,)}
    inputs = {name: whole_numbers(*shape) for name, shape in shapes.items()}
    y, x, *_ = agrees(gated, {"arch": arch, **path}, dtype="int8", alpha=0.5, **inputs)
    assert (y.shape, x.shape) == ((M, N // 2), (M, N))


@on_every_path
def test_halves_of_one_column_and_one_half_alone(path):
    agrees(lambda acc: acc * fn.split(acc, 2)[1], path, shape=(5, 2, 8))
    agrees(lambda acc: fn.split(acc, 2)[1], path)


@on_every_path
def test_a_row_for_each_group(path):
    @fuse
    def gated(acc, row, col):
        gate, up = fn.split(acc * row * col, 2)
        return fn.relu(gate) * up

    a, b, counts = whole_numbers(9, 8), whole_numbers(3, 8, 64), [4, 0, 5]
    row, col = whole_numbers(3, 1, 64), whole_numbers(9, 1)
    group = np.repeat(np.arange(3), counts)
    expected = gated(np.einsum("mk,mkn->mn", a, b[group]), row[group, 0], col)
    assert_matches(GroupedGemm(gated, **path)(a, b, groups=counts, row=row, col=col), expected)


SEVERAL_OUTPUTS = {
    "a value twice": (lambda acc, x: (acc + 1, acc + 1), 2),
    "one on the way": (lambda acc, x: (fn.relu(acc + 1), acc + 1), 3),
    "the accumulator": (lambda acc, x: (acc, fn.relu(acc)), 3),
    "two leaves": (lambda acc, x: (x, acc), 4),
    "a free leaf": (lambda acc, x: (acc + x, acc.astype("float16")), 4),
    "ops of one type": (lambda acc, x: (fn.relu(acc), -acc, acc * 3), 4),
    "a store and a reduction": (lambda acc, x: (fn.max(fn.relu(acc)), -acc), 4),
    "a spare leaf": (lambda acc, x: (acc.astype("int16"), acc.astype("float16")), 4),
    "many": (lambda acc, x: [acc + each for each in range(20)], 22),
}


@pytest.mark.parametrize(("function", "buffers"), SEVERAL_OUTPUTS.values(), ids=SEVERAL_OUTPUTS)
def test_the_root_reaches_every_output_without_a_hazard(function, buffers):
    graph = graph_of(function, x=(M, N))
    assert sorted(graph.order) == list(range(len(graph)))
    assert len(plan_ub(graph).buffers[0]) == buffers
    for acc_in_ub in (False, True):
        findings = review(graph, Ascend950, acc_in_ub=acc_in_ub)
        assert not {"H1", "H2", "H8"} & {each.code for each in findings}


@on_every_path
@pytest.mark.parametrize("function", [f for f, _ in SEVERAL_OUTPUTS.values()], ids=SEVERAL_OUTPUTS)
def test_outputs_come_in_the_order_returned(function, path):
    agrees(function, {**path, "compute_length": 512}, x=whole_numbers(M, N))


def test_a_tuple_of_one_stays_a_tuple():
    assert isinstance(agrees(lambda acc: (acc,), {"mode": "checked", "acc_in_ub": True}), tuple)


def test_depth_needs_no_recursion():
    def deep(acc):
        for _ in range(600):
            acc = 1 - acc
        return acc

    assert len(graph_of(deep)) == 3
    assert len(graph_of(deep, fold=False)) == 1202
