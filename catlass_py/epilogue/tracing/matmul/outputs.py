"""Fits captured expressions to a matmul: whether it is gated, and how each output is written."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.order import in_order
from catlass_py.device.arch import Arch
from catlass_py.device.formats import INT8, wide_type
from catlass_py.device.reductions import REDUCTIONS
from catlass_py.epilogue import nodes
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.meaning.maps import FIRST, OWN, IndexMap
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.capture import Capture, wide_input
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Elementwise,
    Expr,
    Gather,
    Input,
    Reduce,
    Reshape,
    Scatter,
    Take,
    unshaped,
)
from catlass_py.epilogue.tracing.language.operations import BOOL, is_number
from catlass_py.epilogue.tracing.matmul.columns import Columns, Request, widths
from catlass_py.epilogue.tracing.matmul.flat import Flat, width_of
from catlass_py.epilogue.tracing.matmul.leaves import Leaves, Target
from catlass_py.epilogue.tracing.matmul.roles import (
    COLUMNS,
    Roles,
    across_rows,
    lead_extents,
    roles_from,
    settled,
)
from catlass_py.epilogue.tracing.matmul.totals import Folding
from catlass_py.errors import GraphError


class Write(NamedTuple):
    """A flat value, and the node that takes it to an output, with that node's other inputs."""

    value: Expr
    node: VisitorImpl
    others: tuple[Expr, ...] = ()

    @property
    def reduces(self) -> bool:
        return isinstance(self.node, nodes.VisitorReduce)


class Layout:
    """The outputs of a function, which have these `names`, as `writes`."""

    def __init__(self, run: Capture, names: Sequence[str], target: Target, arch: Arch) -> None:
        outputs, (m, n) = run.outputs, target.acc.shape[-2:]
        expressions = in_order(outputs)
        _check_wide_inputs(expressions, outputs)
        self.is_gated = _is_gated(expressions, run.trace.pool, n)
        self._flat = Flat(arch)
        self._leaves = Leaves(self._flat, target, is_gated=self.is_gated)
        self._anchored = roles_from(next(iter(run.trace.pool)), expressions, m)
        self._columns = Columns(self._flat, self._leaves, self._anchored, target.is_grouped)
        self._read = {
            unshaped(each)
            for x in expressions
            if not isinstance(x.op, Reshape)
            for each in x.operands
        }
        # How an output is written depends on the batch, which is known once all have their values.
        pending = [self._writes(*each) for each in enumerate(zip(outputs, names, strict=True))]
        for each in pending:
            next(each)
        self.writes = [write for each in pending for write in each if write]

    def _writes(self, number: int, output: tuple[Expr, str]) -> Iterator[Write | None]:
        """Gives None when it has the values, and then the writes."""
        (shaped, name), expr = output, unshaped(output[0])
        if is_number(expr.dtype):
            raise self._misshapen(number, shaped)
        if isinstance(expr.op, Scatter):
            return self._scatter(number, expr, name)
        whole = self._columns.request(expr, self._roles_of(expr))
        if isinstance(expr.op, Reduce) and expr.op.op in REDUCTIONS and expr not in self._read:
            how, operand = self._columns.folding(expr, whole.roles)
            if how.takes_all_columns or (how.takes_rows and how.run == 1):
                return self._reduction(number, expr, how, operand, name, keepdims=shaped is expr)
        return self._store(number, whole, name)

    def _roles_of(self, expr: Expr) -> Roles:
        return settled((None,) * len(expr.shape), expr.shape, self._leaves.m)

    def _store(self, number: int, whole: Request, name: str) -> Iterator[Write | None]:
        expr, leaves, parts = whole.expr, self._leaves, self._columns.parts(whole)
        yield None
        extent, dtype = len(whole.window), INT8 if expr.dtype == BOOL else expr.dtype
        missing = self._missing_axes(whole)
        is_plain = expr not in self._anchored and not any(
            isinstance(x.op, (Reduce, Take, Gather)) for x in in_order([expr])
        )
        has_rows = -1 not in missing and (leaves.m != 1 or not missing)
        if (missing and (has_rows or is_plain or self._flat.anchor(*parts))) or (
            is_plain and extent not in (leaves.n, leaves.n * (1 + self.is_gated))
        ):
            raise self._misshapen(number, expr)
        shared = tuple(axis + 1 for axis in missing if axis != -1)
        map = IndexMap(row=OWN if has_rows else FIRST, extent=extent, shared_axes=shared)
        is_usual = has_rows and all(width_of(each) == leaves.n for each in parts)
        is_usual &= len(parts) <= 1 + self.is_gated
        for half, (part, own) in enumerate(zip(parts, widths(parts), strict=True)):
            yield Write(
                part,
                nodes.VisitorAuxStore(dtype, name=name, half=half if len(parts) > 1 else None)
                if is_usual
                else traced.Store(dtype, attrs.evolve(map, offset=own.start), len(own), name=name),
            )

    def _reduction(
        self, number: int, expr: Expr, how: Folding, operand: Request, name: str, *, keepdims: bool
    ) -> Iterator[Write | None]:
        """One that is only returned needs no second pass: each tile folds into the output."""
        flat, leaves, parts = self._flat, self._leaves, self._columns.parts(operand)
        if self._lacks_rows(operand):
            yield from self._store(number, self._columns.request(expr, self._roles_of(expr)), name)
            return
        yield None
        if self._missing_axes(operand):
            raise self._misshapen(number, operand.expr, "reduces a value of", expr)
        if how.op != "sum" or expr.dtype == wide_type(expr.dtype):
            parts = list(how.halves_as_one(flat, parts))
        parts = [flat.cast(each, expr.dtype) for each in parts]
        is_over_all = len(how.shared) == sum(extent != 1 for extent in leaves.batch)
        axis = None if how.takes_rows and how.takes_all_columns else int(how.takes_all_columns)
        if widths(parts) == [range(leaves.n)] and (is_over_all if axis is None else not how.shared):
            node = nodes.VisitorReduce(how.op, expr.dtype, axis, keepdims=keepdims, name=name)
            yield Write(parts[0], node)
            return
        extent = len(operand.window) if how.into.stride else 1
        for part, own in zip(parts, widths(parts), strict=True):
            map = attrs.evolve(how.into, offset=own.start * how.into.stride, extent=extent)
            yield Write(part, traced.Store(expr.dtype, map, len(own), how.op, name=name))

    def _scatter(self, number: int, expr: Expr, name: str) -> Iterator[Write | None]:
        assert isinstance(expr.op, Scatter)
        (base, rows, x), leaves = expr.operands, self._leaves
        usual = (*range(1 - len(x.shape), 0), COLUMNS)
        whole = self._columns.request(x, usual)
        if len(whole.window) != x.shape[-1]:
            raise across_rows(expr)
        parts = self._columns.parts(whole)
        others = leaves.rows((rows, tuple(range(-len(rows.shape), 0)))), leaves.base(base)
        yield None
        batch = np.broadcast_shapes(base.shape[:-2], rows.shape[:-1], x.shape[:-2])
        if math.prod(batch) != math.prod(leaves.batch):
            raise self._misshapen(number, x, "scatters a value of", expr)
        for part, own in zip(parts, widths(parts), strict=True):
            map = IndexMap(offset=own.start, extent=x.shape[-1])
            yield Write(part, traced.Scatter(x.dtype, map, len(own), expr.op.op, name=name), others)

    def _lacks_rows(self, whole: Request) -> bool:
        """Whether it comes from a total, and is the same in every row."""
        is_total = whole.expr in self._anchored and not self._flat.anchor(
            *self._columns.parts(whole)
        )
        return is_total and (self._leaves.m == 1 or -1 in self._missing_axes(whole))

    def _missing_axes(self, whole: Request) -> list[int]:
        """Those of (*batch, M), counted from the end, along which the value does not change."""
        full = (*self._leaves.batch, self._leaves.m)
        own = ((1,) * len(full) + lead_extents(whole.expr.shape, whole.roles))[-len(full) :]
        return [axis for axis in range(-len(full), 0) if own[axis] != full[axis]]

    def _misshapen(
        self, number: int, value: Expr, verb: str = "has", cited: Expr | None = None
    ) -> GraphError:
        leaves, cited = self._leaves, cited or value
        return GraphError(
            f"Output {number} {verb} shape {value.shape}, but an epilogue works on values of "
            f"the result's shape, {(*leaves.batch, leaves.m, leaves.n)}. Compute it outside the "
            f"function, or give the other operands that shape.{cited.citation}",
            line=cited.line,
        )


