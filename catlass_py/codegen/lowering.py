"""Turns forms that meet lane by lane into one `Loop`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Parameter, Reduce, Store, Value
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import DType
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.meaning import forms
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.meaning import Meaning


class Lowered(NamedTuple):
    loop: Loop
    parameters: tuple[np.generic, ...]
    loaded: tuple[int, ...]
    """The value in each slot that it reads, after those of the accumulator."""
    stored: tuple[int, ...]
    """The write, the reduction or the kept value in each slot after those."""


def lower(
    meaning: Meaning,
    numbers: Sequence[int],
    *,
    kept: Collection[int] = (),
    per_row: Collection[int] = (),
    accumulator: DType | None = None,
    keeps_accumulator: bool = False,
) -> Lowered:
    """The loop of the bound forms at `numbers`, which loads whatever else they take.

    It also stores the values in `kept`. Those in `per_row` are loaded once for each row. Given its
    type, the accumulator's panels are the first slots, and if they are kept, the last ones too.
    """
    builder, own = _LoopBuilder(), set(numbers)
    panels = range(0 if accumulator is None else meaning.b_panels)
    operands = (each for number in numbers for each in meaning.forms[number].operands)
    loaded = [each for each in dict.fromkeys(operands) if each not in own]
    value_of: dict[int, int] = {}
    accumulators = [builder.add(Load(accumulator, half)) for half in panels if accumulator]
    for number in list(loaded) if panels else ():
        form = meaning.forms[number]
        if isinstance(form, forms.Read) and form.source == ACCUMULATOR:
            loaded.remove(number)
            value_of[number] = accumulators[form.map.half or 0]
            if form.dtype != accumulator:
                value_of[number] = builder.add(Convert(form.dtype, value_of[number]))
    slots = {number: slot for slot, number in enumerate(loaded, len(panels))}
    stored: list[int] = []
    stores, reductions = [], []

    def value(number: int) -> int:
        if number not in value_of:
            load = Load(meaning.forms[number].dtype, slots[number], number in per_row)
            value_of[number] = builder.add(load)
        return value_of[number]

    def new_slot(number: int) -> int:
        stored.append(number)
        return len(panels) + len(loaded) + len(stored) - 1

    for number in numbers:
        form = meaning.forms[number]
        inputs = [value(operand) for operand in form.operands]
        match form:
            case forms.Apply():
                value_of[number] = builder.add_program(form.program, inputs)
            case forms.Convert():
                how = form.round_mode, form.saturate, form.keeps_bits
                value_of[number] = builder.add(Convert(form.dtype, inputs[0], *how))
            case forms.Reduce(op=op) | forms.Write(combine=str(op)):
                down = isinstance(form, forms.Write) and form.map.stride
                reductions.append(Reduce(new_slot(number), inputs[0], op, 0 if down else 1))
            case _:
                stores.append(Store(new_slot(number), inputs[0]))
        if number in kept and number in value_of:
            stores.append(Store(new_slot(number), value_of[number]))
    first = len(panels) + len(loaded) + len(stored)
    stores += [Store(at, x) for at, x in enumerate(accumulators * keeps_accumulator, first)]
    loop = Loop(tuple(builder.values), tuple(stores), tuple(reductions))
    return Lowered(loop, tuple(builder.parameters), tuple(loaded), tuple(stored))


class _LoopBuilder:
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
