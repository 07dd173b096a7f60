"""Writes a chip's ops on values that already have the right type."""

from __future__ import annotations

from types import MappingProxyType
from typing import NamedTuple

from catlass_py.device.arch import Arch
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import FLOAT64, DType, Number
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.tracing.chip import generated_ops as generated
from catlass_py.epilogue.tracing.language.expressions import (
    Compute,
    Constant,
    Expr,
    Pool,
)
from catlass_py.epilogue.tracing.language.formulas import as_field
from catlass_py.epilogue.tracing.language.operations import NEG, exact_type, is_number, number_array

Operand = Expr | int | float

_ON_TENSORS = MappingProxyType(
    {"add": ops.Add, "sub": ops.Sub, "mul": ops.Mul, "div": ops.Div, "max": ops.Max, "min": ops.Min}
)
_WITH_A_NUMBER = MappingProxyType(
    {"add": ops.Adds, "mul": ops.Muls, "max": ops.Maxs, "min": ops.Mins}
)
_MIRRORED = MappingProxyType({"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"})


class Mask(NamedTuple):
    """The bits of a comparison, which only `select` may read."""

    bits: Expr
    is_inverted: bool


class Emitter:
    """Makes `Compute` expressions. Of each op's operands, at least one is a tensor."""

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self.pool = Pool()

    def has(self, instruction: str, dtype: DType) -> bool:
        return INSTRUCTIONS[instruction].supports(dtype, self.arch)

    def compute(self, op: ComputeFn, *inputs: Expr) -> Expr:
        return self.pool.add(Compute(op), inputs[0].dtype, *inputs)

    def expression(self, operand: Operand) -> Expr:
        if isinstance(operand, Expr):
            return operand
        return self.pool.add(Constant(operand), number_array(operand).dtype)

    def field(self, number: Expr, dtype: DType) -> Number | Scalar:
        """A number as the scalar of an op on `dtype`."""
        field = as_field(number)
        if not isinstance(field, Scalar):
            scalar_as(field, dtype)
        return field

    def binary(self, op: str, left: Operand, right: Operand) -> Expr:
        """`add`, `sub`, `mul`, `div`, `max` or `min`, rounded once."""
        x, y = self.expression(left), self.expression(right)
        if not is_number(x.dtype) and not is_number(y.dtype):
            return self.compute(_ON_TENSORS[op](), x, y)
        tensor, number = (y, x) if is_number(x.dtype) else (x, y)
        # Negation is exact, so both forms of subtraction give the bits of the difference.
        if op == "sub" and number is x:
            return self.binary("add", self.binary("mul", y, -1), x)
        if op == "sub":
            return self.binary("add", x, self.pool.add(NEG, exact_type(x.dtype), y))
        field = self.field(number, tensor.dtype)
        if op != "div":
            return self.compute(_WITH_A_NUMBER[op](field), tensor)
        if not self.has("divs", tensor.dtype):
            return self.compute(
                (generated.DivInto if number is x else generated.DivBy)(field), tensor
            )
        if number is y:
            return self.compute(generated.Divs(field), tensor)
        return self.compute(ops.Reciprocal() if field == 1 else generated.DivsInto(field), tensor)

    def compare(self, mode: str, left: Operand, right: Operand) -> Mask:
        """The mask that IEEE gives."""
        x, y = self.expression(left), self.expression(right)
        if is_number(x.dtype):
            mode, x, y = _MIRRORED.get(mode, mode), y, x
        if mode == "ne" and self.arch.family in INSTRUCTIONS["compare_ne"].false_for_nan_on:
            return Mask(self.compare("eq", x, y).bits, is_inverted=True)
        if is_number(y.dtype):
            bits = self.compute(generated.Compare(mode, self.field(y, x.dtype)), x)
        else:
            bits = self.compute(generated.Compare(mode), x, y)
        return Mask(bits, is_inverted=False)

    def select(self, mask: Mask, chosen: Operand, other: Operand) -> Expr:
        if mask.is_inverted:
            chosen, other = other, chosen
        sides = self.expression(chosen), self.expression(other)
        fields = (self.field(each, FLOAT64) if is_number(each.dtype) else None for each in sides)
        tensors = (each for each in sides if not is_number(each.dtype))
        return self.compute(generated.Select(*fields), mask.bits, *tensors)
