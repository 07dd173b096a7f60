"""What a chip's rules and assumed figures mean for every part of the library."""

import itertools

import numpy as np
import pytest

from catlass_py import Ascend960DT, Ascend960PR, Gemm, GroupedGemm, TensorSpec, fn, get_arch, tuning
from catlass_py.broadcast import Elementwise
from catlass_py.cli.entry import main
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler import SplitKScheduler, SwatScheduler
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.tuning.trace import format_trace

HALF = TensorSpec((512, 512), "float16")


def test_the_960s():
    chips = get_arch("ascend 960dt"), get_arch("960PR")
    assert chips == (Ascend960DT, Ascend960PR)
    assert [(c.catlass_arch, c.ub_size, c.l0c_size, c.l1_size) for c in chips] == [
        (9201, 385_024, 262_144, 524_288),
        (9202, 385_024, 524_288, 524_288),
    ]


@pytest.mark.parametrize("acc_in_ub", [False, True])
@pytest.mark.parametrize("chip", [Ascend960DT, Ascend960PR], ids=str)
def test_a_960_runs_with_its_larger_ub(chip, acc_in_ub):
    x = np.random.default_rng(0).integers(-3, 4, (300, 300)).astype(np.float16)
    gemm = Gemm(fn.relu, arch=chip, mode="checked", acc_in_ub=acc_in_ub, cores=1)
    assert 248 * 1024 < gemm.plan(x, x).ub.end <= 376 * 1024
    np.testing.assert_array_equal(gemm(x, x), np.maximum(x.astype(float) @ x, 0))
    assert f"Catlass::Arch::{chip.name};" in gemm.plan(x, x).to_cpp()


def estimate(arch):
    return tuning.estimate("swat", (512, 512, 512), dtype="f16", arch=arch)


TEXTS = {
    "plan": lambda arch: Gemm(arch=arch).plan(HALF, HALF),
    "export": lambda arch: Gemm(fn.relu, arch=arch).plan(HALF, HALF).to_cpp(),
    "elementwise": lambda arch: Elementwise(np.add, arch=arch).plan(HALF, HALF),
    "estimate": estimate,
    "repr": lambda arch: repr(estimate(arch)),
    "trace": lambda arch: format_trace(estimate(arch)),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_borrowed_figures_are_labelled(text):
    assert "assumed" in str(text("960DT"))
    assert "assumed" not in str(text("950"))


@pytest.mark.parametrize(
    "command",
    [
        "compare --shape 512,512,512",
        "compare --shape 512,512,512 --json",
        "broadcast --shape 64,512 512",
        "collective all_gather --shape 512,512,512 --ranks 2",
    ],
)
def test_commands_name_the_borrowed_figures(command, capsys):
    assert main([*command.split(), "--arch", "960PR"]) == 0
    assert "gm_rate" in "".join(capsys.readouterr())


@pytest.mark.parametrize("name", ["910B2C", "Ascend910_9391", "910_9362", "910-9382", "Atlas A3"])
def test_relatives_of_the_910b_point_to_its_family(name):
    with pytest.raises(ArgumentError, match=r'"AtlasA2" with cores=') as caught:
        get_arch(name)
    assert "950" not in str(caught.value)


@pytest.mark.parametrize(("l1_k", "l0_k"), [(128, 32), (96, 64), (192, 96)])
def test_mx_depths_are_multiples_of_64(l1_k, l0_k):
    scheduler = SwatScheduler.configure(base_m=128, base_n=128, l1_k=l1_k, l0_k=l0_k)
    plain, scaled = (TensorSpec((256, 256), "e4m3", mx=mx) for mx in (False, True))
    Gemm(scheduler=scheduler).plan(plain, plain)
    with pytest.raises(UnsupportedError, match="multiple of 64"):
        Gemm(scheduler=scheduler).plan(scaled, scaled)
    with pytest.raises(UnsupportedError, match="multiple of 64"):
        tuning.estimate(scheduler, (256, 256, 256), dtype="mxfp8", arch="950")


@pytest.mark.parametrize("dtype", ["e4m3", "e2m1"])
def test_default_tiles_suit_mx(dtype):
    wide = SwatScheduler.configure(base_n=1024 if dtype == "e2m1" else 512)
    for scheduler, k in itertools.product([None, wide, *SCHEDULERS], (32, 96, 4000)):
        a, b = (TensorSpec(shape, dtype, mx=True) for shape in ((300, k), (1, k, 700)))
        if scheduler == "group_split_m":
            plan = GroupedGemm(scheduler=scheduler).plan(a, b, groups=[300])
        else:
            plan = Gemm(scheduler=scheduler).plan(a, b)
        assert plan.schedule.cube_tile.l1_k % 64 == plan.schedule.cube_tile.l0_k % 64 == 0


def test_a_split_of_k_stops_at_the_mx_depth():
    a, b = (TensorSpec(shape, "e4m3", mx=True) for shape in ((64, 256), (256, 64)))
    tile = Gemm(scheduler=SplitKScheduler.configure(split_k_factor=4)).plan(a, b).schedule.cube_tile
    assert (tile.l1_k, tile.l0_k) == (64, 64)


def test_tune_suits_mx():
    for each in tuning.tune((32, 2048, 160), dtype="mxfp8", arch="950", top=50):
        assert each.schedule.cube_tile.l1_k % 64 == each.schedule.cube_tile.l0_k % 64 == 0
