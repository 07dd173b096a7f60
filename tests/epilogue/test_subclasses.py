"""What a subclass of a built-in node keeps, and what it loses."""

import re

import numpy as np
import pytest

from catlass_py import Gemm, epilogue
from catlass_py.device import vec
from catlass_py.epilogue import (
    Scalar,
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCompute,
    VisitorImpl,
    VisitorReduce,
    VisitStage,
    ops,
)
from catlass_py.errors import GraphError
from catlass_py.testing import check_node
from catlass_py.tuning import estimate

F32 = "float32"
NODES = {
    name.removeprefix("Visitor"): getattr(epilogue, name)
    for name in epilogue.__all__
    if name.startswith("Visitor") and name != "VisitorImpl"
}
RNG = np.random.default_rng(0)
A, B = (RNG.integers(-3, 4, shape).astype("float16") for shape in ((48, 32), (32, 96)))
C = A.astype(np.float64) @ B
X, ROW, COLUMN = (RNG.integers(-3, 4, shape).astype(F32) for shape in ((48, 96), (96,), (48, 1)))


def exportable(kinds):
    loads = kinds["AuxLoad"](F32, name="x"), kinds["RowBroadcast"](F32, name="row")
    total = TreeVisitor(kinds["Compute"](ops.Add(), F32), kinds["AccLoad"](F32), *loads)
    cast = TreeVisitor(kinds["Cast"]("float16", F32), total)
    return TreeVisitor(kinds["AuxStore"]("float16"), cast), {"x": X, "row": ROW}, C + X + ROW


def reducing(kinds):
    loads = kinds["ColBroadcast"](F32, name="column"), kinds["ScalarBroadcast"](F32, name="s")
    total = TreeVisitor(kinds["Compute"](ops.Add(), F32), kinds["AccLoad"](F32), *loads)
    graph = TreeVisitor(kinds["Reduce"]("sum", F32, 1), total)
    return graph, {"column": COLUMN, "s": 2.0}, (C + COLUMN + 2).sum(1)


def facts(kinds, build):
    graph, inputs, expected = build(kinds)
    np.testing.assert_array_equal(Gemm(graph)(A, B, **inputs), expected)
    plan = Gemm(graph).plan(A, B, **inputs)
    how = {"dtype": "float16", "arch": "Ascend950", "epilogue": graph, "inputs": inputs}
    code = re.sub("//.*", "", plan.to_cpp()).split() if build is exportable else None
    return (
        plan.graph.meaning.is_opaque,
        plan.backend,
        estimate("swat", (48, 96, 32), **how).time_us,
        code,
    )


@pytest.mark.parametrize("build", [exportable, reducing])
def test_subclasses_that_change_nothing_keep_engine_price_and_export(build):
    mine = {name: type(f"My{name}", (kind,), {}) for name, kind in NODES.items()}
    assert facts(mine, build) == facts(NODES, build)


class Doubling:
    def get_callbacks(self, resource, compute_length, params):
        inner = super().get_callbacks(resource, compute_length, params)
        buffer = resource.allocate(F32, compute_length)

        def visit(stage, *rest):
            value = inner.visit(stage, *rest)
            if stage is VisitStage.COMPUTE:
                vec.muls(buffer, value, 2.0, compute_length)
                vec.pipe_barrier()
            return buffer

        return visit


def stored(node):
    return TreeVisitor(VisitorAuxStore(F32), TreeVisitor(node, VisitorAccLoad(F32)))


@pytest.mark.parametrize("fold", [False, True])
def test_own_stages_may_wrap_an_op_whose_scalar_comes_with_the_call(fold):
    class Doubled(Doubling, VisitorCompute):
        pass

    gemm = Gemm(stored(Doubled(ops.Muls(Scalar("gain")), F32)), fold=fold)
    for gain in (3.0, -1.0):
        np.testing.assert_array_equal(gemm(A, B, gain=gain), 2 * gain * C)


def test_own_stages_cannot_wrap_a_scalar_that_only_a_meaning_names():
    class Gained(VisitorImpl):
        element_output = F32

        def meaning(self, m, x):
            return m.apply(ops.Muls(Scalar("gain")), x)

    class Doubled(Doubling, Gained):
        pass

    with pytest.raises(GraphError, match=r"cannot reach Scalar\('gain'\)"):
        Gemm(stored(Doubled()))(A, B)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_subclass_may_extend_its_base_s_meaning(axis):
    class AbsoluteSum(VisitorReduce):
        def meaning(self, m, x):
            return super().meaning(m, m.apply(ops.Abs(), x))

    assert check_node(AbsoluteSum("sum", F32, axis), lambda x: np.abs(x).sum(axis)).has_reference
