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
from catlass_py.epilogue.tracing.matmul.columns import Columns, Parts, Request, widths
from catlass_py.epilogue.tracing.matmul.flat import Flat, width_of
from catlass_py.epilogue.tracing.matmul.leaves import Leaves, Target
from catlass_py.epilogue.tracing.matmul.roles import (
    COLUMNS,
    ROWS,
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


class _Output(NamedTuple):
    number: int
    name: str
    shaped: Expr
    """As the function returns it."""

    @property
    def expr(self) -> Expr:
        return unshaped(self.shaped)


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
        # What some operation takes as an operand, and so is not only returned.
        self._read = {
            unshaped(each)
            for x in expressions
            if not isinstance(x.op, Reshape)
            for each in x.operands
        }
        # How an output is written depends on the batch, which is known once all have their values.
        pending = [
            self._lower(_Output(number, name, shaped))
            for number, (name, shaped) in enumerate(zip(names, outputs, strict=True))
        ]
        self.writes = [write for writes in pending for write in writes]

    def _lower(self, output: _Output) -> Iterator[Write]:
        """Makes the output's flat values now, and its writes only when they are asked for."""
        expr, columns = output.expr, self._columns
        if is_number(expr.dtype):
            raise self._misshapen(output, output.shaped)
        if isinstance(expr.op, Scatter):
            return self._lower_scatter(output)
        whole = columns.request(
            expr, settled((None,) * len(expr.shape), expr.shape, self._leaves.m)
        )
        if isinstance(expr.op, Reduce) and expr.op.op in REDUCTIONS and expr not in self._read:
            how, operand = columns.folding(expr, whole.roles)
            is_folded = how.takes_all_columns or (how.takes_rows and how.run == 1)
            if is_folded and not self._lacks_rows(operand):
                return self._reductions(output, how, operand, columns.parts(operand))
        return self._stores(output, whole, columns.parts(whole))

    def _lower_scatter(self, output: _Output) -> Iterator[Write]:
        base, rows, x = output.expr.operands
        whole = self._columns.request(x, (*range(1 - len(x.shape), 0), COLUMNS))
        if len(whole.window) != x.shape[-1]:
            raise across_rows(output.expr)
        parts = self._columns.parts(whole)
        named = self._leaves.rows(rows, tuple(range(-len(rows.shape), 0)))
        return self._scatters(output, parts, (named, self._leaves.base(base)))

    def _stores(self, output: _Output, whole: Request, parts: Parts) -> Iterator[Write]:
        expr, leaves, missing = whole.expr, self._leaves, self._missing_axes(whole)
        has_rows = ROWS not in missing and (leaves.m != 1 or not missing)
        # Only what comes from totals may lack an axis, and mere inputs must have the usual width.
        is_total = not has_rows and not self._flat.anchor(*parts)
        is_usual_width = len(whole.window) in (leaves.n, leaves.n * (1 + self.is_gated))
        is_of_inputs = self._is_of_inputs_alone(expr)
        if (missing and not is_total) or (is_of_inputs and (missing or not is_usual_width)):
            raise self._misshapen(output, expr)
        dtype = INT8 if expr.dtype == BOOL else expr.dtype
        if has_rows and [*map(width_of, parts)] in ([leaves.n], [leaves.n] * (1 + self.is_gated)):
            for half, part in enumerate(parts) if len(parts) > 1 else [(None, parts[0])]:
                yield Write(part, nodes.VisitorAuxStore(dtype, name=output.name, half=half))
            return
        shared = tuple(axis + 1 for axis in missing if axis != ROWS)
        row, extent = OWN if has_rows else FIRST, len(whole.window)
        for part, own in zip(parts, widths(parts), strict=True):
            into = IndexMap(row=row, offset=own.start, extent=extent, shared_axes=shared)
            yield Write(part, traced.Store(dtype, into, len(own), name=output.name))

    def _reductions(
        self, output: _Output, how: Folding, operand: Request, parts: Parts
    ) -> Iterator[Write]:
        """One that is only returned needs no second pass: each tile folds into the output."""
        flat, leaves, dtype = self._flat, self._leaves, output.expr.dtype
        if self._missing_axes(operand):
            raise self._misshapen(output, operand.expr, "reduces a value of", output.expr)
        if how.op != "sum" or dtype == wide_type(dtype):
            parts = list(how.halves_as_one(flat, parts))
        parts = [flat.cast(each, dtype) for each in parts]
        axis = None if how.takes_rows and how.takes_all_columns else int(how.takes_all_columns)
        # VisitorReduce folds the batch with everything else, and otherwise not at all.
        batch_axes = sum(extent != 1 for extent in leaves.batch) if axis is None else 0
        if widths(parts) == [range(leaves.n)] and len(how.shared) == batch_axes:
            keepdims = output.shaped is output.expr
            node = nodes.VisitorReduce(how.op, dtype, axis, keepdims=keepdims, name=output.name)
            yield Write(parts[0], node)
            return
        extent = len(operand.window) if how.into.stride else 1
        for part, own in zip(parts, widths(parts), strict=True):
            into = attrs.evolve(how.into, offset=own.start * how.into.stride, extent=extent)
            yield Write(part, traced.Store(dtype, into, len(own), how.op, name=output.name))

    def _scatters(self, output: _Output, parts: Parts, others: tuple[Expr, ...]) -> Iterator[Write]:
        expr = output.expr
        assert isinstance(expr.op, Scatter)
        base, rows, x = expr.operands
        batch = np.broadcast_shapes(base.shape[:-2], rows.shape[:-1], x.shape[:-2])
        if math.prod(batch) != math.prod(self._leaves.batch):
            raise self._misshapen(output, x, "scatters a value of", expr)
        for part, own in zip(parts, widths(parts), strict=True):
            into = IndexMap(offset=own.start, extent=x.shape[-1])
            node = traced.Scatter(x.dtype, into, len(own), expr.op.op, name=output.name)
            yield Write(part, node, others)

    def _is_of_inputs_alone(self, expr: Expr) -> bool:
        """Whether it is computed lane by lane, without the accumulator."""
        return expr not in self._anchored and not any(
            isinstance(each.op, (Reduce, Take, Gather)) for each in in_order([expr])
        )

    def _lacks_rows(self, whole: Request) -> bool:
        """Whether it comes from a total, and is the same in every row."""
        parts = self._columns.parts(whole)
        is_total = whole.expr in self._anchored and not self._flat.anchor(*parts)
        return is_total and (self._leaves.m == 1 or ROWS in self._missing_axes(whole))

    def _missing_axes(self, whole: Request) -> list[int]:
        """Those of (*batch, M), counted from the end, along which the value does not change."""
        full = (*self._leaves.batch, self._leaves.m)
        own = ((1,) * len(full) + lead_extents(whole.expr.shape, whole.roles))[-len(full) :]
        return [axis for axis in range(-len(full), 0) if own[axis] != full[axis]]

    def _misshapen(
        self, output: _Output, value: Expr, verb: str = "has", cited: Expr | None = None
    ) -> GraphError:
        leaves, cited = self._leaves, cited or value
        return GraphError(
            f"Output {output.number} {verb} shape {value.shape}, but an epilogue works on "
            f"values of the result's shape, {(*leaves.batch, leaves.m, leaves.n)}. Compute it "
            f"outside the function, or give the other operands that shape.{cited.citation}",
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
