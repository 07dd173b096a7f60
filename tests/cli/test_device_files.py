"""`run` and `write_golden`: operands as the kernel reads them, and data that suits its use."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec
from catlass_py.device import ScaledTensor, pack, quantize_mx
from catlass_py.errors import ArgumentError
from catlass_py.testing import write_golden
from catlass_py.testing.goldens.manifest import read_manifest

SCRIPT = """\
from catlass_py import fn

def twice(acc):
    return acc * 2

def dequantise(acc, per_token, per_channel, bias):
    return (acc * per_token * per_channel + bias).astype("float16")

def requantise(acc, scale):
    return fn.cast(acc * scale, "int8", "rint")

def normalise(acc, variance):
    return acc * fn.rsqrt(variance)

def shift(acc, prescaled, scale_bias, outScale):
    return (acc + prescaled + scale_bias) * outScale

def peak(acc, bias):
    return fn.exp(acc * 4 - bias).astype("float16")

def root(acc, bias):
    return fn.sqrt(acc + bias / 1024)

def grow(acc):
    return fn.exp(acc).astype("float16")
"""
LAYOUTS = ("row", "column", "nz", "column-nz")
M, N, K = 19, 35, 70


@pytest.fixture(autouse=True)
def script(cli):
    Path("e.py").write_text(SCRIPT)


def whole(*shape, dtype="float16"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def device_bytes(matrix, dtype, layout):
    turned = matrix.swapaxes(-1, -2) if layout.startswith("column") else matrix
    return pack(turned, dtype, "nz" if "nz" in layout else "row").data.tobytes()


def files(folder):
    return {x.name: x.read_bytes() for x in Path(folder).iterdir() if x.name != "manifest.json"}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bf16", "float32", "int8", "e5m2", "hif8", "int4"])
def test_operands_are_read_and_written_as_the_kernel_reads_them(cli, dtype, layout):
    a, b = whole(2, M, K, dtype="float32"), whole(K, N, dtype="float32")
    Path("x.bin").write_bytes(device_bytes(a, dtype, layout))
    Path("w.bin").write_bytes(device_bytes(b, dtype, layout))
    call = f"run e.py:twice --shape {M},{N},{K} --dtype {dtype} --layout-a {layout}"
    call += f" --layout-b {layout}" + " --arch 910B3" * (dtype == "int4")
    cli(f"{call} --a x.bin:2,M,K --b w.bin -o npy")
    assert np.array_equal(np.load("npy/golden.npy"), 2 * a @ b)
    cli(f"{call} --a npy/a.npy:2,M,K --b npy/b.npy --format bin")
    assert [files("golden")[x] for x in ("a.bin", "b.bin", "golden.bin")] == [
        *(Path(x).read_bytes() for x in ("x.bin", "w.bin")),
        np.load("npy/golden.npy").tobytes(),
    ]


@pytest.mark.parametrize("form", ["stored", "plain", "fortran", "checkpoint", "raw"])
def test_a_weight_is_found_in_each_form_that_users_save(cli, form):
    a, weight = whole(M, K), whole(N, K)
    np.save("a.npy", a)
    np.save("w.npy", {"stored": weight, "plain": weight.T.copy()}.get(form, weight.T))
    source = "w.npy"
    if form == "checkpoint":
        pytest.importorskip("safetensors.numpy").save_file({"fc": weight, "x": a}, "m.safetensors")
        source = "m.safetensors:fc"
    if form == "raw":
        weight.tofile("w.bin")
        source = f"w.bin:{N},{K}"
    cli(f"run e.py:twice --a a.npy --b {source} --layout-b column")
    assert np.array_equal(np.load("golden/golden.npy"), 2 * a.astype("float64") @ weight.T)
    assert np.array_equal(np.load("golden/b.npy"), weight)


def test_a_turned_weight_without_the_flag_names_it(cli):
    np.save("w.npy", whole(N, K))
    assert "--layout-b column" in cli(f"run e.py:twice --shape {M},{N},{K} --b w.npy", 2).err


@pytest.mark.parametrize("dtype", ["e4m3", "e2m1"])
def test_mx_operands_are_the_bytes_of_to_packed(cli, dtype):
    a, b = quantize_mx(whole(M, 96) * 9, dtype), quantize_mx(whole(96, N) / 8, dtype, -2)
    parts = dict(zip(("a", "as", "b", "bs"), (*a.to_packed(), *b.to_packed()), strict=True))
    for name, data in parts.items():
        data.tofile(f"{name}.bin")
    call = f"run e.py:twice --shape {M},{N},96 --dtype {dtype} --mx --layout-b column --format bin"
    cli(f"{call} --a a.bin --scales-a as.bin --b b.bin --scales-b bs.bin")
    assert files("golden")["golden.bin"] == (2 * a.dequantize() @ b.dequantize()).tobytes()
    assert files("golden")["b_scales.bin"] == parts["bs"].tobytes()
    assert "for both --a and --scales-a" in cli(f"{call} --a a.bin", 2).err
    assert "never in NZ" in cli(f"{call} --layout-a nz", 2).err


def test_a_checkpoints_block_scales_are_turned_with_their_weight(cli):
    a, weight, scale = whole(M, 64), whole(48, 64, dtype="int8"), 2.0 ** whole(3, 2)
    for name, data in {"a": a, "w": weight, "s": scale}.items():
        np.save(name, data)
    flags = "--scales-b s.npy --block-b 32,16 --widen-b half --layout-b column"
    cli(f"run e.py:twice --a a.npy --b w.npy {flags}")
    wide = weight * scale.astype("float64").repeat(16, 0).repeat(32, 1)
    assert np.array_equal(np.load("golden/golden.npy"), 2 * a @ wide.T)
    assert np.array_equal(np.load("golden/b_scales.npy"), scale)


@pytest.mark.parametrize(
    ("flags", "a", "b"),
    [
        (
            "--layout-b column",
            TensorSpec((8, 64), "f16"),
            TensorSpec((64, 32), "f16", layout="column"),
        ),
        ("--dtype e2m1", TensorSpec((8, 64), "e2m1"), TensorSpec((64, 32), "e2m1")),
        ("--dtype hif8", TensorSpec((8, 64), "hif8"), TensorSpec((64, 32), "hif8")),
        (
            "--b K,N:int4 --a M,K:f16 --block-b 32,1 --widen-b f16 --offset-b 2,N:f32",
            TensorSpec((8, 64), "f16"),
            ScaledTensor(
                TensorSpec((64, 32), "int4"),
                TensorSpec((2, 32), "f32"),
                block=(32, 1),
                offset=TensorSpec((2, 32), "f32"),
                widen="f16",
            ),
        ),
    ],
)
def test_python_writes_what_run_writes_and_the_manifest_gives_it_back(cli, flags, a, b):
    cli(f"run e.py:twice --shape 8,32,64 {flags} --seed 3")
    gemm = Gemm(lambda acc: acc * 2)
    manifest = read_manifest(write_golden("mine", gemm, a, b, seed=3))
    assert files("mine") == files("golden")
    again, golden = gemm(manifest.operand("a"), manifest.operand("b")), np.load("mine/golden.npy")
    np.testing.assert_allclose(again, golden, atol=1e-4)
    assert golden.std() > 1


def test_python_keeps_the_layout_of_its_arrays_and_takes_groups(cli):
    a, weights = whole(M, K), whole(2, N, K)
    b = pack(weights, layout="nz")
    write_golden("out", GroupedGemm(), a, b.T, groups=[4, M], group_list_type=0, format="bin")
    assert files("out")["b.bin"] == b.data.tobytes()
    assert files("out")["groups.bin"] == np.array([4, M], "int64").tobytes()
    expected = np.vstack([a[:4] @ weights[0].T, a[4:] @ weights[1].T]).astype("float32")
    assert files("out")["golden.bin"] == expected.tobytes()
    assert json.loads(Path("out/manifest.json").read_text())["version"] == 1
    with pytest.raises(ArgumentError, match="needs groups"):
        write_golden("none", GroupedGemm(), [a], [a.T])
    assert not Path("none").exists()


def test_an_input_is_not_replaced_by_its_other_layout(cli):
    np.save("b.npy", whole(K, N))
    line = f"run e.py:twice --shape {M},{N},{K} --b b.npy --layout-b column -o ."
    assert "overwrite an input" in cli(line, 2).err
    assert sorted(map(str, Path().iterdir())) == ["b.npy", "e.py"]


def test_scales_are_positive_and_the_golden_is_finite(cli):
    inputs = "--input per_token=M,1 per_channel=N bias=N"
    assert not cli(f"run e.py:dequantise --shape 32,32,4096 --dtype int8 {inputs}").err
    x = {path.stem: np.load(path) for path in Path("golden").glob("*.npy")}
    assert min(x["per_token"].min(), x["per_channel"].min()) > 0 > x["bias"].min()
    assert np.isfinite(x["golden"]).all()
    assert (x["a"].min(), x["a"].max()) == (-128, 127)


@pytest.mark.parametrize("call", ["normalise --input variance=M,1", "grow"])
def test_ranges_narrow_until_nothing_overflows(cli, call):
    cli(f"run e.py:{call} --shape 32,32,2048")
    golden = np.load("golden/golden.npy")
    assert np.isfinite(golden).all()
    assert golden.std() > 0.1


@pytest.mark.parametrize(
    ("call", "changed"),
    [
        ("shift --input prescaled=M,N scale_bias=N outScale=N", {"outScale"}),
        ("peak --input bias=N", {"a", "b"}),
    ],
)
def test_only_a_tensor_that_needs_another_range_gets_one(cli, call, changed):
    cli(f"run e.py:{call} --shape 32,32,256")
    drawn = {x.stem: np.load(x) for x in Path("golden").glob("*.npy") if x.stem != "golden"}
    assert {name for name, x in drawn.items() if x.min() > -0.5} == changed


def test_ranges_stay_if_no_other_removes_most_nans(cli):
    assert "NaN or infinite" in cli("run e.py:root --shape 32,32,256 --input bias=N").err
    assert all(np.load(f"golden/{name}.npy").min() < -0.5 for name in ("a", "b", "bias"))


def test_the_partner_of_a_widened_operand_is_drawn_in_the_wide_type(cli):
    cli("run e.py:twice --shape 8,32,64 --b K,N:int8 --widen-b bf16")
    assert np.load("golden/a.npy").dtype == ml_dtypes.bfloat16


def test_a_quantised_golden_is_not_mostly_clamped(cli):
    cli("run e.py:requantise --shape 32,32,256 --dtype int8 --input scale=N")
    assert len(np.unique(np.load("golden/golden.npy"))) > 50


def test_an_ordinary_draw_is_uniform_from_its_name_and_seed(cli):
    cli("run e.py:twice --shape 4,4,8 --dtype bf16 --seed 7")
    unit = np.random.default_rng([7, *b"operand a"]).random((4, 8), np.float32)
    assert np.array_equal(np.load("golden/a.npy"), (2 * unit - 1).astype(ml_dtypes.bfloat16))


def test_a_file_that_could_be_the_transpose_is_pointed_out(cli):
    whole(K, N).tofile("w.bin")
    np.save("square.npy", whole(K, K))
    call = f"run e.py:twice --shape {M},{N},{K} --b w.bin"
    assert "w.bin was read as (K, N)" in cli(call).out
    assert "was read" not in cli(f"{call} --layout-b row").out
    square = cli(f"run e.py:twice --a {M},{K} --b square.npy --layout-b column")
    assert "was read as (N, K)" in square.out
