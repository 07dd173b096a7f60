"""Issues what a compiled ComputeFn called, as a Python op would have."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.codegen.cpp.spelling import type_name
from catlass_py.cpp.compiler import CompileError
from catlass_py.cpp.loading.recording import BUFFER_PITCH, Call, Operand, Recording
from catlass_py.device.casts import scalar_as
from catlass_py.device.commands import Barrier, issue
from catlass_py.device.formats import FLOAT32, FLOAT64, DType, Number, is_integer
from catlass_py.device.instructions import COMPARISONS, INSTRUCTIONS
from catlass_py.device.issuing import VecCall
from catlass_py.device.tensors import LocalTensor
from catlass_py.errors import ArgumentError, GraphError

_FUNCTIONS = {row.cpp_name: row.function for row in INSTRUCTIONS.values()}
_ROUND_MODES = ("none", "rint", "floor", "ceil", "round", "trunc", "odd")

Calls = Sequence[Call | None]


def replay(
    name: str,
    record: Callable[[str], Recording],
    scalars: Sequence[Number],
    buffers: Sequence[LocalTensor],
) -> None:
    """`record` runs the op on a C++ type. `buffers` are `dst` and the inputs."""
    # No chip has float64, which serves to judge a formula: it takes float32's steps.
    dtype = FLOAT32 if buffers[0].dtype == FLOAT64 else buffers[0].dtype
    element = type_name(dtype)
    recording = record(element)
    _check_fields(name, recording, scalars, element)
    first, second, *_ = (*recording.rounds, (), ())
    line = SourceLine("", 0)
    exact = first if recording.failure else _before_rounding(first, record)
    for call, twin in zip(first, exact, strict=True):
        if call is None or twin is None:
            issue(Barrier(line=line))
            continue
        line = call.line
        _check_types(name, call, element)
        dst, *operands = (
            _unrounded(each.value, other.value, dtype, scalars)
            if each.value is not None and other.value is not None
            else _buffer(each, buffers)
            for each, other in zip(call.operands, twin.operands, strict=True)
        )
        step = VecCall(_FUNCTIONS[call.name])
        step.line = line
        step.step(dst, tuple(operands), call.lanes, _mode(name, call, dtype))
    place = f", after {line}" if line.lineno else ""
    if recording.forbidden:
        problem = f"calls {recording.forbidden}{place}, but an op has only lane-wise instructions"
        raise GraphError(f"{name} {problem} (rule F1). Write a node.", rule="F1")
    if recording.failure:
        raise GraphError(f"{name} {recording.failure}{place}.", rule="crash")
    for old, new in itertools.zip_longest(first, second):
        if repr(old) != repr(new):
            line = next((each.line for each in (new, old) if each), line)
            problem = f"differs on its second call, at {line}, but an op keeps no state"
            raise GraphError(f"{name} {problem} (rule F1).", rule="state", line=line)


def _check_fields(name: str, recording: Recording, scalars: Sequence[Number], element: str) -> None:
    if recording.is_unfit:
        kind, index = recording.fields[-1], len(recording.fields) - 1
        raise ArgumentError(
            f"{name}: scalar {index} goes into a field of type {element if kind == 'T' else kind}, "
            f"which cannot hold {scalars[index]!r}.",
            rule="scalar",
        )
    if recording.rounds and len(recording.fields) != len(scalars):
        problem = f"has {len(recording.fields)} fields for {element} on this chip"
        raise GraphError(f"{name} {problem}, and {len(scalars)} elsewhere.", rule="F5")


def _check_types(name: str, call: Call, element: str) -> None:
    mask = {"Compare": 0, "Select": 1}.get(call.name)
    for position, each in enumerate(call.operands):
        if each.type != element and position != mask:
            raise GraphError(
                f"{name} gives {call.name} an operand of type {each.type}, but an op has one type, "
                f"here {element} (rule F2), at {call.line}.",
                rule="F2",
                line=call.line,
            )


def _mode(name: str, call: Call, dtype: DType) -> str | None:
    if call.name == "Compare":
        return list(COMPARISONS)[call.mode]
    if call.name == "Select" and call.mode != (call.operands[-1].value is not None):
        problem = f"gives Select a SELMODE that does not suit its last source, at {call.line}"
        raise GraphError(f"{name} {problem}.", rule="operands", line=call.line)
    if call.name != "Cast":
        return None
    if f"cast_{_ROUND_MODES[call.mode]}" not in INSTRUCTIONS:
        problem = f"casts {dtype} to itself without rounding to a whole number (rule F2)"
        raise GraphError(f"{name} {problem}, at {call.line}.", rule="F2", line=call.line)
    return _ROUND_MODES[call.mode]


def _buffer(operand: Operand, buffers: Sequence[LocalTensor]) -> LocalTensor:
    """One of `buffers`, or else one that the rules of an op will refuse."""
    index, offset = divmod(operand.address or 0, BUFFER_PITCH)
    if not offset and 1 <= index <= len(buffers):
        return buffers[index - 1]
    return buffers[0][1:]


def _before_rounding(calls: Calls, record: Callable[[str], Recording]) -> Calls:
    """The same calls on the widest type that makes them, for the scalars that the author meant."""
    if any(each.value is not None for call in calls if call for each in call.operands):
        for wide in ("double", "float"):
            with contextlib.suppress(CompileError):
                for twins in record(wide).rounds[:1]:
                    if list(_without_numbers(twins)) == list(_without_numbers(calls)):
                        return twins
    return calls


def _without_numbers(calls: Calls) -> Iterator[object]:
    return (call and (call.name, [each.address for each in call.operands]) for call in calls)


def _unrounded(value: float, wide: float, dtype: DType, scalars: Sequence[Number]) -> Number:
    """A number that rounds to `value`. A Python op's record holds it so, and checks rely on it."""
    if is_integer(dtype):
        # A fraction that C++ cut off is put back, to be refused as it is in a Python op.
        return wide if math.isfinite(wide) and 0 < abs(wide - value) < 1 else int(value)
    with np.errstate(all="ignore"):
        literal = float(f"{wide:.6g}")
        if wide not in scalars and float(np.float32(literal)) == wide:
            wide = literal  # As in 0.1f.
        candidates = (
            x for x in (wide, *scalars) if repr(float(scalar_as(x, dtype))) == repr(value)
        )
        return next(candidates, value)
