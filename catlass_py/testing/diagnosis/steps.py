"""Faults of the epilogue's arithmetic: a node skipped, or a cast in another round mode."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from catlass_py._support.text import printable
from catlass_py.device.formats import is_integer
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form
from catlass_py.testing.bounds import apply, value_of
from catlass_py.testing.diagnosis.replay import Fault
from catlass_py.testing.diagnosis.suspicion import Suspicion
from catlass_py.testing.intervals import Interval


@attrs.frozen
class Skipped(Fault):
    """The node, or one step of it, hands on one of its operands as it came."""

    cause = "node_skipped"
    number: int
    what: str
    operand: int
    step: int | None = None

    def compute(self, number: int, form: Form, operands: list[Interval]) -> Interval | None:
        if number != self.number:
            return None
        assert isinstance(form, Apply)
        if self.step is None:
            return operands[self.operand]
        return apply(form, operands, {self.step: self.operand})

    def __str__(self) -> str:
        return f"The kernel skipped {self.what}."


def skipped_nodes(suspicion: Suspicion) -> Iterator[Fault]:
    graph = suspicion.replay.plan.graph
    for number in suspicion.sheet.forms:
        if isinstance(form := graph.meaning.forms[number], Apply):
            label, steps = printable(graph.label(form.member)), form.program.steps
            for at, step in enumerate(steps if len(steps) > 1 else ()):
                what = f"step {at + 1}, vec.{step.instruction.name}, of {label}"
                for place, operand in enumerate(step.operands):
                    if isinstance(operand, LocalTensor):
                        yield Skipped(number, what, place, at)
            yield from (Skipped(number, label, place) for place in range(len(form.operands)))


@attrs.frozen
class Rounding(Fault):
    cause = "rounding"
    number: int
    label: str
    mode: RoundMode
    saturate: bool | None
    words: str

    def compute(self, number: int, form: Form, operands: list[Interval]) -> Interval | None:
        if number != self.number:
            return None
        assert isinstance(form, Convert)
        return value_of(attrs.evolve(form, round_mode=self.mode, saturate=self.saturate), operands)

    def __str__(self) -> str:
        return f"The cast in {self.label} {self.words}."


def round_modes(suspicion: Suspicion) -> Iterator[Fault]:
    graph = suspicion.replay.plan.graph
    for number in suspicion.sheet.forms:
        if isinstance(form := graph.meaning.forms[number], Convert) and not form.keeps_bits:
            label = printable(graph.label(form.member))
            own = RoundMode.RINT if form.round_mode in NEAREST_EVEN else form.round_mode
            for mode in RoundMode:
                if mode not in (own, RoundMode.NONE):
                    words = f"rounded with {mode.name}, and not {own.name}"
                    yield Rounding(number, label, mode, form.saturate, words)
            clamps = is_integer(form.dtype) if form.saturate is None else form.saturate
            words = "did not saturate" if clamps else "saturated"
            yield Rounding(number, label, form.round_mode, not clamps, words)
