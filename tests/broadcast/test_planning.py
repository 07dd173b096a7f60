import json
import random

import attrs
import numpy as np
import pytest

from catlass_py import TensorSpec, fn
from catlass_py.broadcast import ASCENDC, DSL, Elementwise
from catlass_py.broadcast.buffers import Buffers
from catlass_py.broadcast.ordering import Orderer
from catlass_py.errors import BudgetError, ScheduleError
from tests.broadcast.samples import adam, assert_same_bits, chip, randoms, specs

UNCHAINED = {"reg_chain_fusion": False}


def plan(function, inputs, *, most=None, ub_size=262144, **predicates):
    profile = attrs.evolve(ASCENDC, **predicates)
    options = {"arch": chip(ub_size), "cores": 24, "max_live_buffers": most}
    return Elementwise(function, profile=profile, **options).plan(*inputs)


def forms(plan):
    return [step["form"] for step in plan.to_dict()["steps"] if step["kind"] == "compute"]


def sum_of_four(a, b, c, e):
    return a + b + c + e


def test_adam_traced_gives_the_design_guides_tiling():
    design = plan(adam, specs(10, (256, 128, 64)))
    tiling = design.tiling
    assert design.live_buffers == design.unfused_buffers == 5
    assert (tiling.per_buf_bytes, tiling.per_buf_elems, tiling.total_tiles) == (52416, 13104, 256)
    assert (tiling.main_core_num, tiling.main_tiles) == (16, 11)
    assert forms(design).count("MulAddDst") == 2
    (note,) = design.findings
    assert "rounds twice" in note.message
    assert "unconfirmed" in note.message


def test_adam_takes_four_buffers_when_outputs_leave_early():
    assert plan(adam, specs(10), most=4).live_buffers == 4
    with pytest.raises(ScheduleError, match="takes 4 live buffers, but max_live_buffers is 3"):
        plan(adam, specs(10), most=3)


def test_the_occupancies_of_the_design_guides_order():
    flow = plan(adam, specs(10))._flow
    order = ["t1", "t5", "t6", "t2", "t3", "t7", "t8", "t9", "t10", "t11"]
    drafts = [x for block in Orderer(flow, ASCENDC).blocks(order) for x in block.drafts]
    drafts.sort(key=lambda draft: draft.kind == "store")
    counts = zip(drafts, Buffers(flow, ASCENDC).occupancies(drafts), strict=True)
    assert [n for draft, n in counts if draft.kind == "compute"] == [2, 4, 4, 4, 4, 3, 5, 4, 5, 5]


@pytest.mark.parametrize(
    ("function", "count", "dtype", "buffers"),
    [
        (np.exp, 1, "float32", 2),
        (lambda x: x * 2, 1, "float32", 2),
        (np.add, 2, "float32", 3),
        (lambda x, y, z: x * y + z, 3, "float32", 3),
        (np.add, 2, "float16", 4),
        (np.add, 2, "bfloat16", 4),
        (lambda x: x, 1, "float16", 1),
    ],
)
def test_buffers_of_single_operations(function, count, dtype, buffers):
    design = plan(function, specs(count, dtype=dtype))
    assert design.live_buffers == buffers
    assert design.tiling.per_buf_elems * 4 == design.tiling.per_buf_bytes


@pytest.mark.parametrize(
    ("most", "expected"), [(3, [None] * 3), (4, ["chain", None]), (5, ["chain"]), (None, ["chain"])]
)
def test_a_chain_can_raise_the_count(most, expected):
    design = plan(sum_of_four, specs(4), most=most)
    assert (design.live_buffers, design.unfused_buffers, forms(design)) == (most or 5, 3, expected)


def test_a_chain_can_lower_the_count():
    design = plan(lambda x: np.exp(x) / np.sqrt(x) - x, specs(1))
    assert (design.live_buffers, design.unfused_buffers) == (2, 4)


def test_chains_add_at_most_three_buffers_and_by_default_leave_them_efficient():
    def total(*xs):
        return sum(xs[1:], xs[0])

    assert plan(total, specs(8), most=20).live_buffers == 6
    assert plan(total, specs(8)).live_buffers == 5
    assert plan(total, specs(8), ub_size=192 * 1024).live_buffers == 4


