"""Rows that an input names: gathers and scatters. Columns that it names are checked here too."""

from __future__ import annotations

import itertools
import math
from typing import Any

from catlass_py._support.source import refusal
from catlass_py.device.formats import is_integer
from catlass_py.epilogue.meaning.maps import ColumnNumbers
from catlass_py.epilogue.tracing.language import views
from catlass_py.epilogue.tracing.language.expressions import Expr, Gather, Input, Scatter, unshaped
from catlass_py.epilogue.tracing.language.values import Value, apply, as_value, is_truth
from catlass_py.errors import ArgumentError


def gather(table: Any, rows: Any) -> Any:
    """`table[rows]`."""
    shape = as_value(table).shape
    views.axis_of(shape, 0)
    return apply(Gather(), table, rows, shape=(*_as_rows(rows).shape, *shape[1:]))


def index_add(base: Any, rows: Any, x: Any) -> Any:
    """`base`, (T, W), with row i of x added to row `rows[i]`. An index of -1 skips the row.

    `base` and `rows` are inputs, and the result can only be returned. `base` stays as it is,
    unless it is also passed in `out=`.
    """
    return _scatter("sum", base, rows, x)


def index_copy(base: Any, rows: Any, x: Any) -> Any:
    """As `index_add`, but row i of x replaces that of `base`. No row may be named twice."""
    return _scatter(None, base, rows, x)


def demand(index: Any, numbers: ColumnNumbers) -> None:
    """Has an index checked: now if it is data, and at each call if it is an input."""
    value = as_value(index)
    if not isinstance(value.content, Expr):
        numbers.check(value.origin or "The index", value.content)
    elif value.trace and isinstance(given := unshaped(value.content).op, Input):
        value.trace.column_numbers.append((given.name, numbers))


def _as_rows(rows: Any) -> Value:
    value = as_value(rows)
    is_mask = is_truth(value)
    if is_mask or not is_integer(value.dtype) or not value.shape:
        kind = "bool" if is_mask else value.dtype
        got = f"{kind} of shape {value.shape}" if value.shape else "a number"
        problem = f"Rows are named by an int32 or int64 input of shape (M,), got {got}"
        raise refusal(ArgumentError, problem, "To choose elements by a mask, use fn.where.")
    return value


def _scatter(op: str | None, base: Any, rows: Any, x: Any) -> Any:
    start, named, moved = as_value(base), _as_rows(rows), as_value(x)
    if start.dtype != moved.dtype:
        problem = f"base is {start.dtype}, but the rows that go into it are {moved.dtype}"
        raise refusal(ArgumentError, problem, f'Cast them, with .astype("{start.dtype}").')
    if _fits(start.shape, named.shape, moved.shape):
        return apply(Scatter(op), base, rows, x, shape=start.shape)
    if len(start.shape) > 2 and (*named.shape, *start.shape[1:]) == moved.shape:
        # A row with several axes, such as heads, goes in as one run of columns.
        width = math.prod(start.shape[1:])
        flat_base = views.reshape(base, (start.shape[0], width))
        flat_x = views.reshape(x, (*named.shape, width))
        return views.reshape(_scatter(op, flat_base, rows, flat_x), start.shape)
    m, width = (1, 1, *moved.shape)[-2:]
    raise refusal(
        ArgumentError,
        f"A value of shape {moved.shape} cannot go into a base of shape {start.shape} by rows of "
        f"shape {named.shape}",
        f"It needs a base of shape (T, {width}) and rows of shape ({m},).",
    )


def _fits(base: tuple[int, ...], rows: tuple[int, ...], x: tuple[int, ...]) -> bool:
    if len(base) < 2 or (rows[-1], base[-1]) != x[-2:]:
        return False
    batches = itertools.zip_longest(base[-3::-1], rows[-2::-1], x[-3::-1], fillvalue=1)
    return all(len({*extents} - {1}) < 2 for extents in batches)
