"""Which scalar operands in an op's record are its fields, and which are constants.

A record holds only values. So the op is called again with each field sealed in turn. The field is
*direct* if the op issues the same steps without looking at it, as it then does for any value.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from catlass_py.codegen.cpp.spelling import constant, double_literal, type_name
from catlass_py.device.commands import Command, Step, issuing_to
from catlass_py.device.formats import FLOAT16, FLOAT32, DType, Number
from catlass_py.device.issuing import Sealed
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.cpp_fn import CppFn
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.graph.folding import Chain


class FieldUse(NamedTuple):
    """How an op uses its `scalars`."""

    sources: tuple[int | None, ...]
    """For each scalar operand in step order, the direct field that it is, if any."""
    direct: tuple[bool, ...]
    """For each field, whether another value would leave the op's C++ as it is."""
    types: tuple[str, ...]
    """For each field its C++ type, which is `T` unless the op's own source says otherwise."""

    def typed(self, field: int, value: Number, dtype: DType) -> tuple[str, str]:
        """The field's type where `T` is `dtype`, and `value` as an expression of that type."""
        kind = self.types[field]
        floats = {"T": dtype, "float": FLOAT32, "half": FLOAT16}.get(kind)
        if floats is not None:
            return type_name(floats), constant(value, floats)
        literal = double_literal(float(value)) if kind == "double" else int(value)
        return kind, f"static_cast<{kind}>({literal})"

    @property
    def passed(self) -> list[int]:
        """The fields that the C++ struct has, in order."""
        return sorted({source for source in self.sources if source is not None})


def field_use(op: ComputeFn, dtype: DType, input_count: int) -> FieldUse:
    """`op` is bound and can be recorded."""
    if isinstance(op, Chain):
        return _joined([field_use(each, dtype, len(sources)) for each, sources in op.links])
    if isinstance(op, CppFn):
        # Its source is exported, and takes every field as it is.
        types = op.shipped(dtype, input_count).fields
        return FieldUse(tuple(range(len(types))), (True,) * len(types), types)
    program = record(op, dtype, input_count)
    sources: list[int | None] = [None] * len(_numbers(program.commands))
    direct = []
    for field in range(len(op.scalars)):
        positions = _positions_of(op, field, program)
        direct.append(positions is not None)
        for position in positions or ():
            sources[position] = field
    return FieldUse(tuple(sources), tuple(direct), ("T",) * len(direct))


def _joined(uses: list[FieldUse]) -> FieldUse:
    sources: list[int | None] = []
    direct: list[bool] = []
    for use in uses:
        sources += [None if each is None else len(direct) + each for each in use.sources]
        direct += use.direct
    return FieldUse(tuple(sources), tuple(direct), tuple(x for use in uses for x in use.types))


def _positions_of(op: ComputeFn, field: int, program: Program) -> list[int] | None:
    """The scalar operands that are the field, or None if it is not direct."""
    scalars: list[Any] = list(op.scalars)
    scalars[field] = sealed = Sealed(type(scalars[field]))
    commands: list[Command] = []
    try:
        with issuing_to(commands.append):
            op.with_scalars(scalars)(program.dst, program.dst.size, *program.inputs)
    except Exception:  # It computes with the field, or branches on it.
        return None
    if _outline(commands) != _outline(program.commands):
        return None
    pairs = list(zip(_numbers(commands), _numbers(program.commands), strict=True))
    # Spelt out, two NaNs are equal and the two zeros are not.
    if any(new is not sealed and repr(new) != repr(old) for new, old in pairs):
        return None
    return [position for position, (new, _) in enumerate(pairs) if new is sealed]


def _numbers(commands: Iterable[Command]) -> list[object]:
    operands = (each for step in commands if isinstance(step, Step) for each in step.operands)
    return [operand for operand in operands if not isinstance(operand, LocalTensor)]


def _outline(commands: Iterable[Command]) -> list[object]:
    return [
        (step.name, [each if isinstance(each, LocalTensor) else None for each in step.operands])
        for step in commands
        if isinstance(step, Step)
    ]