def test_a_value_that_escapes_costs_a_buffer_but_does_not_end_the_chain():
    design = plan(lambda x: (np.exp(x), np.sqrt(np.exp(x))), specs(1))
    assert (forms(design), design.live_buffers) == (["chain"], 3)


@pytest.mark.parametrize(("longest", "steps"), [(7, 2), (3, 3), (9, 1)])
def test_chains_have_a_longest_length(longest, steps):
    def nine(x):
        for _ in range(9):
            x = np.sqrt(x)
        return x

    assert forms(plan(nine, specs(1), fusion_chain_max_len=longest)) == ["chain"] * steps


def test_outputs_that_share_inputs_are_made_side_by_side():
    design = plan(lambda *xs: (fn.minimum(*xs), fn.maximum(*xs)), specs(12), **UNCHAINED)
    assert design.live_buffers == 4


def test_the_hungrier_operand_goes_first():
    design = plan(lambda a, b, c, d, e: np.exp(a) - (b / c - d / e), specs(5), **UNCHAINED)
    assert design.live_buffers == 4


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y, z: x * y + z, ["MulAddDst"]),
        (lambda x, y, z: (x * y + z) / z, ["FusedMulAdd", None]),
        (lambda x, y, z: fn.relu(x * y + z), ["FusedMulAddRelu"]),
        (lambda x, y, z: fn.relu(x + y), ["AddRelu"]),
        (lambda x, y, z: fn.relu(x - y), ["SubRelu"]),
        (lambda x, y, z: (x * y + z) / x / y / z, [None] * 5),
        (lambda x, y, z: (x * y, x * y + z), [None] * 2),
    ],
)
def test_fused_instructions_overwrite_only_what_is_spent(function, expected):
    assert forms(plan(function, specs(3), **UNCHAINED)) == expected
    assert set(forms(plan(function, specs(3), fused_arith=(), **UNCHAINED))) == {None}
    inputs = randoms(9, 9, 9)
    checked = Elementwise(function, mode="checked", profile=attrs.evolve(ASCENDC, **UNCHAINED))
    assert_same_bits(checked(*inputs), Elementwise(function, backend="numpy")(*inputs))


def test_native_float16_halves_the_element_unless_a_value_is_wider():
    halves = specs(2, dtype="float16")
    native = plan(lambda x, y: (x * y).astype("int8"), halves, compute_precision="float16")
    assert forms(native) == ["MulCast"]
    assert native.tiling.per_buf_elems * 2 == native.tiling.per_buf_bytes
    mixed = plan(np.add, [halves[0], *specs(1)], compute_precision="float16").tiling
    assert mixed.per_buf_elems * 4 == mixed.per_buf_bytes


def test_the_cast_predicates_change_the_design():
    halves = specs(2, dtype="float16")
    staged = plan(np.add, halves)
    assert {
        at for x in staged.steps if x.kind != "compute" for at in (x.reads | x.writes).values()
    } == {3}
    assert plan(np.add, halves, convert_inplace=True).live_buffers == 3
    chained = plan(np.add, halves, convert_breaks_chain=False)
    assert (chained.live_buffers, forms(chained)) == (3, ["chain"])


def test_expansion_outside_the_load_costs_one_buffer():
    inputs = [TensorSpec((4, 8), "float32"), TensorSpec((8,), "float32")]
    assert plan(np.add, inputs).live_buffers == 3
    assert plan(np.add, inputs, broadcast_in_transfer=False).live_buffers == 4
    assert plan(np.add, specs(2), broadcast_in_transfer=False).live_buffers == 3


@pytest.mark.parametrize(
    ("predicates", "expected"),
    [
        ({}, ["MTE3_MTE2", "", "MTE2_V", "V_MTE3"]),
        ({"sync_primitive": "mutex"}, ["mutex", "", "mutex", "mutex"]),
        ({"exec_units": ["MTE2", "V"]}, ["V_MTE2", "", "MTE2_V", ""]),
        ({"exec_units": ["V"]}, [""] * 4),
    ],
)
def test_the_units_decide_the_events(predicates, expected):
    assert ["".join(step.waits) for step in plan(np.add, specs(2), **predicates).steps] == expected


