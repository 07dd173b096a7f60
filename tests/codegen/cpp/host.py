"""Compiles exports into one program against the stand-in, and runs them on arrays."""

import re

from tests.cpp.programs import compile_cases, run_case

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
    return compile_cases(folder / "all.cpp", folder, arch)


def launch(program, name, a, b, tensors):
    """Run one export on its tensors, and give the rule that it broke, if any."""
    (m, k), n = a.shape, b.shape[1]
    message = run_case(program, name, [a, b, *tensors], (m, n, k))
    return message and re.search(r"\[(.*?)\]", message)[1]
