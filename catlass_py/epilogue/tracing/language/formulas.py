"""Arithmetic on a call's numbers, such as `1 - alpha`, which the host does before the launch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from catlass_py._support.order import in_order
from catlass_py.device.formats import Array, DType, Number
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.tracing.language import operations
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Constant,
    Elementwise,
    Expr,
    Input,
    Operation,
)
from catlass_py.epilogue.tracing.language.operations import (
    evaluate,
    exact_type,
    number_array,
)

_LONGEST_TEXT = 60


class Term(NamedTuple):
    """An expression whose operands are the positions of earlier terms."""

    op: Operation
    dtype: DType
    operands: tuple[int, ...]


@attrs.frozen
class Formula(Scalar):
    """A `Scalar` that is computed from the call's numbers, in float64. `name` is its text."""

    terms: tuple[Term, ...] = attrs.field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The arguments that it depends on."""
        return tuple(term.op.name for term in self.terms if isinstance(term.op, Input))

    def evaluate(self, values: Mapping[str, Number]) -> Number:
        """Its value, given those of `names`."""
        results: list[Array] = []
        for op, dtype, operands in self.terms:
            match op:
                case Input(name):
                    results.append(number_array(values[name]))
                case Constant(value):
                    results.append(number_array(value))
                case _:
                    results.append(evaluate(op, dtype, [results[each] for each in operands]))
        result: Number = results[-1].astype(exact_type(results[-1].dtype)).item()
        return result


def as_field(number: Expr) -> Number | Scalar:
    """What stands for a number in a field of an op."""
    match number.op:
        case Input(name):
            return Scalar(name)
        case Constant(value):
            return value
    position = {expr: index for index, expr in enumerate(in_order([number]))}
    terms = tuple(
        Term(expr.op, expr.dtype, tuple(position[each] for each in expr.operands))
        for expr in position
    )
    formula = Formula(_spell(terms), terms)
    return formula if formula.names else formula.evaluate({})


def _spell(terms: tuple[Term, ...]) -> str:
    texts: list[str] = []
    for op, _, operands in terms:
        text = _spell_one(op, [texts[each] for each in operands])
        texts.append(text if len(text) <= _LONGEST_TEXT else "(...)")
    return texts[-1][1:-1] if texts[-1].startswith("(") else texts[-1]


def _spell_one(op: Operation, parts: list[str]) -> str:
    listed = ", ".join(parts)
    match op:
        case Input(name):
            return name
        case Constant(value):
            return repr(value)
        case Cast(to):
            return f"{to}({listed})"
        case operations.NEG:
            return f"-{listed}"
        case Elementwise(name=name, symbol=symbol):
            return f"({parts[0]} {symbol} {parts[1]})" if symbol else f"{name}({listed})"
    return f"{type(op).__name__.lower()}({listed})"
