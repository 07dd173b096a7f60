"""An element-wise loop over a 2-D panel: what both host backends run.

A `Loop` holds no shape, address or scalar value, so one compiled form serves every call. It
refers to the caller's arrays by slot and to scalars by index.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import attrs

from catlass_py.device.formats import DType
from catlass_py.device.instruction import Instruction
from catlass_py.device.rounding import RoundMode


@attrs.frozen
class Load:
    """The array in `slot`: (rows, cols), or (rows, 1) if `per_row`.

    An array with a single row, or a row stride of 0, repeats that row.
    """

    dtype: DType
    slot: int
    per_row: bool = False


@attrs.frozen
class Parameter:
    """Scalar number `index` of the call, already a NumPy scalar of `dtype`."""

    dtype: DType
    index: int


@attrs.frozen
class Apply:
    """An instruction on earlier values, which all have `dtype`. The result rounds to it."""

    dtype: DType
    instruction: Instruction
    operands: tuple[int, ...]


@attrs.frozen
class Convert:
    """`cast` of an earlier value to `dtype`."""

    dtype: DType
    operand: int
    round_mode: RoundMode = RoundMode.NONE
    saturate: bool | None = None
    keeps_bits: bool = False
    """Whether it only sees the same bits as the other type."""


Value: TypeAlias = Load | Parameter | Apply | Convert


class Store(NamedTuple):
    """Write a value to the (rows, cols) array in `slot`, which has its type."""

    slot: int
    value: int


class Reduce(NamedTuple):
    """Fold a value into the running result in `slot`: (1, cols) for axis 0, (rows, 1) for axis 1.

    `op` is `sum`, `max` or `min`, as `device.reductions` defines them. The running result has
    the value's `wide_type`.
    """

    slot: int
    value: int
    op: str
    axis: int


@attrs.frozen(cache_hash=True)
class Loop:
    """Values in an order in which each follows its operands, and what becomes of them.

    An element is loaded from every slot before it is stored to any, so an output may be the very
    memory of an input.
    """

    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    reductions: tuple[Reduce, ...] = ()
