"""The rules of each instruction bind ops, nodes, folding, UB plans and element-wise operators."""

import math

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, TensorSpec, fn
from catlass_py.broadcast import ASCENDC, Elementwise, Step
from catlass_py.device import vec
from catlass_py.epilogue import (
    ComputeFn,
    Scalar,
    TreeVisitor,
    VisitorCompute,
    VisitorImpl,
    VisitStage,
    ops,
    plan_ub,
)
from catlass_py.errors import (
    BudgetError,
    GraphError,
    HazardWarning,
    ScheduleError,
    UnsupportedError,
)
from catlass_py.testing import check_compute_fn, check_node
from tests.epilogue.tracing.running import nodes_of, on_both_chips
from tests.graphs import acc, aux, compute, on_every_path, operands, store

A, B, PRODUCT = operands(34, 70, 8)
KIB = 1024


def issue(steps, buffers, count):
    """Steps such as ("muls", "d", "a", 2), in which a letter is a buffer."""
    for name, *arguments in steps:
        getattr(vec, name)(*(buffers.get(each, each) for each in arguments), count)
        vec.pipe_barrier()


@attrs.frozen
class Op(ComputeFn):
    steps: tuple

    def __call__(self, dst, compute_length, *inputs):
        issue(self.steps, dict(zip("dabc", (dst, *inputs), strict=False)), compute_length)


def op(*steps):
    return type("Mine", (ComputeFn,), {"__call__": lambda _, *args: Op(steps)(*args)})()


class Node(VisitorImpl):
    """Returns its buffer d. It also has the buffer m, and d32, which starts at lane 32 of d."""

    element_output = "float32"

    def __init__(self, *steps, reserved=(), count=None):
        self.steps, self.reserved, self.count = steps, reserved, count

    def get_callbacks(self, resource, compute_length, params):
        d, m = (resource.allocate("float32", compute_length) for _ in "dm")
        for function in self.reserved:
            resource.reserve(function, "float32")

        def visit(stage, tile, aligned_shape, global_offset, a):
            if stage is VisitStage.COMPUTE:
                buffers = {"d": d, "m": m, "a": a, "d32": d[32:]}
                issue(self.steps, buffers, self.count or compute_length)
            return d

        return visit


def run_node(node, **options):
    return Gemm(store(TreeVisitor(node, acc())), **options)(A, B)


NEGATE = ("muls", "d", "a", -1)
POSITIVE = ("compare", "d", "a", 0, "gt")
RAMP = ("compare", "m", "a", 0, "gt"), ("select", "d", "m", "a", 0)
FORBIDDEN = [
    *(
        ((NEGATE, (name, "d", "d")), "overlap")
        for name in ("silu", "sigmoid", "tanh", "erf", "copy")
    ),
    ((NEGATE, ("compare", "d", "a", "d", "lt")), "overlap"),
    ((POSITIVE, ("select", "d", "d", "a", 0)), "overlap"),
    ((POSITIVE, ("mul", "d", "d", "a")), "mask"),
    ((("select", "d", "a", "a", 0),), "mask"),
]


@pytest.mark.parametrize(("steps", "rule"), FORBIDDEN)
def test_an_op_and_a_node_are_held_to_the_same_rules(steps, rule):
    with pytest.raises(AssertionError) as failed:
        check_compute_fn(op(*steps), np.negative, dtypes="float32")
    assert failed.value.rule == rule
    for run in (
        lambda: Gemm(store(compute(op(*steps), acc()))).plan(A, B),
        lambda: Elementwise(lambda x: fn.call(op(*steps), x))(A),
        lambda: run_node(Node(*steps), compute_length=64),
    ):
        with pytest.raises(GraphError) as refused:
            run()
        assert refused.value.rule == rule


