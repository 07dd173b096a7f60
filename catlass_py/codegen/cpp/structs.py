"""A C++ struct for each op that CATLASS lacks, written from the op's record."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from catlass_py.codegen.cpp.fields import FieldUse
from catlass_py.codegen.cpp.spelling import INDENT, camel_case, comment, constant, listed, unused
from catlass_py.device.commands import Step
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute_fn import ComputeFn
from catlass_py.epilogue.folding import Chain
from catlass_py.epilogue.program import Program

NAMESPACE = "Ops"
_LINKS_IN_A_NAME = 4


class Structs:
    """The structs so far. Ops share one only if their name and their text are the same."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, ...], str] = {}
        self._taken = {"AscendC"}
        self._lines: list[str] = []

    def name_for(self, op: ComputeFn, program: Program, use: FieldUse) -> str:
        """The qualified name of the op's struct."""
        key = wanted, *body = (_struct_name(op), *_members(program, use))
        if key not in self._names:
            name = self._names[key] = unused(wanted, self._taken)
            self._taken.add(name)
            self._lines += [comment(op), "template <typename T>", f"struct {name} {{"]
            self._lines += [*body, "};", ""]
        return f"{NAMESPACE}::{self._names[key]}"

    def lines(self) -> list[str]:
        if not self._lines:
            return []
        return [f"namespace {NAMESPACE} {{", "", *self._lines, f"}}  // namespace {NAMESPACE}", ""]


def _struct_name(op: ComputeFn) -> str:
    """Mixed case keeps it apart from keywords, which have no capitals, and from macros."""
    parts = [link.op for link in op.links] if isinstance(op, Chain) else [op]
    words = [type(part).__name__ for part in parts]
    if len(words) > _LINKS_IN_A_NAME:
        words = [words[0], "To", words[-1]]
    name = camel_case(" ".join(words))
    return name if re.fullmatch(r"[A-Z]\w*[a-z]\w*", name) else f"Op{name}"


def _members(program: Program, use: FieldUse) -> Iterator[str]:
    fields = {field: f"s{index}" for index, field in enumerate(use.passed)}
    buffers = {each: _input_name(index) for index, each in enumerate(program.inputs)}
    read = {operand for step in program.steps for operand in step.operands}
    parameters = ["AscendC::LocalTensor<T>& dst", "uint32_t compute_length"] + [
        f"AscendC::LocalTensor<T> const& {name if each in read else '/* ignored */'}"
        for each, name in buffers.items()
    ]
    yield from (f"{INDENT}T {name};" for name in fields.values())
    if fields:
        yield ""
    yield from listed("CATLASS_DEVICE void operator()(", parameters, ") const", INDENT)
    yield INDENT + "{"
    named = [None if source is None else fields[source] for source in use.sources]
    yield from _statements(program, {**buffers, program.dst: "dst"}, iter(named))
    yield INDENT + "}"


def _input_name(index: int) -> str:
    return string.ascii_lowercase[index] if index < len(string.ascii_lowercase) else f"in{index}"


def _statements(
    program: Program, buffers: dict[LocalTensor, str], fields: Iterator[str | None]
) -> Iterator[str]:
    """`fields` names each scalar operand in turn, with None for a constant."""
    indent = 2 * INDENT
    masks = dict.fromkeys(map(_mask_of, program.steps))
    for name in (buffers[mask] for mask in masks if mask is not None):
        yield f"{indent}auto {name}Mask = {name}.template ReinterpretCast<uint8_t>();"
    for command in program.commands:
        if not isinstance(command, Step):
            yield f"{indent}AscendC::PipeBarrier<PIPE_V>();"
            continue
        operands = [
            buffers[each]
            if isinstance(each, LocalTensor)
            else next(fields) or constant(each, program.dtype, "T")
            for each in command.operands
        ]
        function, arguments = _call(command, operands)
        yield from listed(f"AscendC::{function}(", [*arguments, "compute_length"], ");", indent)


def _mask_of(step: Step) -> LocalTensor | None:
    mask = step.dst if step.instruction.comparison else step.operands[0]
    has_mask = step.instruction.comparison or step.name == "select"
    return mask if has_mask and isinstance(mask, LocalTensor) else None


def _call(step: Step, operands: list[str]) -> tuple[str, list[str]]:
    """The AscendC function, and its arguments up to the count."""
    function, is_scalar = step.instruction.cpp_name, not isinstance(step.operands[-1], LocalTensor)
    if mode := step.instruction.comparison:
        arguments = ["dstMask", *operands, f"AscendC::CMPMODE::{mode.upper()}"]
        return function + "Scalar" * is_scalar, arguments
    if step.name == "select":
        mode = f"AscendC::SELMODE::VSEL_TENSOR_{'SCALAR' if is_scalar else 'TENSOR'}_MODE"
        return function, ["dst", f"{operands[0]}Mask", *operands[1:], mode]
    return function, ["dst", *operands]
