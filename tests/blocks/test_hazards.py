"""The hazards that CATLASS does not diagnose, and the event protocol."""

import numpy as np
import pytest

from catlass_py import AtlasA2, Gemm, TensorSpec
from catlass_py.blocks.checked.sub_block import SubBlock
from catlass_py.device import vec
from catlass_py.device.ordering import Flag
from catlass_py.epilogue import (
    TopologicalVisitor,
    TreeVisitor,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    ops,
)
from catlass_py.errors import (
    ArgumentError,
    BudgetError,
    DeadlockError,
    GraphError,
    HazardError,
    HazardWarning,
    ScheduleError,
    UnsupportedError,
)
from catlass_py.scheduler import BlockCoord, BlockScheduler, SwatScheduler
from tests.graphs import acc, aux, compute, on_every_path, operands, row, store, whole_numbers

A, B, PRODUCT = operands(64, 64, 8)
X, BIAS = whole_numbers(64, 64), whole_numbers(64)
# Several tiles to a set, and several blocks to a core.
REUSED = {
    "cores": 1,
    "compute_length": 128,
    "scheduler": SwatScheduler.configure(base_m=32, base_n=32),
}
TWO_OPS = store(compute(ops.Relu(), compute(ops.Add(), acc(), aux())))


def codes(plan):
    return [(finding.severity, finding.code) for finding in plan.findings]


@on_every_path
@pytest.mark.parametrize(
    ("visitor", "inputs", "expected"),
    [
        (store(acc()), {}, PRODUCT),
        (store(aux()), {"x": X}, X),
        (store(row()), {"bias": BIAS}, BIAS),
    ],
)
def test_h1_storing_a_loaded_buffer_warns_and_is_right(visitor, inputs, expected, path):
    with pytest.warns(HazardWarning, match="H1") as caught:
        result = Gemm(visitor, **REUSED, **path)(A, B, **inputs)
    assert [warning.filename for warning in caught] == [__file__]
    assert (result == expected).all()


def test_h1_reaches_through_other_stores():
    with pytest.warns(HazardWarning):
        assert codes(Gemm(store(store(acc()))).plan(A, B)) == [("warning", "H1")] * 2


@on_every_path
def test_h2_storing_the_resident_accumulator_warns_and_is_right(path):
    with pytest.warns(HazardWarning, match="H2"):
        assert (Gemm(store(acc()), acc_in_ub=True, **REUSED, **path)(A, B) == PRODUCT).all()


@pytest.mark.filterwarnings("ignore::catlass_py.errors.HazardWarning")
@pytest.mark.parametrize(
    ("visitor", "options", "inputs", "pipes"),
    [
        (store(acc()), {}, {}, ("MTE3", "MTE2")),
        (store(acc()), {"acc_in_ub": True}, {}, ("MTE3", "FIX")),
        (store(compute(ops.Add(), acc(), row())), {}, {"bias": BIAS}, ("V", "V")),
    ],
    ids=["H1", "H2", "H3"],
)
def test_the_ordering_checker_sees_what_planning_predicts(
    visitor, options, inputs, pipes, monkeypatch
):
    races = []
    monkeypatch.setattr(SubBlock, "_judge", lambda _, race: races.append(race))
    Gemm(visitor, mode="checked", **REUSED, **options)(A, B, **inputs)
    assert {(r.first.operation.pipe.name, r.second.operation.pipe.name) for r in races} == {pipes}


@on_every_path
@pytest.mark.parametrize("acc_in_ub", [False, True])
def test_no_epilogue_has_no_hazard(path, acc_in_ub):
    gemm = Gemm(acc_in_ub=acc_in_ub, **REUSED, **path)
    assert (gemm(A, B) == PRODUCT).all()
    assert gemm.plan(A, B).findings == ()


def test_h3_is_a_note_unless_another_op_supplies_the_barrier():
    direct = store(compute(ops.Add(), acc(), row()))
    assert codes(Gemm(direct).plan(A, B, bias=BIAS)) == [("note", "H3")]
    cured = store(compute(ops.Add(), row(), compute(ops.Relu(), acc())))
    assert codes(Gemm(cured).plan(A, B, bias=BIAS)) == []


