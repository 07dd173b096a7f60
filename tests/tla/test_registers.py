"""SIMD operations against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from catlass_py import tla
from tests.tla.kit import lanes, params, random, run, simd, tile, ub

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
Load, Store, Slot = params.LoadDist, params.StoreDist, params.RegSlot


def register(dtype, seed=0):
    return random(256 // np.dtype(dtype).itemsize, dtype, seed)


def pattern(name, dtype=tla.Float32):
    return tla.create_mask(pattern=name, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, np.int32, np.int16, np.int8])
def test_binary_operations_zero_the_masked_lanes(dtype):
    x, y = register(dtype), register(dtype, 1)
    y[y == 0] = 3
    wide, on = (x.astype(np.float64), y.astype(np.float64)), np.arange(len(x)) % 3 == 0
    for op, oracle in {
        tla.add: np.add,
        tla.sub: np.subtract,
        tla.mul: np.multiply,
        tla.div: np.divide,
        tla.max: np.maximum,
        tla.min: np.minimum,
    }.items():
        exact = oracle(*wide).astype(np.int64 if np.dtype(dtype).kind == "i" else np.float64)
        got = lanes(lambda a, b, op=op: op(a, b, mask=pattern(tla.mask.M3, a.dtype)), x, y)
        assert_array_equal(got.astype(float), np.where(on, exact.astype(dtype).astype(float), 0))


def test_unary_operations_and_scalar_operands():
    x = np.abs(register(np.float32)) + 1
    got = lanes(
        lambda v: 2 * tla.exp(v) + tla.log(v) / tla.sqrt(tla.abs(tla.neg(v))) - tla.Int32(1), x
    )
    wide = x.astype(np.float64)
    assert_allclose(got, 2 * np.exp(wide) + np.log(wide) / np.sqrt(wide) - 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "on"),
    [
        ("ALLF", []),
        ("VL3", range(3)),
        ("VL128", range(64)),
        ("M4", range(0, 64, 4)),
        ("Q", range(16)),
    ],
)
def test_a_masked_store_leaves_memory_alone(name, on):
    x, expected = register(np.float32), np.full(64, 9, np.float32)
    got = simd(lambda z, t: z.store(t.load(), mask=pattern(name)), x, out=expected.copy())
    expected[list(on)] = x[list(on)]
    assert_array_equal(got, expected)


def test_update_mask_walks_a_tail_and_a_plain_store_stops_at_the_tile():
    def body(z, x):
        left = tla.Int32(70)
        for i in tla.range(3):
            mask, left = tla.update_mask(left)
            tile(z, [64], i).store(tile(x, [64], i).load(), mask=mask)
        tile(z, [8], 10).store(tla.full(-1, tla.Float32))

    x = random(192)
    assert_array_equal(simd(body, x), np.r_[x[:70], np.zeros(10), -np.ones(8), np.zeros(104)])


def test_logic_on_bits_and_masks():
    x, y = register(np.int16), register(np.int16, 1) & 7
    assert_array_equal(lanes(tla.shift_right, x, y), x >> y)
    assert_array_equal(lanes(lambda a: tla.shift_left(a, 9), x), x << 9)
    got = lanes(lambda a, b: tla.bitwise_xor(tla.bitwise_or(a, b), tla.bitwise_not(b)), x, y)
    assert_array_equal(got, (x | y) ^ ~y)

    def choose(a, b):
        low = tla.bitwise_and(tla.cmp(a, b, "lt"), tla.bitwise_not(tla.cmp(a, -50, "le")))
        return tla.where(low, a, b)

    assert_array_equal(lanes(choose, x, y), np.where((x < y) & (x > -50), x, y))
    f = register(np.float32)
    magnitude = lanes(
        lambda v: tla.bitwise_and(v, tla.full(2**31 - 1, tla.Int32).bitcast(tla.Float32)), f
    )
    assert_array_equal(magnitude, np.abs(f))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint32])
def test_reduce(dtype):
    x = register(dtype)
    for kind, oracle in zip(tla.ReductionOp, (np.add, np.maximum, np.minimum), strict=True):
        got = lanes(
            lambda v, kind=kind: tla.full(v.reduce(kind, mask=pattern("H", v.dtype)), v.dtype), x
        )
        assert_allclose(got, oracle.reduce(x[: len(x) // 2], dtype=dtype), rtol=1e-5)


def test_moves_between_lanes():
    x, y = register(np.int32), register(np.int32, 1)
    both, zipped = np.r_[x, y], np.stack([x, y], 1).ravel()
    assert_array_equal(lanes(lambda a, b: tla.interleave(a, b)[1], x, y), zipped[64:])
    assert_array_equal(lanes(lambda a, b: tla.deinterleave(a, b)[1], x, y), both[1::2])
    assert_array_equal(
        lanes(lambda a: tla.squeeze(a, pattern("M4")), x), np.r_[x[::4], np.zeros(48)]
    )
    assert_array_equal(lanes(tla.gather, x, y), x[y % 64])
    got = lanes(lambda a: tla.add(a, 0, mask=tla.interleave(pattern("ALL"), pattern("ALLF"))[0]), x)
    assert_array_equal(got, x * (np.arange(64) % 2 == 0))

    def backwards(z, table):
        indices = tla.arange(3, order="decrease", dtype=tla.Int32)
        z.store(tla.gather(tile(table, [32], 1), indices, mask=pattern("H")))

    assert_array_equal(simd(backwards, both, out=x * 0), np.r_[both[98:66:-1], np.zeros(32)])


@pytest.mark.parametrize(
    ("dtype", "mode", "oracle"),
    [
        (np.float16, params.NormalLoadParams(Load.DIST_BRC_B16), lambda m, j: m[0 * j]),
        (np.float32, params.NormalLoadParams(Load.DIST_BRC_B32), lambda m, j: m[0 * j]),
        (np.int8, params.NormalLoadParams(Load.DIST_US_B8), lambda m, j: m[j // 2]),
        (np.int16, params.NormalLoadParams(Load.DIST_US_B16), lambda m, j: m[j // 2]),
        (
            np.int16,
            params.NormalLoadParams(Load.DIST_UNPACK_B16),
            lambda m, j: m[j // 2] * (1 - j % 2),
        ),
        (np.int16, params.NormalLoadParams(Load.DIST_E2B_B16), lambda m, j: m[j // 16]),
        (np.int32, params.NormalLoadParams(Load.DIST_E2B_B32), lambda m, j: m[j // 8]),
        (np.int8, params.NormalLoadParams(Load.DIST_BLK), lambda m, j: m[j % 32]),
        (
            np.int32,
            params.BlockLoadParams(3, post_update_stride=1),
            lambda m, j: m[8 + j // 8 * 24 + j % 8],
        ),
    ],
)
def test_load_modes(dtype, mode, oracle):
    memory, out = random(512, dtype), register(dtype)
    got = simd(lambda z, m: z.store(m.load(mode)), memory, out=out)
    assert_array_equal(got, oracle(memory, np.arange(len(out))))


def test_deinterleaving_and_unaligned_accesses():
    def body(z, m):
        even, odd = m.load(params.NormalLoadParams(Load.DIST_DINTLV_B32))
        z.store(even - odd)
        shifted = tla.get_tile(m, tla.make_coord(3), tla.make_shape(64)).load(
            params.UnalignLoadParams()
        )
        tile(z, [5], 13).store(shifted, params.UnalignStoreParams())
        tile(z, [9], 9).store(odd, params.NormalStoreParams(Store.DIST_FIRST_ELEMENT_B32))

    m, expected = random(128), np.zeros(128, np.float32)
    expected[:64], expected[65:70], expected[81] = m[::2] - m[1::2], m[3:8], m[1]
    assert_array_equal(simd(body, m), expected)


def test_block_and_packed_stores():
    x, expected = register(np.int32), np.zeros(256, np.int32)
    strided = params.BlockStoreParams(block_stride=3)
    got = simd(
        lambda z, t: z.store(t.load(), strided, mask=tla.update_mask(20)[0]), x, out=expected.copy()
    )
    expected[np.arange(20) // 8 * 24 + np.arange(20) % 8] = x[:20]
    assert_array_equal(got, expected)
    for mode, wide, narrow in (
        (Store.DIST_PACK_B32, np.int32, np.int16),
        (Store.DIST_PACK_B16, np.int16, np.int8),
    ):
        x = register(wide) * 7
        got = simd(
            lambda z, t, mode=mode: z.store(t.load(), params.NormalStoreParams(mode)),
            x,
            out=np.zeros(len(x), narrow),
        )
        assert_array_equal(got, x.astype(narrow))


def test_mask_loads_and_stores():
    stored = random(64, np.int8)
    bits = np.unpackbits(stored.view(np.uint8), bitorder="little")
    for mode, expected in (("norm", bits[:256]), ("us", bits[:128].repeat(2)), ("ds", bits[::2])):
        got = simd(
            lambda z, m, mode=mode: z.store(
                m.load(params.MaskLoadParams(mode)), params.MaskStoreParams()
            ),
            stored,
            out=np.zeros(32, np.uint8),
        )
        assert_array_equal(np.unpackbits(got, bitorder="little"), expected)
    got = simd(
        lambda z: z.store(pattern("VL3"), params.MaskStoreParams()), out=np.zeros(8, np.int32)
    )
    assert got.tolist() == [0x111] + [0] * 7


def test_blocks_loaded_from_past_a_buffer_race_with_nothing():
    def body(x):
        short, neighbour = ub(64), ub(64)
        with tla.vector():
            tla.copy(neighbour, x)
            with tla.vec.func():
                short.load(params.BlockLoadParams(block_stride=2))

    assert run(body, register(np.float32)).findings == ()


def test_a_plain_mask_load_has_the_lanes_of_its_tiles_type():
    x, words = register(np.float32), np.array([0x101] + [0] * 7, np.int32)
    got = simd(lambda z, t, m: z.store(t.load(), mask=m.load(params.MaskLoadParams())), x, words)
    assert np.flatnonzero(got).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("wide", "narrow", "slot"),
    [
        (np.float32, np.float16, 1),
        (np.float32, BF16, 0),
        (np.float32, E4M3, 3),
        (np.int32, np.int8, 2),
    ],
)
def test_casts_use_slots_and_do_not_pack(wide, narrow, slot):
    small, trait = register(narrow), params.CastParams(Slot(slot))
    ratio = len(small) // 64
    widened = lanes(lambda v: v.to(wide, trait), small, out=np.zeros(64, wide))
    assert_array_equal(widened, small[slot::ratio].astype(wide))
    expected = np.zeros(len(small))
    expected[slot::ratio][:8] = widened[:8]
    got = lanes(lambda v: v.to(narrow, trait, pattern("VL8")), widened, out=np.zeros_like(small))
    assert_array_equal(got.astype(float), expected)


@pytest.mark.parametrize(
    ("values", "source", "target", "options", "expected"),
    [
        ([2.5, -2.5, 1.4], np.float32, np.int32, {}, [3, -3, 1]),
        ([2.5, -2.5], np.float32, np.int32, {"round_mode": params.RoundMode.CAST_FLOOR}, [2, -3]),
        ([0.5 + 2**-12, 1e6], np.float32, np.float16, {}, [0.5 + 2**-11, np.inf]),
        ([1e6, np.nan], np.float32, np.float16, {"sat_mode": params.SatMode.SAT}, [65504, 0]),
        ([300], np.int32, np.int8, {}, [44]),
        ([300], np.int32, np.int8, {"sat_mode": params.SatMode.SAT}, [127]),
    ],
)
def test_rounding_and_saturation(values, source, target, options, expected):
    x, out = np.resize(np.array(values, source), 64), np.zeros_like(register(target))
    got = lanes(lambda v: v.to(target, params.CastParams(**options)), x, out=out)
    assert got[:: len(out) // 64][: len(values)].tolist() == expected


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda v: v + v.bitcast(tla.Int32), "one type"),
        (lambda v: tla.add(v, v, mask=pattern("ALL", tla.Float16)), "128 lanes"),
        (lambda v: tla.add(v, v, mask=tla.mask.ALL), "create_mask"),
        (lambda v: 1.0 - v, "left of"),
        (lambda v: v.bitcast(tla.Float16), "keeps the width"),
        (lambda v: v.to(tla.Float16, params.CastParams(Slot.TWO)), "fourfold"),
        (lambda v: v.to(tla.UInt32, params.CastParams()), "no cast"),
        (lambda v: tla.shift_left(v, 1), "integer lanes"),
        (lambda v: v.bitcast(tla.Int32), "cannot go into"),
        (lambda v: v * tla.arch.block_idx(), "SIMD"),
    ],
)
def test_what_is_refused(function, words):
    with pytest.raises(tla.TlaCoreAPIError, match=words):
        lanes(function, register(np.float32))
