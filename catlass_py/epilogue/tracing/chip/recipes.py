"""The functions that no chip has as one instruction, made from those that both have.

Each takes a float32 tensor and gives one. Its further operands are such tensors, or numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType

from catlass_py.device.formats import FLOAT32
from catlass_py.epilogue import ops
from catlass_py.epilogue.tracing.chip import generated_ops as generated
from catlass_py.epilogue.tracing.chip.emitter import Emitter
from catlass_py.epilogue.tracing.language import operations
from catlass_py.epilogue.tracing.language.expressions import Constant, Expr, Operation
from catlass_py.epilogue.tracing.language.operations import is_number

_EXPM1_SERIES = tuple(1 / math.factorial(power) for power in range(1, 10))
_EXPM1_CANCELS = math.log(2)
_MISH_IS_LINEAR = 20


def _gelu(chip: Emitter, x: Expr) -> Expr:
    erf = chip.compute(generated.Single("erf"), chip.binary("mul", x, math.sqrt(0.5)))
    return chip.binary("mul", chip.binary("mul", chip.binary("add", erf, 1), 0.5), x)


def _gelu_tanh(chip: Emitter, x: Expr) -> Expr:
    return chip.compute(ops.Gelu("tanh"), x)


def power(chip: Emitter, x: Expr, y: Expr) -> Expr:
    """Unlike the others, it takes a number as its first operand too."""
    if is_number(x.dtype):
        return chip.compute(generated.Power(base=chip.field(x, FLOAT32)), y)
    if is_number(y.dtype):
        return chip.compute(generated.Power(exponent=chip.field(y, FLOAT32)), x)
    return chip.compute(generated.Single("power"), x, y)


def _exp2(chip: Emitter, x: Expr) -> Expr:
    """Exp would magnify the rounding of x ln 2, and miss the powers of two."""
    return power(chip, chip.expression(2), x)


def _log1p(chip: Emitter, x: Expr) -> Expr:
    # Outside these bounds, 1 + x is exact or what it loses does not count.
    inside = chip.compute(ops.Clamp(-0.5, 2.0**23), x)
    result = _corrected_ln(chip, chip.binary("add", x, 1), inside)
    # Adding 1 loses the sign of a zero.
    return chip.select(chip.compare("eq", x, 0), x, result)


def _corrected_ln(chip: Emitter, total: Expr, x: Expr) -> Expr:
    """ln(total), less what rounding adds to 1 + x, times the slope of ln there."""
    rounded = chip.binary("add", x, 1)
    excess = chip.binary("sub", chip.binary("add", rounded, -1), x)
    return chip.binary("sub", chip.compute(ops.Ln(), total), chip.binary("div", excess, rounded))


def _expm1(chip: Emitter, x: Expr) -> Expr:
    series = chip.binary("mul", x, _EXPM1_SERIES[-1])
    for coefficient in reversed(_EXPM1_SERIES[:-1]):
        series = chip.binary("mul", chip.binary("add", series, coefficient), x)
    is_small = chip.compare("lt", chip.compute(ops.Abs(), x), _EXPM1_CANCELS)
    return chip.select(is_small, series, chip.binary("add", chip.compute(ops.Exp(), x), -1))


def _elu(chip: Emitter, x: Expr, alpha: Expr) -> Expr:
    return chip.select(chip.compare("gt", x, 0), x, _by(chip, "mul", _expm1(chip, x), alpha))


def _softplus(chip: Emitter, x: Expr, beta: Expr, threshold: Expr) -> Expr:
    """As max(z, 0) + log1p(exp(-|z|)), which cannot overflow."""
    z = _by(chip, "mul", x, beta)
    small = chip.compute(ops.Exp(), chip.binary("mul", chip.compute(ops.Abs(), z), -1))
    bend = _corrected_ln(chip, chip.binary("add", small, 1), small)
    smooth = _by(chip, "div", chip.binary("add", chip.compute(ops.Relu(), z), bend), beta)
    return chip.select(chip.compare("gt", z, threshold), x, smooth)


def _mish(chip: Emitter, x: Expr) -> Expr:
    """As silu(x) (1 + e / ((e + 2) e + 2)) for e = exp(x). Tanh is rough near 0 on a device."""
    e = chip.compute(ops.Exp(), chip.binary("min", x, _MISH_IS_LINEAR))
    below = chip.binary("add", chip.binary("mul", chip.binary("add", e, 2), e), 2)
    factor = chip.binary("add", chip.binary("div", e, below), 1)
    return chip.binary("mul", factor, chip.compute(ops.Silu(), x))


def _hardsigmoid(chip: Emitter, x: Expr) -> Expr:
    return chip.binary("div", chip.compute(ops.Clamp(0, 6), chip.binary("add", x, 3)), 6)


def _hardswish(chip: Emitter, x: Expr) -> Expr:
    return chip.binary("mul", _hardsigmoid(chip, x), x)


def _by(chip: Emitter, op: str, x: Expr, factor: Expr) -> Expr:
    """Multiplies or divides, unless by the constant 1."""
    is_one = isinstance(factor.op, Constant) and factor.op.value == 1
    return x if is_one else chip.binary(op, x, factor)


RECIPES: Mapping[Operation, Callable[..., Expr]] = MappingProxyType(
    {
        operations.GELU: _gelu,
        operations.GELU_TANH: _gelu_tanh,
        operations.EXP2: _exp2,
        operations.LOG1P: _log1p,
        operations.EXPM1: _expm1,
        operations.ELU: _elu,
        operations.SOFTPLUS: _softplus,
        operations.MISH: _mish,
        operations.HARDSIGMOID: _hardsigmoid,
        operations.HARDSWISH: _hardswish,
    }
)
