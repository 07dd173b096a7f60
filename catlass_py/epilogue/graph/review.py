"""Holds a bound graph to a chip, and finds the hazards that CATLASS does not diagnose."""

from __future__ import annotations

from collections.abc import Iterator

from catlass_py.device import rules
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.nodes import (
    BUILT_IN,
    IN_CATLASS,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorColBroadcast,
    VisitorCompute,
    VisitorReduce,
    VisitorRowBroadcast,
    VisitorScalarBroadcast,
)
from catlass_py.epilogue.nodes.loads import TensorLoad
from catlass_py.errors import Finding, GraphError

_ISSUE_A_BARRIER = (
    VisitorCompute,
    VisitorCast,
    VisitorColBroadcast,
    VisitorScalarBroadcast,
    VisitorReduce,
)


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
    if not graph.outputs and not graph.has_own_nodes:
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
    """A user's node is held to the same rule as it runs, since only then do its commands show."""
    programs = dict(graph.programs())
    if not any(use.instruction.has_mask for each in programs.values() for use in each.uses):
        return
    masks: set[int] = set()
    unknown = {member for member, node in enumerate(graph.nodes) if type(node) not in BUILT_IN}
    for member in graph.order:
        node, operands = graph.nodes[member], graph.operands[member]
        if program := programs.get(member):
            given = (
                buffer
                for buffer, operand in zip(program.inputs, operands, strict=True)
                if operand in masks or (operand in unknown and buffer in program.mask_inputs)
            )
            if program.follow_masks(given, graph.label(member)):
                masks.add(member)
        elif member not in unknown and masks.intersection(operands) and node.get_input_types(1):
            raise rules.mask_as_values(graph.label(member))


def _stored_loads(graph: Graph, acc_in_ub: bool) -> Iterator[Finding]:
    # Filled in visit order, so that a long chain of stores is followed once.
    sources: dict[int, int] = {}
    for member in graph.order:
        node = graph.nodes[member]
        hands_on = isinstance(node, (VisitorAuxStore, VisitorReduce))
        source = sources[member] = sources[graph.operands[member][0]] if hands_on else member
        origin = graph.nodes[source]
        if isinstance(node, VisitorAuxStore) and isinstance(origin, (VisitorAccLoad, TensorLoad)):
            resident = acc_in_ub and isinstance(origin, VisitorAccLoad)
            yield stored_load(graph.label(member), graph.label(source), resident=resident)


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
    for member in graph.order:
        node = graph.nodes[member]
        read = [unordered[each] for each in graph.operands[member] if each in unordered]
        if isinstance(node, VisitorRowBroadcast):
            unordered[member] = member
        elif isinstance(node, VisitorAuxStore) and read:
            unordered[member] = read[0]
        elif isinstance(node, _ISSUE_A_BARRIER):
            unordered.clear()
            for broadcast in () if isinstance(node, VisitorReduce) else read:
                yield Finding(
                    "note",
                    "H3",
                    f"{graph.label(member)} reads {graph.label(broadcast)} with no barrier "
                    "between them. CATLASS's own bias example does too, and no harm is known.",
                )


def _idle_nodes(graph: Graph) -> Iterator[Finding]:
    running = set(graph.order)
    used = {operand for operands in graph.operands for operand in operands}
    used.update(graph.order[-1:], *(output.members for output in graph.outputs))
    for member, node in enumerate(graph.nodes):
        if member not in running:
            problem = "never runs, as the root cannot reach it, but still takes its UB"
        elif member not in used and type(node) in BUILT_IN:
            problem = "runs in vain: a leaf or a nested topological graph ignores its inputs"
        else:
            continue
        yield Finding("note", "H8", f"{graph.label(member)} {problem}.")


def _chip_support(graph: Graph, arch: Arch) -> Iterator[Finding]:
    for member, program in graph.programs():
        program.check_chip(arch)
        yield from program.differences(arch, graph.label(member))
    for node in (graph.nodes[member] for member in graph.order):
        if isinstance(node, VisitorCast) and (
            note := check_cast(arch, node.from_, node.to, node.round_mode)
        ):
            yield Finding("note", "cast", note)


def _missing_upstream(graph: Graph) -> Iterator[Finding]:
    if graph.b_panels > 1:
        yield Finding("note", "upstream", "CATLASS has no kernel for a gated epilogue.")
    for kind in dict.fromkeys(type(node) for node in graph.nodes):
        if kind not in IN_CATLASS:
            yield Finding("note", "upstream", f"CATLASS has no {kind.__name__}.")
        if kind not in BUILT_IN and (
            kind.initialize_workspace is not VisitorImpl.initialize_workspace
            or kind.finalize is not VisitorImpl.finalize
        ):
            yield Finding(
                "note",
                "H9",
                f"CATLASS calls neither initialize_workspace nor finalize of {kind.__name__}: "
                "on a device, the host must do that work around the launch.",
            )
