"""A C++ struct for each op that CATLASS lacks, written from the op's record."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Container, Iterator, Sequence

from catlass_py.codegen.cpp.fields import FieldUse, field_use
from catlass_py.codegen.cpp.spelling import (
    INDENT,
    camel_case,
    cannot_export,
    comment,
    constant,
    listed,
    unused,
)
from catlass_py.codegen.cpp.user_source import UserSource
from catlass_py.device.arch import Arch
from catlass_py.device.commands import Step
from catlass_py.device.headroom import SCRATCH, Area
from catlass_py.device.instruction import Instruction
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.cpp_fn import CppFn
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.graph.folding import Chain
from catlass_py.epilogue.tracing.chip.generated_ops import Single

NAMESPACE = "Ops"
_LINKS_IN_A_NAME = 4
_BARRIER = f"{2 * INDENT}AscendC::PipeBarrier<PIPE_V>();"


class Structs:
    """The structs so far. Ops share one only if their name and their text are the same."""

    def __init__(self, arch: Arch, areas: Sequence[Area]) -> None:
        self._arch = arch
        self._scratch = next((area for area in areas if area.kind == SCRATCH), None)
        self._uses_scratch = False
        self._names: dict[tuple[str, ...], str] = {}
        self._taken = {"AscendC"}
        self._lines: list[str] = []
        self._source = UserSource()

    def name_for(self, op: ComputeFn, program: Program, use: FieldUse) -> str:
        """The qualified name of the op's struct."""
        if isinstance(op, CppFn):
            return self._alias_for(op, program)
        if isinstance(op, Chain) and _has_cpp(op):
            statements = [*self._links(op, program)]
            read: set[object] = {
                program.inputs[x] for link in op.links for x in link.sources if x is not None
            }
        else:
            self._uses_scratch |= bool(_with_scratch(program, self._arch))
            statements = [*_steps(program, use, self._arch)]
            read = {operand for step in program.steps for operand in step.operands}
        body = _members(program, use, read, statements)
        return self._declared(op, _struct_name(op), "struct {} {{", *body, "};")

    def _declared(self, op: ComputeFn, wanted: str, head: str, *body: str) -> str:
        key = (wanted, head, *body)
        if key not in self._names:
            name = self._names[key] = unused(wanted, self._taken)
            self._taken.add(name)
            self._lines += [comment(op), "template <typename T>", head.format(name), *body, ""]
        return f"{NAMESPACE}::{self._names[key]}"

    def _alias_for(self, op: CppFn, program: Program) -> str:
        if rows := sorted(row.cpp_name for row in _with_scratch(program, self._arch)):
            raise cannot_export(
                str(op),
                f"its source calls {rows[0]}, which needs scratch UB on {self._arch}, and cannot "
                "know where the plan keeps that. Take that step in a fused function.",
            )
        template, _, files = op.shipped(program.dtype, len(program.inputs))
        self._source.add(files)
        return self._declared(op, f"Loaded{_struct_name(op)}", f"using {{}} = {template};")

    def _links(self, chain: Chain, program: Program) -> Iterator[str]:
        """A call of each op's own struct, so that a user's source runs as it is."""
        fields = (f"s{index}" for index in itertools.count())
        for index, (op, sources) in enumerate(chain.links):
            use = field_use(op, program.dtype, len(sources))
            name = self.name_for(op, record(op, program.dtype, len(sources)), use)
            scalars = ", ".join(itertools.islice(fields, len(use.passed)))
            inputs = ["dst" if each is None else _input_name(each) for each in sources]
            if index:
                yield _BARRIER
            arguments = ["dst", "compute_length", *inputs]
            yield from listed(f"{name}<T>{{{scalars}}}(", arguments, ");", 2 * INDENT)

    def lines(self) -> list[str]:
        if not self._lines:
            return []
        inside = [*self._scratch_lines(), *self._lines]
        ours = [f"namespace {NAMESPACE} {{", "", *inside, f"}}  // namespace {NAMESPACE}", ""]
        return [*self._source.lines, *ours]

    def _scratch_lines(self) -> list[str]:
        if not self._uses_scratch:
            return []
        # The plan keeps none for an op that never runs.
        offset, nbytes = (self._scratch.offset, self._scratch.nbytes) if self._scratch else (0, 0)
        return [
            comment("UB that computeLength leaves free. A CATLASS kernel has no unclaimed UB."),
            f"constexpr uint32_t scratchAddress = {offset};",
            f"constexpr uint32_t scratchBytes = {nbytes};",
            "",
        ]


