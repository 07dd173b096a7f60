import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from catlass_py.cli import main

ADAM = shlex.quote(f"{Path(__file__).parents[2] / 'examples' / 'adam.py'}:adam")
OWN = """
import attrs
from catlass_py.broadcast import ASCENDC, Elementwise

def scaled(x, bias, alpha=2.0):
    return x * alpha + bias

def broken(x):
    return x.sum()

operator = Elementwise(scaled)
plain = attrs.evolve(ASCENDC, name="plain", broadcast_in_transfer=False)
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(OWN)

    def run(line, status=0):
        assert main(["broadcast", *shlex.split(line)]) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return json.loads(out) if "--json" in line else out or err

    return run


def test_from_shapes_alone(command):
    text = command("--shape 256x128x64 --live-buffers 5 --ub-size 262144 --cores 24")
    assert "5 buffers of 52416 bytes (13104 elements)" in text
    assert "16 cores of 11 tiles and 8 of 10" in text


@pytest.mark.parametrize("shapes", ["--shape 2 4 8 --shape 8", "--input x=2,4,8 bias=8"])
def test_shapes_in_order_or_by_name(command, shapes):
    plan = command(f"{shapes} --merge-axes --arch 910b3 --json")
    assert (plan["shape"], plan["live_buffers"], plan["cores"]) == ([8, 8], 3, 40)
    assert plan["inputs"][1]["transfers"]["main"]["loop_src_stride"] == [1, 0, 0, 0]


def test_adam_from_its_formula(command):
    plan = command(f"{ADAM} --shape 256,128,64 --ub-size 262144 --cores 24 --json")
    assert (plan["live_buffers"], plan["per_buf_bytes"], plan["total_tiles"]) == (5, 52416, 256)
    assert (len(plan["inputs"]), len(plan["outputs"])) == (10, 3)
    text = command(f"{ADAM} --shape 64,64 --input lr=0.001 eps=1, --live-buffers 4 --profile dsl")
    assert "P = 4" in text
    assert "load eps" in text
    assert "load lr" not in text
    assert "Unknown for DSL" in text


def test_types_files_and_own_profiles(command):
    np.save("x.npy", np.ones((4, 8), np.float16))
    plan = command("own.py:scaled --input x=x.npy bias=8:fp16 --profile own.py:plain --json")
    assert (plan["output_types"], plan["profile"]) == (["float16"], "plain")
    assert any("Broadcast(bias)" in step["text"] for step in plan["steps"])
    plan = command("own.py:scaled --shape 4,8 --shape '()' --dtype bf16 --json")
    assert (plan["output_types"], plan["inputs"][1]["strides"]) == (["bfloat16"], [0, 0, 0, 0])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Give the shape of each input"),
        ("--shape 4,8 --shape 4,3", "axis 1"),
        ("--shape 2,2,2,2,2,2,2,2,2", "rank 9"),
        ("--shape 8 --cores 0", "cores must be at least 1"),
        ("--shape 8 --ub-size 40", "UB is too small"),
        ("--shape 8,a", "Cannot read the shape"),
        ("--input x=0.5", "only a function can take"),
        ("--shape 8 --profile own.py:scaled", "Unknown profile"),
        ("own.py:scaled --input x=4,8", "also takes bias"),
        ("own.py:scaled --input x=half bias=8,", "needs a shape"),
        ("own.py:scaled --shape 8 --input bais=1", "no input 'bais'"),
        ("own.py:operator --shape 8", "name its function"),
        ("own.py:broken --shape 8", "own.py:9"),
    ],
)
def test_a_mistake_is_one_message(command, line, words):
    message = command(line, status=2)
    assert words in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "inputs"),
    [("4,8 8", 2), ("4x8 1x8", 2), ("(4,8) (8,)", 2), ("4 8", 1), ("4, 8", 1), ("4 x 8", 1)],
)
def test_spaces_part_shapes_if_something_else_parts_extents(words, inputs, capsys):
    assert main(["broadcast", "--json", "--shape", *words.split()]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["shape"], len(plan["inputs"])) == ([4, 8], inputs)


def test_an_unknown_type_is_refused_with_shapes_alone(capsys):
    assert main(["broadcast", "--shape", "4,8", "--dtype", "flaot16"]) == 2
    assert "flaot16" in capsys.readouterr().err
