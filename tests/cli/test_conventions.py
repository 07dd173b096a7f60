"""What every subcommand does alike: its flags, its outputs and its messages."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Gemm
from catlass_py.testing.goldens import draws

SOURCE = r"""
from catlass_py import fn
from catlass_py.scheduler import SwatScheduler as Mine

def masked(acc, mask):
    return fn.where(mask, acc, 0)

def alone(acc):
    return acc + 1

def add(x, y):
    return x + y

def shouts(acc):
    raise ValueError("\x1b[2Jfirst\nsecond")
"""
MASKED = "e.py:masked --shape 3,5,4 --input mask=M,N:bool"
COLLECTIVE = "collective all_gather --shape 64,32,128 --ranks 2"
COMPARE = "compare --shape 64,64,64 --scheduler swat"


@pytest.fixture
def cli(cli):
    Path("e.py").write_text(SOURCE)
    return cli


@pytest.mark.parametrize("line", [COMPARE, COLLECTIVE, "broadcast --shape 4,8"])
def test_json_is_printed_or_saved(cli, line):
    printed = json.loads(cli(f"{line} --json").out)
    assert cli(f"{line} --json saved.json").out == cli(line).out
    assert json.loads(Path("saved.json").read_text()) == printed


@pytest.mark.parametrize("line", [f"run {MASKED}", COLLECTIVE])
def test_goldens_go_to_a_folder_by_the_same_flags(cli, line):
    cli(f"{line} -o there --format bin --seed 3")
    assert {each.suffix for each in Path("there").iterdir()} == {".bin", ".json"}


def test_a_list_takes_several_values_at_once(cli):
    line = f"{COMPARE} row_major e.py:Mine --set base_m=32 base_n=16 --json"
    records = json.loads(cli(line).out)
    assert {each["scheduler"] for each in records} == {"swat", "row_major"}
    assert {(each["params"]["base_m"], each["params"]["base_n"]) for each in records} == {(32, 16)}


@pytest.mark.parametrize(
    "line",
    [
        "compare --shapes model.csv --csv model.csv",
        "tune --shapes model.csv --json ./model.csv",
        f"{COMPARE} e.py:Mine --trace e.py",
        f"{COLLECTIVE} --scheduler e.py:Mine --markdown e.py",
        "broadcast e.py:add --shape 4,8 --json e.py",
    ],
)
def test_no_report_replaces_an_input(cli, line):
    table = "M,N,K\n16,16,16\n"
    Path("model.csv").write_text(table)
    assert "would overwrite an input" in cli(line, 2).err
    assert (Path("model.csv").read_text(), Path("e.py").read_text()) == (table, SOURCE)


@pytest.mark.parametrize("line", [f"emit {MASKED} -o new/", f"explain {MASKED} --dot ''"])
def test_a_folder_is_no_name_for_a_file(cli, line):
    assert "it is a folder" in cli(line, 2).err
    assert os.listdir() == ["e.py"]


def test_a_read_only_place_is_refused_by_its_own_name(cli, monkeypatch):
    # The superuser may write anywhere, so permissions alone would not do.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")
    Path("locked").mkdir()
    assert "locked is read-only" in cli(f"emit {MASKED} -o locked/a.hpp", 2).err
    assert "locked is read-only" in cli(f"run {MASKED} -o locked/new", 2).err
    assert not os.listdir("locked")


@pytest.mark.parametrize("line", [f"run {MASKED}", COLLECTIVE])
def test_what_cannot_be_saved_or_held_is_refused_before_the_work(cli, line, monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", lambda *_: pytest.fail("It drew data."))
    assert "e.py is a file" in cli(f"{line} -o e.py/inside", 2).err
    monkeypatch.setattr(draws, "_physical_memory", lambda: 100)
    assert "GiB of memory" in cli(f"{line} -o there", 2).err


def test_an_error_holds_no_control_characters(cli):
    assert cli("explain e.py:shouts --shape 4,4,4", 2).err.endswith("\\x1b[2Jfirst\nsecond\n")
    assert "\x1b" not in cli("explain '\x1b[2J.py:f'", 2).err


def test_a_bare_memory_error_says_what_it_is(cli, monkeypatch):
    def starve(*_, **__):
        raise MemoryError

    monkeypatch.setattr(Gemm, "__call__", starve)
    assert cli(f"run {MASKED}", 2).err == "catlass-py: error: Out of memory.\n"


def test_a_bool_mask_is_drawn_saved_and_read_back(cli):
    cli(f"run {MASKED}")
    cli("run e.py:masked --shape 3,5,4 --input mask=golden/mask.npy -o again")
    a, b, mask = (np.load(f"golden/{name}.npy") for name in ("a", "b", "mask"))
    assert mask.dtype == bool
    assert 0 < mask.sum() < mask.size
    expected = np.where(mask, a.astype(float) @ b, 0)
    for folder in ("golden", "again"):
        np.testing.assert_allclose(np.load(f"{folder}/golden.npy"), expected, atol=1e-6)


@pytest.mark.parametrize("line", [COMPARE, COLLECTIVE])
@pytest.mark.parametrize("name", ["self", "cls", "scheduler", "shape", "bsae_m"])
def test_only_a_schedulers_parameters_can_be_set(cli, line, name):
    assert name in cli(f"{line} --set {name}=1", 2).err


@pytest.mark.parametrize(
    ("line", "idle", "named"),
    [
        (COMPARE, "--encoding gbk", "--encoding"),
        (COMPARE, "--group-list-type cumsum", "group_list_type"),
        (COMPARE, "--shape 8,8,8 --shape 64,64,64", "An earlier --shape"),
        ("tune --shapes model.csv --scheduler row_major", "--top 3", "--top"),
        (f"explain {MASKED} --dot", "--all", "--all"),
        ("emit e.py:alone --a x.npy:f16 --b x.npy:f16", "--dtype bf16", "--dtype"),
        ("run e.py:alone --a x.npy --b x.npy", "--seed 3", "--seed"),
        (COLLECTIVE, "--seed 3", "--seed"),
        (COLLECTIVE, "--format bin", "--format"),
        (f"{COLLECTIVE} --dtype f16", "--no-mx", "--no-mx"),
        (f"{COLLECTIVE} --rounds 2,16,0,0", "--tail padded", "The tail's"),
        ("broadcast --shape 4,8", "--dtype f16", "--dtype"),
        ("broadcast --shape 4,8 --ub-size 4096 --cores 2", "--arch 910B3", "--arch"),
        ("broadcast e.py:add --input x=4,8 y=8,", "--shape 2,2", "--shape"),
        ("broadcast e.py:add --input x=x.npy y=4:f16", "--dtype bf16", "--dtype"),
    ],
)
def test_a_flag_that_changes_nothing_is_named(cli, line, idle, named):
    Path("model.csv").write_text("M,N,K\n16,16,16\n")
    np.save("x.npy", np.ones((4, 4), "float16"))
    plain, warned = cli(line), cli(f"{line} {idle}")
    assert (warned.out, plain.err) == (plain.out, "")
    assert warned.err.startswith(f"catlass-py: warning: {named}")
    assert warned.err.count("\n") == 1


def test_a_setting_that_a_later_one_replaces_is_named(cli):
    assert "base_m=16 is not used" in cli(f"{COMPARE} --set base_m=16 base_m=32").err


def test_a_type_that_shapes_alone_cannot_use_is_named(cli):
    assert "The type of x is not used" in cli("broadcast --input x=4,8:f16 y=8,").err


@pytest.mark.parametrize(
    "line",
    [
        "broadcast e.py:add --input x=f16 y=8, --shape 4,8 --dtype f16",
        "broadcast e.py:add --input y=0.5 --shape 4,8 --dtype f16",
        "broadcast --shape 4,8 --arch 910B3 --cores 2",
        f"{COLLECTIVE} --no-mx --ranks 2",
        "tune --shape 1040,512,256 --scheduler swat --set m_base_tail_split_cnt=1 base_m=256",
    ],
)
def test_flags_that_apply_are_silent(cli, line):
    assert not cli(line).err


def test_a_closed_standard_output_does_not_stop_the_files(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        cli(f"run {MASKED}")
    assert Path("golden/golden.npy").is_file()
