"""Brings the shapes of an operator's tensors to one iteration shape, and strides within it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.limits import MAX_EXTENT
from catlass_py._support.validate import whole_number
from catlass_py.errors import ArgumentError, UnsupportedError

Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = Iterable[Sequence[int]] | Mapping[str, Sequence[int]]
Named: TypeAlias = Sequence[tuple[str, Shape]]

MAX_RANK = 8
_SMALL_RECORD = 4


class Tensor(NamedTuple):
    """A tensor as the padded record holds it. Strides count elements, and are 0 to broadcast."""

    name: str
    shape: Shape
    strides: Shape


class Normalised(NamedTuple):
    shape: Shape
    """The iteration shape, before padding."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def named_shapes(shapes: Shapes, role: str) -> list[tuple[str, Shape]]:
    """A caller's shapes, checked. Those without names are numbered: `input0`, `input1`."""
    if not isinstance(shapes, Iterable) or isinstance(shapes, str):
        raise ArgumentError(f"The {role}s are a list of shapes, such as [(4, 8), (8,)].")
    numbered = ((f"{role}{index}", shape) for index, shape in enumerate(shapes))
    pairs = shapes.items() if isinstance(shapes, Mapping) else numbered
    return [(str(name), _as_shape(shape, str(name))) for name, shape in pairs]


def _as_shape(shape: object, name: str) -> Shape:
    """A tensor stands for its shape, but a vector of integers lists the extents."""
    is_listed = isinstance(shape, np.ndarray) and shape.ndim == 1 and shape.dtype.kind in "iu"
    extents = shape if is_listed else getattr(shape, "shape", shape)
    if not isinstance(extents, Iterable) or isinstance(extents, str):
        raise ArgumentError(
            f"The shape of {name} must be a tuple, got {shape!r}. "
            "Give one shape for each tensor, as in [(4, 8), (8,)]."
        )
    return tuple(whole_number(f"An extent of {name}", each, most=MAX_EXTENT) for each in extents)


def full_shape(tensors: Named) -> Shape:
    """The shape that the tensors broadcast to, as NumPy has it."""
    rank = max((len(shape) for _, shape in tensors), default=0)
    columns = list(zip(*(_padded(shape, rank) for _, shape in tensors), strict=True))
    if (needed := sum(set(column) != {1} for column in columns)) > MAX_RANK:
        raise UnsupportedError(
            f"The tensors have rank {needed}, not counting axes of extent 1, and a tiling holds "
            f"at most {MAX_RANK}. Reshape them so that neighbouring axes become one.",
            rank=needed,
            limit=MAX_RANK,
        )
    return tuple(_extent(axis, column, tensors) for axis, column in enumerate(columns))


def _extent(axis: int, column: Shape, tensors: Named) -> int:
    wide = [(at, extent) for at, extent in enumerate(column) if extent != 1]
    for at, extent in wide:
        if extent != wide[0][1]:
            (name, shape), (first, first_shape) = tensors[at], tensors[wide[0][0]]
            raise ArgumentError(
                f"The shapes do not broadcast on axis {axis}: {name} {shape} has extent {extent}, "
                f"and {first} {first_shape} has {wide[0][1]}. They must be equal, or one be 1.",
                axis=axis,
                name=name,
                extent=extent,
                expected=wide[0][1],
            )
    return wide[0][1] if wide else 1


def normalise(inputs: Named, outputs: Named | None, *, merge_axes: bool) -> Normalised:
    """Without `outputs`, there is one of the full shape."""
    full = full_shape([*inputs, *(outputs or ())])
    outputs = outputs or [("output", full)]
    for name, shape in outputs:
        _check_output(name, shape, full)
    tensors = [(name, _padded(shape, len(full))) for name, shape in (*inputs, *outputs)]
    axes = [axis for axis, extent in enumerate(full) if extent != 1]

    def pattern(axis: int) -> object:
        return [shape[axis] == 1 for _, shape in tensors] if merge_axes else axis

    runs = [list(run) for _, run in itertools.groupby(axes, pattern)] or [[]]

    def merged(shape: Shape) -> Shape:
        return tuple(math.prod(shape[axis] for axis in run) for run in runs)

    rank = _SMALL_RECORD if len(runs) <= _SMALL_RECORD else MAX_RANK
    records = tuple(_record(name, _padded(merged(shape), rank)) for name, shape in tensors)
    return Normalised(merged(full), records[: len(inputs)], records[len(inputs) :])


def _check_output(name: str, shape: Shape, full: Shape) -> None:
    for axis, (own, extent) in enumerate(zip(_padded(shape, len(full)), full, strict=True)):
        if own != extent:
            raise ArgumentError(
                f"{name} {shape} has extent {own} on axis {axis}, where the inputs have {extent}. "
                f"An output must have the full shape {full}, or cores would write the same place.",
                axis=axis,
                name=name,
                extent=own,
                expected=extent,
            )


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _record(name: str, shape: Shape) -> Tensor:
    strides = (0 if own == 1 else math.prod(shape[at + 1 :]) for at, own in enumerate(shape))
    return Tensor(name, shape, tuple(strides))
