"""What the built-in nodes share."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from catlass_py.device.formats import DType, as_element_type
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.compute.scalar import check_name
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.meaning.maps import FULL, IndexMap
from catlass_py.errors import ArgumentError


def name_field() -> Any:
    return attrs.field(default=None, kw_only=True, validator=attrs.validators.optional(check_name))


def half_field() -> Any:
    def check(_: object, __: object, half: object) -> None:
        if half not in (None, 0, 1):
            raise ArgumentError(f"half must be 0, 1 or None, got {half!r}.")

    return attrs.field(default=None, kw_only=True, validator=check)


@attrs.frozen
class TypedNode(VisitorImpl):
    """A node that is declared with its element type."""

    dtype: DType = attrs.field(converter=as_element_type)
    name: str | None = name_field()
    half: int | None = half_field()
    """In a gated epilogue, which half of a tensor twice as wide as the result it works on."""

    @property
    def element_output(self) -> DType:
        """The node's `dtype`."""
        return self.dtype

    def __str__(self) -> str:
        text = VisitorImpl.__str__(self)
        return text if self.half is None else f"{text}, half {self.half}"


@attrs.frozen
class TensorArguments:
    """The one GM tensor of a built-in node. It carries its own layout."""

    ptr: GlobalTensor


@attrs.frozen
class TensorNode(TypedNode):
    """A node whose one argument is a GM tensor."""

    Arguments: ClassVar[Any] = TensorArguments
    index_map: ClassVar[IndexMap] = FULL

    @attrs.frozen
    class Params:
        """The tensor, and the column at which the node's half of it starts."""

        tensor: GlobalTensor
        first_col: int

    def get_matrix_shape(self, problem_shape: ProblemShape) -> tuple[int, int]:
        """The last two extents of its tensor."""
        width, map = problem_shape.n * (1 if self.half is None else 2), self.index_map
        return problem_shape.m if map.has_rows else 1, width if map.stride else 1

    def can_implement(self, problem_shape: ProblemShape, args: TensorArguments) -> bool:
        """Whether there is a tensor, of the node's type and shape."""
        return (
            args.ptr is not None
            and args.ptr.dtype == self.dtype
            and args.ptr.shape[-2:] == self.get_matrix_shape(problem_shape)
        )

    def to_underlying_arguments(
        self, problem_shape: ProblemShape, args: TensorArguments, workspace: GlobalTensor
    ) -> Any:
        """Its `Params`; it has no workspace."""
        return self.Params(args.ptr, problem_shape.n * (self.half or 0))
