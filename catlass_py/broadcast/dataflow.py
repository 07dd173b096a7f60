"""A traced function as a meaning, with the names and the readers that its steps need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from catlass_py._support.order import in_order
from catlass_py.broadcast.profiles import Profile
from catlass_py.broadcast.shapes import Shape, full_shape
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import casts_in_place
from catlass_py.device.formats import Array, DType, Number
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.compute.compute_fn import ComputeFn, rehearse
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read, Write
from catlass_py.epilogue.meaning.maps import FULL, Source
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.epilogue.tracing.chip.legalise import legalise
from catlass_py.epilogue.tracing.language.capture import Capture, wide_input
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Compute,
    Expr,
    Input,
    Move,
    Pool,
    Reduce,
)
from catlass_py.epilogue.tracing.language.operations import FILL, is_number, promote
from catlass_py.epilogue.tracing.language.trace import unused_name
from catlass_py.errors import UnsupportedError
from catlass_py.host.destinations import output_name

_WIDTH = 1
"""Every element of the result is a row to the forms; the engines choose the panels."""


@attrs.frozen(eq=False)
class Value:
    """A name for the form at `number` in the meaning, and for its operands."""

    name: str
    number: int
    form: Form
    operands: tuple[str, ...] = ()
    length: int = 1
    """The vector instructions that it takes."""

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def op(self) -> ComputeFn | None:
        return self.form.op if isinstance(self.form, Apply) else None

    @property
    def is_input(self) -> bool:
        return isinstance(self.form, Read) and not self.operands

    @property
    def is_expansion(self) -> bool:
        """Whether it finishes a read, by repeating a tile where the load itself cannot."""
        return isinstance(self.form, Read) and bool(self.operands)

    @property
    def is_cast(self) -> bool:
        return isinstance(self.form, Convert)

    def __str__(self) -> str:
        match self.form:
            case Apply(op=op):
                head, _, fields = str(op).removesuffix(")").partition("(")
            case Convert(round_mode=mode):
                rounding = "" if mode is RoundMode.NONE else f", {mode.value}"
                head, fields = "Cast", f"{self.dtype}{rounding}"
            case _:
                head, fields = "Broadcast", ""
        return f"{self.name} = {head}({', '.join(filter(None, (*self.operands, fields)))})"


@attrs.frozen(eq=False)
class Dataflow:
    meaning: Meaning
    """It ends with the write of each output."""
    values: Mapping[str, Value]
    """By name, each after its operands."""
    outputs: tuple[str, ...]
    returns_tuple: bool
    shape: Shape
    """What the inputs broadcast to, and so the shape of every output."""
    input_shapes: Mapping[str, Shape]
    readers: Mapping[str, Sequence[str]] = attrs.field(init=False)

    @readers.default
    def _find_readers(self) -> Mapping[str, Sequence[str]]:
        readers: dict[str, list[str]] = {name: [] for name in self.values}
        for value in self.values.values():
            for operand in dict.fromkeys(value.operands):
                readers[operand].append(value.name)
        return readers

    @property
    def output_names(self) -> list[str]:
        count = len(self.outputs)
        return [output_name(index, count) for index in range(count)]

    def bind(self, numbers: Mapping[str, Number], arch: Arch) -> Meaning:
        """The meaning with these numbers, its ops recorded and held to the chip's rules."""
        meaning = self.meaning.bind(numbers)
        for form in meaning.forms:
            if isinstance(form, Apply):
                form.program.check_chip(arch)
        return meaning

    def is_private(self, name: str) -> bool:
        """Whether one operation reads the value, and nothing else does."""
        return len(self.readers[name]) == 1 and name not in self.outputs

    def casts_in_place(self, value: Value, profile: Profile) -> bool:
        """Whether it is a cast that both the language and the chip let write over its source."""
        is_allowed = value.is_cast and profile.assumed("convert_inplace")
        return is_allowed and casts_in_place(self.values[value.operands[0]].dtype, value.dtype)

    def between(self, sources: Collection[str], results: Sequence[str]) -> list[Value]:
        """What it takes to make `results` of `sources`, in order. It may include inputs."""
        order = in_order(results, lambda name: self.values[name].operands, sources)
        return [self.values[name] for name in order]


