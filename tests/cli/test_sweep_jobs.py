"""The columns of a table of shapes, against the flags of the same name."""

import json
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "tuning" / "samples.py"
SHAPE = "512,640,1088"


def table(*lines):
    Path("t.csv").write_text("\n".join(lines))


def records(printed):
    return [{**each, "name": "", "count": 1} for each in json.loads(printed.out)]


@pytest.mark.parametrize(
    ("titles", "cells", "flags"),
    [
        ("dtype", "int8", "--dtype int8"),
        ("Layout A,layout-b", "NZ,Column", "--layout-a nz --layout-b column"),
        ("out_dtype", "bf16", "--out-dtype bf16"),
        ("arch,cores", "910b3,6.0", "--arch 910B3 --cores 6"),
        ("groups", '"300,0,212"', "--groups 300,0,212"),
        ("groups,group_list_type", "300;512,cumsum", "--groups 300,212"),
        ("groups,group_list_type", "300;512,0", "--groups 300,212 --group-list-type 1"),
        ("scheduler", "stream_k swat", "--scheduler stream_k swat"),
        ("base_m,split_k_factor", "64.0,2", "--set base_m=64 split_k_factor=2"),
        ("set", "base_m=64 base_n=32", "--set base_m=64 base_n=32"),
        ("groups,split_last_group", "9 9,FALSE", "--groups 9,9 --set split_last_group=false"),
    ],
)
def test_a_column_applies_to_its_row_alone(cli, titles, cells, flags):
    table(f"M,N,K,{titles}", f"{SHAPE},{cells}", SHAPE)
    own, usual = (records(cli(f"compare --shape {SHAPE} {each} --json")) for each in (flags, ""))
    printed = cli("compare --shapes t.csv --json")
    assert own != usual
    assert (records(printed), printed.err) == (own + usual, "")


def test_a_cell_stands_above_the_flag_which_fills_empty_cells(cli):
    table("M,N,K,layout_b,base_m", f"{SHAPE},nz,32", SHAPE)
    printed = cli(
        "compare --shapes t.csv --scheduler swat --layout-b column --set base_m=64 --json"
    )
    chosen = [(each["layout_b"], each["params"]["base_m"]) for each in records(printed)]
    assert (chosen, printed.err) == ([("nz", 32), ("column", 64)], "")


def test_flags_that_suit_some_rows_spare_the_others(cli):
    table("M,N,K,groups,scheduler", f"{SHAPE},300 512,swat", f"{SHAPE},,split_k")
    printed = cli("compare --shapes t.csv --group-list-type cumsum --set split_k_factor=2 --json")
    grouped, split = records(printed)
    assert (grouped["groups"], split["params"]["split_k_factor"]) == ([300, 212], 2)
    assert not printed.err


def test_the_csv_output_gives_itself_again(cli):
    flags = "--groups 300,212 --layout-b nz --arch 910B3 --cores 5 --out-dtype f16 --set base_m=48"
    first = cli(f"compare --shape {SHAPE} {flags} --csv t.csv --json")
    again = cli("compare --shapes t.csv --json")
    assert records(again) == [{**each, "rank": 1} for each in records(first)]


def test_tune_builds_a_gemm_for_each_row(cli):
    table("M,N,K,arch,groups,top", "32,32,32,910B3,,1", "32,32,32,,16 16,2")
    text = cli("tune --shapes t.csv --cores 2 --json out.json").out
    assert len(json.loads(Path("out.json").read_text())) == 3
    namespace = {}
    exec(text[text.index("# The winner") :], namespace)
    built = {key[-1]: (type(x).__name__, x.arch.name) for key, x in namespace["gemms"].items()}
    assert built == {2: ("Gemm", "910B3"), 3: ("GroupedGemm", "Ascend950")}


def test_a_total_is_given_only_for_schedulers_that_ran_every_row(cli):
    table("M,N,K,scheduler", f"{SHAPE},swat stream_k", "64,64,64,swat")
    totals = cli("compare --shapes t.csv").out.partition("throughout")[2]
    assert "swat" in totals
    assert "stream_k" not in totals


def test_a_table_names_a_users_scheduler_but_loads_none(cli):
    shutil.copy(SAMPLES, "own.py")
    table("M,N,K,scheduler", f"{SHAPE},own.py:Backwards", f"{SHAPE},Backwards")
    assert "Add --scheduler own.py:Backwards" in cli("compare --shapes t.csv", 2).err
    printed = cli("compare --shapes t.csv --scheduler own.py:Backwards --json")
    assert [each["scheduler"] for each in records(printed)] == ["Backwards"] * 2


@pytest.mark.parametrize(
    ("titles", "cells", "flags", "words"),
    [
        ("batch", "8", "", "'batch' is not used"),
        ("top", "2", "", "'top' is not used"),
        ("params", "7B", "", "'params' is not used"),
        ("Arch", "llama", "", "'Arch' is not used: 'llama' is no value"),
        ("scheduler", "cosine", "", "'scheduler' is not used: 'cosine'"),
        ("layout_b", "nz", "--layout-b column", "--layout-b is not used"),
        ("base_m", "32", "--set base_m=64", "--set base_m=64 is not used"),
        ("scheduler", "swat", "--scheduler stream_k", "--scheduler stream_k is not used"),
        ("scheduler,swizzle_offset", "swat,2", "", "swizzle_offset in row 2 and 1 more is not"),
        ("group_list_type", "cumsum", "", "there are no groups"),
        ("groups", "8", "", "rows of each expert"),
    ],
)
def test_what_is_not_used_is_named_once(cli, titles, cells, flags, words):
    table(f"M,N,K,{titles}", f"64,64,64,{cells}", f"64,64,32,{cells}")
    [line] = cli(f"compare --shapes t.csv {flags} --json").err.splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("titles", "cells", "words"),
    [
        ("layout_b", "colum", "row 2, column layout_b: Unknown layout_b 'colum'. Did you mean"),
        ("arch", "910X", "row 2, column arch"),
        ("arch", "A100\n64,64,64,910B3", "row 2, column arch: 'A100' is no value"),
        ("scheduler", "straem_k", "row 2, column scheduler"),
        ("cores", "many", "row 2, column cores"),
        ("cores", "0", "row 2: cores"),
        ("groups", "40 40", "row 2: The groups hold 80 rows"),
        ("base_m", "big", "row 2: base_m must be a whole number"),
        ("set", "bsae_m=16", "row 2: Unknown parameter"),
        ("base_m,set", "32,base_m=16", "both 32 and 16"),
        ("layout_b,Layout B", "nz,row", "columns 4 and 5"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(cli, titles, cells, words):
    table(f"M,N,K,{titles}", f"64,64,64,{cells}")
    assert words in cli("compare --shapes t.csv", 2).err
