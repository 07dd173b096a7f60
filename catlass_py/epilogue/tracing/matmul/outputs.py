"""Fits captured expressions to a matmul: shapes, gated halves, and what each output is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catlass_py._support.order import in_order
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Expr,
    Half,
    Input,
    Pool,
    Reduce,
)
from catlass_py.epilogue.tracing.language.operations import ADD, MAX, MIN, is_number, promote
from catlass_py.epilogue.tracing.language.values import column_hint
from catlass_py.errors import ArgumentError, GraphError, UnsupportedError


class Reduction(NamedTuple):
    """A reduction as `VisitorReduce` takes it."""

    op: str
    axis: int | None
    keepdims: bool


class Write(NamedTuple):
    """An element-wise value that goes to an output: stored whole or as a half, or reduced."""

    output: int
    value: Expr
    half: int | None = None
    reduce: Reduction | None = None


class Layout:
    """The outputs of a function as writes of values that all have the width of the result."""

    def __init__(self, outputs: Sequence[Expr], acc_shape: tuple[int, ...]) -> None:
        self._m, self._n = acc_shape[-2:]
        expressions = in_order(outputs)
        self.is_gated = any(isinstance(expr.op, Half) for expr in expressions)
        self.width = self._n // 2 if self.is_gated else self._n
        for expr in expressions:
            self._check(expr)
        self._batch = _batch_of(acc_shape, expressions)
        self._pool = Pool()
        self._halves: dict[Expr, tuple[Expr, Expr]] = {}
        for expr in expressions if self.is_gated else ():
            self._halves[expr] = self._half(expr, 0), self._half(expr, 1)
        self.writes = [write for pair in enumerate(outputs) for write in self._writes(*pair)]

    def _check(self, expr: Expr) -> None:
        if isinstance(expr.op, Half) and expr.operands[0].shape[-1] != self._n:
            raise UnsupportedError(
                f"fn.split takes a value as wide as the accumulator, {self._n} columns, got "
                f"{expr.operands[0].shape[-1]}.{expr.citation}",
                line=expr.line,
            )
        rows, cols = (1, 1, *expr.shape)[-2:]
        if isinstance(expr.op, Input) and (
            rows not in (1, self._m) or cols not in (1, self._n, self.width)
        ):
            hint = f" {column_hint(expr.shape)}" if expr.shape == (self._m,) else ""
            raise ArgumentError(
                f"Input {expr.op.name!r} has shape {expr.shape}, which does not broadcast to the "
                f"result, {(self._m, self.width)}.{hint}",
                got=expr.shape,
            )

    def _half(self, expr: Expr, half: int) -> Expr:
        """One half of a value, with the split pushed down to the leaves.

        A value that is narrower than the accumulator is the same in both halves.
        """
        if isinstance(expr.op, Half):
            return self._halves[expr.operands[0]][expr.op.side]
        if is_number(expr.dtype) or isinstance(expr.op, Reduce):
            return expr
        if not isinstance(expr.op, Input):
            operands = (self._halves[each][half] for each in expr.operands)
            return self._pool.add(expr.op, expr.dtype, *operands, line=expr.line)
        if expr.shape[-1:] != (self._n,):
            return expr
        shape = (*expr.shape[:-1], self.width)
        return self._pool.add(expr.op._replace(half=half), expr.dtype, shape=shape)

    def _writes(self, output: int, expr: Expr) -> list[Write]:
        value = expr.operands[0] if isinstance(expr.op, Reduce) else expr
        full = (*self._batch, self._m, self._n)
        if value.shape not in (full, (*full[:-1], self.width)):
            verb = "reduces a value of" if isinstance(expr.op, Reduce) else "has"
            raise GraphError(
                f"Output {output} {verb} shape {value.shape}, but an epilogue works on values of "
                f"the result's shape, {(*full[:-1], self.width)}. Compute it outside the function, "
                f"or give the other operands that shape.{expr.citation}",
                line=expr.line,
            )
        parts = self._halves.get(value, (value,))[: 2 if value.shape == full else 1]
        if isinstance(expr.op, Reduce):
            reduce = _as_reduction(expr.op, expr)
            joined = self._joined(parts, reduce, expr)
            if joined.dtype != expr.dtype:
                joined = self._pool.add(Cast(expr.dtype), expr.dtype, joined)
            return [Write(output, joined, reduce=reduce)]
        if len(parts) == 1:
            return [Write(output, parts[0])]
        return [Write(output, part, half) for half, part in enumerate(parts)]

    def _joined(self, parts: Sequence[Expr], reduce: Reduction, expr: Expr) -> Expr:
        """What to reduce. Two halves are first folded into one."""
        if len(parts) == 1:
            return parts[0]
        rounds = reduce.op == "sum" and expr.dtype.itemsize < 4
        if reduce.axis == 0 or rounds:
            mend = "Cast it to float32 first" if rounds else "Reduction each half of fn.split"
            raise UnsupportedError(
                f"A gated epilogue cannot take this {reduce.op} of a value of full width. "
                f"{mend}.{expr.citation}",
                line=expr.line,
            )
        op = {"sum": ADD, "max": MAX, "min": MIN}[reduce.op]
        return self._pool.add(op, promote([expr.dtype]), *parts, line=expr.line)


def _batch_of(acc_shape: tuple[int, ...], expressions: Sequence[Expr]) -> tuple[int, ...]:
    batch = acc_shape[:-2]
    for each in expressions:
        if not isinstance(each.op, Input):
            continue
        try:
            batch = np.broadcast_shapes(batch, each.shape[:-2])
        except ValueError:
            raise ArgumentError(
                f"Input {each.op.name!r} has shape {each.shape}, whose batch axes do not "
                f"broadcast with {batch}.",
                got=each.shape,
            ) from None
    return batch


def _as_reduction(reduce: Reduce, expr: Expr) -> Reduction:
    op, axes, keepdims = reduce
    shape = expr.operands[0].shape
    if axes not in ((-1,), (-2,)) and len(axes) != len(shape):
        raise UnsupportedError(
            f"An epilogue reduces along axis -1, along axis -2, or over everything; got "
            f"{tuple(axis + len(shape) for axis in axes)} of a value of shape {shape}. With batch "
            f"axes, count from the end.{expr.citation}",
            line=expr.line,
        )
    return Reduction(op, axes[0] + 2 if len(axes) == 1 else None, keepdims)
