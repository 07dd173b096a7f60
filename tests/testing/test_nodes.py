from typing import NamedTuple

import attrs
import numpy as np
import pytest

from catlass_py import TensorSpec
from catlass_py.device import GlobalTensor, LocalTensor, vec
from catlass_py.epilogue import Scalar, VisitorImpl, VisitStage, nodes, ops
from catlass_py.errors import ArgumentError
from catlass_py.testing import check_node

LOAD, COMPUTE, STORE = VisitStage


def same(x):
    return x


BUILT_INS = [
    (nodes.VisitorAccLoad("float32"), same),
    (nodes.VisitorAccLoad("int32"), same),
    (nodes.VisitorAuxLoad("bfloat16"), same),
    (nodes.VisitorRowBroadcast("float16", name="bias"), same),
    (nodes.VisitorColBroadcast("float32"), same),
    (nodes.VisitorScalarBroadcast("float32"), same),
    (nodes.VisitorCompute(ops.Sub(), "float16"), lambda a, b, c: a - b - c),
    (nodes.VisitorCompute(ops.Ln(), "float32"), np.log),
    (nodes.VisitorCast("int32", "float32", "floor"), np.floor),
    (nodes.VisitorAuxStore("int8"), same),
    (nodes.VisitorReduce("sum", "float32", 0), lambda x: x.sum(0)),
    (nodes.VisitorReduce("max", "float16", 1, keepdims=True), lambda x: x.max(1)),
    (nodes.VisitorReduce("sum", "int32"), lambda x: x.sum()),
]


@pytest.mark.parametrize(("node", "reference"), BUILT_INS, ids=[str(n) for n, _ in BUILT_INS])
def test_built_ins_pass(node, reference):
    assert "matches its reference in 14 tilings" in str(check_node(node, reference))


def test_every_built_in_is_listed():
    assert {type(node) for node, _ in BUILT_INS} == {getattr(nodes, name) for name in nodes.__all__}


class Pointer(NamedTuple):
    ptr: GlobalTensor


@attrs.frozen
class Load(VisitorImpl):
    """Each field is a place to put a fault."""

    corner: object = lambda tile, offset: offset
    shape: object = lambda tile, aligned: tile.shape
    pitch: object = lambda tile, aligned: aligned[1]
    lanes: object = lambda length: length
    stage: VisitStage = LOAD
    element_output: str = "float32"

    Arguments = Pointer

    def get_callbacks(self, resource, compute_length, params):
        buffer = resource.allocate("float32", self.lanes(compute_length))

        def visit(stage, tile, aligned, offset):
            if stage is self.stage:
                source = params.ptr.tile(self.corner(tile, offset), self.shape(tile, aligned))
                vec.copy_gm_to_ub(buffer, source, self.pitch(tile, aligned))
            return buffer

        return visit


@attrs.frozen
class Store(VisitorImpl):
    corner: object = lambda tile, offset: offset
    stage: VisitStage = STORE

    element_output = "float32"
    Arguments = Pointer

    def get_output_spec(self, problem_shape):
        return TensorSpec((problem_shape.m, problem_shape.n), "float32")

    def get_callbacks(self, resource, compute_length, params):
        def visit(stage, tile, aligned, offset, source):
            if stage is self.stage:
                target = params.ptr.tile(self.corner(tile, offset), tile.shape)
                vec.copy_ub_to_gm(target, source, aligned[1])
            return source

        return visit


@attrs.frozen
class Product(VisitorImpl):
    target: object = lambda own, a: own
    closes: bool = True
    spare: int = 0

    element_output = "float32"

    def get_callbacks(self, resource, compute_length, params):
        own, *_ = (resource.allocate("float32", compute_length) for _ in range(1 + self.spare))

        def visit(stage, tile, aligned, offset, a, b):
            if stage is COMPUTE:
                vec.mul(self.target(own, a), a, b, compute_length)
                if self.closes:
                    vec.pipe_barrier()
            return own

        return visit


