"""`compare` and `tune` with an epilogue, and with the operands and groups of real workloads."""

import json
import runpy
from pathlib import Path

import pytest

from catlass_py import TensorSpec
from catlass_py.tuning import estimate

SOURCE = """
from catlass_py import fn

def layer(acc, bias, alpha=1.0):
    return fn.gelu(acc * alpha + bias).astype("float16")
"""
SHAPE, FLAGS = (512, 640, 1024), "--shape 512,640,1024 --scheduler stream_k"


@pytest.fixture
def layer(cli):
    Path("swept.py").write_text(SOURCE)
    return runpy.run_path("swept.py")["layer"]


def times(printed):
    return [each["time_us"] for each in json.loads(printed.out)]


def expected(shape=SHAPE, **words):
    words = {"dtype": "float16", "arch": "Ascend950", **words}
    return round(estimate("stream_k", shape, **words).time_us, 3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dtype bf16,int4", {"dtype": ("bf16", "int4")}),
        ("--dtype mxfp8,mxfp4", {"dtype": ("mxfp8", "mxfp4")}),
        ("--dtype fp8 --scale-block 128", {"dtype": "fp8", "scale_block": 128}),
        (
            "--dtype fp8 --widen half --arch 910B3",
            {"dtype": "fp8", "widen": "f16", "arch": "910B3"},
        ),
        ("--dtype float32 --hf32", {"dtype": "float32", "hf32": True}),
        ("--batch 3", {"batch": 3}),
        ("--groups 200 --group-axis k", {"groups": [200], "group_axis": "k"}),
    ],
)
def test_flags_say_what_the_keywords_say(cli, flags, words):
    assert times(cli(f"compare {FLAGS} {flags} --json")) == [expected(**words)] != [expected()]


def test_an_input_follows_each_shape_of_a_table(cli, layer):
    Path("t.csv").write_text("M,N,K\n512,640,1024\n64,96,256")
    line = "compare swept.py:layer --shapes t.csv --scheduler stream_k --acc-in-ub --json"
    assert times(cli(f"{line} --input bias=N alpha=0.5")) == [
        expected(shape, epilogue=layer, inputs={"bias": bias, "alpha": 0.5}, acc_in_ub=True)
        for shape in (SHAPE, (64, 96, 256))
        for bias in [TensorSpec(shape[1], "float32")]
    ]
    assert cli(line).err.count("taking --input bias=M,N") == 1


def test_the_winner_is_the_kernel_that_was_priced(cli, layer):
    flags = "--input bias=G,1,N --groups 900,124 --group-axis k --compute-length 512"
    printed = cli(f"tune swept.py:layer {FLAGS} {flags} --json best.json").out
    scope = {}
    exec("import sys; sys.path.insert(0, '.')\n" + printed[printed.index("# The winner") :], scope)
    a, b = TensorSpec((512, 1024), "float16"), TensorSpec((1024, 640), "float16")
    plan = scope["gemm"].plan(a, b, groups=[900, 124], bias=TensorSpec((2, 1, 640), "float32"))
    best = json.loads(Path("best.json").read_text())[0]
    assert (round(plan.estimate().time_us, 3), best["groups"]) == (best["time_us"], [900, 124])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--input bias=N", "belong to an epilogue"),
        ("swept.py:layer --input bais=N", "no input 'bais'"),
        ("swept.py:layer --input bias=N --csv swept.py", "swept.py"),
    ],
)
def test_refusals(cli, layer, words, message):
    assert message in cli(f"compare {words} {FLAGS}", status=2).err
    assert Path("swept.py").read_text() == SOURCE