def _struct_name(op: ComputeFn) -> str:
    """Mixed case keeps it apart from keywords, which have no capitals, and from macros."""
    parts = [link.op for link in op.links] if isinstance(op, Chain) else [op]
    words = [str(part) if isinstance(part, Single) else type(part).__name__ for part in parts]
    if len(words) > _LINKS_IN_A_NAME:
        words = [words[0], "To", words[-1]]
    name = camel_case(" ".join(words))
    return name if re.fullmatch(r"[A-Z]\w*[a-z]\w*", name) else f"Op{name}"


def _with_scratch(program: Program, arch: Arch) -> set[Instruction]:
    return {row for row, dtype in program.uses if (arch.family, dtype) in row.scratch}


def _has_cpp(op: ComputeFn) -> bool:
    return any(_has_cpp(x.op) for x in op.links) if isinstance(op, Chain) else isinstance(op, CppFn)


def _members(
    program: Program, use: FieldUse, read: Container[object], statements: Sequence[str]
) -> Iterator[str]:
    parameters = ["AscendC::LocalTensor<T>& dst", "uint32_t compute_length"] + [
        f"AscendC::LocalTensor<T> const& {name if each in read else '/* ignored */'}"
        for each, name in _input_names(program).items()
    ]
    yield from (f"{INDENT}{use.types[field]} s{index};" for index, field in enumerate(use.passed))
    if use.passed:
        yield ""
    yield from listed("CATLASS_DEVICE void operator()(", parameters, ") const", INDENT)
    yield from (INDENT + "{", *statements, INDENT + "}")


def _steps(program: Program, use: FieldUse, arch: Arch) -> Iterator[str]:
    fields = {field: f"s{index}" for index, field in enumerate(use.passed)}
    named = [None if source is None else fields[source] for source in use.sources]
    return _statements(program, {**_input_names(program), program.dst: "dst"}, iter(named), arch)


def _input_names(program: Program) -> dict[LocalTensor, str]:
    return {each: _input_name(index) for index, each in enumerate(program.inputs)}


def _input_name(index: int) -> str:
    return string.ascii_lowercase[index] if index < len(string.ascii_lowercase) else f"in{index}"


def _statements(
    program: Program,
    buffers: dict[LocalTensor, str],
    fields: Iterator[str | None],
    arch: Arch,
) -> Iterator[str]:
    """`fields` names each scalar operand in turn, with None for a constant."""
    indent, with_scratch = 2 * INDENT, _with_scratch(program, arch)
    masks = dict.fromkeys(map(_mask_of, program.steps))
    for name in (buffers[mask] for mask in masks if mask is not None):
        yield f"{indent}auto {name}Mask = {name}.template ReinterpretCast<uint8_t>();"
    if with_scratch:
        place = ["AscendC::TPosition::VECCALC", "scratchAddress", "scratchBytes"]
        yield from listed("AscendC::LocalTensor<uint8_t> scratch(", place, ");", indent)
    for command in program.commands:
        if not isinstance(command, Step):
            yield _BARRIER
            continue
        operands = [
            buffers[each]
            if isinstance(each, LocalTensor)
            else next(fields) or constant(each, program.dtype, "T")
            for each in command.operands[: len(command.instruction.call_forms[0])]
        ]
        function, arguments = _call(command, operands)
        arguments += ["scratch"] * (command.instruction in with_scratch) + ["compute_length"]
        if command.instruction.runs_on_halves(program.dtype, arch):
            halves = [f"{each}.template ReinterpretCast<int16_t>()" for each in arguments[:-1]]
            arguments = [*halves, "2 * compute_length"]
        yield from listed(f"AscendC::{function}(", arguments, ");", indent)


def _mask_of(step: Step) -> LocalTensor | None:
    if step.instruction.gives_mask:
        return step.dst
    return step.reads()[0][0] if step.instruction.takes_mask else None


def _call(step: Step, operands: list[str]) -> tuple[str, list[str]]:
    """The AscendC function, and its arguments up to the scratch and the count."""
    row, is_scalar = step.instruction, not isinstance(step.operands[-1], LocalTensor)
    mode = (row.mode or "").upper()
    if row.gives_mask:
        arguments = ["dstMask", *operands, f"AscendC::CMPMODE::{mode}"]
        return row.cpp_name + "Scalar" * is_scalar, arguments
    if row.takes_mask:
        mode = f"AscendC::SELMODE::VSEL_TENSOR_{'SCALAR' if is_scalar else 'TENSOR'}_MODE"
        return row.cpp_name, ["dst", f"{operands[0]}Mask", *operands[1:], mode]
    return row.cpp_name, ["dst", *operands, *[f"AscendC::RoundMode::CAST_{mode}"] * bool(mode)]
