import copy
import pickle

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, Gemm
from catlass_py.epilogue import (
    TopologicalVisitor,
    TreeVisitor,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    VisitorReduce,
    ops,
)
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.errors import GraphError
from tests.graphs import acc, aux, compute, on_every_path, operands, row, store


def node(op):
    return VisitorCompute(op, "float32")


def test_a_tree_lists_children_first_and_shares_nothing():
    twice = compute(ops.Relu(), acc())
    graph = build_graph(store(compute(ops.Add(), twice, twice)))
    assert list(map(str, graph.nodes)) == ["AccLoad", "Relu", "AccLoad", "Relu", "Add", "AuxStore"]
    assert graph.operands == ((), (0,), (), (2,), (1, 3), (4,))


def test_a_list_is_visited_depth_first_from_its_root():
    edges = [[2], [], [], [1, 0, 0], [3]]
    visitor = TopologicalVisitor(
        edges, node(ops.Exp()), aux(), acc(), node(ops.Add()), VisitorAuxStore("float32")
    )
    graph = build_graph(visitor)
    assert graph.order == (1, 2, 0, 3, 4)
    assert graph.operands[3] == (1, 0, 0)


def test_a_nested_tree_hands_its_inputs_to_each_child():
    inner = TreeVisitor(node(ops.Add()), node(ops.Relu()), node(ops.Exp()), aux())
    graph = build_graph(TopologicalVisitor([[], [0], [1]], acc(), inner, VisitorAuxStore("f32")))
    assert graph.operands == ((), (0,), (0,), (), (1, 2, 3), (4,))


def test_a_nested_list_discards_its_inputs_but_they_run():
    inner = TopologicalVisitor([[], [0]], acc(), node(ops.Relu()))
    graph = build_graph(store(TreeVisitor(inner, aux())))
    assert graph.order == (0, 1, 2, 3)
    assert graph.operands == ((), (), (1,), (2,))


def test_types_of_unreachable_nodes_are_not_checked():
    visitor = TopologicalVisitor(
        [[], [0], [0]], acc(), VisitorCompute(ops.Exp(), "f16"), VisitorAuxStore("f32")
    )
    assert build_graph(visitor).order == (0, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: compute(ops.Add(), acc(), aux(dtype="f16")), r'VisitorCast\("float32", "float16"'),
        (lambda: compute(ops.Add(), acc()), "at least 2 inputs, got 1"),
        (lambda: compute(ops.Relu(), acc(), acc()), "takes 1 input, got 2"),
        (lambda: store(acc(), "float16"), "takes float16"),
        (lambda: VisitorAuxStore("float32"), "takes 1 input, got 0"),
        (lambda: TreeVisitor(VisitorCast("f16", "bf16"), acc()), "takes bfloat16"),
        (lambda: VisitorCast("f16", "half"), "two different types"),
        (lambda: TreeVisitor(ops.Relu(), acc()), "An op goes in a node"),
        (lambda: TopologicalVisitor([[], [2]], acc(), node(ops.Relu())), "takes input 2"),
        (lambda: TopologicalVisitor([[], [-1]], acc(), node(ops.Relu())), "takes input -1"),
        (lambda: TopologicalVisitor([[]], acc(), node(ops.Relu())), "2 ops and 1 lists"),
        (lambda: TopologicalVisitor([[1], [0]], node(ops.Exp()), node(ops.Relu())), "cycle"),
        (lambda: store(store(acc(), name="d"), name="d"), "written by one node"),
        (lambda: store(acc(half=0), name="d", half=0), "written by one node"),
        (lambda: compute(ops.Mul(), acc(half=0), acc()), "needs half=0 or half=1"),
        (
            lambda: compute(ops.Sub(), acc(), TreeVisitor(VisitorReduce("max", "f32", 1), acc())),
            "write the epilogue as a fused function",
        ),
    ],
)
def test_a_malformed_graph_is_refused(make, message):
    with pytest.raises(GraphError, match=message):
        build_graph(make())


def test_a_tree_that_doubles_is_refused_before_it_is_expanded():
    def double(times):
        tree = row()
        for _ in range(times):
            tree = compute(ops.Add(), tree, tree)

    with pytest.raises(GraphError, match="past the limit of 10000"):
        double(100)


@on_every_path
def test_a_chain_of_2000_nodes_runs(path):
    chain = acc()
    for _ in range(2000):
        chain = compute(ops.Adds(1), chain)
    a, b, product = operands(1, 5, 3)
    roomy = attrs.evolve(Ascend950, ub_size=1024 * 1024)
    np.testing.assert_array_equal(Gemm(store(chain), arch=roomy, **path)(a, b), product + 2000)


def test_a_list_of_2000_nodes_that_point_forward():
    edges = [[index + 1] for index in range(2000)] + [[], [0]]
    members = [node(ops.Relu())] * 2000 + [acc(), VisitorAuxStore("float32")]
    assert build_graph(TopologicalVisitor(edges, *members)).order == (*range(2000, -1, -1), 2001)


def test_a_deep_graph_survives_pickle_and_deepcopy():
    chain = TopologicalVisitor([[2], [], [], [1, 0]], node(ops.Relu()), aux(), acc(), node(ops.Sub))
    for step in range(2000):
        chain = compute(ops.Adds(step), chain)
    graph = build_graph(chain)
    for clone in (pickle.loads(pickle.dumps(chain)), copy.deepcopy(chain)):
        cloned = build_graph(clone)
        assert (cloned.nodes, cloned.operands) == (graph.nodes, graph.operands)