def test_a_mask_goes_from_a_compare_to_a_select_and_nowhere_else():
    mask, choose = compute(op(POSITIVE), acc()), op(("select", "d", "a", "b", 0))
    chosen = Gemm(store(compute(choose, mask, acc())))(A, B)
    assert np.array_equal(chosen, np.maximum(PRODUCT, 0))
    for run, words in (
        (lambda: Gemm(store(mask))(A, B), "AuxStore.*a mask as values"),
        (lambda: Gemm(store(compute(ops.Abs(), mask)))(A, B), "Abs.*a mask as values"),
        (lambda: Gemm(store(compute(choose, acc(), acc())))(A, B), "a buffer of values"),
        (lambda: Elementwise(lambda x: fn.call(op(POSITIVE), x))(A), "store to out takes a mask"),
        (lambda: run_node(Node(POSITIVE), compute_length=64), "AuxStore.*a mask as values"),
    ):
        with pytest.raises(GraphError, match=words):
            run()


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (Node(NEGATE, ("abs", "d32", "d"), count=64), "overlaps a source in part"),
        (Node(*RAMP, count=96), "multiple of 64, such as 128"),
        (Node(("copy", "d", "a"), count=12), "multiple of 8, such as 16"),
    ],
)
def test_a_node_minds_its_counts_and_its_slices(node, words):
    with pytest.raises(GraphError, match=words):
        run_node(node)


@pytest.mark.parametrize(
    ("steps", "length", "function", "expected"),
    [
        (RAMP, 96, "compare", np.maximum(PRODUCT, 0)),
        (RAMP, 8192, "select", np.maximum(PRODUCT, 0)),
        ((("tanh", "d", "a"),), None, "tanh", np.tanh(PRODUCT)),
    ],
)
def test_a_node_reserves_what_its_instructions_need(steps, length, function, expected):
    with pytest.warns(HazardWarning, match=f'resource.reserve\\("{function}", "float32"\\)'):
        assert np.allclose(run_node(Node(*steps), arch=AtlasA2, compute_length=length), expected)
    declared = Node(*steps, reserved=[step[0] for step in steps])
    assert np.allclose(run_node(declared, arch=AtlasA2), expected)


def test_check_node_asks_for_the_reservation():
    def ramp(x):
        return np.maximum(x, 0)

    check_node(Node(*RAMP, reserved=["compare", "select"]), ramp, arch=AtlasA2)
    with pytest.raises(AssertionError, match=r"resource\.reserve"):
        check_node(Node(*RAMP), ramp, arch=AtlasA2)


def switch(src):
    match src:
        case 0:
            return True


@pytest.mark.parametrize(
    "question",
    [
        lambda src, dst: src == 0,
        lambda src, dst: src != 0.0,
        lambda src, dst: src[0] == 1,
        lambda src, dst: src == dst,
        lambda src, dst: np.float32(0) == src,
        lambda src, dst: src in (0, 1),
        lambda src, dst: 0 in src,
        lambda src, dst: switch(src),
        lambda src, dst: not src,
        lambda src, dst: int(src),
        lambda src, dst: src % 2,
        lambda src, dst: math.isnan(src),
        lambda src, dst: np.any(src),
        lambda src, dst: np.array_equal(src, 0),
    ],
)
def test_nothing_branches_on_a_buffer(question):
    class Curious(ComputeFn):
        def __call__(self, dst, compute_length, src):
            (vec.abs if question(src, dst) else vec.relu)(dst, src, compute_length)

    class CuriousNode(VisitorImpl):
        element_output = "float32"

        def get_callbacks(self, resource, compute_length, params):
            own = resource.allocate("float32", compute_length)
            return lambda *args: own if question(args[-1], own) else args[-1]

    for run in (lambda: Curious().apply(A), lambda: run_node(CuriousNode())):
        with pytest.raises(GraphError, match="holds no data"):
            run()


