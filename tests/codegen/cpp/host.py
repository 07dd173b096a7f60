"""Compiles exports together against the stand-in headers, and runs them on arrays."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

from tests.codegen.cpp.rules import rules_header

NUMBERS = {"AtlasA2": 2201, "Ascend950": 3510, "Ascend960DT": 9201, "Ascend960PR": 9202}
HEADERS = """
    catlass/catlass catlass/arch/arch catlass/arch/resource catlass/layout/layout tla/layout
    catlass/epilogue/fusion/fusion
    catlass/gemm/dispatch_policy catlass/gemm/tile/tile_copy catlass/gemm/device/device_gemm
    catlass/gemm/block/block_mmad catlass/gemm/block/block_swizzle
    catlass/gemm/kernel/basic_matmul_tla_visitor catlass/gemm/kernel/basic_matmul_tla_ub_visitor
"""
VISITOR = "#include <block_epilogue_visitor.hpp>\n"
CONTENTS = {
    **dict.fromkeys(HEADERS.split(), "#include <catlass.hpp>\n"),
    "catlass/epilogue/block/block_epilogue": f"#if CATLASS_ARCH == 3510\n{VISITOR}#endif\n",
    "catlass/epilogue/block/block_epilogue_visitor": VISITOR,
}
INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
LAUNCH = """
namespace case_{name} {{
{text}
extern "C" [[gnu::visibility("default")]]
const char* launch_{name}(uint32_t m, uint32_t n, uint32_t k, GM_ADDR* p) try {{
    auto arguments = MakeArguments(m, n, k, {arguments});
    MatmulAdapter matmul;
    matmul.Initialize(arguments, p[0]);
    void* stream = nullptr;
{launch}
    return nullptr;
}} catch (const char* rule) {{ return rule; }}
}}
"""


def compile_exports(folder, arch, exports):
    """`exports` maps a name to its text and the C++ of the numbers to call it with.

    Each is launched as the comment in its own text says.
    """
    for header, content in CONTENTS.items():
        path = folder / f"{header}.hpp"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    (folder / "rules.hpp").write_text(rules_header(arch))
    includes = (line for text, _ in exports.values() for line in INCLUDE.findall(text))
    source = "".join(dict.fromkeys(includes))
    for name, (text, numbers) in exports.items():
        pointers = [f"p[{index + 1}]" for index in range(text.count("\n    GM_ADDR "))]
        advice = text.partition("matmul.Initialize(")[2].partition("\ninline")[0]
        source += LAUNCH.format(
            name=name,
            text=INCLUDE.sub("", text),
            arguments=", ".join([*pointers, *numbers]),
            launch="\n".join(line.removeprefix("//") for line in advice.splitlines()[1:]),
        )
    (folder / "all.cpp").write_text(source, encoding="utf-8")
    flags = "-std=c++17 -Wall -Wextra -Werror -pedantic -shared -fPIC -fvisibility=hidden -I."
    chip = f"-DCATLASS_ARCH={NUMBERS[arch.tag]}"
    command = ["g++", *flags.split(), chip, f"-I{Path(__file__).parent}", "all.cpp", "-o", "all.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]
    return ctypes.CDLL(str(folder / "all.so"))


def launch(library, name, a, b, tensors):
    """Run one export on its tensors, and give the rule that it broke, if any."""
    (m, k), n = a.shape, b.shape[1]
    arrays = [np.empty((m, n), "float32"), a, b, *tensors]
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    function = getattr(library, f"launch_{name}")
    function.restype = ctypes.c_char_p
    return function(m, n, k, pointers)
