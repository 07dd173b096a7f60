"""Packed, mixed and scaled operands, on every engine and in plans."""

import itertools
import runpy
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.fast.blas.engine import FastEngine
from catlass_py.cli.entry import main
from catlass_py.device import PackedTensor, ScaledTensor, TensorSpec, cast, pack, quantize_mx
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.tuning import estimate

BF16, KIB = ml_dtypes.bfloat16, 1024
EXAMPLES = Path(__file__).parents[2] / "examples"
A2, A950 = "910B3", "Ascend950"


@pytest.fixture(params=["checked", "numpy", "llvm"])
def engine(request):
    if request.param == "llvm":
        pytest.importorskip("llvmlite")
    return {"mode": "checked"} if request.param == "checked" else {"backend": request.param}


def f64(x):
    return np.asarray(x).astype("float32").astype("float64")


def draw(rng, dtype, shape):
    return cast(rng.standard_normal(shape) * {"int8": 60, "int4": 4}.get(dtype, 1), dtype)


def stored(rng, values, dtype, may_turn=True):
    """The values in a random one of the ways in which an operand can lie."""
    way = rng.choice(["row", "nz"] + ["array"] * (dtype != "hif8"))
    if not may_turn or rng.random() < 0.5:
        return values if way == "array" else pack(values, dtype, way)
    turned = values.swapaxes(-1, -2).copy()
    return turned.swapaxes(-1, -2) if way == "array" else pack(turned, dtype, way).T


def spread(scale, block, shape):
    wide = f64(scale).repeat(block[0], -2).repeat(block[1], -1)
    return wide[..., : shape[-2], : shape[-1]]


