"""Takes A and B from a call, and derives the problem from their shapes and types."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.text import counted
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec, as_array, is_stand_in
from catlass_py.device.cube import Operands
from catlass_py.device.formats import Array
from catlass_py.device.layouts import stand_in
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.errors import ArgumentError, UnsupportedError


class Pair(NamedTuple):
    """The operands of a call."""

    a: Matrix
    b: Matrix


class Given(NamedTuple):
    """A product that was summed elsewhere, so that only the epilogue is left to run."""

    accumulator: Array


def as_matrix(value: object, name: str) -> Matrix:
    """An operand with its data."""
    if not isinstance(value, MxTensor):
        return as_array(value, name)
    k_axis = -1 if name == "a" else -2
    if value.axis != k_axis:
        raise ArgumentError(
            f"The MX scales of {name} must run along K: use quantize_mx(x, dtype, axis={k_axis})."
        )
    return value


def spec_of(value: object, name: str) -> TensorSpec:
    """An operand's shape and type."""
    if isinstance(value, TensorSpec):
        return value
    matrix = as_matrix(stand_in(value) if is_stand_in(value) else value, name)
    if isinstance(matrix, MxTensor):
        return TensorSpec(matrix.shape, matrix.format, mx=True)
    if matrix.dtype == bool:
        raise ArgumentError(f'{name} is bool: cast first, as in {name}.astype("int8").')
    spec = TensorSpec(matrix.shape, matrix.dtype)
    if spec.mx:
        raise ArgumentError(f"{name} is {spec.format}, which needs scales: pass an MxTensor.")
    return spec


class Product(NamedTuple):
    """What `a @ b` is, before any epilogue."""

    operands: Operands
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    group_count: int | None
    accumulator: TensorSpec
    depths: tuple[int, ...] | None = None
    """If groups divide K, the share of each. They are then the one batch axis."""

    def __str__(self) -> str:
        b = (self.k, self.n) if self.group_count is None else (self.group_count, self.k, self.n)
        a = (*self.batch, self.m, self.k) if self.depths is None else (self.m, self.k)
        groups = "" if self.depths is None else f" in {counted(len(self.depths), 'group')}"
        return f"{self.operands.a} {a} and {self.operands.b} {b}{groups}"


def product_of(a: TensorSpec, b: TensorSpec, arch: Arch, *, hf32: bool, grouped: bool) -> Product:
    if a.mx != b.mx:
        raise ArgumentError(
            "One of a and b is an MxTensor; the cube needs scales on both or neither."
        )
    operands = Operands(a.format, b.format, mx=a.mx, hf32=hf32)
    operands.check(arch)
    shapes = f"a has shape {a.shape} and b {b.shape}"
    if grouped and (a.ndim, b.ndim) != (2, 3):
        raise ArgumentError(f"A grouped matmul takes a as (M, K) and b as (G, K, N); {shapes}.")
    if min(a.ndim, b.ndim) < 2:
        raise ArgumentError(f"A matmul takes a as (M, K) and b as (K, N); {shapes}.")
    (m, k), (depth, n) = a.shape[-2:], b.shape[-2:]
    if k != depth:
        hint = " If b is stored as (N, K), pass its transpose." if k == n else ""
        raise ArgumentError(f"K differs: {shapes}, so {k} meets {depth}.{hint}")
    batch = () if grouped else joint_batch({"a": a.shape, "b": b.shape})
    accumulator = TensorSpec((*batch, m, n), operands.accumulator)
    return Product(operands, batch, m, n, k, b.shape[0] if grouped else None, accumulator)


def divided_along_k(product: Product, depths: tuple[int, ...]) -> Product:
    """A product for each run of K."""
    if product.batch:
        raise ArgumentError(
            f'group_axis="k" takes a as (M, K) and b as (K, N), but they have the batch axes '
            f"{product.batch}."
        )
    if product.operands.mx:
        raise UnsupportedError(
            'group_axis="k" takes no MX operands, since a group may end within a block of scales. '
            "Quantise each group apart, and pass lists of them."
        )
    batch = (len(depths),)
    accumulator = TensorSpec((*batch, product.m, product.n), product.operands.accumulator)
    return product._replace(batch=batch, accumulator=accumulator, depths=depths)


def joint_batch(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The leading axes of the result, broadcast as `np.matmul` does."""
    try:
        return np.broadcast_shapes(*{shape[:-2] for shape in shapes.values()})
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if len(shape) > 2)
        raise ArgumentError(f"The batch axes do not broadcast: {listed}.") from None
