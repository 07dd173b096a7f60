"""What `vec` calls turn into, and where those go: to a recorder, or to a vector core."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, TypeAlias

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device import reductions
from catlass_py.device.arch import Arch
from catlass_py.device.casts import cast_into, scalar_as
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array, Number
from catlass_py.device.instruction import Instruction
from catlass_py.device.rounding import RoundMode
from catlass_py.device.tensors import RECEIVER, GlobalTensor, LocalTensor
from catlass_py.errors import GraphError, HazardError

Span: TypeAlias = tuple[LocalTensor, int]
"""A buffer, and how many of its lanes are touched."""


def _lanes(ub: Array, tensor: LocalTensor, count: int) -> Array:
    return np.ndarray((count,), tensor.dtype, ub, tensor.offset)


def _matrix(ub: Array, tensor: LocalTensor, shape: tuple[int, ...], pitch: int) -> Array:
    size = tensor.dtype.itemsize
    return np.ndarray(shape, tensor.dtype, ub, tensor.offset, (pitch * size, size))


def _span(tensor: LocalTensor, shape: tuple[int, ...], pitch: int) -> Span:
    rows, cols = shape
    return tensor, (rows - 1) * pitch + cols if rows and cols else 0


@attrs.frozen
class Command:
    """One call of a `vec` function."""

    pipe: ClassVar[str] = "V"
    line: SourceLine = attrs.field(kw_only=True, eq=False)

    @property
    def name(self) -> str:
        """The `vec` function that issues it."""
        raise NotImplementedError

    @property
    def write_alignment(self) -> int:
        """The bytes on a multiple of which a buffer that it writes must start."""
        return BLOCK_BYTES

    def reads(self) -> list[Span]:
        return []

    def writes(self) -> list[Span]:
        return []

    def run(self, ub: Array) -> None:
        """Act on a UB's bytes. The caller silences NumPy's floating-point warnings."""


@attrs.frozen
class Barrier(Command):
    name = "pipe_barrier"


@attrs.frozen
class Step(Command):
    """A lane-wise instruction."""

    instruction: Instruction
    dst: LocalTensor
    operands: tuple[LocalTensor | Number, ...]
    count: int

    @property
    def name(self) -> str:
        return self.instruction.name

    def reads(self) -> list[Span]:
        return [(each, self.count) for each in self.operands if isinstance(each, LocalTensor)]

    def writes(self) -> list[Span]:
        return [(self.dst, self.count)]

    def run(self, ub: Array) -> None:
        self.evaluate(lambda tensor: _lanes(ub, tensor, self.count))

    def cycles(self, count: int, arch: Arch) -> int:
        """Estimated vector cycles for `count` lanes."""
        is_slow = self.instruction.reads_dst and len(set(self.reads())) == 3
        return self.instruction.cycles(count, self.dst.dtype, arch) * (1 + is_slow)

    def evaluate(self, data_of: Callable[[LocalTensor], Array]) -> None:
        """Compute on the arrays that stand for its buffers."""
        operands = [
            data_of(each) if isinstance(each, LocalTensor) else scalar_as(each, self.dst.dtype)
            for each in self.operands
        ]
        self.instruction.execute(data_of(self.dst), operands)


@attrs.frozen
class Conversion(Command):
    name = "cast"
    dst: LocalTensor
    src: LocalTensor
    round_mode: RoundMode
    saturate: bool | None
    count: int

    def reads(self) -> list[Span]:
        return [(self.src, self.count)]

    def writes(self) -> list[Span]:
        return [(self.dst, self.count)]

    def run(self, ub: Array) -> None:
        dst, src = _lanes(ub, self.dst, self.count), _lanes(ub, self.src, self.count)
        cast_into(dst, src, self.round_mode, self.saturate)


@attrs.frozen
class Broadcast(Command):
    name = "broadcast"
    buffer: LocalTensor
    shape: tuple[int, int]
    axis: int | None

    def writes(self) -> list[Span]:
        return [_span(self.buffer, self.shape, self.shape[1])]

    def run(self, ub: Array) -> None:
        tile = _matrix(ub, self.buffer, self.shape, self.shape[1])
        tile[...] = tile[: None if self.axis == 1 else 1, : None if self.axis == 0 else 1].copy()


@attrs.frozen
class Reduction(Command):
    name = "reduce"
    dst: LocalTensor
    src: LocalTensor
    op: str
    shape: tuple[int, int]
    pitch: int
    axis: int | None

    def reads(self) -> list[Span]:
        return [_span(self.src, self.shape, self.pitch)]

    def writes(self) -> list[Span]:
        return [(self.dst, 1 if self.axis is None else self.shape[1 - self.axis])]

    def run(self, ub: Array) -> None:
        tile = _matrix(ub, self.src, self.shape, self.pitch)
        _lanes(ub, *self.writes()[0])[...] = reductions.reduce(self.op, tile, self.axis).ravel()


@attrs.frozen(eq=False)
class Gather(Command):
    """In each row, copies some lanes of `src` to others of `dst`. The pairs are (dst, src)."""

    name = "gather"

    dst: LocalTensor
    src: LocalTensor
    rows: int
    pitches: tuple[int, int]
    lanes: tuple[Array, Array]

    def reads(self) -> list[Span]:
        return [_span(self.src, (self.rows, int(self.lanes[1].max()) + 1), self.pitches[1])]

    def writes(self) -> list[Span]:
        return [_span(self.dst, (self.rows, int(self.lanes[0].max()) + 1), self.pitches[0])]

    def run(self, ub: Array) -> None:
        if self.lanes[1].min() < 0 or self.lanes[1].max() >= self.pitches[1]:
            raise HazardError("A view takes columns that its tile does not hold.", rule="N4")
        dst, src = (
            _matrix(ub, buffer, (self.rows, int(lanes.max()) + 1), pitch)
            for buffer, lanes, pitch in zip(
                (self.dst, self.src), self.lanes, self.pitches, strict=True
            )
        )
        dst[:, self.lanes[0]] = src[:, self.lanes[1]]


@attrs.frozen
class RunReduction(Command):
    """Reduces each run of a tile of `shape` (rows, runs, run) to `keep` lanes.

    If `before` lanes of a run came in earlier tiles, it goes on from what `dst` and `spare` hold.
    """

    name = "reduce"

    dst: LocalTensor
    spare: LocalTensor
    src: LocalTensor
    op: str
    keep: int
    shape: tuple[int, int, int]
    pitches: tuple[int, int]
    before: int

    def reads(self) -> list[Span]:
        rows, runs, run = self.shape
        return [_span(self.src, (rows, runs * run), self.pitches[1])]

    def writes(self) -> list[Span]:
        rows, runs, _ = self.shape
        own = _span(self.dst, (rows, runs * self.keep), self.pitches[0])
        return [own, (self.spare, self.spare.size)]

    def run(self, ub: Array) -> None:
        rows, runs, run = self.shape
        values = _matrix(ub, self.src, (rows, runs * run), self.pitches[1]).reshape(self.shape)
        result = self._results(ub, self.dst)
        if self.op in reductions.RANKINGS:
            self._rank(values, result, self._results(ub, self.spare))
        elif self.before:
            reductions.accumulate(self.op, result, reductions.reduce(self.op, values, -1))
        else:
            result[...] = reductions.reduce(self.op, values, -1)

    def _results(self, ub: Array, buffer: LocalTensor) -> Array:
        rows, runs, _ = self.shape
        matrix = _matrix(ub, buffer, (rows, runs * self.keep), self.pitches[0])
        return matrix.reshape(rows, runs, self.keep)

    def _rank(self, values: Array, result: Array, spare: Array) -> None:
        best, places = (result, spare) if self.op == "top" else (spare.view(values.dtype), result)
        held = min(self.before, self.keep)
        numbers = np.broadcast_to(self.before + np.arange(values.shape[-1]), values.shape)
        values = np.concatenate([best[..., :held], values], axis=-1)
        numbers = np.concatenate([places[..., :held], numbers], axis=-1)
        chosen = reductions.rank(self.op, values, count := min(self.keep, values.shape[-1]))
        best[..., :count] = np.take_along_axis(values, chosen, -1)
        places[..., :count] = np.take_along_axis(numbers, chosen, -1)


@attrs.frozen
class CopyIn(Command):
    pipe = "MTE2"
    name = "copy_gm_to_ub"
    dst: LocalTensor
    src: GlobalTensor
    pitch: int

    def writes(self) -> list[Span]:
        return [_span(self.dst, self.src.shape, self.pitch)]

    def run(self, ub: Array) -> None:
        _matrix(ub, self.dst, self.src.shape, self.pitch)[...] = self.src.data


@attrs.frozen
class CopyOut(Command):
    pipe = "MTE3"
    name = "copy_ub_to_gm"
    dst: GlobalTensor
    src: LocalTensor
    pitch: int
    atomic: str | None

    def reads(self) -> list[Span]:
        return [_span(self.src, self.dst.shape, self.pitch)]

    def run(self, ub: Array) -> None:
        tile = _matrix(ub, self.src, self.dst.shape, self.pitch)
        if self.atomic is None:
            self.dst.data[...] = tile
        else:
            reductions.accumulate(self.atomic, self.dst.data, tile)


class issuing_to:
    """Send this thread's `vec` calls to `receiver` for the length of the block."""

    def __init__(self, receiver: Callable[[Command], None]) -> None:
        self._receiver = receiver

    def __enter__(self) -> None:
        self._token = RECEIVER.set(self._receiver)

    def __exit__(self, *_: object) -> None:
        RECEIVER.reset(self._token)


def issue(command: Command) -> None:
    receiver = RECEIVER.get()
    if receiver is None:
        raise GraphError(
            f"vec.{command.name} runs only inside a ComputeFn or a node's visit, at "
            f"{command.line}. To try an op on arrays, call op.apply(x)."
        )
    receiver(command)
