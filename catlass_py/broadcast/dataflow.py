"""A traced function as a flat list of named values, each one op or cast of the chip."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import attrs

from catlass_py._support.cache import BoundedCache
from catlass_py._support.order import in_order
from catlass_py.broadcast.profiles import Profile
from catlass_py.broadcast.shapes import Shape, full_shape
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import casts_in_place
from catlass_py.device.formats import Array, DType, Number
from catlass_py.epilogue.compute.compute_fn import ComputeFn, bind, rehearse, scalar_names
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.tracing.chip.legalise import legalise
from catlass_py.epilogue.tracing.language.capture import Capture
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Compute,
    Expr,
    Half,
    Input,
    Pool,
    Reduce,
)
from catlass_py.epilogue.tracing.language.operations import FILL, is_number, promote
from catlass_py.epilogue.tracing.language.trace import unused_name
from catlass_py.errors import UnsupportedError
from catlass_py.host.destinations import output_name

_NOT_ELEMENTWISE = {Reduce: "A reduction", Half: "fn.split"}


@attrs.frozen
class Expand:
    """Repeats a loaded tile along its broadcast axes, where the load itself cannot."""


@attrs.frozen(eq=False)
class Value:
    """An input if `op` is None, and otherwise the result of `op` on `operands`."""

    name: str
    dtype: DType
    op: ComputeFn | Cast | Expand | None = None
    operands: tuple[str, ...] = ()
    length: int = 1
    """The vector instructions that it takes."""

    @property
    def is_cast(self) -> bool:
        return isinstance(self.op, Cast)

    def __str__(self) -> str:
        if isinstance(self.op, ComputeFn):
            head, _, fields = str(self.op).removesuffix(")").partition("(")
        elif isinstance(self.op, Cast):
            mode = self.op.mode.value
            head, fields = "Cast", str(self.dtype) + ("" if mode == "none" else f", {mode}")
        else:
            head, fields = "Broadcast", ""
        return f"{self.name} = {head}({', '.join(filter(None, (*self.operands, fields)))})"


@attrs.frozen(eq=False)
class Dataflow:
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
    outputs, returns_tuple, _ = run
    for expr in in_order(outputs):
        if what := _NOT_ELEMENTWISE.get(type(expr.op)):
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
    values, names = _name_values(roots, {*run.trace.taken, *shapes}, small)
    return Dataflow(values, tuple(names[r] for r in roots), returns_tuple, shape, shapes)


def _as_tensor(output: Expr, name: str, spec: Array) -> Expr:
    """An output that depends on numbers alone fills a tensor like any of the inputs."""
    if not is_number(output.dtype):
        return output
    pool = Pool()
    like = pool.add(Input(name), spec.dtype, shape=spec.shape)
    return pool.add(FILL, promote([output.dtype]), like, output, line=output.line)


def _name_values(
    roots: Sequence[Expr], taken: Collection[str], to_expand: Collection[str]
) -> tuple[dict[str, Value], dict[Expr, str]]:
    values: dict[str, Value] = {}
    names: dict[Expr, str] = {}
    serial = itertools.count()
    for expr in in_order(roots):
        if isinstance(expr.op, Input):
            name = expr.op.name
            values.setdefault(name, Value(name, expr.dtype))
            if name in to_expand:
                source, name = name, unused_name(f"{name}_expanded", taken)
                values.setdefault(name, Value(name, expr.dtype, Expand(), (source,)))
        else:
            name = unused_name(f"t{next(serial)}", taken)
            operands = tuple(names[each] for each in expr.operands)
            assert isinstance(expr.op, Compute | Cast)
            op = expr.op.op if isinstance(expr.op, Compute) else expr.op
            values[name] = Value(name, expr.dtype, op, operands, _length(expr))
        names[expr] = name
    return values, names


def _length(expr: Expr) -> int:
    program = isinstance(expr.op, Compute) and rehearse(expr.op.op, expr.dtype, len(expr.operands))
    return len(program.steps) if program else 1


class Recorder:
    """Records the ops of a dataflow. Only one whose numbers have changed records again."""

    def __init__(self, flow: Dataflow, arch: Arch) -> None:
        self._arch = arch
        self._fixed: dict[str, Program] = {}
        self._varying: list[tuple[Value, ComputeFn, tuple[str, ...]]] = []
        for value in flow.values.values():
            if isinstance(value.op, ComputeFn) and (names := scalar_names(value.op)):
                self._varying.append((value, value.op, names))
            elif isinstance(value.op, ComputeFn):
                self._fixed[value.name] = self._record(value, value.op, {})
        self._recent: BoundedCache[Program] = BoundedCache(2 * len(self._varying))

    def programs(self, numbers: Mapping[str, Number]) -> dict[str, Program]:
        """The program of each op, by the name of its value."""
        programs = dict(self._fixed)
        for value, op, names in self._varying:
            key = value.name, repr([numbers[name] for name in names])
            make = functools.partial(self._record, value, op, numbers)
            programs[value.name] = self._recent.get(key, make)
        return programs

    def _record(self, value: Value, op: ComputeFn, numbers: Mapping[str, Number]) -> Program:
        program = record(bind(op, numbers), value.dtype, len(value.operands))
        program.check_chip(self._arch)
        return program
