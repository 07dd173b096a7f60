"""Turns values of any shape into flat ones, working down from the columns that are asked for.

A slice is not a copy: it asks its operand for fewer columns, and so on down to the loads. A join is
not one either: its parts stay apart until something needs them side by side.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.integers import round_down, round_up
from catlass_py._support.limits import MAX_MIXED_COLUMNS, MAX_NODES
from catlass_py._support.order import unwound
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import Piece
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.expressions import (
    Bits,
    Expr,
    Gather,
    Input,
    Join,
    Reduce,
    Reshape,
    Scatter,
    Take,
    unshaped,
)
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.matmul.flat import Flat, width_of
from catlass_py.epilogue.tracing.matmul.leaves import Leaves
from catlass_py.epilogue.tracing.matmul.roles import (
    COLUMNS,
    Named,
    Roles,
    across_rows,
    column_shape,
    in_their_order,
    reshaped,
    settled,
)
from catlass_py.epilogue.tracing.matmul.totals import Folding
from catlass_py.errors import GraphError, UnsupportedError

_MOST_REQUESTS = 8 * MAX_NODES


class Request(NamedTuple):
    """Some columns of a value. Of a single column, the `window` asks for so many copies."""

    expr: Expr
    roles: Roles
    window: range
    frame: Hashable
    """The anchor of what they meet. Loads for different anchors must not tie those together."""

    @property
    def columns(self) -> tuple[int, ...]:
        return column_shape(self.expr.shape, self.roles)


Parts: TypeAlias = list[Expr]
Steps: TypeAlias = Generator[Request, Parts, Parts]
"""A recursion without Python's stack: it yields a request, and is sent the answer."""


