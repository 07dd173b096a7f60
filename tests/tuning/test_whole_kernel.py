"""Estimates of plans, and of the parts of a kernel that no timing covers."""

import pickle

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec, fn, get_arch
from catlass_py.cost.dequant import dequant_of
from catlass_py.device import ScaledTensor, pack
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler import IdentitySwizzleScheduler
from catlass_py.tuning import compare, estimate, tune

A2, A950 = get_arch("910B1"), get_arch("Ascend950")
TILE = IdentitySwizzleScheduler.configure(base_m=128, base_n=128, l1_k=128, l0_k=64)
M, N, K = SHAPE = 512, 1024, 2048


def specs(shape=SHAPE, a="float16", b=None, stack=(), **options):
    m, n, k = shape
    return TensorSpec((m, k), a, **options), TensorSpec((*stack, k, n), b or a, **options)


def widened(spec, wide="float16"):
    return ScaledTensor(spec, 1, widen=wide)


def blockwise(a, b, depth=128):
    (m, k), n = a.shape, b.shape[-1]
    return (
        ScaledTensor(a, TensorSpec((m, k // depth), "float32"), block=(1, depth)),
        ScaledTensor(b, TensorSpec((k // depth, n // 128), "float32"), block=(depth, 128)),
    )


def relu(acc):
    return fn.relu(acc).astype("float16")


def norm(acc):
    return fn.rms_norm(acc)


def assert_same(planned, described):
    assert planned.schedule == described.schedule
    for name in ("time_us", "breakdown", "loaded_bytes", "gm_bytes", "workspace_bytes", "notes"):
        assert getattr(planned, name) == getattr(described, name), name
    assert sum(planned.breakdown.values()) == pytest.approx(planned.time_us)


H, E4M3, INT4 = specs()[0], specs(a="e4m3"), specs(b="int4")[1]
OPERANDS = {
    "plain": (A2, specs(), {"dtype": "float16"}),
    "columns": (
        A2,
        specs(layout="column"),
        {"dtype": "f16", "layout_a": "column", "layout_b": "column"},
    ),
    "W8A16": (A2, (H, widened(specs(b="int8")[1])), {"dtype": ("float16", "int8")}),
    "W4A16": (A950, (H, widened(INT4)), {"dtype": "float16,int4"}),
    "W4A8": (A2, specs(a="int8", b="int4"), {"dtype": "int8 x int4"}),
    "fp8 on A2": (A2, tuple(map(widened, E4M3)), {"dtype": "fp8", "widen": "float16"}),
    "MX": (A950, specs(a="e4m3", mx=True), {"dtype": "mxfp8"}),
    "MX fp8 by fp4": (A950, specs(a="e4m3", b="e2m1", mx=True), {"dtype": ("mxfp8", "mxfp4")}),
    "block scales": (A950, blockwise(*E4M3), {"dtype": "fp8", "scale_block": 128}),
    "block scales on A2": (A2, blockwise(*specs(a="int8")), {"dtype": "int8", "scale_block": 128}),
    "batch": (A2, (TensorSpec((3, M, K), "f16"), specs()[1]), {"dtype": "float16", "batch": 3}),
}


@pytest.mark.parametrize("epilogue", [None, lambda acc: acc.astype("float32") * 2])
@pytest.mark.parametrize("name", OPERANDS)
def test_a_plan_needs_no_repeated_arguments(name, epilogue):
    arch, operands, words = OPERANDS[name]
    plan = Gemm(epilogue, arch=arch, cores=7, scheduler=TILE).plan(*operands)
    if epilogue is None:
        words = words | {"out_dtype": plan.c_type}
    else:
        plan = Gemm(epilogue, arch=arch, cores=7, scheduler=TILE, compute_length=512).plan(
            *operands
        )
        words = words | {"epilogue": epilogue, "compute_length": 512}
    assert_same(plan.estimate(), estimate(TILE, SHAPE, arch=arch, cores=7, **words))


@pytest.mark.parametrize("epilogue", [None, relu, norm])
def test_plans_of_groups_and_lists(epilogue):
    options, groups = {"arch": A2, "scheduler": TILE}, [300, 0, 212]
    words = {"dtype": "float16", "arch": A2, "epilogue": epilogue}
    along_m = GroupedGemm(epilogue, **options).plan(*specs(stack=(3,)), groups=groups)
    assert_same(along_m.estimate(), estimate(TILE, SHAPE, groups=groups, **words))
    along_k = GroupedGemm(epilogue, group_axis="k", **options).plan(*specs(), groups=groups)
    assert_same(along_k.estimate(), estimate(TILE, SHAPE, groups=groups, group_axis="k", **words))
    assert sum(along_k.estimate().macs_per_core) == M * N * 512
    shapes = [(100, 256, 64), (0, 32, 32), (300, 1000, 512)]
    listed = GroupedGemm(epilogue, **options).plan(
        *map(list, zip(*map(specs, shapes), strict=True))
    )
    assert_same(listed.estimate(), estimate(TILE, shapes, **words))
    assert sum(listed.estimate().macs_per_core) == sum(map(np.prod, shapes))
    assert (
        listed.estimate().breakdown["reduction"] == along_k.estimate().breakdown["reduction"] == 0
    )


def test_a_plan_is_priced_with_its_own_layouts_and_length():
    def time(a, b, **options):
        return (
            Gemm(lambda acc: fn.gelu(acc), arch=A2, scheduler=TILE, **options)
            .plan(a, b)
            .estimate()
            .time_us
        )

    a, b = np.zeros((128, 256), "f2"), np.zeros((256, 128), "f2")
    assert time(np.zeros((128, 65536), "f2")[:, :256], b) > time(a, b) + 10
    assert time(a, b, compute_length=32) > time(a, b, compute_length=1024)
    packed = Gemm(arch=A2, scheduler=TILE).plan(a, pack(b.T, layout="nz").T)
    assert_same(
        packed.estimate(), estimate(TILE, (128, 128, 256), dtype="f16", arch=A2, layout_b="nz")
    )
    assert "neither row-major" in str(Gemm().plan(a[:, ::2], b[::2]).estimate())


@pytest.mark.parametrize(
    ("words", "arch", "cycles"),
    [
        ({"dtype": "float16,int8"}, A950, (1 / 64 + 1 / 128) / 2),
        ({"dtype": "float16,int4"}, A2, 2 / 64 / 2),  # Storing 2 bytes, at 64 a cycle.
        ({"dtype": "bfloat16,int8"}, A950, 3 / 64 / 2),
        ({"dtype": "int8,int4", "out_dtype": "int32"}, A2, 2 / 64 / 2),
        ({"dtype": "mxfp8,mxfp4"}, A950, 1 / 64 / 2),
    ],
)
def test_a_prologue_widens_b_anew_for_each_block(words, arch, cycles):
    tile = {"base_m": 32, "base_n": 256, "l1_k": 256, "cores": 1, "layout_b": "nz"}
    got = estimate("row_major", (64, 1024, 4096), arch=arch, **tile, **words)
    least = 2 * 1024 * 4096 * cycles / arch.clock_mhz
    tile = dequant_of(got._workload.problem, *np.array([[32], [256], [4096]]))
    assert tile.cycles == pytest.approx(256 * 4096 * cycles)
    assert got.time_us - got.breakdown["launch"] >= least * (1 - 1e-9)
    assert got.bound == "dequant" or not words["dtype"].startswith("bfloat16")
    wide_size = 1 if words["dtype"].startswith("int8") else 2
    assert got.workspace_bytes == (arch is A2) * 2 * 2 * 1024 * 4096 * wide_size
    assert "the prologue" in got.outside_evidence


def test_narrow_weights_pay_only_where_memory_is_the_bound():
    def time(m, dtype):
        return compare("swat", (m, 8192, 8192), dtype=dtype, arch=A950, layout_b="column")[
            0
        ].time_us

    assert time(16, "float16,int4") < time(16, "float16,int8") < time(16, "float16")
    assert time(4096, "float16,int4") > 0.95 * time(4096, "float16")


def test_scales_after_the_cube_cost_by_the_block():
    def priced(block, arch=A950, dtype="fp8"):
        return estimate(TILE, SHAPE, dtype=dtype, arch=arch, cores=1, scale_block=block)

    assert priced(None).time_us <= priced(K).time_us + 1 < priced(64).time_us < priced(32).time_us
    # Three float32 instructions of 64 lanes, on two vector cores; and then the cast of C.
    scaling = M * N * (K / 32) * 3 / 64 / 2 / A950.clock_mhz
    assert scaling < priced(32).breakdown["dequant"] < 1.02 * scaling
    assert priced(32).workspace_bytes == 0
    assert priced(128, A2, "int8").workspace_bytes == 2 * M * N * 4 * (K // 128 + 1)


def test_a_second_pass_reads_from_gm_what_l2_cannot_hold():
    def second_pass(m):
        got = estimate(TILE, (m, 8192, 128), dtype="float16", arch=A2, epilogue=norm)
        assert "the passes after the first" in str(got)
        return got.breakdown["epilogue"]

    c_bytes, gm_rate = 32768 * 8192 * 4, 32 * 24 * A2.clock_mhz
    through_gm = (2 * c_bytes - A2.l2_size) / gm_rate
    assert through_gm < second_pass(32768) < 1.1 * through_gm
    through_l2 = 2048 * 8192 * 4 / (86 * 24 * A2.clock_mhz)
    assert through_l2 < second_pass(2048) < second_pass(32768) / 16 / 1.5


def test_the_passes_follow_the_tile_that_is_asked_about():
    def passes(width, **options):
        words = {"dtype": "float16", "arch": A950, "epilogue": norm, **options}
        got = estimate("row_major", (4096, 512, 64), base_m=32, base_n=width, **words)
        return 1 + ("passes after the first" in str(got))

    assert (passes(512), passes(256), passes(512, acc_in_ub=True)) == (1, 2, 1)
    with pytest.raises(UnsupportedError, match="second pass"):
        passes(256, acc_in_ub=True)


@pytest.mark.parametrize(("n", "passes"), [(512, 1), (8192, 2)])
def test_an_open_tile_is_the_one_that_gemm_chooses(n, passes):
    plan = Gemm(norm, scheduler="swat").plan(*specs((4096, n, 64)))
    described = estimate("swat", (4096, n, 64), dtype="float16", arch=A950, epilogue=norm)
    assert plan.passes == passes
    assert_same(plan.estimate(), described)


def test_one_launch_beats_many_and_a_batch_is_many():
    words, shape = {"dtype": "float16", "arch": A2}, (128, 256, 512)
    one, batch = estimate(TILE, shape, **words), estimate(TILE, shape, batch=8, **words)
    assert batch.time_us == 8 * one.time_us
    assert batch.cube_utilisation == pytest.approx(one.cube_utilisation)
    assert one.time_us <= estimate(TILE, [shape] * 8, **words).time_us < batch.time_us / 3
    assert estimate(TILE, [shape], **words).time_us == one.time_us


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ([(100, 300, 64), (64, 64, 4096)], {"dtype": "float16", "epilogue": norm}),
        ((256, 256, 4096), {"dtype": "bf16", "groups": [4000, 0, 96], "group_axis": "k"}),
        ((64, 512, 1024), {"dtype": "fp8", "scale_block": 128}),
    ],
)
def test_compare_and_tune_take_them(shape, words):
    ranking = compare(None, shape, arch=A950, **words)
    assert "stream_k" in {each.name for each in ranking}
    (best,) = tune(shape, arch=A950, schedulers=[ranking[0].name], top=1, **words)
    assert best.time_us <= ranking[0].time_us
    assert pickle.loads(pickle.dumps(best)).time_us == best.time_us


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"scale_block": 128}, "8 bits or fewer"),
        ({"dtype": "int8", "scale_block": 100}, "multiple of 32"),
        ({"dtype": "mxfp8", "scale_block": 128}, "their own scales"),
        ({"dtype": "int8", "widen": "float32"}, "widen must be"),
        ({"widen": "float16"}, "cannot widen"),
        ({"batch": 0}, "batch"),
        ({"batch": 2, "groups": [M]}, "no batch"),
        ({"groups": [K + 1], "group_axis": "k"}, "but K is"),
        ({"compute_length": 64}, "belong to an epilogue"),
    ],
)
def test_what_describes_no_kernel_is_refused(words, message):
    with pytest.raises(ArgumentError, match=message):
        estimate("swat", SHAPE, **{"dtype": "float16", "arch": A950, **words})
