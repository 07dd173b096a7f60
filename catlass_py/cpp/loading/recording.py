"""Asks a compiled ComputeFn what it is and what it calls. `recorder.hpp` gives the answers."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from catlass_py._support.source import SourceLine
from catlass_py.cpp.compiler import CompileError, numbers_object
from catlass_py.cpp.loading.child import run
from catlass_py.cpp.loading.source import Source
from catlass_py.errors import GraphError

DRIVER = Path(__file__).absolute().with_name("recorder.hpp")
BUFFER_PITCH = 1 << 22
"""`dst` lies at this byte, and each input so much further."""
_USUAL_TYPES = ("float", "half", "bfloat16_t", "int32_t", "int16_t", "int8_t", "double")
_SECONDS, _OUTPUT_MIB = 3, 8


class Outline(NamedTuple):
    fields: int
    least_inputs: int
    most_inputs: int | None


class Operand(NamedTuple):
    type: str
    address: int | None
    value: float | None


class Call(NamedTuple):
    """One vector instruction."""

    name: str
    mode: int
    lanes: int
    operands: tuple[Operand, ...]
    """`dst` comes first."""
    line: SourceLine


class Recording(NamedTuple):
    fields: tuple[str, ...]
    """The C++ type of each, which is `T` for the element type."""
    is_unfit: bool
    """Whether the last of those is an integer that cannot hold its scalar."""
    rounds: tuple[tuple[Call | None, ...], ...]
    """What each of two calls of the op issued. None is a barrier."""
    forbidden: str | None
    """The function that ended it, since no op may call that."""
    failure: str | None


@functools.lru_cache(maxsize=256)
def _built(source: Source, statement: str) -> Path | CompileError:
    main = f"""template <class T> using RecordedOp = {template_of(source)};
        int main() {{ Recorder::{statement}(); }}"""
    try:
        return source.build(main, objects=[numbers_object()])
    except CompileError as error:
        return error


def _first_built(source: Source, statements: Sequence[str], blamed: int) -> Path:
    """The program of the first statement that compiles, or else the error of the blamed one."""
    for statement in statements:
        program = _built(source, statement)
        if isinstance(program, Path) and not program.exists():  # The cache was cleared.
            program = _built.__wrapped__(source, statement)
        if isinstance(program, Path):
            return program
    error = _built(source, statements[blamed])
    raise CompileError(str(error), **vars(error))


def template_of(source: Source) -> str:
    """The op for the element type `T`. The user's template arguments follow that."""
    rest = source.arguments[1:-1].strip()
    return f"{source.name}<T, {rest}>" if rest else f"{source.name}<T>"


def outline_of(source: Source) -> Outline:
    """Raises `GraphError` if it is not built or not called as a ComputeFn is."""
    try:
        tries = [f"Describe<RecordedOp, {each}>" for each in ("float", "half", "int32_t")]
        answers, failure = run(_first_built(source, tries, 0), b"", seconds=_SECONDS)
    except CompileError as error:
        if error.line or "<driver>" not in error.output:
            raise
        raise GraphError(
            f"{source} of {source.path} is no ComputeFn, which is a template on one element type "
            "(rule F2). Write T for a second element type, as in "
            "'Cast<T, AscendC::RoundMode::CAST_FLOOR>'. A cast between two types is a "
            f"VisitorCast.\n{error}",
            rule="F2",
        ) from None
    if failure:
        raise GraphError(f"{source.path} {failure}, before {source} is called.", rule="crash")
    is_plain, fields, takes = answers.decode().split()
    if is_plain == "0":
        raise GraphError(
            f"{source} of {source.path} must be an aggregate of numbers, with no constructor and "
            "no private field (rule F5).",
            rule="F5",
        )
    if "1" not in takes:
        raise GraphError(
            f"{source} of {source.path} must be callable as op(dst, compute_length, inputs...), "
            "with LocalTensor<T>& dst, a uint32_t and LocalTensor<T> const& inputs (rule F4).",
            rule="F4",
        )
    if takes.endswith("1"):
        return Outline(int(fields), max(takes.index("1"), 1), None)
    return Outline(int(fields), takes.index("1"), takes.rindex("1"))


@functools.lru_cache(maxsize=1024)
def recording_of(source: Source, type: str, inputs: int, length: int, scalars: str) -> Recording:
    """`scalars` is their hexadecimal text. Raises `CompileError` if the op refuses the type."""
    # One program serves all usual types, unless the op compiles only for some.
    groups = [_USUAL_TYPES] * (type in _USUAL_TYPES) + [(type,)]
    tries = [f"Record<RecordedOp, {inputs}, {', '.join(each)}>" for each in groups]
    question = f"{'uint64_t' if type == 'double' else type} {length} {scalars}".encode()
    program = _first_built(source, tries, -1)
    answers, failure = run(program, question, seconds=_SECONDS, output_mib=_OUTPUT_MIB)
    fields: list[str] = []
    rounds: list[list[Call | None]] = []
    kind, rest = "", [""]
    for kind, *rest in (x.split("\t", 3) for x in os.fsdecode(answers).split("\n")[:-1]):
        if kind in ("field", "unfit"):
            fields += rest
        elif kind == "call":
            rounds.append([])
        elif kind != "forbidden" and rounds:
            rounds[-1].append(_call(*rest) if rest else None)
    forbidden = rest[0] if kind == "forbidden" else None
    return Recording(tuple(fields), kind == "unfit", tuple(map(tuple, rounds)), forbidden, failure)


def _call(words: str, line: str, file: str) -> Call:
    name, mode, count, *operands = words.split()
    return Call(
        name, int(mode), int(count), tuple(map(_operand, operands)), SourceLine(file, int(line))
    )


def _operand(word: str) -> Operand:
    type, is_buffer, address = word.partition("@")
    if is_buffer:
        return Operand(type, int(address), None)
    type, _, value = word.partition("=")
    return Operand(type, None, float.fromhex(value))
