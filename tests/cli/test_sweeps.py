"""`catlass-py compare` and `catlass-py tune`."""

import csv
import gc
import json
import shutil
import sys
from pathlib import Path

import pytest

from catlass_py import TensorSpec
from catlass_py.cli import main, sweeps
from catlass_py.tuning import Estimate, compare, tune

SAMPLES = Path(__file__).parents[1] / "tuning" / "samples.py"
SMALL = "--shape 96,64,512 --cores 2"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def run_line(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return out or err

    return run_line


def pasted(text):
    namespace = {}
    exec(text[text.index("# The winner") :], namespace)
    return namespace


def test_the_table_marks_ties_and_says_why(run):
    text = run("compare --shape 2048 2048 256 --dtype HALF --scheduler swat --scheduler row_major")
    assert "2048x2048x256 float16 on Ascend950, 32 cores" in text
    assert [line.split()[:2] for line in text.splitlines()[4:6]] == [
        ["=1", "swat"],
        ["=1", "row_major"],
    ]
    assert "=: a tie" in text
    assert "cube: the busiest core's multiplying" in text


def test_json_and_csv_hold_what_the_library_gives(run):
    options = "--shape 600x512x512 --arch 910b3 --groups 100,600 --group-list-type cumsum"
    records = json.loads(run(f"compare {options} --layout-b nz --set base_m=64 --json --csv a.csv"))
    same = {"dtype": "f16", "arch": "910B3", "groups": [100, 500], "layout_b": "nz", "base_m": 64}
    expected = [(e.name, round(e.time_us, 3)) for e in compare(None, (600, 512, 512), **same)]
    assert [(each["scheduler"], each["time_us"]) for each in records] == expected
    rows = csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert [(row["scheduler"], float(row["time_us"])) for row in rows] == expected


def test_a_model_adds_up_and_its_names_stay_text(run):
    Path("model.csv").write_text("name,M,N,K,count\n=1+1,64,64,64,3\n[red]\x1b,64,64,4096,1\n")
    line = "compare --shapes model.csv --scheduler swat"
    rows = list(csv.DictReader(run(f"{line} --csv").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", r"[red]\x1b"]
    total = 3 * float(rows[0]["time_us"]) + float(rows[1]["time_us"])
    text = run(line)
    assert f"for each shape: {total:.1f} us" in text
    assert r"[red]\x1b" in text


def test_the_pasted_winner_is_the_winner(run):
    gemm = pasted(run("tune --shape 128,64,16384 --cores 6 --arch 910B3 --scheduler split_k"))[
        "gemm"
    ]
    [winner] = tune(
        (128, 64, 16384), dtype="f16", arch="910B3", cores=6, schedulers="split_k", top=1
    )
    plan = gemm.plan(TensorSpec((128, 16384), "f16"), TensorSpec((16384, 64), "f16"))
    assert plan.schedule == winner.schedule


@pytest.mark.parametrize("filename", ["own_beside.py", "lib/own_below.py", "own-dashed.py"])
def test_a_users_winner_can_be_pasted(run, filename):
    Path("lib").mkdir()
    shutil.copy(SAMPLES, filename)
    # Built-in schedulers win ties, so the only one let in is one that must split K.
    rival = "--scheduler split_k --set split_k_factor=2"
    text = run(f"tune {SMALL} {rival} --scheduler {filename}:Backwards --set l1_k=256")
    assert pasted(text)["gemm"].scheduler.name == "Backwards"


def test_a_model_gets_a_gemm_for_each_shape(run):
    Path("model.csv").write_text("M,N,K,dtype\n32,32,32,\n32,32,32,int8\n32,32,32,\n")
    gemms = pasted(run("tune --shapes model.csv --groups 16 16 --cores 2"))["gemms"]
    assert list(gemms) == [(32, 32, 32, "float16"), (32, 32, 32, "int8")]
    assert {type(gemm).__name__ for gemm in gemms.values()} == {"GroupedGemm"}


def test_a_terminal_sees_progress(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(f"tune {SMALL} --scheduler swat --json".split()) == 0
    out, err = capsys.readouterr()
    assert "candidates" in err
    assert json.loads(out)[0]["rank"] == 1


def test_pictures_and_the_trace_are_written(run):
    pytest.importorskip("matplotlib")
    run(f"compare {SMALL} --tile-map map.svg --timeline time.png --trace trace.json")
    assert "<svg" in Path("map.svg").read_text()
    assert Path("time.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "either --shape"),
        (f"{SMALL} --scheduler swatt", "Did you mean 'swat'"),
        (f"{SMALL} --scheduler mine.py", "FILE.py:NAME"),
        (f"{SMALL} --scheduler own.py:Forgetful", "Forgetful"),
        (f"{SMALL} --set base_m", "base_m=128"),
        (f"{SMALL} --set base_m=big", "whole number"),
        (f"{SMALL} --set base_m={{[1]}}", "whole number"),
        (f"{SMALL} --csv ./out.json", "Two outputs go to"),
        (f"{SMALL} --set inputs=3", "base_m=128"),
        (f"{SMALL} --groups 90,90", "M is 96"),
        (f"{SMALL} --chart chart.txt", "picture type"),
        (f"{SMALL} --trace nowhere/trace.json", "does not exist"),
        ("--shapes missing.csv", "missing.csv"),
        ("--shapes model.csv --trace trace.json", "one shape"),
        ("--shapes model.csv --arch 910B3", "model.csv, row 3: a is float8_e4m3fn"),
    ],
)
def test_a_mistake_is_one_message_and_no_file(run, options, words):
    shutil.copy(SAMPLES, "own.py")
    Path("model.csv").write_text("M,N,K,dtype\n8,8,8,f16\n8,8,8,e4m3\n")
    assert words in run(f"compare {options} --json out.json", status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["model.csv", "own.py"]


def test_more_cores_than_the_chip_has_are_pointed_out(run):
    assert "64 cores (the real chip has 32)" in run("compare --shape 8,8,8 --arch 950DT --cores 64")


def test_mx_scales_are_counted_from_the_option_and_from_a_table(run):
    Path("model.csv").write_text("M,N,K,dtype\n32,32,32,fp8\n32,32,32,\n32,32,32,MXFP4\n")
    records = json.loads(run("compare --shapes model.csv --dtype mxfp8 --cores 1 --json"))
    loaded = {each["dtype"]: each["loaded_bytes"] for each in records}
    assert loaded == {"float8_e4m3fn": 2048, "mxfp8": 2048 + 64, "float4_e2m1fn": 1024 + 64}


def test_a_model_keeps_the_estimates_of_one_shape_at_a_time(run, monkeypatch):
    def count_alive(*_):
        alive = (each for each in gc.get_objects() if type(each) is Estimate)
        return f"{sum(each.schedule.shape[2] == 77 for each in alive)} alive"

    monkeypatch.setattr(sweeps, "_describe", count_alive)
    Path("model.csv").write_text("M,N,K\n" + "".join(f"{m},8,77\n" for m in range(1, 9)))
    assert run("compare --shapes model.csv --scheduler swat").startswith("1 alive")
