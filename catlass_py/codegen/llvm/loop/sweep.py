"""A `Loop` as an LLVM module. Its entry point takes a positive `rows` and `cols`, and a table."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from catlass_py.codegen.kernel import operands_of
from catlass_py.codegen.llvm.ir import memory
from catlass_py.codegen.llvm.ir.vectors import (
    DOUBLE,
    FLOAT,
    INFINITY_BITS,
    MAGNITUDE_BITS,
    Code,
    Vec,
    where,
)
from catlass_py.codegen.llvm.lanes.arithmetic import FOLDS, apply
from catlass_py.codegen.llvm.lanes.conversions import convert, kind_of, widen
from catlass_py.codegen.llvm.loop.table import Table
from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Parameter, Reduce
from catlass_py.device import reductions
from catlass_py.device.formats import DType, wide_type

ENTRY_POINT = "sweep"

# LLVM's time grows faster than the length of a block. So after this many lines, each operation
# that is longer than a call is written once, as a function.
_MOST_INLINE_LINES = 1000
_LINES_OF_A_CALL = 4
# Values and outputs. A longer loop fetches each array and scalar by a call, where it is used:
# they would not fit in registers, and LLVM is slow to find that out.
_SHORT_LOOP = 256
_ONCE, _EACH_ROW, _EACH_VECTOR = range(3)
# For the maximum and the minimum of a row: the rank that beats all others, and where to start.
_QUIET_NAN_BITS = 0x7FC0_0000
_NAN_RANKS = {"max": _QUIET_NAN_BITS, "min": ~_QUIET_NAN_BITS}
_INFINITY_RANKS = {"max": ~INFINITY_BITS, "min": INFINITY_BITS}


def write_module(loop: Loop, lanes: int, has_half: bool) -> str:
    code = Code(lanes, has_half)
    _Writer(loop, code).write()
    code.define(ENTRY_POINT, "i64 %rows, i64 %cols, ptr %table", None, public=True)
    return "\n".join(code.declarations.values())


def _compute(value: Apply | Convert, source: DType, operands: Sequence[Vec]) -> Vec:
    if isinstance(value, Apply):
        return apply(value.instruction, value.dtype, operands)
    if value.keeps_bits:
        return operands[0].to("bitcast", kind_of(value.dtype))
    return convert(operands[0], source, value.dtype, value.round_mode, value.saturate)


def _ranked(bits: Vec) -> Vec:
    """Between a float's bits and an integer in the same order, which folds in a single cycle."""
    return where(bits < 0, bits ^ MAGNITUDE_BITS, bits)


def _levels(loop: Loop) -> list[int]:
    """How often each value is computed."""
    levels: list[int] = []
    for value in loop.values:
        if isinstance(value, Load):
            levels.append(_EACH_ROW if value.per_row else _EACH_VECTOR)
        else:
            levels.append(max((levels[number] for number in operands_of(value)), default=_ONCE))
    return levels


