"""`catlass-py tla run`, in a process of its own, since it changes the modules there."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from catlass_py.cli import main

ROOT = Path(__file__).parents[2]
KERNELS = """
from __future__ import annotations
import catlass.tla as tla
from catlass.params import AtomicMode, CopyUbToGmParams

@tla.kernel
def accumulate(x: tla.Tensor, y: tla.Tensor, safe: tla.Constexpr[bool]):
    pointer = tla.allocate(16, x.ptr.dtype, tla.AddressSpace.ub, 32)
    staged = tla.make_tensor_like(pointer, x, tla.arch.RowMajor)
    with tla.vector():
        tla.copy(staged, x)
        if tla.const_expr(safe):
            tla.pipe_barrier(tla.pipes.ALL)
        tla.copy(y, staged, CopyUbToGmParams(atomic_mode=AtomicMode.ADD))
        tla.set_flag(tla.flag("spare", tla.arch.MTE3, tla.arch.MTE2))
"""
EARLIER_HOST = """
import sys
import numpy as np
import catlass as tla
from catlass.runtime import from_dlpack
from catlass.types import dtype_size_bytes
from kernels import accumulate

assert __name__ == "__main__" and "torch" not in sys.modules
tla.initialize(device=0)
x, y = np.ones(16, np.float32), np.zeros(16, np.float32)
tensors = [from_dlpack(t, layout_tag=tla.arch.RowMajor) for t in (x, y)]
compiled = tla.compile(accumulate, *tensors, "--race" not in sys.argv)
compiled(*tensors, block_dim=tla.get_aicore_num(0))
tla.finalize()
print(sys.argv[1:], y[0], dtype_size_bytes("f16"))
sys.exit(7)
"""
TORCH_HOST = """
import copy
import torch
import torch_npu
import catlass.tla as tla
from catlass.tla.runtime import from_dlpack
from kernels import accumulate

torch_npu.npu.set_device(0)
torch.manual_seed(0)
blocks = torch.npu.get_device_properties(0).vector_core_num
start = torch.ones(16, dtype=torch.bfloat16)
x = torch.full((16,), 2.0, device=torch.device("npu:0")).to(torch.bfloat16)
derived = copy.deepcopy(torch.zeros_like(x))
for y in (start.npu(), start.to("npu"), derived.npu()):
    before = y.cpu()
    tensors = [from_dlpack(t, layout_tag=tla.arch.RowMajor) for t in (x, y)]
    tla.compile(accumulate, *tensors, True, options="--npu-arch 3510")(*tensors, block_num=blocks)
    torch.npu.synchronize()
    torch.testing.assert_close(y.cpu(), before + 2 * blocks)
torch.rand(2, device="npu", generator=torch.Generator(device="npu").manual_seed(1))
print(x.device, f"{start.max():.0f} {derived.max():.0f}")
"""
PARENT = """
import concurrent.futures, multiprocessing, os, subprocess, sys

def work(who):
    import numpy as np
    import catlass.tla as tla
    from kernels import accumulate
    x, y = np.ones(16, np.float32), np.zeros(16, np.float32)
    tla.compile(accumulate, x, y, True)(x, y, block=tla.get_aicore_num())
    print(who, y[0], getattr(sys, "customised", False), flush=True)

if __name__ == "__main__" and sys.argv[1:]:
    work(sys.argv[1])
elif __name__ == "__main__":
    here = os.path.dirname(__file__)
    idle = "import sys; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", idle], check=True)
    subprocess.run([sys.executable, __file__, "own"], env={"PYTHONPATH": here}, cwd="/", check=True)
    child = multiprocessing.get_context("spawn").Process(target=work, args=["spawned"])
    child.start()
    child.join()
    concurrent.futures.ThreadPoolExecutor().submit(work, "thread").result()
"""
CAPTURING_HOST = """
import contextlib, io, os, pickle, subprocess, sys, tempfile

if not sys.argv[1:]:
    sys.exit(subprocess.run([sys.executable, __file__, "child"]).returncode)

import torch
import catlass as tla
import catlass.runtime as runtime

@tla.kernel
def show(x):
    with tla.cube():
        tla.print(7)
    with tla.vector():
        tla.print(x[tla.arch.sub_block_idx()])

def tensor(address):
    with runtime._eager_capture():
        made = tla.Tensor(
            tla.make_shape(2), tla.Float32, origin_shape=tla.make_shape(2), data_ptr=address,
            coord=tla.make_coord(0), stride=tla.make_stride(1), layout_tag=tla.arch.RowMajor,
        )
    made._external_binding = True
    return made

x = pickle.loads(pickle.dumps(torch.arange(4, device="npu") * 1.5)).npu()
with tempfile.TemporaryFile() as capture, contextlib.redirect_stdout(io.StringIO()):
    saved = os.dup(1)
    os.dup2(capture.fileno(), 1)
    tla.compile(show, tensor(None))(tensor(x.data_ptr() + x.element_size()), block=1)
    os.dup2(saved, 1)
    capture.seek(0)
    lines = capture.read().decode().splitlines()
print(sorted(lines))
"""


def run(folder, host, *options, arguments=()):
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "host.py").write_text(host)
    command = ["-m", "catlass_py", "tla", "run", *options, str(folder / "host.py"), *arguments]
    return subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)


def test_arguments_and_exit_status_are_passed_on(tmp_path):
    arguments = ["--cores", "-h", "--n", "8", "--s=1"]
    done = run(tmp_path, EARLIER_HOST, "--cores", "3", "--notes", arguments=arguments)
    assert (done.returncode, done.stdout) == (7, f"{arguments} 3.0 2\n")
    assert done.stderr.startswith("note [flag-left-set]")


def test_a_race_shows_the_users_lines_alone(tmp_path):
    done = run(tmp_path, EARLIER_HOST, arguments=["--race"])
    assert done.returncode == 1
    assert "HazardError: Race on UB buffer `pointer`" in done.stderr
    assert "kernels.py:11 (`tla.copy(staged, x)`)" in done.stderr
    assert str(ROOT / "catlass_py") not in done.stderr


def test_the_npu_device_is_a_separate_memory_on_the_cpu(tmp_path):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    done = run(tmp_path, TORCH_HOST)
    assert (done.returncode, done.stdout, done.stderr) == (0, "npu:0 1 16\n", "")


def test_children_and_threads_get_the_stand_ins_and_the_options(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customised = True")
    done = run(tmp_path, PARENT, "--cores", "3", "--notes")
    assert done.stdout == "own 3.0 True\nspawned 3.0 False\nthread 3.0 False\n", done.stderr
    assert done.stderr.count("note [flag-left-set]") == 3


def test_a_child_builds_tensors_by_hand_and_reads_the_printing_of_the_device(tmp_path):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    payloads = enumerate(["x=7", "v=1.500000", "v=3.000000"])
    lines = [f"TLA printf: core={core} block=0 {payload}" for core, payload in payloads]
    done = run(tmp_path, CAPTURING_HOST)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{lines}\n", "")


def test_a_missing_script_is_a_mistake_and_no_catlass_is_installed(capsys):
    assert main(["tla", "run", "nowhere.py"]) == 2
    assert "no file nowhere.py" in capsys.readouterr().err
    assert importlib.util.find_spec("catlass") is None
