"""What one reduction folds: runs of columns, the rows, and the batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import MappingProxyType

from catlass_py.device.formats import FLOAT32, INT32, wide_type
from catlass_py.device.reductions import RANKINGS
from catlass_py.epilogue.meaning.maps import FIRST, OWN, IndexMap
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.language.expressions import Expr, Reduce
from catlass_py.epilogue.tracing.language.operations import ADD, DIV, FILL, MAX, MIN, promote
from catlass_py.epilogue.tracing.matmul.flat import Flat, width_of
from catlass_py.epilogue.tracing.matmul.roles import ROWS, Named, Roles, column_shape
from catlass_py.errors import UnsupportedError

_PAIRWISE = MappingProxyType({"sum": ADD, "max": MAX, "min": MIN})


class Folding:
    """The reduction `expr`, whose operand has these roles, in a result of `m` rows."""

    def __init__(self, expr: Expr, roles: Roles, m: int) -> None:
        assert isinstance(expr.op, Reduce)
        self._expr, shape = expr, expr.operands[0].shape
        self.op, axes, self.keep = expr.op
        columns = column_shape(shape, roles)
        self.axes = [each for each in axes if columns[each] != 1]
        """Those within a row."""
        self.run = math.prod(columns[each] for each in self.axes)
        self.is_in_order = not self.axes or math.prod(columns[self.axes[0] :]) == self.run
        """Whether the columns of each run lie next to each other."""
        self.takes_all_columns = self.run == math.prod(columns) and any(not roles[x] for x in axes)
        lead = [roles[each] for each in axes if roles[each] and shape[each] != 1]
        self.shared = tuple(role + 1 for role in lead if isinstance(role, int) and role != ROWS)
        """The batch axes, counted from the end."""
        is_single = m == 1 and self.op not in RANKINGS
        has_row = any(roles[each] == ROWS for each in axes) or bool(self.shared)
        self.takes_rows = ROWS in lead or (is_single and has_row)
        self._count = math.prod(shape[each] for each in axes)
        if any(isinstance(each, Named) for each in lead) or (lead and self.op in RANKINGS):
            raise self._refusal("can rank only within a row, along axis -1")
        if self.shared and not self.takes_rows:
            raise self._refusal("reduces over batch axes only together with the rows, axis -2")

    def _refusal(self, limit: str) -> UnsupportedError:
        expr = self._expr
        assert isinstance(expr.op, Reduce)
        shape = expr.operands[0].shape
        return UnsupportedError(
            f"An epilogue {limit}; got {tuple(axis + len(shape) for axis in expr.op.axes)} of a "
            f"value of shape {shape}. With batch axes, count from the end.{expr.citation}",
            line=expr.line,
        )

    @property
    def into(self) -> IndexMap:
        """Where a write that combines sends each element."""
        row, stride = FIRST if self.takes_rows else OWN, int(not self.takes_all_columns)
        return IndexMap(row=row, stride=stride, shared_axes=self.shared)

    def halves_as_one(self, flat: Flat, parts: Sequence[Expr]) -> Sequence[Expr]:
        """Two halves of a row that is reduced whole are first folded lane by lane."""
        op = _PAIRWISE.get("sum" if self.op == "mean" else self.op)
        if not op or not self.takes_all_columns or [*map(width_of, parts)] != [self.run / 2] * 2:
            return parts
        return [flat.add(op, promote([parts[0].dtype]), *parts, like=self._expr)]

    def results(self, flat: Flat, parts: Sequence[Expr], *, is_grouped: bool) -> list[Expr]:
        """The reduction as a value, from the parts of its operand, with runs in order."""
        dtype = self._expr.dtype
        wide = FLOAT32 if self.op == "mean" else wide_type(promote([parts[0].dtype]))
        parts = self.halves_as_one(flat, [flat.cast(each, wide) for each in parts])
        run = width_of(parts[0]) if len(parts) == 1 and self.takes_all_columns else self.run
        if any(width_of(each) % max(run, 1) for each in parts):
            parts = [flat.join(parts)]
        results = []
        for part in parts:
            fold = functools.partial(self._fold, flat, run=run)
            result = (
                self._mean(flat, fold, part, run, is_grouped)
                if self.op == "mean"
                else fold(part, self.op)
            )
            results.append(flat.cast(result, dtype))
        return results

    def _fold(self, flat: Flat, value: Expr, op: str, run: int) -> Expr:
        if not run:
            raise self._refusal("cannot compute with a reduction of no columns")
        if op in RANKINGS or (run > 1 and not (self.takes_rows and self.takes_all_columns)):
            dtype = INT32 if op.startswith("arg") else value.dtype
            node = traced.RowReduce(dtype, op, value.dtype, run, self.keep)
            value = flat.mix(node, width_of(value) // run * self.keep, value)
        if not self.takes_rows:
            return value
        width = 1 if self.takes_all_columns else width_of(value)
        return flat.place(traced.Total(value.dtype, op, self.into), width, None, value)

    def _mean(
        self, flat: Flat, fold: Callable[[Expr, str], Expr], value: Expr, run: int, is_grouped: bool
    ) -> Expr:
        count = flat.number(self._count)
        if is_grouped and self.takes_rows:
            # Only the device knows how many rows the groups cover.
            count = fold(flat.add(FILL, FLOAT32, value, flat.number(self.run // run)), "sum")
        return flat.add(DIV, FLOAT32, fold(value, "sum"), count, like=self._expr)
