"""Generated code, executed for other CPUs and held to this one's numpy backend: `make targets`.

Arm code is generated, loaded and run by a whole Arm Python under QEMU, from `install_arm.sh`.
`-k short` is the part that CI has time for.
"""

import functools
import os
import pickle
import platform
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from catlass_py.blocks.call.operands import product_of
from catlass_py.device import PackedTensor
from catlass_py.device.arch import get_arch
from tests.codegen.loops import exactly, mismatches, target_named, ulp_errors
from tests.targets.cases import every_case

ROOT = Path(__file__).parents[2]
ARM_ROOT = ROOT / "build" / "arm"
CASES = every_case()
SHORT = (
    "casts of float16",
    "instructions on float32",
    "functions of float32",
    "float16, row by row",
    "w4a8 by group, nz by nz",
    "MX float4_e2m1fn, row by row.T",
    "folds",
    "turned",
    "added",
    "top_few",
)


class Cpu(NamedTuple):
    """`name` and `features` are LLVM's. An emulator stops at an instruction that its CPU lacks."""

    name: str
    features: str
    multiplies: tuple[str, ...]
    """The kinds of product that must not be left to BLAS."""
    python: tuple = (sys.executable,)


def arm(model):
    return "qemu-aarch64", "-cpu", model, "-L", ARM_ROOT, ARM_ROOT / "usr/bin/python3"


def x86(name, *multiplies):
    target = target_named(name)
    return Cpu(target.cpu, ",".join(target.features), multiplies)


def nehalem():
    if platform.machine() != "x86_64":
        pytest.skip("This Python is not for x86.")
    return Cpu("nehalem", "+sse4.2", (), ("qemu-x86_64", "-cpu", "Nehalem", sys.executable))


BOTH = ("float", "integer")
# The dot product is not among the features, since the library has to find it.
CPUS = {
    "kunpeng": lambda: Cpu("tsv110", "+neon,-sve", BOTH, arm("max,sve=off,pauth=off")),
    "armv8.0": lambda: Cpu("generic", "", ("float",), arm("cortex-a72")),
    "sve": lambda: Cpu("neoverse-v1", "+neon,+sve", BOTH, arm("max,sve256=on,pauth=off")),
    "zen4": lambda: x86("zen4", *BOTH),
    "avx512": lambda: x86("avx512", "float"),
    "avxvnni": lambda: x86("avxvnni", *BOTH),
    "avx2": lambda: x86("avx2", *BOTH),
    "sse2": lambda: x86("sse2"),
    "nehalem": nehalem,
}


def execute(cpu, names):
    """The results of the cases, and the names of those that were multiplied through BLAS."""
    answer = subprocess.run(
        [*cpu.python, "-m", "tests.targets.jobs", cpu.name, cpu.features],
        input=pickle.dumps({name: CASES[name] for name in names}),
        stdout=subprocess.PIPE,
        cwd=ROOT,
        env=os.environ | {"CATLASS_PY_BLAS_ABOVE": "inf", "OPENBLAS_NUM_THREADS": "1"},
        check=True,
        timeout=1800,
    )
    target, results, left_to_blas = pickle.loads(answer.stdout)
    assert target.cpu == cpu.name
    return results, left_to_blas


@functools.cache
def expected(name):
    job, *arguments = CASES[name]
    return job("numpy", *arguments)


def is_right(name, results):
    """The same bits, NaN payloads aside. Only functions such as exp get 4 ulp from float64."""
    if name.startswith("functions of"):
        _, make_loop, arguments, inputs = CASES[name]
        return all(
            ulp_errors(actual, exactly(x.instruction, *inputs[: len(x.operands)])).max() <= 4
            for x, actual in zip(make_loop(*arguments).values[3:], results, strict=True)
        )
    return all(
        (x.shape, x.dtype) == (y.shape, y.dtype) and not mismatches(x, y).size
        for x, y in zip(results, expected(name), strict=True)
    )


def kind_of_product(name):
    """None for what BLAS multiplies on every CPU."""
    _, _, a, b, inputs, *arch = CASES[name]
    is_packed = isinstance(a, PackedTensor)
    if "hif8" in name or "odd blocks" in name or (is_packed and ".T by" in name):
        return None
    chip = get_arch(arch[0] if arch else "Ascend950")
    operands = product_of(a, b, chip, hf32=False, grouped="groups" in inputs).operands
    return "integer" if operands.a.is_integer else "float"


def check(cpu, names):
    results, left_to_blas = execute(cpu, names)
    assert [name for name in names if not is_right(name, results[name])] == []
    assert [name for name in left_to_blas if kind_of_product(name) in cpu.multiplies] == []


@pytest.mark.parametrize("cpu", ["kunpeng", "avx512", "avx2", "sse2"])
def test_short_form(cpu):
    check(CPUS[cpu](), SHORT)


@pytest.mark.parametrize("name", SHORT)
def test_short_form_notices_one_wrong_element(name):
    job, *arguments = CASES[name]
    results = job("numpy", *arguments)
    assert is_right(name, results)
    last = results[-1].view(f"u{results[-1].itemsize}")
    finite = np.flatnonzero(np.isfinite(results[-1]) & (results[-1] != 0))
    last.flat[finite[-1]] ^= 16 if name.startswith("functions of") else 1
    assert not is_right(name, results)


@pytest.mark.parametrize("cpu", CPUS)
def test_every_case(cpu):
    check(CPUS[cpu](), CASES)


def test_the_dot_product_is_really_executed():
    without = CPUS["armv8.0"]()._replace(features="+dotprod")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        execute(without, ["int8, row by row"])
    assert failure.value.returncode == -signal.SIGILL
