"""The bytes of a rectangle of a matrix in any layout, read and written through strided views."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device.casts import pack, unpack
from catlass_py.device.formats import Array
from catlass_py.device.regions import Region
from catlass_py.tla.machine.memory import Memory

Pair = tuple[int, int]


class Axis(NamedTuple):
    """Elements lie `step` apart, in blocks of `inner` that lie `jump` apart; 0 means no blocks."""

    step: int
    inner: int = 0
    jump: int = 0

    def offset(self, index: int) -> int:
        step, inner, jump = self
        return index % inner * step + index // inner * jump if inner else index * step


class Tile(NamedTuple):
    """A matrix's values as unsigned bit patterns, and those of them that were never written."""

    bits: Array
    unset: Array | None


class _Piece(NamedTuple):
    """A part that one view covers, with the axes (row blocks, rows, column blocks, columns)."""

    place: tuple[slice, slice]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Form(NamedTuple):
    pieces: tuple[_Piece, ...]
    regions: tuple[Region, ...]
    stop: int


def _runs(axis: Axis, first: int, count: int) -> Iterator[tuple[slice, Pair, int]]:
    """Cut an axis into a ragged start, whole blocks and a ragged end."""
    done = 0
    while done < count:
        left, index = count - done, first + done
        if not axis.inner:
            shape = (1, left)
        elif index % axis.inner or left < axis.inner:
            shape = (1, min(left, axis.inner - index % axis.inner))
        else:
            shape = (left // axis.inner, axis.inner)
        yield slice(done, done + shape[0] * shape[1]), shape, axis.offset(index)
        done += shape[0] * shape[1]


def _regions(piece: _Piece, itemsize: int) -> list[Region]:
    length = itemsize
    outer: list[Pair] = []
    for stride, count in sorted(zip(piece.strides, piece.shape, strict=True)):
        if count == 1 or stride == 0:
            continue
        if not outer and stride <= length:
            length += (count - 1) * stride
        elif outer and stride == outer[-1][0] * outer[-1][1]:
            outer[-1] = (outer[-1][0], outer[-1][1] * count)
        else:
            outer.append((stride, count))
    pitch, rows = outer[0] if outer else (0, 1)
    starts = [piece.offset]
    for stride, count in outer[1:]:
        starts = [start + stride * i for i in range(count) for start in starts]
    return [Region.strided(start, length, rows, pitch) for start in starts]


@functools.lru_cache(maxsize=4096)
def _form(axes: tuple[Axis, Axis], phase: Pair, shape: Pair, itemsize: int) -> _Form:
    strides = tuple(stride * itemsize for axis in axes for stride in (axis.jump, axis.step))
    pieces = tuple(
        _Piece((rows, cols), (*tall, *wide), strides, (down + across) * itemsize)
        for rows, tall, down in _runs(axes[0], phase[0], shape[0])
        for cols, wide, across in _runs(axes[1], phase[1], shape[1])
    )
    regions = tuple(region for piece in pieces for region in _regions(piece, itemsize))
    return _Form(pieces, regions, max((region.stop for region in regions), default=0))


def _in_bytes(axis: Axis, packed: bool) -> Axis:
    """An axis of 4-bit elements, as one of bytes."""
    if packed:
        return Axis(1, axis.inner // 2, axis.jump // 2) if axis.inner > 2 else Axis(1)
    return Axis(ceil_div(axis.step, 2), axis.inner, axis.jump // 2)


class Patch:
    """`shape` elements of `bits` bits from position `corner` of the matrix at `address`."""

    __slots__ = ("_base", "_form", "_nibbles", "_shape", "_type", "memory", "start", "stop")

    def __init__(
        self,
        memory: Memory,
        address: int,
        axes: tuple[Axis, Axis],
        corner: Pair,
        shape: Pair,
        bits: int,
    ) -> None:
        self._nibbles: tuple[int, slice] | None = None
        if bits == 4:
            along = int(axes[1].step == 1)
            odd = corner[along] % 2
            self._nibbles = (along, slice(odd, odd + shape[along]))
            axes = (_in_bytes(axes[0], not along), _in_bytes(axes[1], bool(along)))
            corner = _replace(corner, along, corner[along] // 2)
            shape = _replace(shape, along, ceil_div(odd + shape[along], 2))
        itemsize = max(bits // 8, 1)
        rows, cols = axes
        phase = (rows.inner and corner[0] % rows.inner, cols.inner and corner[1] % cols.inner)
        skipped = rows.offset(corner[0] - phase[0]) + cols.offset(corner[1] - phase[1])
        self.memory = memory
        self._base = address + skipped * itemsize
        self._shape = shape
        self._type = f"u{itemsize}"
        self._form = _form(axes, phase, shape, itemsize)
        self.start = self._base + (rows.offset(phase[0]) + cols.offset(phase[1])) * itemsize
        self.stop = self._base + self._form.stop

    @property
    def regions(self) -> list[Region]:
        return [Region(self._base + r[0], r[1], r[2], r[3]) for r in self._form.regions]

    def read(self) -> Tile:
        bits, unset = self._gather(self.memory.raw), None
        if self.memory.has_unset(self.start, self.stop):
            unset = self._gather(self.memory.unset) != 0
        return Tile(bits, unset if unset is not None and unset.any() else None)

    def write(self, tile: Tile) -> None:
        memory = self.memory
        memory.prepare_write()
        self._scatter(memory.raw, tile.bits)
        if tile.unset is not None:
            ones = np.iinfo(self._type).max >> (4 if self._nibbles else 0)
            self._scatter(memory.unset_plane(), tile.unset * np.dtype(self._type).type(ones))
        elif memory.has_unset(self.start, self.stop):
            for piece in self._form.pieces:
                self._view(memory.unset, piece)[...] = 0

    def changes(self, tile: Tile) -> Array:
        """The addresses of the elements that writing `tile` would alter."""
        stored, found = self._stored(tile.bits), []
        for piece in self._form.pieces:
            differs = self._view(self.memory.raw, piece) != stored[piece.place].reshape(piece.shape)
            found.append(np.argwhere(differs) @ piece.strides + self._base + piece.offset)
        return np.concatenate(found)

    def _view(self, plane: Any, piece: _Piece) -> Array:
        return np.ndarray(piece.shape, self._type, plane, self._base + piece.offset, piece.strides)

    def _gather(self, plane: Any) -> Array:
        out = np.empty(self._shape, self._type)
        for piece in self._form.pieces:
            # Splitting axes never copies, so this writes into `out`.
            out[piece.place].reshape(piece.shape)[...] = self._view(plane, piece)
        if self._nibbles is None:
            return out
        along, kept = self._nibbles
        return unpack(out)[:, kept] if along else unpack(out.T)[:, kept].T

    def _scatter(self, plane: Any, values: Array) -> None:
        stored = self._stored(values)
        for piece in self._form.pieces:
            self._view(plane, piece)[...] = stored[piece.place].reshape(piece.shape)

    def _stored(self, values: Array) -> Array:
        if self._nibbles is None:
            return values
        along, kept = self._nibbles
        codes = np.pad(values if along else values.T, ((0, 0), (kept.start, kept.stop % 2)))
        return pack(codes) if along else pack(codes).T


def _replace(pair: Pair, axis: int, value: int) -> Pair:
    return (pair[0], value) if axis else (value, pair[1])
