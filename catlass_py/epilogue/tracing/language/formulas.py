"""Arithmetic on a call's numbers, such as `1 - alpha`, which the host does before the launch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from catlass_py._support.order import in_order
from catlass_py.device.formats import Array, DType, Number
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.tracing.language.expressions import Expr
from catlass_py.epilogue.tracing.language.operations import (
    OPERATIONS,
    evaluate,
    exact_type,
    number_array,
)

_LONGEST_TEXT = 60


class Term(NamedTuple):
    """An expression whose operands are the positions of earlier terms."""

    op: str
    dtype: DType
    operands: tuple[int, ...]
    arg: Any


@attrs.frozen
class Formula(Scalar):
    """A `Scalar` that is computed from the call's numbers, in float64. `name` is its text."""

    terms: tuple[Term, ...] = attrs.field(repr=False)
    _exact_text: str = attrs.field(repr=False)
    """Keeps formulas apart that differ only in the sign of a zero."""

    @property
    def names(self) -> tuple[str, ...]:
        """The arguments that it depends on."""
        return tuple(term.arg.name for term in self.terms if term.op == "input")

    def evaluate(self, values: Mapping[str, Number]) -> Number:
        """Its value, given those of `names`."""
        results: list[Array] = []
        for op, dtype, operands, arg in self.terms:
            if operands:
                results.append(evaluate(op, dtype, [results[each] for each in operands], arg))
            else:
                results.append(number_array(values[arg.name] if op == "input" else arg))
        result: Number = results[-1].astype(exact_type(results[-1].dtype)).item()
        return result


def as_field(number: Expr) -> Number | Scalar:
    """What stands for a number in a field of an op."""
    if not number.operands:
        field: Number | Scalar = Scalar(number.arg.name) if number.op == "input" else number.arg
        return field
    position = {expr: index for index, expr in enumerate(in_order([number]))}
    terms = tuple(
        Term(expr.op, expr.dtype, tuple(position[each] for each in expr.operands), expr.arg)
        for expr in position
    )
    constants = repr([term.arg for term in terms if term.op == "constant"])
    formula = Formula(_spell(terms), terms, constants)
    return formula if formula.names else formula.evaluate({})


def _spell(terms: tuple[Term, ...]) -> str:
    texts: list[str] = []
    for op, _, operands, arg in terms:
        parts = [texts[each] for each in operands]
        if not operands:
            text = arg.name if op == "input" else repr(arg)
        elif op == "neg":
            text = f"-{parts[0]}"
        elif op in OPERATIONS and OPERATIONS[op].symbol:
            text = f"({parts[0]} {OPERATIONS[op].symbol} {parts[1]})"
        else:
            text = f"{arg.dtype if op == 'cast' else op}({', '.join(parts)})"
        texts.append(text if len(text) <= _LONGEST_TEXT else "(...)")
    return texts[-1][1:-1] if texts[-1].startswith("(") else texts[-1]
