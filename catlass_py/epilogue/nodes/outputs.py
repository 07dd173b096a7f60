"""The nodes that produce results. Each hands its input on, so that outputs can be chained."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from catlass_py._support.validate import one_of
from catlass_py.device import reductions, vec
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import DType, as_element_type, wide_type
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.epilogue.contract import (
    Callbacks,
    ProblemShape,
    Resource,
    TileView,
    VisitorImpl,
    VisitStage,
)
from catlass_py.epilogue.nodes.base import TensorArguments, TensorNode, name_field


@attrs.frozen
class VisitorAuxStore(TensorNode):
    """Writes its input to an (M, N) output. Two stores of one name may write a `half` each."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """One input, of its own type."""
        return (self.dtype,)

    def get_output_spec(self, problem_shape: ProblemShape) -> TensorSpec:
        """The whole output."""
        return TensorSpec(self.get_matrix_shape(problem_shape), self.dtype)

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take no buffer."""
        return _StoreCallbacks(params)


@attrs.frozen
class _StoreCallbacks:
    params: TensorNode.Params

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        *inputs: LocalTensor,
    ) -> LocalTensor:
        if stage is VisitStage.STORE:
            row, col = global_offset
            target = self.params.tensor.tile((row, self.params.first_col + col), tile.shape)
            vec.copy_ub_to_gm(target, inputs[0], aligned_shape[1])
        return inputs[0]


def _as_reduction(op: str) -> str:
    return one_of("reduction", op, reductions.REDUCTIONS)


@attrs.frozen
class VisitorReduce(VisitorImpl):
    """Outputs the `sum`, `max` or `min` of its input along `axis`. CATLASS has no such node.

    As in NumPy, axis 0 gives (N,), axis 1 gives (M,) and None gives one number. Each vector core
    folds its tiles into a workspace slot of its own, in float32 or int32, and the slots are folded
    in order afterwards, so the result never varies.
    """

    op: str = attrs.field(converter=_as_reduction)
    dtype: DType = attrs.field(converter=as_element_type)
    axis: int | None = attrs.field(default=None, converter=reductions.as_axis)
    keepdims: bool = attrs.field(default=False, kw_only=True)
    name: str | None = name_field()

    Arguments: ClassVar[Any] = TensorArguments

    @attrs.frozen
    class Params:
        """The running result, and a row of partial results for each vector core."""

        result: GlobalTensor
        slots: GlobalTensor

    @property
    def element_output(self) -> DType:
        """The node's `dtype`."""
        return self.dtype

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """One input, of its own type."""
        return (self.dtype,)

    def get_output_spec(self, problem_shape: ProblemShape) -> TensorSpec:
        """The result of one matrix."""
        kept = [self.axis == 1, self.axis == 0]
        extents = zip((problem_shape.m, problem_shape.n), kept, strict=True)
        shape = [extent if keep else 1 for extent, keep in extents if keep or self.keepdims]
        return TensorSpec(shape, self.dtype)

    def get_workspace_size(self, problem_shape: ProblemShape, args: Any) -> int:
        """One slot for each vector core."""
        cores, extent = self._slots_shape(problem_shape)
        return cores * extent * wide_type(self.dtype).itemsize

    def to_underlying_arguments(
        self, problem_shape: ProblemShape, args: TensorArguments, workspace: GlobalTensor
    ) -> Any:
        """Its `Params`."""
        slots = workspace.view(wide_type(self.dtype), self._slots_shape(problem_shape))
        return self.Params(args.ptr, slots)

    def initialize_workspace(self, params: Any) -> None:
        """Empty the slots."""
        params.slots.data[...] = reductions.identity(self.op, self.dtype)

    def finalize(self, params: Any) -> None:
        """Fold the slots into the running result."""
        total = reductions.reduce(self.op, params.slots.data, 0).ravel()
        reductions.accumulate(self.op, params.result.data.ravel()[: total.size], total)

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Callbacks:
        """Take room for the results of one tile."""
        count = {0: compute_length, 1: compute_length // LANE_ALIGNMENT, None: 1}[self.axis]
        return _ReduceCallbacks(self, params, resource.allocate(wide_type(self.dtype), count))

    def _slots_shape(self, problem_shape: ProblemShape) -> tuple[int, int]:
        extent = {0: problem_shape.n, 1: problem_shape.m, None: 1}[self.axis]
        return problem_shape.vector_cores, extent

    def __str__(self) -> str:
        along = "all" if self.axis is None else f"axis {self.axis}"
        return f"{VisitorImpl.__str__(self)} ({self.op}, {along})"


@attrs.frozen
class _ReduceCallbacks:
    node: VisitorReduce
    params: VisitorReduce.Params
    partial: LocalTensor

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        *inputs: LocalTensor,
    ) -> LocalTensor:
        op, axis = self.node.op, self.node.axis
        if stage is VisitStage.COMPUTE:
            # A row broadcast leaves no barrier behind it.
            vec.pipe_barrier()
            vec.reduce(self.partial, inputs[0], op, tile.shape, aligned_shape[1], axis)
        elif stage is VisitStage.STORE:
            first, count = (
                (0, 1) if axis is None else (global_offset[1 - axis], tile.shape[1 - axis])
            )
            slot = self.params.slots.tile((tile.vector_core, first), (1, count))
            vec.copy_ub_to_gm(slot, self.partial, count, atomic=op)
        return inputs[0]
