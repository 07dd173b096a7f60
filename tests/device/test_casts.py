import itertools
import random

import numpy as np
import pytest

from catlass_py.device import RoundMode, cast
from catlass_py.device.casts import cast_into, scalar_as
from catlass_py.device.formats import FORMATS, as_format
from catlass_py.errors import ArgumentError
from tests.device import oracle
from tests.device.oracle import INTEGERS, MODES, NARROW_FLOATS, assert_same

FIVE = "rint floor ceil round trunc"
TENTHS = [1.4, 1.5, 1.6, 2.4, 2.5, 2.6]

# The worked examples of the vendor's AscendC API reference (precision conversion, and Cast).
BETWEEN_TWO = [
    # input, source, targets, lower result, upper result, the modes that give the upper one
    (0.5 + 2**-12, "f32", "f16", 0.5, 0.5 + 2**-11, "ceil round"),
    (0.5 + 2**-9 + 2**-11, "f32", "bf16", 0.5, 0.5 + 2**-8, "rint ceil round"),
    (0.5, "f32", "f32", 0, 1, "ceil round"),
    (2**22 + 0.5, "f32", "i32 i64", 2**22, 2**22 + 1, "ceil round"),
    (1.5, "f32", "i32", 1, 2, "rint ceil round"),
    (2.5, "f32", "i32", 2, 3, "ceil round"),
    (1.75, "f16", "u8", 1, 2, "rint ceil round"),
    (127.5, "f16", "i16", 127, 128, "rint ceil round"),
    (-1.5, "f16", "i32", -2, -1, "ceil trunc"),
    (64.5, "bf16", "i32", 64, 65, "ceil round"),
    (2.90573e-06, "bf16", "f16", 48 * 2**-24, 49 * 2**-24, "rint ceil round"),
    (2.5, "bf16", "e2m1", 2, 3, "ceil round"),
    (4098, "i16", "f16", 4096, 4100, "ceil round"),
    (2**25 + 3, "i32", "f32", 2**25, 2**25 + 4, "rint ceil round"),
    (2**35 + 2**12 + 2**11, "i64", "f32", 2**35 + 2**12, 2**35 + 2**13, "rint ceil round"),
    (2**35 + 2**12 + 2**11, "f64", "f32", 2**35 + 2**12, 2**35 + 2**13, "rint ceil round"),
    (2**61 + 2**9 + 2**8, "i64", "f64", 2**61 + 2**9, 2**61 + 2**10, "rint ceil round"),
    (2**35 + 2**28 + 2**27, "f64", "bf16", 2**35 + 2**28, 2**35 + 2**29, "rint ceil round"),
]
WORKED = [
    # input, source, targets, modes, result
    (0.5 + 2**-12, "f32", "f16", "odd", 0.5 + 2**-11),
    (3.14159, "f32", "f16", "odd", 3.142578125),
    (3.14159, "f32", "bf16", "none", 3.140625),
    (3.140625, "bf16", "f32", "none", 3.140625),
    (2**22 + 0.5, "f32", "i16", FIVE, 32767),
    (127.5, "f16", "i8", FIVE, 127),
    (-1.5, "f64", "i32 i64", "trunc", -1),
    (TENTHS, "f16", "i32", "rint none", [1, 2, 2, 2, 2, 3]),
    (TENTHS, "f16", "i32", "round", [1, 2, 2, 2, 3, 3]),
    (TENTHS, "f16", "i32", "ceil", [2, 2, 2, 3, 3, 3]),
    (TENTHS, "f16", "i32", "floor trunc", [1, 1, 1, 2, 2, 2]),
    ([257, -np.inf], "f16", "u8", "rint", [255, 0]),
    (2**15 - 1, "i16", "u8", "none", 255),
    (2**16 - 1, "u16", "u8", "none", 255),
    (2**31 - 1, "i32", "u8", "none", 255),
    (2**31 - 1, "i32", "u16", "none", 65535),
    (2**31 - 1, "i32", "i16", "none", 32767),
    (2**32 - 1, "u32", "u8", "none", 255),
    (2**32 - 1, "u32", "u16", "none", 65535),
    (2**32 - 1, "u32", "i16", "none", 32767),
    (2**31, "i64", "i32", "none", 2**31 - 1),
    (127, "i8", "i16 i32", "none", 127),
    (255, "u8", "u16 u32", "none", 255),
    (32767, "i16", "i32 u32 f32", "none", 32767),
    (65535, "u16", "u32", "none", 65535),
    (2**31 - 1, "i32", "i64", "none", 2**31 - 1),
    (1, "u8", "f16", "none", 1),
    (-1, "i8", "f16", "none", -1),
    (2, "e2m1", "bf16", "none", 2),
    (2, "e4m3", "f32", "none", 2),
    (2, "e5m2", "f32", "none", 2),
    (1.5 - 2**-10, "f16", "f32", "none", 1.5 - 2**-10),
    (1.5 - 2**-6, "bf16", "f32", "none", 1.5 - 2**-6),
] + [
    (value, source, targets, mode, upper if mode in upward else lower)
    for value, source, targets, lower, upper, upward in BETWEEN_TWO
    for mode in FIVE.split()
]


