"""The built-in ComputeFns: CATLASS's own with their exact steps, and a few that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import attrs

from catlass_py._support.validate import one_of
from catlass_py.device import vec
from catlass_py.device.formats import FLOAT16
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn

__all__ = [
    "Abs",
    "Add",
    "AddRelu",
    "Adds",
    "Clamp",
    "Div",
    "Exp",
    "Gelu",
    "LeakyRelu",
    "Ln",
    "Max",
    "Maxs",
    "Min",
    "Mins",
    "Mul",
    "Muls",
    "Neg",
    "Prelu",
    "Reciprocal",
    "Relu",
    "Rsqrt",
    "RsqrtFast",
    "Sigmoid",
    "Silu",
    "Sqrt",
    "Sub",
    "Tanh",
]

# A number or a `Scalar`; by the time that an op is called, always a number.
_Field = Any


class _Chain(ComputeFn):
    """Folds two or more inputs from the left into `dst`."""

    __slots__ = ()
    _step: Callable[[LocalTensor, LocalTensor, LocalTensor, int], None]

    def __call__(
        self,
        dst: LocalTensor,
        compute_length: int,
        a: LocalTensor,
        b: LocalTensor,
        *more: LocalTensor,
    ) -> None:
        self._step(dst, a, b, compute_length)
        for src in more:
            vec.pipe_barrier()
            self._step(dst, dst, src, compute_length)


@attrs.frozen
class Add(_Chain):
    """a + b + ..."""

    _step = staticmethod(vec.add)


@attrs.frozen
class Sub(_Chain):
    """a - b - ..."""

    _step = staticmethod(vec.sub)


@attrs.frozen
class Mul(_Chain):
    """a * b * ..."""

    _step = staticmethod(vec.mul)


@attrs.frozen
class Div(_Chain):
    """a / b / ..."""

    _step = staticmethod(vec.div)


@attrs.frozen
class Max(_Chain):
    """The largest of the inputs."""

    _step = staticmethod(vec.max)


@attrs.frozen
class Min(_Chain):
    """The smallest of the inputs."""

    _step = staticmethod(vec.min)


@attrs.frozen
class Adds(ComputeFn):
    """a + scalar."""

    scalar: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.adds(dst, a, self.scalar, compute_length)


@attrs.frozen
class Muls(ComputeFn):
    """a * scalar."""

    scalar: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.muls(dst, a, self.scalar, compute_length)


@attrs.frozen
class Maxs(ComputeFn):
    """max(a, scalar)."""

    scalar: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.maxs(dst, a, self.scalar, compute_length)


@attrs.frozen
class Mins(ComputeFn):
    """min(a, scalar)."""

    scalar: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.mins(dst, a, self.scalar, compute_length)


@attrs.frozen
class LeakyRelu(ComputeFn):
    """a where it is not negative, else slope * a."""

    slope: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.leaky_relu(dst, a, self.slope, compute_length)


@attrs.frozen
class Exp(ComputeFn):
    """exp(a)."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.exp(dst, a, compute_length)


@attrs.frozen
class Relu(ComputeFn):
    """max(a, 0)."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.relu(dst, a, compute_length)


@attrs.frozen
class Sqrt(ComputeFn):
    """sqrt(a)."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.sqrt(dst, a, compute_length)


@attrs.frozen
class Silu(ComputeFn):
    """a / (1 + exp(-a))."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.silu(dst, a, compute_length)


@attrs.frozen
class RsqrtFast(ComputeFn):
    """1 / sqrt(a), by the chip's own instruction, which on AtlasA2 is an estimate."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.rsqrt(dst, a, compute_length)


@attrs.frozen
class AddRelu(ComputeFn):
    """max(a + b, 0)."""

    def __call__(
        self, dst: LocalTensor, compute_length: int, a: LocalTensor, b: LocalTensor
    ) -> None:
        vec.add(dst, a, b, compute_length)
        vec.pipe_barrier()
        vec.relu(dst, dst, compute_length)


@attrs.frozen
class Prelu(ComputeFn):
    """a where it is not negative, else a * b. Ascend950 only."""

    def __call__(
        self, dst: LocalTensor, compute_length: int, a: LocalTensor, b: LocalTensor
    ) -> None:
        vec.prelu(dst, a, b, compute_length)


