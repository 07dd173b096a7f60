import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest

from catlass_py import get_arch
from catlass_py.cost.calibration import named_constants
from catlass_py.errors import ArgumentError
from catlass_py.tuning import compare, estimate
from tests.cli.profile_samples import (
    SUMMARY,
    TUNER,
    summary_line,
    tuner_estimate,
    tuner_line,
    write_op,
)

STOCK = get_arch("910B3")
SHAPES = [(2**m, 2**n, 2**k) for m in (7, 10) for n in (8, 11) for k in (8, 10, 12)]
UNSEEN = [(384, 768, 512), (1536, 1024, 3072), (200, 3000, 2000)]
FIRST_FORMAT = {
    "format": "catlass-py calibration",
    "version": 1,
    "chip": "910B3",
    "clock_mhz": 1800,
    "constants": {
        "launch_us": {"value": 3.0, "baseline": 1.0},
        "gone": {"value": 2, "baseline": 1},
    },
    "timings": [{"shape": [512, 512, 1024], "dtype": "float16", "time_us": 21.0}],
}


def write_timings(time_of, shapes=SHAPES):
    Path("r.csv").write_text(TUNER + "".join(tuner_line(f"{time_of(x):.3f}", x) for x in shapes))


def slower(shape):
    return 1.25 * tuner_estimate(STOCK, shape) + 3


def medians(printed):
    return [float(x) for x in re.findall(r"^(?:before|after) +([\d.]+)%", printed, re.MULTILINE)]


def test_a_slower_chip_is_learnt_and_used(cli):
    write_timings(slower)
    before, after = medians(cli("calibrate r.csv --arch 910B3 -o mine.json").out)
    assert before > 20
    assert after < 4
    mine = get_arch(Path("mine.json"))
    for shape in UNSEEN:
        assert tuner_estimate(mine, shape) == pytest.approx(slower(shape), rel=0.05)
    assert "910B3 (calibrated)" in cli("compare --shape 64,64,64 --arch mine.json").out
    assert (
        "overwrite an input"
        in cli("compare --shape 8,8,8 --arch mine.json --json mine.json", 2).err
    )


def test_the_error_after_is_of_rows_that_the_fit_did_not_see(cli):
    noise = dict(zip(SHAPES[:4], [1.5, 1 / 1.5] * 2, strict=True))
    write_timings(lambda shape: noise[shape] * tuner_estimate(STOCK, shape), noise)
    printed = cli("calibrate r.csv --arch 910B3").out
    assert "keeps the built-in constants" in printed
    assert cli("calibrate calibration.json -o again.json").out.split("Wrote")[0] in printed
    assert tuner_estimate("calibration.json", UNSEEN[0]) == tuner_estimate(STOCK, UNSEEN[0])


def test_one_wild_row_does_little_harm(cli):
    write_timings(lambda shape: 3 * tuner_estimate(STOCK, shape), SHAPES[:1])
    assert "leaves none to check" in cli("calibrate r.csv --arch 910B3").out
    ratios = [tuner_estimate("calibration.json", x) / tuner_estimate(STOCK, x) for x in UNSEEN]
    np.testing.assert_allclose(ratios, 1, atol=0.1)


def test_rows_that_cannot_be_used_are_counted(cli):
    lines = [tuner_line(20), tuner_line(21), tuner_line(0), tuner_line(20, tile=(256, 256, 256))]
    lines += [tuner_line(9e5, (64, 64, 64)), tuner_line(20, kernel="02_grouped_matmul_slice_m")]
    lines += [
        tuner_line(20, kernel="27_matmul_gelu"),
        tuner_line(20, kernel="06_optimized_matmul_padding_ab"),
    ]
    Path("r.csv").write_text(TUNER + "".join(lines))
    Path("s.csv").write_text(SUMMARY + summary_line("512,1024;2048,1024", "512,2048") * 2)
    write_op("idle", 50, freq=800)
    write_op("bare", 50)
    printed = cli("calibrate r.csv s.csv idle bare --arch 910B3").out
    assert "Used 5 of 12 rows: 3 kernels of 2 shapes" in printed
    for words in (
        "is zero",
        "not fit L0C",
        "times off",
        "the groups",
        "pads",
        "rated freq",
        "--shape",
    ):
        assert re.search(rf"^ +1  .*{words}", printed, re.MULTILINE), words


