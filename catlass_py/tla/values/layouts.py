"""Shapes, strides and the layouts that map a logical index to an element's place."""

from __future__ import annotations

import enum
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from catlass_py._support.integers import ceil_div as cd
from catlass_py._support.integers import round_up as up
from catlass_py._support.validate import unknown_name
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL
from catlass_py.device.fractals import nz_layout, zn_layout
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.patches import Axis
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.numeric import Float8E8M0, Int32, Integer, Numeric, as_type, make

Tree: TypeAlias = tuple[Any, ...]
"""Whole numbers, or pairs of them for the axes of a blocked layout."""


class RuntimeInt(int):
    """An extent, stride or coordinate that upstream would know only at run time."""

    __slots__ = ()


class LayoutTag(str, enum.Enum):
    """How a matrix lies in memory."""

    RowMajor = "RowMajor"
    ColumnMajor = "ColumnMajor"
    zN = "zN"
    nZ = "nZ"
    L0Clayout = "L0Clayout"
    zNUnAlign = "zNUnAlign"
    zZMxScale = "zZMxScale"
    nNMxScale = "nNMxScale"
    RowMajorMxScaleA = "RowMajorMxScaleA"
    ColMajorMxScaleA = "ColMajorMxScaleA"
    RowMajorMxScaleB = "RowMajorMxScaleB"
    ColMajorMxScaleB = "ColMajorMxScaleB"

    def __str__(self) -> str:
        return self.name


FLAT_TAGS = (LayoutTag.RowMajor, LayoutTag.ColumnMajor)
SCALE_TAGS = tuple(tag for tag in LayoutTag if "MxScale" in tag)
_TAGS = {tag.lower(): tag for tag in LayoutTag}

# Shape and stride of r rows and n columns, with c elements to 32 bytes.
_BLOCKED: dict[LayoutTag, Callable[[int, int, int], tuple[Tree, Tree]]] = {
    LayoutTag.zN: zn_layout,
    LayoutTag.nZ: nz_layout,
    LayoutTag.L0Clayout: lambda r, n, c: zn_layout(r, n, FRACTAL),
    LayoutTag.zNUnAlign: lambda r, n, c: (((r, 1), (c, cd(n, c))), ((c, r * c), (1, r * c))),
    LayoutTag.zZMxScale: lambda r, n, c: (
        ((16, cd(r, 16)), (2, cd(n, 2))),
        ((2, 16 * up(n, 2)), (1, 32)),
    ),
    LayoutTag.nNMxScale: lambda r, n, c: (
        ((2, cd(r, 2)), (16, cd(n, 16))),
        ((1, 32), (2, 16 * up(r, 2))),
    ),
    LayoutTag.RowMajorMxScaleA: lambda r, n, c: (((1, r), (2, cd(n, 2))), ((0, up(n, 2)), (1, 2))),
    LayoutTag.ColMajorMxScaleA: lambda r, n, c: (((1, r), (2, cd(n, 2))), ((0, 2), (1, 2 * r))),
    LayoutTag.RowMajorMxScaleB: lambda r, n, c: (((2, cd(r, 2)), (1, n)), ((1, 2 * n), (0, 2))),
    LayoutTag.ColMajorMxScaleB: lambda r, n, c: (((2, cd(r, 2)), (1, n)), ((1, 2), (0, up(r, 2)))),
}


class Layout(NamedTuple):
    """A physical shape and stride, with the logical extent that holds data."""

    tag: LayoutTag
    shape: Tree
    stride: Tree
    origin_shape: Tree
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, tag: LayoutTag, shape: Tree, stride: Tree, origin_shape: Tree) -> Layout:
        axes = [_axis(extent, step) for extent, step in zip(shape, stride, strict=True)]
        if tag is LayoutTag.zNUnAlign:
            axes[0] = Axis(int(stride[0][0]))
        return cls(tag, shape, stride, origin_shape, tuple(axes))


def _axis(extent: Any, stride: Any) -> Axis:
    if not isinstance(extent, tuple):
        return Axis(int(stride))
    inner, (step, jump) = int(extent[0]), map(int, stride)
    if inner <= 1:
        return Axis(jump)
    return Axis(step) if jump == inner * step else Axis(step, inner, jump)


def as_tag(tag: Any) -> LayoutTag:
    if tag is None:
        return LayoutTag.RowMajor
    if isinstance(tag, LayoutTag):
        return tag
    spelling = str(tag).lower().replace("_", "")
    if spelling not in _TAGS:
        raise unknown_name("layout tag", tag, [known.name for known in LayoutTag])
    return _TAGS[spelling]


def block_elements(kind: type[Numeric]) -> int:
    """Elements in 32 bytes."""
    return BLOCK_BYTES * 8 // kind.format.bits


def as_index(value: Any) -> int:
    """A whole number as an int, or as a `RuntimeInt` if it is a run-time value."""
    if type(value) is int:
        return value
    if isinstance(value, Integer):
        return RuntimeInt(value.value) if value.level else int(value.value)
    if type(value) is RuntimeInt:
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    raise TlaCoreAPIError(f"Expected a whole number or an integer Numeric, got {value!r}.")


def as_tree(value: Any) -> Tree:
    if type(value) is IndexTree:
        return value
    parts = value if isinstance(value, tuple | list) else (value,)
    return tuple(as_tree(p) if isinstance(p, tuple | list) else as_index(p) for p in parts)


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    if not isinstance(trees[0], tuple):
        return function(*trees)
    return tuple(map_leaves(function, *parts) for parts in zip(*trees, strict=True))