def dataflow_of(
    run: Capture, tensors: Mapping[str, Array], arch: Arch, profile: Profile
) -> Dataflow:
    """The dataflow of a function that ran on these tensors, of which there is at least one."""
    shapes = {name: array.shape for name, array in tensors.items()}
    outputs, returns_tuple = run.outputs, run.returns_tuple
    for expr in in_order(outputs):
        if isinstance(expr.op, Input) and expr.op.is_wide:
            raise wide_input(expr.op.name)
        if isinstance(expr.op, Reduce | Move):
            what = "A reduction" if isinstance(expr.op, Reduce) else "fn.split, a view or an index"
            raise UnsupportedError(
                f"{what} is not element-wise, so Elementwise cannot run it. "
                f"Do that before or after the call.{expr.citation}",
                line=expr.line,
            )
    shapes |= {name: array.shape for name, array in run.captured_in_use.items()}
    shape = full_shape(list(shapes.items()))
    roots = [_as_tensor(each, *next(iter(tensors.items()))) for each in outputs]
    roots = legalise(roots, arch, widen=profile.assumed("compute_precision") == "float32")
    expands = not profile.assumed("broadcast_in_transfer")
    small = {name for name, own in shapes.items() if expands and math.prod(own) < math.prod(shape)}
    forms, values, results = _name_values(roots, {*run.trace.taken, *shapes}, small)
    forms += [_write_of(each, output_name(at, len(results))) for at, each in enumerate(results)]
    names = tuple(each.name for each in results)
    return Dataflow(Meaning(tuple(forms), _WIDTH), values, names, returns_tuple, shape, shapes)


def _as_tensor(output: Expr, name: str, spec: Array) -> Expr:
    """An output that depends on numbers alone fills a tensor like any of the inputs."""
    if not is_number(output.dtype):
        return output
    pool = Pool()
    like = pool.add(Input(name), spec.dtype, shape=spec.shape)
    return pool.add(FILL, promote([output.dtype]), like, output, line=output.line)


def _name_values(
    roots: Sequence[Expr], taken: Collection[str], to_expand: Collection[str]
) -> tuple[list[Form], dict[str, Value], list[Value]]:
    """The forms, their values by name, and the value of each root."""
    forms: list[Form] = []
    values: dict[str, Value] = {}
    value_of: dict[Expr, Value] = {}
    serial = itertools.count()
    for expr in in_order(roots):
        operands = [value_of[each] for each in expr.operands]
        is_input = isinstance(expr.op, Input)
        name = (
            expr.op.name if isinstance(expr.op, Input) else unused_name(f"t{next(serial)}", taken)
        )
        if name not in values:
            forms.append(_form_of(expr, tuple(each.number for each in operands)))
            names = tuple(each.name for each in operands)
            values[name] = Value(name, len(forms) - 1, forms[-1], names, _length(forms[-1]))
        if is_input and name in to_expand:
            read, name = values[name], unused_name(f"{name}_expanded", taken)
            values.setdefault(name, attrs.evolve(read, name=name, operands=(read.name,)))
        value_of[expr] = values[name]
    return forms, values, [value_of[root] for root in roots]


def _form_of(expr: Expr, operands: tuple[int, ...]) -> Form:
    common: dict[str, Any] = {"dtype": expr.dtype, "width": _WIDTH, "operands": operands}
    match expr.op:
        case Input(name):
            return Read(source=Source(0, name), map=FULL, **common)
        case Cast(_, mode, saturate):
            source = expr.operands[0].dtype
            return Convert(source_type=source, round_mode=mode, saturate=saturate, **common)
    assert isinstance(expr.op, Compute)
    return Apply(op=expr.op.op, **common)


def _write_of(value: Value, name: str) -> Write:
    target = Source(1, name)
    return Write(dtype=value.dtype, width=_WIDTH, operands=(value.number,), source=target, map=FULL)


def _length(form: Form) -> int:
    program = isinstance(form, Apply) and rehearse(form.op, form.dtype, len(form.operands))
    return len(program.steps) if program else 1
