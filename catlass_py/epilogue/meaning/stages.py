"""The three stages of each form, as a device would run them on one buffer set."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py._support.source import SourceLine
from catlass_py.device import vec
from catlass_py.device.commands import Command, Gather, RunReduction, issue
from catlass_py.device.cube import BLOCK_BYTES, LANE_ALIGNMENT
from catlass_py.device.formats import INT32, wide_type
from catlass_py.device.reductions import RANKINGS
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.epilogue.meaning.forms import (
    Access,
    Apply,
    Convert,
    Form,
    Read,
    Reduce,
    View,
    Write,
)
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, IndexMap, Source
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.epilogue.visiting import Resource, TileView, VisitStage

Visit: TypeAlias = Callable[..., LocalTensor]
Pair: TypeAlias = tuple[int, int]
Tensors: TypeAlias = Mapping[Source, GlobalTensor]
_REPEATED_LANES = 64
_HERE = SourceLine(__file__, 1)


class Stages(NamedTuple):
    """`Callbacks` of a `visit` function."""

    visit: Visit


class Room(NamedTuple):
    """The most that a value holds of any tile."""

    lanes: int
    rows: int
    cols: int

    @classmethod
    def of(cls, compute_length: int) -> Room:
        return cls(compute_length, compute_length // LANE_ALIGNMENT, compute_length)


def stages_of(
    form: Form, resource: Resource, rooms: Sequence[Room], tensors: Tensors, n: int
) -> Visit:
    """Take the form's UB. `rooms` has its own and then its operands'. Planning has no tensors.

    The tensor of a write that reduces is its slots: a row for each vector core.
    """
    room = rooms[0]
    match form:
        case Read() if form.source == ACCUMULATOR and form.width == n:
            buffer = None if resource.acc_in_ub else resource.allocate(form.dtype, room.lanes)
            return _accumulator(form.map.half or 0, buffer)
        case Read():
            buffer = resource.allocate(form.dtype, room.lanes)
            return loading(form.map, buffer, *_tensors_of(form, resource, room, tensors))
        case Write(combine=str(op)) if form.reduces:
            return reducing(form.map, op, resource, room, form.dtype, tensors.get(form.source))
        case Write():
            return storing(form.map, *_tensors_of(form, resource, room, tensors), form.combine)
        case Apply():
            return _applying(form, resource.allocate(form.dtype, room.lanes))
        case Convert():
            return _converting(
                form, None if form.keeps_bits else resource.allocate(form.dtype, room.lanes)
            )
        case View():
            buffer = resource.allocate(form.dtype, room.lanes)
            # A row of offsets for the device's Gather, and for a join a row of their steps.
            count = min(room.cols, _REPEATED_LANES) if form.repeats_one_column else room.cols
            resource.allocate(INT32, count * min(len(form.pieces), 2))
            return _viewing(form, buffer)
    assert isinstance(form, Reduce)
    buffer = resource.allocate(form.dtype, room.lanes)
    # A ranking keeps values and places together. Other reductions need a row to work in.
    return _reducing_runs(
        form, buffer, resource.allocate(INT32, room.lanes if form.op in RANKINGS else rooms[1].cols)
    )


def in_turn(meaning: Meaning, visits: Sequence[Visit], count: int, result: int) -> Visit:
    """The stages of a lane-wise meaning as one. Its first `count` forms stand for its inputs."""

    def visit(stage: VisitStage, tile: TileView, aligned: Pair, offset: Pair, *inputs: Any) -> Any:
        held = dict(zip(range(count), inputs, strict=True))
        for unit, own in zip(meaning.units, visits, strict=True):
            operands = (held[each] for each in unit.inputs)
            held[unit.result] = own(stage, tile, aligned, offset, *operands)
        return held[result]

    return visit


def _tensors_of(form: Access, resource: Resource, room: Room, tensors: Tensors) -> tuple[Any, Any]:
    """Its tensor, and that which names its rows. The scalar unit reads a tile's names in UB."""
    if index := form.map.index:
        resource.allocate(INT32, room.rows)
    return tensors.get(form.source), index and tensors.get(index)


def _accumulator(half: int, buffer: LocalTensor | None) -> Visit:
    def visit(stage: VisitStage, tile: TileView, aligned: Pair, *_: object) -> LocalTensor:
        source = tile.accumulators[half]
        if isinstance(source, LocalTensor):
            return source
        assert buffer is not None
        if stage is VisitStage.LOAD:
            vec.copy_gm_to_ub(buffer, source, aligned[1])
        return buffer

    return visit


def loading(
    map: IndexMap, buffer: LocalTensor, tensor: GlobalTensor, index: GlobalTensor | None = None
) -> Visit:
    """Loads the tensor's part of a tile, and repeats it along the axes that the tensor lacks."""
    has_rows = map.has_rows

    def visit(
        stage: VisitStage, tile: TileView, aligned: Pair, offset: Pair, *_: object
    ) -> LocalTensor:
        if stage is VisitStage.LOAD:
            matrix = tensor[tile.group] if len(tensor.shape) == 3 else tensor
            col, cols = (map.offset + offset[1], tile.cols) if map.stride else (0, 1)
            if index is None:
                row, rows = (offset[0], tile.rows) if has_rows else (0, 1)
                vec.copy_gm_to_ub(buffer, matrix.tile((row, col), (rows, cols)), aligned[1])
            for at, row in _named_rows(index, offset[0], tile.rows):
                vec.copy_gm_to_ub(buffer[at * aligned[1]], matrix.tile((row, col), (1, cols)), cols)
        elif stage is VisitStage.COMPUTE and not map.stride:
            vec.broadcast(buffer, aligned, 1 if has_rows else None)
            vec.pipe_barrier()
        elif stage is VisitStage.COMPUTE and not has_rows and tile.rows > 1:
            # CATLASS puts no barrier after this: hazard H3.
            vec.broadcast(buffer, aligned, 0)
        return buffer

    return visit


