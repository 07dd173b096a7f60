"""Compiles exports into one program against the stand-in, and runs them on arrays."""

import re
import subprocess
from pathlib import Path

import numpy as np

from catlass_py.cpp.compiler import build

INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
LAUNCH = """
namespace case_{name} {{
{text}
static Case launch("{name}", [](uint32_t m, uint32_t n, uint32_t k, uint8_t** p) {{
    auto arguments = MakeArguments(m, n, k, {arguments});
    MatmulAdapter matmul;
    matmul.Initialize(arguments, Allocate(matmul.GetWorkspaceSize(arguments)));
{launch}
}});
}}
"""


def compile_cases(source, arch):
    """The program of a source that includes `cases.hpp`. It must draw no warning."""
    program = source.with_suffix("")
    assert build([source], program, arch=arch, include_dirs=[Path(__file__).parent]) == ""
    return program


def compile_exports(folder, arch, exports):
    """`exports` maps a name to its text and the C++ of the numbers to call it with.

    Each is launched as the comment in its own text says.
    """
    includes = (line for text, _ in exports.values() for line in INCLUDE.findall(text))
    source = "".join(dict.fromkeys(includes)) + '#include "cases.hpp"\n'
    for name, (text, numbers) in exports.items():
        pointers = [f"p[{index}]" for index in range(text.count("\n    GM_ADDR "))]
        advice = text.partition("matmul.Initialize(")[2].partition("\ninline")[0]
        source += LAUNCH.format(
            name=name,
            text=INCLUDE.sub("", text),
            arguments=", ".join([*pointers, *numbers]),
            launch="\n".join(line.removeprefix("//") for line in advice.splitlines()[1:]),
        )
    (folder / "all.cpp").write_text(source, encoding="utf-8")
    return compile_cases(folder / "all.cpp", arch)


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


def launch(program, name, a, b, tensors):
    """Run one export on its tensors, and give the rule that it broke, if any."""
    (m, k), n = a.shape, b.shape[1]
    message = run_case(program, name, [a, b, *tensors], (m, n, k))
    return message and re.search(r"\[(.*?)\]", message)[1]
