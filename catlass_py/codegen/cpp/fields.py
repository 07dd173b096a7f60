"""Which scalar operands in an op's record are its fields, and which are constants.

A record holds only values. So each field is changed in turn, and it counts as *direct* if the
record changes in nothing but operands that take the new value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.device.arrays import as_number
from catlass_py.device.formats import DType, Number, is_integer
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute_fn import ComputeFn
from catlass_py.epilogue.folding import Chain, rehearse
from catlass_py.epilogue.program import Program
from catlass_py.epilogue.scalar import Scalar

_INTEGER_PROBES = (101, -7, 0, 1, 127, -128)
_FLOAT_PROBES = (*_INTEGER_PROBES, 0.3, 1e-30, 1e30, -math.inf, math.inf)


class FieldUse(NamedTuple):
    """How an op uses its `scalars`."""

    sources: tuple[int | None, ...]
    """For each scalar operand in step order, the direct field that it is, if any."""
    direct: tuple[bool, ...]
    """For each field, whether another value would leave the op's C++ as it is."""

    @property
    def passed(self) -> list[int]:
        """The fields that the C++ struct has, in order."""
        return sorted({source for source in self.sources if source is not None})


def field_use(op: ComputeFn, written: Iterator[object], dtype: DType, input_count: int) -> FieldUse:
    """`op` is bound and can be recorded. `written` yields its scalars from before it was bound."""
    if isinstance(op, Chain):
        return _joined(
            [field_use(each, written, dtype, len(sources)) for each, sources in op.links]
        )
    probes = _INTEGER_PROBES if is_integer(dtype) else _FLOAT_PROBES
    program = rehearse(op, dtype, input_count)
    assert program is not None
    sources: list[int | None] = [None] * len(_numbers(program))
    direct = []
    for field in range(len(op.scalars)):
        # A constant never takes another value, so a wrong guess about it changes no result.
        may_vary = isinstance(next(written), Scalar)
        positions = _positions_of(op, field, program, probes if may_vary else probes[:1])
        direct.append(positions is not None)
        for position in positions or ():
            sources[position] = field
    return FieldUse(tuple(sources), tuple(direct))


def _joined(uses: list[FieldUse]) -> FieldUse:
    sources: list[int | None] = []
    direct: list[bool] = []
    for use in uses:
        sources += [None if each is None else len(direct) + each for each in use.sources]
        direct += use.direct
    return FieldUse(tuple(sources), tuple(direct))


def _positions_of(
    op: ComputeFn, field: int, program: Program, probes: Sequence[Number]
) -> list[int] | None:
    """The scalar operands that follow the field, or None if it is not direct."""
    scalars = list(op.scalars)
    values, rows = [scalars[field]], [_numbers(program)]
    for probe in probes:
        scalars[field] = probe
        with np.errstate(all="ignore"):
            changed = rehearse(op.with_scalars(scalars), program.dtype, len(program.inputs))
        if changed is None or _outline(changed) != _outline(program):
            return None
        values.append(probe)
        rows.append(_numbers(changed))
    followed = tuple(map(_key, values))
    columns = [tuple(map(_key, column)) for column in zip(*rows, strict=True)]
    if any(column != followed and len(set(column)) > 1 for column in columns):
        return None
    return [position for position, column in enumerate(columns) if column == followed]


def _key(number: object) -> str:
    """Equal for two NaNs, and unequal for the two zeros."""
    return repr(as_number(number, "A scalar"))


def _numbers(program: Program) -> list[Number]:
    operands = (operand for step in program.steps for operand in step.operands)
    return [operand for operand in operands if not isinstance(operand, LocalTensor)]


def _outline(program: Program) -> list[object]:
    return [
        (step.name, [each if isinstance(each, LocalTensor) else None for each in step.operands])
        for step in program.steps
    ]