def test_kernels_of_msprof_op_are_described_by_flags_or_a_table(cli):
    write_op("OPPROF_1/one/0", 30, "one_mix_aic", "mix", blocks=16, pipes=(9, 0.1), stamp="_17")
    write_op("OPPROF_1/two/0", 90, "two", pipes=(1, "NA"), stamp="_18")
    write_op("OPPROF_2", 40, "two", "mix", pipes=(9, 0.9))
    cli("calibrate OPPROF_1/one --arch 910B3 --shape 512,512,1024 --set base_m=128")
    [timing] = json.loads(Path("calibration.json").read_text())["timings"]
    assert (timing["cores"], timing["epilogue"], timing["params"]) == (16, "copy", {"base_m": 128})

    assert "one kernel" in cli("calibrate OPPROF_1 --arch 910B3 --shape 512,512,1024", 2).err
    Path("t.csv").write_text("name,M,N,K\none,512,512,1024\ntwo,2048,2048,2048\nOPPROF_2,8,8,8\n")
    printed = cli("calibrate OPPROF_1 OPPROF_2 --arch 910B3 --shapes t.csv")
    timings = json.loads(Path("calibration.json").read_text())["timings"]
    assert {each["shape"][0]: each["time_us"] for each in timings} == {512: 30, 2048: 90}
    assert "an epilogue that is not recorded" in printed.out
    assert re.findall(r"OPPROF_1/(\w+)/.*Check them", printed.err) == ["two"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("r.csv", "Name it, as in --arch"),
        ("empty.csv --arch 910B3", "nothing to fit"),
        ("r.csv missing.csv --arch 910B3", "missing.csv"),
        ("r.csv --arch 910B3 -o r.csv", "by its ending"),
        ("r.csv --arch calibration.json", "overwrite an input"),
        ("calibration.json --arch 910B4 -o new.json", "of one chip"),
    ],
)
def test_a_mistake_changes_no_file(cli, line, words):
    write_timings(slower, SHAPES[:1])
    Path("empty.csv").write_text(TUNER)
    Path("calibration.json").write_text(json.dumps(FIRST_FORMAT))
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert words in cli(f"calibrate {line}", 2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


def test_a_file_from_another_model_keeps_its_ratios_and_can_be_fitted_again(cli):
    Path("old.json").write_text(json.dumps(FIRST_FORMAT))
    old = estimate("swat", (64, 64, 64), dtype="fp16", arch="old.json")
    stock = estimate("swat", (64, 64, 64), dtype="fp16", arch=STOCK)
    longer = old.breakdown["launch"] - stock.breakdown["launch"]
    assert longer == pytest.approx(2 * named_constants(STOCK)["launch_us"])
    assert "The model has changed" in str(old)
    cli("calibrate old.json -o new.json")
    assert "has changed" not in str(estimate("swat", (64, 64, 64), dtype="fp16", arch="new.json"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2, "constants": None}, "has version 2.*Upgrade"),
        ({"format": "other"}, "its format is not"),
        ({"chip": "999"}, "not known here"),
        ({"clock_mhz": 0}, "at least 1"),
        ({"constants": {"launch_us": {"value": float("nan"), "baseline": 1}}}, "must be a number"),
        ({"constants": {"launch_us": {"value": 1}}}, "'baseline' is missing"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, words):
    (tmp_path / "c.json").write_text(json.dumps(FIRST_FORMAT | change))
    with pytest.raises(ArgumentError, match=words):
        get_arch(tmp_path / "c.json")


def test_the_constants_reach_another_process():
    call = {"shape": (64, 64, 64), "dtype": "fp16"}
    mine = attrs.evolve(STOCK, constants=(("launch_us", 50.0), ("core_launch_us", 0.0)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        [far] = compare("swat", **call, arch=mine, executor=pool)
    assert far.breakdown["launch"] == 50


def test_a_row_that_names_the_calibrated_chip_gets_its_constants(cli):
    Path("mine.json").write_text(json.dumps(FIRST_FORMAT))
    Path("t.csv").write_text("M,N,K,arch\n64,64,64,910B3\n64,64,64,910B4\n")
    printed = cli("compare --shapes t.csv --arch mine.json --scheduler swat --json").out
    assert [each["calibrated"] for each in json.loads(printed)] == [True, False]


def test_the_python_that_tune_prints_keeps_each_rows_calibration(cli):
    Path("mine.json").write_text(json.dumps(FIRST_FORMAT))
    Path("it's.json").write_text(json.dumps(FIRST_FORMAT | {"clock_mhz": 1500}))
    Path("t.csv").write_text("M,N,K,arch\n16,16,16,910B3\n16,16,32,it's.json\n16,16,48,910B4\n")
    printed = cli("tune --shapes t.csv --arch mine.json --scheduler row_major").out
    exec(printed[printed.index("# The winner") :], names := {})
    chips = [gemm.arch for gemm in names["gemms"].values()]
    assert chips == [get_arch(name) for name in ("mine.json", "it's.json", "910B4")]