class _Writer:
    def __init__(self, loop: Loop, code: Code) -> None:
        self._loop = loop
        self._code = code
        is_long = len(loop.values) + len(loop.stores) + len(loop.reductions) > _SHORT_LOOP
        self._table = Table(loop, code, by_calls=is_long)
        self._levels = [_EACH_VECTOR] * len(loop.values) if is_long else _levels(loop)
        self._values: dict[int, Vec] = {}

    def write(self) -> None:
        code = self._code
        along_rows = [fold for fold in self._loop.reductions if fold.axis == 1]
        self._evaluate(_ONCE)
        with self._counting("row", "%rows", 1):
            self._table.begin_row()
            self._evaluate(_EACH_ROW)
            with self._counting("col", "%cols", code.lanes):
                head = len(code.lines)
                code.lines.append("%left = sub i64 %cols, %col")
                self._evaluate(_EACH_VECTOR)
                totals = [self._fold_lanes(fold, head) for fold in along_rows]
                for fold in self._loop.reductions:
                    if fold.axis == 0:
                        self._fold_down(fold)
                for slot, number in self._loop.stores:
                    self._table.store(slot, self._values[number])
            for fold, total in zip(along_rows, totals, strict=True):
                self._finish_row(fold, total)

    def _evaluate(self, level: int) -> None:
        for number, value in enumerate(self._loop.values):
            if self._levels[number] == level:
                self._values[number] = self._value(value)

    @contextlib.contextmanager
    def _counting(self, name: str, end: str, step: int) -> Iterator[None]:
        """A loop over `%name`."""
        lines = self._code.lines
        lines += [
            f"br label %{name}.start",
            f"{name}.start:",
            f"br label %{name}.loop",
            f"{name}.loop:",
            f"%{name} = phi i64 [0, %{name}.start], [%{name}.next, %{name}.latch]",
        ]
        yield
        lines += [
            f"br label %{name}.latch",
            f"{name}.latch:",
            f"%{name}.next = add nuw nsw i64 %{name}, {step}",
            f"%{name}.more = icmp slt i64 %{name}.next, {end}",
            f"br i1 %{name}.more, label %{name}.loop, label %{name}.done",
            f"{name}.done:",
        ]

    def _value(self, value: Load | Parameter | Apply | Convert) -> Vec:
        kind = kind_of(value.dtype)
        if isinstance(value, Load):
            return (self._table.load_for_row if value.per_row else self._table.load)(
                value.slot, kind
            )
        if isinstance(value, Parameter):
            return self._table.parameter(value)
        numbers = operands_of(value)
        source = self._loop.values[numbers[0]].dtype
        operands = [self._values[number] for number in numbers]
        if len(self._code.lines) > _MOST_INLINE_LINES and (name := self._outline(value, source)):
            return self._code.call(kind, name, operands)
        return _compute(value, source, operands)

    def _outline(self, value: Apply | Convert, source: DType) -> str | None:
        """The name of a function that does as `value` does, unless that is not worth a call."""
        if isinstance(value, Apply):
            name = f"{value.instruction.name}.{source}"
        else:
            name = f"cast.{source}.{value.dtype}.{value.round_mode.value}.{value.saturate}"
            name += ".bits" * value.keeps_bits
        if name not in self._code.declarations:
            body = self._code.new_function()
            arguments = [Vec(body, kind_of(source), body.fresh()) for _ in operands_of(value)]
            result = _compute(value, source, arguments)
            if len(body.lines) <= _LINES_OF_A_CALL:
                return None
            body.define(name, ", ".join(map(str, arguments)), result)
        return name

    def _widened(self, fold: Reduce) -> Vec:
        return widen(self._values[fold.value], self._loop.values[fold.value].dtype)

    def _fold_down(self, fold: Reduce) -> None:
        x = self._widened(fold)
        self._table.store(fold.slot, FOLDS[fold.op](self._table.load(fold.slot, x.kind), x))

    def _fold_lanes(self, fold: Reduce, head: int) -> Vec:
        """Keep a running result in each lane. `head` is where the inner loop has its phi nodes."""
        code, dtype = self._code, self._loop.values[fold.value].dtype
        identity = reductions.identity(fold.op, dtype)
        x = where(memory.live_lanes(code, "%left"), self._widened(fold), identity)
        if x.is_float and fold.op == "sum":
            x = x.to("fpext", DOUBLE)  # So that a long row loses nothing.
        elif x.is_float:
            x = where(x.is_nan(), _NAN_RANKS[fold.op], _ranked(x.bits()))
            identity = _INFINITY_RANKS[fold.op]
        before = Vec(code, x.kind, code.fresh())
        after = FOLDS[fold.op](before, x)
        incoming = f"[{x.like(identity).name}, %col.start], [{after.name}, %col.latch]"
        code.lines.insert(head, f"{before.name} = phi {code.type_of(x.kind)} {incoming}")
        return after

    def _finish_row(self, fold: Reduce, total: Vec) -> None:
        combine = FOLDS[fold.op]
        total = total.across(combine)
        kind = kind_of(wide_type(self._loop.values[fold.value].dtype))
        if kind == FLOAT:
            total = total.to("fptrunc", kind) if total.is_float else _ranked(total).as_float()
        total = combine(self._table.load_for_row(fold.slot, kind), total)
        self._table.store_for_row(fold.slot, total)
