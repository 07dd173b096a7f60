"""The text of the files that follow from the instruction table: two stubs, and a manual's table."""

import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path

from catlass_py.device import derived_vec
from catlass_py.device.arch import A2, A950
from catlass_py.device.formats import ELEMENT_TYPES
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue.tracing.language import derived_fn

MANUAL = Path(__file__).parents[1] / "docs/instructions.md"
NOTICE = "# Written from the instruction table by `python -m tests.test_public_api`."
GROUPS = {"float32, float16": "F", "int32, int16": "I", "float8_e4m3fn, float8_e5m2": "fp8"}


def stub_of(module, imports):
    lines = [NOTICE, imports, "", "__all__ = [", *(f'    "{x}",' for x in module.__all__), "]"]
    for name in module.__all__:
        function = getattr(module, name)
        signature = str(inspect.signature(function)).replace("'", "")
        doc = textwrap.wrap(f'"""{function.__doc__}"""', 96)
        lines += ["", f"def {name}{signature}:", *(f"    {line}" for line in doc)]
    return Path(module.__file__).with_suffix(".pyi"), "\n".join([*lines, ""])


def spelt(types):
    if set(types) == set(ELEMENT_TYPES):
        return "All"
    text = ", ".join(map(str, types))
    for names, group in GROUPS.items():
        text = text.replace(names, group)
    return text


def rules_of(row):
    rules = {
        "not in place": not row.in_place,
        f"a multiple of {row.count_bytes} bytes": row.count_bytes > 1,
        "[scratch](#scratch-and-reserved-ub)": row.scratch,
        "[reads `dst`](#reading-dst)": row.reads_dst,
        "A2 runs int32 as twice as many int16": row.halves_int32_on,
        "0 to the type's width in bits": row.counts_bits,
        f"inputs within ±{row.largest_input}": row.largest_input,
        "gives a [mask](#masks)": row.gives_mask,
        "`dst` is not the [mask](#masks)": row.takes_mask,
        "[reserved UB](#scratch-and-reserved-ub)": row.reserves,
        "[differs on A2](#where-a-device-differs)": (
            row.rough_on or row.false_for_nan_on or row.drops_minus_zero_on
        ),
    }
    text = "; ".join(rule for rule, holds in rules.items() if holds)
    return re.sub(r"^\[?[a-z]", lambda start: start[0].upper(), text)


def manual():
    alike = defaultdict(lambda: defaultdict(list))
    for row in INSTRUCTIONS.values():
        added = [each for each in row.types[A950] if each not in row.types[A2]]
        alike[spelt(row.types[A2]), spelt(added), rules_of(row)][row.function].append(row.mode)
    lines = ["| `vec` function | A2 | The 950 adds | Rules |", "|---|---|---|---|"]
    for facts, functions in alike.items():
        names = (
            f"`{name}`" + (f" ({', '.join(modes)})" if any(modes) else "")
            for name, modes in functions.items()
        )
        lines.append(f"| {' | '.join([', '.join(names), *facts])} |".replace("  ", " "))
    table = "\n".join([*lines, ""])
    return MANUAL, re.sub(r"\| `vec` function .*\n(\|.*\n)+", table, MANUAL.read_text(), count=1)


def derived_files():
    return [
        stub_of(derived_vec, "from catlass_py.device.tensors import LocalTensor"),
        stub_of(derived_fn, "from typing import Any"),
        manual(),
    ]
