import pickle

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, Gemm, TensorSpec, fn, fuse
from catlass_py.blocks import walk_block
from catlass_py.blocks.plan.vector_work import vector_stage_of
from catlass_py.cost.vector_stage import VectorStage
from catlass_py.errors import ArgumentError, BudgetError, ScheduleError, UnsupportedError
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.tuning import estimate
from tests.tuning.samples import Backwards, Forgetful

FP16 = {"dtype": "float16", "arch": "Ascend950"}
A2 = {"dtype": "float16", "arch": "910B3"}
TILE = {"base_m": 256, "base_n": 256}


def test_counts_of_a_small_schedule():
    got = estimate("row_major", (300, 100, 40), cores=4, base_m=128, base_n=128, **FP16)
    assert got.tiles_per_core == (1, 1, 1, 0)
    assert got.macs_per_core == (128 * 100 * 40, 128 * 100 * 40, 44 * 100 * 40, 0)
    assert (got.rounds, got.idle_cores, got.workspace_bytes) == (1, 1, 0)
    assert got.padding_waste == pytest.approx(1 - 300 * 100 * 40 / (304 * 112 * 48))
    assert got.loaded_bytes == (300 + 3 * 100) * 40 * 2
    assert got.gm_bytes == (300 + 100) * 40 * 2
    assert got.l2_hit_rate == pytest.approx(1 / 3)


@pytest.mark.parametrize("scheduler", [*SCHEDULERS, Backwards])
@pytest.mark.parametrize("shape", [(1000, 2300, 3000), (130, 300, 9001)])
def test_every_scheduler_keeps_the_laws_of_the_chip(scheduler, shape):
    got, (m, n, k) = estimate(scheduler, shape, **FP16), shape
    assert sum(got.macs_per_core) == m * n * k
    assert got.gm_bytes == (m + n) * k * 2, "operands that fit L2 come from GM exactly once"
    assert sum(got.breakdown.values()) == pytest.approx(got.time_us)
    assert got.time_us > max(got.macs_per_core) / (4096 * 1650)
    assert got.time_us > got.gm_bytes / 1.6e6
    assert got.time_us > max(max(times) for times in got.busy_us.values())


def test_each_group_loads_its_own_b():
    got = estimate("group_split_m", (900, 512, 256), groups=[300, 0, 500], **FP16)
    assert got.gm_bytes == (800 + 2 * 512) * 256 * 2
    sums = {"groups": [300, 300, 800], "group_list_type": "cumsum"}
    assert estimate("group_split_m", (900, 512, 256), **sums, **FP16) == got


def test_four_bit_operands_bring_their_scales():
    got = estimate("swat", (256, 256, 1024), dtype="float4_e2m1fn", arch="950", **TILE)
    assert got.loaded_bytes == 512 * (512 + 32)


def test_split_k_pays_for_its_workspace_and_still_wins_on_a_deep_problem():
    shape, tile = (128, 256, 16384), {"base_m": 128, "base_n": 256}
    split = estimate("split_k", shape, split_k_factor=8, **tile, **A2)
    assert split.workspace_bytes == 2 * 8 * 128 * 256 * 4
    assert split.breakdown["reduction"] > 0
    assert split.time_us < estimate("identity_swizzle", shape, **tile, **A2).time_us / 3


def test_tile_order_matters_once_the_operands_outgrow_l2():
    options = {"dtype": "float16", "arch": attrs.evolve(Ascend950, l2_size=24 * 2**20), **TILE}
    snake, rows = (estimate(name, (4096, 8192, 2048), **options) for name in ("swat", "row_major"))
    assert snake.loaded_bytes == rows.loaded_bytes
    assert rows.gm_bytes > 2.5 * snake.gm_bytes
    assert (snake.bound, rows.bound) == ("cube", "memory")


def test_short_and_unaligned_runs_load_more_slowly():
    def load(k, layout_b):
        got = estimate("swat", (128, 4096, k), base_m=128, base_n=64, layout_b=layout_b, **A2)
        return got.busy_us["load"][0]

    assert load(4096, "nz") < load(4096, "column") < load(4096, "row") / 1.2
    assert load(4096, "column") < load(4095, "column") / 1.5


