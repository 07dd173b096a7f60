"""The leaves: nodes that bring the accumulator or a tensor into UB."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py.device import vec
from catlass_py.device.formats import DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.contract import Callbacks, Resource, TileView, VisitStage
from catlass_py.epilogue.nodes.base import TensorNode, TypedNode
from catlass_py.errors import ArgumentError


@attrs.frozen
class VisitorAccLoad(TypedNode):
    """The accumulator: copied from GM, or on the UB path used where it lies, with no buffer."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """None: a leaf ignores its inputs, although they still run."""
        return ()

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take one buffer, unless the accumulator is resident."""
        buffer = None if resource.acc_in_ub else resource.allocate(self.dtype, compute_length)
        return _AccumulatorCallbacks(self.half or 0, buffer)


@attrs.frozen
class _AccumulatorCallbacks:
    half: int
    buffer: LocalTensor | None

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        *inputs: LocalTensor,
    ) -> LocalTensor:
        source = tile.accumulators[self.half]
        if isinstance(source, LocalTensor):
            return source
        assert self.buffer is not None
        if stage is VisitStage.LOAD:
            vec.copy_gm_to_ub(self.buffer, source, aligned_shape[1])
        return self.buffer


@attrs.frozen
class TensorLoad(TensorNode):
    """Loads its tensor's part of a tile, and repeats it along the axes that the tensor lacks."""

    def __attrs_post_init__(self) -> None:
        if self.half is not None and not self.spans[1]:
            raise ArgumentError(f"{type(self).__name__} has one column, and so no halves.")

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """None: a leaf ignores its inputs, although they still run."""
        return ()

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take one buffer."""
        return _LoadCallbacks(self.spans, params, resource.allocate(self.dtype, compute_length))


@attrs.frozen
class _LoadCallbacks:
    spans: tuple[bool, bool]
    params: TensorNode.Params
    buffer: LocalTensor

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        *inputs: LocalTensor,
    ) -> LocalTensor:
        has_rows, has_cols = self.spans
        if stage is VisitStage.LOAD:
            tensor = self.params.tensor
            if len(tensor.shape) == 3:
                tensor = tensor[tile.group]
            row, rows = (global_offset[0], tile.rows) if has_rows else (0, 1)
            col, cols = (global_offset[1], tile.cols) if has_cols else (0, 1)
            source = tensor.tile((row, self.params.first_col + col), (rows, cols))
            vec.copy_gm_to_ub(self.buffer, source, aligned_shape[1])
        elif stage is VisitStage.COMPUTE and not has_cols:
            vec.broadcast(self.buffer, aligned_shape, 1 if has_rows else None)
            vec.pipe_barrier()
        elif stage is VisitStage.COMPUTE and not has_rows and tile.rows > 1:
            # CATLASS puts no barrier after this: hazard H3.
            vec.broadcast(self.buffer, aligned_shape, 0)
        return self.buffer


@attrs.frozen
class VisitorAuxLoad(TensorLoad):
    """An (M, N) input."""


@attrs.frozen
class VisitorRowBroadcast(TensorLoad):
    """An (N,) or (1, N) input, repeated down the rows. (G, 1, N) gives each group its own."""

    spans = (False, True)


@attrs.frozen
class VisitorColBroadcast(TensorLoad):
    """An (M, 1) input, repeated across the columns. CATLASS has no such node."""

    spans = (True, False)


@attrs.frozen
class VisitorScalarBroadcast(TensorLoad):
    """A number or a one-element input, repeated everywhere. CATLASS has no such node."""

    spans = (False, False)
