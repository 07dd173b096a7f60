"""What the operations that mix elements mean on whole arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device import reductions
from catlass_py.device.formats import INT32, Array, DType
from catlass_py.epilogue.tracing.language.expressions import (
    Gather,
    Join,
    Move,
    Reduce,
    Reshape,
    Take,
)
from catlass_py.errors import ArgumentError


def moved(op: Move, operands: Sequence[Array]) -> Array | None:
    """In the type that a cast has just given them. None if operands of two types meet."""
    match op:
        case Take():
            return _taken(op, operands[0])
        case Reshape(shape):
            return operands[0].reshape(shape).copy()
        case Gather():
            _check_rows(operands[1], len(operands[0]), least=0)
            return np.asarray(operands[0][operands[1]])
        case Join(axis) if len({each.dtype for each in operands}) == 1:
            return np.concatenate(operands, axis)
    return None


def _taken(op: Take, x: Array) -> Array:
    key = [slice(start, start + step * count or 1, step or 1) for _, start, step, count in op.axes]
    part = x.transpose([each.axis for each in op.axes])[tuple(key)]
    return np.array(np.broadcast_to(part, [each.extent for each in op.axes]))


def reduced(op: Reduce, x: Array, dtype: DType) -> Array:
    name, axes, keep = op
    if name == "mean":
        return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[each] for each in axes))
    if name in reductions.REDUCTIONS:
        fold: Callable[..., object] = reductions.REDUCTIONS[name].reduce
        return np.asarray(fold(x, axes, keepdims=True, initial=reductions.identity(name, dtype)))
    if keep == 1 and name != "top":
        find: Callable[..., Array] = np.argmin if name == "argmin" else np.argmax
        return np.asarray(find(x, axes[0] if len(axes) == 1 else None, keepdims=True), INT32)
    # NaN comes first, and a stable sort keeps equal values in the order of their places.
    places = np.lexsort((-np.nan_to_num(x, posinf=np.inf, neginf=-np.inf), x == x))[..., :keep]
    return np.take_along_axis(x, places, -1) if name == "top" else places.astype(INT32)


def scattered(op: str | None, operands: Sequence[Array]) -> Array:
    base, rows, x = operands
    *items, count, width = base.shape
    _check_rows(rows, count, least=-1)
    first_rows = np.arange(math.prod(items)).reshape(*items, 1) * count
    places, kept, _ = np.broadcast_arrays(
        rows + first_rows, rows >= 0, np.empty(x.shape[:-1], bool)
    )
    result = base.reshape(math.prod(items) * count, width).copy()
    moved = np.broadcast_to(x, (*places.shape, width))[kept]
    if op is not None:
        reductions.REDUCTIONS[op].at(result, places[kept], moved)
    elif len(np.unique(places[kept])) < len(moved):
        raise refusal(ArgumentError, "A row is named more than once", "Add with fn.index_add.")
    else:
        result[places[kept]] = moved
    return result.reshape(base.shape)


def _check_rows(rows: Array, count: int, least: int) -> None:
    if (wrong := rows[(rows < least) | (rows >= count)]).size:
        problem = f"An index is {wrong[0]}, but there are {count} rows"
        raise refusal(ArgumentError, problem, f"An index runs from {least} to {count - 1}.")