@pytest.mark.parametrize(
    ("shape", "options", "bound"),
    [
        ((4096, 4096, 4096), {}, "cube"),
        ((1, 32768, 4096), {"layout_b": "nz"}, "memory"),
        ((1024, 1024, 4096), {"base_m": 32, "base_n": 32}, "load"),
        ((4096, 4096, 16), {}, "write"),
        ((16, 16, 16), {}, "launch"),
    ],
)
def test_the_bound_is_named(shape, options, bound):
    got = estimate("swat", shape, **FP16, **options)
    assert got.bound == bound
    assert f"bound by {bound}" in str(got)


@pytest.mark.parametrize("scheduler", ["swat", "split_k", "stream_k"])
@pytest.mark.parametrize("shape", [(0, 9, 9), (9, 0, 9), (99, 99, 0), (1, 1, 1), (256, 256, 2**40)])
def test_extreme_shapes(scheduler, shape):
    got = estimate(scheduler, shape, **FP16)
    assert 0 < got.time_us < np.inf
    assert sum(got.macs_per_core) == shape[0] * shape[1] * shape[2]
    assert 0 <= got.cube_utilisation <= 1
    assert 0 <= got.l2_hit_rate <= 1


@fuse
def heavy(acc, residual):
    return (fn.exp(fn.exp(acc) / residual) / acc).astype("float16")


def test_an_epilogue_hides_behind_a_deep_product_but_not_a_shallow_one():
    inputs = {"residual": TensorSpec((2048, 4096), "float32")}

    def both(k):
        fused = estimate("swat", (2048, 4096, k), epilogue=heavy, inputs=inputs, **FP16)
        return fused, fused.time_us / estimate("swat", (2048, 4096, k), **FP16).time_us

    (deep, deep_cost), (shallow, shallow_cost) = both(32768), both(64)
    assert 1 < deep_cost < 1.05 < 1.5 < shallow_cost
    assert deep.bound == "cube"
    assert shallow.breakdown["epilogue"] > deep.breakdown["epilogue"] > 0
    assert deep.workspace_bytes == 2 * 2048 * 4096 * 4


