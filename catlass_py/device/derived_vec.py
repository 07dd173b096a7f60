"""The function of `vec` for each plain instruction. Editors read them in the stub beside this."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator

from catlass_py.device.arch import A2
from catlass_py.device.instruction import Instruction
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.issuing import VecCall
from catlass_py.device.tensors import LocalTensor


def _function_of(row: Instruction) -> Callable[..., None]:
    def unary(dst: LocalTensor, src: LocalTensor, count: int) -> None:
        VecCall(row.name).step(dst, (src,), count)

    def binary(dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int) -> None:
        VecCall(row.name).step(dst, (src0, src1), count)

    def with_scalar(dst: LocalTensor, src: LocalTensor, scalar: float, count: int) -> None:
        VecCall(row.name).step(dst, (src, scalar), count)

    def with_bounds(
        dst: LocalTensor, src: LocalTensor, low: float, high: float, count: int
    ) -> None:
        VecCall(row.name).step(dst, (src, low, high), count)

    def of_scalar(dst: LocalTensor, scalar: float, count: int) -> None:
        VecCall(row.name).step(dst, (scalar,), count)

    def mixed(
        dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, count: int
    ) -> None:
        VecCall(row.name).step(dst, (src0, src1), count)

    by_forms: dict[tuple[str, ...], Callable[..., None]] = {
        ("t",): unary,
        ("tt",): binary,
        ("ts",): with_scalar,
        ("tss",): with_bounds,
        ("s",): of_scalar,
    }
    function = by_forms.get(row.call_forms, mixed)
    _, *operands, _ = inspect.signature(function).parameters
    function.__name__ = function.__qualname__ = row.name
    function.__doc__ = " ".join([f"dst = {row.gives.format(*operands)}.", *_rules(row)])
    return function


def _rules(row: Instruction) -> Iterator[str]:
    if row.cpp_name.lower() != row.name.replace("_", ""):
        yield f"AscendC's `{row.cpp_name}`."
    if not row.types[A2]:
        yield "Ascend950 only."
    if not row.in_place:
        yield "Not in place."
    if row.widens_float16:
        yield "In a node, a float32 `dst` may take float16 sources."
    if row.largest_input:
        yield f"A device takes inputs within ±{row.largest_input:g}."
    if row.count_bytes > 1:
        yield f"The lanes must fill a multiple of {row.count_bytes} bytes."
    if row.scratch:
        yield "The UB plan supplies its scratch."
    for family in row.rough_on:
        yield f"On {family} only an estimate: `sqrt` and `div` are exact."


_FUNCTIONS = {name: _function_of(row) for name, row in INSTRUCTIONS.items() if row.is_plain}
__all__ = sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)