def test_an_op_cannot_look_a_buffer_up_but_a_node_can():
    class Lookup(ComputeFn):
        def __call__(self, dst, compute_length, src):
            vec.muls(dst, src, {0: 1}.get(src, 2), compute_length)

    class Tabled(VisitorImpl):
        element_output = "float32"

        def get_callbacks(self, resource, compute_length, params):
            seen = {}
            return lambda *args: seen.setdefault(args[-1][:], args[-1])

    with pytest.raises(GraphError, match="holds no data"):
        Lookup().apply(A)
    doubled = store(compute(ops.Muls(2), TreeVisitor(Tabled(), acc())))
    assert np.array_equal(Gemm(doubled)(A, B), 2 * PRODUCT)


def test_a_visit_cannot_branch_on_gm():
    class Gate(VisitorImpl):
        element_output = "float32"

        def get_callbacks(self, resource, compute_length, params):
            return lambda _, tile, *rest: rest[-1] if tile.accumulators[0][0][0] == 0 else None

    with pytest.raises(GraphError, match="tensor in GM"):
        run_node(Gate())


@on_both_chips
def test_folding_starts_a_new_buffer_where_it_must(arch):
    def steps(function):
        return nodes_of(lambda acc: function(acc + 1) * 2, arch=arch)[1:-1]

    assert steps(fn.silu) == ["Adds(1)", "Silu -> Muls(2)"]
    assert steps(fn.tanh) == ["Adds(1)", "Tanh -> Muls(2)"]
    assert steps(fn.gelu)[-1] == "Erf -> Adds(1) -> Muls(0.5) -> Mul -> Muls(2)"
    assert steps(np.floor) == ["Adds(1) -> ToWhole(floor) -> Muls(2)"]


def areas(plan):
    return [(area.kind, area.offset, area.nbytes) for area in plan.areas]


@pytest.mark.parametrize(
    ("name", "dtype", "vectors"),
    [
        ("sigmoid", "f32", 1),
        ("tanh", "f32", 1),
        ("tanh", "f16", 4),
        ("erf", "f32", 3),
        ("erf", "f16", 8),
    ],
)
def test_scratch_serves_one_pass_and_shrinks_for_a_given_length(name, dtype, vectors):
    visitor = store(compute(op((name, "d", "a")), aux(dtype=dtype), dtype=dtype), dtype)
    size = int(dtype[1:]) // 8
    plan = plan_ub(visitor, arch=AtlasA2)
    lanes, top = plan.compute_length, 192 * KIB
    assert lanes == top // ((4 + vectors) * size) // 32 * 32
    assert areas(plan) == [("scratch", top - vectors * size * lanes, vectors * size * lanes)]
    assert f"scratch for {name.title()}" in str(plan)

    most = (top - 256 * vectors) // (4 * size) // 32 * 32
    tight = plan_ub(visitor, arch=AtlasA2, compute_length=most)
    assert areas(tight) == [("scratch", tight.end, top - tight.end)]
    with pytest.raises(BudgetError, match=f"{256 * vectors} of them scratch.*fits is {most}"):
        plan_ub(visitor, arch=AtlasA2, compute_length=most + 32)
    # The 950 only asserts that Sigmoid and Erf were given some.
    assert [area.nbytes for area in plan_ub(visitor).areas] == [256] * (name != "tanh")


def gate(acc):
    return fn.where(acc > 0, fn.tanh(acc), 0.5)


def test_select_keeps_the_end_of_ub_on_a2_only():
    ub = Gemm(gate, arch=AtlasA2).plan(A, B).ub
    (_, scratch, nbytes), reserved = areas(ub)
    assert reserved == ("reserved", 188416, 8 * KIB)
    assert ub.end <= scratch == 188416 - nbytes
    assert areas(Gemm(gate).plan(A, B).ub) == []


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 64), ("float16", 128)])
def test_compare_rounds_the_compute_length(dtype, lanes):
    def ramp(acc):
        x = acc.astype(dtype)
        return fn.where(x > 0, x, 0)

    def planned(length):
        return Gemm(ramp, compute_length=length).plan(A, B)

    most = planned(None).ub.compute_length
    assert most % lanes == 0
    assert not planned(most).findings
    for asked, length in ((32, lanes), (lanes + 32, 2 * lanes), (most + 32, most)):
        assert f"compute_length is {length}, not {asked}" in str(planned(asked))
    with pytest.raises(BudgetError, match=f"fits is {most}"):
        planned(most + lanes)
    checked = Gemm(ramp, compute_length=96, mode="checked")(A, B)
    assert np.array_equal(checked, np.maximum(PRODUCT, 0))


