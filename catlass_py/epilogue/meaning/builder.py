"""What a node's `meaning` is given to state itself with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py._support.source import refusal
from catlass_py._support.validate import one_of, optional_flag, whole_number
from catlass_py.device.formats import INT32, Array, DType, DTypeLike, as_element_type, wide_type
from catlass_py.device.reductions import RANKINGS, REDUCTIONS
from catlass_py.device.rounding import RoundMode, as_round_mode
from catlass_py.epilogue.compute.compute_fn import ComputeFn, as_compute_fn
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.meaning import forms
from catlass_py.epilogue.meaning.forms import Form, Piece
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, COLUMN, FULL, IndexMap, Source
from catlass_py.errors import GraphError


class GatedError(Exception):
    """A node has asked for a half, so the result is half as wide as was thought."""


@attrs.frozen
class Value:
    """A value within a meaning. `shape` has the axes of its columns, and leaves out the rows."""

    number: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class MeaningBuilder:
    """The `m` of `meaning(self, m, *inputs)`. `n` is the number of columns of the result."""

    def __init__(self, n: int, *, is_gated: bool = False) -> None:
        self.n = n
        self._is_gated = is_gated
        self._forms: list[Form] = []
        self._numbers: dict[str, Source] = {}
        self._references: set[int] = set()
        self._member, self._name = 0, ""
        self._dtype: Any = None
        self._fields: Sequence[str] = ()

    def accumulator(
        self,
        dtype: DTypeLike = None,
        *,
        half: int | None = None,
        offset: int = 0,
        width: int | None = None,
    ) -> Value:
        """The product, or in a gated epilogue one half of it. By default, all its columns."""
        columns = whole_number("width", self.n if width is None else width, most=self.n)
        whole_number("offset", offset, most=self.n - columns)
        map = IndexMap(half=half, offset=offset, extent=None if columns == self.n else self.n)
        return self._read(ACCUMULATOR, map, dtype, width)

    def read(
        self,
        field: str,
        map: IndexMap = FULL,
        *,
        dtype: DTypeLike = None,
        width: int | None = None,
    ) -> Value:
        """The tensor in a field of `Arguments`. By default it has the node's type and n columns."""
        return self._read(self._source(field), map, dtype, width)

    def scalar(self, field: str) -> Scalar:
        """The number in a field of `Arguments`, for a field of an op."""
        name = f"{self._name}.{field}"
        self._numbers[name] = self._source(field)
        return Scalar(name)

    def apply(self, op: ComputeFn | type[ComputeFn], *values: Value) -> Value:
        """A ComputeFn on values of one type, whose shapes broadcast."""
        types = {self._checked(each).dtype for each in values} or {self._dtype}
        if len(types) > 1:
            listed = " and ".join(sorted(map(str, types)))
            raise refusal(GraphError, f"An op has one type, got {listed}", "Use m.convert.")
        shape = max((each.shape for each in values), key=len, default=(self.n,))
        if len({each.width for each in values}) > 1:
            try:
                shape = np.broadcast_shapes(*(each.shape for each in values))
            except ValueError:
                listed = " and ".join(str(each.shape) for each in values)
                raise refusal(GraphError, f"The shapes {listed} do not broadcast") from None
            values = tuple(self.view(x, lambda x: np.broadcast_to(x, shape)) for x in values)
        return self._add(forms.Apply, types.pop(), shape, values, op=as_compute_fn(op))

    def convert(
        self,
        value: Value,
        dtype: DTypeLike,
        round_mode: RoundMode | str = "none",
        saturate: bool | None = None,
    ) -> Value:
        """The value as `cast` gives it in another type."""
        target, mode = as_element_type(dtype), as_round_mode(round_mode)
        if target == self._checked(value).dtype:
            raise refusal(GraphError, f"A conversion needs two types, got {target} twice")
        how = {"round_mode": mode, "saturate": optional_flag("saturate", saturate)}
        return self._add(
            forms.Convert, target, value.shape, [value], source_type=value.dtype, **how
        )

    def reinterpret(self, value: Value, dtype: DTypeLike) -> Value:
        """The same bits as another type of their size."""
        if (target := as_element_type(dtype)).itemsize != self._checked(value).dtype.itemsize:
            raise refusal(GraphError, f"{value.dtype} and {target} differ in size")
        how = {"source_type": value.dtype, "keeps_bits": True}
        return self._add(forms.Convert, target, value.shape, [value], **how)

    def view(self, value: Value, rearrange: Callable[[Array], Array]) -> Value:
        """Its columns as NumPy rearranges one row, as in `lambda x: x.reshape(-1, 128)[:, 64:]`.

        The function may slice, reshape, transpose and broadcast.
        """
        columns = np.arange(self._checked(value).width)
        chosen = np.atleast_1d(rearrange(columns.reshape(value.shape)))
        if np.array_equal(chosen.ravel(), columns):
            return attrs.evolve(value, shape=chosen.shape)
        if not np.may_share_memory(chosen, columns) and chosen.size != 1:
            mend = (
                "Slice, reshape, transpose or broadcast; for a reshape after a slice, view twice."
            )
            raise refusal(GraphError, "The function must give a view, and not an empty one", mend)
        return self.assemble(chosen.shape, [Piece.of(chosen)], [value])

    def join(self, *values: Value) -> Value:
        """The values side by side along their last axis."""
        kinds = {(self._checked(each).dtype, each.shape[:-1]) for each in values}
        if len(kinds) != 1:
            raise refusal(GraphError, "Values to join must differ only in their last extent")
        pieces = [Piece.of(np.arange(each.width).reshape(each.shape)) for each in values]
        shape = (*values[0].shape[:-1], sum(each.extent for each in pieces))
        return self.assemble(shape, pieces, values)

    def assemble(
        self, shape: tuple[int, ...], pieces: Sequence[Piece], values: Sequence[Value]
    ) -> Value:
        """What `view` and `join` come to: a strided piece of each value, side by side."""
        how = {"shape": shape, "pieces": tuple(pieces)}
        return self._add(forms.View, values[0].dtype, shape, values, **how)

    def reduce(self, value: Value, op: str, into: IndexMap = COLUMN, *, keep: int = 1) -> Value:
        """The `sum`, `max` or `min` of a float32 or int32 value.

        With `COLUMN` it runs along the last axis, which keeps the extent 1. There `top` gives the
        `keep` largest, `argtop` their places, and `argmin` that of the smallest. With `ROW` it runs
        down the rows, and with `SCALAR` over everything; either takes a device another pass.
        """
        if self._checked(value).dtype != wide_type(value.dtype):
            problem = f"A reduction takes {wide_type(value.dtype)}, got {value.dtype}"
            raise refusal(GraphError, problem, "Use m.convert.")
        if into != COLUMN:
            total = Source(self._member, len(self._forms))
            self._write(total, value, into, one_of("reduction", op, REDUCTIONS), None)
            shape = value.shape if into.stride else (1,)
            back = IndexMap(row=into.row, stride=into.stride)
            return attrs.evolve(self._read(total, back, value.dtype, math.prod(shape)), shape=shape)
        op, run = one_of("reduction", op, (*REDUCTIONS, *RANKINGS)), value.shape[-1]
        whole_number("keep", keep, least=1, most=run if op in ("top", "argtop") else 1)
        dtype = INT32 if op.startswith("arg") else value.dtype
        shape = (*value.shape[:-1], keep)
        return self._add(forms.Reduce, dtype, shape, [value], op=op, run=run, keep=keep)

    def write(
        self,
        field: str,
        value: Value,
        map: IndexMap = FULL,
        *,
        combine: str | None = None,
        base: str | Value | None = None,
    ) -> Value:
        """Make the tensor in a field of `Arguments` an output, and give `value` back.

        With `combine` (`sum`, `max` or `min`), all that the map sends to one place is folded. A
        scatter starts from the tensor in the field `base`.
        """
        op = None if combine is None else one_of("reduction", combine, REDUCTIONS)
        if (base is None) != isinstance(map.row, str):
            raise refusal(GraphError, "A scatter needs both a base and a map whose row is a value")
        if op is None and not map.stride and self._checked(value).width > 1:
            raise refusal(GraphError, "Writing many columns to one needs `combine`")
        if op is not None and map.row == FULL.row and map.stride:
            raise refusal(GraphError, "This map gives each element its own place: drop `combine`")
        start = None
        if base is not None:
            start = self._source(base) if isinstance(base, str) else self._referred(base)
        self._write(self._source(field), value, map, op, start)
        return value

    def _read(self, source: Source, map: IndexMap, dtype: DTypeLike, width: int | None) -> Value:
        element = self._dtype if dtype is None else as_element_type(dtype)
        shape = (self.n if width is None else whole_number("width", width),)
        return self._add(forms.Read, element, shape, (), source=source, map=self._resolved(map))

    def _write(
        self, target: Source, value: Value, map: IndexMap, op: str | None, base: Source | None
    ) -> None:
        how = {"source": target, "map": self._resolved(map), "combine": op, "base": base}
        self._add(forms.Write, self._checked(value).dtype, value.shape, [value], **how)

    def _add(
        self,
        kind: type[Form],
        dtype: DType,
        shape: tuple[int, ...],
        operands: Sequence[Value],
        /,
        **fields: Any,
    ) -> Value:
        numbers, width = tuple([each.number for each in operands]), math.prod(shape)
        self._forms.append(
            kind(dtype=dtype, width=width, operands=numbers, member=self._member, **fields)
        )
        return Value(len(self._forms) - 1, dtype, shape)

    def _resolved(self, map: IndexMap) -> IndexMap:
        """The map in plain columns, and with a tensor in place of a value that names rows."""
        if not isinstance(map.row, str):
            map = attrs.evolve(map, row=self._referred(map.row))
        if map.half is None:
            return map
        if not self._is_gated:
            raise GatedError
        return attrs.evolve(map, offset=map.offset + map.half * self.n, extent=2 * self.n)

    def _referred(self, value: Value) -> Source:
        form = self._forms[self._checked(value).number]
        if not isinstance(form, forms.Read) or form.source.member < 0 or form.source.is_total:
            raise refusal(GraphError, "Rows and a base must come straight from m.read")
        self._references.add(value.number)
        return form.source

    def _source(self, field: str) -> Source:
        if field not in self._fields:
            known = ", ".join(self._fields) or "none"
            raise refusal(GraphError, f"Arguments has no field {field!r}", f"It has: {known}.")
        return Source(self._member, field)

    @staticmethod
    def _checked(value: Value) -> Value:
        if not isinstance(value, Value):
            mend = "A number goes in a field of an op, as in ops.Muls(2)."
            raise refusal(GraphError, f"Expected a value of the meaning, got {value!r}", mend)
        return value