class Columns:
    """Answers requests. `anchored` has the roles of all that depends on the accumulator."""

    def __init__(self, flat: Flat, leaves: Leaves, anchored: Mapping[Expr, Roles], grouped: bool):
        self._flat, self._leaves, self._anchored = flat, leaves, anchored
        self._is_grouped = grouped
        self._known: dict[Request, Parts] = {}

    def request(
        self, expr: Expr, roles: Roles, window: range | None = None, frame: Hashable = None
    ) -> Request:
        """For all columns by default. What depends on the accumulator keeps its own roles."""
        if expr in self._anchored:
            roles = self._anchored[expr]
        width = math.prod(column_shape(expr.shape, roles))
        if window is None:
            window = range(width)
        elif width == 1:
            window = range(len(window))
        if frame is None or (expr in self._anchored and width == len(window) != 1):
            frame = range(self._leaves.n)
        return Request(expr, roles, window, frame)

    def parts(self, request: Request) -> Parts:
        """The flat values that, side by side, are those columns."""
        return unwound(self._remembered, request)

    def folding(self, expr: Expr, roles: Roles) -> tuple[Folding, Request]:
        """What a reduction does, and all of its operand."""
        assert isinstance(expr.op, Reduce)
        (operand,), m = expr.operands, self._leaves.m
        open_roles = tuple(
            x if extent != 1 else None for x, extent in zip(roles, expr.shape, strict=True)
        )
        whole = self.request(operand, settled(open_roles, operand.shape, m))
        in_their_order(expr, operand.shape, whole.roles)
        return Folding(expr, whole.roles, m), whole

    def _remembered(self, request: Request) -> Steps:
        if request not in self._known:
            if len(self._known) > _MOST_REQUESTS:
                problem = f"The function's slices take it past the limit of {MAX_NODES} nodes."
                raise GraphError(problem + request.expr.citation, line=request.expr.line)
            self._known[request] = yield from self._lower(request)
        return self._known[request]

    def _lower(self, request: Request) -> Steps:
        expr, roles, window, frame = request
        is_free, is_repeated = expr not in self._anchored, math.prod(request.columns) == 1
        if is_free and isinstance(unshaped(expr).op, Input):
            return self._leaves.load(expr, roles, window, frame)
        # A load repeats its one column itself. A computed column is made once, and then copied.
        is_computed = not is_free or isinstance(expr.op, (Reduce, Take))
        if is_repeated and len(window) != 1 and is_computed:
            (single,) = yield self.request(expr, roles, range(1))
            return [self._flat.view((len(window),), [Piece(0, (0,), len(window))], [single], frame)]
        match expr.op:
            case Input():
                return self._leaves.accumulator(expr, window)
            case Reshape():
                before = reshaped(roles, expr.shape, expr.operands[0].shape)
                if before is None and is_free:
                    raise across_rows(expr)
                return (yield self.request(expr.operands[0], before or (), window, frame))
            case Take():
                return (yield from self._take(request, expr.op))
            case Join(axis):
                return (yield from self._join(request, axis))
            case Reduce():
                return (yield from self._reduce(request))
            case Gather():
                return (yield from self._gather(request))
            case Scatter():
                problem = "The result of fn.index_add or fn.index_copy can only be returned."
                raise UnsupportedError(problem + expr.citation, line=expr.line)
        return (yield from self._lane_wise(request))

    def _gather(self, request: Request) -> Steps:
        expr, roles, window, frame = request
        table, rows = expr.operands
        own, rest = roles[: len(rows.shape)], roles[len(rows.shape) :]
        is_nested = any(isinstance(role, Named) for role in own)
        leaves_the_row = any(x and n != 1 for x, n in zip(rest, table.shape[1:], strict=True))
        if is_nested or leaves_the_row:
            raise across_rows(expr)
        self._leaves.rows(rows, own)
        named = Named(rows, own, table.shape[0])
        return (yield self.request(table, (named, *[COLUMNS] * len(rest)), window, frame))

    def _lane_wise(self, request: Request) -> Steps:
        expr, roles, window, frame = request
        columns, flat = request.columns, self._flat
        tensors = {
            each: self.request(each, roles[len(roles) - len(each.shape) :])
            for each in expr.operands
            if not is_number(each.dtype)
        }
        found: dict[Expr, Parts] = {}
        # What lies along C goes first, so that the loads beside it take its frame.
        leaders = [x for x, own in tensors.items() if x in self._anchored and len(own.window) > 1]
        for each in dict.fromkeys([*leaders, *tensors]):
            own = tensors[each]
            if len(own.window) in (1, math.prod(columns)):
                found[each] = yield self.request(each, own.roles, window, frame)
            else:
                spread = np.broadcast_to(_numbered(own), columns)
                found[each] = yield from self._chosen(own, spread, window, frame)
            if len(found) == 1 and (anchor := flat.anchor(*found[each])) is not None:
                frame = anchor
        cuts = {cut for own in found.values() for cut in itertools.accumulate(map(width_of, own))}
        if len(cuts) > 1:
            # Some operand comes in parts, so the operation is done part by part.
            parts = []
            for start, stop in itertools.pairwise([0, *sorted(cuts)]):
                parts += yield request._replace(window=window[start:stop])
            return parts
        operands = [found[each][0] if each in found else each for each in expr.operands]
        if isinstance(expr.op, Bits):
            node = traced.Reinterpret(expr.dtype, operands[0].dtype)
            return [flat.place(node, len(window), flat.anchor(*operands), *operands)]
        return [flat.add(expr.op, expr.dtype, *operands, like=expr)]

    def _take(self, request: Request, op: Take) -> Steps:
        expr, roles, window, frame = request
        (operand,) = expr.operands
        before = [roles[at] if x.step and x.extent != 1 else None for at, x in enumerate(op.axes)]
        by_source = sorted(zip(op.axes, before, strict=True), key=lambda pair: pair[0].axis)
        own = self.request(operand, tuple(role for _, role in by_source))
        in_their_order(expr, operand.shape, own.roles)
        if any(own.roles[x.axis] and operand.shape[x.axis] not in (1, x.extent) for x in op.axes):
            raise across_rows(expr)
        key = (
            slice(None) if own.columns[axis] == 1 else slice(start, start + step * count, step)
            for axis, start, step, count in op.axes
        )
        chosen = _numbered(own).transpose([each.axis for each in op.axes])[tuple(key)]
        return (
            yield from self._chosen(own, np.broadcast_to(chosen, request.columns), window, frame)
        )

    def _chosen(self, operand: Request, chosen: Array, window: range, frame: Hashable) -> Steps:
        """A window of `chosen`, which is a NumPy view of the numbers of the operand's columns."""
        expr, roles, flat = operand.expr, operand.roles, self._flat
        wanted = chosen.reshape(-1)[window.start : window.stop]
        if (np.diff(wanted) == 1).all():
            first = int(wanted[0]) if len(wanted) else 0
            return (yield self.request(expr, roles, range(first, first + len(wanted)), frame))
        chosen = chosen.squeeze()
        inner = chosen.size // len(chosen)
        outer = range(round_down(window.start, inner), round_up(window.stop, inner))
        chosen = chosen[outer.start // inner : outer.stop // inner]
        piece = Piece.of(chosen)
        # Whole steps of the operand, so that the views of one value all ask for the same.
        step = max(*piece.strides, 1)
        stop = min(round_up(int(chosen.max()) + 1, step), len(operand.window))
        hull = range(round_down(piece.offset, step), stop)
        source = flat.join((yield self.request(expr, roles, hull)))
        is_repeated = not all(piece.strides)
        piece = piece._replace(offset=piece.offset - hull.start)
        own = frame if is_repeated or flat.anchor(source) is None else None
        view = flat.view(chosen.shape, [piece], [source], own)
        return [flat.slice(view, _within(window, outer))]

    def _join(self, request: Request, axis: int) -> Steps:
        expr, roles, window, frame = request
        if roles[axis]:
            raise across_rows(expr)
        flat, runs = self._flat, math.prod(request.columns[:axis])
        operands = [self.request(each, roles) for each in expr.operands]
        parts: Parts = []
        if runs == 1:
            ends = itertools.accumulate((len(each.window) for each in operands), initial=0)
            for start, (each, own, whole, _) in zip(ends, operands, strict=False):
                if asked := whole[max(window.start - start, 0) : max(window.stop - start, 0)]:
                    parts += yield self.request(each, own, asked, frame)
            return [flat.cast(part, expr.dtype) for part in parts]
        inner = math.prod(request.columns) // runs
        first, last = window.start // inner, round_up(window.stop, inner) // inner
        for each, own, whole, _ in operands:
            share = len(whole) // runs
            found = yield self.request(each, own, whole[first * share : last * share])
            parts.append(flat.cast(flat.join(found), expr.dtype))
        joined = flat.join(parts, last - first)
        return [flat.slice(joined, _within(window, range(first * inner, last * inner)))]

    def _reduce(self, request: Request) -> Steps:
        expr, roles, window, frame = request
        how, whole = self.folding(expr, roles)
        outer = range(round_down(window.start, how.keep), round_up(window.stop, how.keep))
        asked = range(outer.start // how.keep * how.run, outer.stop // how.keep * how.run)
        if how.is_in_order:
            parts = yield self.request(
                whole.expr, whole.roles, asked, frame if how.run == 1 else None
            )
        else:
            runs = np.moveaxis(_numbered(whole), how.axes, range(-len(how.axes), 0))
            parts = yield from self._chosen(whole, runs, asked, None)
        results = how.results(self._flat, parts, is_grouped=self._is_grouped)
        if outer == window:
            return results
        return [self._flat.slice(self._flat.join(results), _within(window, outer))]


def _within(window: range, outer: range) -> range:
    return range(window.start - outer.start, window.stop - outer.start)


def _numbered(request: Request) -> Array:
    """The number of each column, in the shape of a row."""
    if (width := math.prod(request.columns)) > MAX_MIXED_COLUMNS:
        raise UnsupportedError(
            f"A value has {width} columns, past the limit of {MAX_MIXED_COLUMNS} for a view."
            f"{request.expr.citation}"
        )
    return np.arange(width).reshape(request.columns)


def widths(parts: Sequence[Expr]) -> list[range]:
    """The columns of each part."""
    ends = itertools.accumulate(map(width_of, parts), initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(ends)]