@pytest.mark.parametrize("acc_in_ub", [False, True])
def test_h4_dead_lanes_are_silent_and_never_stored(acc_in_ub):
    a, b, product = operands(255, 250, 3)
    visitor = store(compute(ops.Ln(), compute(ops.Adds(100), acc())))
    scheduler = SwatScheduler.configure(base_m=256, base_n=256)
    with np.errstate(all="raise"):
        result = Gemm(visitor, mode="checked", acc_in_ub=acc_in_ub, scheduler=scheduler)(a, b)
    np.testing.assert_allclose(result, np.log(product + 100), rtol=1e-6)


def test_h5_half_a_block_must_fit_its_area():
    scheduler = SwatScheduler.configure(base_m=272, base_n=240, l1_k=64, l0_k=16)
    specs = TensorSpec((544, 64), "f32"), TensorSpec((64, 480), "f32")
    Gemm(scheduler=scheduler).plan(*specs)
    with pytest.raises(BudgetError, match="needs 139264 bytes of UB accumulator area"):
        Gemm(scheduler=scheduler, acc_in_ub=True).plan(*specs)


@pytest.mark.parametrize(("stored", "loaded"), [("int8", "float32"), ("float32", "float16")])
def test_h6_the_type_of_c_is_compared_with_the_matmuls(stored, loaded):
    visitor = store(compute(ops.Relu(), acc(loaded), dtype=loaded), loaded)
    with pytest.raises(GraphError, match=f"{stored} operands accumulate in"):
        Gemm(visitor, acc_in_ub=True)(A.astype(stored), B.astype(stored))


@on_every_path
@pytest.mark.parametrize("acc_in_ub", [False, True])
def test_fixpipe_can_round_c_to_the_operands_type(path, acc_in_ub):
    a, b = np.float16([[2048, 1]]), np.float16([[1], [1]])
    visitor = store(compute(ops.Adds(-2048), acc("f16"), dtype="f16"), "f16")
    assert Gemm(visitor, acc_in_ub=acc_in_ub, **path)(a, b) == 0


def test_h8_an_unreachable_store_is_refused_and_idle_nodes_are_noted():
    relu, out = VisitorCompute(ops.Relu(), "f32"), VisitorAuxStore("f32")
    with pytest.raises(GraphError, match=r"cannot reach node 2 \(AuxStore\)"):
        Gemm(TopologicalVisitor([[], [0], [1], [1]], acc(), relu, out, out))(A, B)
    unreachable = TopologicalVisitor([[], [0], [0], [1]], acc(), relu, relu, out)
    ignored = store(compute(ops.Relu(), TreeVisitor(acc(), compute(ops.Exp(), acc()))))
    for visitor, text in ((unreachable, "never runs"), (ignored, "runs in vain")):
        (finding,) = Gemm(visitor).plan(A, B).findings
        assert (finding.code, text in finding.message) == ("H8", True)


def test_h10_a_graph_must_store_and_layouts_must_match():
    with pytest.raises(GraphError, match="stores nothing"):
        Gemm(compute(ops.Relu(), acc()))(A, B)
    with pytest.raises(ArgumentError, match=r"x must have shape \(64, 64\)"):
        Gemm(TWO_OPS)(A, B, x=X[:63])


@on_every_path
def test_h11_an_output_may_be_exactly_an_input(path):
    x = X.copy()
    assert Gemm(TWO_OPS, **REUSED, **path)(A, B, x=x, out=x) is x
    assert (x == np.maximum(PRODUCT + X, 0)).all()


@on_every_path
@pytest.mark.parametrize("overlap", ["shifted", "transposed", "bias", "a", "b"])
def test_h11_any_other_overlap_with_an_input_is_computed_right(overlap, path):
    memory = whole_numbers(601, 600)
    out = memory[1:]
    given = {"a": whole_numbers(600, 600, seed=1), "b": whole_numbers(600, 600, seed=2)}
    given |= {"x": whole_numbers(600, 600, seed=3), "bias": whole_numbers(600)}
    given |= {
        "shifted": {"x": memory[:-1]},
        "transposed": {"x": out.T},
        "bias": {"bias": out[0]},
    }.get(overlap, {overlap: out})
    a, b = given.pop("a"), given.pop("b")
    expected = a @ b + given["x"] + given["bias"]
    Gemm(store(compute(ops.Add(), acc(), aux(), row())), cores=2, **path)(a, b, out=out, **given)
    assert (out == expected).all()