@attrs.frozen
class Squash(ComputeFn):
    gain: float

    def __call__(self, dst, compute_length, src):
        (vec.tanh if self.gain < 0 else vec.abs)(dst, src, compute_length)


def test_the_scratch_follows_the_scalars_of_the_call():
    gemm = Gemm(store(compute(Squash(Scalar("gain")), acc())), arch=AtlasA2)
    assert [len(gemm.plan(A, B, gain=gain).ub.areas) for gain in (1, -1, 1)] == [0, 1, 0]


@on_every_path
def test_not_equal_on_a2_goes_through_equal(path):
    def tests(acc):
        x = acc / acc * acc
        return fn.where(x != 1, 2, acc), np.isnan(x), fn.where(x, 3, acc), np.logical_xor(x, acc)

    gemm = Gemm(tests, arch=AtlasA2, **path)
    assert "Compare(ne" not in str(gemm.plan(A, B))
    with np.errstate(invalid="ignore"):
        x = PRODUCT / PRODUCT * PRODUCT
    expected = np.where(x != 1, 2, 1), np.isnan(x), np.where(x, 3, 0), np.isnan(x)
    assert np.isnan(x).any()
    assert np.array_equal(gemm(A, B), expected)


def test_ones_own_not_equal_warns_on_a2():
    differs, choose = op(("compare", "d", "a", 1, "ne")), op(("select", "d", "a", "b", 0))
    graph = store(compute(choose, compute(differs, acc()), acc()))
    node = Node(("compare", "m", "a", 1, "ne"), RAMP[1], reserved=["compare", "select"])
    for run in (
        lambda arch: Gemm(graph, arch=arch)(A, B),
        lambda arch: run_node(node, arch=arch),
        lambda arch: Elementwise(lambda x: fn.call(choose, fn.call(differs, x), x), arch=arch)(A),
    ):
        run(Ascend950)
        with pytest.warns(HazardWarning, match="for a NaN is true here and false on AtlasA2"):
            run(AtlasA2)
    with pytest.raises(AssertionError, match="Compare with 'eq'"):
        check_compute_fn(differs, lambda x: x != 1, dtypes="float32", arch=AtlasA2)


@pytest.mark.parametrize("name", ["rsqrt", "reciprocal"])
def test_a_rough_instruction_is_noted(name):
    rough = op((name, "d", "a"))
    reference = {"rsqrt": lambda x: x**-0.5, "reciprocal": np.reciprocal}[name]
    for arch in (AtlasA2, Ascend950):
        plan = Gemm(store(compute(rough, acc())), arch=arch).plan(A, B)
        report = check_compute_fn(rough, reference, dtypes="float16", arch=arch)
        design = Elementwise(lambda x: fn.call(rough, x), arch=arch).plan(A)
        for text in (str(plan), plan.to_cpp(), str(report), str(design)):
            assert ("is an estimate" in text) == (arch is AtlasA2)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rsqrt_on_a2_is_a_root_and_a_division_with_the_same_bits(dtype):
    def roots(acc):
        x = (abs(acc) + 0.3).astype(dtype)
        return fn.rsqrt(x) + x**-0.5

    assert "Rsqrt" not in str(Gemm(roots, arch=AtlasA2).plan(A, B))
    assert np.array_equal(Gemm(roots, arch=AtlasA2)(A, B), Gemm(roots)(A, B))


