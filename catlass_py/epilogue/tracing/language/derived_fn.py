"""The functions of `fn` that are one instruction. Editors read them in the stub beside this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from catlass_py.device.instruction import Instruction
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue.tracing.language.operations import OF_INSTRUCTION
from catlass_py.epilogue.tracing.language.values import apply


def _function_of(row: Instruction, name: str) -> Callable[..., Any]:
    operation = OF_INSTRUCTION[row.name]

    def unary(x: Any) -> Any:
        return apply(operation, x)

    def binary(x: Any, y: Any) -> Any:
        return apply(operation, x, y)

    function: Callable[..., Any] = unary if row.forms == ("t",) else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Gives {row.gives.format('x', 'y')}."
    return function


_FUNCTIONS = {row.fn: _function_of(row, row.fn) for row in INSTRUCTIONS.values() if row.fn}
__all__ = sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)
