"""The checks that every `vec` call passes on its way to becoming a command."""

from __future__ import annotations

import numbers
import sys
from typing import Any, NoReturn

from catlass_py._support.source import SourceLine
from catlass_py.device.arrays import as_number
from catlass_py.device.casts import scalar_as
from catlass_py.device.commands import Step, issue
from catlass_py.device.formats import FLOAT16, FLOAT32, DType
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.errors import ArgumentError, GraphError


class Sealed:
    """Stands for a number that an op may pass to `vec`. Looking at its value raises `TypeError`."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # An `isinstance` test must take the branch that the number would take.
        return self._kind

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("This number has no value yet.")

    __eq__ = __bool__ = __hash__ = __repr__ = _refuse


class VecCall:
    """One call of a `vec` function. That function creates it, so the line is its caller's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.line = SourceLine.of(sys._getframe(2))

    def refuse(self, problem: str, rule: str) -> GraphError:
        return GraphError(f"vec.{self.name} {problem}, at {self.line}.", rule=rule, line=self.line)

    def buffer(self, value: object, role: str) -> LocalTensor:
        if not isinstance(value, LocalTensor):
            raise self.refuse(f"takes a UB buffer as {role}, got {type(value).__name__}", "F1")
        return value

    def tile(self, value: object, role: str, buffer: LocalTensor) -> GlobalTensor:
        """A GM tile of the type of `buffer`, since a copy converts nothing."""
        if not isinstance(value, GlobalTensor) or value.data.ndim != 2:
            raise self.refuse(f"takes tensor.tile(offset, shape) as {role}, got {value!r}", "F1")
        if value.dtype != buffer.dtype:
            raise self.refuse(
                f"converts nothing, but {value.name} is {value.dtype} and the buffer is "
                f"{buffer.dtype}",
                "type",
            )
        return value

    def length(self, value: object, role: str = "count", least: int = 0) -> int:
        if not isinstance(value, (int, numbers.Integral)) or int(value) < least:
            problem = f"takes a whole number of at least {least} as {role}, got {value!r}"
            raise self.refuse(problem, "length")
        return int(value)

    def step(
        self, dst: object, operands: tuple[object, ...], count: object, mode: str | None = None
    ) -> None:
        """Issue the lane-wise instruction of this name and mode."""
        instruction = INSTRUCTIONS[f"{self.name}_{mode}" if mode else self.name]
        target = self.buffer(dst, "dst")
        form = "".join("t" if isinstance(each, LocalTensor) else "s" for each in operands)
        if form not in instruction.call_forms:
            expected = " or ".join(map(_spell, instruction.call_forms))
            sibling = self.name[:-1] if self.name.endswith("s") else f"{self.name}s"
            hint = f" (see vec.{sibling})" if sibling in INSTRUCTIONS else ""
            raise self.refuse(f"takes {expected} after dst, got {_spell(form)}{hint}", "operands")
        types = {each.dtype for each in operands if isinstance(each, LocalTensor)}
        widens = instruction.widens_float16 and (target.dtype, types) == (FLOAT32, {FLOAT16})
        checked = tuple(
            self._operand(each, FLOAT16 if widens else target.dtype) for each in operands
        )
        if widens:
            checked = tuple(
                x if isinstance(x, LocalTensor) else float(scalar_as(x, FLOAT16)) for x in checked
            )
        if instruction.counts_bits:
            self._check_bits(checked[-1], target.dtype)
        if instruction.reads_dst:
            checked += (target,)
        issue(Step(instruction, target, checked, self.length(count), line=self.line))

    def _check_bits(self, bits: Any, dtype: DType) -> None:
        width = 8 * dtype.itemsize
        if not isinstance(bits, Sealed) and not 0 <= bits <= width:
            raise self.refuse(f"shifts {dtype} by 0 to {width} bits, got {bits!r}", "operands")

    def _operand(self, value: object, dtype: DType) -> Any:
        if isinstance(value, Sealed):
            return value
        if not isinstance(value, LocalTensor):
            try:
                return as_number(value, "a scalar operand")
            except ArgumentError:
                problem = f"takes a real number as its scalar, got {value!r}"
                raise self.refuse(problem, "operands") from None
        if value.dtype != dtype:
            raise self.refuse(f"has mixed types: {value.dtype} goes into a {dtype} dst", "F2")
        return value


def _spell(form: str) -> str:
    return f"({', '.join('buffer' if kind == 't' else 'scalar' for kind in form)})"
