"""Builds and runs programs of many cases. `cases.hpp` is their main."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from catlass_py.cpp.compiler import build

FOLDER = Path(__file__).parent
needs_a_compiler = pytest.mark.skipif(
    not (shutil.which("g++") or shutil.which("clang++")), reason="needs g++ or clang++"
)


def compile_cases(source, folder, arch):
    """It must draw no warning."""
    program = folder / source.stem
    assert build([source], program, arch=arch, include_dirs=[FOLDER]) == ""
    return program


def bytes_under(array):
    """All the memory from an array's first element to its last."""
    last = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True))
    corner = array[(slice(1),) * array.ndim].view(f"u{array.itemsize}")
    count = last // array.itemsize + 1
    return np.lib.stride_tricks.as_strided(corner, (count,), (array.itemsize,)).view("uint8")


def run_case(program, name, arrays=(), shape=(0, 0, 0)):
    """Run one case, which may write to the arrays, and give the stand-in's message, if any."""
    memories = [bytes_under(array) for array in arrays]
    figures = map(str, (*shape, *map(len, memories)))
    given = b"".join(each.tobytes() for each in memories)
    done = subprocess.run([program, name, *figures], input=given, capture_output=True, timeout=60)
    if done.returncode:
        assert done.stderr.startswith(b"stand-in: "), done
        return done.stderr.decode()
    left = np.frombuffer(done.stdout, "uint8")
    for memory in memories:
        memory[:], left = left[: len(memory)], left[len(memory) :]
    return None
