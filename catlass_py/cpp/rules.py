"""One chip's figures, instruction table and casts, as the stand-in's header `rules.hpp`."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from catlass_py.device.arch import A2, Arch
from catlass_py.device.chip_casts import check_cast, has_cast, is_scaled
from catlass_py.device.cube import resident_size
from catlass_py.device.formats import FLOAT32, Format, as_format
from catlass_py.device.instruction import Instruction, Scratch
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.rounding import RoundMode

# Both are in the order of their enums in `standin/numbers.hpp`.
_TYPES = tuple(
    map(as_format, "f32 f16 bf16 e4m3 e5m2 e2m1 e1m2 i8 i16 i32 i64 u8 u16 u32".split())  # noqa: SIM905
)
_MODES = tuple(map(RoundMode, ("none", "rint", "floor", "ceil", "round", "trunc", "odd")))

_HEADER = """\
// Generated from the instruction table for the tag {arch.tag}.
#pragma once
#include "standin/ascendc/tensors.hpp"
#include "standin/formulas.hpp"

#if CATLASS_ARCH != {arch.catlass_arch}
#error "This stand-in is for CATLASS_ARCH={arch.catlass_arch}."
#endif
#define STANDIN_ARCH_TAG {arch.tag}

namespace Standin::Rules {{

inline constexpr Chip chip{chip};
constexpr uint32_t l1Size = {arch.l1_size}, l0aSize = {arch.l0a_size}, l0bSize = {arch.l0b_size};
constexpr uint32_t l0cSize = {arch.l0c_size}, residentBytes = {resident};

{rows}

// By source and target.
inline constexpr CastRule casts[typeCount][typeCount] = {{
    {casts}}};

}}  // namespace Standin::Rules

namespace Standin::Meanings {{

template <class T>
using SigmoidType = {sigmoid_type};

{meanings}

}}  // namespace Standin::Meanings

namespace AscendC {{

{overloads}

}}  // namespace AscendC
"""
_MEANING = """\
template <class T>
double {row.cpp_name}(double a, [[maybe_unused]] double b, [[maybe_unused]] double c) {{
    return {row.cpp_meaning};
}}"""
_OVERLOAD = """\
template <{types}>
void {name}(LocalTensor<T> const& dst, {parameters}, Standin::Count count) {{
    Standin::Lanewise(Standin::Rules::{name}, Standin::Meanings::{name}<T>, StandinOperand(dst),
                      {sources}, {scratch}, count);
}}"""


@functools.lru_cache(maxsize=8)
def rules_header(arch: Arch) -> str:
    rows = INSTRUCTIONS.values()
    expressions = [row for row in rows if row.cpp_meaning]
    return _HEADER.format(
        arch=arch,
        chip=_braced([arch.cores, arch.ub_size, arch.family == A2]),
        resident=resident_size(arch),
        rows="\n".join(_row(row, arch) for row in rows),
        casts=",\n    ".join(_braced([_cast(arch, x, y) for y in _TYPES]) for x in _TYPES),
        sigmoid_type="T" if arch.family == A2 else "float",
        meanings="\n".join(_MEANING.format(row=row) for row in expressions),
        overloads="\n".join(text for row in expressions for text in _overloads(row)),
    )


def _braced(value: object) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_braced, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _bits(flags: list[bool]) -> int:
    return sum(flag << bit for bit, flag in enumerate(flags))


def _takes(row: Instruction, arch: Arch, element: Format) -> bool:
    """A copy takes whole bytes of any type. NumPy keeps some small formats in wider types."""
    if element.bits < 8 or row.runs_on_halves(element.dtype, arch):
        return False
    return row.name == "copy" or row.supports(element.dtype, arch)


def _row(row: Instruction, arch: Arch) -> str:
    """The fields of `Standin::Row`, in order."""
    family = arch.family
    scratches = [row.scratch.get((family, each.dtype), Scratch()) for each in _TYPES]
    facts = [
        f'"{row.cpp_name}"',
        _bits([_takes(row, arch, each) for each in _TYPES]),
        [each.least for each in scratches],
        [0 if each.loops else each.per_lane for each in scratches],
        row.count_bytes,
        row.reserves.get(family, 0),
        row.in_place,
        row.reads_dst,
        row.only_moves,
        row.on_bits,
        row.counts_bits,
        row.widens_float16,
        *(family in x for x in (row.rough_on, row.false_for_nan_on, row.drops_minus_zero_on)),
    ]
    return f"inline constexpr Row {row.cpp_name}{(row.mode or '').title()}{_braced(facts)};"


def _cast(arch: Arch, source: Format, target: Format) -> list[object]:
    """The round modes that the vendor lists, and whether the cast is scaled."""
    scaled = is_scaled(source, target)

    def is_listed(mode: RoundMode) -> bool:
        if source is target and (source is not as_format(FLOAT32) or mode is RoundMode.NONE):
            return False
        return has_cast(arch, source, target, mode) and (
            scaled or not check_cast(arch, source, target, mode)
        )

    return [_bits([is_listed(mode) for mode in _MODES]), scaled]


def _overloads(row: Instruction) -> Iterator[str]:
    """Without its argument, scratch comes from unclaimed UB, of which a CATLASS kernel has none."""
    source = "U" if row.widens_float16 else "T"
    declared = {"t": f"LocalTensor<{source}> const&", "s": source}
    described = {"t": "StandinOperand", "s": "Standin::Scalar"}
    for form in row.call_forms:
        operands = list(zip(form, "abc", strict=False))
        parameters = [f"{declared[kind]} {name}" for kind, name in operands]
        for with_scratch in range(1 + bool(row.scratch)):
            yield _OVERLOAD.format(
                types="class T, class U" if row.widens_float16 else "class T",
                name=row.cpp_name,
                parameters=", ".join(
                    parameters + ["LocalTensor<uint8_t> const& scratch"] * with_scratch
                ),
                sources=_braced([len(form), [f"{described[kind]}({x})" for kind, x in operands]]),
                scratch="StandinOperand(scratch)" if with_scratch else "{}",
            )
