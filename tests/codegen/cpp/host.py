"""Compiles exports together against the stand-in headers, and runs them on arrays."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

HEADERS = """
    catlass/catlass catlass/arch/arch catlass/layout/layout tla/layout
    catlass/epilogue/fusion/fusion catlass/epilogue/block/block_epilogue
    catlass/gemm/dispatch_policy catlass/gemm/tile/tile_copy catlass/gemm/device/device_gemm
    catlass/gemm/block/block_mmad catlass/gemm/block/block_swizzle
    catlass/gemm/kernel/basic_matmul_tla_visitor catlass/gemm/kernel/basic_matmul_tla_ub_visitor
"""
LAUNCH = """
namespace {name} {{
{text}
extern "C" const char* launch_{name}(uint32_t m, uint32_t n, uint32_t k, GM_ADDR* p) try {{
    auto arguments = MakeArguments(m, n, k, {arguments});
    MatmulAdapter matmul;
    matmul.Initialize(arguments, p[0]);
    matmul(nullptr, 1);
    return nullptr;
}} catch (const char* rule) {{ return rule; }}
}}
"""


def compile_exports(folder, exports):
    """`exports` maps a name to its text and the C++ of the numbers to call it with."""
    for header in HEADERS.split():
        path = folder / f"{header}.hpp"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    source = f'#include "{Path(__file__).with_name("catlass.hpp")}"\n'
    for name, (text, numbers) in exports.items():
        pointers = [f"p[{index + 1}]" for index in range(text.count("\n    GM_ADDR "))]
        source += LAUNCH.format(name=name, text=text, arguments=", ".join([*pointers, *numbers]))
    (folder / "all.cpp").write_text(source, encoding="utf-8")
    flags = "-std=c++17 -Wall -Wextra -Werror -pedantic -shared -fPIC -I. all.cpp -o all.so"
    done = subprocess.run(["g++", *flags.split()], cwd=folder, capture_output=True, text=True)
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
