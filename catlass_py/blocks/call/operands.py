"""Takes A and B from a call, and derives the problem from their shapes and types."""

from __future__ import annotations

from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.text import counted
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec, as_array, is_stand_in
from catlass_py.device.casts import cast
from catlass_py.device.cube import Operands
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, Array, Format, as_format
from catlass_py.device.layouts import stand_in
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.packed import PackedTensor, view_of
from catlass_py.device.scaled import ScaledTensor, block_of, check_along_k
from catlass_py.device.views import WHOLE, PackedView, ScaledView
from catlass_py.errors import ArgumentError, UnsupportedError

K_AXES = {"a": -1, "b": -2}
_DEPTH_MULTIPLE = 32


class Pair(NamedTuple):
    """The operands of a call."""

    a: Matrix
    b: Matrix


class Given(NamedTuple):
    """A product that was summed elsewhere, so that only the epilogue is left to run."""

    accumulator: Array


def as_matrix(value: object, name: str) -> Matrix:
    """An operand with its data."""
    if type(value) is np.ndarray:
        return as_array(value, name)
    if isinstance(value, PackedView | ScaledView):
        return value
    if isinstance(value, PackedTensor):
        view = view_of(value)
        return view.elements() if view.is_array else view
    if isinstance(value, ScaledTensor):
        return _scaled_view(value, name)
    if not isinstance(value, MxTensor):
        return as_array(value, name)
    if value.axis != (k_axis := K_AXES[name]):
        raise ArgumentError(
            f"The MX scales of {name} must run along K: use quantize_mx(x, dtype, axis={k_axis})."
        )
    return value


def _scaled_view(scaled: ScaledTensor, name: str) -> ScaledView:
    check_along_k(scaled, name, K_AXES[name])
    values, widen = as_matrix(scaled.values, name), scaled.widen.dtype if scaled.widen else None
    assert isinstance(values, np.ndarray | PackedView)
    shape = (*scaled.shape[:-2], *(1, 1, *scaled.scale.shape)[-2:])

    def taken(part: object, what: str) -> Array:
        array = as_array(part, f"The {what} of {name}")
        kept = (FLOAT16,) if widen is FLOAT16 else (FLOAT32, FLOAT16, BFLOAT16)
        return np.broadcast_to(array if array.dtype in kept else cast(array, kept[0]), shape)

    offset = None if scaled.offset is None else taken(scaled.offset, "offset")
    return ScaledView(values, taken(scaled.scale, "scale"), offset, block_of(scaled), widen)


def spec_of(value: object, name: str) -> TensorSpec:
    """An operand's shape, and its type in GM."""
    if isinstance(value, ScaledTensor | ScaledView):
        value = value.values
    if isinstance(value, TensorSpec):
        return value
    matrix = as_matrix(stand_in(value) if is_stand_in(value) else value, name)
    if isinstance(matrix, MxTensor | PackedView):
        return TensorSpec(matrix.shape, matrix.format, mx=isinstance(matrix, MxTensor))
    assert isinstance(matrix, np.ndarray)
    if matrix.dtype == bool:
        raise ArgumentError(f'{name} is bool: cast first, as in {name}.astype("int8").')
    spec = TensorSpec(matrix.shape, matrix.dtype)
    if spec.mx:
        raise ArgumentError(f"{name} is {spec.format}, which needs scales: pass an MxTensor.")
    return spec


class _Scaling(NamedTuple):
    """Either the type that a prologue gives, or how much of K shares a scale after the cube."""

    wide: Format | None = None
    depth: int | None = None


def _scaling_of(value: object, name: str) -> _Scaling:
    if isinstance(value, ScaledTensor):
        check_along_k(value, name, K_AXES[name])
    elif not isinstance(value, ScaledView):
        return _Scaling()
    if value.widen is not None:
        return _Scaling(wide=as_format(value.widen))
    block = block_of(value) if isinstance(value, ScaledTensor) else value.block
    return _Scaling(depth=block[K_AXES[name]])


def scale_block(value: object) -> tuple[int, ...] | None:
    """The rows and columns of an operand that share a scale, if it applies after the cube."""
    if not isinstance(value, ScaledTensor | ScaledView) or value.widen is not None:
        return None
    block = block_of(value) if isinstance(value, ScaledTensor) else value.block
    return tuple(map(min, block, value.shape[-2:]))


def _scale_depth(a: int | None, b: int | None) -> int | None:
    depths = {depth for depth in (a, b) if depth not in (None, WHOLE)}
    if len(depths) > 1:
        raise ArgumentError(
            f"The blocks of a are {a} long along K, and those of b {b}. Scales that apply after "
            "the cube need one length: repeat the coarser scales, or pass widen= to both."
        )
    depth = depths.pop() if depths else a or b
    if depth and depth % _DEPTH_MULTIPLE:
        raise ArgumentError(
            f"Scales that apply after the cube need blocks along K that are a multiple of "
            f"{_DEPTH_MULTIPLE}, got {depth}. With widen=, any length will do."
        )
    return depth


def _operands_of(a: TensorSpec, b: TensorSpec, scalings: list[_Scaling], hf32: bool) -> Operands:
    if a.mx != b.mx:
        raise ArgumentError(
            "One of a and b is an MxTensor; the cube needs MX scales on both or neither."
        )
    (wide_a, depth_a), (wide_b, depth_b) = scalings
    operands = Operands.of(wide_a or a.format, wide_b or b.format, mx=a.mx, hf32=hf32)
    return attrs.evolve(
        operands,
        narrow_a=wide_a and a.format,
        narrow_b=b.format if wide_b else operands.narrow_b,
        scale_depth=_scale_depth(depth_a, depth_b),
    )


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
        (left, right), need = self.operands.stored, self.operands.special_need
        scaled = self.operands.has_prologue or self.operands.scale_depth
        shapes = f"{left} {a} and {right} {b}{groups}"
        depth = self.operands.scale_depth
        blocks = f" in blocks of {depth}" if depth and depth < self.k else ""
        return f"{shapes}, with {need}{blocks}" if scaled else shapes


def product_of(left: object, right: object, arch: Arch, *, hf32: bool, grouped: bool) -> Product:
    """Of two operands, with or without their data."""
    a, b = spec_of(left, "a"), spec_of(right, "b")
    operands = _operands_of(a, b, [_scaling_of(left, "a"), _scaling_of(right, "b")], hf32)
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
    if (depth := product.operands.scale_depth) and depth < product.k:
        raise UnsupportedError(
            'group_axis="k" takes no block scales along K, since a group may end within a block. '
            "Pass widen=, or scale each group apart and pass lists of them."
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
