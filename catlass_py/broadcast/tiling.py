"""plan_tiling: how an element-wise operator splits over UB buffers and vector cores."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from catlass_py._support.integers import ceil_div, round_down, round_up
from catlass_py._support.limits import MAX_CORES
from catlass_py._support.text import counted
from catlass_py._support.validate import flag, whole_number
from catlass_py.broadcast import report
from catlass_py.broadcast.profiles import ASCENDC, Profile, as_profile, unknown_among
from catlass_py.broadcast.shapes import Shape, Shapes, Tensor, named_shapes, normalise
from catlass_py.broadcast.transfers import Transfer, check_fields, describe, dot
from catlass_py.device.arch import KIB, MIB
from catlass_py.device.formats import as_format
from catlass_py.errors import ArgumentError, BudgetError, Finding

EFFICIENT_BUFFER_BYTES = 48 * KIB
_SYSTEM_WORKSPACE = 16 * MIB
_LONGEST_STORE = 2 * MIB
_CONTEXT = ("shape", "split_axis", "ub_size", "cores", "live_buffers", "core_use", "buffer_fill")


class Tile(NamedTuple):
    """One tile, on the padded axes. In an output it is `size` elements in a row from `offset`."""

    number: int
    origin: Shape
    extents: Shape
    """From the split axis on."""
    offset: int
    size: int


@attrs.frozen(kw_only=True, repr=False)
class Tiling:
    """The tiling record of an operator, from `plan_tiling`. Print it to read it."""

    shape: Shape
    """The iteration shape: squeezed, merged if asked, and not yet padded."""
    inputs: tuple[Tensor, ...]
    """The `name`, padded `shape` and `strides` of each input."""
    outputs: tuple[Tensor, ...]
    profile: Profile
    ub_size: int
    cores: int
    live_buffers: int
    per_buf_bytes: int
    per_buf_elems: int
    split_axis: int
    """The axis of `shape` that tiles cut. They hold all of each later axis."""
    ub_factor: int
    """A full tile's length on the split axis."""
    workspace_size: int
    """The bytes of GM scratch to declare."""
    schedule_mode: int
    """1 for a kernel with a barrier across all cores, else 0."""

    @property
    def padded_shape(self) -> Shape:
        """`shape` as the kernel gets it, with leading 1s up to `tiling_key` axes."""
        return self.outputs[0].shape

    @property
    def tiling_key(self) -> int:
        """The number of axes in the record: 4 or 8."""
        return len(self.padded_shape)

    @property
    def padded_split_axis(self) -> int:
        """The split axis as the record stores it."""
        return self.split_axis + self.tiling_key - len(self.shape)

    @property
    def ub_outer(self) -> int:
        """The tiles along the split axis."""
        return ceil_div(self.shape[self.split_axis], self.ub_factor) if self.ub_factor else 0

    @property
    def ub_tail(self) -> int:
        """The length of the last tile along the split axis."""
        return (self.shape[self.split_axis] - 1) % self.ub_factor + 1 if self.ub_factor else 0

    @property
    def total_tiles(self) -> int:
        """The number of tiles; 0 for empty tensors."""
        return self.ub_outer * math.prod(self.shape[: self.split_axis])

    @property
    def used_core_num(self) -> int:
        """The cores that get a tile."""
        return min(self.total_tiles, self.cores)

    @property
    def block_dim(self) -> int:
        """The cores to launch. An idle plan still launches one."""
        return max(self.used_core_num, 1)

    @property
    def main_tiles(self) -> int:
        """The tiles of each of the first `main_core_num` cores. The others have one fewer."""
        return ceil_div(self.total_tiles, self.block_dim)

    @property
    def main_core_num(self) -> int:
        """The cores that have `main_tiles` tiles."""
        return self.total_tiles - (self.main_tiles - 1) * self.used_core_num

    @property
    def core_use(self) -> float:
        """The share of the cores that get a tile."""
        return self.used_core_num / self.cores

    @property
    def buffer_fill(self) -> float:
        """The share of a buffer that a full tile takes."""
        return self.ub_factor * math.prod(self.shape[self.split_axis + 1 :]) / self.per_buf_elems

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What would cost speed on a device, or might not run there."""
        found = []
        if self.total_tiles and self.per_buf_bytes < EFFICIENT_BUFFER_BYTES:
            message = (
                f"A buffer has {self.per_buf_bytes} bytes. Under {EFFICIENT_BUFFER_BYTES // KIB} "
                "KiB, transfers lose speed: keep fewer values live."
            )
            found.append(Finding("warning", "small-buffer", message))
        if self.buffer_fill * self.per_buf_bytes > _LONGEST_STORE:
            message = f"A store moves at most about {_LONGEST_STORE // MIB} MiB; a tile has more."
            found.append(Finding("warning", "long-store", message))
        if 0 < self.used_core_num < self.cores:
            idle = self.cores - self.used_core_num
            message = f"{idle} of {self.cores} cores get no tile: tiles never shrink to fill cores."
            found.append(Finding("note", "idle-cores", message))
        return tuple(found)

    @property
    def unknown(self) -> tuple[str, ...]:
        """The profile's unknown predicates that this tiling relies on."""
        relied_on = {"align_granularity", "compute_precision", "buffer_model"}
        if self.total_tiles and self.split_axis < len(self.shape) - 1:
            relied_on.add("transfer_max_dims")
        if self.total_tiles and any(each.shape != self.padded_shape for each in self.inputs):
            relied_on.add("broadcast_in_transfer")
        return unknown_among(self.profile, relied_on)

    def tile(self, number: int) -> Tile:
        """The tile of that number, with its `origin`, `extents`, `offset` and `size`."""
        rest, segment = divmod(_index("tile", number, self.total_tiles), self.ub_outer)
        axis, shape = self.padded_split_axis, self.padded_shape
        origin = [0] * len(shape)
        origin[axis] = segment * self.ub_factor
        for outer in reversed(range(axis)):
            rest, origin[outer] = divmod(rest, shape[outer])
        length = self.ub_tail if segment == self.ub_outer - 1 else self.ub_factor
        extents = length, *shape[axis + 1 :]
        offset = dot(tuple(origin), self.outputs[0].strides)
        return Tile(number, tuple(origin), extents, offset, math.prod(extents))

    def tiles(self, core: int) -> Iterator[Tile]:
        """The tiles of one core, in order."""
        if _index("core", core, self.cores) >= self.used_core_num:
            return iter(())
        start, stop = (
            each * (self.main_tiles - 1) + min(each, self.main_core_num)
            for each in (core, core + 1)
        )
        return map(self.tile, range(start, stop))

    def transfer(self, tensor: Tensor, tile: Tile) -> Transfer:
        """The descriptor that loads one of `inputs` for a tile.

        If the profile's loads cannot broadcast, it moves only the tensor's own elements.
        """
        extents, strides = tile.extents, tensor.strides[self.padded_split_axis :]
        if not self.profile.assumed("broadcast_in_transfer"):
            extents = own_extents(tensor, tile)
        slots = min(self.tiling_key, self.profile.assumed("transfer_max_dims"))
        return describe(dot(tile.origin, tensor.strides), extents, strides, slots)

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing shows, as data for JSON."""
        return {
            **{name: getattr(self, name) for name in (*_CONTEXT, *report.FIGURES)},
            "inputs": [{**each._asdict(), "transfers": self._loads(each)} for each in self.inputs],
            "outputs": [each._asdict() for each in self.outputs],
            "profile": self.profile.name,
            "findings": [attrs.asdict(each) for each in self.findings],
            "unknown": list(self.unknown),
        }

    def _loads(self, tensor: Tensor) -> dict[str, dict[str, Any]]:
        """The load of an input for the first tile, and for the first tail if that is shorter."""
        tiles = {"main": 0} if self.total_tiles else {}
        if self.ub_tail != self.ub_factor:
            tiles["tail"] = self.ub_outer - 1
        return {
            kind: attrs.asdict(self.transfer(tensor, self.tile(number)))
            for kind, number in tiles.items()
        }

    def __str__(self) -> str:
        return report.tiling_text(self.to_dict(), self.profile)

    def __repr__(self) -> str:
        tiles, cores = counted(self.total_tiles, "tile"), counted(self.used_core_num, "core")
        return f"<Tiling of {self.shape}: {tiles} on {cores}>"


def own_extents(tensor: Tensor, tile: Tile) -> Shape:
    """The extents of a tensor's part of a tile, before it is expanded."""
    return tuple(map(min, tile.extents, tensor.shape[-len(tile.extents) :]))


