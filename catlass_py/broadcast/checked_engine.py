"""Checked mode: each core replays the plan's steps on its tiles, in a UB of real bytes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np

from catlass_py._support.limits import MAX_TILES
from catlass_py._support.source import user_line
from catlass_py.broadcast.dataflow import Value
from catlass_py.broadcast.events import Units
from catlass_py.broadcast.plan import ElementwisePlan
from catlass_py.broadcast.planning import step_labels
from catlass_py.broadcast.shapes import Shape
from catlass_py.broadcast.steps import Step, Work
from catlass_py.broadcast.tiling import Tile, own_extents
from catlass_py.broadcast.transfers import Transfer
from catlass_py.device.allocator import Allocator
from catlass_py.device.casts import cast
from catlass_py.device.commands import Command, CopyOut, Span
from catlass_py.device.formats import Array
from catlass_py.device.tensors import LocalTensor, fresh_tensor
from catlass_py.device.vector_core import VectorCore
from catlass_py.epilogue.meaning.forms import Apply, Convert
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.errors import UnsupportedError
from catlass_py.host.workers import Progress


@attrs.frozen(eq=False)
class _Load(Command):
    """A transfer, pass by pass, from the bytes of a dense tensor."""

    pipe: ClassVar[str] = "MTE2"
    dst: Span
    memory: Array
    transfer: Transfer

    def writes(self) -> list[Span]:
        return [self.dst]

    def run(self, ub: Array) -> None:
        buffer, transfer = self.dst[0], self.transfer
        own = ub[buffer.offset : buffer.offset + buffer.nbytes]
        for gm_offset, ub_offset in transfer.passes():
            source = self._view(self.memory, gm_offset, transfer.loop_src_stride)
            self._view(own, ub_offset, transfer.loop_dst_stride)[...] = source

    def _view(self, memory: Array, offset: int, strides: Shape) -> Array:
        """NumPy refuses a view that leaves `memory`."""
        size = self.dst[0].dtype.itemsize
        steps = [stride * size for stride in strides]
        return np.ndarray(self.transfer.loop_size, f"u{size}", memory, offset * size, steps)


@attrs.frozen(eq=False)
class _Compute(Command):
    """A step of the vector unit. Only what it reads and writes is in UB; the rest is registers."""

    sources: Mapping[str, Span]
    results: Mapping[str, Span]
    operations: Sequence[Value]
    meaning: Meaning
    loaded_shapes: Mapping[str, Shape]
    shape: Shape

    def reads(self) -> list[Span]:
        return list(self.sources.values())

    def writes(self) -> list[Span]:
        return list(self.results.values())

    def run(self, ub: Array) -> None:
        def lanes(buffer: LocalTensor, count: int) -> Array:
            return np.ndarray((count,), buffer.dtype, ub, buffer.offset)

        registers = {name: lanes(*span) for name, span in self.sources.items()}
        for value in self.operations:
            registers[value.name] = self._evaluate(value, [registers[x] for x in value.operands])
        for name, span in self.results.items():
            lanes(*span)[...] = registers[name]

    def _evaluate(self, value: Value, operands: Sequence[Array]) -> Array:
        match form := self.meaning.forms[value.number]:
            case Apply():
                return form.program.evaluate(operands)
            case Convert():
                return cast(operands[0], form.dtype, form.round_mode, form.saturate)
        loaded = operands[0].reshape(self.loaded_shapes[value.operands[0]])
        return np.broadcast_to(loaded, self.shape).flatten()


class CheckedLaunch:
    """One launch of a plan. It writes only outputs of its own, which start poisoned."""

    def __init__(
        self, plan: ElementwisePlan, inputs: Mapping[str, Array], meaning: Meaning
    ) -> None:
        tiling = plan.tiling
        if tiling.total_tiles > MAX_TILES:
            raise UnsupportedError(
                f"The plan has {tiling.total_tiles} tiles, past the limit of {MAX_TILES} for "
                'checked mode. Use smaller tensors, or mode="fast".',
                tiles=tiling.total_tiles,
            )
        self._plan, self._flow, self._meaning = plan, plan._flow, meaning
        self._line = user_line()
        self._tensors = {tensor.name: tensor for tensor in tiling.inputs}
        self._memory = {name: _bytes_of(array) for name, array in inputs.items()}
        self._outputs = [
            fresh_tensor(name, (math.prod(spec.shape),), spec.dtype)
            for name, spec in zip(self._flow.output_names, plan.outputs, strict=True)
        ]
        allocator = Allocator()
        self._offsets = [allocator.take(tiling.per_buf_bytes) for _ in range(tiling.live_buffers)]
        self._ub_size = allocator.offset

    def run(self, progress: Progress | None = None) -> list[Array]:
        plan, tiling, done = self._plan, self._plan.tiling, itertools.count(1)
        steps = list(zip(plan.steps, plan._work, step_labels(plan._work), strict=True))
        for number in range(tiling.used_core_num):
            core = VectorCore(f"vector core {number}", self._ub_size)
            units = Units(tiling.profile, core.name)
            core.pipes = units.pipes
            for tile in tiling.tiles(number):
                for step, work, label in steps:
                    units.wait(step.waits, units.pipe(step))
                    for command in self._commands(step, work, tile):
                        core.execute(command, f"{label} of tile {tile.number}")
                if progress:
                    progress(next(done), tiling.total_tiles)
        return [output.data.reshape(self._flow.shape) for output in self._outputs]

    def _commands(self, step: Step, work: Work, tile: Tile) -> list[Command]:
        line, tiling = self._line, self._plan.tiling
        shapes = self._loaded_shapes(step, tile)
        reads, writes = (
            {name: self._span(name, at, shapes.get(name, tile.extents)) for name, at in x.items()}
            for x in (step.reads, step.writes)
        )
        if step.kind == "compute":
            parts = work.operations, self._meaning, shapes, tile.extents
            return [_Compute(reads, writes, *parts, line=line)]
        ((name, span),) = (reads | writes).items()
        if step.kind == "load":
            transfer = tiling.transfer(self._tensors[name], tile)
            return [_Load(span, self._memory[name], transfer, line=line)]
        return [
            CopyOut(output.tile((0, tile.offset), (1, tile.size)), *span, None, line=line)
            for output, source in zip(self._outputs, self._flow.outputs, strict=True)
            if source == name
        ]

    def _loaded_shapes(self, step: Step, tile: Tile) -> dict[str, Shape]:
        """The extents of a step's inputs, if loads leave them unexpanded."""
        if self._plan.tiling.profile.assumed("broadcast_in_transfer"):
            return {}
        names = self._tensors.keys() & {*step.reads, *step.writes}
        return {name: own_extents(self._tensors[name], tile) for name in names}

    def _span(self, name: str, buffer: int, extents: Shape) -> Span:
        dtype, size = self._flow.values[name].dtype, self._plan.tiling.per_buf_bytes
        return LocalTensor(dtype, self._offsets[buffer], size // dtype.itemsize), math.prod(extents)


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
