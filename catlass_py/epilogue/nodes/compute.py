"""The nodes that work within UB."""

from __future__ import annotations

import attrs

from catlass_py._support.validate import optional_flag
from catlass_py.device.formats import DType, as_element_type
from catlass_py.device.rounding import RoundMode, as_round_mode
from catlass_py.epilogue.compute.compute_fn import ComputeFn, as_compute_fn, check_input_count
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.nodes.base import name_field
from catlass_py.errors import GraphError


@attrs.frozen
class VisitorCompute(VisitorImpl):
    """Runs a ComputeFn on inputs that all have its `dtype`.

    Its arguments are scalars that override the op's fields.
    """

    op: ComputeFn = attrs.field(converter=as_compute_fn)
    dtype: DType = attrs.field(converter=as_element_type)
    name: str | None = name_field()

    @property
    def element_output(self) -> DType:
        """The node's `dtype`."""
        return self.dtype

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        """Its own type, as often as the op allows."""
        check_input_count(self.op, count)
        return (self.dtype,) * count

    def meaning(self, m: MeaningBuilder, *inputs: Value) -> Value:
        """The op, applied."""
        return m.apply(self.op, *inputs)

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

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        """A conversion."""
        return m.convert(x, self.to, self.round_mode, self.saturate)

    def __str__(self) -> str:
        mode = "" if self.round_mode is RoundMode.NONE else f" ({self.round_mode.value})"
        return VisitorImpl.__str__(self) + mode
