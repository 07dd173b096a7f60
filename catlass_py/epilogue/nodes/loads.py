"""The leaves: nodes that bring the accumulator or a tensor into UB."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py.device.formats import DType
from catlass_py.epilogue.meaning import stages
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.maps import COLUMN, ROW, SCALAR
from catlass_py.epilogue.nodes.base import TensorNode, TypedNode
from catlass_py.epilogue.visiting import Resource
from catlass_py.errors import ArgumentError


@attrs.frozen
class VisitorAccLoad(TypedNode):
    """The accumulator: copied from GM, or on the UB path used where it lies, with no buffer."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """None: a leaf ignores its inputs, although they still run."""
        return ()

    def meaning(self, m: MeaningBuilder) -> Value:
        """A read of the accumulator."""
        return m.accumulator(half=self.half)


@attrs.frozen
class TensorLoad(TensorNode):
    """Loads its tensor's part of a tile, and repeats it along the axes that the tensor lacks."""

    def __attrs_post_init__(self) -> None:
        if self.half is not None and not self.index_map.stride:
            raise ArgumentError(f"{type(self).__name__} has one column, and so no halves.")

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """None: a leaf ignores its inputs, although they still run."""
        return ()

    def meaning(self, m: MeaningBuilder) -> Value:
        """A read through its index map."""
        return m.read("ptr", attrs.evolve(self.index_map, half=self.half))

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Any:
        """Take one buffer."""
        buffer = resource.allocate(self.dtype, compute_length)
        map = attrs.evolve(self.index_map, offset=params.first_col if params else 0)
        return stages.Stages(stages.loading(map, buffer, params and params.tensor))


@attrs.frozen
class VisitorAuxLoad(TensorLoad):
    """An (M, N) input."""


@attrs.frozen
class VisitorRowBroadcast(TensorLoad):
    """An (N,) or (1, N) input, repeated down the rows. (G, 1, N) gives each group its own."""

    index_map = ROW


@attrs.frozen
class VisitorColBroadcast(TensorLoad):
    """An (M, 1) input, repeated across the columns. CATLASS has no such node."""

    index_map = COLUMN


@attrs.frozen
class VisitorScalarBroadcast(TensorLoad):
    """A number or a one-element input, repeated everywhere. CATLASS has no such node."""

    index_map = SCALAR
