"""Faults of the cube: a slice of K dropped or counted twice, and operands read wrongly."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py.device.formats import FLOAT64, Array
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.scheduler.schedule import K_OFFSET, K_SIZE
from catlass_py.testing.diagnosis.cube import MISREADINGS, Places, dot, picked
from catlass_py.testing.diagnosis.replay import Fault, Replay
from catlass_py.testing.diagnosis.suspicion import Suspicion
from catlass_py.testing.intervals import Interval

_FRACTAL = 16
_MOST_CUTS = 64


class _CubeFault(Fault):
    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        if form.source != ACCUMULATOR:
            return None
        own = Places(places.item, *replay.address(form, places)[1:])
        return self.sums(replay, own, _group(replay, own)).rounded(form.dtype)

    def sums(self, replay: Replay, places: Places, group: int) -> Interval:
        raise NotImplementedError


def _group(replay: Replay, places: Places) -> int:
    return int(replay.cube.group_of[places.rows.flat[0]])


@attrs.frozen
class KSlice(_CubeFault):
    cause = "k_slice"
    start: int
    stop: int
    sign: int

    def sums(self, replay: Replay, places: Places, group: int) -> Interval:
        (a, b), ks = replay.cube.factors(places.item), slice(self.start, self.stop)
        part = dot(*picked(a[:, ks], b[group, ks], places), places)
        return replay.cube.at(places, self.sign * part)

    def __str__(self) -> str:
        fate = "dropped" if self.sign < 0 else "counted twice"
        return f"The slice {self.start}:{self.stop} of K was {fate}."


def k_slices(suspicion: Suspicion) -> Iterator[Fault]:
    replay, schedule = suspicion.replay, suspicion.grid.schedule
    a, b = replay.cube.factors(suspicion.patch.item)
    depth, tile = a.shape[1], schedule.cube_tile
    step = max(_FRACTAL, 2 ** (depth // _MOST_CUTS).bit_length() // 2)
    pieces = np.unique(schedule.table[:, [K_OFFSET, K_SIZE]], axis=0).cumsum(1).tolist()
    slices = {(start, min(stop, depth)) for start, stop in pieces}
    for size in {tile.l1_k, tile.l0_k, step, 2 * step, 4 * step, 8 * step}:
        for first, last in [(0, depth), *pieces]:
            last = min(last, depth)
            slices |= {(at, min(at + size, last)) for at in range(first, last, size)}
    cuts = {end for ends in slices for end in ends} | {depth - depth % _FRACTAL, depth - 1}
    slices |= {ends for cut in cuts for ends in ((0, cut), (cut, depth))}
    table = np.array([(*x, sign) for x in sorted(slices) if 0 <= x[0] < x[1] for sign in (-1, 1)])
    if len(table) and suspicion.is_constant:  # Without any of K, zeros are just zeros.
        table = table[table[:, 1] - table[:, 0] < depth]
    running: dict[int | None, Array] = {}

    def guesses(form: Read, places: Places, numbers: Array) -> Interval:
        own = Places(places.item, *replay.address(form, places)[1:])
        if form.map.half not in running:
            left, right = picked(a, b[_group(replay, own)], own)
            terms = left.T * right
            running[form.map.half] = np.pad(terms, ((1, 0), (0, 0))).cumsum(0, FLOAT64)
        sums, (starts, stops, signs) = running[form.map.half], table[numbers].T
        return replay.cube.at(own, signs[:, None] * (sums[stops] - sums[starts])).rounded(
            form.dtype
        )

    for number in suspicion.screen(ACCUMULATOR, len(table), guesses):
        yield KSlice(*table[number].tolist())


@attrs.frozen
class OperandLayout(_CubeFault):
    cause = "layout"
    names: str
    misreading: str

    def sums(self, replay: Replay, places: Places, group: int) -> Interval:
        cube = replay.cube
        a, b = (
            cube.misread(side, self.misreading, places.item) if name in self.names else own
            for side, (name, own) in enumerate(zip("AB", cube.factors(places.item), strict=True))
        )
        return cube.product(*picked(a, b[group], places), places)

    def __str__(self) -> str:
        return f"{'Each of A and B' if self.names == 'AB' else self.names} {self.misreading}."


def operand_layouts(suspicion: Suspicion) -> Iterator[Fault]:
    for names in ("A", "B", "AB"):
        yield from (OperandLayout(names, each) for each in MISREADINGS)


@attrs.frozen
class OperandOffset(_CubeFault):
    """A is read so much further along K, or B is that of another group or item."""

    cause = "input_offset"
    rank = 2
    along_k: int = 0
    matrix: int | None = None

    def sums(self, replay: Replay, places: Places, group: int) -> Interval:
        cube = replay.cube
        a, b = cube.factors(places.item)
        if self.matrix is not None:
            b, group = (b, self.matrix) if len(b) > 1 else (cube.factors(self.matrix)[1], 0)
        left, right = picked(a, b[group], places)
        return cube.product(np.roll(left, -self.along_k, 1), right, places)

    def __str__(self) -> str:
        if self.matrix is not None:
            return f"B was read from its matrix {self.matrix}."
        return f"A and B are out of step along K: A is {self.along_k} ahead of B."


def operand_offsets(suspicion: Suspicion) -> Iterator[Fault]:
    cube, tile = suspicion.replay.cube, suspicion.grid.schedule.cube_tile
    a, b = cube.factors(suspicion.patch.item)
    if cube.plan.depths is None and cube.operands.b.ndim > 2:
        count = min(max(len(b), len(cube.indices)), _MOST_CUTS)
        yield from (OperandOffset(matrix=matrix) for matrix in range(count))
    for step in sorted({1, _FRACTAL, 2 * _FRACTAL, tile.l0_k, tile.l1_k}):
        if step < a.shape[1]:
            yield from (OperandOffset(sign * step) for sign in (1, -1))
