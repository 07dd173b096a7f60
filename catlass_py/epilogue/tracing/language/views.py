"""Slices, reshapes and joins, in NumPy's spelling and with NumPy's result."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.epilogue.tracing.language.expressions import Along, Join, Reshape, Take
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.language.values import apply, as_value
from catlass_py.errors import ArgumentError, UnsupportedError


def axis_of(shape: tuple[int, ...], axis: Any, mend: str = "") -> int:
    """The axis, counted from the end."""
    try:
        return range(-len(shape), 0)[operator.index(axis)]
    except (IndexError, TypeError, ValueError):
        problem = f"A value of shape {shape} has no axis {axis!r}"
        raise refusal(ArgumentError, problem, mend) from None


def axes_of(shape: tuple[int, ...], axis: Any, mend: str = "") -> tuple[int, ...]:
    """The same for one axis, for several, or with None for all."""
    given = axis if isinstance(axis, (tuple, list)) else (axis,)
    every = range(len(shape)) if axis is None else given
    return tuple(sorted({axis_of(shape, each, mend) for each in every}))


def reshape(x: Any, shape: Any) -> Any:
    value = as_value(x)
    wanted = _extents(shape)
    # NumPy cannot tell the -1 of an empty array, but a batch of no rows still has its heads.
    size = math.prod(each or int(0 in wanted) for each in value.shape)
    known = math.prod(each for each in wanted if each > 0)
    new = tuple(size // known if each == -1 else each for each in wanted)
    if wanted.count(-1) > 1 or min(new, default=0) < 0 or math.prod(new) != math.prod(value.shape):
        raise refusal(ArgumentError, f"A value of shape {value.shape} cannot take shape {wanted}")
    if new == value.shape or (is_number(value.dtype) and value.trace):
        return x
    return apply(Reshape(new), x, shape=new)


def _extents(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, (tuple, list)) else (shape,)))


def expand_dims(x: Any, axis: Any) -> Any:
    shape = list(as_value(x).shape)
    count = len(shape) + len(_extents(axis))
    for each in axes_of((1,) * count, axis):
        shape.insert(count + each, 1)
    return reshape(x, shape)


def squeeze(x: Any, axis: Any = None) -> Any:
    shape = as_value(x).shape
    gone = [each for each in axes_of(shape, axis) if axis is not None or shape[each] == 1]
    return reshape(x, [extent for at, extent in enumerate(shape, -len(shape)) if at not in gone])


def _take(x: Any, axes: Sequence[Along]) -> Any:
    old, shape = as_value(x).shape, tuple(each.extent for each in axes)
    if all(each == (at, 0, 1, old[at]) for at, each in enumerate(axes, -len(axes))):
        return x
    if math.prod(old) and not math.prod(shape):
        raise refusal(ArgumentError, f"This slice of a value of shape {old} is empty")
    return apply(Take(tuple(axes)), x, shape=shape)


def _whole(shape: tuple[int, ...]) -> list[Along]:
    return [Along(at, 0, 1, extent) for at, extent in enumerate(shape, -len(shape))]


def index(x: Any, key: Any) -> Any:
    """`x[key]`, for slices, whole numbers, None and `...`."""
    shape = as_value(x).shape
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [at for at, each in enumerate(keys) if each is Ellipsis]
    spare = len(shape) - sum(each is not None and each is not Ellipsis for each in keys)
    if spare < 0 or len(gaps) > 1:
        raise refusal(ArgumentError, f"A value of shape {shape} cannot take the index {key!r}")
    gap = gaps[0] if gaps else len(keys)
    keys[gap : gap + 1] = [slice(None)] * spare
    axes: list[Along] = []
    new = []
    for each in keys:
        if each is not None:
            at = len(axes) - len(shape)
            taken = _range_of(each, shape[at])
            axes.append(Along(at, taken.start, taken.step if len(taken) > 1 else 1, len(taken)))
        if each is None or isinstance(each, slice):
            new.append(1 if each is None else axes[-1].extent)
    return reshape(_take(x, axes), new)


def _range_of(key: Any, extent: int) -> range:
    if isinstance(key, slice):
        if key.step is not None and operator.index(key.step) < 1:
            raise refusal(UnsupportedError, f"The step of a slice must be positive, got {key.step}")
        return range(extent)[key]
    if not isinstance(key, Integral) or isinstance(key, bool):
        raise refusal(
            UnsupportedError,
            f"A fused function cannot index a value with {key!r}",
            "Use slices with constant bounds, table[rows] for rows of an input, or fn.where.",
        )
    if not -extent <= int(key) < extent:
        raise refusal(ArgumentError, f"Index {key} is outside an axis of extent {extent}")
    return range(int(key) % extent, int(key) % extent + 1)


def transpose(x: Any, axes: Any = None) -> Any:
    shape = as_value(x).shape
    order = [axis_of(shape, each) for each in (range(len(shape))[::-1] if axes is None else axes)]
    if sorted(order) != list(range(-len(shape), 0)):
        raise refusal(ArgumentError, f"{axes!r} is no order of the axes of shape {shape}")
    return _take(x, [_whole(shape)[each] for each in order])


def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    shape = as_value(x).shape
    order, first, second = list(range(len(shape))), axis_of(shape, axis1), axis_of(shape, axis2)
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def broadcast_to(x: Any, shape: Any) -> Any:
    value, new = as_value(x), _extents(shape)
    old = (1,) * (len(new) - len(value.shape)) + value.shape
    if len(old) > len(new) or any(each not in (1, to) for each, to in zip(old, new, strict=True)):
        raise refusal(ArgumentError, f"A value of shape {value.shape} does not broadcast to {new}")
    if is_number(value.dtype):
        raise refusal(UnsupportedError, "A number broadcasts by itself", "Use it as it is.")
    pairs = zip(_whole(old), new, strict=True)
    axes = [own if own.extent == to else Along(own.axis, 0, 0, to) for own, to in pairs]
    return _take(reshape(x, old), axes)


def repeat(x: Any, repeats: int, axis: int) -> Any:
    shape = as_value(x).shape
    after = len(shape) + axis_of(shape, axis) + 1
    head, tail = shape[:after], shape[after:]
    spread = broadcast_to(expand_dims(x, after), (*head, repeats, *tail))
    return reshape(spread, (*head[:-1], head[-1] * repeats, *tail))


def concatenate(values: Sequence[Any], axis: int = 0) -> Any:
    shapes = [as_value(each).shape for each in values]
    at = axis_of(shapes[0], axis)
    others = {tuple(np.delete(each, at)) if len(each) >= -at else None for each in shapes}
    if len(others) > 1:
        listed = " and ".join(map(str, shapes))
        raise refusal(ArgumentError, f"The shapes {listed} cannot be joined along axis {axis}")
    shape = list(shapes[0])
    shape[at] = sum(each[at] for each in shapes)
    return values[0] if len(values) == 1 else apply(Join(at), *values, shape=tuple(shape))


def stack(values: Sequence[Any], axis: int = 0) -> Any:
    return concatenate([expand_dims(each, axis) for each in values], axis)


def split(x: Any, sections: int | Sequence[int] = 2, axis: int = -1) -> tuple[Any, ...]:
    """The columns of x in equal `sections`, or cut before each column in that list, as `np.split`.

    The two halves of `gate, up = fn.split(x, 2)` meet in one pass, from two panels of B.
    """
    shape = as_value(x).shape
    at = axis_of(shape, axis)
    if isinstance(sections, Iterable):
        cuts = [0, *sections, shape[at]]
    elif (count := operator.index(sections)) < 1 or shape[at] % count:
        needs = "an even number of" if count == 2 else f"a multiple of {count}"
        raise refusal(ArgumentError, f"fn.split needs {needs} columns, got shape {shape}")
    else:
        cuts = [shape[at] // count * each for each in range(count + 1)]
    axes, parts = _whole(shape), []
    for ends in itertools.pairwise(cuts):
        taken = range(shape[at])[slice(*ends)]
        axes[at] = Along(at, taken.start, 1, len(taken))
        parts.append(_take(x, axes))
    return tuple(parts)