@attrs.frozen
class Spill(VisitorImpl):
    """Keeps the first element of the latest tile in a workspace slot for each vector core."""

    slots: object = lambda cores: cores
    asked: object = lambda cores: 4 * cores
    slot: object = lambda tile: tile.vector_core

    element_output = "float32"

    def get_workspace_size(self, problem_shape, args):
        return self.asked(problem_shape.vector_cores)

    def to_underlying_arguments(self, problem_shape, args, workspace):
        return workspace.view("float32", (self.slots(problem_shape.vector_cores),))

    def get_callbacks(self, resource, compute_length, params):
        def visit(stage, tile, aligned, offset, source):
            if stage is STORE:
                atomic = None if self.slot(tile) != tile.vector_core else "max"
                vec.copy_ub_to_gm(
                    params.tile((0, self.slot(tile)), (1, 1)), source, 1, atomic=atomic
                )
            return source

        return visit


def failure(node, reference=None, **options):
    with pytest.raises(AssertionError) as caught:
        check_node(node, reference, **options)
    return caught.value


def block_corner(tile, offset):
    return offset[0] - tile.vector_core % 2 * min(tile.rows, offset[0]), offset[1]


@pytest.mark.parametrize(
    ("node", "reference"),
    [(Load(), same), (Store(), same), (Product(), np.multiply), (Spill(), same)],
)
def test_the_usual_nodes_take_one_line(node, reference):
    assert check_node(node, reference).notes == ()
    assert "agrees with itself in 13" in str(check_node(node, arch="AtlasA2"))