def _half_of(expr: Expr, n: int) -> tuple[Expr, int] | None:
    """The value and the side, if it is the left or the right half of a value of n columns."""
    if not isinstance(expr.op, Take) or expr.operands[0].shape != (*expr.shape[:-1], n):
        return None
    axis, start, step, count = expr.op.axes[-1]
    is_half = (axis, step, 2 * count) == (-1, 1, n) and start in (0, count)
    return (expr.operands[0], start) if is_half else None


def _is_gated(used: Sequence[Expr], recorded: Iterable[Expr], n: int) -> bool:
    """Whether it takes both halves of a value. One half alone may be the Q of a QKV split."""
    halves = {_half_of(each, n) for each in recorded}
    return any((half := _half_of(x, n)) and (half[0], n // 2 - half[1]) in halves for x in used)


def _check_wide_inputs(expressions: Sequence[Expr], outputs: Sequence[Expr]) -> None:
    """Refuses an int64 input, or a view of one, that is returned or computed with."""
    used = list(outputs)
    for expr in expressions:
        compares = isinstance(expr.op, Elementwise) and expr.op.gives == "truth"
        if isinstance(expr.op, (Gather, Scatter)):
            table, _rows, *moved = expr.operands
            used += table, *moved
        elif not compares and not isinstance(expr.op, (Cast, Reshape, Take)):
            used += expr.operands
    for expr in used:
        while isinstance(expr.op, (Reshape, Take)):
            (expr,) = expr.operands
        if isinstance(expr.op, Input) and expr.op.is_wide:
            raise wide_input(expr.op.name)
