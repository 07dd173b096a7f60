"""The nodes that a fused function needs beyond CATLASS's. Each states one form, and no more."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from catlass_py.device.formats import INT32, DType
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.forms import Piece
from catlass_py.epilogue.meaning.maps import COLUMN, IndexMap
from catlass_py.epilogue.nodes.base import TensorArguments


@attrs.frozen
class Traced(VisitorImpl):
    """A node that only tracing makes."""

    dtype: DType
    name: str | None = attrs.field(default=None, kw_only=True)

    @property
    def element_output(self) -> DType:
        return self.dtype


def _columns(map: IndexMap, width: int) -> str:
    is_part = map.stride and map.extent not in (None, width)
    return f", columns {map.offset}:{map.offset + width}" if is_part else ""


@attrs.frozen
class AccSlice(Traced):
    """Some columns of the accumulator."""

    half: int | None
    offset: int
    width: int

    def meaning(self, m: MeaningBuilder) -> Value:
        return m.accumulator(half=self.half, offset=self.offset, width=self.width)

    def __str__(self) -> str:
        half = "" if self.half is None else f", half {self.half}"
        return f"AccLoad{half}, columns {self.offset}:{self.offset + self.width}"


@attrs.frozen
class Load(Traced):
    """An input, through any map."""

    map: IndexMap
    width: int

    Arguments: ClassVar[Any] = TensorArguments

    def meaning(self, m: MeaningBuilder) -> Value:
        return m.read("ptr", self.map, width=self.width)

    def __str__(self) -> str:
        return VisitorImpl.__str__(self) + _columns(self.map, self.width)


@attrs.frozen
class Gather(Load):
    """The rows of an input that another names."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        return (INT32,)

    def meaning(self, m: MeaningBuilder, rows: Value) -> Value:  # type: ignore[override]
        return m.read("ptr", attrs.evolve(self.map, row=rows), width=self.width)


@attrs.frozen
class Store(Traced):
    """An output or a part of one. With `combine`, a reduction that nothing else reads."""

    map: IndexMap
    width: int
    combine: str | None = None

    Arguments: ClassVar[Any] = TensorArguments

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        return m.write("ptr", x, self.map, combine=self.combine)

    def __str__(self) -> str:
        op = f" ({self.combine})" if self.combine else ""
        return VisitorImpl.__str__(self) + op + _columns(self.map, self.width)


@attrs.frozen
class Scatter(Store):
    """An output that starts as `base`, and takes each row where `rows` says."""

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        return self.dtype, INT32, self.dtype

    def meaning(  # type: ignore[override]
        self, m: MeaningBuilder, x: Value, rows: Value, base: Value
    ) -> Value:
        return m.write("ptr", x, attrs.evolve(self.map, row=rows), combine=self.combine, base=base)


@attrs.frozen
class View(Traced):
    """Pieces of its inputs, side by side."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]

    def meaning(self, m: MeaningBuilder, *inputs: Value) -> Value:
        return m.assemble(self.shape, self.pieces, inputs)

    def __str__(self) -> str:
        if not self.pieces[0].strides[-1]:
            return f"Broadcast {self.shape}"
        return f"{'Join' if len(self.pieces) > 1 else 'View'} {self.shape}"


@attrs.frozen
class RowReduce(Traced):
    """Gives `keep` columns for each `run`."""

    op: str
    source_type: DType
    run: int
    keep: int

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        return (self.source_type,)

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        runs = attrs.evolve(x, shape=(x.width // self.run, self.run))
        return m.reduce(runs, self.op, COLUMN, keep=self.keep)

    def __str__(self) -> str:
        op = f"{self.op} {self.keep}" if self.keep > 1 else self.op
        return f"RowReduce ({op} of {self.run})"


@attrs.frozen
class Total(Traced):
    """A reduction across rows, which a later pass reads."""

    op: str
    into: IndexMap

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        return m.reduce(x, self.op, self.into)

    def __str__(self) -> str:
        return f"Total ({self.op}, {'axis 0' if self.into.stride else 'all'})"


@attrs.frozen
class Reinterpret(Traced):
    """The same bits as another type."""

    source_type: DType

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        return (self.source_type,)

    def meaning(self, m: MeaningBuilder, x: Value) -> Value:
        return m.reinterpret(x, self.dtype)


@attrs.frozen
class Ends(Traced):
    """The one root of a graph with several ends. It does nothing."""

    others: tuple[DType, ...]

    def get_input_types(self, count: int) -> tuple[DType, ...]:
        return self.dtype, *self.others

    def meaning(self, m: MeaningBuilder, *inputs: Value) -> Value:
        return inputs[0]
