"""Flat expressions: values that are just a row of so many columns, for each row of the result."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from catlass_py.device.arch import A950, Arch
from catlass_py.device.formats import FLOAT16, FLOAT64, INT8, DType, as_element_type
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.meaning.forms import Piece
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Constant,
    Expr,
    Operation,
    Placed,
    Pool,
)
from catlass_py.epilogue.tracing.language.operations import BOOL, COMPARE


def width_of(flat: Expr) -> int:
    return flat.shape[0]


class Flat:
    """Makes them, and remembers the *anchor* of each: the columns of C that it lies along."""

    def __init__(self, arch: Arch) -> None:
        self._pool, self._moves_bytes = Pool(), arch.family == A950
        self._anchors: dict[Expr, Hashable] = {}

    def anchor(self, *values: Expr) -> Hashable:
        """None if they come from inputs and totals alone."""
        anchors = [self._anchors[each] for each in values if self._anchors.get(each) is not None]
        return next((x for x in anchors if isinstance(x, range)), anchors[0] if anchors else None)

    def add(self, op: Operation, dtype: DType, *operands: Expr, like: Expr | None = None) -> Expr:
        """An operation lane by lane, which was written on the line of `like`."""
        flat = self._pool.add(op, dtype, *operands, line=like.line if like else None)
        self._anchors[flat] = self.anchor(*operands)
        return flat

    def number(self, value: float) -> Expr:
        return self._pool.add(Constant(float(value)), FLOAT64, shape=())

    def cast(self, value: Expr, dtype: DType) -> Expr:
        return value if value.dtype == dtype else self.add(Cast(dtype), dtype, value)

    def place(
        self, node: VisitorImpl, width: int, anchor: Hashable, *inputs: Expr, frame: Hashable = None
    ) -> Expr:
        """A node as it is. Equal ones are one, unless they serve different frames."""
        dtype = as_element_type(node.element_output)
        flat = self._pool.add(Placed(node, frame), dtype, *inputs, shape=(width,))
        self._anchors[flat] = anchor
        return flat

    def mix(self, node: VisitorImpl, width: int, *inputs: Expr, frame: Hashable = None) -> Expr:
        """A node that has columns of its own."""
        anchor = None if self.anchor(*inputs) is None else (node, inputs)
        return self.place(node, width, anchor, *inputs, frame=frame)

    def view(
        self,
        shape: tuple[int, ...],
        pieces: Sequence[Piece],
        values: Sequence[Expr],
        frame: Hashable = None,
    ) -> Expr:
        dtype = values[0].dtype
        # No chip moves the bits of a mask, and Atlas A2 moves no single bytes.
        moved = FLOAT16 if dtype == BOOL or (dtype == INT8 and not self._moves_bytes) else dtype
        node = traced.View(moved, shape, tuple(pieces))
        result = self.mix(
            node, math.prod(shape), *(self.cast(x, moved) for x in values), frame=frame
        )
        if dtype == BOOL:
            return self.add(COMPARE["ne"], BOOL, result, self.number(0))
        return self.cast(result, dtype)

    def slice(self, value: Expr, window: range) -> Expr:
        width = len(window)
        if width == width_of(value):
            return value
        return self.view((width,), [Piece(window.start, (1,), width)], [value])

    def join(self, parts: Sequence[Expr], runs: int = 1) -> Expr:
        """The parts side by side, in each of so many runs."""
        if len(parts) == 1:
            return parts[0]
        pieces: list[Piece] = []
        values: list[Expr] = []
        for part in parts:
            extent, node = width_of(part) // runs, getattr(part.op, "node", None)
            # A part that is itself a copy can be copied from where that came.
            is_copy = isinstance(node, traced.View) and node.shape == (runs, extent)
            pieces += node.pieces if node and is_copy else [Piece(0, (extent, 1), extent)]
            values += part.operands if is_copy else [part]
        return self.view((runs, sum(each.extent for each in pieces)), pieces, values)
