"""Layouts, copy routes and the cube, against index formulas and float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from catlass_py import tla
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.machine.patches import Tile
from catlass_py.tla.ops.operands import patch_of
from catlass_py.tla.values.layouts import LayoutTag
from tests.tla.kit import arch, chip_like, params, random, run, sync, tile

Fix, Mode = params.CopyL0C2DstParams, params.L0C2UBMode
BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def bound(matrix, tag):
    stored = matrix if tag is arch.RowMajor else np.ascontiguousarray(matrix.T)
    return tla.from_dlpack(stored, layout_tag=tag)


def test_the_worked_layouts_of_the_reference():
    zn, nz = (tla.make_layout_with_tag((128, 64), tla.Float16, tag) for tag in (arch.zN, arch.nZ))
    assert (zn.shape, zn.stride) == (((16, 8), (16, 4)), ((16, 256), (1, 2048)))
    assert (nz.shape, nz.stride) == (((16, 8), (16, 4)), ((1, 1024), (16, 256)))
    assert tla.make_layout_with_tag((3, 5), tla.Float32).stride == (8, 1)


def test_tiles_crop_their_origin():
    source = tla.from_dlpack(np.zeros((10, 20), np.float32))
    last, cut = tile(source, (4, 16), 2, 1), tla.get_tile(source, (3, 18), (2, 8))
    assert (last.shape, last.origin_shape, last.coord, last.stride) == (
        (4, 16),
        (2, 4),
        (8, 16),
        (20, 1),
    )
    assert (cut.shape, cut.origin_shape, cut.coord) == ((2, 2), (2, 2), (3, 18))
    assert (cut.dtype, cut.addrspace, cut.layout_tag) == ("f32", "gm", "RowMajor")


@given(st.sampled_from(LayoutTag), st.tuples(*[st.integers(0, 20)] * 4))
def test_a_patch_is_the_bytes_that_shape_and_stride_name(tag, box):
    kind = tla.Float8E8M0 if "Mx" in tag else tla.Int16
    width, (row, col, rows, cols) = kind.width // 8, (*box[:2], box[2] + 1, box[3] + 1)
    whole = tla.from_dlpack(
        np.zeros(1, np.int16), layout_tag=tag, origin_shape=(43, 45), element_type=kind
    )

    def offsets(axis, indices):
        shape, stride = whole.shape[axis], whole.stride[axis]
        if isinstance(shape, int):
            return indices * stride
        return indices % shape[0] * stride[0] + indices // shape[0] * stride[1]

    places = offsets(0, row + np.arange(rows))[:, None] + offsets(1, col + np.arange(cols))
    memory = Memory("test", arch.L1, bytearray(8192), None)
    patch = patch_of(memory, tla.get_tile(whole, (row, col), (rows, cols)), (rows, cols))
    values, expected = random((rows, cols), f"u{width}") | 1, np.zeros(8192 // width, f"u{width}")
    patch.write(Tile(values, None))
    expected[places] = values
    assert_array_equal(np.frombuffer(memory.raw, expected.dtype), expected)
    assert_array_equal(patch.read().bits, values)
    covered = {
        start + r * pitch + i
        for start, n, count, pitch in patch.regions
        for r in range(count)
        for i in range(n)
    }
    assert covered == {place * width + i for place in places.ravel().tolist() for i in range(width)}


def multiply(l1a, l1b, c, **options):
    """Multiply two L1 tiles in two steps along K, and give the accumulator."""
    kind = tla.Int32 if l1a.dtype == "i8" else tla.Float32
    acc, (m, n) = chip_like(c, arch.L0C, dtype=kind), c.origin_shape
    for k in range(2):
        parts = tile(l1a, (m, 32), 0, k), tile(l1b, (32, n), k, 0)
        operands = [
            chip_like(part, space) for part, space in zip(parts, (arch.L0A, arch.L0B), strict=True)
        ]
        sync()
        for target, source in zip(operands, parts, strict=True):
            tla.copy(target, source)
        sync()
        tla.mmad(acc, *operands, init_c=k == 0, **options)
    sync()
    return acc


def in_l1(tensor):
    copy = chip_like(tensor, arch.L1)
    tla.copy(copy, tensor)
    return copy


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("tags", [(arch.RowMajor,) * 3, (arch.ColumnMajor,) * 3])
@pytest.mark.parametrize(
    ("left", "right", "out"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f2", "f2"),
        (BF16, BF16, BF16),
        ("i1", "i1", "i4"),
        (E4M3, E5M2, "f4"),
    ],
)
def test_matmul_of_each_type_with_relu(left, right, out, tags):
    def body(a, b, c):
        with tla.cube():
            tla.copy(c, multiply(in_l1(a), in_l1(b), c), Fix(relu_enable=True))

    a, b = random((19, 50), left), random((50, 21), right, 1)
    stored = np.zeros((19, 21) if tags[2] is arch.RowMajor else (21, 19), out)
    run(body, bound(a, tags[0]), bound(b, tags[1]), tla.from_dlpack(stored, layout_tag=tags[2]))
    got = (stored if tags[2] is arch.RowMajor else stored.T).astype(float)
    rounding = 2.0**-8 if np.dtype(out).itemsize == 2 else 0
    assert_allclose(got, np.maximum(product(a, b), 0), rtol=rounding, atol=2e-5)


@pytest.mark.parametrize(
    ("mode", "expected"), [("DISABLE", 3), ("NEAREST_ZERO", 2), ("NEAREST_EVEN", 4)]
)
def test_hf32_breaks_ties(mode, expected):
    def body(a, b, c):
        with tla.cube():
            tla.copy(c, multiply(in_l1(a), in_l1(b), c, hf32_mode=params.HF32Mode[f"HF32_{mode}"]))

    c = np.zeros((1, 1), np.float32)
    run(body, np.full((1, 40), 2048 + 3, np.float32), np.eye(40, 1, dtype=np.float32), c)
    assert c[0, 0] == 2048 + expected


def test_atomic_adds_from_many_blocks_and_a_product_fed_back_through_l1():
    def body(a, b, c):
        with tla.cube():
            l1b, middle = in_l1(b), chip_like(a, arch.L1)
            tla.copy(middle, multiply(in_l1(a), l1b, c))
            tla.copy(c, multiply(middle, l1b, c), Fix(atomic_mode=params.AtomicMode.ADD))

    a, b, c = random((20, 40)), random((40, 40), seed=1), np.ones((20, 40), np.float32)
    run(body, a, b, c, block_num=3)
    assert_allclose(c, 1 + 3 * product(product(a, b), b), atol=1e-3)


@pytest.mark.parametrize(
    ("mode", "shares"),
    [
        (Mode.SPLIT_M, {0: np.s_[:10], 1: np.s_[10:]}),
        (Mode.SPLIT_N, {0: np.s_[:, :32], 1: np.s_[:, 32:]}),
        (Mode.NO_SPLIT_VEC_1, {1: np.s_[:]}),
    ],
)
def test_l0c_to_ub(mode, shares):
    def body(a, b, c, *outs):
        buffer, full = chip_like(c), tla.cross_flag("full")
        with tla.cube():
            tla.copy(buffer, multiply(in_l1(a), in_l1(b), c), Fix(l0c2ub_mode=mode))
            tla.cross_core_set_flag(full, arch.FIX)
        with tla.vector():
            tla.cross_core_wait_flag(full, arch.MTE3)
            for aiv, out in zip(shares, outs, strict=True):
                if arch.sub_block_idx() == aiv:
                    tla.copy(out, buffer)

    a, b = random((19, 40)), random((40, 40), seed=1)
    expected = [product(a, b)[share] for share in shares.values()]
    outs = [np.zeros(part.shape, np.float32) for part in expected]
    run(body, a, b, np.zeros((19, 40), np.float32), *outs)
    for out, part in zip(outs, expected, strict=True):
        assert_allclose(out, part, atol=1e-4)


@pytest.mark.parametrize("tag", [arch.zN, arch.zNUnAlign])
def test_block_stores_lay_out_a_tile_for_l1(tag):
    def body(a, b, c):
        plain, blocked, l1a = chip_like(a), chip_like(a, tag=tag), chip_like(a, arch.L1)
        ready = tla.cross_flag("ready")
        with tla.vector():
            tla.copy(plain, a)
            sync()
            with tla.vec.func():
                stride = params.BlockStoreParams(block_stride=blocked.stride[1][1] // 8)
                for row in tla.range(19):
                    tile(blocked, (1, 64), row, 0).store(
                        tile(plain, (1, 64), row, 0).load(), stride
                    )
            sync()
            tla.copy(l1a, blocked)
            tla.cross_core_set_flag(ready, arch.MTE3)
        with tla.cube():
            tla.cross_core_wait_flag(ready, arch.MTE1)
            tla.copy(c, multiply(l1a, in_l1(b), c))

    a, b, c = random((19, 56)), random((56, 8), seed=1), np.zeros((19, 8), np.float32)
    run(body, a, b, c)
    assert_allclose(c, product(a, b), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_ub_to_ub_plain_and_transposed(dtype):
    def body(x, y):
        first, second, turned = chip_like(x), chip_like(x), chip_like(x, tag=arch.ColumnMajor)
        with tla.vector():
            for target, source in ((first, x), (second, first), (turned, second)):
                tla.copy(target, source)
                sync()
            tla.copy(y, tla.make_tensor_like(turned.ptr, y, arch.RowMajor))

    x, y = random((32, 64), dtype), np.zeros((64, 32), dtype)
    run(body, x, y)
    assert_array_equal(y, x.T)


@pytest.mark.parametrize("row_major_scales", [True, False])
def test_mx_with_fp4_operands_of_both_formats(row_major_scales):
    m, n, k, groups = 18, 20, 128, 4
    generator = np.random.default_rng(0)
    a, b = (generator.integers(0, 16, (rows, k), dtype=np.uint8) for rows in (m, n))
    sa, sb = (generator.integers(125, 130, (rows, groups), dtype=np.uint8) for rows in (m, n))

    def packed(nibbles, tag, shape, kind):
        stored = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(np.int8)
        return tla.from_dlpack(stored, layout_tag=tag, origin_shape=shape, element_type=kind)

    def scales(values, tag, shape, by_pairs):
        stored = (
            values.reshape(-1, groups // 2, 2).transpose(1, 0, 2).copy() if by_pairs else values
        )
        return tla.from_dlpack(
            stored, layout_tag=tag, origin_shape=shape, element_type=tla.Float8E8M0
        )

    def body(a, b, sa, sb, c):
        with tla.cube():
            l1a, l1b, l1sa, l1sb = [in_l1(tensor) for tensor in (a, b, sa, sb)]
            acc = chip_like(c, arch.L0C)
            for step in tla.range(2):
                left, right = tile(l1a, (m, 64), 0, step), tile(l1b, (64, n), step, 0)
                l0a, l0b = chip_like(left, arch.L0A), chip_like(right, arch.L0B)
                sync()
                tla.copy(l0a, left, scale=tile(l1sa, (m, 2), 0, step))
                tla.copy(l0b, right, scale=tile(l1sb, (2, n), step, 0))
                sync()
                tla.mmad_mx(acc, l0a, l0b, init_c=step == 0)
            sync()
            tla.copy(c, acc)

    c, order = np.zeros((m, n), np.float32), "RowMajor" if row_major_scales else "ColMajor"
    run(
        body,
        packed(a, arch.RowMajor, (m, k), tla.Float4E2M1),
        packed(b, arch.ColumnMajor, (k, n), tla.Float4E1M2),
        scales(sa, f"{order}MxScaleA", (m, groups), not row_major_scales),
        scales(sb, f"{order}MxScaleB", (groups, n), row_major_scales),
        c,
    )

    def values(nibbles, magnitudes, scale):
        return np.r_[magnitudes, -magnitudes][nibbles] * 2.0 ** (scale.repeat(32, 1) - 127.0)

    e2m1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    assert_array_equal(c, values(a, e2m1, sa) @ values(b, np.arange(8) / 4, sb).T)


def test_a_matrix_times_its_transpose_is_symmetric_so_both_write_backs_agree():
    def body(a, transposed, c):
        with tla.cube():
            acc = multiply(in_l1(a), in_l1(transposed), c)
            mirror = tla.make_layout((40, 40), (1, 40), layoutTag=arch.ColumnMajor)
            tla.copy(c, acc)
            tla.copy(tla.make_tensor(c.ptr, mirror), acc)

    a, c = random((40, 64)), np.zeros((40, 40), np.float32)
    run(body, a, bound(a.T, arch.ColumnMajor), c)
    assert_array_equal(c, c.T)
    assert_allclose(c, product(a, a.T), atol=1e-4)
