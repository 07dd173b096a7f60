"""`diff`: its verdicts, what it says of bad input, and which code it runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec
from catlass_py.scheduler import SwatScheduler
from catlass_py.testing import write_golden

SCRIPT = """\
from pathlib import Path
from catlass_py import fn
Path("ran").touch()

def layer(acc, bias, alpha):
    return fn.silu(alpha * acc + bias).astype("float16")

def other(acc, bias, alpha):
    return (alpha * acc - bias).astype("float16")

def several(acc):
    return acc * 2, fn.quantize_mx(acc, "e4m3")
"""
RUN = "run e.py:layer --shape 40,70,64 --input bias=N alpha=0.5 --layout-b nz --format bin"


@pytest.fixture
def golden(cli):
    """Also writes `hole.bin`, a dump that is all zeros."""
    Path("e.py").write_text(SCRIPT)
    cli(RUN)
    Path("ran").unlink()
    values = np.fromfile("golden/golden.bin", "float16").reshape(40, 70)
    np.zeros_like(values).tofile("hole.bin")
    return values


def edit_manifest(change):
    fields = json.loads(Path("golden/manifest.json").read_text())
    change(fields)
    Path("golden/manifest.json").write_text(json.dumps(fields))


def test_a_match_runs_no_code_and_a_mismatch_names_its_cause(cli, golden):
    np.nextafter(golden, np.float16(9)).tofile("output.dat")
    np.save("flat.npy", golden.ravel())
    for dump in ("output.dat", "flat.npy"):
        assert cli(f"diff golden {dump}").out == "The dump matches golden.bin.\n"
    assert not Path("ran").exists()
    assert "\nunwritten: " in cli("diff golden hole.bin", 1).out


def test_a_dump_of_bits_is_told_to_be_viewed(cli, golden):
    np.save("bits.npy", golden.view("uint16"))
    assert '.view("float16")' in cli("diff golden bits.npy", 2).err


def test_the_ratio_test_and_the_plot(cli, golden):
    assert "passes the ratio test at level 2" in cli("diff golden golden/golden.bin --ratio 2").out
    (golden + np.float16(0.003)).tofile("biased.bin")
    assert "fails the ratio test" in cli("diff golden biased.bin --ratio", 1).out
    pytest.importorskip("matplotlib")
    cli("diff golden hole.bin --plot map.svg", 1)
    assert "<svg" in Path("map.svg").read_text()
    shutil.copy("hole.bin", "hole.svg")
    assert "overwrite an input" in cli("diff golden hole.svg --plot hole.svg", 2).err


@pytest.mark.parametrize(
    ("size", "hint"),
    [
        (40 * 70 * 4, "that shape in float32 or int32"),
        (40 * 80 * 2, "float16 of shape (40, 80)"),
        (33 * 70 * 2, "float16 of shape (33, 70)"),
        (128 * 128 * 2, "padded to (128, 128)"),
        (48 * 80 * 2, "in NZ"),
        (40 * 64 * 2, "the shape and type of a.bin"),
        (0, "the file is empty"),
        (7, "No near shape"),
    ],
)
def test_a_wrong_size_says_what_has_it(cli, golden, size, hint):
    Path("dump.bin").write_bytes(bytes(size))
    out, err = cli("diff golden dump.bin", 2)
    assert (out, hint in err) == ("", True)


@pytest.mark.parametrize(
    ("disturb", "reason"),
    [
        (lambda: Path("e.py").write_text(SCRIPT + "# more"), "has changed"),
        (lambda: Path("e.py").unlink(), "is not where it was"),
        (lambda: Path(shutil.copy("e.py", "copy.py")).replace("e.py"), "not run unasked"),
        (lambda: edit_manifest(lambda x: x["call"]["epilogue"].update(name="other")), "unasked"),
    ],
)
def test_code_that_did_not_make_the_folder_runs_only_when_named(cli, golden, disturb, reason):
    disturb()
    out, err = cli("diff golden hole.bin", 1)
    assert ("differs from golden.bin" in out, reason in err) == (True, True)
    assert reason in cli("diff golden hole.bin --ratio", 2).err
    assert not Path("ran").exists()
    Path("f.py").write_text(SCRIPT)
    assert "unwritten" in cli("diff golden hole.bin --epilogue f.py:layer", 1).out
    assert "does not give" in cli("diff golden hole.bin --epilogue f.py:other", 2).err


def test_a_moved_folder_still_finds_its_script(cli, golden):
    Path("deep").mkdir()
    Path("golden").rename("deep/moved")
    assert "unwritten" in cli("diff deep/moved hole.bin", 1).out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update(version=2, tensors=None), "has version 2"),
        (lambda x: x.pop("tensors"), "lacks 'tensors'"),
        (lambda x: x.update(shape=[1]), "is damaged"),
        (lambda x: x["call"].update(epilogue=3), "is damaged"),
        (lambda x: x["tensors"][-1].update(file="../hole.bin"), "outside the folder"),
        (lambda x: x["tensors"].pop(), "A golden is missing"),
    ],
)
def test_a_bad_manifest_is_refused(cli, golden, change, message):
    edit_manifest(change)
    assert message in cli("diff golden hole.bin", 2).err


def test_folders_without_a_version_or_a_manifest(cli, golden):
    cli(RUN.replace("nz", "row"))
    edit_manifest(
        lambda x: (x.pop("version"), x.pop("call"), [t.pop("layout", 0) for t in x["tensors"]])
    )
    cli("diff golden golden/golden.bin")
    assert "--epilogue" in cli("diff golden hole.bin", 1).err
    assert "unwritten" in cli("diff golden hole.bin --epilogue e.py:layer", 1).out
    Path("golden/manifest.json").unlink()
    assert "--shape" in cli("diff golden hole.bin", 2).err
    cli("diff golden hole.bin --shape 40,70,64 --dtype half", 1)
    cli("diff golden golden/golden.bin --shape 40,70,64 --dtype half")


def test_several_outputs_and_mx_values(cli, golden):
    cli("run e.py:several --shape 8,64,64 --groups 3,5 --format bin -o many")
    Path("result").mkdir()
    for index in range(3):
        shutil.copy(f"many/golden{index}.bin", f"result/result{index}.bin")
    assert cli("diff many result --ratio").out.count("matches") == 3
    assert "not compared: golden0.bin, golden2.bin" in cli("diff many result/result1.bin").err
    assert "has 3 outputs" in cli("diff many hole.bin", 2).err
    cli(f"diff many {shutil.copy('many/golden0.bin', 'x.bin')} --output 0")

    codes, scales = (
        np.fromfile("many/golden1.bin", "float8_e4m3fn"),
        np.fromfile("many/golden2.bin", "uint8"),
    )
    (scales + 1).tofile("result/result2.bin")
    assert "MX values" in cli("diff many result", 1).out
    (codes.astype("float32") / 2).astype(codes.dtype).tofile("result/result1.bin")
    cli("diff many result")


def test_a_folder_from_python_keeps_its_scheduler(cli):
    gemm = Gemm(scheduler=SwatScheduler.configure(base_m=32, base_n=48, l1_k=32), cores=3)
    write_golden("mine", gemm, TensorSpec((96, 64), "f16"), TensorSpec((64, 96), "f16"))
    dump = np.load("mine/golden.npy")
    dump[32:64, 48:] = dump[:32, :48]
    np.save("dump.npy", dump)
    assert "\nmisplaced: " in cli("diff mine dump.npy", 1).out