def test_a_plan_lists_only_the_unknowns_that_it_relies_on():
    def unknown(function, inputs):
        return set(Elementwise(function, profile=DSL).plan(*inputs).unknown)

    always = {"align_granularity", "compute_precision", "sync_primitive", "exec_units"}
    assert unknown(np.add, specs(2, 8)) == always
    assert unknown(np.add, specs(2, 8, "half")) - always == {
        "convert_breaks_chain",
        "convert_inplace",
    }
    chains = {"reg_chain_fusion", "fusion_chain_max_len"}
    assert unknown(adam, specs(10, 8)) - always == {"fused_arith", *chains}
    assert plan(adam, specs(10)).unknown == ()
    assert "exec_units = " in str(Elementwise(np.add, profile="dsl").plan(*specs(2)))


def test_a_ub_too_small_is_refused():
    with pytest.raises(BudgetError, match="UB is too small: 3 live buffers"):
        plan(np.add, specs(2), ub_size=95)


def test_a_plan_shows_the_buffers_of_each_step():
    design = plan(lambda t0, y: fn.where(t0 > y, t0, 0.0), specs(2), **UNCHAINED)
    rows = [" ".join(line.split()) for line in str(design).splitlines()]
    assert "2 MTE2_V t0@0 y@1 t0_@2 t0_ = Compare(t0, y, gt)" in rows
    assert "Compare works on whole 256 bytes" in design.findings[-1].message
    assert json.loads(json.dumps(design.to_dict()))["steps"][2]["writes"] == {"t0_": 2}


CHOICES = {
    "broadcast_in_transfer": [True, False],
    "reg_chain_fusion": [True, True, False],
    "fused_arith": [ASCENDC.fused_arith, (), ("FusedMulAdd", "AddRelu")],
    "align_granularity": [32, 8, 64],
    "transfer_max_dims": [5, 1, 2],
    "fusion_chain_max_len": [7, 2],
    "convert_breaks_chain": [True, True, False],
    "convert_inplace": [False, True],
    "compute_precision": ["float32", "float16"],
    "sync_primitive": ["events", "events", "mutex"],
    "exec_units": [ASCENDC.exec_units] * 2 + [("V", "MTE3"), ("MTE2", "V")],
}
OPERATIONS = [
    lambda x, y, z: x * y + z,
    lambda x, y, z: x * y + z * x,
    lambda x, y, z: fn.relu(x * y + z),
    lambda x, y, z: fn.relu(x - y),
    lambda x, y, z: fn.minimum(x, y) * 0.5,
    lambda x, y, z: fn.where(x > y, z, 1.0),
    lambda x, y, z: x.astype("float16"),
    lambda x, y, z: x.astype("float32"),
    lambda x, y, z: (x * y).astype("int8"),
]


def random_case(seed):
    draw = random.Random(seed)
    moves = [
        (draw.choice(OPERATIONS), draw.choices(range(3 + made), k=3))
        for made in range(draw.randint(1, 8))
    ]
    returned = [-1, *draw.choices(range(3 + len(moves)), k=draw.randint(0, 3))]

    def function(*values):
        values = list(values)
        for operation, operands in moves:
            values.append(operation(*(values[at] for at in operands)))
        return tuple(values[at] for at in returned)

    types = draw.choices(["float32", "float32", "float16", "bfloat16", "int8"], k=3)
    shapes = [(3, 5, 7), *draw.choices([(3, 5, 7), (5, 1), (3, 1, 7), ()], k=2)]
    inputs = [randoms(x, dtype=t, seed=seed)[0] for x, t in zip(shapes, types, strict=True)]
    predicates = {name: draw.choice(values) for name, values in CHOICES.items()}
    profile = attrs.evolve(ASCENDC, **predicates) if seed % 3 else ASCENDC
    return function, inputs, {"profile": profile, "max_live_buffers": draw.choice([None, 30])}


@pytest.mark.parametrize("seed", range(60))
def test_any_formula_under_any_profile_replays_to_the_bits_of_the_fused_loop(seed):
    function, inputs, options = random_case(seed)
    checked = Elementwise(function, mode="checked", arch=chip(1024), cores=2, **options)
    assert_same_bits(checked(*inputs), Elementwise(function, backend="numpy", **options)(*inputs))
