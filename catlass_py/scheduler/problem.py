"""What a scheduler is asked to cover, and the group lists that describe its rows."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TypeAlias

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py._support.limits import MAX_EXTENT, MAX_TILES
from catlass_py._support.validate import one_of, warn_unused, whole_number
from catlass_py.device.arch import Arch, core_count, get_arch
from catlass_py.device.arrays import as_array, is_stand_in
from catlass_py.device.cube import Operands
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import ArgumentError

Shape: TypeAlias = tuple[int, int, int]
_LIST_TYPES = {"count": "count", "cumsum": "cumsum", "0": "cumsum", "1": "count"}


def as_problem_shape(shape: Iterable[int]) -> Shape:
    """`shape` as three plain integers."""
    try:
        m, n, k = shape
    except (TypeError, ValueError):
        raise ArgumentError(f"shape must be (M, N, K), got {shape!r}.", given=shape) from None
    return (
        whole_number("M", m, most=MAX_EXTENT),
        whole_number("N", n, most=MAX_EXTENT),
        whole_number("K", k, most=MAX_EXTENT),
    )


@attrs.frozen
class Problem:
    """What `BlockScheduler.default_params` chooses for.

    `shape` is (M, N, K), with N the width of the output. `operands.a` and `operands.b` are the
    formats of A and B. `groups` holds the rows of each group, or is None for a plain matmul.
    Groups along K and a list of matmuls have `shapes` instead, the (M, N, K) of each. `shape` then
    holds the largest of each extent.
    """

    shape: Shape = attrs.field(converter=as_problem_shape)
    operands: Operands
    arch: Arch
    cores: int
    acc_in_ub: bool = False
    groups: tuple[int, ...] | None = None
    shapes: tuple[Shape, ...] | None = None
    epilogue_room: int = attrs.field(default=32 * 1024, kw_only=True, repr=False)
    """Bytes of UB that a default tile leaves free where block scales take UB by its size."""

    @property
    def is_grouped(self) -> bool:
        """Whether the launch deals the tiles of several matmuls, one after another."""
        return self.groups is not None or self.shapes is not None

    @property
    def group_shapes(self) -> tuple[Shape, ...]:
        """The (M, N, K) of each group; a plain matmul is one group."""
        if self.groups is not None:
            return tuple((rows, *self.shape[1:]) for rows in self.groups)
        return (self.shape,) if self.shapes is None else self.shapes

    @property
    def row_counts(self) -> tuple[int, ...]:
        """The rows of each group."""
        return tuple(m for m, _, _ in self.group_shapes) if self.groups is None else self.groups

    def count_cells(self, base_m: int, base_n: int) -> int:
        """The cells of all groups' grids at that tile size."""
        return sum(ceil_div(m, base_m) * ceil_div(n, base_n) for m, n, _ in self.group_shapes)


def make_problem(
    shape: Iterable[int],
    *,
    dtype: DTypeLike,
    arch: Arch | str,
    cores: int | None = None,
    groups: object = None,
    group_list_type: str | int = "count",
) -> Problem:
    """A problem from a caller's arguments, with one type for A and B or a pair."""
    chip, operands, extents = get_arch(arch), Operands.of_one_type(dtype), as_problem_shape(shape)
    counts = group_counts(() if groups is None else groups, group_list_type, extents[0])
    if groups is None:
        check_unused_list_type(group_list_type)
    return Problem(
        extents,
        operands,
        chip,
        core_count(cores, chip),
        groups=None if groups is None else counts,
    )


def as_list_type(given: object) -> str:
    """`count` or `cumsum`, from that name or from the vendor's number for it."""
    spelled = str(given) if isinstance(given, numbers.Integral) else given
    return _LIST_TYPES[one_of("group_list_type", spelled, _LIST_TYPES)]


def check_unused_list_type(given: object) -> None:
    if as_list_type(given) != "count":
        warn_unused("group_list_type", "there are no groups.")


def group_counts(
    groups: object, group_list_type: object, extent: int, axis: str = "M"
) -> tuple[int, ...]:
    """Each group's share of the axis, from a list of counts or of cumulative sums."""
    cumulative = as_list_type(group_list_type) == "cumsum"
    entries = _group_entries(groups)
    counts = entries
    if cumulative:
        counts = [end - start for start, end in zip([0, *entries], entries, strict=False)]
    if min(counts, default=0) < 0:
        index = next(index for index, count in enumerate(counts) if count < 0)
        rule = "a count of rows cannot be negative"
        if cumulative:
            rule = f"cumulative sums cannot fall below {entries[index - 1] if index else 0}"
        raise ArgumentError(
            f"groups[{index}] is {entries[index]}, but {rule}.", index=index, given=entries[index]
        )
    total = sum(counts)
    if total > extent:
        could_be_sums = not cumulative and entries == sorted(entries) and entries[-1] <= extent
        mend = ' For cumulative sums, pass group_list_type="cumsum".' if could_be_sums else ""
        raise ArgumentError(
            f"The groups hold {total} rows, but {axis} is {extent}.{mend}",
            total=total,
            **{axis.lower(): extent},
        )
    return tuple(counts)


def _group_entries(groups: object) -> list[int]:
    if is_stand_in(groups):
        raise ArgumentError("A schedule depends on the values of groups, so a plan needs them too.")
    if isinstance(groups, list | tuple | range):
        whole_number("The number of groups", len(groups), most=MAX_TILES)
        if (kinds := set(map(type, groups))) == {int}:
            return list(groups)
        if bool in kinds:
            raise ArgumentError("groups must hold whole numbers, got bool.")
    array = as_array(groups, "groups")
    if array.ndim != 1:
        raise ArgumentError(
            f"groups must be a flat list with one entry a group, got shape {array.shape}."
        )
    whole_number("The number of groups", array.size, most=MAX_TILES)
    if array.size and not np.issubdtype(array.dtype, np.integer):
        raise ArgumentError(f"groups must hold whole numbers, got {array.dtype}.")
    entries: list[int] = array.tolist()
    return entries