FAULTS = [
    (Store(stage=COMPUTE), "N1", "belongs in STORE"),
    (Store(stage=None), "N1", "never calls vec.copy_ub_to_gm"),
    (Load(stage=COMPUTE), "N1", "belongs in LOAD"),
    (Load(corner=lambda tile, at: (0, 0)), "N3", "right on the first tile only"),
    (Store(corner=lambda tile, at: (0, 0)), "N3", "right on the first tile only"),
    (Load(corner=lambda tile, at: (0, at[1])), "N3", "whole tensor"),
    (Load(corner=block_corner), "sub-block", "misses the sub-block offset"),
    (Store(corner=block_corner), "sub-block", "misses the sub-block offset"),
    (Load(pitch=lambda tile, aligned: tile.cols), "pitch", "aligned_shape[1] lanes apart"),
    (Load(shape=lambda tile, aligned: aligned), "N3", "lies outside"),
    (Load(lanes=lambda length: 32), "N4", "did not claim"),
    (Load(lanes=lambda length: 8192), "N4", "at every compute_length"),
    (Load(lanes=lambda length: 1000 * length), "N4", "bytes of UB"),
    (Load(element_output="int32"), "type", "converts nothing"),
    (Product(target=lambda own, a: a), "N4", "write UB that it did not claim"),
    (Product(target=lambda own, a: LocalTensor(own.dtype, 2**17, own.size)), "N4", "not claim"),
    (Product(spare=1), "N4", "never touches buffer 2"),
    (Product(closes=False), "barrier", "vec.pipe_barrier()"),
    (Spill(asked=lambda cores: 8), "workspace", "Workspace overrun"),
    (Spill(slots=lambda cores: 2), "workspace", "Workspace overrun"),
    (Spill(slot=lambda tile: tile.vector_core % 2), "workspace", "Race on the workspace"),
]


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize(("node", "rule", "words"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_fault_is_named_with_or_without_a_reference(node, rule, words, has_reference):
    reference = np.multiply if isinstance(node, Product) else same
    error = failure(node, reference if has_reference else None)
    assert (error.rule, words in str(error)) == (rule, True), str(error)
    assert error.line is None or error.line.filename == __file__


def test_a_wrong_output_type():
    error = failure(Load(element_output="half"), arguments=lambda m, n: TensorSpec((m, n), "f32"))
    assert error.rule == "output"
    assert "returns a float32 buffer, but its element_output is float16" in str(error)


def test_wrong_values_and_a_buffer_never_written():
    error = failure(Product(), lambda a, b: 1.001 * a * b)
    assert (error.rule, error.shape) == ("values", (1, 96))
    assert "vec.mul" in error.line.text
    check_node(Product(), lambda a, b: 1.001 * a * b, tolerance=0.01)
    assert "only NaN" in str(failure(Load(stage=None)))


def test_n2_a_node_that_loads_and_stores():
    class Both(Load):
        def get_workspace_size(self, problem_shape, args):
            return 4

        def to_underlying_arguments(self, problem_shape, args, workspace):
            return args, workspace.view("float32", (1,))

        def get_callbacks(self, resource, compute_length, params):
            load = Load.get_callbacks(self, resource, compute_length, params and params[0])
            copy = resource.allocate("float32", compute_length)

            def visit(stage, *place):
                loaded = load(stage, *place)
                if stage is COMPUTE:
                    vec.copy(copy, loaded, compute_length)
                if stage is STORE:
                    vec.copy_ub_to_gm(params[1].tile((0, 0), (1, 1)), copy, 1, atomic="sum")
                return loaded

            return visit

    assert failure(Both(), same).rule == "N2"


class Windowed(Load):
    class Arguments(NamedTuple):
        ptr: GlobalTensor
        label: object = None


def test_arguments_come_in_any_form_and_reach_the_reference():
    def wide(m, n):
        return TensorSpec((m, n + 5), "float32")

    check_node(Load(), lambda x: x[:, :-5], arguments=wide)
    check_node(Windowed(), lambda x, cut: x[:, :-cut], arguments=lambda m, n: (wide(m, n), 5))
    check_node(Load(), lambda x, shape: x[:, : shape[1]], arguments=wide)
    check_node(Load(), lambda ptr: ptr, arguments=lambda m, n: {"ptr": np.ones((m, n), "f4")})


def test_n6_arguments_that_no_brace_list_can_spell():
    error = failure(Windowed(), arguments=lambda m, n: (TensorSpec((m, n), "f32"), print))
    assert error.rule == "N6"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node": Load}, "instance of a VisitorImpl"),
        ({"arguments": np.ones(3)}, "arguments must be a function"),
        ({"reference": lambda x: np.ones(5)}, r"gives shape \(5,\)"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        check_node(**{"node": Load(), **options})


@pytest.mark.parametrize(
    ("lanes", "words"),
    [(lambda _: 1024, "at every compute_length"), (lambda length: 4 * length, "second half")],
)
def test_a_buffer_that_merely_happens_to_suffice_breaks_n4(lanes, words):
    with pytest.raises(AssertionError, match=rf"\[N4\].*{words}"):
        check_node(Load(lanes=lanes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": lambda: 1}, "reference must take 1 argument"),
        ({"arguments": lambda shape: 1}, "arguments must take 2 arguments"),
        ({"domain": (0, np.inf)}, "must be finite"),
    ],
)
def test_functions_and_limits_that_cannot_be_used(options, message):
    with pytest.raises(ArgumentError, match=message):
        check_node(Load(), **options)


def test_a_compute_node_takes_values_for_its_scalars():
    node = nodes.VisitorCompute(ops.Muls(Scalar("alpha")), "float32")
    check_node(node, lambda x, alpha: alpha * x, scalars={"alpha": 0.5})
    with pytest.raises(AssertionError, match="values"):
        check_node(node, lambda x: 0.25 * x, scalars={"alpha": 0.5})
    with pytest.raises(ArgumentError, match="a value for each Scalar"):
        check_node(node)


@attrs.frozen
class Steps(VisitorImpl):
    """Multiplies by `scale`, and then adds and takes away `detour`."""

    element_output: str
    scale: float = 1
    detour: float = 0

    def get_callbacks(self, resource, compute_length, params):
        own = resource.allocate(self.element_output, compute_length)

        def visit(stage, tile, aligned, offset, x):
            if stage is COMPUTE:
                vec.muls(own, x, self.scale, compute_length)
                for addend in (self.detour, -self.detour):
                    vec.pipe_barrier()
                    vec.adds(own, own, addend, compute_length)
                vec.pipe_barrier()
            return own

        return visit


@attrs.frozen
class Detour(ops.ComputeFn):
    def __call__(self, dst, compute_length, x):
        vec.adds(dst, x, 1, compute_length)
        vec.pipe_barrier()
        vec.adds(dst, dst, -1, compute_length)


@pytest.mark.parametrize(
    ("node", "reference", "rule"),
    [
        (Steps("float16", detour=10), same, "precision"),
        (Steps("float32", detour=10_000), same, "precision"),
        (Steps("float16", scale=0), lambda x: x / 2048, "values"),
        (nodes.VisitorCompute(Detour(), "float32"), same, "precision"),
    ],
)
def test_a_node_that_loses_digits_or_small_results_fails(node, reference, rule):
    with pytest.raises(AssertionError) as caught:
        check_node(node, reference)
    assert caught.value.rule == rule


def test_a_node_with_small_results_passes():
    assert check_node(Steps("float16", scale=0.001), lambda x: x / 1000).has_reference