def test_the_cost_of_a_pass_comes_from_the_instruction_table():
    spec = TensorSpec((64, 64), "float16")
    gemm = Gemm(lambda acc: fn.exp(acc).astype("float16"), compute_length=1024, backend="numpy")
    stage = vector_stage_of(gemm.plan(spec, spec))
    assert (stage.pass_cycles, stage.c_size, stage.stored_size) == (1024 // 16 + 1024 // 64, 4, 2)


@pytest.mark.parametrize("length", [32, 96, 1024])
def test_passes_are_those_of_the_walk(length):
    rows, cols = np.random.default_rng(0).integers(1, 200, (2, 30))
    walked = [len(walk_block(*block, length)[0]) for block in zip(rows, cols, strict=True)]
    assert VectorStage(length, 1, 4, 0, 2, False, 1).passes(rows, cols).tolist() == walked


def test_a_gated_epilogue_multiplies_both_halves():
    def swiglu(acc):
        gate, up = fn.split(acc)
        return fn.silu(gate) * up

    got = estimate("swat", (512, 1024, 256), epilogue=swiglu, **FP16)
    assert got.schedule.shape == (512, 512, 256)
    assert sum(got.macs_per_core) == 512 * 1024 * 256
    assert got.gm_bytes == (512 + 1024) * 256 * 2


def test_a_grouped_epilogue_on_the_ub_path_needs_no_workspace():
    options = {"epilogue": lambda acc, bias: acc + bias, "groups": [100, 200], "acc_in_ub": True}
    bias = TensorSpec((2, 1, 256), "float32")
    got = estimate("group_split_m", (300, 256, 64), inputs={"bias": bias}, **options, **FP16)
    assert got.workspace_bytes == 0
    assert max(got.busy_us["epilogue"]) > 0


def test_int8_is_dequantised_unless_the_accumulator_is_wanted():
    options = {"dtype": "int8", "arch": "910B1"}
    assert max(estimate("swat", (512, 512, 512), **options).busy_us["epilogue"]) > 0
    raw = estimate("swat", (512, 512, 512), out_dtype="int32", **options)
    assert max(raw.busy_us["epilogue"]) == raw.workspace_bytes == 0


def test_an_estimate_is_a_value():
    got = estimate("stream_k", (1000, 3000, 1024), **FP16)
    assert (
        pickle.loads(pickle.dumps(got))
        == got
        == estimate(got.scheduler, (1000, 3000, 1024), **FP16)
    )


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"base_m": 512, "base_n": 512}, BudgetError, "L0C"),
        ({"dtype": "e4m3", "arch": "910B1"}, UnsupportedError, "Ascend950"),
        ({"layout_b": "colum"}, ArgumentError, "Did you mean 'column'"),
        ({"base_mm": 1}, ArgumentError, "Did you mean 'base_m'"),
        ({"inputs": {"bias": 1}}, ArgumentError, "epilogue="),
        ({"epilogue": heavy, "out_dtype": "f16"}, ArgumentError, "out_dtype"),
        ({"epilogue": heavy}, ArgumentError, "residual"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        estimate("swat", (512, 512, 512), **(FP16 | options))


def test_an_inexact_scheduler_gets_no_time():
    with pytest.raises(ScheduleError):
        estimate(Forgetful, (512, 512, 512), **FP16)


def test_a_single_buffer_holds_a_deeper_tile_and_hides_nothing():
    deep = {"base_m": 128, "base_n": 256, "l1_k": 512, "l0_k": 128, **A2}
    with pytest.raises(BudgetError, match="L1"):
        estimate("row_major", (128, 256, 8192), **deep)
    got = estimate("row_major", (128, 256, 8192), **deep, double_buffer=False)
    busy = sum(times[0] for times in got.busy_us.values())
    assert got.time_us == pytest.approx(got.breakdown["launch"] + busy)


def test_hf32_multiplies_eight_times_as_fast_on_the_950():
    def cube_us(**options):
        got = estimate("swat", (2048, 2048, 2048), dtype="fp32", arch="950PR", **options)
        return sum(got.busy_us["cube"])

    assert cube_us() == pytest.approx(8 * cube_us(hf32=True))
    with pytest.raises(UnsupportedError, match="HF32"):
        estimate("swat", (16, 16, 16), **FP16, hf32=True)


def test_mxfp8_pays_for_a_scale_byte_in_every_32():
    plain, mx = (
        estimate("row_major", (256, 256, 4096), dtype=dtype, arch="950PR", l1_k=256)
        for dtype in ("fp8", "mxfp8")
    )
    assert mx.loaded_bytes == plain.loaded_bytes * 33 // 32
    assert mx.busy_us["load"][0] > plain.busy_us["load"][0]
    assert mx.busy_us["cube"] == plain.busy_us["cube"]  # The scales reach L0 while it multiplies.


def test_int8_without_an_epilogue_is_no_slower_than_float16():
    shape, chip = (128, 256, 1024), {"arch": "910B3", "layout_b": "column"}
    bare = estimate("swat", shape, dtype="int8", out_dtype="int32", **chip)
    assert bare.time_us <= estimate("swat", shape, dtype="float16", **chip).time_us


@pytest.mark.parametrize(
    ("arch", "layout_b", "is_slow"),
    [("910B3", "row", True), ("910B3", "column", False), ("Ascend950", "row", False)],
)
def test_a2_loads_rows_one_by_one_from_a_pitch_of_65536(arch, layout_b, is_slow):
    under, over = (
        estimate("row_major", (16, n, 4096), dtype="fp16", arch=arch, layout_b=layout_b).time_us
        for n in (65536 - 256, 65536)
    )
    assert over > 10 * under if is_slow else over < 1.05 * under
