import math

import numpy as np
import pytest

from catlass_py import tla
from tests.tla.kit import arch, launch, params, run

Round = params.ScalarRoundMode


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: tla.Int32(-7) // 2, -3),
        (lambda: tla.Int32(-7) % 2, -1),
        (lambda: 7 % tla.Int32(-2), 1),
        (lambda: tla.Int32(2**31 - 1) + 1, -(2**31)),
        (lambda: tla.Int32(-8) >> 1, -4),
        (lambda: tla.UInt8(3) - tla.UInt8(4), 255),
        (lambda: ~tla.UInt16(0), 65535),
        (lambda: ~tla.Bool(True), False),
        (lambda: tla.Int32(300).to(tla.Int8), 44),
        (lambda: tla.Int8(-1).to(tla.UInt32), 2**32 - 1),
        (lambda: tla.cast(tla.Float32(-2.7), tla.Int32), -2),
        (lambda: tla.Float32(0.1) + 0.2, float(np.float32(0.1) + np.float32(0.2))),
        (lambda: tla.Float16(2049.0), 2048.0),
        (lambda: tla.Float16(1e6), math.inf),
        (lambda: tla.BFloat16(3.14159), 3.140625),
        (lambda: tla.Float32(1.0) / 0.0, math.inf),
        (lambda: tla.Float32(2.0) ** 3.0, 8.0),
        (lambda: tla.Float32(2.25).sqrt(), 1.5),
        (lambda: tla.Float32(1.0).bitcast(tla.Int32), 0x3F800000),
        (lambda: tla.Float32(math.nan) != 1.0, False),
        (lambda: tla.Float32(2.5).to(tla.Int32, round_mode=Round.NEAREST_EVEN), 2),
        (lambda: tla.Float32(2.5).to(tla.Int32, round_mode=Round.NEAREST_AWAY), 3),
        (lambda: tla.Float32(-1.5).to(tla.Int32, round_mode=Round.FLOOR), -2),
        (lambda: tla.Float32(3.14159).to(tla.Float16, round_mode=Round.ODD), 3.142578125),
    ],
)
def test_arithmetic_is_the_devices(compute, expected):
    assert compute().value == expected


@pytest.mark.parametrize(
    "compute",
    [
        lambda: tla.Int64(1) + 1,
        lambda: tla.Float16(1.0) * 2.0,
        lambda: tla.Float32(1.0) * 2,
        lambda: tla.Int32(1) / 2,
        lambda: tla.Float32(1.0) // 2.0,
        lambda: tla.Float16(4.0).sqrt(),
        lambda: tla.Int32(1).bitcast(tla.Float16),
        lambda: tla.Float32(1.0).to(tla.Int32, round_mode=params.RoundMode.CAST_CEIL),
        lambda: tla.Integer(1),
    ],
)
def test_there_is_no_promotion(compute):
    with pytest.raises(TypeError):
        compute()


def test_python_numbers_map_to_types():
    kinds = [type(tla.as_numeric(x)) for x in (True, 2**31 - 1, 2**31, 0.5)]
    assert kinds == [tla.Bool, tla.Int32, tla.Int64, tla.Float32]
    assert (tla.Bool.dtype, tla.BFloat16.width, tla.UInt8.signed) == ("i1", 16, False)
    assert tla.dtype_size_bytes("bf16") == 2


def test_without_strictness_a_refused_rule_warns_once_and_keeps_its_meaning():
    def body(out):
        for i in tla.range(3):
            out[i] = i.to(tla.Float32) * 2

    out = np.zeros(3, np.float32)
    with tla.settings(strict=False), pytest.warns(UserWarning, match="one type") as caught:
        run(body, out)
    assert (len(caught), caught[0].filename, out.tolist()) == (1, __file__, [0, 2, 4])


def test_indexing_is_relative_to_the_view_in_either_layout():
    @tla.kernel
    def kernel(x, out):
        corner = tla.tile_view(x, tla.make_shape(2, 2), tla.make_coord(1, 0))
        out[0], out[1], out[2] = corner[0, 1], x[3, 2], 7

    x, out = np.arange(12, dtype=np.int16).reshape(3, 4), np.zeros(3, np.int16)
    launch(kernel, tla.from_dlpack(x, layout_tag=arch.ColumnMajor), out)
    assert out.tolist() == [x.T[2, 1], x.T[3, 2], 7]


def test_print(capfd):
    def body(x):
        with tla.vector():
            tla.print(arch.block_idx() + 5)
            tla.print("x={} of {}", x[0, 1], 2)
            tla.print(x[1, 2])
            tla.print("{} {{}}\nend\n", x[0, 0] == 0.0)
            tla.print(x, 3)

    run(body, np.arange(8, dtype=np.float32).reshape(2, 4) / 4)
    assert capfd.readouterr().out.splitlines() == [
        "TLA printf: core=0 block=0 x=5",
        "TLA printf: core=0 block=0 x=0.250000 of 2",
        "TLA printf: core=0 block=0 v=1.500000",
        "TLA printf: core=0 block=0 1 {}\\nend",
        "tla.print dtype=float32 subblock=0 shape=[2,4] count=3 values=[0.0, 0.25, 0.5]",
    ]