def _index(what: str, given: int, count: int) -> int:
    if whole_number(what, given) >= count:
        raise ArgumentError(f"There is no {what} {given}: the tiling has {counted(count, what)}.")
    return int(given)


def plan_tiling(
    shapes: Shapes,
    *,
    live_buffers: int,
    ub_size: int,
    cores: int,
    merge_axes: bool = False,
    outputs: Shapes | None = None,
    profile: Profile | str = ASCENDC,
    workspace: int = 0,
    sync_all: bool = False,
) -> Tiling:
    """Split an element-wise operator into tiles that fit UB, and deal them evenly to the cores.

    Args:
        shapes: The shape of each input, as a list or by name.
        live_buffers: P, the most UB buffers that the operator holds at once.
        ub_size: The bytes of UB that those share.
        cores: The number of vector cores.
        merge_axes: Join neighbouring axes on which the same tensors broadcast.
        outputs: The shape of each output; by default there is one, of the full shape.
        profile: What the kernel language can do: a `Profile`, `"AscendC"` or `"DSL"`.
        workspace: The bytes of GM scratch that the kernel needs for itself.
        sync_all: Whether the kernel has a barrier across all cores.

    Raises:
        ArgumentError: The shapes do not broadcast, an output is too small, or a count is under 1.
        UnsupportedError: The rank is over 8, or a descriptor's field overflows.
        BudgetError: UB is too small for that many buffers.
    """
    profile = as_profile(profile)
    live_buffers = whole_number("live_buffers", live_buffers, least=1)
    ub_size = whole_number("ub_size", ub_size, least=1)
    cores = whole_number("cores", cores, least=1, most=MAX_CORES)
    workspace = whole_number("workspace", workspace)
    if not (inputs := named_shapes(shapes, "input")):
        raise ArgumentError("shapes is empty. Give the shape of each input, as in [(4, 8), (8,)].")
    given_outputs = None if outputs is None else named_shapes(outputs, "output")
    normalised = normalise(inputs, given_outputs, merge_axes=flag("merge_axes", merge_axes))
    per_buf_bytes, per_buf_elems = _buffer_size(ub_size, live_buffers, profile)
    split_axis, ub_factor = split(normalised.shape, per_buf_elems)
    tiling = Tiling(
        **normalised._asdict(),
        profile=profile,
        ub_size=ub_size,
        cores=cores,
        live_buffers=live_buffers,
        per_buf_bytes=per_buf_bytes,
        per_buf_elems=per_buf_elems,
        split_axis=split_axis,
        ub_factor=ub_factor,
        workspace_size=workspace and workspace + _SYSTEM_WORKSPACE,
        schedule_mode=int(flag("sync_all", sync_all)),
    )
    for tensor in tiling.inputs if tiling.total_tiles else ():
        check_fields(tiling.transfer(tensor, tiling.tile(0)), tensor.name)
    return tiling


def _buffer_size(ub_size: int, live_buffers: int, profile: Profile) -> tuple[int, int]:
    """In bytes and in elements."""
    alignment = profile.assumed("align_granularity")
    width = as_format(profile.assumed("compute_precision")).dtype.itemsize
    nbytes = round_down(ub_size // live_buffers, alignment)
    if nbytes < width:
        needed = live_buffers * round_up(width, alignment)
        raise BudgetError(
            f"UB is too small: {counted(live_buffers, 'live buffer')} would take at least {needed} "
            f"bytes, and ub_size is {ub_size}. Use a larger UB or fewer buffers.",
            memory="UB",
            needed=needed,
            available=ub_size,
        )
    return nbytes, nbytes // width


def split(shape: Shape, capacity: int) -> tuple[int, int]:
    """The axis to cut for pieces of at most `capacity` elements, and a piece's length on it."""
    if 0 in shape:
        return 0, 0
    axis, inner = len(shape) - 1, 1
    while axis and inner * shape[axis] <= capacity:
        axis, inner = axis - 1, inner * shape[axis]
    return axis, min(shape[axis], capacity // inner)
