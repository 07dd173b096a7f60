"""Refuses uses of a compare's mask that work on lanes of 1 and 0 but not on packed bits."""

from __future__ import annotations

from catlass_py.codegen.cpp.spelling import cannot_export
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.graph import Graph
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.epilogue.program import Program
from catlass_py.errors import UnsupportedError

_AS_A_VALUE = "Only vec.select can read one; select between 1 and 0 to get numbers."


def check_masks(graph: Graph) -> None:
    masks: set[int] = set()
    for member in graph.order:
        node, label = graph.nodes[member], graph.label(member)
        given = [operand in masks for operand in graph.operands[member]]
        if not isinstance(node, VisitorCompute):
            if any(given):
                raise _misused(label, "it takes a mask as a value", _AS_A_VALUE)
        elif _leaves_mask(node.get_program(len(given)), given, label):
            masks.add(member)


def _leaves_mask(program: Program, given: list[bool], label: str) -> bool:
    masks: set[LocalTensor] = {
        each for each, is_mask in zip(program.inputs, given, strict=True) if is_mask
    }
    for step in program.steps:
        values, at = step.operands, f"at {step.line}"
        if step.name == "select":
            mask, values = values[0], values[1:]
            if mask not in masks:
                mend = "Make the mask with vec.compare."
                raise _misused(label, f"it selects by a buffer of values, {at}", mend)
            if mask == program.dst:
                mend = "Compare in one op and select in the next."
                raise _misused(label, f"it selects in place from its own mask, {at}", mend)
        if masks.intersection(values):
            raise _misused(label, f"it takes a mask as a value, {at}", _AS_A_VALUE)
        (masks.add if step.instruction.comparison else masks.discard)(program.dst)
    return program.dst in masks


def _misused(label: str, problem: str, mend: str) -> UnsupportedError:
    return cannot_export(label, f"{problem}. On a device a mask is packed bits. {mend}")
