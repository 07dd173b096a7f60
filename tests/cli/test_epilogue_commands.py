import json
import sys
from pathlib import Path

import numpy as np
import pytest

from catlass_py.cli import main
from catlass_py.device import MxTensor
from catlass_py.testing import exports
from tests.graphs import operands, whole_numbers

SCRIPT = """\
import numpy as np
from catlass_py import fn, fuse
from catlass_py.epilogue import *

@fuse
def layer(acc, bias, residual, alpha=1.0):
    return (alpha * acc + bias + residual).astype("bfloat16")

def both(acc):
    return fn.relu(acc), fn.max(acc * np.arange(5, dtype="float32"), axis=1)

def broken(acc):
    return acc + missing

def plus(load, **name):
    add = TreeVisitor(VisitorCompute(ops.Add(), "float32"), VisitorAccLoad("float32"), load)
    return TreeVisitor(VisitorAuxStore("float32", **name), add)

nameless = plus(VisitorRowBroadcast("float32"))
escaping = plus(VisitorAuxLoad("float32", name="../A"), name="/d")
scaled = plus(TreeVisitor(VisitorCompute(ops.Muls(Scalar("s")), "f32"), VisitorAccLoad("f32")))
racing = TreeVisitor(VisitorAuxStore("float32"), VisitorAccLoad("float32"))
number = 3
"""
OWN_NODE = """
import attrs

@attrs.frozen
class Table(VisitorImpl):
    element_output: str
    name: str

    @attrs.frozen
    class Arguments:
        table: object
        spare: int = 0

    def meaning(self, m):
        return m.read("table")

shifted = plus(Table("float32", "x"))
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("e.py").write_text(SCRIPT)
    a, b, _ = operands(3, 5, 4, "float16")
    np.save("a.npy", a)
    np.save("b.npy", b)
    b.tofile("b.bin")

    def call(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return call


def product(folder="golden"):
    a, b = (np.load(f"{folder}/{name}.npy").astype("float64") for name in "ab")
    return a @ b


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_explain_states_its_defaults(cli):
    out, err = cli("explain e.py:layer --input bias=N:fp16")
    assert "RowBroadcast 'bias' float16" in " ".join(out.split())
    assert "taking --shape 1024,512,256" in err
    assert "taking --input residual=M,N:float32" in err


def test_explain_is_silent_when_all_is_said(cli):
    line = "explain e.py:layer --shape 8 8 8 --input bias=m,1 residual=MxN --arch 910b3"
    out, err = cli(f"{line} --dot")
    assert out.startswith("digraph")
    assert "ColBroadcast 'bias'" in out
    assert not err
    assert "Schedule: swat" in cli(f"{line} --dot graph.dot").out
    assert Path("graph.dot").read_text() == out


def test_emit_prints_or_writes(cli):
    line = "emit e.py:layer --input bias=N --input alpha=0.25 --acc-in-ub --compute-length 64"
    out = cli(line).out
    assert "scalarAlpha = 0.25f" in out
    assert "computeLength = 64;" in out
    assert not cli(f"{line} -o layer.hpp").out
    assert Path("layer.hpp").read_text() == out


@pytest.mark.parametrize(
    ("flags", "tags"),
    [
        ("--b b.npy", ("Row", "Row")),
        ("--b bt.npy", ("Row", "Column")),
        ("--b bt.npy --layout-b row", ("Row", "Row")),
        ("--b b.bin --layout-a Column --layout-b column", ("Column", "Column")),
    ],
)
def test_emit_describes_the_layout_of_the_file_or_the_flag(cli, flags, tags):
    np.save("bt.npy", np.asfortranarray(np.load("b.npy")))
    text = cli(f"emit e.py:layer --shape 3,5,4 {flags}").out
    assert "ElementA, {}Major, ElementB, {}Major".format(*tags) in text


def test_a_file_by_columns_is_pointed_out_where_its_order_is_not_kept(cli):
    np.save("bt.npy", np.asfortranarray(np.load("b.npy")))
    np.save("r.npy", np.ones((5, 3), "float32").T)
    call = "e.py:layer --a a.npy --b bt.npy --input bias=N residual=r.npy"
    assert "NOT column-major" in cli(f"emit {call}").out
    assert "--layout-b column" in cli(f"run {call} --format bin").err
    assert Path("golden/b.bin").read_bytes() == Path("b.bin").read_bytes()


@pytest.mark.parametrize("command", ["explain", "emit -o out.hpp", "run"])
def test_a_hazard_is_told_once(cli, command):
    assert "".join(cli(f"{command} e.py:racing --shape 4,4,4")).count("[H1]") == 1


def test_run_on_files(cli):
    bias, residual = whole_numbers(5, dtype="bfloat16"), whole_numbers(3, 5)
    bias.tofile("bias.bin")
    np.save("r.npy", residual)
    inputs = "--input bias=bias.bin:N:bf16 residual=r.npy alpha=2"
    cli(f"run e.py:layer --a a.npy --b b.bin --shape 3x5x4 {inputs} --format bin -o out/put")
    golden = np.fromfile("out/put/golden.bin", "bfloat16").reshape(3, 5)
    assert golden.tolist() == (2 * operands(3, 5, 4)[2] + bias + residual).tolist()
    manifest = json.loads(Path("out/put/manifest.json").read_text())
    assert (manifest["shape"], manifest["numbers"]) == ([3, 5, 4], {"alpha": 2})
    assert manifest["tensors"][-1] == {
        "file": "golden.bin",
        "name": "output",
        "role": "golden",
        "shape": [3, 5],
        "dtype": "bfloat16",
    }


def test_random_data_follows_the_seed_and_can_be_read_back(cli):
    line = "run e.py:layer --shape 9,7,8 --dtype e4m3 --input bias=N:bf16"
    for more in ("-o one", "-o two", "-o three --seed 1"):
        cli(f"{line} {more}")
    files = "--a one/a.npy --b one/b.npy --input bias=one/bias.npy residual=one/residual.npy"
    cli(f"run e.py:layer {files} --seed 5 -o four")
    one, two, three, four = (
        np.load(f"{each}/golden.npy").tolist() for each in ("one", "two", "three", "four")
    )
    assert one == two == four != three
    exact = product("one") + np.load("one/bias.npy") + np.load("one/residual.npy")
    np.testing.assert_allclose(one, exact, rtol=2**-8, atol=1e-6)


def test_several_outputs_and_captured_arrays(cli):
    cli("run e.py:both --a a.npy --b b.npy --mode checked")
    assert np.array_equal(np.load("golden/golden0.npy"), np.maximum(product(), 0))
    weighted = product() * np.load("golden/captured0.npy")
    assert np.array_equal(np.load("golden/golden1.npy"), weighted.max(axis=1))


def test_a_visitor_describes_its_own_inputs(cli):
    assert not cli("run e.py:nameless --a a.npy --b b.npy").err
    expected = (product() + np.load("golden/input1.npy")).astype("float32")
    assert np.array_equal(np.load("golden/golden.npy"), expected)


def test_names_cannot_leave_the_folder(cli):
    before = snapshot()
    cli("run e.py:escaping --shape 2,2,2")
    names = {"a.npy", "b.npy", "___A.npy", "golden__d.npy", "manifest.json"}
    assert snapshot().keys() - before.keys() == {Path("golden", name) for name in (*names, "")}


def test_inputs_in_their_own_place_stay_untouched(cli):
    before = Path("a.npy").stat()
    cli("run e.py:both --a a.npy --b b.npy -o .")
    assert Path("a.npy").stat().st_ino == before.st_ino
    assert Path("golden1.npy").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run e.py:layer --input bais=N", "Did you mean 'bias'?"),
        ("run e.py:layer --input bias", "NAME=SHAPE"),
        ("run e.py:layer --input bias=N bias=M", "given twice"),
        ("run e.py:layer --input bias=N:flaot16", "Did you mean 'float16'?"),
        ("run e.py:layer --input bias=N:M", "one shape and one type"),
        ("run e.py:layer --input bias=MN", "Cannot read the shape"),
        ("run e.py:layer --input bias=bias.csv", ".npy or a .bin"),
        ("run e.py:layer --input bias=none.npy", "no file none.npy"),
        ("run e.py:layer --input bias=M", "(1024, 1)"),
        ("run e.py:both --a weights", ".npy or a .bin"),
        ("run e.py:both --a a.npy", "No file tells N"),
        ("run e.py:both --a a.npy --b a.npy", "but K is 4"),
        ("run e.py:both --a a.npy --shape 4,5,4", "but M is 4"),
        ("run e.py:both --a a.npy --b b.npy --dtype bf16", "holds float16"),
        ("run e.py:both --b b.bin --shape 3,5,8", "has 40 bytes"),
        ("run e.py:both --shape 1,5,99999999999", "past the limit"),
        ("run e.py:both --seed -1", "at least 0"),
        ("run e.py:both --shape 3,5,4 -o e.py", "it is a file"),
        ("run e.py:both --b a.npy --shape 9,5,3", "but N is 5"),
        ("run e.py:layer --shape 3,4,2 --input residual=a.npy -o .", "overwrite an input"),
        ("run e.py:both --shape 3,5,4 --groups 2,2", "hold 4 rows, but M is 3"),
        ("run e.py:both --shape 3,5,4 --a 3,9", "but K is 4"),
        ("run e.py:both --a a.npy --b b.npy --mx", "cannot be float16"),
        ("emit e.py:layer --project e.py", "it is a file"),
        ("emit e.py:layer --project out -o out.hpp", "not allowed with"),
        ("run e.py:scaled", "--input s=0.5"),
        ("run e.py:broken", "e.py:13 (`return acc + missing`): NameError"),
        ("explain e.py:number", "must be a visitor or a function"),
        ("emit e.py:layer -o e.py", "overwrite an input"),
    ],
)
def test_a_mistake_is_one_message_and_changes_nothing(cli, line, message):
    before = snapshot()
    out, err = cli(line, status=2)
    assert not out
    assert message in err.partition("catlass-py: error: ")[2]
    assert snapshot() == before


@pytest.mark.parametrize("options", ["--shape 3 5 4", "--input x=N", "--dot", "--scheduler swat"])
def test_the_epilogue_may_follow_any_option(cli, options):
    Path("f.py").write_text("def add(acc, x):\n    return acc + x\n")
    assert cli(f"explain {options} f.py:add").out == cli(f"explain f.py:add {options}").out


def test_a_scheduler_file_needs_its_class(cli):
    Path("s.py").write_text("from catlass_py.scheduler import SwatScheduler as Mine\n")
    assert "Schedule: swat" in cli("explain --scheduler s.py:Mine e.py:nameless").out
    assert "Expected FILE.py:NAME" in cli("explain e.py:nameless --scheduler s.py", 2).err


def test_a_file_that_cannot_be_loaded_is_a_mistake(cli):
    Path("wide.py").write_text("x = 1", encoding="utf-16")
    Path("exits.py").write_text("raise SystemExit(0)")
    assert "null bytes" in cli("emit wide.py:x", 2).err
    assert "exits as it is loaded" in cli("emit exits.py:x", 2).err


def test_a_vector_of_length_m_is_not_taken_for_a_row(cli):
    assert "write M,1" in cli("run e.py:layer --shape 4,4,4 --input bias=M", 2).err


def test_groups_and_indices_are_drawn_to_suit(cli):
    Path("f.py").write_text(
        "from catlass_py import fn\n"
        "def f(acc, bias, table, rows, cache, slots):\n"
        "    return fn.index_copy(cache, slots, acc + bias + table[rows])\n"
    )
    inputs = "bias=G,1,N table=3,N rows=M:int64 cache=6,N slots=M:int32"
    cli(f"run f.py:f --shape 9,5,4 --groups 2,2,9 --group-list-type cumsum --input {inputs}")
    x = {path.stem: np.load(path) for path in Path("golden").glob("*.npy")}
    assert (x["groups"].tolist(), x["b"].shape) == ([2, 2, 9], (3, 4, 5))
    assert sorted(x["slots"]) == [-1, -1, -1, *range(6)]
    group, kept = [0] * 2 + [2] * 7, x["slots"] >= 0
    rows = product()[group, range(9)] + x["bias"][group, 0] + x["table"][x["rows"]]
    np.testing.assert_allclose(x["golden"][x["slots"][kept]], rows[kept], atol=1e-6)


def test_mx_tensors_are_codes_and_scales(cli):
    Path("f.py").write_text(
        "from catlass_py import fn\ndef f(acc):\n    return acc * 1, fn.quantize_mx(acc, 'e4m3')\n"
    )
    cli("run f.py:f --shape 3,40,96 --a 2,M,K:e2m1 --b K,N:e2m1 --mx")
    x = {path.stem: np.load(path) for path in Path("golden").glob("*.npy")}
    a = MxTensor.from_packed(x["a"], x["a_scales"], "e2m1", (2, 3, 96))
    codes = np.stack([x["b"] & 15, x["b"] >> 4], -1).reshape(96, 40)
    b = MxTensor(codes, x["b_scales"].swapaxes(1, 2).reshape(4, 40)[:3], "e2m1", -2)
    np.testing.assert_array_equal(x["golden0"], a.dequantize() @ b.dequantize())
    assert (x["golden1"].shape, x["golden2"].shape) == ((2, 3, 40), (2, 3, 2))


def test_emit_checks_before_it_writes(cli, monkeypatch):
    line = "emit e.py:layer --a a.npy --b b.npy --input bias=N residual=M,N --check --project"
    assert "agrees with checked mode" in cli(f"{line} good").out
    assert "catlass-py run ../e.py:layer" in Path("good/README.md").read_text()
    monkeypatch.setattr(exports, "_run", lambda plan, *_: [np.zeros((3, 5), "bfloat16")])
    assert "differs from checked mode" in cli(f"{line} bad", status=1).err
    assert not Path("bad").exists()


def test_run_writes_the_table_of_a_node_with_more_arguments(cli):
    Path("f.py").write_text(SCRIPT + OWN_NODE)
    cli("run f.py:shifted --a a.npy --b b.npy --input x=M,N")
    np.testing.assert_allclose(
        np.load("golden/golden.npy"), product() + np.load("golden/x.npy"), atol=1e-6
    )
