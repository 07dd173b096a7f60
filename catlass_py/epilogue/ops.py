"""The built-in ComputeFns: CATLASS's own with their exact steps, and a few that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import attrs

from catlass_py._support.validate import one_of
from catlass_py.device import vec
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute_fn import ComputeFn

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
    """1 / sqrt(a), by the chip's own instruction."""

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


@attrs.frozen
class Gelu(ComputeFn):
    """a * (1 + erf(a / sqrt(2))) / 2, or with `approximate="tanh"` the tanh form of it."""

    approximate: str = attrs.field(default="none", converter=_as_gelu_form)

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        steps = self._tanh_steps(dst, a) if self.approximate == "tanh" else self._erf_steps(dst, a)
        for index, (instruction, *operands) in enumerate(steps):
            if index:
                vec.pipe_barrier()
            instruction(dst, *operands, compute_length)

    @staticmethod
    def _erf_steps(dst: LocalTensor, a: LocalTensor) -> list[tuple[Any, ...]]:
        return [
            (vec.muls, a, math.sqrt(0.5)),
            (vec.erf, dst),
            (vec.adds, dst, 1),
            (vec.muls, dst, 0.5),
            (vec.mul, dst, a),
        ]

    @staticmethod
    def _tanh_steps(dst: LocalTensor, a: LocalTensor) -> list[tuple[Any, ...]]:
        # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel for negative a, and needs
        # only instructions that both families are known to have.
        scale = -2 * math.sqrt(2 / math.pi)
        return [
            (vec.mul, a, a),
            (vec.muls, dst, scale * 0.044715),
            (vec.adds, dst, scale),
            (vec.mul, dst, a),
            (vec.exp, dst),
            (vec.adds, dst, 1),
            (vec.div, a, dst),
        ]

    def __str__(self) -> str:
        return "Gelu(tanh)" if self.approximate == "tanh" else "Gelu"
