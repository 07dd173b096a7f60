"""The nodes that work within UB."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from catlass_py._support.validate import optional_flag
from catlass_py.device import vec
from catlass_py.device.commands import Command, issue
from catlass_py.device.formats import DType, as_element_type
from catlass_py.device.rounding import RoundMode, as_round_mode
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, as_compute_fn, check_input_count
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.contract import Callbacks, Resource, TileView, VisitorImpl, VisitStage
from catlass_py.epilogue.nodes.base import name_field
from catlass_py.errors import GraphError


@attrs.frozen
class _WholeBufferCallbacks:
    """Works on every lane, live or dead, and closes with a barrier."""

    buffer: LocalTensor
    work: Callable[[tuple[LocalTensor, ...]], None]

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        *inputs: LocalTensor,
    ) -> LocalTensor:
        if stage is VisitStage.COMPUTE:
            self.work(inputs)
            vec.pipe_barrier()
        return self.buffer


@attrs.frozen
class VisitorCompute(VisitorImpl):
    """Runs a ComputeFn on inputs that all have its `dtype`.

    Its arguments are scalars that override the op's fields.
    """

    op: ComputeFn = attrs.field(converter=as_compute_fn)
    dtype: DType = attrs.field(converter=as_element_type)
    name: str | None = name_field()
    _programs: dict[int, Program] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    @property
    def element_output(self) -> DType:
        """The node's `dtype`."""
        return self.dtype

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """Its own type, as often as the op allows."""
        check_input_count(self.op, count)
        return (self.dtype,) * count

    def get_program(self, input_count: int) -> Program:
        """The record of the op, which must hold no `Scalar` any more."""
        if input_count not in self._programs:
            self._programs[input_count] = record(self.op, self.dtype, input_count)
        return self._programs[input_count]

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take one buffer."""
        dst = resource.allocate(self.dtype, compute_length)
        replays: dict[tuple[LocalTensor, ...], Sequence[Command]] = {}

        def replay(inputs: tuple[LocalTensor, ...]) -> None:
            if inputs not in replays:
                replays[inputs] = self.get_program(len(inputs)).on(dst, inputs, compute_length)
            for command in replays[inputs]:
                issue(command)

        return _WholeBufferCallbacks(dst, replay)

    def __str__(self) -> str:
        return str(self.op) if self.name is None else f"{self.op} {self.name!r}"


@attrs.frozen
class VisitorCast(VisitorImpl):
    """Converts its input from the type `from_` to the type `to`, as `cast` does."""

    to: DType = attrs.field(converter=as_element_type)
    from_: DType = attrs.field(converter=as_element_type)
    round_mode: RoundMode = attrs.field(default=RoundMode.NONE, converter=as_round_mode)
    saturate: bool | None = attrs.field(default=None, kw_only=True)
    name: str | None = name_field()

    def __attrs_post_init__(self) -> None:
        optional_flag("saturate", self.saturate)
        if self.to == self.from_:
            raise GraphError(f"A VisitorCast needs two different types, got {self.to} twice.")

    @property
    def element_output(self) -> DType:
        """The type `to`."""
        return self.to

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """One input, of the type `from_`."""
        return (self.from_,)

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take one buffer."""
        dst = resource.allocate(self.to, compute_length)

        def convert(inputs: tuple[LocalTensor, ...]) -> None:
            vec.cast(dst, inputs[0], self.round_mode, compute_length, saturate=self.saturate)

        return _WholeBufferCallbacks(dst, convert)

    def __str__(self) -> str:
        mode = "" if self.round_mode is RoundMode.NONE else f" ({self.round_mode.value})"
        return VisitorImpl.__str__(self) + mode
