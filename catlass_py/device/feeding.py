"""What the vector cores do for the cube: widen its operands, and scale its products."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from catlass_py._support.integers import ceil_div, round_down, round_up
from catlass_py.device.arch import A2, SUB_BLOCKS, Arch
from catlass_py.device.cube import CubeTile, Operands, resident_size
from catlass_py.device.formats import Format

RESIDENT = "resident accumulator"
_STAGES = 2
_MOST_LANES, _MOST_LANES_TO_INT8 = 32768, 24576
_LANE_STEP = 64  # Of int4, 32 bytes.
# What a lane passes through on its way to the wide type: float16, or float32.
_BITS_BETWEEN = {"int8": 16, "bfloat16": 32}


class Held(NamedTuple):
    """Bytes at the start of each UB that the epilogue cannot have."""

    name: str
    nbytes: int


class Prologue(NamedTuple):
    """The widening of one operand, a tile of L1 at a time."""

    operand: str
    narrow: Format
    wide: Format
    elements: int
    """Of that tile."""

    @property
    def most_lanes(self) -> int:
        """CATLASS's length, unless a vector core's half of the tile is less."""
        most = _MOST_LANES_TO_INT8 if self.wide.is_integer else _MOST_LANES
        return min(most, round_up(ceil_div(self.elements, SUB_BLOCKS), _LANE_STEP))

    def ub_bytes(self, lanes: int) -> int:
        bits = self.narrow.bits + _BITS_BETWEEN.get(self.wide.name, 0) + self.wide.bits
        return _STAGES * lanes * bits // 8

    def held(self, room: int) -> Held:
        """Its buffers, shortened to fit `room` as far as they can be."""
        fitting = round_down(room // self.ub_bytes(1), _LANE_STEP)
        lanes = max(min(self.most_lanes, fitting), _LANE_STEP)
        return Held(f"prologue of {self.operand}, {lanes} lanes in two sets", self.ub_bytes(lanes))


def prologues_of(operands: Operands, tile: CubeTile) -> list[Prologue]:
    sides = (
        ("a", operands.narrow_a, operands.a, tile.m),
        ("b", operands.narrow_b, operands.b, tile.n * operands.b_panels),
    )
    return [
        Prologue(name, narrow, wide, side * tile.l1_k)
        for name, narrow, wide, side in sides
        if narrow
    ]


def ways_to_hold(
    operands: Operands, tile: CubeTile, arch: Arch, acc_in_ub: bool
) -> Iterator[tuple[Held, ...]]:
    """Prologues get at most half of the free UB, and in each further way half as much again."""
    fixed: tuple[Held, ...] = (Held(RESIDENT, resident_size(arch)),) if acc_in_ub else ()
    if operands.scale_depth:
        share = tile.share_bytes(operands)
        fixed = Held("scaled sum", share), Held("two products of a block of K", _STAGES * share)
    prologues, last = prologues_of(operands, tile), None
    room = (arch.ub_size - sum(each.nbytes for each in fixed)) // max(len(prologues), 1)
    while room > 0 or last is None:
        room //= 2
        if (held := (*fixed, *(each.held(room) for each in prologues))) != last:
            yield (last := held)


def workspace_of(operands: Operands, tile: CubeTile, arch: Arch, cores: int) -> int:
    """On A2, what a vector core and the cube hand each other goes through GM, in two stages."""
    if arch.family != A2:
        return 0
    widened = sum(each.wide.nbytes(each.elements) for each in prologues_of(operands, tile))
    product = tile.m * tile.n * operands.b_panels * operands.product_type.itemsize
    return _STAGES * cores * (widened + (product if operands.scale_depth else 0))
