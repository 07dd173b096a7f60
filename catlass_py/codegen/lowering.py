"""Turns a bound graph of built-in nodes into one `Loop`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Parameter, Reduce, Store, Value
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.nodes import (
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    VisitorReduce,
)
from catlass_py.epilogue.nodes.loads import TensorLoad


class Lowered(NamedTuple):
    loop: Loop
    parameters: tuple[np.generic, ...]
    members: tuple[int, ...]
    """The node whose tensor fills each slot after the accumulator's."""


def lower(graph: Graph, accumulator: DType) -> Lowered:
    """The loop of `graph`. A reduction over everything runs along axis 1, for the caller to end."""
    builder = LoopBuilder()
    members: list[int] = []
    stores, reductions = [], []
    value_of: dict[int, int] = {}
    first_slot = graph.b_panels

    def slot(member: int) -> int:
        members.append(member)
        return first_slot + len(members) - 1

    for member in graph.order:
        node, dtype = graph.nodes[member], graph.types[member]
        inputs = [value_of[operand] for operand in graph.operands[member]]
        if isinstance(node, VisitorAccLoad):
            value = builder.add(Load(accumulator, node.half or 0))
            if dtype != accumulator:
                value = builder.add(Convert(dtype, value))
        elif isinstance(node, TensorLoad):
            value = builder.add(Load(dtype, slot(member), per_row=not node.spans[1]))
        elif isinstance(node, VisitorCompute):
            value = builder.add_program(node.get_program(len(inputs)), inputs)
        elif isinstance(node, VisitorCast):
            value = builder.add(Convert(dtype, inputs[0], node.round_mode, node.saturate))
        elif isinstance(node, VisitorAuxStore):
            value = inputs[0]
            stores.append(Store(slot(member), value))
        else:
            assert isinstance(node, VisitorReduce)
            value = inputs[0]
            reductions.append(Reduce(slot(member), value, node.op, int(node.axis != 0)))
        value_of[member] = value
    loop = Loop(tuple(builder.values), tuple(stores), tuple(reductions))
    return Lowered(loop, tuple(builder.parameters), tuple(members))


class LoopBuilder:
    """Collects the values of a loop, and the scalars that become its parameters."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.parameters: list[np.generic] = []

    def add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def add_program(self, program: Program, inputs: list[int]) -> int:
        held = dict(zip(program.inputs, inputs, strict=True))
        for step in program.steps:
            operands = tuple(
                held[each] if isinstance(each, LocalTensor) else self._scalar(each, program.dtype)
                for each in step.operands
            )
            held[program.dst] = (
                operands[0]
                if step.name == "copy"
                else self.add(Apply(program.dtype, step.instruction, operands))
            )
        return held[program.dst]

    def _scalar(self, number: float, dtype: DType) -> int:
        self.parameters.append(scalar_as(number, dtype))
        return self.add(Parameter(dtype, len(self.parameters) - 1))
