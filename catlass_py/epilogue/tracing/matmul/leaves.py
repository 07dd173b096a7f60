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
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.meaning.forms import Piece
from catlass_py.epilogue.meaning.maps import COLUMN, FIRST, OWN, IndexMap
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.expressions import Expr, Input, unshaped
from catlass_py.epilogue.tracing.language.values import column_hint
from catlass_py.epilogue.tracing.matmul.flat import Flat
from catlass_py.epilogue.tracing.matmul.roles import (
    ROWS,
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


def _name_of(given: Expr) -> str:
    assert isinstance(given.op, Input)
    return given.op.name


def _map_of(given: Expr, row: str, stride: int, matrix: tuple[int, ...]) -> IndexMap:
    """The map that sees an input as `matrix`. It states that shape only if it has to."""
    plain = IndexMap(row=row, stride=stride)
    is_natural = plain.matrix_shape(given.shape) == matrix
    return plain if is_natural else attrs.evolve(plain, shape=matrix)


class Leaves:
    """`n` is the width of the result, and `batch` has the axes that have been met so far."""

    def __init__(self, flat: Flat, target: Target, *, is_gated: bool) -> None:
        self._flat, self._target, self.is_gated = flat, target, is_gated
        self.batch, (self.m, columns) = target.acc.shape[:-2], target.acc.shape[-2:]
        self.n = columns // 2 if is_gated else columns

    def accumulator(self, acc: Expr, window: range) -> list[Expr]:
        return [self._acc_part(acc, *part) for part in self._by_half(window, acc.shape[-1])]

    def _by_half(self, window: range, extent: int) -> list[tuple[int | None, range]]:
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
        stride = int(extent == len(window) or extent != 1)
        for role, count in zip(in_their_order(seen, seen.shape, roles), seen.shape, strict=True):
            if isinstance(role, Named) and role.extent == count:
                table = _map_of(given, OWN, stride, (count, extent))
                own = attrs.evolve(table, offset=window.start * stride, extent=extent)
                node = traced.Gather(given.dtype, own, len(window), name=_name_of(given))
                named = self.rows(role.rows, role.roles)
                return [self._flat.place(node, len(window), None, named, frame=frame)]
        *batch, rows = self._lead(given, seen, roles)
        whole = _map_of(given, OWN if rows != 1 else FIRST, stride, (*batch, rows, extent))
        return [
            self._flat.place(
                self._loader(given, whole, extent, half, part), len(part), None, frame=frame
            )
            for half, part in self._by_half(window, extent)
        ]

    def _loader(
        self, given: Expr, whole: IndexMap, extent: int, half: int | None, part: range
    ) -> VisitorImpl:
        """One of the public loads if it can read that part, and else a general one."""
        is_whole = len(part) == self.n and (
            extent == self.n or half is not None or not whole.stride
        )
        if is_whole and whole.shape is None:
            kind = _LOADS[whole.has_rows, bool(whole.stride)]
            return kind(given.dtype, name=_name_of(given), half=half)
        offset = (part.start + self.n * (half or 0)) * whole.stride
        own = attrs.evolve(whole, offset=offset, extent=extent)
        return traced.Load(given.dtype, own, len(part), name=_name_of(given))

    def rows(self, seen: Expr, roles: Roles) -> Expr:
        """The input that names a row for each row."""
        given = self._input(seen, "The rows of a gather or a scatter")
        lead = self._lead(given, seen, roles)
        if lead[-1] != self.m or math.prod(column_shape(seen.shape, roles)) != 1:
            fault = (
                "what it picks must lie along the rows. A column is table[rows][:, None]"
                if given.shape == (self.m,)
                else f"it must have shape ({self.m},); got {given.shape}"
            )
            raise ArgumentError(
                f"Input {_name_of(given)!r} names a row for each row of the result, so {fault}.",
                got=given.shape,
            )
        map = _map_of(given, COLUMN.row, 0, (*lead, 1))
        return self._flat.place(
            traced.Load(INT32, map, 1, name=_name_of(given)), 1, None, frame="rows"
        )

    def base(self, seen: Expr) -> Expr:
        """The input from which a scatter starts."""
        given, width = self._input(seen, "The base of a scatter"), seen.shape[-1]
        self._join_batch(given, seen.shape[:-2])
        map = _map_of(given, OWN, 1, seen.shape)
        node = traced.Load(given.dtype, map, width, name=_name_of(given))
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
        """The input's extents along (*batch, M), which join those of the result."""
        lead = lead_extents(seen.shape, roles)
        # Against a result of one column, NumPy would spread a vector of M into a square.
        is_outer = self.n == 1 != self.m and seen.shape == (self.m,) and not roles[0]
        if is_outer or lead[-1] not in (1, self.m):
            raise self._misfit(given)
        # Leading axes of extent 1 are batch axes of the result too.
        units = seen.shape[:-2] if seen is given and roles[-2:-1] == (ROWS,) else lead[:-1]
        self._join_batch(given, units)
        return (*units, lead[-1])

    def _misfit(self, given: Expr) -> ArgumentError:
        hint = f" {column_hint(given.shape)}" if given.shape == (self.m,) else ""
        return ArgumentError(
            f"Input {_name_of(given)!r} has shape {given.shape}, which does not broadcast to the "
            f"result, {(self.m, self.n)}.{hint}",
            got=given.shape,
        )

    def _join_batch(self, given: Expr, batch: Sequence[int]) -> None:
        try:
            self.batch = np.broadcast_shapes(self.batch, tuple(batch))
        except ValueError:
            raise ArgumentError(
                f"Input {_name_of(given)!r} has shape {given.shape}, whose batch axes do not "
                f"broadcast with {self.batch}.",
                got=given.shape,
            ) from None
