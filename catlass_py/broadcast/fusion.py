"""Which runs of operations can be one step: a fused instruction, or a register chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from catlass_py.broadcast.dataflow import Dataflow, Value
from catlass_py.broadcast.profiles import Profile
from catlass_py.device.formats import FLOAT16, FLOAT32, INT8
from catlass_py.device.rounding import NEAREST_EVEN
from catlass_py.epilogue import ops
from catlass_py.epilogue.meaning.forms import Convert


class Fusion(NamedTuple):
    """One instruction that makes the last of `members`, by way of the others."""

    instruction: str
    members: tuple[str, ...]
    overwrites: str | None = None
    """The source whose buffer takes the result."""


def fusions(flow: Dataflow, value: Value, profile: Profile) -> list[Fusion]:
    """The profile's instructions that could make `value`, the longest first."""
    allowed = profile.assumed("fused_arith")
    return [each for each in _patterns(flow, value) if each.instruction in allowed]


def _patterns(flow: Dataflow, value: Value) -> Iterator[Fusion]:
    if isinstance(value.op, ops.Relu):
        for total in _inner(flow, value, ops.Add):
            for each in _multiply_adds(flow, total):
                if each.instruction == "FusedMulAdd":
                    yield Fusion("FusedMulAddRelu", (*each.members, value.name), each.overwrites)
            yield Fusion("AddRelu", (total.name, value.name))
        for difference in _inner(flow, value, ops.Sub):
            yield Fusion("SubRelu", (difference.name, value.name))
    elif isinstance(value.op, ops.Add) and len(value.operands) == 2:
        yield from _multiply_adds(flow, value)
    elif (
        isinstance(form := value.form, Convert)
        and form.dtype == INT8
        and form.round_mode in NEAREST_EVEN
    ):
        for product in _inner(flow, value, ops.Mul):
            if product.dtype == FLOAT16:
                yield Fusion("MulCast", (product.name, value.name))


def _multiply_adds(flow: Dataflow, total: Value) -> Iterator[Fusion]:
    for product in _inner(flow, total, ops.Mul):
        members = product.name, total.name
        for addend in set(total.operands) - {product.name, *product.operands}:
            yield Fusion("MulAddDst", members, addend)
            for factor in product.operands if len(set(product.operands)) == 2 else ():
                yield Fusion("FusedMulAdd", members, factor)


def _inner(flow: Dataflow, value: Value, op: type) -> list[Value]:
    """The operands that are a binary `op` on floats, and that only `value` reads."""
    return [
        operand
        for operand in map(flow.values.__getitem__, value.operands)
        if isinstance(operand.op, op)
        and len(operand.operands) == 2
        and operand.dtype in (FLOAT32, FLOAT16)
        and flow.is_private(operand.name)
    ]


def can_chain(members: Sequence[Value], profile: Profile) -> bool:
    """Whether the operations may be one register chain."""
    return (
        profile.assumed("reg_chain_fusion")
        and sum(value.length for value in members) <= profile.assumed("fusion_chain_max_len")
        and not any(value.is_expansion for value in members)
        and not (profile.assumed("convert_breaks_chain") and any(x.is_cast for x in members))
    )
