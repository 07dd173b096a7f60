"""The descriptors that load a tile from GM into UB, expanding it on the way (NDDMA)."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator

import attrs

from catlass_py.broadcast.shapes import Shape
from catlass_py.errors import UnsupportedError

_FIELD_BITS = (("loop_size", 20), ("loop_src_stride", 40), ("loop_dst_stride", 20))


@attrs.frozen(kw_only=True)
class Transfer:
    """The load of one tensor's tile. Slot 0 of a field is the innermost axis; all count elements.

    One pass does `UB[ub_offset + y·loop_dst_stride] = GM[gm_offset + y·loop_src_stride]` for each
    index vector y within `loop_size`.
    """

    offset: int
    """Where the tile starts in the tensor."""
    loop_size: Shape
    loop_src_stride: Shape
    loop_dst_stride: Shape
    loop_lp_size: Shape
    """Padding on the left, which is always zero but must be written."""
    loop_rp_size: Shape
    """The same on the right."""
    outer_size: Shape
    """The axes that have no slot, outermost first. A loop in software walks them."""
    outer_stride: Shape

    def passes(self) -> Iterator[tuple[int, int]]:
        """`(gm_offset, ub_offset)` for each pass of the software loop."""
        for number, index in enumerate(itertools.product(*map(range, self.outer_size))):
            yield self.offset + dot(index, self.outer_stride), number * math.prod(self.loop_size)


def dot(index: Shape, strides: Shape) -> int:
    return sum(map(operator.mul, index, strides))


def describe(offset: int, extents: Shape, strides: Shape, slots: int) -> Transfer:
    """The load of a tile with `extents`, from a tensor that has `strides` on those axes."""
    outer = max(len(extents) - slots, 0)
    spare = slots - len(extents[outer:])
    sizes = extents[outer:][::-1] + (1,) * spare
    return Transfer(
        offset=offset,
        loop_size=sizes,
        loop_src_stride=strides[outer:][::-1] + (0,) * spare,
        loop_dst_stride=tuple(itertools.accumulate(sizes[:-1], operator.mul, initial=1)),
        loop_lp_size=(0,) * slots,
        loop_rp_size=(0,) * slots,
        outer_size=extents[:outer],
        outer_stride=strides[:outer],
    )


def check_fields(transfer: Transfer, name: str) -> None:
    """Refuse a descriptor that the hardware's fields cannot hold."""
    for field, bits in _FIELD_BITS:
        if (value := max(getattr(transfer, field))) >= 2**bits:
            mend = "Split the tensor" if field == "loop_src_stride" else "Use a smaller ub_size"
            raise UnsupportedError(
                f"The load of {name} needs a {field} of {value}, but that field has {bits} bits. "
                f"{mend}.",
                name=name,
                field=field,
                value=value,
            )