def test_the_vendors_worked_casts():
    for value, source, targets, modes, expected in WORKED:
        x = np.array(value).astype(as_format(source).dtype)
        for target, mode in itertools.product(targets.split(), modes.split()):
            assert cast(x, target, mode).tolist() == expected, (value, source, target, mode)
    assert cast(np.float16(257), "u8", "rint", saturate=False) == 1
    assert cast(np.int32(256), "u8", saturate=False) == 0


def every_value(name):
    """All values of a format, in its own type and in float64."""
    dtype = FORMATS[name].dtype
    if name in INTEGERS:
        x = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
        return x, x.astype(np.float64)
    if name == "float8_e8m0fnu":
        exact = np.array([2.0 ** (code - 127) for code in range(255)] + [np.nan])
    else:
        exact = oracle.values_by_code(name)
    return np.arange(len(exact), dtype=f"u{dtype.itemsize}").view(dtype), exact


def check_narrow_floats(x, exact, mode, targets=NARROW_FLOATS):
    for target, saturate in itertools.product(targets, (None, True)):
        expected = oracle.to_narrow_float(exact, target, mode, saturate)
        result = cast(x, target, mode, saturate)
        assert result.dtype == FORMATS[target].dtype
        assert_same(result, expected, (target, mode, saturate))


def check_integers(x, whole, exact, mode):
    for target, saturate in itertools.product(INTEGERS, (None, False)):
        expected = oracle.to_integer(whole, exact, target, saturate)
        result = cast(x, target, mode, saturate)
        assert result.dtype == target
        assert_same(result, expected, (target, mode, saturate))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", [*NARROW_FLOATS[:-1], "float8_e8m0fnu", "int8", "uint8"])
def test_every_value_of_a_narrow_format_to_every_target(source, mode):
    x, exact = every_value(source)
    check_narrow_floats(x, exact, mode)
    check_integers(x, oracle.to_whole(exact, mode), exact, mode)
    for target in ("float32", "float64"):
        assert_same(cast(x, target, mode, saturate=True), exact, target)


@pytest.mark.parametrize("mode", MODES)
def test_every_int16_to_the_16_bit_floats(mode):
    check_narrow_floats(*every_value("int16"), mode, ("float16", "bfloat16"))


def around(values):
    with np.errstate(over="ignore"):
        near = [np.nextafter(values, values.dtype.type(end)) for end in (-np.inf, np.inf)]
    both = np.concatenate([values, *near])
    return np.concatenate([both, -both])


@pytest.mark.parametrize("target", NARROW_FLOATS)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_ties_and_near_ties_round_once(source, target):
    steps = oracle.ladder(target)
    ties = (steps[:-1] + steps[1:]) / 2
    stride = 1 if len(steps) < 256 else 15
    edges = [np.finfo(source).max, np.inf, np.nan]
    x = np.concatenate([steps[:-1:stride], ties[::stride], ties[-2:], edges])
    x = around(x.astype(source))
    for mode in MODES:
        check_narrow_floats(x, x.astype(np.float64), mode, [target])


def test_every_float16_tie_in_an_array_without_overflow():
    steps = oracle.ladder("float16")
    x = around(np.concatenate([steps[:-1], (steps[:-1] + steps[1:]) / 2]).astype(np.float32))
    assert_same(cast(x, "f16"), oracle.to_narrow_float(x.astype(float), "float16", "rint", None))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_wide_floats_to_integers(source):
    powers = 2.0 ** np.arange(70)
    x = np.concatenate([np.arange(600) / 2, powers, powers - 0.5, powers * 1.37, [np.inf, np.nan]])
    x = around(x.astype(source))
    exact = x.astype(np.float64)
    for mode in MODES:
        check_integers(x, oracle.to_whole(exact, mode), exact, mode)


def integers_near_ties(low, high):
    rng = random.Random(0)
    numbers = {low, high, 0, 1}
    for length, kept in itertools.product((26, 31, 32, 54, 56, 63, 64), (8, 24, 53)):
        for last_bit in (0, 1) * (kept < length):
            head = (1 << kept - 1) | rng.getrandbits(kept - 2) << 1 | last_bit
            tie = (2 * head + 1) << length - kept - 1
            numbers |= {sign * (tie + nudge) for sign in (1, -1) for nudge in (-1, 0, 1)}
    return sorted(number for number in numbers if low <= number <= high)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_round_once(source):
    numbers = integers_near_ties(np.iinfo(source).min, np.iinfo(source).max)
    x = np.array(numbers, source)
    for target, mode in itertools.product(("float64", "float32", "bfloat16"), MODES):
        expected = [oracle.to_wide_float(number, target, mode) for number in numbers]
        assert_same(cast(x, target, mode), expected, (target, mode))
    check_integers(x, np.array(numbers, object), x.astype(float), "none")