def _named_rows(index: GlobalTensor | None, first: int, count: int) -> list[Pair]:
    """For each row of a tile that is not skipped, the row that the scalar unit reads for it."""
    named = () if index is None else index.data[first : first + count, 0].tolist()
    return [(at, row) for at, row in enumerate(named) if row >= 0]


def storing(
    map: IndexMap, tensor: GlobalTensor, index: GlobalTensor | None = None, op: str | None = None
) -> Visit:
    """Stores its input, or scatters its rows, and hands it on."""

    def visit(
        stage: VisitStage, tile: TileView, aligned: Pair, offset: Pair, source: LocalTensor
    ) -> LocalTensor:
        if stage is VisitStage.STORE:
            col = map.offset + offset[1]
            if index is None:
                vec.copy_ub_to_gm(tensor.tile((offset[0], col), tile.shape), source, aligned[1])
            for at, row in _named_rows(index, offset[0], tile.rows):
                target = tensor.tile((row, col), (1, tile.cols))
                vec.copy_ub_to_gm(target, source[at * aligned[1]], tile.cols, atomic=op)
        return source

    return visit


def reducing(
    map: IndexMap, op: str, resource: Resource, room: Room, dtype: Any, slots: GlobalTensor | None
) -> Visit:
    """Folds each tile into the slot of its vector core, and hands its input on."""
    axis = 0 if map.stride else 1 if map.has_rows else None
    partial = resource.allocate(wide_type(dtype), sum(reduction_lanes(map, room, dtype)))

    def visit(
        stage: VisitStage, tile: TileView, aligned: Pair, offset: Pair, source: LocalTensor
    ) -> LocalTensor:
        if stage is VisitStage.COMPUTE:
            # A row broadcast leaves no barrier behind it.
            vec.pipe_barrier()
            vec.reduce(partial, source, op, tile.shape, aligned[1], axis)
        elif stage is VisitStage.STORE:
            assert slots is not None
            first, count = (0, 1) if axis is None else (offset[1 - axis], tile.shape[1 - axis])
            slot = slots.tile((tile.vector_core, first), (1, count))
            vec.copy_ub_to_gm(slot, partial, count, atomic=op)
        return source

    return visit


def reduction_lanes(map: IndexMap, room: Room, dtype: Any) -> list[int]:
    """The parts of the buffer of a write that reduces.

    After the results come those through which a device combines strips and rows, and last a wide
    copy of a narrow input.
    """
    parts = (
        [room.cols]
        if map.stride
        else [room.rows] * 2
        if map.has_rows
        else [1, room.rows, room.rows]
    )
    parts += [room.lanes] * (dtype != wide_type(dtype))
    return [round_up(each, BLOCK_BYTES // wide_type(dtype).itemsize) for each in parts]


def slots_shape(map: IndexMap, m: int, width: int, vector_cores: int) -> Pair:
    """Of the partial results of a write that reduces."""
    return vector_cores, width if map.stride else m if map.has_rows else 1


def _applying(form: Apply, dst: LocalTensor) -> Visit:
    """Works on every lane, live or dead, and closes with a barrier."""
    replays: dict[tuple[LocalTensor, ...], Sequence[Command]] = {}

    def visit(stage: VisitStage, *rest: Any) -> LocalTensor:
        if stage is VisitStage.COMPUTE:
            if (inputs := rest[3:]) not in replays:
                replays[inputs] = form.program.on(dst, inputs, dst.size)
            for command in replays[inputs]:
                issue(command)
            vec.pipe_barrier()
        return dst

    return visit


def _converting(form: Convert, dst: LocalTensor | None) -> Visit:
    def visit(stage: VisitStage, *rest: Any) -> LocalTensor:
        source: LocalTensor = rest[3]
        if dst is None:
            return LocalTensor(form.dtype, source.offset, source.size)
        if stage is VisitStage.COMPUTE:
            vec.cast(dst, source, form.round_mode, dst.size, saturate=form.saturate)
            vec.pipe_barrier()
        return dst

    return visit


def _viewing(form: View, dst: LocalTensor) -> Visit:
    moves: list[Any] = []

    def visit(
        stage: VisitStage, tile: TileView, aligned: Pair, offset: Pair, *inputs: LocalTensor
    ) -> LocalTensor:
        if stage is not VisitStage.COMPUTE:
            return dst
        moves[:] = moves or form.moves()
        vec.pipe_barrier()
        for source, window, (own, taken) in zip(inputs, tile.windows, moves, strict=True):
            part = slice(*np.searchsorted(own, (offset[1], offset[1] + tile.cols)))
            if part.start < part.stop:
                lanes = own[part] - offset[1], taken[part] - window.first
                issue(Gather(dst, source, tile.rows, (aligned[1], window.pitch), lanes, line=_HERE))
                vec.pipe_barrier()
        return dst

    return visit


def _reducing_runs(form: Reduce, dst: LocalTensor, spare: LocalTensor) -> Visit:
    """A run that is wider than a tile comes in chunks, which fold into what `dst` holds."""

    def visit(
        stage: VisitStage, tile: TileView, aligned: Pair, _: Pair, source: LocalTensor
    ) -> LocalTensor:
        if stage is VisitStage.COMPUTE:
            first, cols, pitch = tile.windows[0]
            shape = (tile.rows, max(cols // form.run, 1), min(cols, form.run))
            how = form.op, form.keep, shape, (aligned[1], pitch), first % form.run
            vec.pipe_barrier()
            issue(RunReduction(dst, spare, source, *how, line=_HERE))
            vec.pipe_barrier()
        return dst

    return visit
