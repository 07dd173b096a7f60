"""Folding saves buffers and changes nothing else."""

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, fn
from catlass_py.device import vec
from catlass_py.epilogue import (
    ComputeFn,
    Scalar,
    TopologicalVisitor,
    TreeVisitor,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCompute,
    ops,
    plan_ub,
)
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.folding import fold_chains
from catlass_py.errors import ArgumentError, GraphError, HazardError
from tests.epilogue.tracing.running import (
    as_tuple,
    assert_same_bits,
    graph_of,
    nodes_of,
    normal,
    on_both_chips,
)
from tests.graphs import REFERENCE, acc, aux, compute, from_reference, on_every_path, store

TANH = next(from_reference(e["graph"]) for e in REFERENCE if e.get("name") == "example_tanh")
A, B = normal(34, 8), normal(8, 130)


def folded(visitor):
    return fold_chains(build_graph(visitor))


def ops_of(visitor):
    return [str(node) for node in folded(visitor).nodes if isinstance(node, VisitorCompute)]


def assert_folds_exactly(visitor, options, **inputs):
    assert len(folded(visitor)) < len(build_graph(visitor))
    plain, tight = (Gemm(visitor, fold=fold, **options)(A, B, **inputs) for fold in (False, True))
    for ours, expected in zip(as_tuple(tight), as_tuple(plain), strict=True):
        assert_same_bits(ours, expected)


def test_the_tanh_example_takes_half_the_buffers():
    def tanh(acc):
        e = fn.exp(2 * fn.maximum(fn.minimum(acc, 8.8), -8.8))
        return (e - 1) / (e + 1)

    for before, after in ((TANH, folded(TANH)), (graph_of(tanh, fold=False), graph_of(tanh))):
        plans = plan_ub(before), plan_ub(after)
        assert [(len(p.buffers[0]), p.compute_length) for p in plans] == [(8, 3968), (4, 7936)]


@on_both_chips
@on_every_path
def test_values_are_identical(arch, path):
    assert_folds_exactly(TANH, {"arch": arch, **path})


@on_every_path
def test_scalars_reach_the_ops_within(path):
    scaled = compute(ops.Adds(1), compute(ops.Muls(Scalar("alpha")), acc()))
    visitor = store(compute(ops.Clamp(Scalar("low"), 2), scaled))
    assert ops_of(visitor) == ["Muls(alpha) -> Adds(1) -> Clamp(low, 2)"]
    assert_folds_exactly(visitor, path, alpha=0.3, low=0.5)
    chain = folded(visitor).nodes[1].op
    assert chain.with_scalars([4, 5]).scalars == (4, 5, Scalar("low"), 2)
    with pytest.raises(ArgumentError, match="room for 4 scalars, got 5"):
        chain.with_scalars(range(5))


def test_a_long_chain_has_a_short_name():
    visitor = acc()
    for step in range(40):
        visitor = compute(ops.Adds(step), visitor)
    assert ops_of(store(visitor)) == ["Adds(0) -> Adds(1) -> 37 more -> Adds(39)"]


def test_an_input_that_is_read_after_the_first_step_keeps_its_buffer():
    relu = compute(ops.Relu(), acc())
    assert ops_of(store(compute(ops.Gelu(), relu))) == ["Relu", "Gelu"]
    assert ops_of(store(compute(ops.Sub(), acc(), acc(), relu))) == ["Relu", "Sub"]
    assert ops_of(store(compute(ops.Sub(), acc(), relu, acc()))) == ["Relu -> Sub"]


def test_a_mask_never_shares_a_buffer():
    nodes = nodes_of(lambda acc: fn.where(acc + 1 > 0, acc * 2, 0) + 3)
    assert nodes[1:-1] == ["Adds(1)", "Compare(gt 0)", "Muls(2) -> Select(_, 0) -> Adds(3)"]


def test_a_named_op_stays_a_node():
    named = TreeVisitor(VisitorCompute(ops.Muls(1), "float32", name="gain"), acc())
    visitor = store(compute(ops.Exp(), compute(ops.Relu(), named)))
    assert ops_of(visitor) == ["Muls(1) 'gain'", "Relu -> Exp"]
    assert_folds_exactly(visitor, {}, gain=0.25)


class OwnLoad(VisitorAuxLoad):
    """Counts as a user's node."""


@on_every_path
def test_outputs_on_side_branches_and_users_nodes_survive(path):
    def twice(child):
        return compute(ops.Relu(), compute(ops.Neg(), child))

    # The leaf ignores the store that it is given, which still runs.
    visitor = TopologicalVisitor(
        [[], [], [1], [0, 2], [3]],
        store(twice(acc()), name="first"),
        store(twice(aux("y")), name="second"),
        OwnLoad("float32", name="x"),
        VisitorCompute(ops.Add(), "float32"),
        VisitorAuxStore("float32", name="third"),
    )
    assert [output.name for output in folded(visitor).outputs] == ["first", "second", "third"]
    assert_folds_exactly(visitor, path, x=normal(34, 130), y=normal(34, 130, seed=1))


@attrs.frozen
class Hasty(ComputeFn):
    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, 2, compute_length)
        vec.adds(dst, dst, 1, compute_length)


def test_a_missing_barrier_is_still_found():
    visitor = store(compute(ops.Exp(), compute(Hasty(), compute(ops.Relu(), acc()))))
    with pytest.raises(HazardError, match=r"^Hasty has no barrier"):
        Gemm(visitor, fold=True)(A, B)


@attrs.frozen
class Fickle(ComputeFn):
    weight: float

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.weight, compute_length)
        if self.weight < 0:
            vec.pipe_barrier()
            vec.add(dst, dst, src, compute_length)


def test_an_op_whose_steps_depend_on_a_scalar_is_never_silently_wrong():
    visitor = store(compute(Fickle(Scalar("w")), compute(ops.Relu(), acc())))
    assert_folds_exactly(visitor, {}, w=2)
    with pytest.raises(GraphError, match="fold=False"):
        Gemm(visitor, fold=True)(A, B, w=-2)
    assert np.all(Gemm(visitor)(A, B, w=-2) <= 0)
