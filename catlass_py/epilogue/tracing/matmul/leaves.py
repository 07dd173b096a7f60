"""The nodes that bring some columns of the accumulator, or of an input, into a graph."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from types import MappingProxyType
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import INT32
from catlass_py.epilogue import nodes
from catlass_py.epilogue.meaning.forms import Piece
from catlass_py.epilogue.meaning.maps import COLUMN, FIRST, OWN, IndexMap
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.expressions import Expr, Input, unshaped
from catlass_py.epilogue.tracing.language.values import column_hint
from catlass_py.epilogue.tracing.matmul.flat import Flat
from catlass_py.epilogue.tracing.matmul.roles import (
    Named,
    Roles,
    column_shape,
    in_their_order,
    lead_extents,
)
from catlass_py.errors import ArgumentError, UnsupportedError

_LOADS = MappingProxyType(
    {
        (kind.index_map.has_rows, bool(kind.index_map.stride)): kind
        for kind in (
            nodes.VisitorAuxLoad,
            nodes.VisitorRowBroadcast,
            nodes.VisitorColBroadcast,
            nodes.VisitorScalarBroadcast,
        )
    }
)


class Target(NamedTuple):
    """What the graph is for."""

    acc: TensorSpec
    is_grouped: bool = False
    acc_in_ub: bool = False


class Leaves:
    """`n` is the width of the result, and `batch` has the axes that have been met so far."""

    def __init__(self, flat: Flat, target: Target, *, is_gated: bool) -> None:
        self._flat, self._target, self.is_gated = flat, target, is_gated
        self.batch, (self.m, columns) = target.acc.shape[:-2], target.acc.shape[-2:]
        self.n = columns // 2 if is_gated else columns

    def accumulator(self, acc: Expr, window: range) -> list[Expr]:
        return [self._acc_part(acc, *part) for part in self.by_half(window, acc.shape[-1])]

    def by_half(self, window: range, extent: int) -> list[tuple[int | None, range]]:
        """In a gated epilogue, a tensor as wide as the accumulator is met a half at a time."""
        n = self.n
        if not self.is_gated or extent != 2 * n:
            return [(None, window)]
        parts = (range(max(window.start - at, 0), min(window.stop - at, n)) for at in (0, n))
        return [(half, part) for half, part in enumerate(parts) if part]

    def _acc_part(self, acc: Expr, half: int | None, window: range) -> Expr:
        flat, width = self._flat, len(window)
        if width != self.n and not self._target.acc_in_ub:
            return flat.place(traced.AccSlice(acc.dtype, half, window.start, width), width, window)
        whole = flat.place(nodes.VisitorAccLoad(acc.dtype, half=half), self.n, range(self.n))
        if width == self.n:
            return whole
        return flat.view((width,), [Piece(window.start, (1,), width)], [whole])

    def load(self, seen: Expr, roles: Roles, window: range, frame: Hashable) -> list[Expr]:
        """Some columns of an input that is perhaps reshaped. A single column is repeated."""
        given, extent = unshaped(seen), math.prod(column_shape(seen.shape, roles))
        assert isinstance(given.op, Input)
        dtype, name, flat = given.dtype, given.op.name, self._flat
        stride = int(extent == len(window) or extent != 1)
        pairs = zip(in_their_order(seen, seen.shape, roles), seen.shape, strict=True)
        if named := next(
            (x for x, count in pairs if isinstance(x, Named) and x.extent == count), None
        ):
            map = self._map(given, OWN, stride, (named.extent, extent))
            map = attrs.evolve(map, offset=window.start * stride, extent=extent)
            node = traced.Gather(dtype, map, len(window), name=name)
            return [flat.place(node, len(window), None, self.rows(named[:2]), frame=frame)]
        *batch, rows = self._lead(given, seen, roles)
        map = self._map(given, OWN if rows != 1 else FIRST, stride, (*batch, rows, extent))
        parts = []
        for half, part in self.by_half(window, extent):
            is_whole = len(part) == self.n and (extent == self.n or half is not None or not stride)
            own = attrs.evolve(
                map, offset=(part.start + self.n * (half or 0)) * stride, extent=extent
            )
            load = (
                _LOADS[rows != 1, bool(stride)](dtype, name=name, half=half)
                if is_whole and map.shape is None
                else traced.Load(dtype, own, len(part), name=name)
            )
            parts.append(flat.place(load, len(part), None, frame=frame))
        return parts

    def rows(self, index: tuple[Expr, Roles]) -> Expr:
        """The input that names a row for each row."""
        seen, roles = index
        given = self._input(seen, "The rows of a gather or a scatter")
        assert isinstance(given.op, Input)
        lead = self._lead(given, seen, roles)
        if lead[-1] != self.m or math.prod(column_shape(seen.shape, roles)) != 1:
            fault = (
                "what it picks must lie along the rows. A column is table[rows][:, None]"
                if given.shape == (self.m,)
                else f"it must have shape ({self.m},); got {given.shape}"
            )
            raise ArgumentError(
                f"Input {given.op.name!r} names a row for each row of the result, so {fault}.",
                got=given.shape,
            )
        map = self._map(given, COLUMN.row, 0, (*lead, 1))
        return self._flat.place(
            traced.Load(INT32, map, 1, name=given.op.name), 1, None, frame="rows"
        )

    def base(self, seen: Expr) -> Expr:
        """The input from which a scatter starts."""
        given, width = self._input(seen, "The base of a scatter"), seen.shape[-1]
        assert isinstance(given.op, Input)
        self._join_batch(given, seen.shape[:-2])
        map = self._map(given, OWN, 1, seen.shape)
        node = traced.Load(given.dtype, map, width, name=given.op.name)
        return self._flat.place(node, width, None, frame="base")

    @staticmethod
    def _input(seen: Expr, what: str) -> Expr:
        if not isinstance((given := unshaped(seen)).op, Input):
            raise UnsupportedError(
                f"{what} must be an input as it was passed, with nothing computed from it."
                f"{given.citation}",
                line=given.line,
            )
        return given

    def _lead(self, given: Expr, seen: Expr, roles: Roles) -> tuple[int, ...]:
        lead = lead_extents(seen.shape, roles)
        is_outer = self.n == 1 != self.m and seen.shape == (self.m,) and not roles[0]
        if is_outer or lead[-1] not in (1, self.m):
            raise self.misfit(given)
        # Leading axes of extent 1 are batch axes of the result too.
        units = seen.shape[:-2] if seen is given and roles[-2:-1] == (-1,) else lead[:-1]
        self._join_batch(given, units)
        return (*units, lead[-1])

    def misfit(self, given: Expr) -> ArgumentError:
        assert isinstance(given.op, Input)
        hint = f" {column_hint(given.shape)}" if given.shape == (self.m,) else ""
        return ArgumentError(
            f"Input {given.op.name!r} has shape {given.shape}, which does not broadcast to the "
            f"result, {(self.m, self.n)}.{hint}",
            got=given.shape,
        )

    def _join_batch(self, given: Expr, batch: Sequence[int]) -> None:
        assert isinstance(given.op, Input)
        try:
            self.batch = np.broadcast_shapes(self.batch, tuple(batch))
        except ValueError:
            raise ArgumentError(
                f"Input {given.op.name!r} has shape {given.shape}, whose batch axes do not "
                f"broadcast with {self.batch}.",
                got=given.shape,
            ) from None

    @staticmethod
    def _map(given: Expr, row: str, stride: int, matrix: tuple[int, ...]) -> IndexMap:
        map = IndexMap(row=row, stride=stride)
        is_natural = map.matrix_shape(given.shape) == matrix
        return map if is_natural else attrs.evolve(map, shape=matrix)
