"""The exported folder: that its README's commands work, and that it spares the user's files."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Ascend950, Gemm, GroupedGemm, TensorSpec, fn
from catlass_py.blocks.plan.project import project_of
from catlass_py.cli import main
from catlass_py.cpp.compiler import build
from catlass_py.cpp.project.folder import RECORD, write_project
from catlass_py.device import ScaledTensor
from catlass_py.epilogue import (
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCompute,
    ops,
)
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.testing import check_export, write_golden
from tests.graphs import operands, whole_numbers

ROOT = Path(__file__).parents[2]
A, B = TensorSpec((40, 24), "float16"), TensorSpec((24, 50), "float16")
SCRIPT = """\
from catlass_py import fn

def layer(acc, bias, alpha):
    return fn.relu(alpha * acc + bias).astype("bfloat16"), acc * 2

def combine(acc, scale, token, residual):
    return fn.index_add(residual, token, acc * scale)
"""


def shell(commands, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), **variables}
    command = ["sh", "-ec", commands]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def commands_of(folder):
    """The README's blocks: the build for a device, that for the stand-in, and the run."""
    text = (folder / "README.md").read_text("utf-8")
    return re.findall(r"^```sh\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_readme_of_a_plan_builds_runs_and_compares(tmp_path):
    (tmp_path / "e.py").write_text(SCRIPT)
    exec(SCRIPT, scope := {})
    weight, bias = TensorSpec(B.shape, "float16", layout="column"), TensorSpec(50, "float32")
    plan = Gemm(scope["layer"], arch="910B3").plan(A, weight, bias=bias, alpha=0.3)
    folder = plan.export(tmp_path / "my kernel")
    assert (folder / "kernel.hpp").read_text("utf-8") == plan.to_cpp()
    for_device, *commands = commands_of(folder)
    refused = shell(for_device, folder, CATLASS_DIR="")
    assert "pass -DSTANDIN=ON" in " ".join(refused.stderr.split())
    done = shell("".join(commands), folder, EPILOGUE="../e.py:layer")
    assert (done.returncode, done.stderr, done.stdout.count(" matches ")) == (0, "", 2)

    a, b = (np.fromfile(folder / f"golden/{x}.bin", "float16").astype("float64") for x in "ab")
    result = np.fromfile(folder / "result/result1.bin", "float32")
    np.testing.assert_allclose(
        result, 2 * (a.reshape(A.shape) @ b.reshape(B.shape[::-1]).T).ravel(), atol=1e-5
    )

    (result + (np.arange(result.size) == 77)).astype("float32").tofile(
        folder / "result/result1.bin"
    )
    compared = shell("catlass-py diff golden result", folder)
    assert (compared.returncode, "first at (1, 27)" in compared.stdout) == (1, True)
    (folder / "golden/bias.bin").write_bytes(b"1234")
    assert "bias.bin has 4 bytes" in shell("build/matmul golden again", folder).stderr
    assert "cannot read none/a.bin" in shell("build/matmul none again", folder).stderr
    assert "usage" in shell("build/matmul golden", folder).stderr
    assert not (folder / "again").exists()


def test_one_build_runs_any_groups(tmp_path):
    (tmp_path / "e.py").write_text(SCRIPT)
    call = "--shape 40,50,24 --dtype int8 --input scale=M,1 token=M:int64 residual=9,N"
    emit = f"catlass-py emit e.py:combine {call} --groups 7,0,33 --project out"
    assert shell(emit, tmp_path).returncode == 0
    folder = tmp_path / "out"
    (folder / "build").mkdir()  # Unlike CMake, this reuses the stand-in's runtime.
    build(
        [folder / "main.cpp"],
        folder / "build/matmul",
        arch=Ascend950,
        include_dirs=[folder / "include"],
    )
    assert " matches " in shell(commands_of(folder)[-1], folder).stdout
    again = f"""catlass-py run ../e.py:combine {call} --groups 1,20,5 --format bin -o other
        build/matmul other result; catlass-py diff other result"""
    assert shell(again, folder).returncode == 0
    assert shell("catlass-py diff golden result", folder).returncode == 1

    np.full(40, 9).tofile(folder / "other/token.bin")
    assert "run from -1 to 8" in shell("build/matmul other result", folder).stderr
    np.array([7, 0, 33]).tofile(folder / "other/groups.bin")
    assert "must hold running sums" in shell("build/matmul other result", folder).stderr


def test_names_stay_text(tmp_path):
    name, store = '../"); #error $(x) @m@\n```\n偏 \\', "/*|`"
    load = VisitorAuxLoad("float32", name=name)
    add = TreeVisitor(VisitorCompute(ops.Add(), "float32"), VisitorAccLoad("float32"), load)
    gemm = Gemm(TreeVisitor(VisitorAuxStore("float32", name=store), add))
    (a, b, product), x = operands(5, 7, 3), whole_numbers(5, 7)
    assert np.array_equal(check_export(gemm, a, b, inputs={name: x}).outputs[0], product + x)
    folder = gemm.plan(a, b, inputs={name: x}).export(tmp_path / "out")
    assert list(tmp_path.iterdir()) == [folder]
    readme = (folder / "README.md").read_text("utf-8")
    assert "$(x) @m@" in readme
    assert len(re.findall("^```", readme, re.MULTILINE)) == 6


def test_a_new_export_replaces_only_our_unchanged_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    Gemm(fn.relu).plan(A, B).export(tmp_path)
    (plan := Gemm(fn.exp).plan(A, B)).export(tmp_path)
    assert (tmp_path / "kernel.hpp").read_text() == plan.to_cpp()
    assert (tmp_path / "notes.txt").read_text() == "mine"

    with (tmp_path / "main.cpp").open("a") as main:
        main.write("// mine")
    before = snapshot(tmp_path)
    with pytest.raises(ArgumentError, match=r"overwrite main\.cpp, which you wrote or changed"):
        Gemm(fn.relu).plan(A, B).export(tmp_path)
    assert snapshot(tmp_path) == before


def test_files_that_are_no_longer_needed_go_unless_edited(tmp_path):
    write_project(tmp_path, {"old/a": b"1", "b": b"2", "c": b"3"})
    (tmp_path / "b").write_text("edited")
    write_project(tmp_path, {"c": b"4"})
    assert {each.name for each in tmp_path.iterdir()} == {RECORD, "b", "c"}


def test_a_record_reaches_nothing_outside_its_folder(tmp_path):
    write_project(tmp_path, {"kept": b"1"})
    record = (tmp_path / RECORD).read_text().replace("kept", "../kept")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / RECORD).write_text(record)
    write_project(tmp_path / "inner", {"c": b"4"})
    assert (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("README.md", "mine", "would overwrite README.md"),
        ("include", "mine", "include is a file"),
        (RECORD, "{", "is damaged"),
        (RECORD, json.dumps({"version": 2}), "has version 2"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ArgumentError, match=message):
        Gemm(fn.relu).plan(A, B).export(tmp_path)
    assert snapshot(tmp_path) == {tmp_path / name: content.encode()}


def test_a_failure_leaves_no_folder(tmp_path):
    with pytest.raises(OSError, match="too long"):
        write_project(tmp_path / "new/deeper", {"a/b": b"1", "x" * 300: b"2"})
    plan = Gemm(arch="910B3").plan(TensorSpec((16, 64), "int4"), TensorSpec((64, 16), "int4"))
    with pytest.raises(UnsupportedError):
        plan.export(tmp_path / "new")
    assert not snapshot(tmp_path)


@pytest.mark.parametrize(
    ("gemm", "a", "b", "groups"),
    [
        (Gemm, TensorSpec((2, 5, 64), "e4m3", mx=True), TensorSpec((64, 8), "e5m2", mx=True), {}),
        (partial(GroupedGemm, group_axis="k"), A, B, {"groups": [4, 20]}),
        (partial(Gemm, hf32=True), TensorSpec((5, 9), "f32"), TensorSpec((3, 9, 8), "f32"), {}),
        (
            Gemm,
            ScaledTensor(TensorSpec((5, 96), "int8"), TensorSpec((5, 3), "f16"), block=(1, 32)),
            ScaledTensor(TensorSpec((96, 8), "int8"), 0.5),
            {},
        ),
    ],
    ids=["mx", "along k", "batch", "scaled"],
)
def test_the_readme_asks_run_for_the_files_that_main_reads(
    tmp_path, monkeypatch, gemm, a, b, groups
):
    (tmp_path / "e.py").write_text(SCRIPT)
    exec(SCRIPT, scope := {})
    plan = gemm(scope["layer"]).plan(a, b, bias=TensorSpec(b.shape[-1], "bf16"), alpha=-2, **groups)
    command = commands_of(plan.export(tmp_path))[-1].replace("\\\n", "").splitlines()[0]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(shlex.split(command.replace("$EPILOGUE", "e.py:layer"))[1:]) == 0
    manifest = json.loads(Path("golden/manifest.json").read_text())
    assert manifest["numbers"] == {"alpha": -2}
    assert {x["file"]: tuple(x["shape"]) for x in manifest["tensors"]} == {
        read or written.replace("result", "golden"): buffer.shape
        for buffer, read, written, *_ in project_of(plan).bindings
        if read or written
    }


def test_only_quantised_integers_may_be_off_by_one(tmp_path):
    gemm = Gemm(lambda acc: (fn.cast(acc, "int8", "rint"), acc.argmax(-1)))
    write_golden(tmp_path, gemm, A, B, format="bin")

    def differing(error):
        for index, zeros in enumerate((np.zeros(2000, "int8"), np.zeros(40, "int32"))):
            zeros.tofile(tmp_path / f"golden{index}.bin")
            (zeros + error).tofile(tmp_path / f"result{index}.bin")
        return re.findall(r"differs from golden(.)", shell("catlass-py diff . .", tmp_path).stdout)

    assert (differing(1), differing(2)) == (["1"], ["0", "1"])


@pytest.mark.parametrize("name", ["swat", "split_k"])
def test_the_readme_hands_the_schedule_on_to_diff(tmp_path, name):
    scheduler = as_scheduler(name).configure(base_m=32, base_n=48)
    plan = Gemm(lambda acc: acc * 2, scheduler=scheduler, cores=3).plan(A, B)
    command = commands_of(plan.export(tmp_path))[-1].replace("\\\n", "").splitlines()[0]
    (tmp_path / "e.py").write_text("def twice(acc):\n    return acc * 2\n")
    assert shell(command, tmp_path, EPILOGUE="e.py:twice").returncode == 0
    call = json.loads((tmp_path / "golden/manifest.json").read_text())["call"]
    again = as_scheduler(call["scheduler_name"]).configure(**call["settings"])
    assert (again, call["cores"]) == (plan.schedule.scheduler, 3)