@on_every_path
@pytest.mark.parametrize("dtype", ["int32", "int16", "int8", "bfloat16"])
def test_the_950_compares_and_selects_every_type(dtype, path):
    x = np.resize(np.array([-128, -1, 0, 1, 127], dtype), PRODUCT.shape)
    y = x[::-1, ::-1] if dtype != "int32" else x * 2**24 + 1
    x = x if dtype != "int32" else x * 2**24 + np.arange(70, dtype=dtype) % 3
    choose = op(("duplicate", "d", 7), ("select", "d", "a", "b", "d"))
    mask = compute(
        op(("compare", "d", "a", "b", "lt")), aux("x", dtype), aux("y", dtype), dtype=dtype
    )
    graph = store(compute(choose, mask, aux("x", dtype), dtype=dtype), dtype)
    assert np.array_equal(
        Gemm(graph, **path)(A, B, x=x, y=y), np.where(x < y, x, np.full_like(x, 7))
    )
    with pytest.raises(UnsupportedError, match=f"Compare .lt. on {dtype}, which AtlasA2 lacks"):
        Gemm(graph, arch=AtlasA2)(A, B, x=x, y=y)


def test_integers_are_filled_and_selected_directly():
    a = TensorSpec((4, 4), "int8")
    graph = Gemm(lambda acc: fn.where(acc > 2**24, acc, np.ones_like(acc))).plan(a, a).graph
    steps = [str(node) for node in graph.nodes if isinstance(node, VisitorCompute)]
    assert steps == ["Compare(gt 16777216)", "Fill(1) -> Select"]
    x = np.int8([-3, 4])
    assert Elementwise(lambda x: fn.where(x < 2**40, x, 0))(x).tolist() == [-3, 4]


@on_every_path
def test_an_op_rounds_to_whole_numbers(path):
    graph = store(compute(op(("muls", "d", "a", 0.25), ("cast", "d", "d", "ceil")), acc()))
    assert np.array_equal(Gemm(graph, **path)(A, B), np.ceil(PRODUCT / 4))
    assert "turns -0 into +0" in str(Gemm(graph, arch=AtlasA2).plan(A, B))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2.0**-22), ("float16", 2.0**-9)])
def test_the_gelu_op_is_near_float64_everywhere(dtype, error):
    x = np.concatenate(
        [np.linspace(0, 12, 50_000), np.geomspace(1e-7, np.finfo(dtype).max / 2, 5000)]
    )
    x = np.concatenate([x, -x]).astype(dtype)
    wide = x.astype("float64")
    exact = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    allowed = error * np.maximum(np.abs(exact), 0.25)
    assert (np.abs(ops.Gelu().apply(x) - exact) <= allowed).all()


def test_an_element_wise_design_leaves_the_same_room():
    x = TensorSpec((1 << 20,), "float32")
    plan = Elementwise(gate, arch=AtlasA2).plan(x)
    size, lanes = plan.tiling.per_buf_bytes, plan.tiling.per_buf_elems
    assert size % 256 == 0
    assert 0 <= 184 * KIB - plan.live_buffers * size - 4 * lanes < 256 * (plan.live_buffers + 1)
    assert "8192 bytes from 188416 on are reserved for Select" in str(plan)
    tiny = Elementwise(gate, arch=attrs.evolve(AtlasA2, ub_size=4 * KIB)).plan(x)
    assert "cannot run on a device" in str(tiny)


def test_only_a_narrowing_cast_runs_in_place():
    profile = attrs.evolve(ASCENDC, convert_inplace=True)
    steps = [
        Step("load", writes={"x": 0}, waits="MTE3_MTE2"),
        Step("compute", {"x": 0}, {"t0": 0}, "MTE2_V"),
        Step("store", {"t0": 0}, waits="V_MTE3"),
    ]

    def plan(source, target, **options):
        operator = Elementwise(lambda x: x.astype(target), profile=profile, **options)
        return operator.plan(TensorSpec(64, source))

    assert plan("float32", "float16", steps=steps).live_buffers == 1
    assert plan("float16", "float32").live_buffers == 2
    with pytest.raises(ScheduleError, match="does not widen"):
        plan("float16", "float32", steps=steps)
