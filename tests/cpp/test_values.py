"""What the stand-in computes, against NumPy and the library's own casts."""

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Ascend950
from catlass_py.device.casts import cast, round_to_hf32
from tests.cpp.programs import FOLDER, compile_cases, needs_a_compiler, run_case

pytestmark = needs_a_compiler

M, N, K = 19, 45, 37
MODES = ("none", "rint", "floor", "ceil", "round", "trunc", "odd")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = compile_cases(FOLDER / "values.cpp", tmp_path_factory.mktemp("values"), Ascend950)

    def run(name, *arrays, shape=(0, 0, 0)):
        assert run_case(program, name, arrays, shape) is None

    return run


def whole(*shape, dtype="float32", most=4):
    return np.random.default_rng(shape).integers(-most, most + 1, shape).astype(dtype)


def by_columns(x):
    return x.T.copy()


def in_zn(x):
    block = 32 // x.itemsize
    padded = np.pad(x, ((0, -len(x) % 16), (0, -x.shape[1] % block)), constant_values=99)
    return padded.reshape(len(padded), -1, block).transpose(1, 0, 2).copy()


def in_nz(x):
    return in_zn(x.T)


@pytest.mark.parametrize(
    ("name", "types", "lay_a", "lay_b"),
    [
        ("half_by_columns", "float16 float16 float32", by_columns, by_columns),
        ("half_in_fractals", "float16 float16 float32", in_zn, in_nz),
        ("int8_in_fractals", "int8 int8 int32", in_nz, in_zn),
        ("fp8", "float8_e4m3fn float8_e5m2 float32", np.copy, np.copy),
    ],
)
def test_the_cube_follows_layouts_and_types(run, name, types, lay_a, lay_b):
    type_a, type_b, type_c = types.split()
    a, b, c = whole(M, K), whole(K, N), np.zeros((M, N), type_c)
    run(name, lay_a(a.astype(type_a)), lay_b(b.astype(type_b)), c, shape=(M, N, K))
    np.testing.assert_array_equal(c, a @ b)


def test_hf32_rounds_the_operands(run):
    a, b, c = whole(M, K, most=9999), whole(K, N, most=9999), np.zeros((M, N), "float32")
    run("hf32", a, b, c, shape=(M, N, K))
    short_a, short_b = (round_to_hf32(x, Ascend950).astype(float) for x in (a, b))
    np.testing.assert_array_equal(c, (short_a @ short_b).astype("float32"))
    assert (short_a != a).any()


def as_fp4(x):
    codes = np.pad(x, ((0, 0), (0, x.shape[1] % 2))).astype(ml_dtypes.float4_e2m1fn).view("uint8")
    return np.ascontiguousarray(codes[:, ::2] | codes[:, 1::2] << 4)


@pytest.mark.parametrize("name", ["mx_fp8_along_k", "mx_fp4_along_k", "mx_fp4_across_k"])
def test_mx_scales_each_32_of_k(run, name):
    k = 155  # Five scales, which take the room of six.
    lines = [whole(count, k) for count in (M, N)]
    powers = [whole(count, 6, dtype=int, most=2) for count in (M, N)]
    scales = [(each + 127).astype("uint8").reshape(-1, 3, 2) for each in powers]
    stored = lines
    if "across" in name:
        stored, scales = [x.T for x in lines], [x.transpose(1, 0, 2).copy() for x in scales]
    a, b = (as_fp4(x) if "fp4" in name else x.astype("float8_e4m3fn") for x in stored)
    c = np.zeros((M, N), "float32")
    run(name, a, b, c, *scales, shape=(M, N, k))
    x, y = (x * 2.0 ** p.repeat(32, 1)[:, :k] for x, p in zip(lines, powers, strict=True))
    np.testing.assert_array_equal(c, x[:, 64:] @ y[:, 64:].T)


@pytest.mark.parametrize(
    ("source", "target", "modes"),
    [
        ("float32", "float16", MODES),
        ("float32", "bfloat16", MODES[1:6]),
        ("float32", "int32", MODES[1:6]),
        ("float32", "float8_e4m3fn", ["rint"]),
        ("float32", "float8_e5m2", ["rint"]),
        ("float8_e4m3fn", "float32", ["none"]),
        ("float8_e5m2", "float32", ["none"]),
        ("float16", "int8", MODES[1:6]),
        ("int32", "float32", MODES[1:6]),
    ],
)
def test_casts_round_as_the_library_does(run, source, target, modes):
    size = np.dtype(source).itemsize
    bits = np.random.default_rng(0).integers(0, 256**size, 8000).astype(f"u{size}")
    if source == "float32":
        bits[::2] &= 0xFFF80000  # Many ties.
        bits[:3] = np.float32([np.inf, -np.inf, -0.0]).view("u4")
    for mode in modes:
        found = np.zeros(len(bits), target)
        run(f"{source}_to_{target}", bits, found, shape=(len(bits), MODES.index(mode), 0))
        with np.errstate(invalid="ignore"):
            wanted = cast(bits.view(source), target, mode).astype(float)
            np.testing.assert_array_equal(found.astype(float), wanted, err_msg=mode)


def test_instructions_across_lanes(run):
    x, out = whole(8, 20, most=99), np.zeros((6, 64), "float32")
    run("across_lanes", x, out)
    np.testing.assert_array_equal(out[:3, :8], [x.sum(1), x.max(1), x.min(1)])
    np.testing.assert_array_equal(out[3], x[0, :8].repeat(8))
    np.testing.assert_array_equal(out[4, :8], x[::-1, 3])
    np.testing.assert_array_equal(out[5, :8], x[5].sum())
    assert np.isnan(out[:3, 8:]).all(), "UB that nothing wrote is poisoned."


def test_a_product_of_integers_keeps_its_low_bits(run):
    x = whole(8, dtype="int32", most=2**31 - 1)
    wanted = x * x
    run("product_of_integers", x)
    np.testing.assert_array_equal(x, wanted)


def test_atomics_fold_the_stores_of_all_cores(run):
    x, out = whole(6, 5), np.float32([0, -np.inf, np.inf]).repeat(5).reshape(3, 5)
    run("atomics", x, out)
    np.testing.assert_array_equal(out, [x.sum(0), x.max(0), x.min(0)])


def test_fresh_gm_is_poisoned(run):
    out = np.zeros(8, "float32")
    run("fresh", out)
    assert np.isnan(out).all()


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("bands_of_rows", "00 10 01 11 02 12 22 21 20"),
        ("bands_of_columns", "00 01 10 11 20 21 22 12 02"),
    ],
)
def test_the_swizzle_turns_round_in_odd_bands(run, name, order):
    blocks = np.zeros((9, 4), "uint32")
    run(name, blocks, shape=(9, 8, 1))
    assert " ".join(f"{m}{n}" for m, n, _, _ in blocks) == order
    assert all((rows, cols) == ([4, 4, 1][m], [3, 3, 2][n]) for m, n, rows, cols in blocks)