def test_h11_two_outputs_must_not_overlap():
    memory, gemm = np.zeros((64, 128), np.float32), Gemm(store(store(compute(ops.Relu(), acc()))))
    with pytest.raises(ArgumentError, match=r"out\[0\] and out\[1\] overlap"):
        gemm(A, B, out=(memory[:, :64], memory[:, 63:127]))
    assert not memory.any()
    gemm(A, B, out=(memory[:, :64], memory[:, 64:]))
    assert (memory == np.tile(np.maximum(PRODUCT, 0), 2)).all()


EVENTS = [f"{event} {n}" for event in ("V_MTE2", "MTE2_V", "V_MTE3", "MTE3_V") for n in (0, 1)]
REMOVALS = [(flag, False) for flag in (*EVENTS, "C written")]
REMOVALS += [(flag, True) for flag in (*EVENTS, "C written", "C released")]


@pytest.mark.parametrize(("flag", "acc_in_ub"), REMOVALS)
@pytest.mark.parametrize(("half", "error"), [("wait", HazardError), ("set", DeadlockError)])
def test_taking_out_any_event_is_caught(flag, acc_in_ub, half, error, monkeypatch):
    gemm = Gemm(TWO_OPS, mode="checked", acc_in_ub=acc_in_ub, **REUSED)
    original = getattr(Flag, half)
    monkeypatch.setattr(Flag, half, lambda self, pipe: self.name == flag or original(self, pipe))
    out = np.full((64, 64), 7, np.float32)
    with pytest.raises(error):
        gemm(A, B, x=X, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    "visitor",
    [
        TWO_OPS,
        store(compute(ops.Add(), acc(), TreeVisitor(VisitorCast("f32", "i32"), aux(dtype="i32")))),
    ],
    ids=["compute", "cast"],
)
def test_taking_out_a_closing_barrier_is_caught(visitor, monkeypatch):
    x = X if visitor is TWO_OPS else X.astype(np.int32)
    monkeypatch.setattr(vec, "pipe_barrier", lambda: None)
    with pytest.raises(HazardError, match="Put a barrier on V between them"):
        Gemm(visitor, mode="checked")(A, B, x=x)


class Stutter(BlockScheduler):
    """Every core takes the first cell."""

    issued = False

    def get_tile_num(self):
        return 1

    def get_tile_idx(self):
        first, self.issued = not self.issued, True
        return BlockCoord(0, 0) if first else None


@on_every_path
def test_an_inexact_schedule_is_refused_on_every_path(path):
    gemm = Gemm(scheduler=Stutter.configure(base_m=32, base_n=64), cores=2, **path)
    with pytest.raises(ScheduleError, match=r"(?is)miss.*repeat.*cores 0"):
        gemm(A, B)


@pytest.mark.parametrize(
    ("tile", "memory"),
    [
        ({"base_m": 256, "base_n": 272}, "L0C"),
        ({"l1_k": 256}, "L1"),
        ({"l0_k": 48}, "L0A"),
        ({"base_m": 128, "l0_k": 48}, "L0B"),
    ],
)
def test_the_cubes_capacities(tile, memory):
    full = {"base_m": 256, "base_n": 256, "l1_k": 128, "l0_k": 32}
    spec = TensorSpec((1024, 1024), "float32")
    Gemm(scheduler=SwatScheduler.configure(**full)).plan(spec, spec)
    with pytest.raises(BudgetError) as caught:
        Gemm(scheduler=SwatScheduler.configure(**full | tile)).plan(spec, spec)
    assert caught.value.memory == memory


def test_a_graph_is_held_to_its_chip():
    with pytest.raises(UnsupportedError, match="Sigmoid needs Divs on float32, which AtlasA2"):
        Gemm(store(compute(ops.Sigmoid(), acc())), arch=AtlasA2)(A, B)
    with pytest.raises(UnsupportedError, match="float32 to int8"):
        Gemm(store(TreeVisitor(VisitorCast("int8", "float32"), acc()), "int8"))(A, B)
