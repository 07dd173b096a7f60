"""The instruction table and the casts of one chip, as the stand-in's header `rules.hpp`."""

import numpy as np

from catlass_py.codegen.cpp.spelling import type_name
from catlass_py.device import RoundMode
from catlass_py.device.chip_casts import check_cast, has_cast, is_scaled
from catlass_py.device.formats import BFLOAT16
from catlass_py.device.instruction import Scratch
from catlass_py.device.instructions import INSTRUCTIONS

TYPES = [np.dtype(each) for each in ("float32", "float16", BFLOAT16, "int32", "int16", "int8")]
OPERAND_TYPES = {"t": "In<T>", "s": "T"}
HEADER = """\
// Generated from the instruction table for {arch}.
#pragma once

namespace Rules {{

constexpr uint32_t ubSize = {arch.ub_size};
template <class T> constexpr int typeIndex = -1;
{indices}

struct Row {{
    bool takes[{count}];
    uint32_t leastScratch[{count}], leastLaneScratch[{count}], countBytes, reserves;
    bool inPlace, isRough, falseForNan, dropsMinusZero;
}};
{rows}

// By source and target: a bit for each round mode that the vendor lists.
constexpr unsigned castModes[{count}][{count}] = {modes};
constexpr bool castIsScaled[{count}][{count}] = {scaled};

}}  // namespace Rules

#define LANEWISE_INSTRUCTIONS {overloads}
"""


def braced(value):
    if isinstance(value, list):
        return "{" + ", ".join(map(braced, value)) + "}"
    return str(value).lower()


def row_of(row, arch):
    family = arch.family
    scratches = [row.scratch.get((family, dtype), Scratch()) for dtype in TYPES]
    facts = [
        [row.supports(dtype, arch) for dtype in TYPES],
        [each.least for each in scratches],
        [0 if each.loops else each.per_lane for each in scratches],
        row.count_bytes,
        row.reserves.get(family, 0),
        row.in_place,
        *(family in x for x in (row.rough_on, row.false_for_nan_on, row.drops_minus_zero_on)),
    ]
    return f"constexpr Row {row.cpp_name}{(row.mode or '').title()}{braced(facts)};"


def overloads_of(row):
    """Without its argument, scratch comes from unclaimed UB, of which a CATLASS kernel has none."""
    name, rules = row.cpp_name, f"Rules::{row.cpp_name}"
    lanes = "double a, [[maybe_unused]] double b, [[maybe_unused]] double c"
    meaning = f"[]({lanes}) {{ return {row.cpp_meaning}; }}"
    for form in row.call_forms:
        names = "pqr"[: len(form)]
        sources = [*names, "dst"] if row.reads_dst else [*names, "p", "p"][:3]
        operands = (f"{OPERAND_TYPES[kind]} {each}" for kind, each in zip(form, names, strict=True))
        head = f"template <class T> void {name}(In<T> dst, {', '.join(operands)}"
        step = f"Step({rules}, dst, {', '.join(sources)}, n, {meaning});"
        yield f"{head}, uint32_t n) {{ UseScratch<T>({rules}, {{core.ub, 0}}, n); {step} }}"
        if row.scratch:
            yield f"{head}, In<uint8_t> s, uint32_t n) {{ UseScratch<T>({rules}, s, n); {step} }}"


def listed_modes(arch, source, target):
    return sum(
        1 << bit
        for bit, mode in enumerate(RoundMode)
        if has_cast(arch, source, target, mode)
        and (is_scaled(source, target) or not check_cast(arch, source, target, mode))
    )


def rules_header(arch):
    return HEADER.format(
        arch=arch,
        count=len(TYPES),
        indices="\n".join(
            f"template <> constexpr int typeIndex<{type_name(dtype)}> = {index};"
            for index, dtype in enumerate(TYPES)
        ),
        rows="\n".join(row_of(row, arch) for row in INSTRUCTIONS.values()),
        overloads=" \\\n    ".join(
            line for row in INSTRUCTIONS.values() if row.cpp_meaning for line in overloads_of(row)
        ),
        modes=braced([[listed_modes(arch, x, y) for y in TYPES] for x in TYPES]),
        scaled=braced([[is_scaled(x, y) for y in TYPES] for x in TYPES]),
    )