@attrs.frozen
class Reciprocal(ComputeFn):
    """1 / a. Ascend950 only."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.divs(dst, 1, a, compute_length)


@attrs.frozen
class Rsqrt(ComputeFn):
    """1 / sqrt(a), as a root and a division. Ascend950 only."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.sqrt(dst, a, compute_length)
        vec.pipe_barrier()
        vec.divs(dst, 1, dst, compute_length)


@attrs.frozen
class Sigmoid(ComputeFn):
    """1 / (1 + exp(-a)). Ascend950 only."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.muls(dst, a, -1, compute_length)
        vec.pipe_barrier()
        vec.exp(dst, dst, compute_length)
        vec.pipe_barrier()
        vec.adds(dst, dst, 1, compute_length)
        vec.pipe_barrier()
        vec.divs(dst, 1, dst, compute_length)


IN_CATLASS: frozenset[type[ComputeFn]] = frozenset(
    {Add, Sub, Mul, Div, Max, Min, Adds, Muls, Maxs, Mins, LeakyRelu, Exp, Relu, Sqrt, Silu}
    | {RsqrtFast, AddRelu, Prelu, Reciprocal, Rsqrt, Sigmoid}
)
"""The ops that CATLASS ships under the same name. An export writes a struct for any other."""


@attrs.frozen
class Abs(ComputeFn):
    """|a|."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.abs(dst, a, compute_length)


@attrs.frozen
class Ln(ComputeFn):
    """The natural logarithm of a."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.ln(dst, a, compute_length)


@attrs.frozen
class Neg(ComputeFn):
    """-a."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.muls(dst, a, -1, compute_length)


@attrs.frozen
class Clamp(ComputeFn):
    """min(max(a, low), high)."""

    low: _Field
    high: _Field

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.maxs(dst, a, self.low, compute_length)
        vec.pipe_barrier()
        vec.mins(dst, dst, self.high, compute_length)


@attrs.frozen
class Tanh(ComputeFn):
    """tanh(a)."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.tanh(dst, a, compute_length)


def _as_gelu_form(approximate: str) -> str:
    return one_of("GELU approximation", approximate, ("none", "tanh"))


# GELU is a / (1 + exp(-a P(a²))). These are the coefficients of P, lowest power first.
_TANH_FORM = (2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715)
# Minimax fits of the result's relative error, to 2**-23 and 2**-10; absolute where the result is
# below the vendor's floor for small values. Past the fitted range a P(a²) only grows.
_ERF_FORM = (
    1.59576977506,
    0.0726687167372,
    -7.1058665726e-05,
    -0.000105843922126,
    6.10157389905e-06,
    1.11721235446e-07,
    -4.09967136745e-08,
    3.13980940194e-09,
    -1.34320955739e-10,
    3.45864722394e-12,
    -5.00670569212e-14,
    3.13010986097e-16,
)
_ERF_FORM_IN_FLOAT16 = (1.59379, 0.0749299, -0.000836321, 2.26906e-06)


@attrs.frozen
class Gelu(ComputeFn):
    """a * (1 + erf(a / sqrt(2))) / 2, or with `approximate="tanh"` the tanh form of it.

    Erf cannot run in place, so with one buffer the first form takes a long polynomial. `fn.gelu`
    takes a second buffer, and five steps.
    """

    approximate: str = attrs.field(default="none", converter=_as_gelu_form)

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        erf_form = _ERF_FORM_IN_FLOAT16 if dst.dtype == FLOAT16 else _ERF_FORM
        highest, second, *rest = reversed(_TANH_FORM if self.approximate == "tanh" else erf_form)
        steps: list[tuple[Any, ...]] = [
            (vec.mul, a, a),
            (vec.muls, dst, -highest),
            (vec.adds, dst, -second),
        ]
        for coefficient in rest:
            steps += [(vec.mul, dst, a), (vec.mul, dst, a), (vec.adds, dst, -coefficient)]
        steps += [(vec.mul, dst, a), (vec.exp, dst), (vec.adds, dst, 1), (vec.div, a, dst)]
        for index, (instruction, *operands) in enumerate(steps):
            if index:
                vec.pipe_barrier()
            instruction(dst, *operands, compute_length)

    def __str__(self) -> str:
        return "Gelu(tanh)" if self.approximate == "tanh" else "Gelu"
