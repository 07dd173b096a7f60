"""Holds a bound graph to a chip, and finds the hazards that CATLASS does not diagnose."""

from __future__ import annotations

from collections.abc import Iterator

from catlass_py.device import rules
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast
from catlass_py.device.reductions import RANKINGS
from catlass_py.epilogue.contract import is_ours
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.catlass import catlass_node
from catlass_py.epilogue.meaning.forms import (
    Apply,
    Convert,
    Form,
    Opaque,
    Read,
    Reduce,
    View,
    Write,
)
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.errors import Finding, GraphError


def review(graph: Graph, arch: Arch, *, acc_in_ub: bool) -> tuple[Finding, ...]:
    """Raise what stops the graph from running on `arch`, and return its warnings and notes."""
    _check_outputs(graph)
    _check_masks(graph)
    findings = (
        *_stored_loads(graph, acc_in_ub),
        *_unordered_broadcasts(graph),
        *_idle_nodes(graph),
        *_chip_support(graph, arch),
        *_missing_upstream(graph),
    )
    return tuple(dict.fromkeys(findings))


def _check_outputs(graph: Graph) -> None:
    if not graph.outputs and not graph.meaning.is_opaque:
        raise GraphError("The graph stores nothing. Make a VisitorAuxStore its root.", rule="H10")
    running = set(graph.order)
    for member in (member for output in graph.outputs for member in output.members):
        if member not in running:
            raise GraphError(
                f"The root cannot reach {graph.label(member)}, so it would write nothing. "
                "A store hands its input on: chain it into the path to the root.",
                rule="H8",
            )


def _check_masks(graph: Graph) -> None:
    """An opaque node is held to the same rule as it runs, since only then do its commands show."""
    meaning = graph.meaning
    uses = (use for _, form in meaning.each(Apply) for use in form.program.uses)
    if not any(use.instruction.has_mask for use in uses):
        return
    masks: set[int] = set()
    unknown = {number for number, _ in meaning.each(Opaque)}
    for number, form in meaning.each(Form):
        if isinstance(form, Apply):
            program = form.program
            given = (
                buffer
                for buffer, operand in zip(program.inputs, form.operands, strict=True)
                if operand in masks or (operand in unknown and buffer in program.mask_inputs)
            )
            if program.follow_masks(given, graph.label(form.member)):
                masks.add(number)
        elif number not in unknown and masks.intersection(form.operands):
            raise rules.mask_as_values(graph.label(form.member))


def _stored_loads(graph: Graph, acc_in_ub: bool) -> Iterator[Finding]:
    for _, write in graph.meaning.each(Write):
        origin = graph.meaning.forms[write.operands[0]]
        if isinstance(origin, Read) and not write.reduces:
            resident = acc_in_ub and origin.source == ACCUMULATOR
            labels = graph.label(write.member), graph.label(origin.member)
            yield stored_load(*labels, resident=resident)


def stored_load(store: str, load: str, *, resident: bool) -> Finding:
    """Hazard H1, or H2 if the buffer is the accumulator that lies in UB."""
    writer = "the cube's next block" if resident else "the next load"
    return Finding(
        "warning",
        "H2" if resident else "H1",
        f"{store} stores the buffer of {load} directly, so on a device {writer} can overwrite it "
        "mid-store. Put a VisitorCompute or a VisitorCast between them.",
    )


def _unordered_broadcasts(graph: Graph) -> Iterator[Finding]:
    unordered: dict[int, int] = {}
    for number, form in graph.meaning.each(Form):
        if isinstance(form, Read) and form.map.stride:
            if not form.map.has_rows:
                unordered[number] = form.member
        elif not isinstance(form, (Write, Opaque)) or (isinstance(form, Write) and form.reduces):
            # It ends with a barrier. Only an op and a cast do not also begin with one.
            read = [unordered[each] for each in form.operands if each in unordered]
            unordered.clear()
            for broadcast in read if isinstance(form, (Apply, Convert)) else ():
                yield Finding(
                    "note",
                    "H3",
                    f"{graph.label(form.member)} reads {graph.label(broadcast)} with no barrier "
                    "between them. CATLASS's own bias example does too, and no harm is known.",
                )


def _idle_nodes(graph: Graph) -> Iterator[Finding]:
    running = set(graph.order)
    used = {operand for operands in graph.operands for operand in operands}
    used.update(graph.order[-1:], *(output.members for output in graph.outputs))
    opaque = {form.member for _, form in graph.meaning.each(Opaque)}
    for member in range(len(graph)):
        if member not in running:
            problem = "never runs, as the root cannot reach it, but still takes its UB"
        elif member not in used and member not in opaque:
            problem = "runs in vain: a leaf or a nested topological graph ignores its inputs"
        else:
            continue
        yield Finding("note", "H8", f"{graph.label(member)} {problem}.")


def _chip_support(graph: Graph, arch: Arch) -> Iterator[Finding]:
    for _, form in graph.meaning.each(Form):
        if isinstance(form, Apply):
            form.program.check_chip(arch)
            yield from form.program.differences(arch, graph.label(form.member))
        elif isinstance(form, Convert) and not form.keeps_bits:
            if note := check_cast(arch, form.source_type, form.dtype, form.round_mode):
                yield Finding("note", "cast", note)
        elif isinstance(form, Write) and form.base and form.combine == "sum":
            yield Finding(
                "note",
                "atomic",
                f"{graph.label(form.member)} adds rows atomically. Here the sum never varies; on "
                "a device the order of the adds, and so the last bits, may vary from run to run.",
            )


def _missing_upstream(graph: Graph) -> Iterator[Finding]:
    forms = [form for _, form in graph.meaning.each(Form, idle=True) if not catlass_node(form)]
    needs = ["gated halves"] * (graph.b_panels > 1)
    needs += dict.fromkeys(_work_of(form) for form in forms if not isinstance(form, Opaque))
    if needs:
        message = f"CATLASS has nothing for {', '.join(needs)}. An export brings our own C++."
        yield Finding("note", "upstream", message)
    for form in forms:
        kind = type(graph.nodes[form.member])
        if isinstance(form, Opaque):
            message = f"{kind.__name__} states no meaning, so you must write its C++ yourself."
            yield Finding("note", "upstream", message)
        if not is_ours(kind.initialize_workspace) or not is_ours(kind.finalize):
            yield Finding(
                "note",
                "H9",
                f"CATLASS calls neither initialize_workspace nor finalize of {kind.__name__}: "
                "on a device, the host must do that work around the launch.",
            )


def _work_of(form: Form) -> str:
    """What a form does, in a user's words."""
    match form:
        case Read() | Write() if form.map.index:
            return "gathered rows" if isinstance(form, Read) else "scattered rows"
        case Reduce(op=op) if op in RANKINGS:
            return "rankings"
        case Reduce() | Write(combine=str()):
            return "reductions"
        case Read() if form.source.is_total:
            return "reductions"
        case Read() if not form.map.stride:
            return "column broadcasts" if form.map.has_rows else "scalar loads"
        case Convert():
            return "reinterpreted bits"
    return "views of columns" if isinstance(form, Read | View) else "outputs of another shape"
