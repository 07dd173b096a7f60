"""The nodes that produce results. Each hands its input on, so that outputs can be chained."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from catlass_py._support.validate import one_of
from catlass_py.device import reductions
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import DType, as_element_type, wide_type
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.meaning import stages
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.maps import COLUMN, EVERY_BATCH_AXIS, ROW, SCALAR, IndexMap
from catlass_py.epilogue.nodes.base import TensorArguments, TensorNode, name_field
from catlass_py.epilogue.visiting import Resource


@attrs.frozen
class VisitorAuxStore(TensorNode):
    """Writes its input to an (M, N) output. Two stores of one name may write a `half` each."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """One input, of its own type."""
        return (self.dtype,)

    def get_output_spec(self, problem_shape: ProblemShape) -> TensorSpec:
        """The whole output."""
        return TensorSpec(self.get_matrix_shape(problem_shape), self.dtype)

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        """A write."""
        return m.write("ptr", x, IndexMap(half=self.half))

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Any:
        """Take no buffer."""
        map = IndexMap(offset=params.first_col if params else 0)
        return stages.Stages(stages.storing(map, params and params.tensor))


_INTO = {0: ROW, 1: COLUMN, None: attrs.evolve(SCALAR, shared_axes=EVERY_BATCH_AXIS)}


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

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        """A write that folds whatever goes to one place."""
        return m.write("ptr", x, _INTO[self.axis], combine=self.op)

    def get_callbacks(self, resource: Resource, compute_length: int, params: Any) -> Any:
        """Take room for the results of one tile."""
        room, slots = stages.Room.of(compute_length), params and params.slots
        visit = stages.reducing(_INTO[self.axis], self.op, resource, room, self.dtype, slots)
        return stages.Stages(visit)

    def _slots_shape(self, shape: ProblemShape) -> tuple[int, int]:
        return stages.slots_shape(_INTO[self.axis], shape.m, shape.n, shape.vector_cores)

    def __str__(self) -> str:
        along = "all" if self.axis is None else f"axis {self.axis}"
        return f"{VisitorImpl.__str__(self)} ({self.op}, {along})"