def scales_for(rng, shape, block, dtype="float32"):
    counts = (-(-extent // size) for extent, size in zip(shape[-2:], block, strict=True))
    return cast(rng.uniform(0.5, 1.5, (*shape[:-2], *counts)), dtype)


def operand(rng, shape, dtype, block=None, widen=None, may_turn=True):
    """A random operand, and in float64 the matrix that it stands for."""
    values = draw(rng, dtype, shape)
    given, exact = stored(rng, values, dtype, may_turn), f64(values)
    if block is None:
        return given, exact
    kind = "float16" if widen == "float16" else rng.choice(["float32", "bfloat16"])
    scale, offset = scales_for(rng, shape, block, kind), None
    if widen and rng.random() < 0.7:
        offset = scales_for(rng, shape, block, rng.choice([kind, "float16"]))
        exact = exact + spread(offset, block, shape)
        exact = f64(exact.astype("float16" if widen == "float16" else "float32"))
    exact = exact * spread(scale, block, shape)
    if widen:
        exact = f64(exact.astype("float32").astype(widen))
    return ScaledTensor(given, scale, block=block, offset=offset, widen=widen), exact


def close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max(initial=0))


def gated(acc):
    first, second = fn.split(acc.astype("float32"), 2)
    return first - second


ALL = 4096
KINDS = {
    "nz": (A2, ("bfloat16",), ("bfloat16",)),
    "nz float32": (A950, ("float32",), ("float32",)),
    "w4a4": (A2, ("int4",), ("int4",)),
    "w4a8": (A950, ("int8",), ("int4",)),
    "hif8": (A950, ("hif8",), ("hif8",)),
    "w8a16": (A2, ("float16",), ("int8", (ALL, 1), "float16")),
    "w4a16": (A2, ("bfloat16",), ("int4", (128, 1), "bfloat16")),
    "w4a16 odd blocks": (A950, ("float16",), ("int4", (48, 5), "float16")),
    "hif8 weights": (A2, ("bfloat16",), ("hif8", (32, 1), "bfloat16")),
    "fp8 on A2": (A2, ("e4m3", (1, 64), "float16"), ("e5m2", (ALL, ALL), "float16")),
    "deepseek": (A950, ("e4m3", (1, 128)), ("e4m3", (128, 128))),
    "int8 blocks": (A2, ("int8", (3, 96)), ("int8", (96, 7))),
    "w4a8 by group": (A2, ("int8", (1, ALL)), ("int4", (32, 1))),
    "channels": (A950, ("int8",), ("int8", (ALL, 1))),
    "tokens": (A950, ("e5m2", (1, ALL)), ("e4m3",)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_alone_batched_grouped_and_gated(kind, engine):
    arch, of_a, of_b = KINDS[kind]
    rng = np.random.default_rng(list(KINDS).index(kind))
    for m, n, k in ((7, 131, 333), (55, 128, 1100), (1, 1, 1), (3, 5, 0)):
        (a, left), (b, right) = (
            operand(rng, (m, k), *of_a, may_turn=False),
            operand(rng, (k, n), *of_b),
        )
        close(Gemm(arch=arch, **engine)(a, b), left @ right)
        if n % 2 == 0:
            close(Gemm(gated, arch=arch, **engine)(a, b), gated_of(left @ right))
    (a, left), (b, right) = operand(rng, (2, 1, 9, 200), *of_a), operand(rng, (3, 200, 70), *of_b)
    close(Gemm(gated, arch=arch, **engine)(a, b), gated_of(left @ right))
    a, left = operand(rng, (30, 200), *of_a, may_turn=False)
    want = np.concatenate([left[:11] @ right[0], left[11:28] @ right[2], np.zeros((2, 70))])
    close(GroupedGemm(arch=arch, **engine)(a, b, groups=[11, 0, 17]), want)


def gated_of(product):
    return np.subtract(*np.split(product, 2, -1))


@pytest.mark.parametrize("kind", ["w4a16", "deepseek", "w4a8"])
def test_an_epilogue_over_rows_with_more_rows_than_a_band(kind, engine):
    arch, of_a, of_b = KINDS[kind]
    rng = np.random.default_rng(1)
    (a, left), (b, right) = operand(rng, (1100, 160), *of_a), operand(rng, (160, 1000), *of_b)

    def centred(acc):
        x = acc.astype("float32")
        return x - fn.max(x, axis=-1, keepdims=True)

    want = left @ right
    close(Gemm(centred, arch=arch, **engine)(a, b), want - want.max(-1, keepdims=True))


@pytest.mark.parametrize(("depth", "k"), [(32, 1000), (128, 700), (2048, 4200), (8192, 4200)])
def test_scaled_int8_has_the_bits_of_the_order_written(engine, depth, k):
    rng = np.random.default_rng(2)
    qa, qb = draw(rng, "int8", (50, k)), draw(rng, "int8", (k, 70))
    sa, sb = scales_for(rng, qa.shape, (1, depth)), scales_for(rng, qb.shape, (depth, 1))
    want = np.zeros((50, 70), "float32")
    for j, start in enumerate(range(0, k, depth)):
        product = f64(qa[:, start : start + depth]) @ f64(qb[start : start + depth])
        want += product.astype("float32") * (sa[:, j, None] * sb[j])
    a, b = ScaledTensor(qa, sa, block=(1, depth)), ScaledTensor(qb.T, sb.T, block=(1, depth)).T
    np.testing.assert_array_equal(Gemm(**engine)(a, b), want)


def test_mx_fp8_by_fp4(engine):
    rng = np.random.default_rng(3)
    a = quantize_mx(rng.standard_normal((9, 128)), "e5m2")
    b = quantize_mx(rng.standard_normal((128, 40)), "e2m1", axis=-2)
    close(Gemm(**engine)(a, b), f64(a.dequantize()) @ f64(b.dequantize()))


@pytest.mark.parametrize("scheduler", ["swat", "identity_swizzle", "stream_k"])
def test_schedulers_choose_tiles_that_fit_and_may_cut_a_block_of_k(scheduler):
    rng = np.random.default_rng(4)
    (a, left), (b, right) = (
        operand(rng, (256, 960), "int8", (1, 96)),
        operand(rng, (960, 256), "int8", (96, 1)),
    )
    close(Gemm(mode="checked", scheduler=scheduler)(a, b), left @ right)


def test_padding_bytes_are_never_read_as_values(engine):
    for layout, is_turned in itertools.product(("row", "nz"), (False, True)):
        size = pack(np.zeros((33, 33)), "int4", layout).data.size
        ones = PackedTensor(b"\x11" * size, "int4", (33, 33), layout)
        assert (Gemm(arch=A2, **engine)(ones, ones.T if is_turned else ones) == 33).all()


def test_out_may_overlap_the_bytes_the_scales_or_the_offsets(engine):
    rng = np.random.default_rng(5)
    a, weight = draw(rng, "bfloat16", (64, 2048)), pack(draw(rng, "int4", (2048, 256)))
    parts = [weight.data.view("float32"), *(scales_for(rng, (2048, 256), (32, 1)) for _ in "so")]
    gemm = Gemm(**engine)
    for victim in range(3):
        data, scale, offset = own = [part.copy() for part in parts]
        values = PackedTensor(data.view("uint8"), "int4", weight.shape)
        b = ScaledTensor(values, scale, block=(32, 1), offset=offset, widen="bfloat16")
        want = gemm(a, b)
        out = own[victim].reshape(-1)[-want.size :].reshape(want.shape)[::-1]
        np.testing.assert_array_equal(gemm(a, b, out=out), want)


def test_a_frozen_call_takes_new_data_and_refuses_other_blocks(engine):
    rng = np.random.default_rng(6)
    spec = ScaledTensor(
        TensorSpec((20, 256), "int4"), TensorSpec((20, 2), "float32"), block=(1, 128)
    )
    step = Gemm(**engine).freeze(TensorSpec((5, 256), "int8"), spec.T)
    a = draw(rng, "int8", (5, 256))
    for _ in range(4):
        b, right = operand(rng, (256, 20), "int4", (128, 1))
        close(step(a, b), a @ right)
    with pytest.raises(ArgumentError, match=r"frozen.*blocks of 128.*blocks of 64"):
        step(a, operand(rng, (256, 20), "int4", (64, 1))[0])
    with pytest.raises(ArgumentError, match="only planning takes"):
        step(a, spec.T)


def test_torch_tensors_serve_as_values_and_scales():
    torch = pytest.importorskip("torch")
    x, w = torch.randn(5, 256).to(torch.bfloat16), torch.randn(24, 256).to(torch.float8_e4m3fn)
    scale = torch.nn.Parameter(torch.rand(24, 2).to(torch.bfloat16))
    wide = (w.float() * scale.detach().float().repeat_interleave(128, 1)).to(torch.bfloat16)
    b = ScaledTensor(w, scale, block=(1, 128), widen=torch.bfloat16).T
    close(Gemm(arch=A2)(x, b), (x.double() @ wide.double().T).numpy())
    meta = ScaledTensor(w.to("meta").T, scale.to("meta").T, block=(128, 1), widen="bfloat16")
    assert str(Gemm(arch=A2).plan(x, meta)) == str(Gemm(arch=A2).plan(x, b))


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize("layout", ["row", "nz"])
def test_packed_weights_are_never_widened_whole(backend, layout):
    if backend == "llvm":
        pytest.importorskip("llvmlite")
    n, k = 4096, 4096
    weight = PackedTensor(np.zeros(n * k // 2, "uint8"), "int4", (n, k), layout)
    b = ScaledTensor(weight, np.ones((n, k // 128), BF16), block=(1, 128), widen="bfloat16").T
    gemm, a = Gemm(backend=backend, threads=2), np.ones((16, k), BF16)
    gemm(a, b)
    tracemalloc.start()
    gemm(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.data.size


def test_blas_takes_a_large_packed_b_in_chunks_beside_a_taller_a(monkeypatch):
    monkeypatch.setattr(f"{FastEngine.__module__}._MOST_UNPACKED", 0)
    rng = np.random.default_rng(7)
    for _, of_a, of_b in (KINDS["w4a16"], KINDS["deepseek"]):
        (a, left), (b, right) = operand(rng, (300, 1200), *of_a), operand(rng, (1200, 200), *of_b)
        close(Gemm(backend="numpy")(a, b), left @ right)


def scaled_spec(shape, dtype, block, **options):
    counts = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]
    return ScaledTensor(TensorSpec(shape, dtype), TensorSpec(counts, "f16"), block=block, **options)


SQUARE = (4096, 4096)
W8A16 = TensorSpec(SQUARE, "f16"), scaled_spec(SQUARE, "int8", (4096, 1), widen="f16")
W4A8 = TensorSpec(SQUARE, "int8"), TensorSpec(SQUARE, "int4")
BLOCKS = scaled_spec(SQUARE, "int8", (1, 128)), scaled_spec(SQUARE, "int8", (128, 128))


@pytest.mark.parametrize(("pair", "wide_bytes", "lane_bytes"), [(W8A16, 2, 3), (W4A8, 1, 3.5)])
def test_a_prologue_takes_workspace_on_a2_and_shares_ub(pair, wide_bytes, lane_bytes):
    for arch, cores in ((A2, 20), (A950, 0)):
        plan, plain = Gemm(arch=arch).plan(*pair), Gemm(arch=arch).plan(pair[0], pair[0])
        tile = plan.schedule.cube_tile
        assert tile == plain.schedule.cube_tile
        more = 2 * tile.l1_k * tile.n * wide_bytes * cores
        assert plan.workspace_size == plain.workspace_size + more
        assert plan.ub.compute_length < plain.ub.compute_length
        assert plan.ub.buffers[0][0].offset == plan.ub.base <= plan.arch.ub_size // 2
        assert f"prologue of b, {plan.ub.base / 2 / lane_bytes:.0f} lanes" in str(plan)
        assert "Prologue" in plan._repr_html_()


def test_a_prologue_shortens_for_a_given_compute_length():
    usual = Gemm(arch=A2).plan(*W8A16).ub
    longer = Gemm(arch=A2, compute_length=usual.compute_length * 3 // 2 // 32 * 32).plan(*W8A16).ub
    assert 0 < longer.base < usual.base
    assert longer.end <= longer.budget


def test_block_scales_take_ub_by_the_tile():
    plan = Gemm(scheduler=swat(256, 128)).plan(*BLOCKS)
    assert (plan.ub.base, plan.workspace_size, plan.outputs[0].dtype) == (192 * KIB, 0, "float32")
    assert "each of 32 blocks of 128 along K" in str(plan)
    with pytest.raises(BudgetError, match="393216 bytes of UB"):
        Gemm(scheduler=swat(256, 256)).plan(*BLOCKS)
    with pytest.raises(BudgetError, match="for the scaled sum"):
        Gemm(scheduler=swat(256, 128), arch=A2).plan(*BLOCKS)
    on_a2 = Gemm(arch=A2).plan(*BLOCKS)
    tile = on_a2.schedule.cube_tile
    assert on_a2.workspace_size == 4 * 4096**2 + 2 * tile.m * tile.n * 4 * 20


def swat(base_m, base_n):
    return as_scheduler("swat").configure(base_m=base_m, base_n=base_n)


def test_a_default_tile_leaves_room_for_the_epilogue():
    usual, hungry = (Gemm(compute_length=length).plan(*BLOCKS).ub for length in (None, 16384))
    assert hungry.base < usual.base <= usual.budget - 32 * KIB
    assert hungry.end <= hungry.budget


@pytest.mark.parametrize("kind", ["w4a16", "deepseek"])
def test_the_accumulator_may_stay_in_ub(kind):
    rng, (_, of_a, of_b) = np.random.default_rng(8), KINDS[kind]
    (a, left), (b, right) = operand(rng, (300, 160), *of_a), operand(rng, (160, 260), *of_b)
    close(Gemm(gated, acc_in_ub=True, mode="checked")(a, b), gated_of(left @ right))


@pytest.mark.parametrize(
    ("pair", "name"),
    [
        (W8A16, "a prologue that widens int8"),
        (W4A8, "a prologue that widens int4"),
        ((W4A8[1], W4A8[1]), "int4 operands"),
    ],
)
def test_the_export_refuses_by_name(pair, name):
    with pytest.raises(UnsupportedError, match=name):
        Gemm(arch=A2).plan(*pair).to_cpp()


Q = np.ones((64, 64), "int8")


@pytest.mark.parametrize(
    ("a", "b", "arch", "message"),
    [
        (Q, ScaledTensor(Q, np.ones((64, 1))), A950, r"\(1, 64\) would fit: transpose"),
        (ScaledTensor(Q, np.ones(64)), Q, A950, r"\(64, 1\) would fit"),
        (Q, ScaledTensor(Q, np.ones((4, 64)), block=(16, 1)), A950, "multiple of 32"),
        (Q.astype("f2"), ScaledTensor(Q, 1), A950, 'widen="float16"'),
        (Q.astype(BF16), ScaledTensor(Q, 1, widen="f16"), A950, "bfloat16 and b is float16"),
        (pack(Q, "int4"), pack(Q, "int4"), A950, "arch=AtlasA2"),
        (pack(Q, "int4"), Q, A2, "a is int4 and b is int8"),
        (pack(Q, "hif8"), pack(Q, "hif8"), A2, "arch=Ascend950"),
    ],
)
def test_bad_pairs_are_refused_before_anything_is_written(a, b, arch, message):
    out = np.full((64, 64), 7, "float32")
    with pytest.raises((ArgumentError, UnsupportedError), match=message):
        Gemm(arch=arch)(a, b, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("options", [{}, {"epilogue": gated}])
def test_an_estimate_loads_the_narrow_type_and_multiplies_the_wide_one(options):
    tile = {"base_m": 16, "base_n": 128, "l1_k": 128, "l0_k": 32}
    wide, narrow = (
        estimate("identity_swizzle", (16, 4096, 4096), dtype=dtype, arch=A2, **tile, **options)
        for dtype in ("float16", ("float16", "int4"))
    )
    assert wide.loaded_bytes - narrow.loaded_bytes == 4096 * 4096 * 1.5
    assert narrow.busy_us["cube"] == wide.busy_us["cube"]
    assert "the prologue" in narrow.outside_evidence


@pytest.mark.parametrize("kind", ["w4a16", "deepseek", "w4a8"])
def test_lists_of_shapes(kind, engine):
    (arch, of_a, of_b), rng = KINDS[kind], np.random.default_rng(10)
    a, lefts = zip(*(operand(rng, x, *of_a) for x in ((5, 300), (40, 64))), strict=True)
    b, rights = zip(*(operand(rng, x, *of_b) for x in ((300, 20), (64, 70))), strict=True)
    results = GroupedGemm(arch=arch, **engine)(list(a), list(b))
    for got, left, right in zip(results, lefts, rights, strict=True):
        close(got, left @ right)


@pytest.mark.parametrize("kind", ["w4a16", "nz", "w4a4", "channels"])
def test_groups_along_k_may_begin_within_a_byte_or_a_block(kind, engine):
    (arch, of_a, of_b), rng = KINDS[kind], np.random.default_rng(11)
    gemm = GroupedGemm(group_axis="k", arch=arch, **engine)
    for _ in range(3):
        (a, left), (b, right) = operand(rng, (9, 300), *of_a), operand(rng, (300, 70), *of_b)
        runs = slice(0, 77), slice(77, 77), slice(77, 290)
        close(gemm(a, b, groups=[77, 0, 213]), np.stack([left[:, x] @ right[x] for x in runs]))


def test_groups_along_k_refuse_block_scales():
    with pytest.raises(UnsupportedError, match="no block scales along K"):
        GroupedGemm(group_axis="k").plan(*BLOCKS, groups=[4096])


def test_hf32_rounds_an_nz_operand_too(engine):
    b = pack(np.full((64, 64), 1 + 2**-20), "float32", "nz")
    assert (Gemm(hf32=True, **engine)(np.ones((3, 64), "float32"), b) == 64).all()


def test_an_input_cannot_be_planned_as_hifloat8():
    with pytest.raises(ArgumentError, match="only for matmul operands"):
        Gemm(lambda acc, x: acc + x).plan(Q, Q, x=TensorSpec((64, 64), "hif8"))


@pytest.mark.parametrize(("dtype", "arch"), [("int4", A2), ("hif8", A950)])
def test_the_command_line_draws_operands_whose_bytes_give_its_golden(dtype, arch, tmp_path):
    (tmp_path / "e.py").write_text("def plain(acc):\n    return acc.astype('float32')\n")
    options = ["--shape", "8,16,64", "--dtype", dtype, "--arch", arch, "--format", "bin"]
    assert not main(["run", f"{tmp_path / 'e.py'}:plain", *options, "-o", str(tmp_path / "out")])
    a, b = (
        PackedTensor(np.fromfile(tmp_path / f"out/{name}.bin", "uint8"), dtype, shape)
        for name, shape in (("a", (8, 64)), ("b", (64, 16)))
    )
    golden = np.fromfile(tmp_path / "out/golden.bin", "float32").reshape(8, 16)
    assert golden.any()
    close(golden, a.unpack().astype("float64") @ b.unpack().astype("float64"))


def test_the_example_matches_numpy(capsys):
    runpy.run_path(str(EXAMPLES / "w4a16_decode.py"))
    assert "the result matches NumPy" in capsys.readouterr().out