@pytest.mark.parametrize("mode", MODES)
def test_float64_to_float32(mode):
    lower = np.random.default_rng(0).integers(0, 0x7F00_0000, 40, np.uint32)
    lower[:3] = 0, 1, 0x7F_FFFF
    x = around((lower.view("f4").astype(float) + (lower + 1).view("f4")) / 2)
    assert_same(
        cast(x, "f32", mode), [oracle.to_wide_float(v, "float32", mode) for v in x.tolist()]
    )


def test_float32_never_saturates():
    largest = float(np.finfo("f4").max)
    x = np.array([1e300, -1e300, np.inf, np.nan])
    assert_same(cast(x, "f32", saturate=True), [np.inf, -np.inf, np.inf, np.nan])
    assert_same(cast(x, "f32", "floor", saturate=True), [largest, -np.inf, np.inf, np.nan])


def test_scales_clamp_and_keep_nan():
    x = np.array([1, 1.4, 1.5, 3.9, 0, 2.0**-127, 1e-45, np.inf, np.nan, -2], np.float32)
    codes = [127, 127, 128, 129, 0, 0, 0, 254, 255, 255]
    assert cast(x, "e8m0").view("u1").tolist() == codes
    assert cast(x, "e8m0", saturate=True).view("u1").tolist() == codes
    assert cast(x[:4], "e8m0", "floor").view("u1").tolist() == [127, 127, 127, 128]
    scales, exact = every_value("float8_e8m0fnu")
    assert cast(exact, "e8m0").tobytes() == scales.tobytes()


@pytest.mark.parametrize("mode", MODES)
def test_python_ints_of_any_length(mode):
    for number in (10**30, 2**80 + 2**56 + 1, -(2**80) - 2**27, 2**80 + 2**27 + 1, 2**80 - 2**26):
        for target in ("float64", "float32"):
            assert cast(number, target, mode) == oracle.to_wide_float(number, target, mode)
    assert cast(-(2**70), "i64", mode) == -(2**63)
    assert cast(2**70 + 5, "i8", mode, saturate=False) == 5


def test_input_as_people_bring_it():
    assert cast([True, False], "half").tolist() == [1, 0]
    assert cast(2.5, np.int8, "CAST_ROUND") == 3
    assert cast(np.array([1.5, 300], ">f4"), "int8", RoundMode.FLOOR).tolist() == [1, 127]
    assert cast(np.array([3], np.longlong), "bf16").tolist() == [3]
    for source, target in itertools.product(FORMATS.values(), repeat=2):
        assert cast(np.empty((0, 3), source.dtype), target).shape == (0, 3)


def test_the_result_is_never_the_input():
    for entry in FORMATS.values():
        x = np.ones(4, entry.dtype)
        x.flags.writeable = False
        result = cast(x, entry)
        assert result.flags.writeable
        assert not np.shares_memory(result, x)


@pytest.mark.parametrize("target", ["f16", "bf16", "e4m3", "i8", "i32"])
def test_large_strided_arrays_match_flat_ones(target):
    base = np.random.default_rng(0).standard_normal((2, 300, 400), np.float32) * 50
    for x in (base, base.T, base[::-1, :, ::2], np.broadcast_to(base[0, 0], (200, 400))):
        expected = cast(x.ravel(), target).reshape(x.shape)
        assert np.array_equal(cast(x, target), expected)
        canvas = np.zeros((*x.shape, 2), expected.dtype)
        cast_into(canvas[..., 0], x, RoundMode.NONE, None)
        assert np.array_equal(canvas[..., 0], expected)
        assert not canvas[..., 1].any()


def test_cast_into_takes_either_byte_order():
    out = np.zeros(3000, ">f2")
    cast_into(out, np.full(3000, 1.5, ">f4"), RoundMode.NONE, None)
    assert (out == 1.5).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.0, "flaot16"), "Did you mean 'float16'"),
        ((1.0, "f16", "nearest"), "Unknown round mode"),
        ((1.0, "f16", "rint", "yes"), "saturate must be"),
        ((1j, "f16"), "real numbers"),
        (("1.0", "f16"), "real numbers"),
        ((10**400, "f16"), "beyond every format"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        cast(*arguments)


@pytest.mark.parametrize(
    ("number", "name", "expected"),
    [
        (0.1, "f32", np.float32(0.1)),
        (1e39, "f32", np.inf),
        (2**60 + 2**36 + 1, "f32", 2**60 + 2**37),
        (1 + 2**-11 + 2**-40, "f16", 1 + 2**-10),
        (1 + 2**-8 + 2**-40, "bf16", 1 + 2**-7),
        (-1e5, "f16", -np.inf),
        (1e-30, "f16", 0),
        (np.float16(3), "i8", 3),
        (-128.0, "i8", -128),
        (True, "i32", 1),
    ],
)
def test_scalar_operands(number, name, expected):
    dtype = as_format(name).dtype
    scalar = scalar_as(number, dtype)
    assert type(scalar) is dtype.type
    assert float(scalar) == expected


@pytest.mark.parametrize("number", [0.5, 128, -129, np.nan, np.inf, 10**400])
def test_an_integer_scalar_must_be_whole_and_in_range(number):
    with pytest.raises(ArgumentError, match="whole number from -128 to 127"):
        scalar_as(number, np.dtype("int8"))
