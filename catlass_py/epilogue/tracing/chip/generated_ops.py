"""The small ComputeFns that traced graphs need beside those of `ops`."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py.device import vec
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn


@attrs.frozen
class Copy(ComputeFn):
    """a, in a buffer that no load overwrites."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.copy(dst, a, compute_length)


@attrs.frozen
class Fill(ComputeFn):
    """scalar in every lane. The input is ignored."""

    scalar: Any

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.duplicate(dst, self.scalar, compute_length)


@attrs.frozen
class Single(ComputeFn):
    """One instruction on its inputs, under the name that AscendC gives it."""

    instruction: str

    def __call__(self, dst: LocalTensor, compute_length: int, *inputs: LocalTensor) -> None:
        getattr(vec, self.instruction)(dst, *inputs, compute_length)

    def __str__(self) -> str:
        return INSTRUCTIONS[self.instruction].cpp_name


@attrs.frozen
class Logistic(ComputeFn):
    """1 / (1 + exp(-a)) as one instruction, which both chips have."""

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.sigmoid(dst, a, compute_length)


@attrs.frozen
class ToWhole(ComputeFn):
    """a, rounded to a whole number in a round mode."""

    mode: str

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.cast(dst, a, self.mode, compute_length)


@attrs.frozen
class Divs(ComputeFn):
    """a / scalar. Ascend950 only."""

    scalar: Any

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.divs(dst, a, self.scalar, compute_length)


@attrs.frozen
class DivsInto(ComputeFn):
    """scalar / a. Ascend950 only."""

    scalar: Any

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.divs(dst, self.scalar, a, compute_length)


@attrs.frozen
class DivBy(ComputeFn):
    """a / scalar, on a chip that divides only buffers."""

    scalar: Any

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.duplicate(dst, self.scalar, compute_length)
        vec.pipe_barrier()
        vec.div(dst, a, dst, compute_length)


@attrs.frozen
class DivInto(ComputeFn):
    """scalar / a, on a chip that divides only buffers."""

    scalar: Any

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        vec.duplicate(dst, self.scalar, compute_length)
        vec.pipe_barrier()
        vec.div(dst, dst, a, compute_length)


@attrs.frozen
class Power(ComputeFn):
    """`base` to the power of `exponent`. The one that is None is the input."""

    base: Any = None
    exponent: Any = None

    def __call__(self, dst: LocalTensor, compute_length: int, a: LocalTensor) -> None:
        base, exponent = (a, self.exponent) if self.base is None else (self.base, a)
        vec.power(dst, base, exponent, compute_length)

    def __str__(self) -> str:
        return f"Power(_, {self.exponent})" if self.base is None else f"Power({self.base}, _)"


@attrs.frozen
class Compare(ComputeFn):
    """The mask of a against `scalar`, or if that is None, against a second input."""

    mode: str
    scalar: Any = None

    def __call__(
        self, dst: LocalTensor, compute_length: int, a: LocalTensor, b: LocalTensor | None = None
    ) -> None:
        vec.compare(dst, a, self.scalar if b is None else b, self.mode, compute_length)

    def __str__(self) -> str:
        return f"Compare({self.mode}{'' if self.scalar is None else f' {self.scalar}'})"


@attrs.frozen
class Select(ComputeFn):
    """`chosen` where the mask is set, else `other`. A side that is None is the next input."""

    chosen: Any = None
    other: Any = None

    def __call__(
        self, dst: LocalTensor, compute_length: int, mask: LocalTensor, *sides: LocalTensor
    ) -> None:
        if self.chosen is not None:
            vec.duplicate(dst, self.chosen, compute_length)
            vec.pipe_barrier()
        chosen = sides[0] if self.chosen is None else dst
        other = sides[-1] if self.other is None else self.other
        vec.select(dst, mask, chosen, other, compute_length)

    def __str__(self) -> str:
        sides = ["_" if side is None else str(side) for side in (self.chosen, self.other)]
        return "Select" if sides == ["_", "_"] else f"Select({', '.join(sides)})"