def exposed(tree: Tree) -> Tree:
    """What a kernel reads: Python ints for constants and Int32 for run-time values."""
    return tuple(
        [
            exposed(part)
            if isinstance(part, tuple)
            else (make(Int32, int(part)) if type(part) is RuntimeInt else part)
            for part in tree
        ]
    )


def is_nested(tree: Tree) -> bool:
    return any(isinstance(part, tuple) for part in tree)


def flattened(shape: Tree) -> Tree:
    """The logical extents of a physical shape."""

    def product(part: Tree) -> int:
        return (RuntimeInt if RuntimeInt in map(type, part) else int)(math.prod(part))

    return tuple(product(part) if isinstance(part, tuple) else part for part in shape)


def _trees(tag: LayoutTag, extents: Tree, block: int, pitch_unit: int) -> tuple[Tree, Tree]:
    if tag in _BLOCKED:
        return _BLOCKED[tag](extents[0], extents[1], block)
    inside_out = list(extents if tag is LayoutTag.ColumnMajor else reversed(extents))
    inside_out[0] = up(inside_out[0], pitch_unit)
    strides = tuple(math.prod(inside_out[:axis]) for axis in range(len(extents)))
    return extents, strides if tag is LayoutTag.ColumnMajor else strides[::-1]


def tagged_layout(tag: LayoutTag, kind: type[Numeric], padded: bool, *extents: int) -> Layout:
    """The compact layout of a logical shape. `padded` rounds a flat pitch up to 32 bytes."""
    return _tagged_layout(tag, block_elements(kind), padded, *extents)


@functools.lru_cache(maxsize=4096, typed=True)
def _tagged_layout(tag: LayoutTag, block: int, padded: bool, *extents: int) -> Layout:
    if tag in _BLOCKED and len(extents) != 2:
        raise TlaCoreAPIError(f"A {tag} layout has two logical extents, got {extents}.")
    unit = block if padded else 1
    trees = _trees(tag, tuple(map(int, extents)), block, unit)
    # A leaf is a run-time value if it changes when the run-time extents do.
    moved = tuple(e + 1024 if type(e) is RuntimeInt else e for e in extents)
    shape, stride = map_leaves(
        lambda leaf, other: leaf if leaf == other else RuntimeInt(leaf),
        trees,
        _trees(tag, moved, block, unit),
    )
    return Layout.of(tag, shape, stride, extents)


class IndexTree(tuple[Any, ...]):
    """A shape, a coordinate or a stride."""

    __slots__ = ()


def _index_tree(components: tuple[Any, ...]) -> IndexTree:
    leaves = []
    for part in components:
        if type(part) is int:
            leaves.append(part)
        elif isinstance(part, tuple | list):
            tree = as_tree(components)
            return IndexTree(tree[0] if len(tree) == 1 else tree)
        else:
            leaves.append(as_index(part))
    if not leaves:
        raise TlaCoreAPIError("A shape, a coordinate or a stride needs at least one component.")
    return IndexTree(leaves)


def make_shape(*components: Any) -> IndexTree:
    """A shape: an extent for each axis, or a pair for each axis of a blocked layout."""
    return _index_tree(components)


def make_coord(*components: Any) -> IndexTree:
    """A coordinate, with one component for each axis."""
    return _index_tree(components)


def make_stride(*components: Any) -> IndexTree:
    """Strides in elements, nested as the shape is."""
    return _index_tree(components)


def make_layout(
    shape: Any, stride: Any, *, origin_shape: Any = None, layoutTag: Any = None
) -> Layout:
    """A layout with the given strides. `origin_shape` defaults to the whole shape."""
    tag, shape, stride = as_tag(layoutTag), as_tree(shape), as_tree(stride)
    form = [len(part) if isinstance(part, tuple) else 0 for part in shape]
    if form != [len(part) if isinstance(part, tuple) else 0 for part in stride]:
        raise TlaCoreAPIError(f"The stride {stride} must be nested as the shape {shape} is.")
    if any(form) if tag in FLAT_TAGS else form != [2, 2]:
        needs = "a flat shape" if tag in FLAT_TAGS else "a shape ((m0, m1), (n0, n1))"
        raise TlaCoreAPIError(
            f"A {tag} layout needs {needs}, got {shape}. "
            "make_layout_with_tag works it out from the logical shape."
        )
    origin = flattened(shape if origin_shape is None else as_tree(origin_shape))
    if len(origin) != len(shape):
        raise TlaCoreAPIError(f"origin_shape {origin} must have the rank of the shape {shape}.")
    return Layout.of(tag, shape, stride, origin)


def make_layout_with_tag(shape: Any, dtype: Any, layoutTag: Any = None) -> Layout:
    """The on-chip layout of a logical shape (rows, columns)."""
    tag, kind, extents = as_tag(layoutTag), as_type(dtype), as_tree(shape)
    if is_nested(extents):
        raise TlaCoreAPIError(f"make_layout_with_tag takes (rows, columns), got {extents}.")
    if tag in SCALE_TAGS[2:]:
        doubt(f"{tag} describes GM; on the chip use zZMxScale or nNMxScale.")
    elif tag in SCALE_TAGS and kind is not Float8E8M0:
        doubt(f"A {tag} layout holds Float8E8M0, got {kind.__name__}.")
    return tagged_layout(tag, kind, True, *extents)
