"""Faults of the cube: a slice of K dropped or counted twice, and operands read wrongly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import attrs
import numpy as np

from catlass_py.blocks.call.operands import Pair
from catlass_py.device.formats import FLOAT64, Array
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.scheduler.schedule import K_OFFSET, K_SIZE
from catlass_py.testing.diagnosis.cube import Places, dot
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
        part = dot(a[places.rows.ravel(), ks], b[group, ks][:, places.cols.ravel()], places)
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
            terms = a[own.rows.ravel()].T * b[_group(replay, own)][:, own.cols.ravel()]
            running[form.map.half] = np.pad(terms, ((1, 0), (0, 0))).cumsum(0, FLOAT64)
        sums, (starts, stops, signs) = running[form.map.half], table[numbers].T
        return replay.cube.at(own, signs[:, None] * (sums[stops] - sums[starts])).rounded(
            form.dtype
        )

    for number in suspicion.screen(ACCUMULATOR, len(table), guesses):
        yield KSlice(*table[number].tolist())


def as_columns(matrix: Array) -> Array:
    """What a kernel that expects columns makes of a matrix stored by rows."""
    *leading, height, width = matrix.shape
    return matrix.reshape(*leading, width, height).swapaxes(-1, -2)


def as_rows(matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2).reshape(matrix.shape)


MISREADINGS: dict[str, Callable[[Array], Array]] = {
    "lies row by row, and was read column by column": as_columns,
    "lies column by column, and was read row by row": as_rows,
}


def _with_elements(matrix: Matrix, change: Callable[[Array], Array]) -> Matrix:
    """The scales stay where they were."""
    if isinstance(matrix, ScaledView):
        values = _with_elements(matrix.values, change)
        assert isinstance(values, np.ndarray)
        return attrs.evolve(matrix, values=values)
    if isinstance(matrix, MxTensor):
        return MxTensor(change(matrix.codes), matrix.scales, matrix.format, matrix.axis)
    return change(matrix.elements() if isinstance(matrix, PackedView) else matrix)


@attrs.frozen(slots=False)
class OperandLayout(_CubeFault):
    cause = "layout"
    names: str
    misreading: str
    replay: Replay = attrs.field(eq=False)

    @functools.cached_property
    def _factors(self) -> Callable[[int], tuple[Array, Array]]:
        cube, change = self.replay.cube, MISREADINGS[self.misreading]
        pairs = zip("AB", cube.operands, strict=True)
        operands = Pair(
            *(_with_elements(x, change) if name in self.names else x for name, x in pairs)
        )
        return functools.lru_cache(1)(functools.partial(cube.factors_of, operands))

    def sums(self, replay: Replay, places: Places, group: int) -> Interval:
        a, b = self._factors(places.item)
        return replay.cube.product(a, b[group], places)

    def __str__(self) -> str:
        return f"{'Each of A and B' if self.names == 'AB' else self.names} {self.misreading}."


def operand_layouts(suspicion: Suspicion) -> Iterator[Fault]:
    for names in ("A", "B", "AB"):
        yield from (OperandLayout(names, each, suspicion.replay) for each in MISREADINGS)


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
        left, right = a[places.rows.ravel()], b[group][:, places.cols.ravel()]
        left = np.roll(left, -self.along_k, 1)
        rows, cols = (np.arange(x.size).reshape(x.shape) for x in places[1:])
        return cube.product(left, right, Places(places.item, rows, cols))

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
