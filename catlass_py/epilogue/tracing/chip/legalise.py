"""Turns element-wise expressions into the ops and casts of one chip."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

from catlass_py._support.order import in_order
from catlass_py.device.arch import Arch
from catlass_py.device.formats import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    DType,
    is_integer,
)
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import ComputeFn, rehearse, scalar_names, with_fields
from catlass_py.epilogue.compute.cpp_fn import on_chip
from catlass_py.epilogue.tracing.chip import generated_ops as generated
from catlass_py.epilogue.tracing.chip.emitter import Mask
from catlass_py.epilogue.tracing.chip.recipes import RECIPES, power
from catlass_py.epilogue.tracing.chip.routes import Router
from catlass_py.epilogue.tracing.language import operations
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Cast,
    Constant,
    Elementwise,
    Expr,
    Input,
    Placed,
    Round,
)
from catlass_py.epilogue.tracing.language.formulas import as_field
from catlass_py.epilogue.tracing.language.operations import BOOL, comparison_of, is_number, promote
from catlass_py.errors import CatlassError

_ONE_INSTRUCTION = MappingProxyType(
    {
        "abs": ops.Abs(),
        "relu": ops.Relu(),
        "sqrt": ops.Sqrt(),
        "rsqrt": ops.RsqrtFast(),
        "exp": ops.Exp(),
        "ln": ops.Ln(),
        "tanh": ops.Tanh(),
        "silu": ops.Silu(),
        "sigmoid": generated.Logistic(),
    }
)
"""The instructions that have an op of their own. Any other becomes a `Single`."""
_EXACT_IN_FLOAT32 = 2**24


def legalise(roots: Sequence[Expr], arch: Arch, *, widen: bool = False) -> list[Expr]:
    """Each root as expressions of four kinds: `Input`, `Placed`, `Cast` and `Compute`.

    The roots are tensors, and only placed nodes mix their lanes. A truth comes out as int8. Every
    step rounds to its type. With `widen`, 16-bit arithmetic stays in float32 up to a cast or root.
    """
    legaliser = _Legaliser(arch, widen)
    for expr in in_order(roots):
        try:
            legaliser.add(expr)
        except CatlassError as error:
            figures = {**vars(error), "line": expr.line}
            raise type(error)(f"{error}{expr.citation}", **figures) from None
    return [legaliser.tensor(root, INT8 if root.dtype == BOOL else root.dtype) for root in roots]


class _Legaliser(Router):
    """Holds a truth as 1 or 0 in float32. What no root comes to need is never placed."""

    def __init__(self, arch: Arch, widen: bool) -> None:
        super().__init__(arch)
        self._widens = widen
        self._done: dict[Expr, Expr] = {}

    def add(self, expr: Expr) -> None:
        """Legalise an expression whose operands are done."""
        match expr.op:
            case op if isinstance(op, Input) or is_number(expr.dtype):
                result = expr
            case Placed():
                operands = (self.tensor(each, each.dtype) for each in expr.operands)
                result = self.pool.add(expr.op, expr.dtype, *operands, shape=expr.shape)
            case Elementwise(gives="truth"):
                result = self._truth(expr)
            case Cast(to, mode, saturate):
                result = self.convert(self._done[expr.operands[0]], to, mode, saturate)
            case _:
                result = self._arithmetic(expr)
                if not self._widens or is_integer(expr.dtype):
                    result = self.convert(result, expr.dtype)
        self._done[expr] = result

    def tensor(self, expr: Expr, dtype: DType) -> Expr:
        if expr.dtype == BOOL and dtype == INT8:
            return self.convert(self.tensor(expr, FLOAT16), INT8)
        return self.convert(self._done[expr], dtype)

    def _operand(self, expr: Expr, dtype: DType, nominal: DType) -> Expr:
        """An operand of work that is done in `dtype` for a result in `nominal`."""
        if not is_number(expr.dtype):
            return self.tensor(expr, dtype)
        if dtype == nominal or is_integer(nominal) or self._widens:
            return expr
        # A chip that had the instruction would round its scalar too.
        return self.pool.add(Cast(nominal), FLOAT64, expr)

    def _operands(self, expr: Expr, dtype: DType) -> list[Expr]:
        return [self._operand(each, dtype, expr.dtype) for each in expr.operands]

    def _work_type(self, instruction: str, dtype: DType) -> DType:
        """Float32 has over twice the bits of a 16-bit type, so a detour rounds as if once."""
        is_native = self.has(instruction, dtype) and not self._widens
        return dtype if is_native or is_integer(dtype) else FLOAT32

    def _arithmetic(self, expr: Expr) -> Expr:
        first = expr.operands[0]
        match expr.op:
            case Call(op):
                return self._call(op, expr)
            case Round(mode):
                return self.round_to_whole(self.tensor(first, FLOAT32), mode)
            case operations.WHERE:
                return self._where(expr)
            case operations.LEAKY_RELU:
                return self._leaky_relu(expr)
            case operations.FILL:
                return self._fill(expr.operands[1], first, expr.dtype)
            case operations.POWER:
                return power(self, *(self._operand(x, FLOAT32, FLOAT32) for x in expr.operands))
            case Elementwise() if expr.op in RECIPES:
                others = (self._operand(each, FLOAT32, FLOAT32) for each in expr.operands[1:])
                return RECIPES[expr.op](self, self._as_tensors(expr.operands, FLOAT32)[0], *others)
            case operations.NEG:
                (x,) = self._operands(expr, self._work_type("muls", expr.dtype))
                return self.binary("mul", x, -1)
            case Elementwise(gives="bits"):
                return self._bitwise(expr)
        assert isinstance(expr.op, Elementwise)
        return self._instruction(expr.op.name, expr)

    def _instruction(self, op: str, expr: Expr) -> Expr:
        """An operation that has the name of an instruction."""
        if op == "rsqrt" and self.arch.family in INSTRUCTIONS[op].rough_on:
            root = self.compute(ops.Sqrt(), self.tensor(expr.operands[0], FLOAT32))
            return self.binary("div", 1, root)
        dtype = self._work_type(op, expr.dtype)
        if op not in operations.OF_INSTRUCTION:
            return self.binary(op, *self._operands(expr, dtype))
        x, *others = self._as_tensors(expr.operands, dtype)
        if op == "abs" and not self.has(op, dtype):
            return self.binary("max", x, self.binary("mul", x, -1))
        if op == "sigmoid" and dtype == FLOAT32 and self.has("divs", dtype):
            return self.compute(ops.Sigmoid(), x)
        return self.compute(_ONE_INSTRUCTION.get(op) or generated.Single(op), x, *others)

    def _fill(self, number: Expr, like: Expr, dtype: DType) -> Expr:
        """A number as a tensor of `dtype`. `like` is any tensor."""
        work = self._work_type("duplicate", dtype)
        fill = generated.Fill(as_field(self._operand(number, work, dtype)))
        return self.compute(fill, self.tensor(like, work))

    def _as_tensors(self, operands: Sequence[Expr], dtype: DType) -> list[Expr]:
        like = next(each for each in operands if not is_number(each.dtype))
        return [
            self.convert(self._fill(each, like, dtype), dtype)
            if is_number(each.dtype)
            else self.tensor(each, dtype)
            for each in operands
        ]

    def _bitwise(self, expr: Expr) -> Expr:
        operands = self._as_tensors(expr.operands, INT32 if expr.dtype == INT32 else INT16)
        if expr.op == operations.BIT_NOT:
            return self.compute(generated.Single("bitwise_not"), *operands)
        both = self.compute(generated.Single("bitwise_and"), *operands)
        either = self.compute(generated.Single("bitwise_or"), *operands)
        if expr.op == operations.BIT_XOR:
            return self.binary("sub", either, both)
        return both if expr.op == operations.BIT_AND else either

    def _leaky_relu(self, expr: Expr) -> Expr:
        dtype = self._work_type("leaky_relu", expr.dtype)
        if is_number(expr.operands[1].dtype):
            x, slope = self._operands(expr, dtype)
            return self.compute(ops.LeakyRelu(as_field(slope)), x)
        x, slope = self._as_tensors(expr.operands, dtype)
        if self.has("prelu", dtype):
            return self.compute(ops.Prelu(), x, slope)
        return self.select(self.compare("ge", x, 0), x, self.binary("mul", x, slope))

    def _call(self, op: ComputeFn, expr: Expr) -> Expr:
        names = scalar_names(op)
        count = len(expr.operands) - len(names)
        fields = dict(zip(names, map(as_field, expr.operands[count:]), strict=True))
        op = on_chip(with_fields(op, fields) if fields else op, self.arch)
        program = rehearse(op, expr.dtype, count)
        types = (
            {self._work_type(step.name, expr.dtype) for step in program.steps} if program else ()
        )
        dtype = FLOAT32 if FLOAT32 in types else expr.dtype
        return self.compute(op, *self._as_tensors(expr.operands[:count], dtype))

    def _where(self, expr: Expr) -> Expr:
        condition, *sides = expr.operands
        # A mask has the type of its comparison, and a select takes one type.
        is_alike = comparison_of(condition.op) and _compared_in(condition) == expr.dtype
        is_direct = (is_alike or expr.dtype == INT32) and self.has("select", expr.dtype)
        dtype = self._work_type("select", expr.dtype) if is_direct else FLOAT32
        if is_number(condition.dtype):
            mask = self.compare("ne", self._as_tensors(expr.operands, dtype)[0], 0)
        else:
            mask = self._mask(condition, dtype)
        if expr.dtype != INT32 or is_direct:
            return self.select(mask, *(self._operand(each, dtype, expr.dtype) for each in sides))
        # This chip selects no integers, and float32 would lose their low bits.
        chosen, other = (self._operand(each, INT32, INT32) for each in sides)
        taken = self.convert(self.select(mask, 1, 0), INT32)
        rest = self.binary("mul", self.binary("sub", 1, taken), other)
        return self.binary("add", self.binary("mul", taken, chosen), rest)

    def _truth(self, expr: Expr) -> Expr:
        if comparison_of(expr.op):
            return self.select(self._mask(expr, FLOAT32), 1, 0)
        x, y = (self._done[each] for each in expr.operands)
        return self.binary("min" if expr.op == operations.AND else "max", x, y)

    def _mask(self, truth: Expr, dtype: DType) -> Mask:
        """The mask of a truth, for a select on `dtype`."""
        mode = comparison_of(truth.op)
        nominal = _compared_in(truth)
        may_overflow = dtype == INT32 and not all(map(_fits_int32, truth.operands))
        if mode is None or dtype not in (nominal, FLOAT32) or may_overflow:
            return self.compare("ne", self.tensor(truth, dtype), 0)
        if nominal == dtype or nominal != INT32 or _float32_compares_exactly(*truth.operands):
            x, y = (self._operand(each, dtype, nominal) for each in truth.operands)
            return self.compare(mode, x, y)
        # A difference may wrap, but it is zero only between equals, and a cast keeps that.
        x, y = (self._operand(each, INT32, INT32) for each in truth.operands)
        if mode in ("lt", "ge"):
            x, y = y, x
        larger = x if mode in ("eq", "ne") else self.binary("max", x, y)
        excess = self.convert(self.binary("sub", larger, y), FLOAT32)
        return self.compare("ne" if mode in ("lt", "gt", "ne") else "eq", excess, 0)


def _compared_in(comparison: Expr) -> DType:
    return promote([each.dtype for each in comparison.operands])


def _fits_int32(operand: Expr) -> bool:
    if isinstance(operand.op, Constant):
        return abs(operand.op.value) < 2**31
    return not is_number(operand.dtype)


def _float32_compares_exactly(x: Expr, y: Expr) -> bool:
    """Rounding keeps the order of any integer and one that float32 holds with room to spare."""
    return any(
        abs(each.op.value) < _EXACT_IN_FLOAT32
        if isinstance(each.op, Constant)
        else each.dtype.itemsize <= 2
        for each in (x, y)
    )
