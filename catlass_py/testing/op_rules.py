"""The rules of a ComputeFn that one recording cannot show: simple fields, and no state."""

from __future__ import annotations

import collections
import dataclasses
import dis
import enum
import inspect
import itertools
import numbers
from collections.abc import Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.arch import Arch
from catlass_py.device.commands import Step
from catlass_py.device.formats import DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of
from catlass_py.epilogue.compute.program import RECORDED_LENGTH, Program, record
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.errors import GraphError
from catlass_py.testing.faults import start_of

_SIMPLE = (numbers.Real, np.generic, Scalar, str, enum.Enum, type(None))
_DATA = (*_SIMPLE, LocalTensor, tuple, list, dict, set, np.ndarray)
_HOLDERS = (collections.deque, SimpleNamespace, itertools.count)
_OTHER_LENGTHS = (32, 96, 4096, 2**17)
_REPEATS = 3


def check_aggregate(op: ComputeFn) -> None:
    """Rule F5: the list of its scalars alone must build the op."""
    for kind in type(op).__mro__[:-1]:
        for name in ("__init__", "__attrs_pre_init__", "__attrs_post_init__", "__post_init__"):
            method = vars(kind).get(name)
            if isinstance(method, FunctionType) and not _is_generated(kind, method):
                line = start_of(method)
                raise GraphError(
                    f"{kind.__name__} defines {name} at {line}, but an op has no constructor. "
                    "Declare its scalars as the fields of an @attrs.frozen class.",
                    rule="F5",
                    line=line,
                )
    for name, value in fields_of(op).items():
        if not isinstance(value, _SIMPLE):
            raise GraphError(
                f"Its field {name!r} holds a {type(value).__name__}, but an op has only simple "
                "fields, such as numbers. Pass a tensor as an input.",
                rule="F5",
                line=_line_naming(op, name),
            )


def record_soundly(op: ComputeFn, dtype: DType, count: int, arch: Arch) -> Program:
    """The op's program, once it has proved the same on every call and at every length."""
    before = _state(op)
    try:
        program = record(op, dtype, count)
    except (attrs.exceptions.FrozenError, dataclasses.FrozenInstanceError) as error:
        message = "It assigns to itself, but an op keeps no state between calls (rule F1)."
        raise GraphError(message, rule="state").with_traceback(error.__traceback__) from None
    for name, value in _state(op).items():
        if before.get(name) != value:
            line = _line_naming(op, name[1])
            raise GraphError(
                f"A call changes the {name[0]} {name[1]!r}, at {line}, but an op keeps no state "
                "between calls (rule F1).",
                rule="state",
                line=line,
            )
    for length in (RECORDED_LENGTH,) * _REPEATS + _OTHER_LENGTHS:
        _check_same(program, record(op, dtype, count, length))
    program.check_chip(arch)
    for finding in program.differences(arch, "It"):
        if finding.severity == "warning":
            raise GraphError(finding.message, rule=finding.code)
    return program


def _check_same(first: Program, later: Program) -> None:
    for index, (old, new) in enumerate(itertools.zip_longest(_outline(first), _outline(later))):
        if old == new:
            continue
        line = (later if new else first).steps[index].line
        change = f"Step {index + 1} was {old or 'absent'} and then {new or 'absent'}, at {line}"
        if first.dst.size == later.dst.size:
            problem = f"{change}, but an op keeps no state between calls (rule F1)."
            raise GraphError(problem, rule="state", line=line)
        raise GraphError(
            f"{change}, when compute_length went from {first.dst.size} to {later.dst.size}. "
            "An op only passes it on as the count.",
            rule="length",
            line=line,
        )


def _outline(program: Program) -> list[str]:
    """Each step, in words that do not depend on where its buffers lie."""
    names: dict[object, str] = {each: f"src{index}" for index, each in enumerate(program.inputs)}
    names[program.dst] = "dst"

    def words(step: Step) -> str:
        return f"{step.name}({', '.join(names.get(each, repr(each)) for each in step.operands)})"

    return [words(step) for step in program.steps]


def _is_generated(kind: type, method: FunctionType) -> bool:
    is_decorated = "__attrs_attrs__" in vars(kind) or "__dataclass_params__" in vars(kind)
    is_synthetic = method.__code__.co_filename.startswith(("<attrs", "<string>"))
    return is_decorated and is_synthetic and method.__name__ == "__init__"


def _methods(op: ComputeFn) -> Iterator[FunctionType]:
    for kind in type(op).__mro__:
        for name, member in vars(kind).items():
            is_own = name == "__call__" or not name.startswith("__")
            if is_own and kind is not ComputeFn and isinstance(member, FunctionType):
                yield member


def _state(op: ComputeFn) -> dict[tuple[str, str], str]:
    """The plain data that the op's methods can reach, as text."""
    places: list[tuple[str, Any]] = [
        ("attribute", fields_of(op) | getattr(op, "__dict__", {})),
        *(("class attribute", vars(kind)) for kind in type(op).__mro__[:-1]),
    ]
    for method in _methods(op):
        reached = inspect.getclosurevars(method)
        places += [("global", reached.globals), ("variable", reached.nonlocals)]
    return {
        (place, name): repr(value)
        for place, values in places
        for name, value in values.items()
        if isinstance(value, _DATA + _HOLDERS) and not name.startswith("__")
    }


def _line_naming(op: ComputeFn, name: str) -> SourceLine | None:
    """The first line of the op's methods that uses `name`, or else the start of one."""
    methods = list(_methods(op))
    for code in (method.__code__ for method in methods):
        uses = [each.offset for each in dis.get_instructions(code) if each.argval == name]
        for start, stop, lineno in code.co_lines() if uses else ():
            if lineno and start <= uses[0] < stop and lineno > code.co_firstlineno:
                return SourceLine(code.co_filename, lineno)
    return start_of(methods[0]) if methods else None
