"""The extension contract, as a user's node meets it."""

from typing import NamedTuple

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec
from catlass_py.device import GlobalTensor, vec
from catlass_py.epilogue import TopologicalVisitor, TreeVisitor, VisitorImpl, VisitStage, ops
from catlass_py.errors import ArgumentError, GraphError, HazardError, HazardWarning
from tests.graphs import acc, compute, on_every_path, operands, store, whole_numbers

A, B, PRODUCT = operands(37, 90, 5)
X = whole_numbers(37, 90)


@attrs.frozen
class Visit:
    visit: object


@attrs.frozen
class ScaledLoad(VisitorImpl):
    name: str | None = "scaled"
    scales: bool = True
    element_output = "float32"

    @attrs.frozen
    class Arguments:
        ptr: GlobalTensor
        scale: float = 1.0

    def can_implement(self, problem_shape, args):
        m, n, _ = problem_shape
        return args.ptr.shape == (m, n)

    def get_callbacks(self, resource, compute_length, params):
        loaded, scaled = (resource.allocate("float32", compute_length) for _ in range(2))

        def visit(stage, tile, aligned_shape, global_offset):
            if stage is VisitStage.LOAD:
                source = params.ptr.tile(global_offset, tile.shape)
                vec.copy_gm_to_ub(loaded, source, aligned_shape[1])
            if stage is VisitStage.COMPUTE:
                vec.muls(scaled, loaded, params.scale, compute_length)
                vec.pipe_barrier()
            return scaled if self.scales else loaded

        return Visit(visit)


class WithScratch(VisitorImpl):
    """Hands its input on, and keeps what it learns about its workspace."""

    element_output = "float32"

    def __init__(self, size):
        self.size, self.slices = size, []

    def get_workspace_size(self, problem_shape, args):
        return self.size

    def to_underlying_arguments(self, problem_shape, args, workspace):
        self.slices.append(workspace)
        return workspace

    def get_callbacks(self, resource, compute_length, params):
        return Visit(lambda stage, tile, aligned_shape, global_offset, source: source)


class FirstColumn(VisitorImpl):
    element_output = "float32"
    name = "first"

    class Arguments(NamedTuple):
        ptr: GlobalTensor

    def get_output_spec(self, problem_shape):
        return TensorSpec((problem_shape.m, 1), "float32")

    def get_callbacks(self, resource, compute_length, params):
        def visit(stage, tile, aligned_shape, global_offset, source):
            if stage is VisitStage.STORE and global_offset[1] == 0:
                target = params.ptr.tile(global_offset, (tile.rows, 1))
                vec.copy_ub_to_gm(target, source, aligned_shape[1])
            return source

        return Visit(visit)


ADD_SCALED = store(compute(ops.Add(), acc(), ScaledLoad()))


@on_every_path
@pytest.mark.parametrize(
    "given",
    [
        {"scaled": (X, 3)},
        {"scaled": {"ptr": X, "scale": 3}},
        {"scaled": ScaledLoad.Arguments(X, 3)},
        {"scaled": 3 * X},
        {"evg_args": (((), (X, 3), ()), ())},
    ],
)
def test_a_node_takes_its_arguments_in_any_form(given, path):
    gemm = Gemm(ADD_SCALED, cores=2, compute_length=64, **path)
    assert (gemm(A, B, **given) == PRODUCT + 3 * X).all()
    assert gemm.plan(A, B, **given).backend == "numpy"


def test_a_node_runs_in_batches_and_groups():
    batched = Gemm(ADD_SCALED)(np.stack([A, -A]), B, scaled=np.stack([X, 2 * X]))
    assert (batched == [PRODUCT + X, 2 * X - PRODUCT]).all()
    grouped = GroupedGemm(ADD_SCALED)(A, np.stack([B, B]), groups=[30, 7], scaled=X)
    assert (grouped == PRODUCT + X).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Missing argument 'scaled'"),
        ({"scaled": (X, 1, 2)}, r"are \(ptr, scale\): too many"),
        ({"scaled": X[1:]}, "can_implement of node 1"),
    ],
)
def test_h10_wrong_arguments_are_refused_before_the_launch(given, message):
    with pytest.raises(ArgumentError, match=message):
        Gemm(ADD_SCALED)(A, B, **given)


def test_a_node_can_add_an_output():
    gemm = Gemm(store(TreeVisitor(FirstColumn(), compute(ops.Neg(), acc()))))
    given = np.empty((37, 1), np.float32)
    for arguments in ({}, {"first": given}, {"out": (given, None)}):
        first, whole = gemm(A, B, **arguments)
        assert (first is given) == bool(arguments)
        assert (first == whole[:, :1]).all()
        assert (whole == -PRODUCT).all()


def test_h9_workspaces_are_aligned_slices_that_start_poisoned():
    nodes = [WithScratch(size) for size in (1, 33, 64, 5)]
    edges = [[], *([index] for index in range(4))]
    visitor = store(TopologicalVisitor(edges, compute(ops.Neg(), acc()), *nodes))
    gemm = Gemm(visitor, acc_in_ub=True)
    assert gemm.plan(A, B).workspace_size == 192
    gemm(A, B)
    (workspace,) = nodes[2].slices
    assert np.isnan(workspace.view("float32", (16,)).data).all()
    with pytest.raises(HazardError, match="Workspace overrun"):
        workspace.view("float32", (17,))


def test_h9_a_hook_that_catlass_never_calls_runs_here_and_is_noted():
    class Zeroed(WithScratch):
        def initialize_workspace(self, params):
            params.data[...] = 0

    node = Zeroed(32)
    gemm = Gemm(store(TreeVisitor(node, compute(ops.Neg(), acc()))))
    gemm(A, B)
    assert not node.slices[0].data.any()
    assert "H9" in [finding.code for finding in gemm.plan(A, B).findings]


def test_h1_in_a_users_node_shows_when_it_runs():
    with pytest.warns(HazardWarning, match="H1.*ScaledLoad"):
        result = Gemm(store(ScaledLoad(scales=False)), compute_length=32)(A, B, scaled=X)
    assert (result == X).all()


@pytest.mark.parametrize("batch", [(3,), (2, 2)])
def test_its_arrays_must_have_the_batch_of_the_result(batch):
    a, stacked = np.stack([A, A]), np.stack([X, 2 * X])
    assert (Gemm(ADD_SCALED)(a, B, scaled=stacked) == PRODUCT + stacked).all()
    with pytest.raises(ArgumentError, match=r"ptr of ScaledLoad.*batch axes \(2,\)"):
        Gemm(ADD_SCALED)(a, B, scaled=np.broadcast_to(X, (*batch, *X.shape)))


def test_params_that_are_read_too_early():
    class Eager(ScaledLoad):
        def get_callbacks(self, resource, compute_length, params):
            return params.ptr

    with pytest.raises(GraphError, match=r"reads params\.ptr.*within visit"):
        Gemm(store(Eager()))(A, B, scaled=X)
